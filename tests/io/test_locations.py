import errno
import os
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem

from midface.errors import InputError, StorageError
from midface.io.locations import Location
from midface.io.retries import MAX_ATTEMPTS


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return Location(str(tmp_path)) / "file"


def inject_read_errors(monkeypatch, error_count):
    original_cat_file = LocalFileSystem.cat_file
    errors = [OSError(errno.EIO, os.strerror(errno.EIO)) for _ in range(error_count)]

    def cat_file(*arguments, **options):
        if errors:
            raise errors.pop()
        return original_cat_file(*arguments, **options)

    monkeypatch.setattr(LocalFileSystem, "cat_file", cat_file)


def test_read_succeeds_on_the_last_attempt(file, monkeypatch):
    inject_read_errors(monkeypatch, MAX_ATTEMPTS - 1)
    assert file.read_bytes() == b"old"


def test_read_raises_storage_error_after_the_last_attempt(file, monkeypatch):
    inject_read_errors(monkeypatch, MAX_ATTEMPTS)
    with pytest.raises(StorageError, match="Input/output error"):
        file.read_bytes()


def test_path_below_a_file_is_not_found(file):
    with pytest.raises(FileNotFoundError):
        (file / "child").read_bytes()


def test_run_with_retries_passes_the_filesystem_and_path(file):
    assert file.run_with_retries(lambda filesystem, path: filesystem.size(path)) == 3


def test_operation_that_the_filesystem_rejects_is_a_storage_error():
    with pytest.raises(StorageError, match="NotImplementedError"):
        Location("data://,text").remove_file()


@pytest.fixture(params=["local", "memory"])
def output_file(request, tmp_path):
    prefix = "memory://" if request.param == "memory" else ""
    location = Location(f"{prefix}{tmp_path}/output/file")
    yield location
    location.remove_file()


def test_open_atomic_creates_the_file_when_the_block_ends(output_file):
    with output_file.open_atomic() as stream:
        stream.write(b"new")
        assert output_file.get_type() is None
    assert output_file.read_bytes() == b"new"


def test_open_atomic_propagates_the_blocks_error_and_keeps_the_old_file(output_file):
    output_file.write_bytes(b"old")
    with pytest.raises(BrokenPipeError), output_file.open_atomic() as stream:
        stream.write(b"new")
        raise BrokenPipeError
    assert output_file.read_bytes() == b"old"


def test_open_atomic_reports_a_failed_rename_as_storage_error(file, monkeypatch):
    def fail_rename(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "replace", fail_rename)
    with pytest.raises(StorageError, match="Read-only"), file.open_atomic():
        pass


def test_open_atomic_rejects_a_directory(tmp_path):
    with pytest.raises(InputError, match="is a directory"), Location(str(tmp_path)).open_atomic():
        pass


def test_open_atomic_rejects_a_path_below_a_file(file):
    with pytest.raises(InputError, match="path is a file"), (file / "child").open_atomic():
        pass
