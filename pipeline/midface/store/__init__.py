"""The store's layout, table schemas, index, manifest and writer."""
