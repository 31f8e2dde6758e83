"""No command's output replaces an input or a store's file."""

import shutil

import fsspec
import pytest

import midface
from midface.api.output_guard import check_output
from midface.cli import main
from midface.io.locations import Location

PART = "faces/dataset=toy/split=val/part-000002.parquet"


@pytest.fixture(scope="module")
def linked_workspace(copy_completed_workspace):
    """A workspace whose files also have other names."""
    workspace = copy_completed_workspace()
    directory = workspace.directory
    (directory / "alias").symlink_to(directory)
    (directory / "link.csv").symlink_to(workspace.labels)
    (directory / "link.html").symlink_to(workspace.store / "manifest.json")
    (directory / "tables").symlink_to(workspace.store / "faces")
    (workspace.images / "00002.jpg").rename(directory / "original.jpg")
    (workspace.images / "00002.jpg").symlink_to(directory / "original.jpg")
    shutil.copy(workspace.labels, directory / "points.csv")
    shutil.copy(workspace.images / "00001.jpg", directory / "query.jpg")
    shutil.copytree(workspace.store, directory / "other")
    return workspace


def snapshot_files(directory):
    paths = (root / name for root, _, names in directory.walk() for name in names)
    return {path: path.lstat().st_mtime_ns for path in paths}


@pytest.mark.parametrize(
    "command_line",
    [
        "predict store images --out labels.csv",
        "predict store images --out images/../labels.csv",
        "predict store images --out alias/labels.csv",
        "predict store images --out link.csv",
        "predict store images --out file://{directory}/labels.csv",
        "predict store images --landmarks points.csv --out points.csv",
        f"predict store images --out store/{PART}",
        f"predict store images --out other/{PART}",
        "predict store images --out tables/dataset=toy/new.parquet",
        "search store --with Smiling --out labels.csv",
        "search store --with Smiling --sheet images/00001.jpg",
        "search store --with Smiling --sheet alias/images/00001.jpg",
        "search store --with Smiling --sheet original.jpg",
        "search store --like query.jpg --sheet query.jpg",
        "report store --out link.html",
        "report store --out other/report.html",
        "export store --out store/models/new",
        "train job.toml --images images --out weights.safetensors",
        "train job.toml --images images --out store/trained/nn1.safetensors",
        "run job.toml --store other/features/new",
        "run job.toml --splits store/catalog/dataset=toy/part-000000.parquet",
        "demo --store store",
    ],
)
def test_protected_output_is_refused(linked_workspace, command_line, monkeypatch, capsys):
    directory = linked_workspace.directory
    monkeypatch.chdir(directory)
    monkeypatch.setattr("midface.demo.job.write_drawings", lambda *_: None)
    expected = snapshot_files(directory)
    assert main(command_line.format(directory=directory).split()) == 2
    error = capsys.readouterr().err
    assert "would replace" in error or "is among the files" in error
    assert snapshot_files(directory) == expected


@pytest.mark.parametrize(
    "command_line",
    [
        "search store --with Smiling --top 1 --out store/hits.csv --sheet images/hits.jpg",
        "search store --with Smiling --top 1 --out images/hits.parquet --sheet images/hits.png",
        "report store --out alias/store/report.html",
    ],
)
def test_earlier_output_is_replaced(linked_workspace, command_line, monkeypatch):
    monkeypatch.chdir(linked_workspace.directory)
    assert main(command_line.split()) == main(command_line.split()) == 0


def test_export_from_python_is_guarded(linked_workspace):
    with pytest.raises(midface.InputError, match="among the files of the store"):
        midface.Predictor(linked_workspace.store).export(linked_workspace.store / "index/model")


@pytest.mark.parametrize("name", ["labels.csv", "images/a.jpg", "model/model.json", "s/job.json"])
def test_url_is_guarded(tmp_path, name):
    root = f"memory://{tmp_path.name}"
    for path in (name, "s/midface-format-1", "hits.csv"):
        fsspec.filesystem("memory").pipe_file(f"{root}/{path}", b"")
    options = {"inputs": [f"{root}/labels.csv", f"{root}/model"], "images": [f"{root}/images"]}
    check_output(Location(f"{root}/hits.csv"), **options)
    with pytest.raises(midface.InputError, match=name):
        check_output(Location(f"{root}/{name}"), **options)
