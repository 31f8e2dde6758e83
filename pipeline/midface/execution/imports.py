"""Speed up the import of large libraries."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_new_objects() -> Iterator[None]:
    """Pause garbage collection in the block, and exclude its objects from later collections.

    Collections among a library's many new objects would add 20% to the time of its import.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
