"""Select an attribute's validation rows, and check that it has enough examples to be fitted."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from midface.probes.attribute_labels import BinaryLabels, Labels, Values
from midface.probes.class_metrics import ClassIndices

FOLD_COUNT = 5
MAX_CLASS_COUNT = 100  # Each class adds an SVM to every trial, and a field to every prediction.
_TARGET_HELD_OUT_ROWS = 5_000
_TARGET_HELD_OUT_ROWS_PER_CLASS = 200
# A categorical probe stores a held-out score for each row and class.
_SUFFICIENT_CATEGORICAL_HELD_OUT_ROWS = 20_000
_MIN_VAL_ROWS_PER_CLASS = 5
_MIN_NUMERIC_VAL_ROWS = 2 * _MIN_VAL_ROWS_PER_CLASS
_NO_LABELS_REASON = "no labelled training faces"


class UnfittableError(Exception):
    """No probe can be fitted for an attribute. The message is the reason in the manifest."""


def select_validation_folds(train: Labels, folds: NDArray[np.int8], val: Labels) -> tuple[int, ...]:
    """Select the train folds that an attribute is cross-validated on.

    Args:
        train: The labels of the train rows.
        folds: The fold of each train row.
        val: The labels of the val rows.

    Returns:
        No fold if `val` has at least 5 rows of each class. Otherwise the first folds that add up to
        5,000 labelled rows and 200 of each class, which gives a stable estimate, or else all folds.
    """
    if _count_minority_class(val) >= _MIN_VAL_ROWS_PER_CLASS:
        return ()
    return _select_first_folds(
        folds,
        train != 0,
        lambda mask: _count_minority_class(train[mask]) >= _TARGET_HELD_OUT_ROWS_PER_CLASS,
    )


def check_binary_labels(
    attribute: BinaryLabels, folds: NDArray[np.int8], min_examples: int
) -> None:
    """Check that a probe can be fitted and validated for a binary attribute.

    Args:
        attribute: The attribute's labels.
        folds: The fold of each train row.
        min_examples: The minimum number of train rows in each class.

    Raises:
        UnfittableError: It cannot.
    """
    positive_count = int((attribute.train > 0).sum())
    negative_count = int((attribute.train < 0).sum())
    counts = f"{positive_count} training faces with it, {negative_count} without"
    if not positive_count and not negative_count:
        raise UnfittableError(_NO_LABELS_REASON)
    if not positive_count or not negative_count:
        raise UnfittableError(f"one class only: {counts}")
    if min(positive_count, negative_count) < min_examples:
        raise UnfittableError(f"too few examples: {counts}; each needs {min_examples}")
    for fold in attribute.validation_folds:
        if _count_minority_class(attribute.train[folds != fold]) == 0:
            raise UnfittableError(
                f"too few people: {counts}, and one class lies in a single validation fold"
            )


def select_classes_and_folds(
    train: ClassIndices, folds: NDArray[np.int8], val: ClassIndices, min_examples: int
) -> tuple[list[int], tuple[int, ...]]:
    """Select the classes that a categorical attribute's probes predict, and its validation folds.

    A class needs `min_examples` train rows, and under cross-validation rows in two folds. The folds
    follow the rule of `select_validation_folds`, except that 20,000 rows always suffice.

    Args:
        train: The class of each train row.
        folds: The fold of each train row.
        val: The class of each val row, with the same indices.
        min_examples: The minimum number of train rows in a class.

    Returns:
        The indices of the classes, and the folds.

    Raises:
        UnfittableError: Fewer than 2 classes qualify, or more than `MAX_CLASS_COUNT`.
    """
    train_counts = np.bincount(train[train >= 0])
    if not train_counts.any():
        raise UnfittableError(_NO_LABELS_REASON)
    classes = np.flatnonzero(train_counts >= min_examples)
    if len(classes) > MAX_CLASS_COUNT:
        raise UnfittableError(
            f"too many classes: {len(classes):,} have at least {min_examples} training faces, and "
            f"the limit is {MAX_CLASS_COUNT}; merge classes, or declare a number as numeric"
        )
    if len(classes) < 2:
        raise UnfittableError(
            f"too few examples: {len(classes)} of {np.count_nonzero(train_counts):,} classes have "
            f"at least {min_examples} training faces, and two are needed"
        )

    def count_smallest_class(labels: ClassIndices) -> int:
        return int(np.bincount(labels[labels >= 0], minlength=len(train_counts))[classes].min())

    if count_smallest_class(val) >= _MIN_VAL_ROWS_PER_CLASS:
        return classes.tolist(), ()
    classes = np.array([index for index in classes if np.ptp(folds[train == index])])
    if len(classes) < 2:
        raise UnfittableError("too few people: two classes must each be in two validation folds")
    return classes.tolist(), _select_first_folds(
        folds,
        np.isin(train, classes),
        lambda mask: (
            int(mask.sum()) >= _SUFFICIENT_CATEGORICAL_HELD_OUT_ROWS
            or count_smallest_class(train[mask]) >= _TARGET_HELD_OUT_ROWS_PER_CLASS
        ),
    )


def select_numeric_folds(
    train: Values, folds: NDArray[np.int8], val: Values, min_examples: int
) -> tuple[int, ...]:
    """Select the train folds that a numeric attribute is cross-validated on.

    Args:
        train: The labels of the train rows.
        folds: The fold of each train row.
        val: The labels of the val rows.
        min_examples: Half the minimum number of labelled train rows.

    Returns:
        No fold if `val` has 10 labelled rows. Otherwise the first folds that add up to 5,000
        labelled rows, or else all folds.

    Raises:
        UnfittableError: The train rows are too few, or have one value.
    """
    is_labelled = ~np.isnan(train)
    values = train[is_labelled]
    if not len(values):
        raise UnfittableError(_NO_LABELS_REASON)
    if len(values) < 2 * min_examples:
        raise UnfittableError(
            f"too few examples: {len(values)} labelled training faces; it needs {2 * min_examples}"
        )
    if values.min() == values.max():
        raise UnfittableError(
            f"one value only: all {len(values)} training faces have {values[0]:g}"
        )
    if np.count_nonzero(~np.isnan(val)) >= _MIN_NUMERIC_VAL_ROWS:
        return ()
    if not np.ptp(folds[is_labelled]):
        raise UnfittableError("too few people: all training faces lie in a single validation fold")
    return _select_first_folds(folds, is_labelled, lambda _: True)


def _select_first_folds(
    folds: NDArray[np.int8],
    is_labelled: NDArray[np.bool_],
    covers_classes: Callable[[NDArray[np.bool_]], bool],
) -> tuple[int, ...]:
    """Return the first folds whose labelled rows are enough, and satisfy `covers_classes`."""
    selected_folds: list[int] = []
    for fold in np.unique(folds[is_labelled]).tolist():
        selected_folds.append(fold)
        is_held_out = is_labelled & np.isin(folds, selected_folds)
        if is_held_out.sum() >= _TARGET_HELD_OUT_ROWS and covers_classes(is_held_out):
            break
    return tuple(selected_folds)


def _count_minority_class(labels: Labels) -> int:
    return int(min((labels > 0).sum(), (labels < 0).sum()))
