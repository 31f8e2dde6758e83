import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import midface
from midface.io.locations import Location
from midface.store import parts

LAYER = "features/backbone=net/layer=block0"
VAL_PART = "dataset=toy/split=val/part-000002.parquet"

TRACE_PROGRAM = """
import json, sys, midface, polars as pl
paths = []
sys.addaudithook(lambda event, arguments: event == "open" and paths.append(str(arguments[0])))
store = midface.open(sys.argv[1])
store.features("block0").filter(pl.col("image_id") != "x", split="val").collect()
opened_paths = [path for path in paths if path.endswith(".parquet")]
store.matrix("block0", labels=True)
store.results().collect()
midface.search(store, wanted="Smiling")
modules = sorted({"ray", "torch"} & sys.modules.keys())
print(json.dumps({"opened_paths": opened_paths, "modules": modules}))
"""


@pytest.fixture
def store(completed_workspace):
    return midface.open(completed_workspace.store)


@pytest.fixture
def store_copy(completed_workspace, tmp_path):
    return shutil.copytree(completed_workspace.store, tmp_path / "store")


@pytest.fixture
def two_dataset_store(store_copy):
    """A store with predictions of other attributes for a dataset that is not in the job."""
    names = ["image_id", "status", "*", "^a$", "tags"]
    rewrite_part(
        store_copy,
        f"predictions/model=best/{VAL_PART}",
        destination="predictions/model=best/dataset=2024/split=none/part-000000.parquet",
        transform=lambda table: table.select([0, 1, 2, 3, table.num_columns - 1]).rename_columns(
            names
        ),
        probes="others",
    )
    return store_copy


@pytest.fixture(scope="module")
def query_trace(completed_workspace):
    command = [sys.executable, "-c", TRACE_PROGRAM, completed_workspace.store]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def rewrite_part(store_path, path, *, destination=None, transform=lambda table: table, **inputs):
    """Write a part as another run would have."""
    location = Location(str(store_path))
    part = parts.read_part_if_valid(location, path)
    part = replace(part, table=transform(part.table), inputs=part.inputs | inputs)
    data, _ = parts.encode_part(part)
    (location / (destination or path)).write_bytes(data)


@pytest.mark.parametrize(
    ("table", "query"),
    [
        (LAYER, lambda store: store.features("block0")),
        ("faces", lambda store: store.faces()),
        ("labels", lambda store: store.labels()),
        ("predictions/model=best", lambda store: store.predictions(model="best")),
        ("predictions/model=fused", lambda store: store.predictions(model="fused")),
        ("results", lambda store: store.results().drop("chosen", "best_of_layer", "near_tie")),
    ],
)
def test_table_equals_a_direct_parquet_scan(completed_workspace, store, table, query):
    keys = ["attribute", "layer", "C"] if table == "results" else "image_id"
    expected = completed_workspace.read_table(table).sort(keys)
    assert_frame_equal(query(store).sort(keys).select(expected.columns).collect(), expected)


def test_chosen_results_match_the_manifest(completed_workspace, store):
    actual = store.results().filter("chosen").select("attribute", "layer", "C").collect().rows()
    choices = completed_workspace.read_manifest_entry()["attributes"]
    assert actual == [(name, choice["layer"], choice["C"]) for name, choice in choices.items()]


@pytest.mark.parametrize(
    "query",
    [
        lambda frame: frame.head(70),
        lambda frame: frame.filter(pl.col("Smiling"), split="train").head(2),
        lambda frame: frame.head(70).filter(split="train"),
        lambda frame: frame.filter(split="train").slice(50, 20),
        lambda frame: frame.filter((pl.col("split") == "val") | pl.col("Smiling")),
        lambda frame: frame.filter(pl.col("Mustache").is_not_null(), pl.col("split") != "val"),
        lambda frame: frame.filter(split="nope"),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.select("split", "Smiling").tail(5),
    ],
)
def test_pushdown_does_not_change_the_result(store, query):
    frame = store.features("block0", labels=True)
    assert_frame_equal(query(frame).collect(), query(frame.collect()))


