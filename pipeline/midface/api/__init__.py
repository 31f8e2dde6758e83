"""The public Python API, which the `midface` package exports."""
