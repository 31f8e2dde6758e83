"""The tables and the manifest of a completed job, under each fit setting."""

import json
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics

import midface
from midface.store import tables
from midface.store.probe_tables import create_results_schema
from tests.support.workspace import Workspace, count_computed

pytestmark = pytest.mark.usefixtures("in_process_executor")

SCHEMAS = Path(__file__).parents[2] / "schemas"


def list_stage_titles(run_result):
    return [log.title for log in run_result.stage_logs]


def test_each_image_has_one_faces_row_with_its_status(completed_workspace):
    faces = completed_workspace.read_table("faces")
    expected_ids = sorted(path.name for path in completed_workspace.images.iterdir())
    assert sorted(faces["image_id"]) == expected_ids
    assert dict(faces.filter(pl.col("status") != "ok").select("image_id", "status").rows()) == {
        "00005.jpg": "empty_file",
        "00007.jpg": "bad_landmarks",
        "00150.jpg": "not_an_image",
    }


@pytest.mark.parametrize("layer", ["block0", "block1"])
def test_each_face_has_one_float32_feature_row(completed_workspace, layer):
    faces = completed_workspace.read_table("faces").filter(status="ok")
    features = completed_workspace.read_table(f"features/backbone=net/layer={layer}")
    assert sorted(features["image_id"]) == sorted(faces["image_id"])
    assert features.schema["feature"] == pl.Array(pl.Float32, 2688)


def test_unknown_labels_are_null(completed_workspace):
    assert completed_workspace.read_table("labels")["Mustache"].null_count() == 53


def test_probes_beat_the_majority_guess(completed_workspace):
    entry = completed_workspace.read_manifest_entry()
    assert entry["attributes"]["Blurry"]["test"]["auc"] > 0.9
    assert entry["mean_test_accuracy"] > entry["mean_test_majority_accuracy"] + 0.05


def test_attributes_without_enough_examples_are_skipped(completed_workspace):
    skipped = completed_workspace.read_manifest_entry()["skipped"]
    assert skipped["Never"].startswith("one class")
    assert skipped["Rare"].startswith("too few")


def test_each_attribute_layer_and_c_has_one_converged_result(completed_workspace):
    results = completed_workspace.read_table("results")
    assert results.select("attribute", "layer", "C").n_unique() == results.height == 5 * 2 * 2
    assert results["converged"].all()


def test_runner_up_is_from_another_layer(completed_workspace):
    for choice in completed_workspace.read_manifest_entry()["attributes"].values():
        assert choice["runner_up"]["layer"] != choice["layer"]


@pytest.mark.parametrize("model", ["best", "fused"])
def test_test_scores_follow_from_predictions_and_labels(completed_workspace, model):
    entry = completed_workspace.read_manifest_entry()
    choices = (entry if model == "best" else entry["fused"])["attributes"]
    predictions = completed_workspace.read_table(f"predictions/model={model}").filter(split="test")
    labels = completed_workspace.read_table("labels")
    assert predictions.filter(image_id="00150.jpg")["Smiling"].item() is None
    for name, choice in choices.items():
        prior = labels.filter(split="train")[name].mean()
        rows = predictions.join(labels.select("image_id", label=name).drop_nulls(), on="image_id")
        y_true, y_score = rows["label"].to_numpy(), rows[name].fill_null(prior).to_numpy()
        assert choice["test"] == pytest.approx(
            {
                "rows": labels.filter(split="test")[name].count(),
                "positives": y_true.sum(),
                "accuracy": metrics.accuracy_score(y_true, y_score >= 0.5),
                "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_score >= 0.5),
                "f1": metrics.f1_score(y_true, y_score >= 0.5),
                "average_precision": metrics.average_precision_score(y_true, y_score),
                "auc": metrics.roc_auc_score(y_true, y_score),
                "majority_accuracy": np.mean(y_true == (prior >= 0.5)),
            }
        )
        assert (predictions["tags"].list.contains(name)).equals(predictions[name] >= 0.5)


