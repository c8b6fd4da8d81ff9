"""Immutable problem descriptions, and what algebra derives from them."""
