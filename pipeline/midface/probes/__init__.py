"""Fit, calibrate, select, fuse and score linear probes on arrays."""
