"""Report progress on standard error: as a bar on a terminal, and as periodic lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from midface.execution.progress import ProgressReporter
from midface.io.console import create_console, escape_control_characters

_LOG_INTERVAL_SECONDS = 15
_MIN_ELAPSED_SECONDS = 1e-3  # Keeps the rate finite.
_BAR_WIDTH = 20  # characters


class TerminalReporter(ProgressReporter):
    """Writes to standard error, which leaves standard output to the results."""

    def __init__(self) -> None:
        self.console = create_console(stderr=True)

    def print_note(self, text: str) -> None:
        """Print `text`, with its control characters escaped."""
        self.console.print(escape_control_characters(text), soft_wrap=True)

    @contextmanager
    def show_activity(self, title: str) -> Iterator[None]:
        """On a terminal, show a spinner with `title` until the block ends."""
        with self.console.status(Text(title)):
            yield

    @contextmanager
    def show_progress(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        """Show a step's progress until the block ends, and then print its rate and duration.

        Args:
            title: The step's name.
            total: The number of units in the step.
            unit: The plural noun for the units, such as "images".

        Yields:
            A function that takes the number of units completed since its last call.
        """
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=_BAR_WIDTH),
            TextColumn("{task.fields[summary]}", markup=False),
        )
        is_terminal = self.console.is_terminal
        bar = Progress(*columns, console=self.console, disable=not is_terminal, transient=True)
        task_id = bar.add_task(
            escape_control_characters(title), total=total, summary="starting workers"
        )
        start_time = last_log_time = time.monotonic()
        completed_count = 0

        def format_summary() -> str:
            elapsed_seconds = max(time.monotonic() - start_time, _MIN_ELAPSED_SECONDS)
            rate = completed_count / elapsed_seconds
            decimals = 0 if rate >= 10 else 1
            text = f"{completed_count:,}/{total:,} {unit}, {rate:,.{decimals}f}/s"
            if 0 < completed_count < total:
                remaining_seconds = (total - completed_count) / rate
                return f"{text}, {timedelta(seconds=round(remaining_seconds))} left"
            return f"{text}, in {timedelta(seconds=round(elapsed_seconds))}"

        def advance_progress(count: int) -> None:
            nonlocal completed_count, last_log_time
            completed_count += count
            bar.update(task_id, completed=completed_count, summary=format_summary())
            is_log_due = time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS
            if not is_terminal and completed_count < total and is_log_due:
                self.print_note(f"{title}: {format_summary()}")
                last_log_time = time.monotonic()

        if is_terminal:
            bar.start()
        try:
            yield advance_progress
        finally:
            if is_terminal:
                bar.stop()
        self.print_note(f"{title}: {format_summary()}")
