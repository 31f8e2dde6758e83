"""The select stage, which chooses each attribute's layer and C, and the default model."""
