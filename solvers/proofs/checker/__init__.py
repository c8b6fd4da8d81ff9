"""Checks a certificate again in ball arithmetic, from the symbolic model. It shares no bounds with the search."""
