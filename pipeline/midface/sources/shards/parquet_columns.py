"""Choose the image, id and label columns of a Parquet shard from its footer."""

from typing import Any

import pyarrow as pa

from midface.errors import InputError
from midface.sources.shards.files import ShardFile

# Without `id_column` or paths in the image's struct, the first of these columns names the images.
_NAME_COLUMNS = ("image_id", "file_name", "filename", "image_path", "path", "file", "key")
# A longer list is an embedding or a mask, not tags or boxes.
MAX_MEAN_LIST_LENGTH = 127
FEATURES_KEY = "huggingface"  # In the footer, the description of the columns by `datasets`.


def list_image_columns(schema: pa.Schema) -> list[str]:
    """Return the columns of bytes, and those of structs with a field `bytes`."""
    return [item.name for item in schema if _is_image_struct(item.type) or _is_binary(item.type)]


def find_image_column(shard: ShardFile, schema: pa.Schema, choice: str | None) -> str | None:
    """Return the column of image bytes, or None if `shard` has no binary column.

    Raises:
        InputError: `choice` is not such a column, or it is None and there are several.
    """
    candidates = list_image_columns(schema)
    structs = [name for name in candidates if _is_image_struct(schema.field(name).type)]
    if not candidates:
        return None
    if choice in candidates:
        return choice
    if choice is None and len(structs or candidates) == 1:
        return (structs or candidates)[0]
    problem = "several columns of bytes" if choice is None else f"no column of bytes {choice!r}"
    raise InputError(
        f"The shard {shard.location} has {problem}. Set `image_column` (--image-column) to one of "
        f"{', '.join(map(repr, candidates))}."
    )


def get_bytes_path(schema: pa.Schema, image_column: str) -> str:
    """Return the path of the Parquet leaf column that has the bytes of `image_column`."""
    is_struct = _is_image_struct(schema.field(image_column).type)
    return f"{image_column}.bytes" if is_struct else image_column


def list_name_paths(
    shard: ShardFile, schema: pa.Schema, image_column: str, choice: str | None
) -> list[str]:
    """Return the paths of the leaf columns that may name the images, in order of preference.

    Raises:
        InputError: `choice` is not a column of text or integers.
    """
    names = [field.name for field in schema if _is_id_type(field.type)]
    if choice is not None:
        if choice not in names:
            raise InputError(
                f"The shard {shard.location} has no column of text or integers {choice!r}. Set "
                f"`id_column` (--id-column) to one of {names}, or omit it."
            )
        return [choice]
    image_type = schema.field(image_column).type
    has_path = pa.types.is_struct(image_type) and "path" in image_type.names
    paths = [f"{image_column}.path"] if has_path else []
    return paths + [name for name in _NAME_COLUMNS if name in names]


def list_label_paths(metadata: Any, image_column: str, name_paths: list[str]) -> list[str]:
    """Return `name_paths` and the other leaf columns, in order, except bytes and long lists."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    paths = []
    for index in range(metadata.num_columns):
        column = metadata.schema.column(index)
        is_bytes = column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE"
        is_long = column.max_repetition_level and (
            sum(group.column(index).num_values for group in groups)
            > MAX_MEAN_LIST_LENGTH * metadata.num_rows
        )
        is_image = column.path.startswith(f"{image_column}.")
        if column.path in name_paths or not (is_bytes or is_long or is_image):
            paths.append(column.path)
    return paths


def _is_binary(dtype: pa.DataType) -> bool:
    return dtype in (pa.binary(), pa.large_binary(), pa.binary_view())


def _is_image_struct(dtype: pa.DataType) -> bool:
    has_bytes = pa.types.is_struct(dtype) and "bytes" in dtype.names
    return bool(has_bytes and _is_binary(dtype.field("bytes").type))


def _is_id_type(dtype: pa.DataType) -> bool:
    if pa.types.is_dictionary(dtype):
        dtype = dtype.value_type
    return pa.types.is_integer(dtype) or dtype in (pa.string(), pa.large_string(), pa.string_view())
