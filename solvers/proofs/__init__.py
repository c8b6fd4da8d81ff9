"""Proofs by interval arithmetic and branch and bound."""
