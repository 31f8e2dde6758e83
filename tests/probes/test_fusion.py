from types import SimpleNamespace

import numpy as np
import pytest

from midface.probes.calibration import sigmoid
from midface.probes.fusion import fit_blend
from midface.probes.metrics import compute_calibration_error

SCORE_SCALES = np.array([1, 30, 0.1, 1])


def create_members(scores, is_positive):
    train = SimpleNamespace(positives=is_positive.sum(), rows=len(is_positive))
    return [
        SimpleNamespace(
            kind="binary", present=row[is_positive], absent=row[~is_positive], shift=0, train=train
        )
        for row in scores.astype(np.float32)
    ]


@pytest.fixture(scope="module")
def independent_scores():
    """Four members with independent unit noise, whose class means differ by 2, 1, 0 and -1."""
    rng = np.random.default_rng(0)
    is_positive = rng.random(20_000) < 0.2
    class_means = np.where(is_positive, np.array([[2], [1], [0], [-1]]), 0)
    scores = (class_means + rng.normal(size=class_means.shape)) * SCORE_SCALES[:, None] + 5
    return scores, is_positive


@pytest.fixture(scope="module")
def blend(independent_scores):
    return fit_blend(create_members(*independent_scores), "accuracy")


def test_independent_members_get_non_negative_bayes_optimal_weights(blend):
    # With unit noise, a member's optimal weight is the difference of its class means.
    assert blend.weights * SCORE_SCALES == pytest.approx([2, 1, 0, 0], abs=0.1)


def test_weight_fractions_sum_to_one(blend):
    assert blend.weight_fractions.sum() == pytest.approx(1)


def test_blend_is_calibrated(blend, independent_scores):
    scores, is_positive = independent_scores
    probabilities = sigmoid(blend.weights @ scores + blend.offset)
    assert compute_calibration_error(probabilities, is_positive) < 0.01


def test_blend_is_more_accurate_than_its_best_member(blend):
    assert blend.val.accuracy > blend.val_single.accuracy + 0.005


def test_cross_validated_score_has_no_selection_bias():
    rng = np.random.default_rng(0)
    is_positive = np.arange(200) % 2 == 0
    blends = [
        fit_blend(create_members(rng.normal(size=(60, 200)), is_positive), "accuracy")
        for _ in range(8)
    ]
    assert np.mean([blend.val.auc for blend in blends]) < 0.55
    assert np.mean([blend.val_single.auc for blend in blends]) < 0.55


@pytest.mark.parametrize("objective", ["accuracy", "balanced_accuracy", "f1"])
def test_blend_accepts_two_positives_and_a_constant_member(objective):
    is_positive = np.arange(12) < 2
    members = create_members(np.array([is_positive, np.zeros(12)]), is_positive)
    actual = fit_blend(members, objective)
    assert (actual.val.rows, actual.val.auc) == (12, 1)
    assert 0 < actual.threshold < 1
