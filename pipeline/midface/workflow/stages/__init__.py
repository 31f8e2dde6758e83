"""One module or subpackage for each stage of a job."""
