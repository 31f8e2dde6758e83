"""The report, the terminal results and `evaluate`, on a store with all three kinds of attribute."""

import json
import re
import shutil
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix

import midface
from midface.cli import main
from midface.cli.display.results import print_results
from midface.report.scores import DatasetScores
from midface.workflow.scope import Scope
from tests.report.test_page import Page
from tests.support.workspace import Workspace

CLASSES = ["<b>glasses</b>", "^m.*$", "plain"]
TEST_COUNT = 40


@pytest.fixture(scope="module")
def workspace(in_process_executor, drawings, tmp_path_factory):
    workspace = Workspace(shutil.copytree(drawings, tmp_path_factory.mktemp("kinds") / "work"))
    row = pl.int_range(pl.len())
    look = pl.when("Eyeglasses").then(0).when("Mustache").then(1).otherwise(2)
    workspace.edit_labels(
        lambda labels: labels.select(
            "image",
            "Smiling",
            pl.col("^.*_[xy]$"),
            person=row // 2,
            look=look.replace_strict(dict(enumerate(CLASSES))),
            age=pl.when(row != 130).then(20 + 30 * pl.col("Eyeglasses") + row % 7),
            split=pl.when(row < 90).then(0).when(row < 120).then(1).otherwise(2),
        )
    )
    (workspace.images / "00150.jpg").write_bytes(b"")
    workspace.edit_job('.csv"', '.csv"\ncategorical = ["look"]\nnumeric = ["age"]')
    second_backbone = '[backbones.other]\nweights = "weights.safetensors"\nlayers = ["block0"]'
    workspace.edit_job("[align]", f"{second_backbone}\nmirror = false\n[align]")
    workspace.run_job()
    return workspace


@pytest.fixture(scope="module")
def store(workspace):
    return midface.open(workspace.store)


@pytest.fixture(scope="module")
def choices(store):
    entry = store.manifest.datasets["toy"]
    return entry.get_choices(entry.default_model)


@pytest.fixture(scope="module")
def predictor(workspace):
    predictor = midface.Predictor(workspace.store, device="cpu")
    assert not predictor.model.align.check_landmarks
    return predictor


@pytest.fixture(scope="module")
def result(workspace, predictor):
    return midface.evaluate(
        predictor, workspace.images, workspace.labels, split="test", subgroups="look"
    )


@pytest.fixture
def evaluate_labels(workspace, predictor, tmp_path):
    """A function that evaluates on the last 12 rows of the labels, after `transform`."""

    def evaluate_rows(transform, **options):
        transform(pl.read_csv(workspace.labels).tail(12)).write_csv(tmp_path / "labels.csv")
        options = {"images": workspace.images, "labels": tmp_path / "labels.csv"} | options
        return midface.evaluate(predictor, progress=False, **options)

    return evaluate_rows


@pytest.mark.parametrize("model", ["best", "fused"])
def test_report_scores_equal_the_manifest(store, model):
    entry = store.manifest.datasets["toy"]
    scores, choices = DatasetScores(store, "toy", entry), entry.get_choices(model)
    for metric in ("accuracy", "balanced_accuracy", "f1", "auc", "majority_accuracy"):
        actual = scores.estimate_score(metric, model, ["look"]).value
        assert actual == pytest.approx(getattr(choices["look"].test, metric))
    for metric in ("mae", "rmse", "r2", "baseline_mae"):
        actual = scores.estimate_error(metric, model, "age").value
        assert actual == pytest.approx(getattr(choices["age"].test, metric), rel=1e-4)


def test_charts_precede_every_table_and_class_names_stay_text(workspace):
    html = (workspace.store / "report.html").read_text()
    charts = re.findall(r'aria-label="([^"]+)"', html.partition("<table")[0])
    assert [title.split(" of the")[0] for title in charts] == [
        "Test accuracy (%)",
        "Test error",
        "Mean accuracy (%) by layer",
        "age: mean absolute error by layer",
    ]
    text = Page(workspace.store / "report.html").text
    assert all(name in text for name in CLASSES)
    assert "age: mean absolute error by true value" in text


