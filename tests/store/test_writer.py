import errno
import os

import pytest
from fsspec.implementations.local import LocalFileSystem

from midface.errors import InputError, StorageError
from midface.store import layout
from midface.store.index import StoreIndex
from midface.store.writer import StoreWriter, SupersededError
from tests.store.sample_parts import PATH, create_part


@pytest.mark.parametrize(
    ("file_name", "message"),
    [("thesis.tex", "no midface store"), ("midface-format-99", "Upgrade midface")],
)
def test_foreign_directory_or_newer_store_is_not_modified(store, tmp_path, file_name, message):
    (tmp_path / file_name).touch()
    with pytest.raises(InputError, match=message):
        StoreWriter.claim_store(store)
    assert len(list(tmp_path.iterdir())) == 1


def test_writer_paused_after_its_check_cannot_overwrite_a_later_run(store, writer, monkeypatch):
    original_check = StoreWriter.check_ownership

    def check_then_supersede(caller):
        original_check(caller)
        if caller is writer:
            StoreWriter.claim_store(store).commit_parts([create_part(2)])

    monkeypatch.setattr(StoreWriter, "check_ownership", check_then_supersede)
    with pytest.raises(SupersededError):
        writer.commit_parts([create_part(1)])
    assert StoreIndex(store)[PATH].inputs == create_part(2).inputs
    assert not (store / layout.STAGING).list_names()


def test_superseded_writer_cannot_remove_files(store, writer):
    StoreWriter.claim_store(store).commit_parts([create_part(2)])
    with pytest.raises(SupersededError):
        writer.remove_files([PATH])
    assert StoreIndex(store)[PATH].inputs == create_part(2).inputs


def test_full_disk_keeps_the_old_file_and_deletes_staged_files(writer, tmp_path, monkeypatch):
    writer.write_files({"manifest.json": b"old"})
    original_pipe_file = LocalFileSystem.pipe_file

    def write_then_fail(*arguments, **options):
        original_pipe_file(*arguments, **options)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(LocalFileSystem, "pipe_file", write_then_fail)
    with pytest.raises(StorageError, match="No space left"):
        writer.write_files({"manifest.json": b"new"})
    assert (tmp_path / "manifest.json").read_bytes() == b"old"
    assert not list((tmp_path / "staging").iterdir())
