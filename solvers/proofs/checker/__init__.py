"""Checks a certificate again in its own arithmetic, from the symbolic model. It shares no bounds with the search."""
