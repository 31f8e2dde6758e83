"""Compute classification metrics with their confidence intervals, on clustered rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from midface.probes.intervals import (
    Clusters,
    Estimate,
    Mask,
    Statistic,
    average_statistics,
    compute_proportion,
    create_statistic,
    estimate_difference,
)
from midface.probes.metrics import CALIBRATION_BIN_COUNT, Objective, assign_calibration_bins

Metric = Objective | Literal["recall", "auc", "majority_accuracy", "calibration_error"]


@dataclass(frozen=True, eq=False)
class ClassifierOutcomes(ABC):
    """A binary or categorical attribute's results. Every array has shape `(row_count,)`.

    Attributes:
        clusters: The cluster of each row.
        is_scored: The rows that count.
        is_correct: Whether each decision equals the label.
        has_face: The rows whose decision is a probe's output, and not the majority guess.
    """

    clusters: Clusters
    is_scored: Mask
    is_correct: Mask
    has_face: Mask

    @property
    @abstractmethod
    def is_majority_correct(self) -> Mask:
        """Whether each row's label is the majority guess."""

    @abstractmethod
    def compute_metric(self, metric: Metric) -> Statistic | None:
        """Return `metric`, or None if it is undefined for the scored rows."""

    @abstractmethod
    def with_best_constant(self) -> Self:
        """Return these outcomes, with the most common scored label as the majority guess."""

    def select_rows(self, mask: Mask) -> Self:
        """Return these outcomes, with only the rows of `mask` scored."""
        return replace(self, is_scored=self.is_scored & mask)

    def _compute_proportion(self, values: Mask | NDArray[np.float64]) -> Statistic | None:
        return compute_proportion(self.clusters, values, self.is_scored)


@dataclass(frozen=True, eq=False)
class Outcomes(ClassifierOutcomes):
    """A binary attribute's labels and predictions.

    Attributes:
        is_positive: The labels.
        probabilities: The predicted probabilities.
        majority_guess: The more common label in the train split.
    """

    is_positive: Mask
    probabilities: NDArray[np.floating]
    majority_guess: bool

    @property
    def is_majority_correct(self) -> Mask:
        return self.is_positive if self.majority_guess else ~self.is_positive

    def with_best_constant(self) -> Self:
        positive_count = (self.is_positive & self.is_scored).sum()
        return replace(self, majority_guess=bool(2 * positive_count >= self.is_scored.sum()))

    def compute_metric(self, metric: Metric) -> Statistic | None:
        match metric:
            case "accuracy":
                return self._compute_proportion(self.is_correct)
            case "majority_accuracy":
                return self._compute_proportion(self.is_majority_correct)
            case "recall":
                return self.select_rows(self.is_positive).compute_metric("accuracy")
            case "balanced_accuracy":
                return _compute_balanced_accuracy([self])
            case "f1":
                return self._compute_f1()
            case "auc":
                return self._compute_auc()
            case "calibration_error":
                return self.select_rows(self.has_face)._compute_calibration_error()

    def _compute_f1(self) -> Statistic | None:
        """F1 is 2J / (1 + J), where J is the accuracy on the rows that are not true negatives."""
        jaccard = self.select_rows(self.is_positive | ~self.is_correct).compute_metric("accuracy")
        if not jaccard:
            return None
        index = jaccard.estimate
        value, low, high = (2 * x / (1 + x) for x in (index.value, index.low, index.high))
        return replace(
            jaccard,
            estimate=Estimate(value, low, high, int(self.is_scored.sum())),
            rows=self.is_scored,
            influences=jaccard.influences * 2 / (1 + index.value) ** 2,
        )

    def _compute_auc(self) -> Statistic | None:
        """Each class's mean placement value is the AUC, and their influences add (DeLong)."""
        terms = []
        for is_in_class, sign in ((self.is_positive, 1), (~self.is_positive, -1)):
            scores = sign * self.probabilities
            others = np.sort(scores[self.is_scored & ~is_in_class])
            ranks = np.searchsorted(others, scores) + np.searchsorted(others, scores, "right")
            placements = ranks / max(2 * len(others), 1)
            terms.append(self.select_rows(is_in_class)._compute_proportion(placements))
        positives, negatives = terms
        if not (positives and negatives):
            return None
        # The unobserved cluster has most effect in the class with fewer clusters.
        weights = max(positives.weights, negatives.weights, key=lambda w: np.square(w).sum())
        influences = positives.influences + negatives.influences
        return create_statistic(positives.estimate.value, self.is_scored, weights, influences)

    def _compute_calibration_error(self) -> Statistic | None:
        """It is the mean residual, where each takes the sign of its bin's sum."""
        bins = assign_calibration_bins(self.probabilities)
        residuals = (self.probabilities.astype(np.float64) - self.is_positive) * self.is_scored
        signs = np.sign(np.bincount(bins, residuals))
        if not (statistic := self._compute_proportion(signs[bins] * residuals)):
            return None
        # Noise adds up to one standard error to each bin's absolute residual, in expectation.
        shape = (len(statistic.weights), CALIBRATION_BIN_COUNT)
        cells = np.ravel_multi_index((self.clusters, bins), shape)
        cell_sums = np.bincount(cells, residuals, shape[0] * shape[1]).reshape(shape)
        estimate = statistic.estimate
        max_bias = float(np.linalg.norm(cell_sums, axis=0).sum()) / estimate.count
        return replace(statistic, estimate=replace(estimate, low=max(estimate.low - max_bias, 0)))


def compute_mean_metric(
    attributes: Sequence[ClassifierOutcomes], metric: Metric
) -> Statistic | None:
    """Return the mean of `metric` over the `attributes` for which it is defined, if any."""
    binary_attributes = [outcomes for outcomes in attributes if isinstance(outcomes, Outcomes)]
    if metric == "balanced_accuracy" and len(binary_attributes) == len(attributes):
        return _compute_balanced_accuracy(binary_attributes)
    terms = [term for outcomes in attributes if (term := outcomes.compute_metric(metric))]
    mean = average_statistics(terms)
    if mean and metric == "calibration_error":  # Its bias does not shrink in a mean.
        low = min(mean.estimate.low, fmean(term.estimate.low for term in terms))
        return replace(mean, estimate=replace(mean.estimate, low=low))
    return mean


def estimate_gain(
    attributes: Sequence[ClassifierOutcomes], baselines: Sequence[Mask]
) -> Estimate | None:
    """Return the mean accuracy of `attributes` minus that of a baseline on the same rows.

    Only rows where the two disagree matter, so it is the fraction won minus the fraction lost.

    Args:
        attributes: The outcomes of each attribute.
        baselines: For each attribute, whether the baseline is correct on each row.
    """
    wins, losses = [], []
    for outcomes, baseline in zip(attributes, baselines, strict=True):
        clusters, is_correct = outcomes.clusters, outcomes.is_correct
        wins.append(compute_proportion(clusters, is_correct & ~baseline, outcomes.is_scored))
        losses.append(compute_proportion(clusters, baseline & ~is_correct, outcomes.is_scored))
    return estimate_difference(average_statistics(wins), average_statistics(losses))


def _compute_balanced_accuracy(attributes: Sequence[Outcomes]) -> Statistic | None:
    """Average the mean recall and the mean specificity of the `attributes` that have both."""
    recalls, specificities = [], []
    for outcomes in attributes:
        recall = outcomes.compute_metric("recall")
        specificity = outcomes.select_rows(~outcomes.is_positive).compute_metric("accuracy")
        if recall and specificity:
            recalls.append(recall)
            specificities.append(specificity)
    return average_statistics(map(average_statistics, (recalls, specificities)))
