"""A write that does not fit gives a message, and leaves the earlier output as it was."""

import resource

import pytest

from midface.cli import main


@pytest.mark.parametrize(
    ("command_line", "file_name", "max_bytes"),
    [
        ("predict {store} {images} --landmarks {labels} --out", "out.csv", 100),
        ("search {store} --with Smiling --out", "out.parquet", 100),
        ("search {store} --with Smiling --top 2 --sheet", "out.jpg", 1000),
        ("report {store} --out", "out.html", 1000),
        ("export {store} --out", "new/model", 100_000),
    ],
)
def test_failed_write_changes_nothing(
    completed_workspace, command_line, file_name, max_bytes, tmp_path, capsys
):
    if "." in file_name:
        (tmp_path / file_name).write_text("earlier")
    expected = {path: path.read_text() for path in tmp_path.iterdir()}
    arguments = command_line.format(**vars(completed_workspace)).split()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        exit_code = main([*arguments, str(tmp_path / file_name)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert exit_code == 1
    assert "Free disk space" in capsys.readouterr().err
    assert {path: path.read_text() for path in tmp_path.iterdir()} == expected
