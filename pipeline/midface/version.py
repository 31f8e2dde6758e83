"""The version, kept in the code because a submitted job runs without being installed."""

__version__ = "0.3.0"
