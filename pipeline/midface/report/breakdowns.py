"""Break an attribute's results down: by class, by value, and into its worst errors."""

from dataclasses import dataclass

import numpy as np

from midface.probes.categorical_intervals import CategoricalOutcomes
from midface.probes.intervals import Estimate, get_estimate
from midface.probes.regression_intervals import RegressionOutcomes
from midface.report.evaluation import AttributeOutcomes, ModelEvaluation

_MAX_BIN_COUNT = 8
_MIN_BIN_SIZE = 10  # rows


@dataclass(frozen=True)
class ClassResult:
    """The rows that have one label.

    Attributes:
        name: The class.
        is_unseen: Whether the model lacks the class.
        decision_counts: By predicted class, the number of these rows.
        recall: The fraction of these rows that are predicted as the class.
        precision: The fraction of the class's predictions that are correct.
    """

    name: str
    is_unseen: bool
    decision_counts: dict[str, int]
    recall: Estimate | None
    precision: Estimate | None


@dataclass(frozen=True)
class ValueBin:
    """The rows whose label is from `low` to `high`, both included."""

    low: float
    high: float
    mae: Estimate | None
    baseline_mae: Estimate | None
    bias: Estimate | None

    @property
    def label(self) -> str:
        """The range as text."""
        low, high = (f"{float(f'{value:.4g}'):,g}" for value in (self.low, self.high))
        return (low if low == high else f"{low} to {high}").replace("-", "\N{MINUS SIGN}")


@dataclass(frozen=True)
class WorstError:
    """A face, as `(image_id, face_index)`, whose prediction disagrees with its label."""

    face: tuple[str, int]
    description: str


def break_down_by_class(outcomes: CategoricalOutcomes) -> list[ClassResult]:
    """Return each class's row of the confusion matrix, with its recall and precision."""
    results = []
    confusions, unseen_classes = outcomes.count_confusions(), set(outcomes.unseen_classes)
    for index, name in enumerate(outcomes.classes):
        recall, precision = (
            get_estimate(outcomes.select_rows(classes == index).compute_metric("accuracy"))
            for classes in (outcomes.labels, outcomes.decisions)
        )
        counts = dict(zip(outcomes.classes, confusions[index].tolist(), strict=False))
        results.append(ClassResult(name, name in unseen_classes, counts, recall, precision))
    return results


def break_down_by_value(outcomes: RegressionOutcomes) -> list[ValueBin]:
    """Return the errors in ranges of the label that have about equal numbers of rows."""
    scored_labels = outcomes.labels[outcomes.is_scored]
    if not len(scored_labels):
        return []
    bin_count = min(max(len(scored_labels) // _MIN_BIN_SIZE, 1), _MAX_BIN_COUNT)
    edges = np.unique(scored_labels)
    if len(edges) > bin_count:
        edges = np.quantile(scored_labels, np.arange(1, bin_count) / bin_count)
    indices = np.searchsorted(edges, outcomes.labels)
    bins = []
    for index in np.unique(indices[outcomes.is_scored]):
        rows = outcomes.select_rows(indices == index)
        labels = rows.labels[rows.is_scored]
        bins.append(
            ValueBin(
                low=float(labels.min()),
                high=float(labels.max()),
                mae=get_estimate(rows.compute_metric("mae")),
                baseline_mae=get_estimate(rows.compute_metric("baseline_mae")),
                bias=get_estimate(rows.compute_metric("bias")),
            )
        )
    return bins


def find_worst_errors(evaluation: ModelEvaluation, max_count: int) -> dict[str, list[WorstError]]:
    """Return up to `max_count` errors of each attribute, the most confident or largest first."""
    faces = evaluation.labels.select("image_id", "face_index")
    errors = {}
    for name, outcomes in evaluation.all_outcomes.items():
        if isinstance(outcomes, RegressionOutcomes):
            severities = np.abs(outcomes.predictions - outcomes.labels)
            is_wrong = severities > 0
        elif isinstance(outcomes, CategoricalOutcomes):
            severities, is_wrong = outcomes.confidences, ~outcomes.is_correct
        else:
            severities = np.abs(outcomes.probabilities - outcomes.is_positive)
            is_wrong = ~outcomes.is_correct
        rows = np.flatnonzero(outcomes.is_scored & outcomes.has_face & is_wrong)
        errors[name] = [
            WorstError(faces.row(row), _describe_error(outcomes, row))
            for row in rows[np.argsort(-severities[rows])][:max_count].tolist()
        ]
    return errors


def _describe_error(outcomes: AttributeOutcomes, row: int) -> str:
    if isinstance(outcomes, RegressionOutcomes):
        return f"Label {outcomes.labels[row]:.4g}, predicted {outcomes.predictions[row]:.4g}"
    if isinstance(outcomes, CategoricalOutcomes):
        label, decision = outcomes.labels[row], outcomes.decisions[row]
        return (
            f"Label {outcomes.classes[label]}, predicted {outcomes.classes[decision]}, "
            f"p = {outcomes.probabilities[row, decision]:.3f}"
        )
    label = "yes" if outcomes.is_positive[row] else "no"
    return f"Label {label}, p = {outcomes.probabilities[row]:.3f}"
