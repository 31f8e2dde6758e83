"""Load and export networks, their weights, and the probes in `model.json`."""
