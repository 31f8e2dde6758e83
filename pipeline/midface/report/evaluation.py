"""Hold one model's labels and predictions, and estimate its scores with their intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from midface.probes.categorical_intervals import CategoricalOutcomes
from midface.probes.intervals import Estimate, Mask, get_estimate
from midface.probes.metric_intervals import Metric, Outcomes, compute_mean_metric, estimate_gain
from midface.probes.regression_intervals import ErrorMetric, RegressionOutcomes

AttributeOutcomes = Outcomes | CategoricalOutcomes | RegressionOutcomes


@dataclass(frozen=True, eq=False)
class ModelEvaluation:
    """One model's predictions on labelled faces.

    Attributes:
        labels: `image_id`, `face_index` and a column for each label. Every array has this order.
        outcomes: By binary or categorical attribute, its labels and predictions.
        numeric_outcomes: The same by numeric attribute.
    """

    labels: pl.DataFrame
    outcomes: dict[str, Outcomes | CategoricalOutcomes]
    numeric_outcomes: dict[str, RegressionOutcomes]

    @property
    def all_outcomes(self) -> dict[str, AttributeOutcomes]:
        """The outcomes of every attribute, with the numeric ones last."""
        return {**self.outcomes, **self.numeric_outcomes}

    @property
    def categorical_outcomes(self) -> dict[str, CategoricalOutcomes]:
        """The outcomes of the categorical attributes."""
        return {
            name: outcomes
            for name, outcomes in self.outcomes.items()
            if isinstance(outcomes, CategoricalOutcomes)
        }

    def select_rows(self, mask: Mask) -> Self:
        """Return the evaluation of a subset. `mask` is over the rows of `labels`."""
        return replace(
            self,
            outcomes={name: value.select_rows(mask) for name, value in self.outcomes.items()},
            numeric_outcomes={
                name: value.select_rows(mask) for name, value in self.numeric_outcomes.items()
            },
        )

    def with_best_constants(self) -> Self:
        """Return the evaluation whose baselines are the best constants for these labels."""
        return replace(
            self,
            outcomes={name: value.with_best_constant() for name, value in self.outcomes.items()},
            numeric_outcomes={
                name: value.with_best_constant() for name, value in self.numeric_outcomes.items()
            },
        )

    def count_clusters(self) -> int:
        """Return the number of clusters that have a scored row."""
        attributes = list(self.all_outcomes.values())
        is_scored = np.any([outcomes.is_scored for outcomes in attributes], axis=0)
        return int(np.count_nonzero(np.bincount(attributes[0].clusters[is_scored])))

    def estimate_score(
        self, metric: Metric, attributes: Iterable[str] | None = None
    ) -> Estimate | None:
        """Return the mean of `metric` over `attributes`, or None if it is undefined.

        The default is every binary and categorical attribute.
        """
        names = self.outcomes if attributes is None else attributes
        return get_estimate(compute_mean_metric([self.outcomes[name] for name in names], metric))

    def estimate_error(self, metric: ErrorMetric, attribute: str) -> Estimate | None:
        """Return `metric` of the numeric `attribute`, or None if it is undefined."""
        return get_estimate(self.numeric_outcomes[attribute].compute_metric(metric))

    def estimate_gain(self, baseline: "ModelEvaluation") -> Estimate | None:
        """Return the mean accuracy minus that of `baseline`, on the same rows."""
        baselines = [baseline.outcomes[name].is_correct for name in self.outcomes]
        return estimate_gain(list(self.outcomes.values()), baselines)

    def estimate_gain_over_baseline(self, attribute: str) -> Estimate | None:
        """Return the accuracy that `attribute` gains on its baseline, or the error it saves."""
        if attribute in self.numeric_outcomes:
            return self.estimate_error("gain", attribute)
        outcomes = self.outcomes[attribute]
        return estimate_gain([outcomes], [outcomes.is_majority_correct])
