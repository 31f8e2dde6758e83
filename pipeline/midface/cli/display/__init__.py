"""Format the commands' results for a terminal."""
