"""Run tasks behind the `Executor` protocol: in this process, or on Ray."""
