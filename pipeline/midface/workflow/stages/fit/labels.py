"""Collect a dataset's labelled rows, and decide which attributes can be fitted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from midface.annotations.cells import encode_signs
from midface.annotations.splits import assign_folds
from midface.io.locations import Location
from midface.models.model import PROBABILITIES_SUFFIX
from midface.probes.attribute_labels import (
    AttributeLabels,
    BinaryLabels,
    CategoricalLabels,
    LabelArray,
    NumericLabels,
)
from midface.probes.class_metrics import ClassIndices
from midface.probes.validation import (
    UnfittableError,
    check_binary_labels,
    select_classes_and_folds,
    select_numeric_folds,
    select_validation_folds,
)
from midface.store.parts import PartMetadata
from midface.workflow.stages.catalog.catalog import Catalog
from midface.workflow.stages.fit.examples import Examples
from midface.workflow.stages.stored_faces import list_missing_faces


class _Columns(NamedTuple):
    """One attribute's labels. `all_train` includes the rows that have no usable face."""

    all_train: pl.Series
    train: pl.Series
    val: pl.Series
    test: pl.Series


def collect_examples(
    store: Location, catalog: Catalog, faces_parts: Sequence[PartMetadata], min_examples: int
) -> Examples:
    """Return the labelled rows of `catalog`.

    A face that `faces_parts` show to be missing leaves the train and val splits. It stays in
    the test split, where it is scored. An attribute needs `min_examples` of each class.
    """
    labelled = catalog.labelled_faces
    missing_keys = list_missing_faces(store, faces_parts, labelled)
    usable = labelled.filter(~pl.col("face_key").is_in(missing_keys))
    rows = {
        "train": usable.filter(split="train"),
        "val": usable.filter(split="val"),
        "test": labelled.filter(split="test"),
    }
    kinds = catalog.dataset.attribute_kinds
    folds = assign_folds(rows["train"]["group"]).to_numpy()
    frames = (labelled.filter(split="train"), *rows.values())
    # The fields are renamed, since Polars would read some attribute names as patterns.
    field_names = [str(index) for index in range(len(kinds))]
    tables = (frame["labels"].struct.rename_fields(field_names).struct.unnest() for frame in frames)
    all_columns = map(_Columns, *tables)
    labels, test_labels, skip_reasons = {}, {}, {}
    for (name, kind), columns in zip(kinds.items(), all_columns, strict=True):
        if kind == "categorical" and (column_name := name + PROBABILITIES_SUFFIX) in kinds:
            skip_reasons[name] = f"its predictions need the column {column_name!r}; rename that one"
            continue
        try:
            labels[name], test_labels[name] = _ENCODERS[kind](columns, folds, min_examples)
        except UnfittableError as error:
            skip_reasons[name] = str(error)
    face_keys = {split: frame["face_key"].to_list() for split, frame in rows.items()}
    return Examples(face_keys, folds, labels, test_labels, skip_reasons)


def _encode_binary(
    columns: _Columns, folds: NDArray[np.int8], min_examples: int
) -> tuple[AttributeLabels, LabelArray]:
    all_train, train, val, test = map(encode_signs, columns)
    prior = float((all_train > 0).sum() / max(1, int(np.count_nonzero(all_train))))
    labels = BinaryLabels(train, val, select_validation_folds(train, folds, val), prior)
    check_binary_labels(labels, folds, min_examples)
    return labels, test


def _encode_categorical(
    columns: _Columns, folds: NDArray[np.int8], min_examples: int
) -> tuple[AttributeLabels, LabelArray]:
    names = pl.concat([columns.all_train, columns.val]).drop_nulls().unique().sort().to_list()
    indices, validation_folds = select_classes_and_folds(
        _encode_classes(columns.train, names),
        folds,
        _encode_classes(columns.val, names),
        min_examples,
    )
    classes = [names[index] for index in indices]
    all_train, train, val, test = (_encode_classes(column, classes) for column in columns)
    counts = np.bincount(all_train[all_train >= 0])[: len(classes)]
    priors, omitted_classes = (counts / counts.sum()).tolist(), sorted({*names} - {*classes})
    return CategoricalLabels(train, val, validation_folds, classes, priors, omitted_classes), test


def _encode_numeric(
    columns: _Columns, folds: NDArray[np.int8], min_examples: int
) -> tuple[AttributeLabels, LabelArray]:
    all_train, train, val, test = (column.fill_null(np.nan).to_numpy() for column in columns)
    validation_folds = select_numeric_folds(train, folds, val, min_examples)
    values = all_train[~np.isnan(all_train)].astype(np.float64)
    mean, std = float(values.mean()), float(values.std())
    return NumericLabels(train, val, validation_folds, mean, std), test


_ENCODERS = {
    "binary": _encode_binary,
    "categorical": _encode_categorical,
    "numeric": _encode_numeric,
}


def _encode_classes(labels: pl.Series, classes: list[str]) -> ClassIndices:
    """Return each label's index in `classes`, which are followed by the labels' other classes."""
    other_classes = sorted(set(labels.drop_nulls().unique()).difference(classes))
    indices = labels.cast(pl.Enum([*classes, *other_classes])).to_physical()
    return indices.cast(pl.Int32).fill_null(-1).to_numpy()
