"""Write a local file atomically."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream whose contents replace `path` only if the block raises no exception.

    Missing parent directories are created. Readers see the old file or the complete new one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Unlike a NamedTemporaryFile, a file in a temporary directory gets the umask's permissions.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".midface-") as temporary_directory:
        temporary_path = Path(temporary_directory, "partial")
        with temporary_path.open("wb") as stream:
            try:
                yield stream
            except BaseException:
                with suppress(OSError):  # On a full disk, the final flush would hide the exception.
                    stream.close()
                raise
        temporary_path.replace(path)
