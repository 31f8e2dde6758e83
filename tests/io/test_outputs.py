import pytest

from midface.errors import InputError
from midface.io.locations import Location
from midface.io.outputs import write_output_directory


def test_failure_removes_the_files_and_directories_that_were_created(tmp_path):
    files = {"first": b"1", "first/second": b"2"}  # The second file's parent is a file.
    with pytest.raises(InputError):
        write_output_directory(Location(str(tmp_path / "new/model")), files)
    assert list(tmp_path.iterdir()) == []
