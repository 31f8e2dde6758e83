"""Audit a store of drawings whose labels have known errors."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

import midface
from midface.api.audit_scores import read_labelled_faces
from midface.cli import main
from tests.support.group_photos import create_group_workspace
from tests.support.workspace import Workspace

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_executor")]

WRONG_ROWS = [10, 100, 141]  # One in each split.
WRONG_IDS = {f"{row:05d}.jpg" for row in WRONG_ROWS}


@pytest.fixture(scope="module")
def audited(drawings, tmp_path_factory, in_process_executor):
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("audit") / "work"))
    row = pl.int_range(pl.len())
    is_dark = (row % 3 == 1) ^ row.is_in(WRONG_ROWS)
    for path in sorted(workspace.images.iterdir())[1::3]:  # Even an untrained network sees this.
        Image.open(path).point(lambda value: value // 4).save(path)
    workspace.edit_labels(
        lambda labels: labels.select(
            "image",
            "^.*_[xy]$",
            person=row // 2,
            split=pl.when(row < 90).then(0).when(row < 120).then(1).otherwise(2),
            Dark=pl.when(row != 0).then(is_dark),
            shade=pl.when(row == 1).then(pl.lit("rare")).otherwise(is_dark.cast(pl.String) + "x"),
            depth=50 * is_dark + row % 3,
            Never=False,
        )
    )
    workspace.edit_job("[backbones", 'categorical = ["shade"]\nnumeric = ["depth"]\n[backbones')
    workspace.edit_job("[align]", 'preset = "paper"\n[align]')  # Few features suit so few faces.
    (workspace.images / "00005.jpg").write_bytes(b"")
    workspace.run_job()
    return workspace


@pytest.mark.parametrize(
    ("attribute", "dtype", "row_count"),
    [("Dark", pl.Boolean, 158), ("shade", pl.String, 158), ("depth", pl.Float32, 159)],
)
def test_wrong_labels_of_every_split_come_first(audited, attribute, dtype, row_count):
    ranking = midface.audit(audited.store, attribute, progress=False)
    assert ranking.columns[:5] == ["image_id", "attribute", "label", "probability", "error_score"]
    assert (ranking["label"].dtype, ranking.height) == (dtype, row_count)
    assert set(ranking["image_id"][:3]) == WRONG_IDS
    assert ranking["error_score"].is_sorted(descending=True)
    assert ranking["error_score"][0] > 0.5 > ranking["error_score"][3]


def test_folds_keep_each_person_together(audited):
    store = midface.open(audited.store)
    faces = read_labelled_faces(store, "toy", store.manifest.datasets["toy"])
    people = faces.rows["image_id"].str.head(5).cast(pl.Int64) // 2
    assert pl.DataFrame({"person": people, "fold": faces.folds}).n_unique() == 80


def test_command_writes_the_ranking_and_a_sheet_and_leaves_the_store(audited, tmp_path, capsys):
    snapshot = audited.snapshot_files()
    outputs = ["--out", str(tmp_path / "out.csv"), "--sheet", str(tmp_path / "sheet.png")]
    assert main(["audit", str(audited.store), *outputs]) == 0
    ranking = pl.read_csv(tmp_path / "out.csv", infer_schema=False)
    assert ranking.height == 158 + 158 + 159
    assert set(ranking["image_id"][:5]) == WRONG_IDS
    assert np.asarray(Image.open(tmp_path / "sheet.png"))[6:166, 6:166].std() > 10
    assert "Not audited: Never" in capsys.readouterr().err
    assert main(["audit", str(audited.store), "--attribute", "Dark", "--top", "3"]) == 0
    assert {word for word in capsys.readouterr().out.split() if ".jpg" in word} == WRONG_IDS
    assert audited.snapshot_files() == snapshot


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--attribute", "Bow"], "no attribute 'Bow'"),
        (["--attribute", "Never"], "one class only"),
        (["--dataset", "other"], "no labelled dataset"),
        (["--top", "0"], "at least 1"),
        (["--sheet", "sheet.pdf"], "must end in"),
        (["--out", "labels.csv"], "would replace the input"),
    ],
)
def test_wrong_argument_is_refused(audited, flags, message, capsys, monkeypatch):
    monkeypatch.chdir(audited.directory)
    assert main(["audit", "store", *flags]) != 0
    assert message in " ".join(capsys.readouterr().err.split())


@pytest.mark.usefixtures("real_weights")
def test_each_face_of_a_group_photo_has_a_row(sample, tmp_path):
    workspace = create_group_workspace(sample, tmp_path, 16)
    workspace.run_job()
    ranking = midface.audit(workspace.store, progress=False)
    assert ranking.columns[:2] == ["image_id", "face_index"]
    labels = workspace.read_table("labels").filter(pl.col("face_index") >= 0)
    assert sorted(ranking["image_id", "face_index", "label"].rows()) == sorted(
        labels["image_id", "face_index", "Male"].rows()
    )
