"""Compute 95% confidence intervals that hold for few rows, no errors and clustered rows.

Every bound is a Clopper-Pearson bound on an effective sample size, which a cluster-robust variance
gives, as in Korn and Graubard's interval. That variance is zero if no row is wrong. So each bound
first adds one unobserved cluster with the least favourable result. For independent rows, this is
exactly the Clopper-Pearson interval.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

TAIL_PROBABILITY = 0.025
_NORMAL_QUANTILE = NormalDist().inv_cdf(1 - TAIL_PROBABILITY)

Mask = NDArray[np.bool_]
Clusters = NDArray[np.intp]  # `(row_count,)`, the zero-based cluster index of each row


@dataclass(frozen=True)
class Estimate:
    """A score with its 95% confidence interval, and the number of rows that it was computed on."""

    value: float
    low: float
    high: float
    count: int

    def round_bounds(self, digits: int) -> tuple[float, float]:
        """Return the bounds rounded outwards to `digits` decimals, so they never coincide."""
        scale = 10**digits
        return float(np.floor(self.low * scale) / scale), float(np.ceil(self.high * scale) / scale)

    def format_percent(self, digits: int = 2) -> str:
        """Return text such as "87.50% (95% interval 47.34 to 99.69)"."""
        low, high = (f"{100 * bound:.{digits}f}" for bound in self.round_bounds(digits + 2))
        return f"{self.value:.{digits}%} (95% interval {low} to {high})"

    def format_values(self, decimals: int | None = None) -> tuple[str, str, str]:
        """Return the value and its bounds as text, for a score in any unit.

        By default, `decimals` gives three significant digits to the value or, if the interval
        includes zero, to the largest finite bound.
        """
        if decimals is None:
            numbers = (
                [self.value, self.low, self.high] if self.low < 0 < self.high else [self.value]
            )
            magnitude = max(abs(number) for number in numbers if math.isfinite(number))
            decimals = max(2 - math.floor(math.log10(magnitude or 1)), 0)
        value, low, high = (
            f"{number:,.{decimals}f}" for number in (self.value, *self.round_bounds(decimals))
        )
        return value, low, high


@dataclass(frozen=True, eq=False)
class Statistic:
    """An estimate, with the data needed to combine it with others on the same rows.

    Attributes:
        estimate: The value and its interval.
        rows: `(row_count,)`, the rows that it was computed on.
        weights: `(cluster_count,)`, each cluster's weight in the value. They sum to 1.
        influences: `(cluster_count,)`, each cluster's first-order contribution to the value's
            error. Their sum of squares is the cluster-robust variance.
        effective_count: The number of independent rows that would give as wide an interval.
    """

    estimate: Estimate
    rows: Mask
    weights: NDArray[np.float64]
    influences: NDArray[np.float64]
    effective_count: float


def get_estimate(statistic: Statistic | None) -> Estimate | None:
    """Return the estimate of `statistic`, or None for a score that is undefined."""
    return statistic.estimate if statistic else None


def estimate_binomial(value: float, count: int, effective_count: float | None = None) -> Estimate:
    """Return the Clopper-Pearson interval of the fraction `value` of `count` rows.

    Args:
        value: The fraction of successes.
        count: The number of rows.
        effective_count: The equivalent number of independent rows. Defaults to `count`.
    """
    size = count if effective_count is None else effective_count
    low = _compute_beta_quantile(value * size, (1 - value) * size + 1)
    high = 1 - _compute_beta_quantile((1 - value) * size, value * size + 1)
    return Estimate(value, low, high, count)


def compute_effective_cluster_count(weights: NDArray[np.number]) -> float:
    """Return Kish's number of equal clusters that is equivalent to clusters of these `weights`."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def compute_proportion(
    clusters: Clusters, values: Mask | NDArray[np.float64], included: Mask | NDArray[np.float64]
) -> Statistic | None:
    """Compute the mean of `values` over the included rows, or return None if there are none.

    Args:
        clusters: The cluster of each row.
        values: `(row_count,)`, whether each row is a success, or a value from 0 to 1.
        included: `(row_count,)`, whether each row counts, or its weight.
    """
    sizes = np.bincount(clusters, included).astype(np.float64, copy=False)
    if not (total := sizes.sum()):
        return None
    sums = np.bincount(clusters, values * included)
    value = float(sums.sum() / total)
    return create_statistic(value, included > 0, sizes / total, (sums - value * sizes) / total)


def create_statistic(
    value: float,
    rows: Mask,
    weights: NDArray[np.float64],
    influences: NDArray[np.float64],
    severities: tuple[float, float] = (1, 1),
) -> Statistic:
    """Compute the interval of a score from 0 to 1.

    Args:
        value: The score.
        rows: As in `Statistic`.
        weights: As in `Statistic`.
        influences: As in `Statistic`.
        severities: The fraction of the distance from `value` to 0, and to 1, at which the
            unobserved cluster scores.
    """
    variance = float(np.square(influences).sum())
    cluster_count = compute_effective_cluster_count(weights)
    low, low_size = _compute_lower_bound(value, variance, cluster_count, severities[0])
    complement, high_size = _compute_lower_bound(1 - value, variance, cluster_count, severities[1])
    estimate = Estimate(value, min(low, value), max(1 - complement, value), int(rows.sum()))
    return Statistic(estimate, rows, weights, influences, max(min(low_size, high_size) - 1, 1))


