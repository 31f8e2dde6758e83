"""Compute a numeric attribute's errors with their confidence intervals, on clustered rows.

Each interval is Student's, with a jackknife variance over clusters. Errors are positive and skewed,
so the interval of a mean error is symmetric in its logarithm. One cluster gives no upper bound.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from midface.probes.intervals import (
    TAIL_PROBABILITY,
    Clusters,
    Estimate,
    Mask,
    Statistic,
    compute_effective_cluster_count,
)

# `gain` is `baseline_mae` minus `mae`, and `bias` is the mean of prediction minus label.
ErrorMetric = Literal["mae", "rmse", "r2", "baseline_mae", "gain", "bias"]

_MIN_DEGREES_OF_FREEDOM = 1
_MAX_LOG_MARGIN = 20  # Beyond a factor of exp(20), a bound is reported as infinite.


@dataclass(frozen=True, eq=False)
class RegressionOutcomes:
    """A numeric attribute's labels and predictions. Every array has shape `(row_count,)`.

    Attributes:
        clusters: The cluster of each row.
        is_scored: The rows that count.
        has_face: The rows whose prediction is a probe's output, and not `baseline`.
        labels: The true values. They are finite, also in the rows that are not scored.
        predictions: The predicted values.
        baseline: The constant to compare with: the mean of the train split.
    """

    clusters: Clusters
    is_scored: Mask
    has_face: Mask
    labels: NDArray[np.float64]
    predictions: NDArray[np.float64]
    baseline: float

    def select_rows(self, mask: Mask) -> Self:
        """Return these outcomes, with only the rows of `mask` scored."""
        return replace(self, is_scored=self.is_scored & mask)

    def with_best_constant(self) -> Self:
        """Return these outcomes, with the constant of least absolute error as `baseline`."""
        labels = self.labels[self.is_scored]
        return replace(self, baseline=float(np.median(labels))) if len(labels) else self

    def compute_metric(self, metric: ErrorMetric) -> Statistic | None:
        """Return `metric`, or None if it is undefined for the scored rows."""
        if not self.is_scored.any():
            return None
        errors = self.predictions - self.labels
        baseline_errors = np.abs(self.baseline - self.labels)
        match metric:
            case "mae":
                return self._compute_mean(np.abs(errors), is_positive=True)
            case "baseline_mae":
                return self._compute_mean(baseline_errors, is_positive=True)
            case "gain":
                return self._compute_mean(baseline_errors - np.abs(errors), is_positive=False)
            case "bias":
                return self._compute_mean(errors, is_positive=False)
            case "rmse":
                mse = self._compute_mean(errors**2, is_positive=True)
                square = mse.estimate
                value, low, high = map(math.sqrt, (square.value, square.low, square.high))
                estimate = Estimate(value, low, high, square.count)
                return replace(mse, estimate=estimate, influences=mse.influences / (2 * value or 1))
            case "r2":
                return self._compute_r2(errors)

    def _compute_r2(self, errors: NDArray[np.float64]) -> Statistic | None:
        """R² is 1 minus a ratio of two means, whose linearization is a mean too."""
        scored_labels = self.labels[self.is_scored]
        if np.ptp(scored_labels) == 0:
            return None
        deviations = (self.labels - scored_labels.mean()) ** 2
        variance = deviations[self.is_scored].mean()
        ratio = (errors[self.is_scored] ** 2).mean() / variance
        linearized = ratio + (errors**2 - ratio * deviations) / variance
        statistic = self._compute_mean(linearized, is_positive=True)
        unexplained = statistic.estimate
        estimate = Estimate(
            1 - unexplained.value, 1 - unexplained.high, 1 - unexplained.low, unexplained.count
        )
        return replace(statistic, estimate=estimate, influences=-statistic.influences)

    def _compute_mean(self, values: NDArray[np.float64], *, is_positive: bool) -> Statistic:
        sizes = np.bincount(self.clusters, self.is_scored).astype(np.float64)
        sums = np.bincount(self.clusters, values * self.is_scored)
        row_count = int(self.is_scored.sum())
        value, weights = float(sums.sum() / row_count), sizes / row_count
        influences = (sums - value * sizes) / row_count
        cluster_count = compute_effective_cluster_count(weights)
        standard_error, effective_count = math.inf, 1.0
        if np.count_nonzero(sizes) > 1:
            row_variance = float(values[self.is_scored].var())
            # Leaving a cluster out moves the mean by its influence, divided by the rest's weight.
            variance = np.square(influences / (1 - weights)).sum()
            # A large cluster may be typical by chance, so one unobserved cluster is added.
            standard_error = math.sqrt(variance + row_variance / (cluster_count + 1) ** 2)
            if standard_error:
                effective_count = row_variance / standard_error**2
        estimate = _estimate_mean(value, standard_error, cluster_count, row_count, is_positive)
        return Statistic(estimate, self.is_scored, weights, influences, max(effective_count, 1))


def estimate_recorded_mae(mae: float, rmse: float, count: int, effective_count: float) -> Estimate:
    """Return the interval of a mean absolute error whose predictions are not stored.

    Args:
        mae: The mean absolute error.
        rmse: The root mean square error, which gives the spread of the absolute errors.
        count: The number of rows.
        effective_count: The equivalent number of independent rows.
    """
    standard_error = math.inf
    if effective_count > 1:
        standard_error = math.sqrt(max(rmse**2 - mae**2, 0) / (effective_count - 1))
    return _estimate_mean(mae, standard_error, effective_count, count, is_positive=True)


def _estimate_mean(
    value: float, standard_error: float, cluster_count: float, count: int, is_positive: bool
) -> Estimate:
    from scipy.special import stdtrit  # scipy.stats takes four times as long to import.

    degrees_of_freedom = max(cluster_count - 1, _MIN_DEGREES_OF_FREEDOM)
    margin = standard_error * float(stdtrit(degrees_of_freedom, 1 - TAIL_PROBABILITY))
    if not is_positive:
        return Estimate(value, value - margin, value + margin, count)
    if value <= 0:
        return Estimate(0.0, 0.0, margin, count)
    factor = math.exp(margin / value) if margin / value < _MAX_LOG_MARGIN else math.inf
    return Estimate(value, value / factor, value * factor, count)
