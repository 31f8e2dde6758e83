"""A job that starts with no labels, and gets them later."""

import polars as pl
import pytest

from midface import load_job
from midface.cli import main
from midface.sources.directory import DirectorySource
from midface.workflow.status import get_status
from tests.support.workspace import count_computed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_executor")]

LABELS = 'labels = "labels.csv"\n'


@pytest.fixture
def unlabelled(workspace, monkeypatch):
    """The drawings with their landmarks alone. Each read of an image is recorded in `reads`."""
    pl.read_csv(workspace.labels).select("image", "^.*_[xy]$").write_csv(
        workspace.directory / "points.csv"
    )
    workspace.edit_labels(lambda labels: labels.select("image", "Smiling"))
    workspace.edit_job(LABELS, 'landmarks = "points.csv"\n')
    workspace.reads, read_file = [], DirectorySource.read_file

    def record_read(source, path):
        workspace.reads.append(path)
        return read_file(source, path)

    monkeypatch.setattr(DirectorySource, "read_file", record_read)
    return workspace


def test_run_reads_each_image_once_and_stores_only_faces_and_features(unlabelled, capsys):
    assert main(["run", str(unlabelled.job)]) == 0
    assert sorted(unlabelled.reads) == sorted(path.name for path in unlabelled.images.iterdir())
    assert unlabelled.read_table("features/backbone=net/layer=block1").height == 160
    assert not {"labels", "probes", "predictions"} & {p.name for p in unlabelled.store.iterdir()}
    assert "--labels" in capsys.readouterr().out
    assert get_status(load_job(unlabelled.job)).complete


@pytest.mark.parametrize("has_splits", [False, True])
def test_later_labels_cost_a_fit_and_no_read(unlabelled, has_splits):
    unlabelled.run_job()
    unlabelled.reads.clear()
    if has_splits:
        unlabelled.edit_labels(lambda labels: labels.with_columns(split=pl.int_range(160) % 3))
    unlabelled.edit_job('landmarks = "points', LABELS + 'landmarks = "points')
    computed = count_computed(unlabelled.run_job())
    assert unlabelled.reads == []
    assert {title for title, count in computed.items() if count} == {"Fit", "Fuse", "Tag"}
    assert unlabelled.read_manifest_entry()["attributes"]["Smiling"]["test"]["rows"] > 0
