"""Scan partitions lazily: open only those that a query needs, and read each file in one request."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import polars as pl
from polars.io.plugins import register_io_source

from midface.store import layout

Schema = Mapping[str, pl.DataType]
# Takes partition paths and column names. Yields frames, each with its partition's path.
Reader = Callable[[Sequence[str], Sequence[str]], Iterable[tuple[str, pl.DataFrame]]]


def scan_partitions(
    partitions: Sequence[str], columns: Schema, reader: Reader, defaults: Mapping[str, object]
) -> pl.LazyFrame:
    """Return a LazyFrame over `partitions`, with projection, predicate and limit pushdown.

    Polars' built-in scan opens a file once for its footer and again for its data, so it can misread
    one that a run replaces in between. It also cannot check a file's input fingerprints.

    Args:
        partitions: The partitions' paths, relative to the store.
        columns: The table's schema.
        reader: Reads the parts when the frame is collected.
        defaults: The value of a column in a part that lacks it. Any other such column is null.

    Returns:
        A frame with `columns` and then the partition keys.
    """
    keys = pl.DataFrame([layout.parse_keys(path) for path in partitions])
    schema = {**columns, **keys.schema}

    def generate_frames(
        projection: list[str] | None,
        predicate: pl.Expr | None,
        row_limit: int | None,
        _batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        names = list(schema) if projection is None else projection
        projected_schema = {name: schema[name] for name in names}
        paths = partitions
        # A limit counts rows before the predicate, so with one no partition can be skipped.
        if predicate is not None and row_limit is None:
            paths = _prune_partitions(partitions, keys, predicate)
        yield pl.DataFrame(schema=projected_schema)
        for path, part in reader(paths, names):
            frame = _conform_to_schema(
                part, {**defaults, **layout.parse_keys(path)}, projected_schema
            )
            if row_limit is not None:
                frame = frame.head(row_limit)
                row_limit -= frame.height
            yield frame if predicate is None else frame.filter(predicate)
            if row_limit is not None and row_limit <= 0:
                return

    return register_io_source(generate_frames, schema=schema, explain_name="midface")


def _conform_to_schema(
    part: pl.DataFrame, constants: Mapping[str, object], schema: Schema
) -> pl.DataFrame:
    """Return the columns of `schema`. One that `part` lacks is filled from `constants`, or null."""
    # Series are looked up by name, since expressions would read some attribute names as patterns.
    columns = {column.name: column for column in part}
    for name in schema.keys() - columns.keys():
        constant = pl.Series(name, [constants.get(name)], schema[name])
        columns[name] = constant.new_from_index(0, part.height)
    return pl.DataFrame([_add_struct_fields(columns[name], schema[name]) for name in schema])


def _add_struct_fields(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Give a struct of probabilities a null for each class that only other datasets have."""
    if not isinstance(dtype, pl.Struct) or column.dtype == dtype:
        return column
    return pl.Series(column.name, column.to_arrow().cast(pl.Series(dtype=dtype).to_arrow().type))


def _prune_partitions(
    partitions: Sequence[str], keys: pl.DataFrame, predicate: pl.Expr
) -> list[str]:
    """Return the partitions whose row of `keys` satisfies the conjuncts that read only keys."""
    key_predicates = [
        conjunct
        for conjunct in _split_conjuncts(predicate)
        if set(conjunct.meta.root_names()) <= set(keys.columns)
    ]
    indices = keys.with_row_index().filter(True, *key_predicates)["index"]
    return [partitions[index] for index in indices]


def _split_conjuncts(predicate: pl.Expr) -> list[pl.Expr]:
    operands = predicate.meta.pop()
    if len(operands) == 2 and (operands[1] & operands[0]).meta.eq(predicate):
        return [*_split_conjuncts(operands[0]), *_split_conjuncts(operands[1])]
    return [predicate]