@pytest.mark.parametrize(
    "path", ["manifest.json", "job.json", "models/model=best/dataset=toy/model.json"]
)
def test_document_follows_its_published_schema(completed_workspace, path):
    schema = json.loads((SCHEMAS / f"{Path(path).stem}.schema.json").read_text())
    jsonschema.validate(json.loads((completed_workspace.store / path).read_text()), schema)


@pytest.mark.parametrize(
    ("table", "schema"), [("faces", tables.FACES), ("results", create_results_schema("binary"))]
)
def test_parts_have_their_table_schema(completed_workspace, table, schema):
    paths = completed_workspace.snapshot_files(table)
    assert paths
    for path in paths:
        assert pq.read_schema(completed_workspace.store / path).equals(schema)


def test_random_test_labels_change_no_choice_and_no_probe(completed_workspace, tmp_path):
    noisy = Workspace(tmp_path)
    for name in ("images", "weights.safetensors"):
        (tmp_path / name).symlink_to(completed_workspace.directory / name)
    labels, random = pl.read_csv(completed_workspace.labels), np.random.default_rng(0)
    labels.with_columns(
        pl.when(split=2).then(pl.Series(random.random(160) < 0.5)).otherwise(name).alias(name)
        for name in labels.select(pl.col(pl.Boolean)).columns
    ).write_csv(noisy.labels)
    assert midface.run(noisy.job, progress=False).datasets["toy"].mean_test_accuracy < 0.65

    def read_without_test_scores(workspace):
        entry = workspace.read_manifest_entry()
        files = workspace.snapshot_files("probes") | workspace.snapshot_files("predictions")
        fused = json.loads(next(workspace.store.glob("models/model=fused/*/*")).read_text())
        return (
            {name: choice | {"test": None} for name, choice in entry["attributes"].items()},
            fused["attributes"],
            entry["default_model"],
            {path: digest for path, (digest, _) in files.items()},
        )

    assert read_without_test_scores(noisy) == read_without_test_scores(completed_workspace)


def test_linearsvc_gives_the_same_probes(workspace_copy):
    def read_weights():
        probes = workspace_copy.read_table("probes").sort("attribute", "layer", "C")
        return np.stack(probes["weights"])

    expected = read_weights()
    workspace_copy.edit_job("[fit]", '[fit]\nsolver = "linearsvc"')
    assert list_stage_titles(workspace_copy.run_job()) == ["Fit", "Fuse", "Tag"]
    assert 0 < np.abs(read_weights() - expected).max() < 0.01 * np.abs(expected).max()


def test_each_fit_task_reports_its_mean_validation_accuracy(workspace_copy):
    (log,) = [
        log for log in workspace_copy.run_job("fit", force=True).stage_logs if log.title == "Fit"
    ]
    layers = workspace_copy.read_manifest_entry()["layers"]
    actual = sorted(result.metrics["val_accuracy"] for result in log.results)
    assert actual == pytest.approx(sorted(layer["mean_val_accuracy"] for layer in layers))


def test_objective_moves_the_thresholds_of_both_models(workspace_copy):
    workspace_copy.edit_job("[fit]", '[fit]\nobjective = "balanced_accuracy"')
    workspace_copy.run_job()
    store = midface.open(workspace_copy.store)
    prior = workspace_copy.read_table("labels")["Wearing_Hat"].mean()
    for model in ("best", "fused"):
        threshold = store.manifest.datasets["toy"].get_choices(model)["Wearing_Hat"].threshold
        predictions = store.predictions(model=model).collect()
        assert threshold == pytest.approx(prior, abs=0.12)
        is_tagged = predictions["tags"].list.contains("Wearing_Hat")
        assert is_tagged.equals(predictions["Wearing_Hat"] >= threshold)


