"""The interface through which a run reports its progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class ProgressReporter:
    """Discards every report. `TerminalReporter` overrides these methods."""

    def print_note(self, text: str) -> None:
        """Show the one-line message `text`."""

    @contextmanager
    def show_activity(self, title: str) -> Iterator[None]:
        """Show `title` during a step of unknown length."""
        yield

    @contextmanager
    def show_progress(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        """Show a step of `total` units. Yield a function that takes each finished unit count."""
        yield lambda _: None
