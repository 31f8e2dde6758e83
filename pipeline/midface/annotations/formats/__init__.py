"""One reader for each table file format."""
