"""Categorical and numeric attributes, from a label file to predictions, exports and queries."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import midface
from midface.cli.app import main
from midface.store import layout
from tests.support.workspace import Workspace

pytestmark = pytest.mark.usefixtures("in_process_executor")

DECLARATIONS = 'categorical = ["style"]\nnumeric = ["size"]\n'
CLASSES = ["=hat", "^glasses.*$", "plain"]  # These are neither formulas nor patterns.
FIT_TABLES = ("probes", "results", "fused")


def create_labels(labels):
    row, has_hat, has_glasses = pl.int_range(pl.len()), pl.col("Wearing_Hat"), pl.col("Eyeglasses")
    style = (
        pl.when(row.is_in([1, 150]))
        .then(pl.lit("rare"))
        .when(row == 151)
        .then(pl.lit("unseen"))
        .when(has_hat)
        .then(pl.lit(CLASSES[0]))
        .when(has_glasses)
        .then(pl.lit(CLASSES[1]))
        .otherwise(pl.lit(CLASSES[2]))
    )
    return labels.select(
        "image",
        "person",
        "Smiling",
        pl.selectors.ends_with("_x", "_y"),
        split=pl.when(row < 100).then(0).when(row < 115).then(1).otherwise(2),
        style=pl.when(row % 11 > 0).then(style),
        size=pl.when(row % 7 > 0).then(1000 + 40 * has_hat + 20 * has_glasses + row % 3),
    )


@pytest.fixture(scope="module")
def empty_report():
    """Skip the report, which has its own tests and would take most of each run's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("midface.workflow.stages.report.render_report", lambda *_: "")
        yield


@pytest.fixture(scope="module")
def history(drawings, tmp_path_factory, in_process_executor, empty_report):
    """A store that gained both kinds after a binary fit, and its files before that."""
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("kinds") / "work"))
    workspace.edit_labels(create_labels)
    (workspace.images / "00152.jpg").write_bytes(b"")
    workspace.run_job()
    binary_files = workspace.snapshot_files()
    workspace.edit_job("[backbones.net]", f"{DECLARATIONS}[backbones.net]")
    workspace.run_job()
    return workspace, binary_files


@pytest.fixture(scope="module")
def fitted(history):
    return history[0]


@pytest.fixture
def copy(fitted, tmp_path):
    """A copy of the store and the labels, which reads the same images."""
    workspace = Workspace(shutil.copytree(fitted.directory, tmp_path / "work"))
    workspace.edit_job('"images"', f'"{fitted.images}"')
    return workspace


def list_tables(paths):
    return set(map(layout.parse_table, paths))


def test_new_kinds_leave_the_binary_tables_unchanged(history):
    workspace, binary_files = history
    changed_tables = list_tables(workspace.list_changed_files(binary_files))
    assert changed_tables.isdisjoint({"faces", "features", *FIT_TABLES})
    assert workspace.plan_paths() <= {layout.REPORT}


@pytest.mark.parametrize(
    ("prefix", "attribute"), [("", "Smiling"), ("categorical_", "style"), ("numeric_", "size")]
)
def test_polars_alone_reads_each_table(fitted, prefix, attribute):
    for table in FIT_TABLES:
        assert set(fitted.read_table(prefix + table)["attribute"]) == {attribute}
    for table in ("labels", "predictions"):
        assert attribute in fitted.read_table(table)
    assert attribute in fitted.read_table("candidates")["attribute"]


def test_manifest_names_the_classes_and_averages_only_accuracies(fitted):
    entry = midface.open(fitted.store).manifest.datasets["toy"]
    smiling, style, size = (entry.attributes[name] for name in ("Smiling", "style", "size"))
    assert (style.kind, style.classes, style.omitted_classes) == ("categorical", CLASSES, ["rare"])
    assert (size.kind, size.threshold) == ("numeric", None)
    assert entry.mean_test_accuracy == (smiling.test.accuracy + style.test.accuracy) / 2


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("model", ["best", "fused"])
def test_predictions_reproduce_the_test_scores(fitted, model):
    store = midface.open(fitted.store)
    choices = store.manifest.datasets["toy"].get_choices(model)
    train = store.labels(split="train").collect()
    predictions = store.predictions(model=model, split="test").select(
        "image_id",
        predicted_style=pl.col("style").fill_null(train["style"].drop_nulls().mode()[0]),
        predicted_size=pl.col("size").fill_null(train["size"].mean()),
    )
    rows = store.labels(split="test").join(predictions, on="image_id").collect()
    styles = rows.drop_nulls("style")["style", "predicted_style"]
    sizes = rows.drop_nulls("size")["size", "predicted_size"]
    style, size = choices["style"].test, choices["size"].test
    assert style.accuracy == metrics.accuracy_score(*styles) > style.majority_accuracy
    assert style.f1 == pytest.approx(metrics.f1_score(*styles, average="macro"))
    assert size.mae == pytest.approx(metrics.mean_absolute_error(*sizes), rel=1e-3)
    assert size.r2 == pytest.approx(metrics.r2_score(*sizes), rel=1e-3)
    assert size.mae < size.baseline_mae


