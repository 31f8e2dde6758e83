"""Read a dataset's label, split, identity and landmark tables."""
