"""A job with `all_faces`, on group photos of real faces."""

import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import midface
from midface.execution.progress import ProgressReporter
from midface.workflow.run import run_job
from midface.workflow.scope import Scope
from tests.support.group_photos import FACES_PER_PHOTO, create_group_workspace
from tests.support.workspace import Workspace, count_computed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_weights", "in_process_executor")]

PHOTO_COUNT = 31
KEY = ["image_id", "face_index"]
FEATURES = "features/backbone=net/layer=block5"


@pytest.fixture(scope="module")
def completed(sample, in_process_executor, tmp_path_factory):
    workspace = create_group_workspace(sample, tmp_path_factory.mktemp("groups"), PHOTO_COUNT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIDFACE_WEIGHTS", str(sample / "weights"))
        workspace.run_job()
    return workspace


@pytest.fixture
def workspace(completed, tmp_path):
    return Workspace(shutil.copytree(completed.directory, tmp_path / "work"))


def test_every_face_has_a_row_in_each_table(completed):
    faces = completed.read_table("faces").sort(KEY)
    usable = faces.filter(status="ok")
    assert usable["face_index"].to_list() == [*range(FACES_PER_PHOTO)] * (PHOTO_COUNT - 1)
    assert faces.filter(status="no_face").select(KEY).rows() == [("00030.jpg", None)]
    assert_frame_equal(completed.read_table(FEATURES).sort(KEY)[KEY], usable[KEY])
    assert_frame_equal(completed.read_table("predictions/model=best").sort(KEY)[KEY], faces[KEY])


def test_label_belongs_to_the_face_in_its_box(completed):
    labels = pl.read_csv(completed.labels).rename({"image": "image_id", "Male": "expected"})
    rows = completed.read_table("labels").join(completed.read_table("faces"), on=KEY)
    centre = (pl.col("box").arr.get(0) + pl.col("box").arr.get(2)) / 2
    rows = rows.join(labels, on="image_id").filter(centre.is_between("left", "right"))
    assert rows.height == FACES_PER_PHOTO * (PHOTO_COUNT - 1)
    assert rows["Male"].to_list() == (rows["expected"] > 0).to_list()
    assert completed.read_manifest_entry()["attributes"]["Male"]["val"]["accuracy"] > 0.8


def test_stored_predictions_equal_those_of_predict(completed):
    actual = midface.open(completed.store).predictions().collect().sort(KEY)
    expected = midface.Predictor(completed.store).predict(completed.images, all_faces=True)
    assert_frame_equal(actual[[*KEY, "Male"]], expected[[*KEY, "Male"]], abs_tol=1e-3)


def test_unchanged_job_has_nothing_to_do(completed):
    assert completed.plan_changes() == []


@pytest.mark.parametrize("stage", ["align", "extract"])
def test_partition_reruns_to_the_same_bytes(workspace, stage):
    workspace.run_job()  # Only the job's paths differ.
    before = workspace.snapshot_files()
    workspace.run_job(stage, split=["test"], force=True)
    after, changed_paths = workspace.snapshot_files(), workspace.list_changed_files(before)
    assert changed_paths
    assert all("split=test" in path for path in changed_paths)
    assert all(after[path][0] == before[path][0] for path in changed_paths)


def test_replaced_photo_is_the_only_one_computed(workspace):
    shutil.copyfile(workspace.images / "00000.jpg", workspace.images / "00030.jpg")
    computed = count_computed(workspace.run_job())
    assert (computed["Align"], computed["Extract net"]) == (1, FACES_PER_PHOTO)
    features = workspace.read_table(FEATURES).sort(KEY)
    original, copy = (features.filter(image_id=name) for name in ("00000.jpg", "00030.jpg"))
    assert np.allclose(original["feature"].to_numpy(), copy["feature"].to_numpy(), atol=1e-3)


def test_undetected_test_face_counts_as_the_majority_guess(workspace):
    is_test = pl.col("image") >= "00025.jpg"
    split = pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
    workspace.edit_labels(lambda labels: labels.with_columns(split=split))
    workspace.run_job()
    labels = workspace.read_table("labels").filter(image_id="00030.jpg")
    assert sorted(labels["face_index"]) == [-3, -2, -1]
    assert workspace.read_manifest_entry()["attributes"]["Male"]["test"]["rows"] == 18


def label_people(workspace, guest_photos):
    """Name a new person for each face, except that `guest_photos` share their rightmost one."""
    is_guest = pl.col("image").is_in(guest_photos) & (pl.col("left") == pl.col("left").max())
    person = pl.when(is_guest).then(pl.lit("guest")).otherwise(pl.format("{}{}", "image", "left"))
    workspace.edit_labels(lambda labels: labels.with_columns(person=person))


def test_generated_split_keeps_a_person_in_the_background_on_one_side(workspace):
    shutil.rmtree(workspace.store)
    guest_photos = [f"{number:05d}.jpg" for number in range(0, 30, 2)]
    label_people(workspace, guest_photos)
    workspace.run_job()
    catalog = workspace.read_table("catalog")
    assert catalog.filter(pl.col("image_id").is_in(guest_photos))["split"].n_unique() == 1
    assert "test" in catalog["split"]


def test_person_in_the_background_of_both_sides_is_an_overlap(workspace):
    label_people(workspace, ["00001.jpg", "00029.jpg"])
    split = pl.when(pl.col("image") >= "00025.jpg").then(pl.lit("test")).otherwise(pl.lit("train"))
    workspace.edit_labels(lambda labels: labels.with_columns(split=split))
    workspace.run_job()
    overlaps = workspace.read_manifest_entry()["overlaps"]
    assert ["00029.jpg", "00001.jpg"] in overlaps["face"]["examples"]


def test_single_face_run_counts_the_faces_that_it_skips(workspace):
    class Reporter(ProgressReporter):
        def print_note(self, text):
            notes.append(text)

    notes = []
    workspace.edit_job('labels = "labels.csv"\nall_faces = true\n', "")
    run_job(midface.load_job(workspace.job), Scope(), Reporter())
    assert any("skipped 60 other detected faces" in note for note in notes)
    assert "face_index" not in workspace.read_table("faces").columns
    assert workspace.read_table(FEATURES).height == PHOTO_COUNT - 1
