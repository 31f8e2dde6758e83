"""The align and extract stages in one task, for shards that need both in full."""
