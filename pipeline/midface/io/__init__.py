"""Paths and URLs, atomic writes, retries, hashing and console output."""
