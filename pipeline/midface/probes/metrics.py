"""Compute the metrics of binary and numeric attributes from predictions and labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Objective = Literal["accuracy", "balanced_accuracy", "f1"]

CALIBRATION_BIN_COUNT = 15


@dataclass(frozen=True)
class Scores:
    """Row counts, and metrics from 0 to 1. A metric that is undefined for the labels is None."""

    rows: int
    positives: int
    accuracy: float | None
    balanced_accuracy: float | None
    f1: float | None
    average_precision: float | None
    auc: float | None
    majority_accuracy: float | None


@dataclass(frozen=True)
class RegressionScores:
    """A numeric attribute's row count and metrics. A metric that is undefined is None.

    Attributes:
        rows: The number of labelled rows.
        mae: The mean absolute error, in the attribute's unit.
        rmse: The root mean squared error, in the attribute's unit.
        r2: 1 minus the mean squared error divided by the variance of these rows' labels.
        baseline_mae: The mean absolute error of predicting the train split's mean for every row.
    """

    rows: int
    mae: float | None
    rmse: float | None
    r2: float | None
    baseline_mae: float | None


AnyScores = Scores | RegressionScores


def compute_regression_scores(
    predictions: NDArray[np.floating], labels: NDArray[np.floating], mean: float
) -> RegressionScores:
    """Compute every metric of one numeric attribute.

    Args:
        predictions: `(row_count,)`.
        labels: `(row_count,)`, with NaN for a row to ignore.
        mean: The mean label of the train split.

    Returns:
        The metrics over the labelled rows.
    """
    is_labelled = ~np.isnan(labels)
    values = labels[is_labelled].astype(np.float64)
    if not len(values):
        return RegressionScores(0, None, None, None, None)
    errors = predictions[is_labelled] - values
    mean_squared_error = np.square(errors).mean()
    return RegressionScores(
        rows=len(values),
        mae=float(np.abs(errors).mean()),
        rmse=float(np.sqrt(mean_squared_error)),
        r2=float(1 - mean_squared_error / values.var()) if np.ptp(values) else None,
        baseline_mae=float(np.abs(values - mean).mean()),
    )


def compute_scores(
    probabilities: NDArray[np.float32], labels: NDArray[np.int8], threshold: float, prior: float
) -> Scores:
    """Compute every metric of one attribute.

    Args:
        probabilities: `(row_count,)`.
        labels: `(row_count,)`, 1, -1, or 0 for a row to ignore.
        threshold: The minimum probability of a positive prediction.
        prior: The fraction of positives in the train split, which defines the majority class.

    Returns:
        The metrics over the labelled rows.
    """
    positives = np.sort(probabilities[labels > 0])
    negatives = np.sort(probabilities[labels < 0])
    positive_count, negative_count = len(positives), len(negatives)
    row_count = positive_count + negative_count
    pair_count = positive_count * negative_count

    true_positives = int((positives >= threshold).sum())
    false_positives = int((negatives >= threshold).sum())
    true_negatives = negative_count - false_positives

    # The ranking metrics use each positive's probability as a threshold.
    negatives_below = np.searchsorted(negatives, positives)
    negatives_not_above = np.searchsorted(negatives, positives, "right")
    positives_not_below = positive_count - np.searchsorted(positives, positives)
    precisions = positives_not_below / (positives_not_below + negative_count - negatives_below)

    return Scores(
        rows=row_count,
        positives=positive_count,
        accuracy=_divide_or_none(true_positives + true_negatives, row_count),
        balanced_accuracy=_divide_or_none(
            true_positives * negative_count + true_negatives * positive_count, 2 * pair_count
        ),
        f1=_divide_or_none(2 * true_positives, positive_count + true_positives + false_positives),
        average_precision=_divide_or_none(precisions.sum(), positive_count),
        auc=_divide_or_none((negatives_below + negatives_not_above).sum(), 2 * pair_count),
        majority_accuracy=_divide_or_none(
            positive_count if prior >= 0.5 else negative_count, row_count
        ),
    )


def compute_majority_probability(prior: float, threshold: float) -> float:
    """Return the probability nearest to `prior` that `threshold` maps to the majority class."""
    if prior >= 0.5:
        return max(prior, threshold)
    return min(prior, float(np.nextafter(np.float32(threshold), np.float32(0))))


def assign_calibration_bins(probabilities: NDArray[np.floating]) -> NDArray[np.intp]:
    """Return the index of each probability's bin, among 15 of equal width."""
    bins = np.minimum(probabilities * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1)
    return bins.astype(np.intp)


def compute_calibration_error(
    probabilities: NDArray[np.floating], is_positive: NDArray[np.bool_]
) -> float | None:
    """Compute the expected calibration error over 15 bins of equal width.

    Args:
        probabilities: `(row_count,)`.
        is_positive: `(row_count,)`, the labels.

    Returns:
        The error from 0 to 1, or None if there are no rows.
    """
    bins = assign_calibration_bins(probabilities)
    residual_sums = np.bincount(bins, probabilities.astype(np.float64) - is_positive)
    return _divide_or_none(np.abs(residual_sums).sum(), len(is_positive))


def average_defined(values: Iterable[float | None]) -> float | None:
    """Return the mean of the `values` that are not None, or None if there are none."""
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if defined_values else None


def _divide_or_none(numerator: float, denominator: int) -> float | None:
    return float(numerator / denominator) if denominator else None
