"""Read LFWA's labels and splits from its MATLAB files, of version 7.3 or older."""

import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from midface.annotations.raw_table import RawTable, check_size
from midface.errors import InputError

MAGIC = b"MATLAB "
_LABEL_VARIABLES = ("name", "AttrName", "label")
_SPLIT_VARIABLES = {"train": "indices_img_train", "test": "indices_img_test"}
_NUMERIC_DTYPE_KINDS = "biuf"


def read_lfwa(url: str, data: bytes, read_label_bytes: Callable[[], bytes]) -> RawTable:
    """Read LFWA's label file or split file.

    Args:
        url: The file's path or URL, for messages.
        data: The file's contents.
        read_label_bytes: Returns the contents of the label file. It is called only for a split
            file, which identifies images by their row numbers in the label file.

    Returns:
        A table with `image_id`, and either a column for each attribute or `split`.

    Raises:
        InputError: The file is damaged, is not one of LFWA's, or does not match the label file.
    """
    variables = _read_variables(url, data)
    if variables.keys() >= set(_LABEL_VARIABLES):
        return _create_label_table(url, variables)
    if variables.keys() >= set(_SPLIT_VARIABLES.values()):
        return _create_split_table(url, variables, _read_image_names(url, read_label_bytes()))
    raise InputError(
        f"{url} is not one of LFWA's MATLAB files. Labels need {', '.join(_LABEL_VARIABLES)}, and "
        f"splits need {', '.join(_SPLIT_VARIABLES.values())}."
    )


def _create_label_table(url: str, variables: dict[str, Any]) -> RawTable:
    image_names = _flatten_strings(variables["name"])
    attributes = _flatten_strings(variables["AttrName"])
    check_size(url, len(image_names), len(attributes))
    labels = np.asarray(variables["label"])
    # The reader drops dimensions of size 1.
    expected_shape = tuple(size for size in (len(image_names), len(attributes)) if size != 1)
    if labels.dtype.kind not in _NUMERIC_DTYPE_KINDS or labels.shape != expected_shape:
        raise InputError(
            f"{url}: `label` must hold a number for each of {len(image_names):,} names (rows) and "
            f"{len(attributes)} attributes (columns). It has the shape {labels.shape}."
        )
    label_columns = [
        pl.Series(column).cast(pl.String) for column in labels.reshape(len(image_names), -1).T
    ]
    header = ["image_id", *attributes]
    row_numbers = pl.int_range(1, len(image_names) + 1, eager=True)
    return RawTable(url, header, [pl.Series(image_names), *label_columns], row_numbers)


def _read_image_names(split_url: str, label_data: bytes) -> list[str]:
    variables = _read_variables(split_url, label_data) if label_data.startswith(MAGIC) else {}
    if "name" not in variables:
        raise InputError(
            f"{split_url} numbers the rows of LFWA's MATLAB labels. Pass it as `splits`, and "
            "lfw_att_40.mat or lfw_att_73.mat as `labels`."
        )
    return _flatten_strings(variables["name"])


def _create_split_table(url: str, variables: dict[str, Any], image_names: list[str]) -> RawTable:
    indices_by_split = [np.ravel(variables[name]) for name in _SPLIT_VARIABLES.values()]
    indices = np.concatenate(indices_by_split)  # MATLAB counts from 1.
    invalid_indices = indices[~np.isin(indices, np.arange(1, len(image_names) + 1))]
    if len(invalid_indices):
        raise InputError(
            f"{url} has the index {invalid_indices[0]}, and the labels' rows run from 1 to "
            f"{len(image_names):,}. Use the two files that were published together."
        )
    split_sizes = [len(split_indices) for split_indices in indices_by_split]
    splits = pl.Series(np.repeat(list(_SPLIT_VARIABLES), split_sizes), dtype=pl.String)
    columns = [pl.Series(image_names).gather(indices.astype(int) - 1), splits]
    row_numbers = pl.int_range(1, len(indices) + 1, eager=True)
    return RawTable(url, ["image_id", "split"], columns, row_numbers)


def _flatten_strings(cell_array: Any) -> list[str]:
    return [str(cell) for cell in np.ravel(np.asarray(cell_array, object))]


def _read_variables(url: str, data: bytes) -> dict[str, Any]:
    try:
        return _parse_variables(data)
    except Exception as error:  # SciPy and HDF5 each have their own exception types.
        raise InputError(f"{url} is a damaged MATLAB file ({error}). Download it again.") from error


@lru_cache(maxsize=2)  # The splits need the labels again, and version 7.3 takes seconds to parse.
def _parse_variables(data: bytes) -> dict[str, Any]:
    from pymatreader import read_mat

    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "table.mat")
        path.write_bytes(data)
        return dict(read_mat(path, [*_LABEL_VARIABLES, *_SPLIT_VARIABLES.values()]))
