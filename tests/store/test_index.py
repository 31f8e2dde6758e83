import os

import pytest

from midface.store import layout, parts
from midface.store.index import StoreIndex, read_index
from midface.store.parts import PartMetadata
from tests.store.sample_parts import DIRECTORY, PATH, create_part, flip_bit

SECOND_PATH = layout.get_part_path(DIRECTORY, 1, "train")


@pytest.fixture
def index(store, writer, tmp_path):
    """An index that has loaded a directory with one part and no index file."""
    writer.commit_parts([create_part(1)])
    os.utime(tmp_path / PATH, (0, 0))  # A rewrite changes the version even on a coarse clock.
    index = StoreIndex(store)
    index.list_parts(DIRECTORY)
    return index


@pytest.fixture
def inspected_paths(monkeypatch):
    paths = []
    original_inspect_part = parts.inspect_part

    def record_inspection(path, data):
        paths.append(path)
        return original_inspect_part(path, data)

    monkeypatch.setattr(parts, "inspect_part", record_inspection)
    return paths


def test_part_is_found_without_an_index_file(index):
    assert index.find_stale_reason(PATH, create_part(1).inputs) is None


def test_stale_reason_names_the_changed_input(index):
    assert index.find_stale_reason(PATH, create_part(2).inputs) == "images changed"


def test_corrupted_part_is_reported_as_damaged(store, writer, tmp_path):
    writer.commit_parts([create_part(1)])
    flip_bit(tmp_path / PATH)
    assert StoreIndex(store).find_stale_reason(PATH, create_part(1).inputs) == "damaged"


def test_index_file_has_the_released_format(store, writer):
    metadata = PartMetadata("faces/dataset=d/part-0.parquet", {}, "abc", 1, [], 0, {}, "9:1.5")
    index = StoreIndex(store)
    index.add_parts([metadata])
    index.save_changes(writer)
    assert (store / "index/faces/dataset=d.json").read_bytes() == (
        b'[{"path": "faces/dataset=d/part-0.parquet", "inputs": {}, "digest": "abc", "rows": 1, '
        b'"columns": [], "width": 0, "failures": {}, "stamp": "9:1.5"}]'
    )
    assert read_index(store, "faces/dataset=d") == [metadata]


@pytest.mark.parametrize("content", [b"", b"1", b"[1]", b'{"a": 1}', b'[{"path": "a"}]'])
def test_invalid_index_file_is_ignored(store, content):
    (store / layout.get_index_path(DIRECTORY)).write_bytes(content)
    assert read_index(store, DIRECTORY) == []


def test_refresh_reports_no_change_and_reads_no_part(index, inspected_paths):
    assert index.refresh() is False
    assert index.list_paths(DIRECTORY) == {PATH}
    assert inspected_paths == []


def test_refresh_detects_an_added_part_and_reads_only_that_part(index, writer, inspected_paths):
    writer.commit_parts([create_part(2, SECOND_PATH)])
    assert index.refresh() is True
    assert index.list_paths(DIRECTORY) == {PATH, SECOND_PATH}
    assert inspected_paths == [SECOND_PATH]


def test_refresh_detects_a_removed_part(index, writer):
    writer.remove_files([PATH])
    assert index.refresh() is True
    assert index.find_stale_reason(PATH, {}) == "missing"


def test_refresh_detects_a_replaced_part(index, writer):
    writer.commit_parts([create_part(2)])
    assert index.refresh() is True
    assert index[PATH].inputs == create_part(2).inputs


def test_refresh_detects_a_damaged_part(index, tmp_path):
    flip_bit(tmp_path / PATH)
    assert index.refresh() is True
    assert index.find_stale_reason(PATH, {}) == "damaged"


def test_refresh_reports_each_change_once_and_keeps_directories_loaded(index, writer):
    writer.remove_files([PATH])
    assert [index.refresh(), index.refresh()] == [True, False]
    writer.commit_parts([create_part(2)])
    assert index.refresh() is True


def test_refresh_ignores_foreign_files_and_unloaded_directories(index, writer):
    other_path = layout.get_part_path(layout.get_features_directory("b", "l", "other"), 0, "train")
    writer.commit_parts([create_part(2, other_path)])
    writer.write_files({f"{DIRECTORY}/notes.txt": b""})
    assert index.refresh() is False
    assert index.list_foreign_files(DIRECTORY) == {f"{DIRECTORY}/notes.txt"}


def test_refresh_discards_in_memory_changes_without_reporting_them(index, writer):
    index.save_changes(writer)
    index.remove_paths([PATH])
    index.add_parts([PartMetadata(SECOND_PATH, {}, "digest", 0, [])])
    assert index.refresh() is False
    assert index.list_paths(DIRECTORY) == {PATH}
    assert not index.unsaved_directories
