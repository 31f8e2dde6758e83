"""Convert SVM scores to probabilities with Platt scaling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from midface.probes.newton import Floats, minimize_convex

_MAX_EXPONENT = 700  # exp() overflows float64 just above 709.
_MIN_SCORE_STD = 1e-9
_MIN_CURVATURE = 1e-12  # Keeps a Newton step finite when all probabilities saturate.

_PLATT_TOLERANCE = 1e-8  # of the squared Newton decrement

_MAX_OFFSET_ITERATIONS = 20
_OFFSET_TOLERANCE = 1e-4
_DIVERGED_OFFSET_SHIFT = 2
_MAX_ODDS_RATIO = 2


def sigmoid(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Return `1 / (1 + exp(-logits))` in float64, without overflow."""
    exponents = np.minimum(-logits, _MAX_EXPONENT)
    result: NDArray[np.float64] = 1 / (1 + np.exp(exponents, dtype=np.float64))
    return result


def softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Map `logits` of shape `(class_count, row_count)` to float64 probabilities of that shape."""
    exponentials = np.exp(logits - logits.max(axis=0), dtype=np.float64)
    result: NDArray[np.float64] = exponentials / exponentials.sum(axis=0)
    return result


def softplus(logits: NDArray[Any]) -> NDArray[Any]:
    """Return `log(1 + exp(logits))`, several times faster than `np.logaddexp`."""
    result: NDArray[Any] = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return result


def smooth_labels(is_positive: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return Platt's regression targets for the Boolean labels `is_positive`.

    They are strictly between 0 and 1, which keeps the slope finite on separable scores.
    """
    positive_count = int(is_positive.sum())
    negative_count = int((~is_positive).sum())
    return np.where(
        is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2)
    )


def fit_calibration(scores: NDArray[Any], labels: NDArray[np.int8]) -> tuple[float, float]:
    """Fit `sigmoid(slope * score + offset)` by maximum likelihood, with a damped Newton method.

    Args:
        scores: `(row_count,)`, held-out SVM scores.
        labels: `(row_count,)`, 1, -1, or 0 for a row to ignore.

    Returns:
        `(slope, offset)`. The slope is never negative: it is 0 if the scores are constant or
        correlate negatively with the labels, so that every face gets the same probability.
    """
    is_labelled = labels != 0
    scores = scores[is_labelled].astype(np.float64)
    targets = smooth_labels(labels[is_labelled] > 0)
    parameters = np.array([0, np.log(targets.mean() / (1 - targets.mean()))])
    if scores.std() < _MIN_SCORE_STD or (scores - scores.mean()) @ targets <= 0:
        return 0.0, float(parameters[1])

    design = np.stack([scores, np.ones_like(scores)])

    def compute_loss(candidate: NDArray[np.float64]) -> float:
        logits = candidate @ design
        return float(softplus(logits).sum() - targets @ logits)

    def compute_derivatives(candidate: Floats) -> tuple[Floats, Floats]:
        probabilities = sigmoid(candidate @ design)
        hessian = (design * probabilities * (1 - probabilities)) @ design.T
        return design @ (probabilities - targets), hessian + _MIN_CURVATURE * np.eye(2)

    parameters, _, _ = minimize_convex(
        compute_loss, compute_derivatives, parameters, _PLATT_TOLERANCE
    )
    return float(parameters[0]), float(parameters[1])


def adjust_offset_to_prior(
    slope: float, offset: float, scores: NDArray[Any], labels: NDArray[np.int8]
) -> float:
    """Find the offset that makes the mean probability equal to the fraction of positives.

    All labelled rows estimate an attribute's prior more precisely than the val split alone does.

    Args:
        slope: The calibration's slope.
        offset: The calibration's offset, fitted on the val split.
        scores: `(row_count,)`, the SVM scores of the train and val rows.
        labels: `(row_count,)`, 1, -1, or 0 for a row to ignore.

    Returns:
        The adjusted offset, or `offset` if the adjustment would change the odds by more than a
        factor of 2. The val split is then assumed to have a different prior on purpose.
    """
    is_labelled = labels != 0
    logits = slope * scores[is_labelled].astype(np.float64)
    prior = np.mean(labels[is_labelled] > 0)
    adjusted_offset = offset
    for _ in range(_MAX_OFFSET_ITERATIONS):
        probabilities = sigmoid(logits + adjusted_offset)
        curvature = max((probabilities * (1 - probabilities)).mean(), _MIN_CURVATURE)
        step = float((probabilities.mean() - prior) / curvature)
        adjusted_offset -= step
        if abs(adjusted_offset - offset) > _DIVERGED_OFFSET_SHIFT or abs(step) < _OFFSET_TOLERANCE:
            break
    if abs(adjusted_offset - offset) <= np.log(_MAX_ODDS_RATIO):
        return adjusted_offset
    return offset
