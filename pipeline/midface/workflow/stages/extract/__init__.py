"""The extract stage, which writes the feature tables."""