def test_matrix_aligns_rows_features_and_labels(completed_workspace, store):
    features, rows = store.matrix("block0", split=["train", "val"], labels=True)
    joined = completed_workspace.read_table(LAYER).join(
        completed_workspace.read_table("labels"), on="image_id"
    )
    expected = rows.select("image_id").join(joined, on="image_id", maintain_order="left")
    assert (features.shape, features.flags.writeable) == ((118, 2688), True)
    assert np.array_equal(features, expected["feature"].to_numpy())
    assert rows["Mustache"].equals(expected["Mustache"])


def test_partition_filter_opens_no_other_file(query_trace, completed_workspace):
    expected = completed_workspace.store / LAYER / VAL_PART
    assert query_trace["opened_paths"] == [str(expected)]


def test_queries_import_neither_ray_nor_torch(query_trace):
    assert query_trace["modules"] == []


def test_dataset_outside_the_job_is_not_scanned(two_dataset_store):
    assert midface.open(two_dataset_store).predictions().collect().height == 159


def test_scan_spans_datasets_whose_attributes_differ(two_dataset_store):
    (two_dataset_store / "job.json").unlink()
    actual = midface.open(two_dataset_store).predictions().collect()
    assert actual["dataset"].value_counts(sort=True).rows() == [("toy", 159), ("2024", 30)]
    assert (actual["*"].count(), actual["Smiling"].count()) == (30, 156)


def test_attribute_names_are_not_read_as_patterns(two_dataset_store):
    (two_dataset_store / "job.json").unlink()
    hits = midface.search(two_dataset_store, wanted="*", unwanted="^a$", top=99)
    assert hits.columns[4:] == ["*", "^a$"]
    assert np.allclose(hits["score"], hits["*"] * (1 - hits["^a$"]), atol=1e-6)


@pytest.mark.parametrize(
    ("table", "changes", "query"),
    [
        (LAYER, {"backbone": "new"}, lambda store: store.features("block0")),
        (LAYER, {"faces": "old"}, lambda store: store.features("block0")),
        (
            "predictions/model=best",
            {"probes": "new"},
            lambda store: store.predictions(model="best"),
        ),
        (
            "faces",
            {"destination": f"faces/{VAL_PART}".replace("val", "test")},
            lambda store: store.faces(),
        ),
    ],
)
def test_inconsistent_part_fails_only_queries_that_read_it(store_copy, table, changes, query):
    rewrite_part(store_copy, f"{table}/{VAL_PART}", **changes)
    frame = query(midface.open(store_copy))
    with pytest.raises(midface.UnfinishedError, match="mix old and new"):
        frame.collect()
    assert frame.filter(split="train").collect().height >= 88


def test_only_committed_parts_are_read(store_copy):
    directory = store_copy / "faces/dataset=toy/split=val"
    shutil.copy(directory / "part-000002.parquet", directory / ".part-000002.parquet")
    (directory / "notes.txt").write_text("mine")
    shutil.rmtree(store_copy / "index")
    assert midface.open(store_copy).faces().collect().height == 159


def test_damaged_part_raises_on_collect(store_copy):
    shutil.rmtree(store_copy / "index")
    faces = midface.open(store_copy).faces()
    (store_copy / "faces" / VAL_PART).write_bytes(b"PAR1")
    with pytest.raises(midface.JobError, match="is damaged"):
        faces.collect()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda store: store.features("block9"), "There are: block0, block1"),
        (lambda store: store.faces(split=["val", "dev"]), "no split 'dev'"),
        (lambda store: store.estimator("Smiling", C=7), "There are: 0.1, 1.0"),
        (lambda store: midface.open(store.location.url + "/faces"), "no midface store"),
    ],
)
def test_unknown_name_raises_and_lists_valid_names(store, query, message):
    with pytest.raises(midface.InputError, match=message):
        query(store)
