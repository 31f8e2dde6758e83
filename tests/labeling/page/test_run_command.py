"""The command that `midface label` prints works on the store that it came from."""

import pytest

from midface.cli import main
from midface.labeling.page.controller import PageController
from midface.labeling.page.messages import FaceMessage, LabelChanges, TabMessage
from midface.labeling.session import LabelingSession
from tests.labeling.page.stores import LABELS_SETTING, read_true_labels, run_printed_command
from tests.support.group_photos import create_group_workspace

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_executor")]


def label_and_run(workspace, attribute, *, classes=None):
    """Label the eyeglasses as `attribute`, and run. Return the command and the fitted names."""
    path = workspace.directory / "out.csv"
    session = LabelingSession(
        workspace.store, attribute, labels_path=path, dataset="toy", classes=classes
    )
    command = PageController(session).run_command
    labels = list(read_true_labels(workspace).items())[:50]
    session.add_labels({key: classes[value] if classes else value for key, value in labels})
    run_printed_command(command.text)
    return command, set(workspace.read_manifest_entry()["attributes"])


def test_second_categorical_attribute_keeps_the_first(unlabelled):
    label_and_run(unlabelled, "-eyewear", classes=["bare", "glasses"])
    command, attributes = label_and_run(unlabelled, "it's $HOME", classes=["a", "b"])
    assert attributes == {"-eyewear", "it's $HOME"}
    assert command.notes == []


def test_replacing_a_label_file_warns_and_keeps_its_landmarks(unlabelled):
    unlabelled.edit_labels(
        lambda labels: labels.select("image", "Eyeglasses", "Mustache", "^.*_[xy]$")
    )
    unlabelled.edit_job('landmarks = "points.csv"', f"{LABELS_SETTING}\nunknown = -1")
    unlabelled.edit_job("[fit]", '[report]\nsubgroups = ["Mustache"]\n[fit]')
    unlabelled.run_job()
    command, attributes = label_and_run(unlabelled, "Eyeglasses")
    assert attributes == {"Eyeglasses"}
    assert str(unlabelled.labels) in command.notes[0]
    assert unlabelled.read_table("faces")["status"].unique().to_list() == ["ok"]


def test_dataset_that_another_tags_gets_its_own_probes(unlabelled):
    unlabelled.edit_labels(lambda labels: labels.select("image", "Eyeglasses", "^.*_[xy]$"))
    other_dataset = f'[datasets.other]\nimages = "images"\n{LABELS_SETTING}\n'
    unlabelled.edit_job("[datasets.toy]", f'{other_dataset}[datasets.toy]\nprobes_from = "other"')
    unlabelled.run_job()
    command, attributes = label_and_run(unlabelled, "Glasses")
    assert attributes == {"Glasses"}
    assert "replaces the store's predictions" in command.notes[0]
    session = LabelingSession(
        unlabelled.store, "Glasses", labels_path=unlabelled.directory / "out.csv", dataset="toy"
    )
    command = PageController(session).run_command
    assert "--name toy" in command.text
    run_printed_command(command.text)


@pytest.mark.usefixtures("real_weights")
def test_each_face_of_a_group_photo_is_labelled(sample, tmp_path):
    workspace = create_group_workspace(sample, tmp_path, 7)
    flags = ["--images", workspace.images, "--store", workspace.store, "--name", "toy"]
    assert main(["run", *map(str, flags), "--all-faces", "--layers", "block5", "embedding"]) == 0
    session = LabelingSession(workspace.store, "Left", labels_path=tmp_path / "out.csv")
    controller = PageController(session, ["00001.jpg#2"])
    rows = []
    while faces := controller.assign_batch(TabMessage(tab_id="a"))["faces"]:
        for face in faces:
            del face["image"]
            left, _, right, _ = controller.read_full_image(FaceMessage(**face))["box"]
            rows.append(face | {"label": left < 1 / 6 < right})
    assert (rows[0]["image_id"], rows[0]["face_index"]) == ("00001.jpg", 2)
    assert controller.change_labels(LabelChanges(added=rows))["counts"] == [6, 12, 0]
    run_printed_command(controller.run_command.text)
    assert workspace.read_table("predictions/model=best")["Left"].count() == 18
