"""Read images in place from shard files: WebDataset tar files and Parquet files."""
