import re
import shutil

import polars as pl
import pytest
from scipy.stats import binomtest

import midface
from midface.cli.display.results import print_results
from midface.report.clusters import read_cluster_keys
from midface.report.page import load_score_summaries
from midface.report.scores import DatasetScores
from midface.report.stored_predictions import evaluate_models
from midface.workflow.scope import Scope


@pytest.fixture(scope="module")
def store(completed_workspace):
    return midface.open(completed_workspace.store)


@pytest.fixture(scope="module")
def dataset(store):
    """The name and the manifest entry of the only dataset."""
    return next(iter(store.manifest.datasets.items()))


@pytest.fixture(scope="module")
def scores(store, dataset):
    return DatasetScores(store, *dataset)


@pytest.fixture
def store_copy(completed_workspace, tmp_path):
    return shutil.copytree(completed_workspace.store, tmp_path / "store")


def compute_exact_bounds(recorded):
    return tuple(binomtest(round(recorded.accuracy * recorded.rows), recorded.rows).proportion_ci())


@pytest.mark.parametrize("model", ["best", "fused"])
@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "f1", "auc"])
def test_scores_equal_the_manifest(scores, dataset, model, metric):
    for name, choice in dataset[1].get_choices(model).items():
        actual = scores.estimate_score(metric, model, [name])
        expected = getattr(choice.test, metric), choice.test.rows
        assert (actual.value, actual.count) == pytest.approx(expected)


def test_validation_accuracy_has_the_interval_of_its_count(scores, dataset):
    for name, choice in dataset[1].attributes.items():
        actual = scores.estimate_score("accuracy", "best", [name], "val")
        assert (actual.low, actual.high) == pytest.approx(compute_exact_bounds(choice.val))


def test_subset_is_selected_by_mask(scores):
    evaluation = scores.evaluations["best"]
    mask = evaluation.outcomes["Smiling"].is_correct
    actual = evaluation.select_rows(mask).estimate_score("accuracy", ["Smiling"])
    assert (actual.value, actual.count) == (1, mask.sum())
    assert evaluation.select_rows(mask & False).estimate_score("accuracy") is None


def test_images_of_one_cluster_are_one_trial(store, dataset):
    keys = read_cluster_keys(store, *dataset).with_columns(cluster=pl.lit("ada"))
    evaluation = evaluate_models(store, *dataset, keys)["best"]
    subset = evaluation.select_rows(evaluation.outcomes["Smiling"].is_correct)
    assert subset.estimate_score("accuracy", ["Smiling"]).low == pytest.approx(0.025)


def test_summary_in_the_report_equals_the_computed_one_and_needs_no_table(store, store_copy):
    location, manifest = midface.open(store_copy).location, store.manifest
    report = (store_copy / "report.html").read_text()
    (store_copy / "report.html").write_text(re.sub("<!-- scores .*\n", "", report))
    expected = load_score_summaries(location, manifest)
    (store_copy / "report.html").write_text(report)
    shutil.rmtree(store_copy / "predictions")
    assert load_score_summaries(location, manifest) == expected


def test_without_predictions_the_interval_comes_from_the_manifest_counts(store_copy, dataset):
    shutil.rmtree(store_copy / "predictions")
    scores = DatasetScores(midface.open(store_copy), *dataset)
    actual = scores.estimate_score("accuracy", "best", ["Smiling"])
    expected = compute_exact_bounds(dataset[1].attributes["Smiling"].test)
    assert scores.is_stale
    assert (actual.low, actual.high) == pytest.approx(expected)


def test_terminal_shows_counts_and_intervals_in_100_columns(store, dataset, capsys):
    entry = dataset[1]
    job = store.manifest.job.model_copy(update={"store": store.location.url})
    print_results(job, Scope(), store.manifest)
    lines = capsys.readouterr().out.splitlines()
    for name, choice in entry.get_choices(entry.default_model).items():
        (row,) = (line for line in lines if line.startswith(f"{name} "))
        cells = re.search(r" (\d+) +(\d+) +([\d.]+) +\(([\d.]+)-([\d.]+)\)", row).groups()
        test = choice.test
        percentages = [100 * value for value in (test.accuracy, *compute_exact_bounds(test))]
        expected = [test.rows, test.positives, *percentages]
        assert list(map(float, cells)) == pytest.approx(expected, abs=0.1)
        assert len(row) <= 100
    means = [line for line in lines if re.search(r"\d%", line) and "intervals:" not in line]
    assert len(means) == 3
    expected_pattern = rf"interval [\d.]+ to [\d.]+\) on {entry.images['test']} images"
    assert all(re.search(expected_pattern, line) for line in means)
