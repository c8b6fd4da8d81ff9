"""Lowers SymPy once to a CasADi graph, and prints that graph for each target."""
