import os
import stat

import pytest

from midface.io.atomic import open_atomic


def test_file_is_replaced_only_when_the_block_ends(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with open_atomic(path) as stream:
        stream.write(b"new")
        stream.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_exception_keeps_the_old_file_and_deletes_the_temporary_file(tmp_path, error_type):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(error_type), open_atomic(path) as stream:
        stream.write(b"new")
        raise error_type
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_parent_directories_are_created(tmp_path):
    with open_atomic(tmp_path / "a/b/file") as stream:
        stream.write(b"new")
    assert (tmp_path / "a/b/file").read_bytes() == b"new"


def test_permissions_follow_the_umask(tmp_path):
    previous_umask = os.umask(0o027)
    try:
        with open_atomic(tmp_path / "file"):
            pass
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o640
