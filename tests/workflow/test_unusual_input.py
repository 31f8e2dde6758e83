"""A zip file with special characters in its names, and overlaps between train and test."""

import contextlib
import io
import shutil

import polars as pl
import pytest

import midface
from midface.cli import main
from tests.support.workspace import Workspace

pytestmark = pytest.mark.usefixtures("in_process_executor")

IMAGE_ID = "Zoe\u0308 [1]%20=帽.JPG"


@pytest.fixture(scope="module")
def workspace(shared_ray, drawings, tmp_path_factory):
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("zip") / "[a] 100%=b"))
    shutil.copyfile(workspace.images / "00000.jpg", workspace.images / "00159.jpg")
    (workspace.images / "00001.jpg").rename(workspace.images / IMAGE_ID)
    row = pl.int_range(pl.len())
    workspace.edit_labels(
        lambda labels: labels.rename({"Smiling": "Gaiete\u0301 =50%"}).with_columns(
            image=pl.col("image").replace("00001.jpg", "Zo\xeb [1]%20=帽.jpg"),
            split=pl.when(row < 120).then(0).otherwise(2),
            person=row % 158 + 2,
        )
    )
    shutil.make_archive(workspace.directory / "2024", "zip", workspace.directory, "images")
    shutil.rmtree(workspace.images)
    workspace.edit_job('toy]\nimages = "images"', '2024]\nimages = "2024.zip"')
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["fit", str(workspace.job), "--attribute", "Gaiete\u0301 =50%"]) == 0
    (workspace.directory / "output.txt").write_text(output.getvalue())
    return workspace


def test_overlaps_are_in_the_manifest(workspace):
    overlaps = midface.open(workspace.store).manifest.datasets["2024"].overlaps
    assert overlaps["picture"].examples == [("00159.jpg", "00000.jpg")]
    assert overlaps["person"].test_images == 2


def test_overlaps_are_in_the_output_and_the_report(workspace):
    assert "1 of 40 test images have a copy" in (workspace.directory / "output.txt").read_text()
    assert "2 of 40 test images show a person" in (workspace.store / "report.html").read_text()


def test_predictor_gives_the_stored_ids_and_probabilities(workspace):
    predictions = midface.open(workspace.store).predictions().filter(dataset="2024")
    expected = predictions.collect().sort("image_id")
    predictor = midface.Predictor(workspace.store)
    actual = predictor(workspace.directory / "2024.zip", landmarks=workspace.labels)
    assert actual["image_id"][-1] == IMAGE_ID
    assert (actual["Gaiet\xe9 =50%"] - expected["Gaiet\xe9 =50%"]).abs().max() < 1e-6
