"""Calibrate a session's model on its sample, choose a threshold, and estimate the quality there."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.labeling.logistic import Vector, add_intercept, fit_logistic
from midface.labeling.projection import Matrix
from midface.probes.calibration import sigmoid
from midface.probes.intervals import Estimate, compute_proportion

Mask = NDArray[np.bool_]

# The prior of the calibration's slope and offset, which leaves the logits unchanged.
_CALIBRATION_MEAN = np.array([1.0, 0.0])
_CALIBRATION_STDS = np.array([1.5, 1.5])
_MIN_SLOPE = 0.05  # A sample never reverses the ranking.
_UNDEFINED = Estimate(0, 0, 1, 0)


@dataclass(frozen=True)
class QualityEstimate:
    """How well a session's model finds one class among all faces, with 95% intervals.

    Attributes:
        threshold: The probability from which a face counts as positive.
        precision: The fraction of those faces that are positive.
        recall: The fraction of the positive faces that reach the threshold.
        prevalence: The fraction of all faces that are positive.
        sample_count: The number of labelled faces in the sample.
        positive_count: How many of them are positive.
        curve: The `precision` and `recall` at each `threshold`, by descending threshold.
    """

    threshold: float
    precision: Estimate
    recall: Estimate
    prevalence: Estimate
    sample_count: int
    positive_count: int
    curve: pl.DataFrame


def calibrate_logits(logits: Matrix, sample_logits: Matrix, is_positive: Mask) -> Vector:
    """Return the probabilities of one classifier's `logits`, by Platt scaling on the sample.

    The sample needs no weights here, since a face's chance of being in it ignores its label.
    """
    design = add_intercept(sample_logits[:, None])
    slope, offset = fit_logistic(design, is_positive, _CALIBRATION_STDS**-2, _CALIBRATION_MEAN).mode
    return sigmoid(max(slope, _MIN_SLOPE) * logits + offset)


def select_threshold(probabilities: Vector) -> float:
    """Return the threshold with the highest expected F1, if `probabilities` are calibrated.

    This uses every face, so it overfits the sample far less than the sample's best threshold.
    """
    ordered = np.sort(probabilities)[::-1]
    true_positives = ordered.cumsum()
    f1_scores = true_positives / (np.arange(1, len(ordered) + 1) + true_positives[-1])
    return float(ordered[f1_scores.argmax()])


def estimate_quality(
    probabilities: Vector, is_positive: Mask, weights: Vector, threshold: float
) -> QualityEstimate:
    """Estimate the quality at `threshold` from the sample's probabilities, labels and weights."""
    from sklearn.metrics import precision_recall_curve

    def estimate_fraction(values: Mask, included: Mask) -> Estimate:
        statistic = compute_proportion(np.arange(len(values)), values, weights * included)
        return statistic.estimate if statistic else _UNDEFINED

    is_predicted = probabilities >= threshold
    precisions, recalls, thresholds = precision_recall_curve(
        is_positive, probabilities, sample_weight=weights
    )
    curve = {"threshold": thresholds, "precision": precisions[:-1], "recall": recalls[:-1]}
    return QualityEstimate(
        threshold,
        precision=estimate_fraction(is_positive, is_predicted),
        recall=estimate_fraction(is_predicted, is_positive),
        prevalence=estimate_fraction(is_positive, np.ones_like(is_positive)),
        sample_count=len(is_positive),
        positive_count=int(is_positive.sum()),
        curve=pl.DataFrame(curve).reverse(),
    )
