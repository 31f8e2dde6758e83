"""The tag stage, which writes the predictions tables."""
