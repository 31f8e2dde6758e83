import numpy as np
import pytest

from midface.probes.attribute_labels import BinaryLabels
from midface.probes.validation import (
    UnfittableError,
    check_binary_labels,
    select_numeric_folds,
    select_validation_folds,
)
from tests.probes.arrays import NO_LABELS, encode_labels

TRAIN_LABELS = encode_labels(np.arange(50_000) % 3 == 0)
FOLDS = np.arange(50_000) % 5


def test_no_fold_is_held_out_if_val_has_both_classes():
    assert select_validation_folds(TRAIN_LABELS, FOLDS, TRAIN_LABELS[:100]) == ()


def test_one_large_fold_is_held_out_if_val_lacks_a_class():
    assert select_validation_folds(TRAIN_LABELS, FOLDS, encode_labels([False] * 100)) == (0,)


def test_every_fold_of_a_small_train_split_is_held_out():
    assert select_validation_folds(TRAIN_LABELS[:500], FOLDS[:500], NO_LABELS) == (0, 1, 2, 3, 4)


@pytest.mark.parametrize(
    ("positive_rows", "expected_reason"),
    [([], "one class"), ([0, 1], "too few examples"), (range(0, 50, 5), "too few people")],
)
def test_attribute_that_cannot_be_validated_has_a_skip_reason(positive_rows, expected_reason):
    labels = encode_labels(np.isin(np.arange(50), positive_rows))
    attribute = BinaryLabels(labels, NO_LABELS, (0, 1, 2, 3, 4), 0.1)
    with pytest.raises(UnfittableError, match=expected_reason):
        check_binary_labels(attribute, FOLDS[:50], 5)


@pytest.mark.parametrize(
    ("values", "folds", "expected_reason"),
    [
        (np.full(20, np.nan), np.arange(20) % 5, "no labelled"),
        (np.arange(9.0), np.arange(9) % 5, "9 labelled training faces; it needs 10"),
        (np.full(20, 3.5), np.arange(20) % 5, "all 20 training faces have 3.5"),
        (np.arange(20.0), np.zeros(20), "single validation fold"),
    ],
)
def test_unfittable_numeric_attribute_gives_a_reason(values, folds, expected_reason):
    with pytest.raises(UnfittableError, match=expected_reason):
        select_numeric_folds(values, folds, np.zeros(0), 5)
