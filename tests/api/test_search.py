import numpy as np
import polars as pl
import pytest
from PIL import Image

import midface
from midface.cli import main


@pytest.fixture(scope="module")
def output_directory(completed_workspace, tmp_path_factory):
    """The hits.csv and hits.png of one search by attributes."""
    directory = tmp_path_factory.mktemp("search")
    flags = ["--with", "Smiling", "--without", "Blurry", "--split", "test", "--top", "7"]
    flags += ["--model", "best"]
    flags += ["--out", str(directory / "hits.csv"), "--sheet", str(directory / "hits.png")]
    assert main(["search", str(completed_workspace.store), *flags]) == 0
    return directory


def test_attribute_search_ranks_by_the_product_of_probabilities(
    completed_workspace, output_directory
):
    rows = (
        completed_workspace.read_table("predictions/model=best").filter(split="test").drop_nulls()
    )
    expected = rows.sort(pl.col("Smiling") * (1 - pl.col("Blurry")), descending=True).head(7)
    assert pl.read_csv(output_directory / "hits.csv")["image_id"].equals(expected["image_id"])


def test_contact_sheet_has_one_tile_for_each_hit(output_directory):
    pixels = np.asarray(Image.open(output_directory / "hits.png"))
    assert pixels.shape == (406, 836, 3)
    assert pixels[206:366, 172:332].std() > 10 > pixels[206:366, 338:].std()


def test_similarity_search_ranks_filtered_faces_by_cosine(completed_workspace):
    hits = midface.search(
        midface.open(completed_workspace.store),
        like="00001.jpg",
        layer="block0",
        unwanted="Smiling",
        model="best",
        top=5,
    )
    rows = completed_workspace.read_table("features/backbone=net/layer=block0").join(
        completed_workspace.read_table("predictions/model=best"), on="image_id"
    )
    features = rows["feature"].to_numpy()
    normalized = features / np.linalg.norm(features, axis=1, keepdims=True)
    rows = rows.with_columns(score=normalized @ normalized[rows["image_id"].index_of("00001.jpg")])
    expected = rows.filter(pl.col("Smiling") < 0.5).sort("score", descending=True).head(5)
    assert hits["image_id"].equals(expected["image_id"])
    assert np.allclose(hits["score"], expected["score"], atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wanted": "smiling"}, "There are: Smiling"),
        ({"like": "00005.jpg"}, "no features of '00005.jpg'"),
    ],
)
def test_invalid_query_raises_input_error(completed_workspace, arguments, message):
    with pytest.raises(midface.InputError, match=message):
        midface.search(midface.open(completed_workspace.store), **arguments)
