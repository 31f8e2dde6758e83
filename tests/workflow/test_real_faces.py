"""Both shipped jobs on the real-face sample, and every command that reads their store."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

import midface
from midface.cli import main

JOBS = Path(__file__).parents[2] / "jobs"

pytestmark = pytest.mark.usefixtures("real_weights")


@pytest.fixture(scope="module")
def store(shared_ray, sample, tmp_path_factory):
    """Both shipped jobs in one store, with one image that has no face."""
    directory = tmp_path_factory.mktemp("real")
    lfwa, celeba = (
        midface.load_job(JOBS / f"{name}.toml", data=str(sample), store=str(directory / "store"))
        for name in ("lfwa", "celeba")
    )
    images = shutil.copytree(sample / "lfw/lfw", directory / "lfw", copy_function=shutil.copyfile)
    images.chmod(0o755)
    Image.new("RGB", (250, 250), "teal").save(images / "wall.jpg")
    lfwa_settings = lfwa.datasets["lfwa"].model_copy(update={"images": str(images)})
    datasets = celeba.datasets | {"lfwa": lfwa_settings}
    fit = celeba.fit.model_copy(update={"C": [0.1, 0.3]})  # The full path takes much longer.
    job = celeba.model_copy(update={"datasets": datasets, "fit": fit})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MIDFACE_WEIGHTS", str(sample / "weights"))
        midface.run(job, progress=False)
    return midface.open(directory / "store")


def normalize_rows(matrix):
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def test_faces_are_detected(store):
    entries = store.manifest.datasets
    assert entries["celeba"].images == {"train": 1600, "val": 400, "test": 400, "none": 0}
    # Verification rejects 0.07% of CelebA's faces, and rounding decides those at the threshold.
    assert entries["celeba"].failures.keys() <= {"no_face"}
    assert entries["celeba"].failures.get("no_face", 0) <= 4
    assert entries["lfwa"].failures == {"no_face": 1}


@pytest.mark.parametrize(("dataset", "min_accuracy"), [("celeba", 0.875), ("lfwa", 0.80)])
def test_best_layers_reach_the_expected_accuracy(store, dataset, min_accuracy):
    assert store.manifest.datasets[dataset].mean_test_accuracy > min_accuracy


@pytest.mark.parametrize("dataset", ["celeba", "lfwa"])
def test_fused_model_beats_the_best_layers(store, dataset):
    entry = store.manifest.datasets[dataset]
    assert entry.default_model == "fused"
    assert entry.fused.mean_test_accuracy > entry.mean_test_accuracy + 0.001


@pytest.mark.parametrize("dataset", ["celeba", "lfwa"])
def test_middle_layer_beats_the_last(store, dataset):
    *middle, last = (layer.mean_test_accuracy for layer in store.manifest.datasets[dataset].layers)
    assert max(middle) > last + 0.02


def test_image_without_a_face_has_null_predictions(store):
    rows = store.predictions(split="none").select("image_id", "status", "Smiling").collect().rows()
    assert rows == [("wall.jpg", "no_face", None)]


def test_smiling_probe_reads_the_bottom_rows_and_bangs_the_top(store):
    rows = store.results(dataset="celeba").filter("best_of_layer", layer="block8").collect()
    focus = {name: np.array(cells) for name, cells in rows.select("attribute", "focus").rows()}
    assert focus["Smiling"].sum() == pytest.approx(1, abs=0.01)
    assert focus["Smiling"].sum(axis=1).argmax() >= 4
    assert focus["Bangs"].sum(axis=1).argmax() <= 2


def test_exported_model_reproduces_the_store(store, sample, tmp_path, monkeypatch):
    midface.Predictor(store.location.url, dataset="celeba").export(tmp_path / "model")
    monkeypatch.delenv("MIDFACE_WEIGHTS")
    predictor = midface.Predictor(tmp_path / "model")
    partition = {"dataset": "celeba", "split": "test"}
    expected = store.predictions(**partition).head(60).collect()
    paths = [sample / "celeba/img_align_celeba" / image_id for image_id in expected["image_id"]]
    actual = predictor(paths, embedding=True)
    assert_frame_equal(actual[predictor.attributes], expected[predictor.attributes], abs_tol=0.02)
    assert actual["box"].equals(store.faces(**partition).head(60).collect()["box"])
    expected_embeddings = store.matrix("embedding", **partition).features[:60]
    assert np.allclose(actual["embedding"], expected_embeddings, atol=1e-5)


def test_every_face_of_a_group_image_gets_a_row(store, sample):
    image_ids = store.labels(dataset="celeba").head(2).collect()["image_id"]
    portraits = [Image.open(sample / "celeba/img_align_celeba" / name) for name in image_ids]
    group = np.concatenate(portraits, axis=1)
    predictor = midface.Predictor(store.location.url, dataset="celeba")
    actual = predictor([group, np.zeros_like(group), *portraits], all_faces=True, embedding=True)
    expected_rows = [("0", 0, "ok"), ("0", 1, "ok"), ("1", None, "no_face")]
    assert actual.select("image_id", "face_index", "status").rows()[:3] == expected_rows
    in_group = normalize_rows(actual[:2].sort(pl.col("box").arr.first())["embedding"].to_numpy())
    in_portraits = normalize_rows(actual[3:]["embedding"].to_numpy())
    assert np.diag(in_group @ in_portraits.T).min() > 0.9


@pytest.mark.parametrize("layer", [None, "block8"])
def test_search_by_image_finds_that_image_first(store, sample, layer):
    path = min((sample / "lfw/lfw").glob("*/*.jpg"))
    hits = midface.search(store, like=path, layer=layer, top=2)
    assert hits["image_id"][0].endswith(path.name)
    assert hits["score"][0] > 0.999 > hits["score"][1]


def test_search_by_image_without_a_face_is_refused(store):
    with pytest.raises(midface.InputError, match="no face"):
        midface.search(store, like=Image.new("RGB", (99, 99)), layer="block8")


def test_report_compares_each_dataset_with_the_paper(store, tmp_path):
    assert main(["report", store.location.url, "--out", str(tmp_path / "r.html")]) == 0
    celeba, lfwa = (tmp_path / "r.html").read_text().split('<h2 id="dataset')[1:]
    assert ("<td>99.48" in celeba, "<td>91.50" in lfwa, "LFWA" in celeba) == (True, True, False)
    assert "19,962 test images, and this dataset has 400" in celeba
    assert "Each attribute, with and without Male" in celeba


@pytest.fixture
def pair_lines(sample):
    """40 lines of pairs.txt for the same person, and as many for different people."""
    people = [
        [" ".join(path.stem.rsplit("_", 1)) for path in sorted(directory.iterdir())]
        for directory in sorted((sample / "lfw/lfw").iterdir())
    ]
    matched = [f"{a} {b.split()[1]}" for images in people for a, b in pairwise(images)][:40]
    return matched + [f"{a[0]} {b[0]}" for a, b in pairwise(people)][: len(matched)]


def test_embedding_verifies_people_better_than_a_shallow_layer(store, pair_lines, tmp_path, capsys):
    (pairs := tmp_path / "pairs.txt").write_text("\n".join(pair_lines))
    assert main(["verify", store.location.url, "--pairs", str(pairs), "--json"]) == 0
    actual = json.loads(capsys.readouterr().out)
    assert actual["pairs"] == len(pair_lines)
    assert (actual["layer"], actual["dataset"]) == ("embedding", "lfwa")
    assert actual["accuracy"] > 0.95 > midface.verify(store, pairs, layer="dw_conv1").accuracy


def test_verify_refuses_pairs_of_images_that_are_not_stored(store, pair_lines, tmp_path, capsys):
    (pairs := tmp_path / "pairs.txt").write_text("\n".join([*pair_lines, "Nobody 1 2"]))
    assert main(["verify", store.location.url, "--pairs", str(pairs), "--json"]) == 2
    assert "lacks 2 of the pairs'" in capsys.readouterr().err
