"""Bounds on a lowered graph over boxes, rounded outward."""
