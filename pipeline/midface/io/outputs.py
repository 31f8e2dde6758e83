"""Write a command's outputs, so that a failure is a StorageError and leaves nothing partial."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from midface.io.locations import Location
from midface.io.storage_errors import translate_storage_errors


def write_output_file(file: Location, data: bytes) -> None:
    """Replace `file` with `data` atomically."""
    with translate_storage_errors(file.url), file.open_atomic() as stream:
        stream.write(data)


def write_output_directory(directory: Location, files: Mapping[str, bytes]) -> None:
    """Write the new `files`, by name and in order. On a failure, remove all that was created."""
    with ExitStack() as rollback:
        if directory.is_local:
            path = Path(directory.resolve_filesystem()[1])
            for ancestor in reversed([path, *path.parents]):
                if not ancestor.exists():
                    rollback.callback(_remove_empty_directory, ancestor)
        for name, data in files.items():
            write_output_file(directory / name, data)
            rollback.callback((directory / name).remove_file)
        rollback.pop_all()


def _remove_empty_directory(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()
