import numpy as np
import pytest
from scipy.stats import binomtest

from midface.probes.intervals import (
    Estimate,
    average_statistics,
    compute_proportion,
    estimate_binomial,
)
from tests.probes.interval_coverage import measure_coverage


def compute_accuracy(is_correct, clusters=None):
    clusters = np.arange(len(is_correct)) if clusters is None else clusters
    return compute_proportion(clusters, is_correct, np.ones(len(is_correct), bool))


@pytest.mark.parametrize("images_per_person", [1, 20])
@pytest.mark.parametrize(("correct", "total"), [(0, 1), (1, 1), (3, 3), (7, 8), (8, 8), (320, 400)])
def test_interval_is_clopper_pearson_in_the_person_count(correct, total, images_per_person):
    clusters = np.arange(total).repeat(images_per_person)
    expected = pytest.approx(tuple(binomtest(correct, total).proportion_ci()))
    actual = compute_accuracy(clusters < correct, clusters).estimate
    assert (actual.low, actual.high) == expected
    assert (actual.value, actual.count) == (correct / total, total * images_per_person)
    from_counts = estimate_binomial(correct / total, total)
    assert (from_counts.low, from_counts.high) == expected


def test_proportion_of_no_rows_is_undefined():
    empty_mask = np.zeros(3, bool)
    assert compute_proportion(np.arange(3), empty_mask, empty_mask) is None
    assert average_statistics([None]) is None


def test_mean_with_no_errors_is_as_uncertain_as_one_attribute():
    actual = average_statistics([compute_accuracy(np.ones(8, bool))] * 40).estimate
    assert (actual.low, actual.high, actual.count) == pytest.approx((0.025 ** (1 / 8), 1, 8))


@pytest.mark.parametrize("attribute_count", [1, 40])
@pytest.mark.parametrize(("images_per_person", "max_ratio"), [(1, 1.06), (5, 1.15)])
def test_large_sample_interval_is_near_the_normal_one(
    attribute_count, images_per_person, max_ratio
):
    rng = np.random.default_rng(0)
    clusters = np.arange(2000).repeat(images_per_person)
    person_accuracies = rng.beta(18, 2, 2000)
    is_correct = rng.random((attribute_count, len(clusters))) < person_accuracies[clusters]
    actual = average_statistics(compute_accuracy(row, clusters) for row in is_correct).estimate
    person_means = is_correct.mean(axis=0).reshape(2000, -1).mean(axis=1)
    normal_width = 2 * 1.96 * person_means.std() / 2000**0.5
    assert 1 <= (actual.high - actual.low) / normal_width < max_ratio


@pytest.mark.parametrize(
    ("row_count", "accuracy", "design"),
    [
        (1, 0.5, "independent"),
        (8, 0.95, "independent"),
        (60, 0.8, "uniform clusters"),
        (200, 0.5, "weak clusters"),
        (1000, 0.99, "unequal clusters"),
    ],
)
def test_every_interval_covers_the_true_score(row_count, accuracy, design):
    coverage = measure_coverage(row_count, accuracy, design, trial_count=150)
    assert min(coverage.values()) > 0.91, coverage  # 95%, less two standard errors of 150 trials.


def test_printed_bounds_are_rounded_outwards():
    actual = Estimate(1, 0.99999, 1, 400_000).format_percent()
    assert actual == "100.00% (95% interval 99.99 to 100.00)"
