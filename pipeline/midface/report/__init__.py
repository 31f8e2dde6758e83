"""Render a store's self-contained HTML report, and the contact sheet of a search."""
