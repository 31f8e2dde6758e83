"""The Arrow schemas of a store's tables of images and faces, and conversions of feature tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from midface.models.model import PROBABILITIES_SUFFIX
from midface.probes.attribute_kinds import AttributeKind

_IMAGE_ID = ("image_id", pa.string())
_STATUS = ("status", pa.string())
_LABEL_TYPES: dict[AttributeKind, pa.DataType] = {
    "binary": pa.bool_(),
    "categorical": pa.string(),
    "numeric": pa.float32(),
}
# This field metadata distinguishes a numeric prediction from a probability.
_NUMERIC_METADATA = {b"midface.kind": b"numeric"}

Kinds = Mapping[str, AttributeKind]  # By attribute.
Classes = Mapping[str, Sequence[str]]  # By categorical attribute.

CATALOG = pa.schema(
    [_IMAGE_ID, ("shard", pa.int64()), ("split", pa.string()), ("person", pa.string())]
)

FORMER_SPLITS = pa.schema([_IMAGE_ID, ("split", pa.string())])

FACES = pa.schema(
    [
        _IMAGE_ID,
        _STATUS,
        ("box", pa.list_(pa.float32(), 4)),
        ("landmarks", pa.list_(pa.float32(), 10)),
        ("score", pa.float32()),
        ("faces_seen", pa.int32()),
        ("look", pa.string()),
    ]
)

GROUPS = pa.schema([_IMAGE_ID, ("group", pa.string()), ("match", pa.string())])


def add_face_index(schema: pa.Schema) -> pa.Schema:
    """Return `schema` as a dataset with `all_faces` has it: with `face_index` after `image_id`."""
    return schema.insert(1, pa.field("face_index", pa.int32()))


def select_key_columns(table: pa.Table) -> pa.Table:
    """Return the `image_id` column of `table` and, if it has one, `face_index`."""
    return table.select([name for name in ("image_id", "face_index") if name in table.column_names])


def create_labels_schema(kinds: Kinds) -> pa.Schema:
    """Return the schema of a labels table, with a column for each attribute in `kinds`."""
    return pa.schema([_IMAGE_ID, *((name, _LABEL_TYPES[kind]) for name, kind in kinds.items())])


def parse_label_kinds(schema: pa.Schema) -> dict[str, AttributeKind]:
    """Return the kind of each attribute that is not binary in the labels `schema`."""
    return {
        field.name: kind
        for field in schema.remove(0)
        for kind, data_type in _LABEL_TYPES.items()
        if field.type == data_type and kind != "binary"
    }


def create_features_schema(width: int) -> pa.Schema:
    """Return the schema of a features table whose vectors have `width` values."""
    return pa.schema([_IMAGE_ID, ("feature", pa.list_(pa.float32(), width))])


def create_predictions_schema(kinds: Kinds, classes: Classes) -> pa.Schema:
    """Return the schema of a predictions table, with the columns of each attribute in `kinds`."""
    columns = []
    for name, kind in kinds.items():
        if kind == "categorical":
            probabilities = pa.struct([(class_name, pa.float32()) for class_name in classes[name]])
            columns += [(name, pa.string()), (name + PROBABILITIES_SUFFIX, probabilities)]
        else:
            metadata = _NUMERIC_METADATA if kind == "numeric" else None
            columns.append(pa.field(name, pa.float32(), metadata=metadata))
    return pa.schema([_IMAGE_ID, _STATUS, *columns, ("tags", pa.list_(pa.string()))])


def parse_prediction_kinds(
    schema: pa.Schema,
) -> tuple[dict[str, AttributeKind], dict[str, list[str]]]:
    """Return the kinds and classes of the attributes that are not binary in the predictions."""
    kinds: dict[str, AttributeKind] = {}
    classes = {}
    for field in schema:
        if pa.types.is_struct(field.type):
            attribute = field.name.removesuffix(PROBABILITIES_SUFFIX)
            kinds[attribute] = "categorical"
            classes[attribute] = [class_field.name for class_field in field.type]
        elif field.metadata == _NUMERIC_METADATA:
            kinds[field.name] = "numeric"
    return kinds, classes


def concatenate_columns(left: pa.Table, right: pa.Table) -> pa.Table:
    """Return the columns of `left` followed by those of `right`. Rows are paired by position."""
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])


def create_feature_table(image_ids: Sequence[str], matrix: NDArray[np.float32]) -> pa.Table:
    """Return a features table from `image_ids` and a `(face_count, width)` `matrix`."""
    columns = [pa.array(image_ids, pa.string()), create_vector_array(matrix)]
    return pa.table(columns, schema=create_features_schema(matrix.shape[1]))


def create_vector_array(matrix: NDArray[np.float32]) -> pa.Array:
    """Return the rows of a `(row_count, width)` `matrix` as a fixed-size list array."""
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def read_feature_matrix(table: pa.Table) -> NDArray[np.float32]:
    """Return the `(face_count, width)` matrix of the features table `table`."""
    column = table["feature"].combine_chunks()
    matrix: NDArray[np.float32] = column.flatten().to_numpy().reshape(-1, column.type.list_size)
    return matrix
