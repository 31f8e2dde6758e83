import math

import numpy as np
import pytest
from scipy.stats import ttest_rel
from sklearn import metrics

from midface.probes.regression_intervals import RegressionOutcomes, estimate_recorded_mae


def create_outcomes(labels, predictions, clusters=None):
    all_rows = np.ones(len(labels), bool)
    clusters = np.arange(len(labels)) if clusters is None else clusters
    return RegressionOutcomes(clusters, all_rows, all_rows, labels, predictions, baseline=0.0)


def test_values_equal_scikit_learn():
    labels, noise = np.random.default_rng(0).normal(size=(2, 300))
    mask = np.arange(300) % 4 > 0
    outcomes = create_outcomes(labels, labels + noise / 2, np.arange(300) // 3).select_rows(mask)
    arguments = labels[mask], outcomes.predictions[mask]
    expected_values = {
        "mae": metrics.mean_absolute_error(*arguments),
        "rmse": metrics.root_mean_squared_error(*arguments),
        "r2": metrics.r2_score(*arguments),
        "baseline_mae": np.abs(labels[mask]).mean(),
        "bias": noise[mask].mean() / 2,
    }
    for metric, expected in expected_values.items():
        actual = outcomes.compute_metric(metric).estimate
        assert (actual.value, actual.count) == pytest.approx((expected, mask.sum()))
        assert actual.low < actual.value < actual.high


def test_gain_of_independent_rows_has_the_paired_t_interval():
    labels, noise = np.random.default_rng(0).normal(size=(2, 500))
    actual = create_outcomes(labels, labels + noise / 2).compute_metric("gain").estimate
    expected = ttest_rel(np.abs(labels), np.abs(noise / 2)).confidence_interval()
    assert (actual.low, actual.high) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("has_unequal_sizes", [False, True])
def test_intervals_cover_the_true_value_when_a_person_repeats_an_error(has_unequal_sizes):
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, 41) if has_unequal_sizes else np.ones(40)
    true_values = {"mae": math.sqrt(2 / math.pi), "rmse": 1, "r2": 0.75}
    is_covered = []
    for _ in range(300):
        clusters = rng.choice(40, 400, p=frequencies / frequencies.sum())
        labels = 2 * rng.normal(size=40)[clusters]
        errors = 0.8 * rng.normal(size=40)[clusters] + 0.6 * rng.normal(size=400)
        outcomes = create_outcomes(labels, labels + errors, clusters)
        estimates = [outcomes.compute_metric(metric).estimate for metric in true_values]
        pairs = zip(estimates, true_values.values(), strict=True)
        is_covered.append([estimate.low <= value <= estimate.high for estimate, value in pairs])
    assert np.mean(is_covered, axis=0).min() >= 0.93


def test_one_cluster_has_no_upper_bound():
    outcomes = create_outcomes(np.arange(5.0), np.zeros(5), np.zeros(5, np.intp))
    assert outcomes.compute_metric("mae").estimate.format_values() == ("2.00", "0.00", "inf")


def test_r2_of_constant_labels_is_undefined():
    assert create_outcomes(np.ones(5), np.arange(5.0)).compute_metric("r2") is None


def test_recorded_error_has_the_interval_of_its_predictions():
    errors = np.random.default_rng(0).normal(size=400)
    expected = create_outcomes(np.zeros(400), errors).compute_metric("mae").estimate
    actual = estimate_recorded_mae(expected.value, math.sqrt((errors**2).mean()), 400, 400)
    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high), rel=1e-3)
