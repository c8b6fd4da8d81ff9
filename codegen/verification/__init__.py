"""Checks generated code against a high-precision walk of the SymPy expressions."""
