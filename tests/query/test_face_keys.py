"""Queries over a dataset with `all_faces`, and a single-face dataset that has no labels."""

import json
import shutil

import polars as pl
import pytest

import midface
from tests.support.group_photos import create_group_workspace

pytestmark = pytest.mark.slow

KEY = ["image_id", "face_index"]


@pytest.fixture(scope="module")
def store_path(sample, in_process_executor, tmp_path_factory):
    """Four photos of three faces, of which the first is unlabelled, and one with no face."""
    workspace = create_group_workspace(sample, tmp_path_factory.mktemp("faces"), 5)
    workspace.edit_labels(
        lambda labels: labels.filter(pl.col("left") > 100).with_columns(split=pl.lit("train"))
    )
    workspace.edit_job("[backbones.net]", '[datasets.plain]\nimages = "images"\n[backbones.net]')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIDFACE_WEIGHTS", str(sample / "weights"))
        workspace.run_job()
    return workspace.store


def test_face_index_is_zero_in_a_single_face_dataset(store_path):
    store = midface.open(store_path)
    faces = store.faces().filter(image_id="00000.jpg").collect().sort("dataset", "face_index")
    assert faces.columns[:2] == KEY
    assert faces["face_index"].to_list() == [0, 0, 1, 2]
    assert "face_index" not in store.faces(dataset="plain").collect_schema()


def test_features_join_their_labels_by_face(store_path):
    store = midface.open(store_path)
    rows = store.features("block5", labels=True).drop("feature").collect()
    expected = store.labels().filter(pl.col("face_index") >= 0).collect()
    assert (rows.height, expected.height) == (4 * 3 + 4, 4 * 2)
    assert {*rows.drop_nulls("Male")[[*KEY, "Male"]].rows()} == {*expected[[*KEY, "Male"]].rows()}


@pytest.mark.parametrize(
    "query",
    [
        lambda store: store.labels(dataset="plain"),
        lambda store: store.results(dataset="plain"),
        lambda store: store.predictions(dataset=["toy", "plain"]),
        lambda store: store.features("block5", dataset="plain", labels=True),
    ],
)
def test_dataset_without_labels_names_the_flag(store_path, query):
    with pytest.raises(midface.InputError, match=r"'plain' has no .* --labels"):
        query(midface.open(store_path))


def test_features_are_readable_before_the_index_has_their_faces(store_path, tmp_path):
    copy = shutil.copytree(store_path, tmp_path / "store")
    index_path = copy / "index/faces/dataset=toy.json"
    entries = json.loads(index_path.read_text())
    index_path.write_text(json.dumps([entry | {"digest": "earlier"} for entry in entries]))
    assert midface.open(copy).features("block5", dataset="toy").collect().height == 4 * 3


def test_missing_part_is_reported_without_an_index(store_path, tmp_path):
    copy = shutil.copytree(store_path, tmp_path / "store")
    shutil.rmtree(copy / "index")
    next(copy.glob("faces/dataset=toy/*/*.parquet")).unlink()
    with pytest.raises(midface.UnfinishedError, match="is missing"):
        midface.open(copy).faces(dataset="toy").collect()