def test_confusion_matrix_equals_scikit_learn(workspace, store):
    rows = store.labels(split="test").join(store.predictions(), on="image_id").collect()
    majority_class = store.labels(split="train").collect()["look"].mode().item()
    expected = confusion_matrix(rows["look"], rows["look_right"].fill_null(majority_class))
    html = (workspace.store / "report.html").read_text()
    actual = re.findall(r'<td class="cell" style="[^"]+">(\d+)', html)
    assert list(map(int, actual)) == expected.ravel().tolist()


def test_terminal_has_a_table_for_each_kind(store, choices, capsys):
    print_results(store.manifest.job, Scope(), store.manifest)
    lines = capsys.readouterr().out.splitlines()
    rows = {line.split()[0]: line.split()[2:] for line in lines if line}
    look, age = choices["look"].test, choices["age"].test
    expected = [TEST_COUNT, 3, 100 * look.majority_accuracy, 100 * look.accuracy]
    assert list(map(float, rows["look"][:4])) == pytest.approx(expected, abs=0.06)
    expected = [TEST_COUNT - 1, age.baseline_mae, age.mae]
    assert list(map(float, rows["age"][:3])) == pytest.approx(expected, abs=0.06)


def test_each_backbone_has_the_scores_of_its_best_probes(store, capsys):
    print_results(store.manifest.job, Scope(), store.manifest)
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("other "))
    results = store.results().filter("best_of_layer", backbone="other").collect()
    expected = [100 * results["test_accuracy"].mean(), results["test_mae"].drop_nulls().item()]
    assert list(map(float, row.split()[1::2])) == pytest.approx(expected, abs=0.06)


def test_without_predictions_the_report_has_the_manifest_scores(workspace, choices, tmp_path):
    store = shutil.copytree(workspace.store, tmp_path / "store")
    shutil.rmtree(store / "predictions")
    assert main(["report", str(store)]) == 0
    text = Page(store / "report.html").text
    assert "The tables have changed since this manifest" in text
    assert f"look: {choices['look'].test.accuracy:.2%}" in text
    assert f"age: {choices['age'].test.mae:#.3g}" in text


def test_faces_report_describes_the_worst_errors_of_each_kind(workspace, tmp_path):
    arguments = ["--faces", "--subgroup", "age", "--out", str(tmp_path / "faces.html")]
    assert main(["report", str(workspace.store), *arguments]) == 0
    text = Page(tmp_path / "faces.html").text
    assert re.search(r"Label \d+, predicted \d+", text)
    assert re.search(r"with and without age > \d+", text)


