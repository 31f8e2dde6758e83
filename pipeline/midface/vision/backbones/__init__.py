"""The backbone families, and their registry."""
