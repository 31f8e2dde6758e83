"""The fuse stage, which blends each attribute's probes over all layers."""
