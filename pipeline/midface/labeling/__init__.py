"""Label faces by active learning on a store's features."""