def test_evaluate_on_the_test_split_reproduces_the_manifest(result, choices):
    for name, choice in choices.items():
        expected = asdict(choice.test)
        actual = {
            key: result.attributes[name][key] for key in expected.keys() & result.attributes[name]
        }
        assert len(actual) >= 5
        assert actual == pytest.approx({key: expected[key] for key in actual}, rel=1e-3)
    accuracies = [choices[name].test.accuracy for name in ("Smiling", "look")]
    assert result.mean_accuracy == pytest.approx(np.mean(accuracies))
    assert (result.rows, result.clusters) == (TEST_COUNT, TEST_COUNT // 2)
    assert (sum(result.failures.values()), result.warnings) == (1, [])


def test_each_class_is_a_subgroup(result, store, predictor):
    rows = store.labels(split="test").join(store.predictions(), on="image_id").collect()
    mean = predictor.model.attributes["age"].mean
    for name in CLASSES:
        subgroup = rows.filter(look=name)
        expected = (subgroup["age_right"].fill_null(mean) - subgroup["age"]).abs().mean()
        actual = result.subgroups[f"look = {name}"]
        assert actual["attributes"]["age"]["mae"] == pytest.approx(expected, rel=1e-3)
        assert (actual["rows"], actual["rest"]["rows"]) == (
            len(subgroup),
            TEST_COUNT - len(subgroup),
        )


def test_unseen_class_is_an_error_and_other_attributes_are_listed(evaluate_labels):
    actual = evaluate_labels(
        lambda labels: labels.drop("age", "Smiling").with_columns(look=pl.lit("bald"), Hat=True)
    )
    assert actual.attributes["look"]["accuracy"] == 0
    assert actual.attributes["look"]["best_constant_accuracy"] == 1
    assert (actual.only_in_model, actual.only_in_labels) == (["Smiling", "age"], ["Hat"])
    assert "no class bald of look" in actual.warnings[0]


def test_names_of_attributes_and_classes_match_in_any_case(evaluate_labels):
    expected = evaluate_labels(lambda labels: labels)
    actual = evaluate_labels(
        lambda labels: labels.with_columns(pl.col("look").str.to_uppercase()).rename(
            {"look": "Look"}
        )
    )
    assert actual == expected


def test_numeric_attribute_alone_has_no_mean_accuracy_and_a_report(evaluate_labels, tmp_path):
    actual = evaluate_labels(
        lambda labels: labels.drop("look", "Smiling").with_columns(person=pl.lit("ada")),
        out=tmp_path / "out.html",
    )
    assert actual.mean_accuracy is None
    assert actual.attributes["age"]["mae_interval"] == [0, None]
    assert "Mean absolute error" in Page(tmp_path / "out.html").text


@pytest.mark.parametrize(("offset", "expected_count"), [(0, 1), (3, 0)])
def test_copy_of_a_training_image_is_recognized_by_its_landmarks(
    workspace, evaluate_labels, tmp_path, offset, expected_count
):
    (tmp_path / "copy").mkdir()
    shutil.copy(workspace.images / "00000.jpg", tmp_path / "copy")
    row = pl.read_csv(workspace.labels).head(1).with_columns(pl.col("nose_x") + offset)
    actual = evaluate_labels(lambda _: row, images=tmp_path / "copy")
    assert (
        sum("in the model's train or val split" in text for text in actual.warnings)
        == expected_count
    )


def test_store_gives_the_split_if_the_labels_have_none(evaluate_labels):
    assert evaluate_labels(lambda labels: labels.drop("split"), split="test").rows == 12


@pytest.mark.parametrize(
    ("dropped_columns", "options", "expected"),
    [
        (["look", "age", "Smiling"], {}, "none of the model's attributes"),
        ([], {"split": "val"}, "'val'. Set `split` to one of: test"),
        ([], {"subgroups": "Nope"}, "no label column 'Nope'"),
        ([], {"out": "report.txt"}, "must end in .html"),
        ([], {"labels": None}, "Set `labels`"),
    ],
)
def test_invalid_input_is_refused(evaluate_labels, dropped_columns, options, expected):
    with pytest.raises(midface.InputError, match=expected):
        evaluate_labels(
            lambda labels: labels.drop(dropped_columns).with_columns(Hat=True), **options
        )


def test_command_prints_the_json_of_the_function_for_an_export(
    workspace, predictor, result, tmp_path, capsys, monkeypatch
):
    predictor.export(tmp_path / "model")
    monkeypatch.chdir(workspace.directory)
    arguments = [
        "evaluate",
        str(tmp_path / "model"),
        "--images",
        "images",
        "--labels",
        "labels.csv",
    ]
    arguments += ["--split", "test", "--subgroup", "look"]
    assert main([*arguments, "--json", "--out", str(tmp_path / "out.html")]) == 0
    assert json.loads(capsys.readouterr().out) == asdict(result)
    assert all(name in Page(tmp_path / "out.html").text for name in CLASSES)
    assert main(arguments) == 0
    assert f"mean accuracy {result.mean_accuracy:.2%}" in capsys.readouterr().out
