"""Read the table in a Parquet file."""

import io
import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import polars as pl

from midface.annotations.raw_table import RawTable, check_size
from midface.errors import InputError
from midface.io.text import clean_name
from midface.sources.shards.parquet_columns import FEATURES_KEY, MAX_MEAN_LIST_LENGTH

MAGIC = b"PAR1"
PANDAS_INDEX_PREFIX = "__index_level_"


def read_parquet(url: str, data: bytes, declared_columns: Collection[str] = ()) -> RawTable:
    """Return the Parquet file `data`, read from `url`, with every column cast to text.

    A Hugging Face ClassLabel column gets its class names if it is among `declared_columns`.
    Otherwise it keeps its numbers, of which 0 and 1 mean no and yes.

    Raises:
        InputError: The file is damaged or exceeds a size limit.
    """
    try:
        scan = pl.scan_parquet(io.BytesIO(data))
        check_size(url, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        frame = scan.collect()
        features = pl.read_parquet_metadata(io.BytesIO(data)).get(FEATURES_KEY)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{url} is a damaged Parquet file ({error}). Write it again.") from error
    # pandas stores its index as the last column. A numeric index holds only row numbers.
    columns = [
        column
        for column in frame
        if not column.name.startswith(PANDAS_INDEX_PREFIX) or column.dtype == pl.String
    ]
    header = [re.sub(f"^{PANDAS_INDEX_PREFIX}.*", "", column.name) for column in columns]
    row_numbers = pl.int_range(1, frame.height + 1, eager=True)
    class_names = parse_class_names(features)
    declared_names = {
        name: names for name, names in class_names.items() if clean_name(name) in declared_columns
    }
    cells = [cast_to_text(column, declared_names.get(column.name)) for column in columns]
    return RawTable(url, header, cells, row_numbers)


def parse_class_names(features: str | bytes | None) -> dict[str, list[str]]:
    """Return the names of each ClassLabel column, or list of them, in Hugging Face's `features`.

    A field of a struct is called "parent.field". Metadata in another form gives no names.
    """
    with suppress(ValueError, KeyError, TypeError):
        return _find_class_names(json.loads(features or "")["info"]["features"], "")
    return {}


def cast_to_text(column: pl.Series, class_names: list[str] | None = None) -> pl.Series:
    """Return `column` as text cells. A list becomes a JSON array.

    Args:
        column: Any column. Bytes, structs and long lists give the name of their type.
        class_names: The name of each number from 0. A negative number is then an empty cell.
    """
    column = column.alias("")  # Polars reads some names as patterns.
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if isinstance(column.dtype, pl.List):
        if (cells := _format_lists(column, class_names)) is not None:
            return cells
    elif not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Duration):
        return pl.select(_format_values(pl.lit(column), column.dtype, class_names)).to_series()
    return pl.repeat(str(column.dtype), len(column), eager=True)


def _find_class_names(feature: Any, path: str) -> dict[str, list[str]]:
    if isinstance(feature, list) and feature:
        return _find_class_names(feature[0], path)
    if not isinstance(feature, dict):
        return {}
    if feature.get("_type") == "ClassLabel":
        return {path: list(map(str, feature.get("names") or ()))}
    if isinstance(feature.get("_type"), str):  # List, LargeList and Sequence have a `feature`.
        return _find_class_names(feature.get("feature"), path)
    class_names: dict[str, list[str]] = {}
    for key, child in feature.items():
        class_names |= _find_class_names(child, f"{path}.{key}" if path else key)
    return class_names


def _format_values(values: pl.Expr, dtype: Any, class_names: list[str] | None) -> pl.Expr:
    if dtype.is_float():
        values = values.fill_nan(None)
    if not class_names or not dtype.is_integer():
        return values.cast(pl.String)
    name_by_number = {str(number): name for number, name in enumerate(class_names)}
    return pl.when(values >= 0).then(values.cast(pl.String).replace(name_by_number))


def _format_lists(column: pl.Series, class_names: list[str] | None) -> pl.Series | None:
    """Return JSON arrays, or None if the lists are all null, too long or of another type."""
    assert isinstance(column.dtype, pl.List)
    inner: Any = column.dtype.inner
    is_long = column.list.len().sum() > MAX_MEAN_LIST_LENGTH * len(column)
    if is_long or not column.count() or "Binary" in str(inner):
        return None
    with suppress(pl.exceptions.PolarsError):
        if not inner.is_nested():
            column = column.list.eval(_format_values(pl.element(), inner, class_names))
        records = column.alias("v").to_frame().to_struct().struct.json_encode()
        return records.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)
    return None
