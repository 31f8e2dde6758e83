"""Compute a categorical attribute's metrics with their confidence intervals, on clustered rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from midface.probes.intervals import Mask, Statistic, average_statistics
from midface.probes.metric_intervals import ClassifierOutcomes, Metric, Outcomes


@dataclass(frozen=True, eq=False)
class CategoricalOutcomes(ClassifierOutcomes):
    """A categorical attribute's labels and predictions. A class is an index into `classes`.

    Attributes:
        classes: The model's classes, and then those that only the labels have.
        labels: Each row's class. It is arbitrary for a row that is not scored.
        decisions: Each row's predicted class.
        probabilities: `(row_count, model_class_count)`.
        majority_guess: The most common class in the train split.
    """

    classes: list[str]
    labels: NDArray[np.intp]
    decisions: NDArray[np.intp]
    probabilities: NDArray[np.float32]
    majority_guess: int

    @property
    def is_majority_correct(self) -> Mask:
        return np.equal(self.labels, self.majority_guess)

    @property
    def model_classes(self) -> list[str]:
        """The classes that the model can predict."""
        return self.classes[: self.probabilities.shape[1]]

    @property
    def unseen_classes(self) -> list[str]:
        """The classes that the model cannot predict. Each of their rows is an error."""
        return self.classes[self.probabilities.shape[1] :]

    @property
    def confidences(self) -> NDArray[np.float32]:
        """The probability of each row's predicted class."""
        return self.probabilities[np.arange(len(self.decisions)), self.decisions]

    def with_best_constant(self) -> Self:
        return replace(
            self, majority_guess=int(np.bincount(self.labels[self.is_scored], minlength=1).argmax())
        )

    def compute_metric(self, metric: Metric) -> Statistic | None:
        """Return `metric`, or None if it is undefined for the scored rows.

        Recall, F1 and AUC are means over the classes, each against the rest, as in
        `compute_class_scores`. The calibration error is that of the predicted class's probability.
        """
        match metric:
            case "accuracy":
                return self._compute_proportion(self.is_correct)
            case "majority_accuracy":
                return self._compute_proportion(self.is_majority_correct)
            case "calibration_error":
                outcomes = self._create_binary(self.is_correct, self.has_face, self.confidences)
                return outcomes.compute_metric(metric)
            case "balanced_accuracy":
                return self.compute_metric("recall")
            case "recall" | "f1" | "auc":
                class_count = self.probabilities.shape[1] if metric == "auc" else len(self.classes)
                return average_statistics(
                    self.select_class(index).compute_metric(metric) for index in range(class_count)
                )

    def select_class(self, index: int) -> Outcomes:
        """Return the binary outcomes of the class `index` against the rest."""
        if index < self.probabilities.shape[1]:
            probabilities = self.probabilities[:, index]
        else:
            probabilities = np.zeros(len(self.labels), np.float32)
        return self._create_binary(self.labels == index, self.decisions == index, probabilities)

    def count_confusions(self) -> NDArray[np.intp]:
        """Return the `(class_count, model_class_count)` row counts, by label and decision."""
        shape = (len(self.classes), self.probabilities.shape[1])
        cells = (self.labels * shape[1] + self.decisions)[self.is_scored]
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    def _create_binary(
        self, is_positive: Mask, decisions: Mask, probabilities: NDArray[np.float32]
    ) -> Outcomes:
        return Outcomes(
            clusters=self.clusters,
            is_scored=self.is_scored,
            is_correct=is_positive == decisions,
            has_face=self.has_face,
            is_positive=is_positive,
            probabilities=probabilities,
            majority_guess=False,
        )