def average_statistics(statistics: Iterable[Statistic | None]) -> Statistic | None:
    """Return the mean of the `statistics` that are not None, or None if there are none.

    Each bound is the wider of two. One treats the mean as a single score, which covers terms that
    fail on the same clusters. The other adds the terms' margins in quadrature, which covers a term
    that has far fewer rows than the rest.
    """
    terms = [statistic for statistic in statistics if statistic]
    if len(terms) <= 1:
        return terms[0] if terms else None
    values, lows, highs = np.transpose(
        [(term.estimate.value, term.estimate.low, term.estimate.high) for term in terms]
    )
    value = float(values.mean())
    term_weights = np.array([term.weights for term in terms])
    weights = term_weights.mean(axis=0)
    influences = np.mean([term.influences for term in terms], axis=0)
    cluster_count = compute_effective_cluster_count(weights)
    cluster_scores = np.clip(value + influences[weights > 0] / weights[weights > 0], 0, 1)
    severities = (
        _estimate_severity(1 - cluster_scores, cluster_count),
        _estimate_severity(cluster_scores, cluster_count),
    )
    rows = np.any([term.rows for term in terms], axis=0)
    joint = create_statistic(value, rows, weights, influences, severities)
    # Quadrature alone is too narrow for the skewed margins of a few clusters.
    correlation = 1 / cluster_count
    # Terms that share clusters share the unobserved one too, so its margin must count only once.
    terms_per_cluster = np.square(term_weights.sum(axis=0)).sum() / np.square(term_weights).sum()

    def average_margins(margins: NDArray[np.float64]) -> float:
        square = (1 - correlation) * np.square(margins).sum() + correlation * margins.sum() ** 2
        return max(math.sqrt(square / terms_per_cluster), float(margins.max())) / len(terms)

    low = min(joint.estimate.low, value - average_margins(values - lows))
    high = max(joint.estimate.high, value + average_margins(highs - values))
    return replace(joint, estimate=replace(joint.estimate, low=max(low, 0), high=min(high, 1)))


def estimate_difference(
    minuend: Statistic | None, subtrahend: Statistic | None, limit: float = 1
) -> Estimate | None:
    """Subtract two scores on the same clusters, or return None if either is undefined.

    Their margins add in quadrature, with a term for their covariance: Zou and Donner's method of
    variance estimates recovery (MOVER). The bounds are clipped to `-limit` and `limit`.
    """
    if not (minuend and subtrahend):
        return None
    first, second = minuend.estimate, subtrahend.estimate
    covariance = float((minuend.influences * subtrahend.influences).sum())

    def add_margins(left: float, right: float) -> float:
        # The limit keeps the implied correlation at most 1.
        cross_term = min(_NORMAL_QUANTILE**2 * covariance, left * right)
        return math.sqrt(max(left**2 + right**2 - 2 * cross_term, 0))

    value = first.value - second.value
    low = value - add_margins(first.value - first.low, second.high - second.value)
    high = value + add_margins(first.high - first.value, second.value - second.low)
    row_count = int((minuend.rows | subtrahend.rows).sum())
    return Estimate(value, max(low, -limit), min(high, limit), row_count)


def _estimate_severity(error_rates: NDArray[np.float64], effective_cluster_count: float) -> float:
    """Return the unobserved cluster's effect on a mean of scores, relative to the worst case.

    Its error rate is the mean of `error_rates` and of one entirely wrong cluster, each weighted by
    its square. That is 1 if there are no errors, and falls as partly wrong clusters are observed.
    As it falls, the cluster shrinks from the size-weighted mean size to the root mean square size.
    """
    error_rate = float(((error_rates**3).sum() + 1) / ((error_rates**2).sum() + 1))
    size_ratio = math.sqrt(effective_cluster_count / len(error_rates))
    return error_rate * math.pow(size_ratio, 1 - error_rate)


def _compute_lower_bound(
    value: float, variance: float, cluster_count: float, severity: float
) -> tuple[float, float]:
    """Return the lower bound of `value`, and the effective sample size with the added cluster."""
    if value <= 0:
        return 0.0, math.inf
    added_weight = 1 / (cluster_count + 1)
    shift = added_weight * severity * value
    mean = value - shift
    mean_variance = (1 - added_weight) ** 2 * (variance + shift**2 * (1 + 1 / cluster_count))
    size = mean * (1 - mean) / mean_variance
    return _compute_beta_quantile(mean * size, (1 - mean) * size), size


def _compute_beta_quantile(successes: float, failures: float) -> float:
    """Return the lower tail's quantile of the distribution Beta(`successes`, `failures`)."""
    from scipy.special import betaincinv  # scipy.stats takes four times as long to import.

    return float(betaincinv(successes, failures, TAIL_PROBABILITY)) if successes > 0 else 0.0
