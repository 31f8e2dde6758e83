"""Print text and tables without interpreting markup or control characters in users' text."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

_REDIRECTED_WIDTH = 200  # Columns. A log file or a pipe has no terminal width.
_FIRST_AFTER_CONTROLS = "\xa0"  # All C0 and C1 control characters precede this one.


def create_console(*, stderr: bool = False) -> Console:
    """Return a Rich console without markup, on standard output or, with `stderr`, on stderr."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _REDIRECTED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_line(text: str) -> None:
    """Print `text` to standard output, escaped and without wrapping."""
    create_console().print(escape_control_characters(text), soft_wrap=True)


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, except newlines.

    Otherwise a file name or attribute name could inject terminal escape sequences.
    """
    return "".join(map(_escape_character, text))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[str]], *, text_column_count: int
) -> None:
    """Print a table to standard output.

    Args:
        columns: The column headers.
        rows: The formatted cells of each row.
        text_column_count: How many leading columns are left-aligned. The rest hold numbers, and
            are right-aligned.
    """
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(columns):
        table.add_column(
            escape_control_characters(name),
            justify="left" if index < text_column_count else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    create_console().print(table)


def _escape_character(character: str) -> str:
    if character >= _FIRST_AFTER_CONTROLS or character == "\n" or character.isprintable():
        return character
    return ascii(character)[1:-1]
