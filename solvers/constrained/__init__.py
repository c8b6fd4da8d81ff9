"""Optimal policies under hard constraints, each with the region where it holds."""
