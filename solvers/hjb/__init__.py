"""Optimal feedback from the HJB equation, with a model or from a log."""
