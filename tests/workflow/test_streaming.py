"""A job gives the same store when it has many blocks, catalog files and row groups."""

import pickle
import random

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from midface import load_job
from midface.execution.deferred import Deferred
from midface.workflow.shard_sizes import compute_shard_size
from midface.workflow.stages.catalog import summaries
from midface.workflow.status import get_status
from tests.support.shard_files import private_shard_cache, write_parquet  # noqa: F401
from tests.support.workspace import count_computed

pytestmark = pytest.mark.usefixtures("in_process_executor")

FEATURES = "features/backbone=net/layer=block0"
IMAGE_COUNT = 60


@pytest.fixture
def sharded(workspace):
    """Shuffled drawings in two shard files with their landmarks. Every fifth has no label."""
    rows = pl.read_csv(workspace.labels).head(IMAGE_COUNT)
    rows = rows[random.Random(0).sample(range(IMAGE_COUNT), IMAGE_COUNT)]
    (workspace.images / rows["image"][4]).write_bytes(b"damaged")
    for number, block in enumerate(rows.iter_slices(IMAGE_COUNT // 2)):
        images = {name: (workspace.images / name).read_bytes() for name in block["image"]}
        landmarks = block.select("^.*_[xy]$").to_dict(as_series=False)
        write_parquet(workspace.directory / f"shards/{number}.parquet", images, **landmarks)
    labels = rows.select("image", "Smiling", person="image").filter(pl.int_range(pl.len()) % 5 > 0)
    labels.write_csv(workspace.labels)
    workspace.edit_job('images = "images"', 'images = "shards"\nlandmarks = "shards"')
    workspace.edit_job('"block0", "block1"', '"block0"')
    workspace.edit_job("[fit]", "[fit]\nmin_examples = 3")
    return workspace


def read_tables(workspace):
    names = "catalog", "labels", "faces", FEATURES, "predictions"
    return [workspace.read_table(name).sort("image_id") for name in names]


@pytest.mark.slow
def test_small_blocks_and_row_groups_change_no_row(sharded, request, monkeypatch):
    sharded.run_job()
    expected_tables = read_tables(sharded)
    sharded.store.rename(sharded.directory / "whole")
    request.getfixturevalue("small_blocks")
    monkeypatch.setattr("midface.store.parts.ROW_GROUP_SIZE", 4)
    monkeypatch.setattr("midface.workflow.stages.catalog.stored._MAX_FILE_ROW_COUNT", 40)
    monkeypatch.setattr(summaries, "_MIN_CACHED_ROW_COUNT", 1)
    monkeypatch.setattr(summaries, "user_cache_path", lambda _: sharded.directory / "cache")

    def check_tables():
        for actual, expected in zip(read_tables(sharded), expected_tables, strict=True):
            assert_frame_equal(actual, expected, abs_tol=0.02, rel_tol=0.02)
        assert get_status(load_job(sharded.job)).complete

    sharded.run_job()
    check_tables()
    assert len(list(sharded.store.glob("catalog/*/*.parquet"))) == 2
    path = next(sharded.store.glob(f"{FEATURES}/*/split=train/*.parquet"))
    assert pq.ParquetFile(path).num_row_groups > 2

    sharded.run_job("extract", force=True)
    sharded.run_job()
    check_tables()

    # A new label moves one row between two parts, and no feature is computed again.
    image_id = expected_tables[0].filter(split="none")["image_id"][0]
    row = pl.DataFrame({"image": [image_id], "person": [image_id]})
    sharded.edit_labels(lambda labels: pl.concat([labels, labels[0].update(row)]))
    assert count_computed(sharded.run_job())["Extract net"] == 0
    actual = sharded.read_table(FEATURES).sort("image_id")
    assert_frame_equal(actual.drop("split"), expected_tables[3].drop("split"), abs_tol=0.02)

    predictions = sharded.read_table("predictions").sort("image_id")
    sharded.edit_job(
        "[backbones.net]",
        '[datasets.copy]\nimages = "shards"\nlandmarks = "shards"\nprobes_from = "toy"\n'
        "keep_features = false\n[backbones.net]",
    )
    sharded.run_job()
    copies = sharded.read_table("predictions").filter(dataset="copy").sort("image_id")
    assert_frame_equal(
        copies["image_id", "Smiling"], predictions["image_id", "Smiling"], abs_tol=0.02
    )


@pytest.mark.parametrize("column", [*summaries.SUMMARIZED_COLUMNS, "shard", "split"])
def test_cached_summary_is_used_only_for_the_same_rows(column, tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "_MIN_CACHED_ROW_COUNT", 1)
    monkeypatch.setattr(summaries, "user_cache_path", lambda _: tmp_path)
    rows = pl.DataFrame(
        {
            "index": [0, 1],
            "image_id": ["a", "b"],
            "file_version": ["1:a", "1:b"],
            "person": ["", None],
            "landmarks": pl.Series([[1] * 10, [1] * 9 + [2]], dtype=pl.Array(pl.Float32, 10)),
            "shard": [0, 1],
            "split": ["train", "none"],
        }
    )
    changed_rows = rows.with_columns(pl.col(column).reverse())
    first = summaries.summarize_file(rows, "key")
    second = summaries.summarize_file(changed_rows, "key")
    assert first != second == summaries.summarize_file(changed_rows, "other key")
    monkeypatch.delattr(summaries, "_compute_summary")
    assert summaries.summarize_file(changed_rows, "key") == second


@pytest.mark.parametrize(
    ("image_count", "all_faces", "expected"),
    [
        (100, False, 64),
        (10**6, False, 2048),
        (10**7, False, 4882),
        (10**8, False, 8192),
        (10**6, True, 512),
    ],
)
def test_new_shards_grow_with_the_dataset(image_count, all_faces, expected):
    assert compute_shard_size(image_count, all_faces=all_faces) == expected


def test_deferred_value_is_computed_when_it_is_pickled():
    values = [1, 2]
    deferred = Deferred(values.pop)
    assert values == [1, 2]
    copy = pickle.loads(pickle.dumps(deferred))
    assert (copy.get(), copy.get(), values) == (2, 2, [1])