@pytest.mark.parametrize("model", ["best", "fused"])
def test_estimators_reproduce_the_predictions(fitted, model):
    store, predictor = midface.open(fitted.store), midface.Predictor(fitted.store, model=model)
    expected = store.predictions(model=model, split="train").collect()

    def load_estimator(attribute):
        layers = [layer for _, layer in predictor.layers(attribute)]
        features = np.hstack([store.matrix(layer, split="train").features for layer in layers])
        return (store if model == "best" else predictor).estimator(attribute), features

    classifier, features = load_estimator("style")
    assert classifier.predict(features).tolist() == expected["style"].to_list()
    assert classifier.predict_proba(features) == pytest.approx(
        expected["style_probabilities"].struct.unnest().to_numpy(), abs=1e-5
    )
    regressor, features = load_estimator("size")
    assert regressor.predict(features) == pytest.approx(expected["size"].to_numpy(), abs=1e-3)


def test_export_predicts_every_kind_into_a_csv_file(fitted, tmp_path):
    directory, output = tmp_path / "export", tmp_path / "out.csv"
    exported = midface.Predictor(fitted.store).export(directory)
    store = midface.open(fitted.store)
    assert exported.format_version == 2
    prior = store.labels(split="train").collect()["Smiling"].mean()
    assert midface.Predictor(directory).priors == {"Smiling": prior}

    images = [fitted.images / name for name in ("00003.jpg", "00152.jpg")]
    arguments = ["predict", directory, *images, "--landmarks", fitted.labels, "--out", output]
    assert main(list(map(str, arguments))) == 0
    actual, damaged = pl.read_csv(output).rows(named=True)
    expected = store.predictions().filter(image_id="00003.jpg").collect().row(0, named=True)
    assert actual["style"] == expected["style"].replace("=", "'=")
    assert json.loads(actual["style_probabilities"]) == pytest.approx(
        expected["style_probabilities"], abs=0.02
    )
    assert actual["size"] == pytest.approx(expected["size"], abs=0.5)
    assert [damaged[name] for name in ("style", "style_probabilities", "size")] == [None] * 3


def test_renaming_a_class_refits_only_its_attribute(copy):
    copy.edit_labels(lambda labels: labels.with_columns(pl.col("style").replace("plain", "z")))
    tables = list_tables(copy.plan_paths())
    assert {table for table in tables if table.endswith(FIT_TABLES)} == {
        f"categorical_{table}" for table in FIT_TABLES
    }


def test_changing_a_kind_replaces_its_parts_even_in_a_fit_of_another_attribute(copy):
    copy.edit_job(DECLARATIONS, 'categorical = ["style", "size"]\n')
    copy.run_job("fit", attribute=("Smiling",))
    assert copy.read_manifest_entry()["attributes"]["size"]["kind"] == "categorical"
    assert not any(copy.snapshot_files(f"numeric_{table}") for table in FIT_TABLES)


def test_query_combines_the_classes_of_datasets_and_refuses_conflicting_kinds(copy):
    labels = pl.read_csv(copy.labels).head(40).drop("Smiling")
    (copy.directory / "other").mkdir()
    for name in labels["image"]:
        shutil.copy(copy.images / name, copy.directory / "other")
    labels.with_columns(pl.col("style").replace("plain", "bare")).write_csv(
        copy.directory / "other.csv"
    )
    dataset = '[datasets.other]\nimages = "other"\nlabels = "other.csv"\ncategorical = ["style"]\n'
    copy.edit_job("[backbones.net]", f"{dataset}[backbones.net]")
    copy.run_job()
    store = midface.open(copy.store)
    predictions = store.predictions().filter(image_id="00003.jpg").collect()
    probabilities = predictions.sort("dataset")["style_probabilities"].struct.unnest()
    assert probabilities.sum_horizontal().to_list() == pytest.approx([1, 1])
    assert probabilities["bare"].is_null().to_list() == [False, True]
    schema = store.features("block0", labels=True).collect().schema
    assert [schema[name] for name in ("Smiling", "style", "size")] == [
        pl.Boolean,
        pl.String,
        pl.Float32,
    ]

    labels.with_columns(size=pl.int_range(40) % 2).write_csv(copy.directory / "other.csv")
    copy.run_job()
    for scan_table in (store.labels, store.predictions):
        with pytest.raises(midface.InputError, match="'size' is binary in dataset 'other'"):
            scan_table()
