"""One module a target, each printed from the same instruction list."""
