"""Create Arrow arrays from their buffers.

`pa.array` imports pandas, which takes longer than the rest of a prediction on one image.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray


def create_number_array(
    values: NDArray[Any], is_valid: NDArray[np.bool_] | None = None
) -> pa.Array:
    """Return the integers or floats `values` `(row_count,)`, with nulls where not `is_valid`."""
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def create_optional_array(values: Sequence[float | None], dtype: DTypeLike) -> pa.Array:
    """Return `values` as numbers of `dtype`, with a null for each None."""
    numbers = np.array([0 if value is None else value for value in values], dtype)
    return create_number_array(numbers, np.array([value is not None for value in values], bool))


def create_vector_array(vectors: NDArray[Any], has_vector: NDArray[np.bool_]) -> pa.Array:
    """Return a fixed-size list for each row of `vectors`, and a null where not `has_vector`."""
    values = create_number_array(vectors.ravel())
    array = pa.FixedSizeListArray.from_arrays(values, vectors.shape[1])
    return array if has_vector.all() else insert_nulls(array, has_vector)


def create_string_array(values: Sequence[str]) -> pa.Array:
    """Return `values` as an array of type `string`."""
    encoded = [value.encode() for value in values]
    offsets = compute_offsets([len(value) for value in encoded])
    buffers = pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    return pa.StringArray.from_buffers(len(values), *buffers)


def compute_offsets(lengths: ArrayLike) -> NDArray[np.int32]:
    """Return the offsets of an array whose strings or lists have `lengths`."""
    return np.append(0, np.cumsum(lengths)).astype(np.int32)


def insert_nulls(array: pa.Array, is_valid: NDArray[np.bool_]) -> pa.Array:
    """Return a row for each of `is_valid`: the next row of `array` if it is set, else a null."""
    return array.take(create_number_array(is_valid.cumsum() - 1, is_valid))
