"""A run does not delete stored rows because its input is incomplete."""

import polars as pl
import pytest

import midface
from midface.cli import main
from midface.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture
def workspace(workspace, in_process_executor):
    """A store with labels. The landmarks have their own file, so no edit needs the detector."""
    labels = pl.read_csv(workspace.labels)
    landmarks = labels.select("image", pl.selectors.ends_with("_x", "_y"))
    landmarks.write_csv(workspace.directory / "landmarks.csv")
    labels.select("image", "person", "Smiling", "Eyeglasses").write_csv(workspace.labels)
    workspace.edit_job('"labels.csv"', '"labels.csv"\nlandmarks = "landmarks.csv"')
    workspace.run_job("align")
    return workspace


def remove_rows(labels):
    return labels.head(8)


def clear_cells(labels):
    return labels.with_columns(Smiling=pl.when(pl.int_range(pl.len()) < 8).then("Smiling"))


@pytest.mark.parametrize("transform", [remove_rows, clear_cells])
def test_incomplete_label_file_changes_nothing_without_prune(workspace, transform):
    before = workspace.snapshot_files()
    workspace.edit_labels(transform)
    with pytest.raises(InputError, match=r"152 of the 160 stored labels of 'Smiling'.*--prune"):
        workspace.run_job()
    assert workspace.snapshot_files() == before
    workspace.run_job("align", prune=True)
    assert workspace.read_table("labels")["Smiling"].count() == 8


def test_a_few_labels_and_whole_columns_may_be_removed(workspace):
    workspace.edit_labels(lambda labels: labels.slice(10).drop("Eyeglasses"))
    workspace.run_job("align")
    assert workspace.read_table("labels").height == 150


def test_run_that_fits_nothing_fails(workspace, capsys):
    workspace.edit_labels(lambda labels: labels.with_columns(Smiling=1, Eyeglasses=0))
    workspace.edit_job('["block0", "block1"]', '["block0"]\nsize = 48')
    assert main(["run", str(workspace.job)]) == 2
    assert "could be fitted, such as Smiling (one class only" in capsys.readouterr().err
    with pytest.raises(InputError, match="No attribute of dataset 'toy'"):
        midface.run(workspace.job, progress=False)


def test_many_newly_dangling_links_need_prune_once(workspace):
    for path in sorted(workspace.images.iterdir())[:20]:
        path.unlink()
        path.symlink_to("unmounted.jpg")
    workspace.edit_job("[align]", "[align]\nmax_unreadable = 0.5")
    with pytest.raises(InputError, match=r"20 of the 160 images .* are missing"):
        workspace.run_job("align")
    workspace.run_job("align", prune=True)
    assert workspace.read_table("faces").filter(status="broken_link").height == 20
    assert workspace.plan_changes("align") == []