class TestPaperRuleWithCondensedProbes:
    @pytest.fixture(scope="class")
    @classmethod
    def workspace(cls, copy_completed_workspace):
        workspace = copy_completed_workspace()
        rows = 'rows = ["upper", "lower"]\nrows_of = {Smiling = "lower", Blurry = "all"}'
        workspace.edit_job("[fit]", f'[fit]\nselection = "training"\n{rows}')
        assert list_stage_titles(workspace.run_job()) == ["Fit", "Tag"]
        return workspace

    @pytest.fixture
    def entry(self, workspace):
        return midface.open(workspace.store).manifest.datasets["toy"]

    def test_fused_model_is_removed(self, workspace, entry):
        assert (entry.fused, entry.default_model) == (None, "best")
        paths = workspace.snapshot_files()
        assert not [path for path in paths if "fused" in path and "index/" not in path]

    def test_saved_width_is_reported(self, workspace, entry):
        assert "4 of 5 probes" in entry.format_row_savings()
        assert "10,368 values instead of 13,440" in (workspace.store / "report.html").read_text()

    def test_each_probe_reads_an_allowed_region(self, entry):
        actual = [entry.attributes[name].rows for name in ("Smiling", "Blurry", "Wearing_Hat")]
        assert actual == ["lower", "all", "upper"]

    def test_best_training_accuracy_is_selected(self, workspace, entry):
        probes = workspace.read_table("probes")
        for name, choice in entry.attributes.items():
            assert choice.train.accuracy == probes.filter(attribute=name)["train_accuracy"].max()

    def test_tags_and_estimators_follow_the_sign_of_the_svm(self, workspace, entry):
        store, probes = midface.open(workspace.store), workspace.read_table("probes")
        predictions = workspace.read_table("predictions/model=best")
        for name, choice in entry.attributes.items():
            probe = probes.filter(attribute=name, layer=choice.layer, C=choice.C).row(0, named=True)
            features, rows = store.matrix(choice.layer)
            region = {"all": slice(0, 7), "upper": slice(0, 5), "lower": slice(2, 7)}[choice.rows]
            values = features.reshape(-1, 64, 7, 6)[:, :, region].reshape(len(features), -1)
            expected = values @ probe["weights"] + probe["bias"] > 0
            tags = rows.join(predictions, on="image_id", maintain_order="left")["tags"]
            assert tags.list.contains(name).to_list() == expected.tolist()
            assert np.array_equal(store.estimator(name).predict(features), expected)


class TestSecondBackbone:
    @pytest.fixture(scope="class")
    @classmethod
    def rerun(cls, copy_completed_workspace):
        workspace = copy_completed_workspace()
        old_features = workspace.snapshot_files("features")
        settings = 'weights = "weights.safetensors"\nlayers = ["block0"]\ngrid = 4\nmirror = false'
        workspace.edit_job("[align]", f'[backbones.two]\n{settings}\ncrop = "head"\n[align]')
        workspace.add_images(2)
        return SimpleNamespace(
            workspace=workspace, old_features=old_features, result=workspace.run_job()
        )

    def test_each_image_is_read_once_for_the_backbones_that_it_lacks(self, rerun):
        computed = count_computed(rerun.result)
        assert (computed["Align and extract net, two"], computed["Extract two"]) == (2, 156)
        features = rerun.workspace.read_table("features/backbone=two")
        assert features.schema["feature"] == pl.Array(pl.Float32, 1024)

    def test_stored_features_are_not_rewritten(self, rerun):
        assert rerun.old_features.items() <= rerun.workspace.snapshot_files("features").items()

    def test_blend_reads_both_backbones(self, rerun):
        terms = rerun.workspace.read_manifest_entry()["fused"]["attributes"]["Wearing_Hat"][
            "layers"
        ]
        assert {term["backbone"] for term in terms} == {"net", "two"}

    def test_predictor_reproduces_the_blend(self, rerun):
        workspace = rerun.workspace
        predictor = midface.Predictor(workspace.store, model="fused")
        actual = predictor(workspace.images, landmarks=workspace.labels)
        expected = workspace.read_table("predictions/model=fused").sort("image_id")
        assert_frame_equal(actual[["Wearing_Hat"]], expected[["Wearing_Hat"]], abs_tol=1e-6)
