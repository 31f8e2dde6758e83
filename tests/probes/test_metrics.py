import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from sklearn import metrics

from midface.probes.metrics import compute_calibration_error, compute_scores
from tests.probes.arrays import encode_labels


@hypothesis.given(st.integers(0, 999), st.integers(3, 200), st.integers(1, 3))
def test_metrics_match_scikit_learn_with_ties_and_unlabelled_rows(seed, row_count, decimals):
    rng = np.random.default_rng(seed)
    probabilities = rng.random(row_count).round(decimals).astype(np.float32)
    labels = np.append([1, -1], rng.integers(-1, 2, row_count - 2)).astype(np.int8)
    actual = compute_scores(probabilities, labels, 0.5, 0.2)

    y_true = labels[labels != 0] > 0
    y_score = probabilities[labels != 0]
    y_pred = y_score >= 0.5
    assert actual.accuracy == pytest.approx(metrics.accuracy_score(y_true, y_pred))
    assert actual.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(y_true, y_pred)
    )
    assert actual.f1 == pytest.approx(metrics.f1_score(y_true, y_pred))
    assert actual.average_precision == pytest.approx(
        metrics.average_precision_score(y_true, y_score)
    )
    assert actual.auc == pytest.approx(metrics.roc_auc_score(y_true, y_score))
    assert actual.majority_accuracy == pytest.approx(1 - y_true.mean())


def test_undefined_metrics_are_none():
    actual = compute_scores(np.array([0.1], np.float32), encode_labels([False]), 0.5, 0.2)
    assert actual.accuracy == 1
    assert (actual.auc, actual.f1, actual.balanced_accuracy) == (None, None, None)


def test_calibration_error_matches_a_manual_calculation():
    # Two rows at 0.1 with no positive, and two at 1.0 with one positive: (0.2 + 1) / 4.
    probabilities = np.array([0.1, 0.1, 1, 1])
    is_positive = np.array([False, False, True, False])
    assert compute_calibration_error(probabilities, is_positive) == pytest.approx(0.3)
