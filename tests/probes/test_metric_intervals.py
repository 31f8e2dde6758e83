import numpy as np
import pytest

from midface.probes.metric_intervals import estimate_gain
from midface.probes.metrics import compute_calibration_error, compute_scores
from tests.probes.arrays import encode_labels
from tests.probes.interval_coverage import create_outcomes


def test_values_equal_the_stored_scores():
    rng = np.random.default_rng(0)
    probabilities = rng.random(300).round(2).astype(np.float32)
    is_positive = rng.random(300) < probabilities**2
    is_correct = (probabilities >= 0.5) == is_positive
    mask = rng.random(300) < 0.8
    outcomes = create_outcomes(is_correct, is_positive, np.arange(300) // 3, probabilities)
    scores = compute_scores(probabilities[mask], encode_labels(is_positive[mask]), 0.5, 0.3)
    metrics = ("accuracy", "balanced_accuracy", "f1", "auc", "majority_accuracy")
    expected_values = {metric: getattr(scores, metric) for metric in metrics}
    expected_values["calibration_error"] = compute_calibration_error(
        probabilities[mask], is_positive[mask]
    )
    for metric, expected in expected_values.items():
        actual = outcomes.select_rows(mask).compute_metric(metric).estimate
        assert (actual.value, actual.count) == pytest.approx((expected, mask.sum()))
        assert actual.low < actual.value < actual.high


def test_one_missed_positive_leaves_recall_and_balanced_accuracy_unknown():
    is_positive = np.arange(1000) == 0
    outcomes = create_outcomes(~is_positive, is_positive)
    recall = outcomes.compute_metric("recall").estimate
    assert (recall.low, recall.high, recall.count) == pytest.approx((0, 0.975, 1))
    balanced_accuracy = outcomes.compute_metric("balanced_accuracy").estimate
    assert balanced_accuracy.high == pytest.approx((0.975 + 1) / 2)


@pytest.mark.parametrize("metric", ["recall", "balanced_accuracy", "f1", "auc"])
def test_metric_without_positives_is_undefined(metric):
    assert create_outcomes([True] * 3, [False] * 3).compute_metric(metric) is None


def test_identical_models_have_a_gain_interval_around_zero():
    outcomes = create_outcomes([True] * 8)
    actual = estimate_gain([outcomes], [outcomes.is_correct])
    margin = 1 - 0.025 ** (1 / 8)
    assert (actual.low, actual.value, actual.high) == pytest.approx((-margin, 0, margin))


def test_calibration_interval_of_a_calibrated_probe_includes_zero():
    rng = np.random.default_rng(0)
    probabilities = rng.random(500)
    outcomes = create_outcomes([True] * 500, rng.random(500) < probabilities, None, probabilities)
    actual = outcomes.compute_metric("calibration_error").estimate
    assert actual.low == 0 < actual.value
