"""Maps of the initially and endlessly feasible regions."""
