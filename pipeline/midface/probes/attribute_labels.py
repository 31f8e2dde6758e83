"""Hold the labels that an attribute's probes are fitted on, for each kind of attribute."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from midface.probes.attribute_kinds import AttributeKind
from midface.probes.class_metrics import ClassIndices

Labels = NDArray[np.int8]  # 1 positive, -1 negative, 0 unlabelled
Values = NDArray[np.float32]  # NaN is unlabelled.


@dataclass(frozen=True)
class _SplitLabels[ScalarT: np.generic]:
    """The fields that all kinds share.

    Attributes:
        train: The labels of the train rows.
        val: The labels of the val rows.
        validation_folds: The train folds to cross-validate on. Empty if the val split is used.
    """

    train: NDArray[ScalarT]
    val: NDArray[ScalarT]
    validation_folds: tuple[int, ...]

    @property
    def output_count(self) -> int:
        """The number of weight vectors in a probe."""
        return 1

    @property
    def problem_count(self) -> int:
        """The number of SVMs or regressions for each C, including the validation folds."""
        return self.output_count * (1 + len(self.validation_folds))


@dataclass(frozen=True)
class BinaryLabels(_SplitLabels[np.int8]):
    """A binary attribute's `Labels`. `prior` is the fraction of positives in the train split."""

    kind: ClassVar[AttributeKind] = "binary"
    prior: float

    def create_targets(self, is_included: NDArray[np.bool_]) -> Labels:
        """Return the solver's targets `(1, train_row_count)`, with only the rows `is_included`."""
        return np.where(is_included, self.train, 0)[None]


@dataclass(frozen=True)
class CategoricalLabels(_SplitLabels[np.int32]):
    """A categorical attribute's `ClassIndices`.

    Attributes:
        classes: The classes to predict, sorted.
        priors: Their fractions of the train split, with a sum of 1.
        omitted_classes: The other classes of the train and val splits, sorted.
    """

    kind: ClassVar[AttributeKind] = "categorical"
    classes: list[str]
    priors: list[float]
    omitted_classes: list[str]

    @property
    def output_count(self) -> int:
        """The number of weight vectors in a probe."""
        return len(self.classes)

    def create_targets(self, is_included: NDArray[np.bool_]) -> Labels:
        """Return one-vs-rest targets `(class_count, train_row_count)` of the rows `is_included`."""
        is_positive = self.train == np.arange(len(self.classes))[:, None]
        signs = np.where(is_positive, np.int8(1), np.int8(-1))
        return np.where(is_included & (self.train >= 0), signs, 0)


@dataclass(frozen=True)
class NumericLabels(_SplitLabels[np.float32]):
    """A numeric attribute's `Values`. `mean` and `std` are those of the train split."""

    kind: ClassVar[AttributeKind] = "numeric"
    mean: float
    std: float

    def create_targets(self, is_included: NDArray[np.bool_]) -> Values:
        """Return standardized targets `(1, train_row_count)`, with only the rows `is_included`."""
        standardized = (self.train.astype(np.float64) - self.mean) / self.std
        return np.where(is_included, standardized, np.nan).astype(np.float32)[None]


AttributeLabels = BinaryLabels | CategoricalLabels | NumericLabels
LabelArray = Labels | ClassIndices | Values
