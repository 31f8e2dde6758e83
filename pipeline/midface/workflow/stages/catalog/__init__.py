"""The catalog stage: assign each image to a permanent shard, and record its split."""
