import csv
import http.server
import io
import json
import re
import shutil
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

import midface
from midface.cli import main
from midface.models.loading import load_model
from midface.models.weights import get_engine_cache_directory

IMAGE_ID = "00001.jpg"
DETECTION_COLUMNS = ["box", "landmarks", "score", "faces_seen"]


@pytest.fixture(scope="module")
def predictor(completed_workspace):
    return midface.Predictor(completed_workspace.store, model="fused")


@pytest.fixture(scope="module")
def stored_predictions(completed_workspace):
    predictions = completed_workspace.read_table("predictions/model=fused")
    return predictions.drop("dataset", "split").sort("image_id")


@pytest.fixture(scope="module")
def landmarks(completed_workspace):
    """Those of IMAGE_ID."""
    return completed_workspace.read_table("faces").filter(image_id=IMAGE_ID)["landmarks"][0]


@pytest.fixture
def image_url(completed_workspace):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=completed_workspace.images)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{IMAGE_ID}?token=secret"
        server.shutdown()


@pytest.mark.parametrize("use_ray", [True, False], ids=["on Ray", "in process"])
def test_predict_reproduces_the_store(
    completed_workspace, stored_predictions, use_ray, tmp_path, monkeypatch, request
):
    if use_ray:
        monkeypatch.setattr("midface.api.predictor._MIN_FILES_FOR_RAY", 10)
    else:
        request.getfixturevalue("forbid_ray")
    workspace, output = completed_workspace, tmp_path / "new" / "out.parquet"
    flags = ["--landmarks", workspace.labels, "--out", output, "--model", "fused"]
    assert main(["predict", *map(str, [workspace.store, workspace.images, *flags])]) == 0
    assert_frame_equal(
        pl.read_parquet(output).drop(DETECTION_COLUMNS), stored_predictions, abs_tol=1e-6
    )


def test_every_form_of_an_image_gives_the_same_result(
    completed_workspace, predictor, stored_predictions, landmarks
):
    path = completed_workspace.images / IMAGE_ID
    upright, exif = Image.open(path), Image.Exif()
    exif[0x0112] = 6
    rotated = upright.rotate(90, expand=True)
    rotated.info["exif"] = exif.tobytes()
    images = [path, str(path), path.read_bytes(), upright, np.asarray(upright), rotated]
    actual = predictor([*images, io.BytesIO(b"ju\nnk")], landmarks=[landmarks] * 7)
    assert actual["image_id"].to_list() == [str(path), str(path), "2", "3", "4", "5", "6"]
    assert actual["status"].to_list() == ["ok"] * 6 + ["not_an_image"]
    expected = stored_predictions.filter(image_id=IMAGE_ID)["Smiling"].item()
    assert actual["Smiling"].to_list() == [pytest.approx(expected, abs=1e-6)] * 6 + [None]
    assert rotated.getexif()[0x0112] == 6


def test_predictor_starts_no_ray_for_many_files(
    completed_workspace, predictor, landmarks, monkeypatch, forbid_ray
):
    monkeypatch.setattr("midface.api.predictor._MIN_FILES_FOR_RAY", 2)
    monkeypatch.setattr("midface.execution.ray.cluster._is_ray_initialized", lambda: False)
    actual = predictor([completed_workspace.images / IMAGE_ID] * 2, landmarks=[landmarks] * 2)
    assert actual["status"].to_list() == ["ok", "ok"]


