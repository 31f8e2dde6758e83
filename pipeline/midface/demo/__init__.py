"""Provide the demo: synthetic faces, and a job that learns their attributes."""
