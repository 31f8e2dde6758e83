"""The fit stage, which writes the probes and results tables."""
