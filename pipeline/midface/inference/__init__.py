"""The one pipeline from encoded images to faces, features and probabilities."""
