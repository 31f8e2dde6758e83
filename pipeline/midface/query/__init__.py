"""Read a store's tables with Polars, without importing Ray or PyTorch."""
