import numpy as np
import pytest

from midface.probes.verification import classify_pairs, estimate_accuracy, fit_threshold

IS_SAME_PERSON = np.tile([True, True, False, False], 10)
FOLDS = np.arange(10).repeat(4)


def compute_fold_accuracies(pair_features, is_usable):
    predictions = classify_pairs(pair_features, is_usable, IS_SAME_PERSON, FOLDS)
    return (predictions == IS_SAME_PERSON).reshape(10, 4).mean(axis=1).tolist()


@pytest.fixture(scope="module")
def pair_features():
    """Pairs of unit vectors. Those of one person are 10 degrees apart, but 60 in the last fold."""
    angles = np.radians([[10, 80]] * 9 + [[60, 80]]).repeat(2)
    first = np.stack([np.ones(40), np.zeros(40)], axis=1)
    second = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    # Every other pair is negated, so that the mean feature is zero.
    return np.stack([first, second], axis=1) * np.tile([1, -1], 20)[:, None, None]


def test_threshold_is_the_midpoint_between_the_classes():
    scores = np.array([0.1, 0.2, 0.6, 0.4, 0.8, 0.9])
    assert fit_threshold(scores, np.array([0, 0, 1, 1, 1, 1], bool)) == pytest.approx(0.3)


def test_each_fold_uses_the_threshold_of_the_other_folds(pair_features):
    is_usable = np.ones(40, bool)
    actual = compute_fold_accuracies(pair_features, is_usable)
    assert actual == [1] * 9 + [0.5]


def test_unusable_pair_is_predicted_to_be_two_people(pair_features):
    is_usable = FOLDS != 0
    assert compute_fold_accuracies(pair_features, is_usable)[0] == 0.5


def test_pairs_that_share_a_person_are_one_trial():
    people = np.stack([np.arange(40) + 100, np.arange(40) % 4], axis=1).astype(str)
    actual = estimate_accuracy(np.ones(40, bool), FOLDS, people)
    assert (actual.value, actual.low, actual.count) == pytest.approx((1, 0.025 ** (1 / 4), 40))


def test_accuracy_is_the_mean_of_folds_of_unequal_size():
    people = np.arange(8).reshape(4, 2).astype(str)
    folds = np.array([0, 1, 1, 1])
    assert estimate_accuracy(folds == 0, folds, people).value == pytest.approx(0.5)
