"""The typed model of a job."""
