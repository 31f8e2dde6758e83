"""The align stage, which writes the faces table."""
