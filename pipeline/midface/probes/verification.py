"""Evaluate face verification with LFW's cross-validated pair protocol."""

import numpy as np
from numpy.typing import NDArray

from midface.probes.intervals import Estimate, compute_proportion

_MIN_NORM_PRODUCT = 1e-30


def classify_pairs(
    pair_features: NDArray[np.float32],
    is_usable: NDArray[np.bool_],
    is_same_person: NDArray[np.bool_],
    folds: NDArray[np.int64],
) -> NDArray[np.bool_]:
    """Classify each fold's pairs, with a threshold fitted on the other folds.

    A pair's score is its cosine similarity after subtracting the other folds' mean feature.

    Args:
        pair_features: `(pair_count, 2, width)`.
        is_usable: `(pair_count,)`. A pair that is not usable is predicted to be two people.
        is_same_person: `(pair_count,)`, the labels.
        folds: `(pair_count,)`, the fold of each pair.

    Returns:
        `(pair_count,)`, whether each pair is predicted to show one person.
    """
    predictions = np.zeros_like(is_same_person)
    for fold in np.unique(folds):
        is_test = folds == fold
        is_train = is_usable & ~is_test
        centred = pair_features - pair_features[is_train].mean(axis=(0, 1))
        norm_products = np.sqrt(np.einsum("ijk,ijk->ij", centred, centred)).prod(axis=1)
        dot_products = np.einsum("ik,ik->i", centred[:, 0], centred[:, 1])
        cosines = dot_products / np.maximum(norm_products, _MIN_NORM_PRODUCT)
        threshold = fit_threshold(cosines[is_train], is_same_person[is_train])
        predictions[is_test] = (is_usable & (cosines > threshold))[is_test]
    return predictions


def estimate_accuracy(
    is_correct: NDArray[np.bool_], folds: NDArray[np.int64], people: NDArray[np.str_]
) -> Estimate:
    """Return the mean of the folds' accuracies, with its interval.

    Pairs that share a person are not independent. Each pair belongs to the cluster of whichever of
    its two people is in more pairs.

    Args:
        is_correct: `(pair_count,)`, whether each pair was classified correctly.
        folds: `(pair_count,)`, the fold of each pair.
        people: `(pair_count, 2)`, the person in each image.
    """
    _, indices, image_counts = np.unique(people, return_inverse=True, return_counts=True)
    indices = np.sort(indices.reshape(people.shape), axis=1)
    clusters = indices[np.arange(len(indices)), image_counts[indices].argmax(axis=1)]
    accuracy = compute_proportion(clusters, is_correct, 1 / np.bincount(folds)[folds])
    assert accuracy, "There is at least one pair"
    return accuracy.estimate


def fit_threshold(scores: NDArray[np.floating], is_same_person: NDArray[np.bool_]) -> float:
    """Find the score threshold with the highest accuracy.

    Args:
        scores: `(pair_count,)`, the similarities.
        is_same_person: `(pair_count,)`, the labels.

    Returns:
        A midpoint of two adjacent scores, or a value outside their range. Of several equally
        accurate thresholds, the median.
    """
    unique_scores = np.unique(scores).astype(np.float64)
    midpoints = (unique_scores[:-1] + unique_scores[1:]) / 2
    thresholds = np.concatenate([[unique_scores[0] - 1], midpoints, [unique_scores[-1] + 1]])
    true_negatives = np.searchsorted(np.sort(scores[~is_same_person]), thresholds)
    false_negatives = np.searchsorted(np.sort(scores[is_same_person]), thresholds)
    # This differs from the number of correct predictions by a constant.
    net_correct = true_negatives - false_negatives
    best_thresholds = thresholds[net_correct == net_correct.max()]
    return float(best_thresholds[len(best_thresholds) // 2])
