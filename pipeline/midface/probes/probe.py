"""Define a fitted probe of each kind of attribute."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from midface.probes.attribute_kinds import AttributeKind
from midface.probes.class_metrics import ClassIndices
from midface.probes.linear_models import LogisticModel, RegressionModel, SoftmaxModel
from midface.probes.metrics import RegressionScores, Scores


@dataclass(frozen=True)
class FitDetails:
    """The fields of every kind of probe. A probe's field names are Parquet column names.

    Attributes:
        C: The inverse regularization strength.
        rows: The rows of the pooling grid that it reads: "all", "upper" or "lower".
        converged: Whether the final fit and every validation fold converged.
        steps: The solver's iteration count in the final fit.
        focus: Each grid cell's fraction of the score's variance, indexed by row and column.
    """

    C: float
    rows: str
    converged: bool
    steps: int
    focus: list[list[float]]

    def expand_weights(self, weights: NDArray[np.float32]) -> NDArray[np.float64]:
        """Expand the last axis of `weights` from `rows` to the layer's width, with zeros."""
        grid = len(self.focus), len(self.focus[0])
        width = compute_layer_width(weights.shape[-1], self.rows, grid[0])
        expanded = np.zeros((*weights.shape[:-1], width))
        expanded[..., create_column_mask(self.rows, grid, width)] = weights
        return expanded


@dataclass(frozen=True)
class BinaryProbe(FitDetails):
    """A calibrated linear SVM on the stored features, with standardization folded into its weights.

    Its score is `weights @ features + bias`, and its probability `sigmoid(slope * score + offset)`.

    Attributes:
        weights: One weight for each feature in `rows`.
        bias: The SVM's intercept.
        slope: The slope of Platt scaling.
        offset: The offset of Platt scaling, including `shift`.
        threshold: The minimum probability of a positive prediction.
        train: The metrics on the train rows.
        val: The metrics on the held-out rows.
        present: The held-out scores of the positive class.
        absent: The held-out scores of the negative class.
        shift: The prior correction that was added to the offset fitted on the held-out scores.
    """

    kind: ClassVar[AttributeKind] = "binary"
    weights: NDArray[np.float32]
    bias: float
    slope: float
    offset: float
    threshold: float
    train: Scores
    val: Scores
    present: NDArray[np.float32]
    absent: NDArray[np.float32]
    shift: float

    def to_linear_model(self, layer: Hashable) -> LogisticModel:
        """Fold the calibration into the weights, and key them by `layer`."""
        weights = (self.slope * self.expand_weights(self.weights)).astype(np.float32)
        return LogisticModel({layer: weights}, self.slope * self.bias + self.offset, self.threshold)


@dataclass(frozen=True)
class MulticlassProbe(FitDetails):
    """Calibrated one-vs-rest linear SVMs on the stored features.

    The scores are `weights @ features + bias`, and the probabilities
    `softmax(slope @ scores + offset)`.

    Attributes:
        classes: The class names, sorted.
        weights: `(class_count, width)`, for the features in `rows`.
        bias: Each SVM's intercept.
        slope: `(class_count, class_count)`, the calibration's matrix.
        offset: Each class's calibration offset.
        thresholds: The prediction is the class with the highest `probability / threshold`.
        priors: Each class's fraction of the train labels.
        train: The metrics on the train rows.
        val: The metrics on the held-out rows.
        held_out_scores: `(class_count, held_out_row_count)`.
        held_out_labels: `(held_out_row_count,)`.
    """

    kind: ClassVar[AttributeKind] = "categorical"
    classes: list[str]
    weights: NDArray[np.float32]
    bias: NDArray[np.float64]
    slope: NDArray[np.float64]
    offset: NDArray[np.float64]
    thresholds: list[float]
    priors: list[float]
    train: Scores
    val: Scores
    held_out_scores: NDArray[np.float32]
    held_out_labels: ClassIndices

    def to_linear_model(self, layer: Hashable) -> SoftmaxModel:
        """Fold the calibration into the weights, and key them by `layer`."""
        weights = (self.slope @ self.expand_weights(self.weights)).astype(np.float32)
        offset = (self.slope @ self.bias + self.offset).tolist()
        return SoftmaxModel({layer: weights}, offset, self.classes, self.thresholds, self.priors)


@dataclass(frozen=True)
class RidgeProbe(FitDetails):
    """A ridge regression on the stored features. It predicts `weights @ features + bias`.

    Attributes:
        weights: One weight for each feature in `rows`.
        bias: The intercept.
        mean: The mean of the train labels.
        train: The metrics on the train rows.
        val: The metrics on the held-out rows.
        held_out_scores: The predictions for the held-out rows.
        held_out_labels: Their labels.
    """

    kind: ClassVar[AttributeKind] = "numeric"
    weights: NDArray[np.float32]
    bias: float
    mean: float
    train: RegressionScores
    val: RegressionScores
    held_out_scores: NDArray[np.float32]
    held_out_labels: NDArray[np.float32]

    def to_linear_model(self, layer: Hashable) -> RegressionModel:
        """Key the weights by `layer`."""
        weights = self.expand_weights(self.weights).astype(np.float32)
        return RegressionModel({layer: weights}, self.bias, self.mean)


Probe = BinaryProbe | MulticlassProbe | RidgeProbe


def create_column_mask(rows: str, grid: Sequence[int], width: int) -> NDArray[np.bool_]:
    """Return the mask `(width,)` of the features in some rows of a pooling grid.

    Args:
        rows: "all", or "upper" or "lower" for that two thirds of the rows, rounded.
        grid: The grid's `(row_count, column_count)`.
        width: The layer's feature count, in (channel, row, column) order.
    """
    row_count, column_count = grid
    row_indices = np.arange(width) // column_count % row_count
    if rows == "lower":
        row_indices = row_count - 1 - row_indices
    return row_indices < _count_selected_rows(rows, row_count)


def compute_layer_width(probe_width: int, rows: str, row_count: int) -> int:
    """Return the width of a layer with `row_count` grid rows, from that of its `rows`."""
    return probe_width * row_count // _count_selected_rows(rows, row_count)


def _count_selected_rows(rows: str, row_count: int) -> int:
    return row_count if rows == "all" else round(2 * row_count / 3)
