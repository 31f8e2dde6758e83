"""Run and evaluate on the label file of a session, after a first run with no labels."""

import polars as pl
import pytest

import midface
from midface.cli import main
from midface.labeling.label_file import LabelFile
from tests.support.workspace import count_computed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_executor")]


@pytest.mark.parametrize("has_identities", [False, True])
def test_only_random_faces_are_tested_as_the_labels_grow(workspace, has_identities, capsys):
    truth = pl.read_csv(workspace.labels).head(64)
    for path in sorted(workspace.images.iterdir())[64:]:
        path.unlink()
    truth.select("image", "person", "^.*_[xy]$").write_csv(workspace.directory / "people.csv")
    workspace.labels.unlink()
    tables = 'landmarks = "people.csv"\n' + (
        'identities = "people.csv"\n' if has_identities else ""
    )
    workspace.edit_job('labels = "labels.csv"\n', tables)
    workspace.run_job()
    workspace.edit_job('landmarks = "', 'labels = "labels.csv"\nlandmarks = "')
    faces = truth.select(image_id="image")
    label_file = LabelFile(workspace.labels, "Smiling", faces, faces["image_id"], classes=None)

    def label_rows(rows, sampling):
        label_file.write_labels({row: (int(truth["Smiling"][row]), sampling) for row in rows})

    def list_images(split):
        catalog = workspace.read_table("catalog").filter(split=split)
        return {int(name.removesuffix(".jpg")) for name in catalog["image_id"]}

    def evaluate_labels():
        landmarks = workspace.directory / "people.csv"
        return midface.evaluate(
            workspace.store, workspace.images, workspace.labels, landmarks=landmarks
        )

    label_rows(range(40), "suggested")
    label_file.write_labels({40: (None, "suggested")})
    assert main(["run", str(workspace.job)]) == 0
    assert "No face was sampled at random" in capsys.readouterr().out
    assert "No face was sampled at random" in (workspace.store / "report.html").read_text()
    assert list_images("train") == set(range(40))
    with pytest.raises(midface.InputError, match="40 labels of Smiling are not scored"):
        evaluate_labels()

    label_rows(range(41, 45), "stratified 3")
    label_rows(range(45, 64), "random")
    workspace.run_job()
    test_images = list_images("test")
    assert len(test_images) >= 10
    assert test_images <= set(range(45, 64))

    label_rows([min(test_images)], "selected")
    computed = count_computed(workspace.run_job())
    assert list_images("test") <= test_images - {min(test_images)}
    assert {title for title, count in computed.items() if count} <= {"Fit", "Fuse", "Tag"}
    assert workspace.read_manifest_entry()["sampling"] == {
        "biased": 45,
        "biased_in_test": 0,
        "random": 18,
        "random_in_test": len(list_images("test")),
    }
    assert workspace.plan_changes() == []
    assert evaluate_labels().attributes["Smiling"]["rows"] == 18