def test_cached_network_is_not_built_and_a_damaged_entry_is_replaced(
    completed_workspace, landmarks, monkeypatch
):
    def predict_image():
        predictor = midface.Predictor(completed_workspace.store)
        return predictor(completed_workspace.images / IMAGE_ID, landmarks=[landmarks])

    expected = predict_image()
    entries = list(get_engine_cache_directory().glob("networks/*.npz"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert_frame_equal(predict_image(), expected)
    monkeypatch.delattr("midface.models.loading.load_recorded_backbone")
    assert_frame_equal(predict_image(), expected)


def test_annotate_draws_on_a_copy_and_still_prints_the_table(
    completed_workspace, landmarks, tmp_path, capsys
):
    image = completed_workspace.images / IMAGE_ID
    (tmp_path / "points.txt").write_text(f"{IMAGE_ID} {' '.join(map(str, landmarks))}")
    arguments = [
        "predict",
        completed_workspace.store,
        image,
        "--landmarks",
        tmp_path / "points.txt",
    ]
    assert main([*map(str, arguments), f"--annotate={tmp_path / 'copies'}"]) == 0
    assert re.search(r"(?s)Smiling=.*Annotated images: 1 in", capsys.readouterr().out)
    original, copy = (
        np.int16(Image.open(path)) for path in (image, tmp_path / "copies" / IMAGE_ID)
    )
    assert np.abs(copy - original).max() > 100
    assert main([*map(str, arguments), f"--annotate={completed_workspace.store / 'faces'}"]) == 2


def test_unknown_export_format_is_refused(predictor, tmp_path):
    with pytest.raises(midface.InputError, match="There are: midface, onnx"):
        predictor.export(tmp_path / "model", format="tflite")


def test_no_images_give_an_empty_table_with_every_column(predictor):
    expected = ["image_id", "status", *DETECTION_COLUMNS, *predictor.attributes, "tags"]
    assert predictor([]).columns == expected


def test_detector_settings_apply_and_each_detection_is_output(
    completed_workspace, landmarks, tmp_path, monkeypatch, capsys
):
    detection = SimpleNamespace(
        box=np.float32([1, 2, 30, 40]), landmarks=landmarks.to_numpy().reshape(5, 2), score=0.75
    )
    detector_options = []

    def create_detector(network, device, *, size, min_score, **_):
        detector_options.append((size, min_score))
        return lambda images, **_: [[detection, detection] for _ in images]

    monkeypatch.setattr("midface.inference.pipeline.Detector", create_detector)
    monkeypatch.setattr(midface.Predictor, "_detector", "network")
    image, output = completed_workspace.images / IMAGE_ID, tmp_path / "out.csv"
    arguments = ["predict", str(completed_workspace.store), str(image)]
    assert main([*arguments, "--detector-size=320", "--min-score=0.25", f"--out={output}"]) == 0
    assert detector_options == [(320, 0.25)]
    (row,) = csv.DictReader(output.read_text().splitlines())
    assert (row["score"], row["faces_seen"]) == ("0.75", "2")
    assert json.loads(row["landmarks"]) == pytest.approx(landmarks.to_list())
    assert main(arguments) == 0
    assert re.search(r"1 2 30 40 +0\.750 +2 ", capsys.readouterr().out)


def test_export_records_the_detector_settings(completed_workspace, tmp_path):
    predictor = midface.Predictor(completed_workspace.store, detector_size=320, min_score=0.25)
    predictor.export(tmp_path / "model")
    align = midface.Predictor(tmp_path / "model").model.align
    assert (align.size, align.min_score) == (320, 0.25)


@pytest.mark.parametrize("flag", ["--all-faces", "--min-score=0.9", "--detector-size=320"])
def test_detection_flag_is_refused_if_every_image_has_landmarks(completed_workspace, flag, capsys):
    workspace = completed_workspace
    arguments = [workspace.store, workspace.images, "--landmarks", workspace.labels, flag]
    assert main(["predict", *map(str, arguments)]) == 2
    assert f"{flag.partition('=')[0]} has no effect" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (np.zeros((9, 9, 3)), "is not an image"),
        (np.zeros((3, 9, 9), np.uint8), "is not an image"),
        (7, "is not an image"),
        ("nope.jpg", "no image or directory"),
    ],
)
def test_argument_that_is_not_an_image_is_refused(predictor, argument, message):
    with pytest.raises(midface.InputError, match=message):
        predictor(argument)


def test_url_is_read_and_its_query_is_not_in_the_id(
    predictor, stored_predictions, image_url, landmarks
):
    actual = predictor(image_url, landmarks=[landmarks])
    expected = stored_predictions.filter(image_id=IMAGE_ID)
    assert_frame_equal(actual.drop(DETECTION_COLUMNS), expected, abs_tol=1e-6)


def test_failed_download_names_the_file_without_its_query(predictor, image_url):
    with pytest.raises(midface.InputError, match=r"Cannot download x\.jpg \(404\)"):
        predictor(image_url.replace(IMAGE_ID, "x.jpg"))


def test_backbone_stops_at_the_deepest_layer_that_is_read(completed_workspace, predictor):
    best = midface.Predictor(completed_workspace.store, model="best").model
    probes = {
        name: probe for name, probe in best.attributes.items() if probe.terms[0].layer == "block0"
    }
    assert probes
    loaded = load_model(best.model_copy(update={"attributes": probes}), predictor.source)
    assert loaded.backbones["net"].backbone.network.taps == [2]


@pytest.fixture(scope="module")
def moved_export(copy_completed_workspace):
    """An exported model that was moved, and whose store and weights are deleted."""
    workspace = copy_completed_workspace()
    directory = workspace.directory / "model"
    assert main(["export", str(workspace.store), "--model", "fused", "--out", str(directory)]) == 0
    (workspace.directory / "weights.safetensors").unlink()
    shutil.rmtree(workspace.store)
    return directory.rename(workspace.directory / "moved")


def test_export_has_no_pickle_and_no_path(moved_export):
    assert {file.suffix for file in moved_export.iterdir()} == {".json", ".safetensors"}
    assert str(moved_export.parents[1]) not in (moved_export / "model.json").read_text()


def test_export_predicts_without_its_store(moved_export, completed_workspace, stored_predictions):
    predictor = midface.Predictor(moved_export)
    actual = predictor(completed_workspace.images, landmarks=completed_workspace.labels)
    assert_frame_equal(actual.drop(DETECTION_COLUMNS), stored_predictions, abs_tol=1e-6)


