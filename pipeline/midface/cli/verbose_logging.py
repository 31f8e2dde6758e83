"""Send the `midface` logger's records to standard error, for `--verbose`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from midface.io.console import escape_control_characters

_RECORD_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record.

    A progress bar replaces that stream with a proxy that prints above the bar. A StreamHandler
    would keep the original stream, and write into the bar.
    """

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(escape_control_characters(self.format(record)), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print records of level DEBUG and above, with timestamps, until the block ends."""
    logger = logging.getLogger("midface")
    previous_level = logger.level
    previous_propagate = logger.propagate
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter(_RECORD_FORMAT))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False  # A root handler that a library added would print each record again.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
