"""The `midface` command: arguments, terminal output and exit codes."""

from midface.cli.app import main

__all__ = ["main"]
