"""A query raises an error that names a deleted part, instead of omitting its rows."""

import json
import shutil

import pytest

import midface
from midface.io.locations import Location

LAYER = "features/backbone=net/layer=block1"
VAL_PART = "dataset=toy/split=val/part-000002.parquet"
QUERIES = {
    f"{LAYER}/{VAL_PART}": [
        lambda store: store.features("block1").collect(),
        lambda store: store.matrix("block1", split="val"),
        lambda store: midface.search(store, like="00001.jpg"),
        lambda store: midface.search(store, like="00100.jpg"),  # Its features are in that part.
    ],
    f"faces/{VAL_PART}": [lambda store: store.faces().collect()],
    f"predictions/model=best/{VAL_PART}": [
        lambda store: store.predictions(model="best").collect(),
        lambda store: midface.search(store, wanted="Smiling", model="best"),
    ],
    "labels/dataset=toy/split=val/part-000000.parquet": [
        lambda store: store.labels().collect(),
        lambda store: store.features("block1", labels=True).collect(),
    ],
    "catalog/dataset=toy/part-000000.parquet": [lambda store: store.catalog().collect()],
    "candidates/dataset=toy/part-000000.parquet": [lambda store: store.results().collect()],
}


@pytest.fixture
def store_path(completed_workspace, tmp_path):
    return shutil.copytree(completed_workspace.store, tmp_path / "store")


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("path", QUERIES)
def test_deleted_part_is_named_with_the_repair_command(store_path, path, has_index):
    (store_path / path).unlink()
    if not any((store_path / path).parent.iterdir()):  # An object store has no empty directories.
        (store_path / path).parent.rmdir()
    if not has_index:
        shutil.rmtree(store_path / "index")
    for query in QUERIES[path]:
        with pytest.raises(midface.UnfinishedError) as raised:
            query(midface.open(store_path))
        assert f"{store_path / path} is missing" in str(raised.value)
        assert f"`midface run {store_path}`" in str(raised.value)


def test_deleted_layer_is_not_replaced_by_another_default(store_path):
    shutil.rmtree(store_path / LAYER)
    with pytest.raises(midface.UnfinishedError, match="layer=block1"):
        midface.search(store_path, like="00001.jpg")


def test_deleted_probe_is_named(store_path):
    store = midface.open(store_path)
    path = store_path / store.manifest.datasets["toy"].attributes["Smiling"].probe
    path.unlink()
    with pytest.raises(midface.UnfinishedError, match=f"{path.name} is missing"):
        store.estimator("Smiling")


def test_other_partitions_stay_readable_and_a_run_repairs_the_part(workspace_copy):
    features = midface.open(workspace_copy.store).features("block1")
    expected = features.collect()
    (workspace_copy.store / LAYER / VAL_PART).unlink()
    assert features.filter(split="train").collect().equals(expected.filter(split="train"))
    with pytest.raises(midface.UnfinishedError, match="is missing"):
        features.collect()
    workspace_copy.run_job()
    assert features.collect().equals(expected)


def test_index_entry_of_a_part_that_a_run_removed_is_ignored(store_path):
    index_path = store_path / "index/faces/dataset=toy.json"
    entries = json.loads(index_path.read_text())
    removed_entry = entries[0] | {"path": "faces/dataset=toy/split=val/part-000099.parquet"}
    index_path.write_text(json.dumps([*entries, removed_entry]))
    assert midface.open(store_path).faces().collect().height == 159


def test_check_sends_no_request_for_each_part(store_path, monkeypatch):
    paths = []
    run_with_retries = Location.run_with_retries

    def record_request(location, operation):
        paths.append(location.url)
        return run_with_retries(location, operation)

    monkeypatch.setattr(Location, "run_with_retries", record_request)
    midface.open(store_path).features("block1").collect()
    actual = sorted(path for path in paths if path.endswith(".parquet"))
    assert actual == sorted(map(str, (store_path / LAYER).rglob("*.parquet")))
