import numpy as np
import pytest

from midface.probes.calibration import sigmoid, softmax
from midface.probes.label_noise import estimate_class_errors, estimate_value_errors


@pytest.mark.parametrize("class_count", [2, 4])
def test_error_scores_match_the_posterior_of_the_generating_model(class_count):
    rng = np.random.default_rng(0)
    row_count, error_rate = 8000, 0.05
    logits = 5 * rng.normal(size=(class_count, row_count))
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
    is_wrong = rng.random(row_count) < error_rate
    labels = (classes + is_wrong * rng.integers(1, class_count, row_count)) % class_count
    estimate = estimate_class_errors(0.1 * logits[None].astype(np.float32), labels.astype(np.int32))
    label_probabilities = softmax(logits)[labels, np.arange(row_count)]
    wrong = (1 - label_probabilities) * error_rate / (class_count - 1)
    expected = wrong / (wrong + label_probabilities * (1 - error_rate))
    assert np.abs(sigmoid(estimate.error_logits) - expected).mean() < 0.01
    assert np.abs(estimate.probabilities - softmax(logits)).mean() < 0.02


def test_uninformative_scores_accuse_no_label():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 2, 500)).astype(np.float32)
    assert estimate_class_errors(scores, rng.integers(2, size=500)).error_logits.max() < 0


def test_only_outlying_values_are_suspect():
    rng = np.random.default_rng(0)
    predictions = rng.uniform(20, 70, 1000)
    values = predictions + rng.normal(size=1000)
    values[:10] += 20
    assert np.flatnonzero(estimate_value_errors(predictions, values) > 0).tolist() == [*range(10)]
