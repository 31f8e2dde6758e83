import numpy as np
import pytest

from midface.probes.calibration import sigmoid
from midface.probes.metrics import Scores, compute_scores
from midface.probes.selection import select_best_candidate, select_threshold
from tests.probes.arrays import encode_labels


def create_scores(accuracy, auc):
    return Scores(1000, 100, accuracy, None, None, None, auc, None)


def test_auc_decides_within_one_standard_error_of_the_best_accuracy():
    assert select_best_candidate([create_scores(0.900, 0.80), create_scores(0.895, 0.85)]) == 1


def test_accuracy_decides_beyond_one_standard_error():
    assert select_best_candidate([create_scores(0.900, 0.80), create_scores(0.880, 0.85)]) == 0


@pytest.mark.parametrize(
    ("objective", "expected_index"), [("accuracy", 0), ("balanced_accuracy", 1), ("f1", 1)]
)
def test_selection_maximizes_the_objective(objective, expected_index):
    majority_biased = Scores(9000, 900, 0.93, 0.70, 0.5, 0.6, 0.9, 0.9)
    balanced = Scores(9000, 900, 0.85, 0.84, 0.6, 0.6, 0.9, 0.9)
    assert select_best_candidate([majority_biased, balanced], objective) == expected_index


@pytest.mark.parametrize("objective", ["accuracy", "balanced_accuracy", "f1"])
def test_threshold_is_near_optimal_for_calibrated_probabilities(objective):
    rng = np.random.default_rng(0)
    probabilities = sigmoid(rng.normal(-3, 2, 50_000)).astype(np.float32)
    labels = encode_labels(rng.random(len(probabilities)) < probabilities)

    def evaluate_threshold(threshold):
        return getattr(compute_scores(probabilities, labels, threshold, 0.1), objective)

    actual = evaluate_threshold(select_threshold(objective, probabilities))
    grid_search_maximum = max(map(evaluate_threshold, np.linspace(0.02, 0.9, 45)))
    assert actual > grid_search_maximum - 0.004
