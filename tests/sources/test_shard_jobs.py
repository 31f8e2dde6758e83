import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.shard_files import private_shard_cache as private_shard_cache
from tests.support.shard_files import write_parquet, write_tar
from tests.support.workspace import Workspace, count_computed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_executor")]
ROWS_BY_SHARD = {
    "test-0": (0, 12),
    "validation-0": (12, 24),
    "train-1": (24, 48),
    "train-0": (48, 60),
}


def create_workspace(drawings, directory):
    workspace = Workspace(shutil.copytree(drawings, directory))
    workspace.edit_job('"block0", "block1"', '"block0"')
    splits = [name[:-2] for name, rows in ROWS_BY_SHARD.items() for _ in range(*rows)]
    workspace.edit_labels(
        lambda labels: (
            labels.head(len(splits))
            .select("image", "Smiling", "^.*_[xy]$")
            .with_columns(person="image", split=pl.Series(splits))
        )
    )
    for path in sorted(workspace.images.iterdir())[len(splits) :]:
        path.unlink()
    return workspace


def write_shard(workspace, name, suffix):
    rows = pl.read_csv(workspace.labels)[slice(*ROWS_BY_SHARD[name])].drop("split").reverse()
    images = {name: (workspace.images / name).read_bytes() for name in rows.drop_in_place("image")}
    path = workspace.directory / f"shards/{name}.{suffix}"
    if suffix == "parquet":
        write_parquet(path, images, row_group_size=5, **rows.to_dict(as_series=False))
    else:
        names = (name.replace("jpg", "json") for name in images)
        write_tar(path, images | dict(zip(names, rows.iter_rows(named=True), strict=True)))


@pytest.fixture(scope="module")
def loose_workspace(drawings, tmp_path_factory, in_process_executor):
    workspace = create_workspace(drawings, tmp_path_factory.mktemp("loose") / "work")
    workspace.run_job()
    return workspace


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_shards_added_in_two_runs_equal_loose_files(loose_workspace, drawings, tmp_path, suffix):
    workspace = create_workspace(drawings, tmp_path / "work")
    pattern = f'"shards/*.{suffix}"'
    workspace.edit_job('"images"\nlabels = "labels.csv"', f"{pattern}\nlabels = {pattern}")
    *first_names, last_name = ROWS_BY_SHARD
    for name in first_names:
        write_shard(workspace, name, suffix)
    workspace.run_job()
    before = workspace.snapshot_files("features")
    write_shard(workspace, last_name, suffix)
    assert count_computed(workspace.run_job())["Align and extract net"] == 12
    assert workspace.snapshot_files("features").items() > before.items()
    for table in ("features", "labels", "predictions/model=best"):
        actual, expected = (
            run.read_table(table).sort("image_id") for run in (workspace, loose_workspace)
        )
        assert_frame_equal(actual, expected, abs_tol=1e-4)
    assert not workspace.plan_changes()