def test_export_to_a_directory_with_files_is_refused(completed_workspace, moved_export):
    assert main(["export", str(completed_workspace.store), "--out", str(moved_export)]) == 2


def test_damaged_export_is_refused(moved_export, tmp_path):
    directory = shutil.copytree(moved_export, tmp_path / "model")
    (directory / "backbone-0.safetensors").write_bytes(b"")
    with pytest.raises(midface.InputError, match="missing or damaged"):
        midface.Predictor(directory)([])


def test_manifest_default_model_follows_validation(completed_workspace):
    entry = completed_workspace.read_manifest_entry()
    blends = entry["fused"]["attributes"].values()
    gain = sum(blend["val"]["accuracy"] - blend["val_single"]["accuracy"] for blend in blends)
    assert entry["default_model"] == ("fused" if gain > 0 else "best")


@pytest.mark.parametrize("default_model", ["best", "fused"])
def test_readers_use_the_manifest_default_model(completed_workspace, default_model, tmp_path):
    store = shutil.copytree(completed_workspace.store, tmp_path / "store")
    manifest = json.loads((store / "manifest.json").read_text())
    manifest["datasets"]["toy"]["default_model"] = default_model
    (store / "manifest.json").write_text(json.dumps(manifest))
    assert midface.Predictor(store).model.name == default_model
    assert set(midface.open(store).predictions().collect()["model"]) == {default_model}


def test_changed_weights_are_refused(workspace_copy):
    midface.Predictor(workspace_copy.store)([])  # This caches the network.
    workspace_copy.replace_weights()
    with pytest.raises(midface.InputError, match="not the one that this was fitted with"):
        midface.Predictor(workspace_copy.store)([])


@pytest.mark.parametrize("model", ["best", "fused"])
def test_estimator_reproduces_the_stored_predictions(completed_workspace, predictor, model):
    store = midface.open(completed_workspace.store)
    predictions = store.predictions(model=model).collect()
    for name, choice in store.manifest.datasets["toy"].attributes.items():
        if model == "best":
            estimator, layers = store.estimator(name), [choice.layer]
        else:
            estimator = predictor.estimator(name)
            layers = [layer for _, layer in predictor.layers(name)]
        features = np.hstack([store.matrix(layer).features for layer in layers])
        rows = store.matrix(layers[0]).rows.join(predictions, on="image_id", maintain_order="left")
        assert np.array_equal(estimator.predict(features), rows[name] >= 0.5)
        assert np.allclose(estimator.predict_proba(features)[:, 1], rows[name], atol=1e-6)


def test_estimator_of_each_c_has_its_stored_validation_accuracy(completed_workspace):
    store = midface.open(completed_workspace.store)
    features, rows = store.matrix("block1", split="val", labels=True)
    results = store.results().filter(layer="block1", attribute="Blurry").collect().to_dicts()
    assert len(results) == 2
    for result in results:
        estimator = store.estimator("Blurry", layer="block1", C=result["C"])
        assert estimator.score(features, rows["Blurry"]) == result["val_accuracy"]


def test_names_stay_text_in_csv(completed_workspace, landmarks, tmp_path):
    directory, names = tmp_path / "model", ["=1+1", "<script>", 'a,"b"']
    model = midface.Predictor(completed_workspace.store).export(directory).model_dump(mode="json")
    model["attributes"] = dict.fromkeys(names, model["attributes"]["Smiling"] | {"offset": 99.0})
    (directory / "model.json").write_text(json.dumps(model))
    (images := tmp_path / "images").mkdir()
    shutil.copy(completed_workspace.images / IMAGE_ID, images / "@cmd.jpg")
    (tmp_path / "points.txt").write_text(f"@cmd.jpg {' '.join(map(str, landmarks))}")
    flags = ["--landmarks", str(tmp_path / "points.txt"), "--out", str(tmp_path / "out.csv")]
    assert main(["predict", str(directory), str(images), *flags]) == 0
    header, row = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == [
        "image_id",
        "status",
        *DETECTION_COLUMNS,
        "'=1+1",
        "<script>",
        'a,"b"',
        "tags",
    ]
    assert row[:3] + row[4:7] == ["'@cmd.jpg", "ok", "", "", "", "1"]
    assert json.loads(row[-1]) == names


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out out.txt", ".parquet or .csv"),
        ("--dataset x --out out.csv", "whose probes to use: toy"),
        ("--model mine", "There are: best, fused"),
        ("--embedding", "Add --out"),
        ("--min-score 1.5 --out out.csv", "min_score: Input should be less than 1"),
    ],
)
def test_wrong_flags_exit_2_and_keep_the_old_output(
    completed_workspace, flags, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.csv").write_text("old")
    arguments = [str(completed_workspace.store), str(completed_workspace.images), *flags.split()]
    assert main(["predict", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "old")]
