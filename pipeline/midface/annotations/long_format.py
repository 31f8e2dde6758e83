"""Read labels in long format, which has a row for each image, attribute and value."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from midface.annotations.attribute_columns import (
    Attribute,
    LabelColumn,
    LabelOptions,
    find_declaration,
    parse_attributes,
)
from midface.annotations.cells import is_yes_no_column
from midface.annotations.columns import PERSON_COLUMNS
from midface.annotations.raw_table import RawTable, check_size
from midface.annotations.split_columns import SPLIT_COLUMNS
from midface.annotations.value_cells import parse_classes

_NAME_COLUMNS = ("attribute", "attribute_name", "attr", "variable", "label_name", "task")
_VALUE_COLUMNS = ("value", "attribute_value", "label")
# The position of a row's face among the labelled faces. It is null if the image is unmatched.
_FACE = "face"


def find_long_columns(table: RawTable) -> tuple[int, int] | None:
    """Return the indices of the attribute and value columns, if `table` has both."""
    name_index = table.find_column(*_NAME_COLUMNS)
    value_index = table.find_column(*_VALUE_COLUMNS)
    if name_index is None or value_index is None:
        return None
    names = table.columns[name_index]
    return None if not names.count() or is_yes_no_column(names) else (name_index, value_index)


def pivot_labels(
    table: RawTable,
    long_indices: tuple[int, int],
    other_columns: Sequence[LabelColumn],
    face_positions: pl.Series,
    options: LabelOptions,
) -> tuple[dict[str, pl.Series], list[str]]:
    """Parse each attribute's rows, and put its values in the order of the faces.

    Args:
        table: The label table.
        long_indices: The result of `find_long_columns`.
        other_columns: The columns with no other role. Only the declared ones are attributes.
        face_positions: For each row, the position of its face among the labelled faces, or null.
        options: How to interpret the values.

    Returns:
        Each attribute's value for each face, and notes for the user.

    Raises:
        InputError: A name or value is invalid, or two rows disagree about one face's attribute.
    """
    declared_columns = [column for column in other_columns if find_declaration(column, options)]
    face_count = face_positions.drop_nulls().n_unique()
    partitions = _partition_rows(table, *long_indices, face_positions)
    check_size(table.url, face_count, len(partitions))
    positions_by_name = {column.name: positions for column, positions in partitions}
    columns = [*(column for column, _ in partitions), *declared_columns]
    attributes, notes = parse_attributes(table.url, columns, options)
    declared_indices = {column.index for column in declared_columns}
    if names := [column.name for column in other_columns if column.index not in declared_indices]:
        notes.append(f"ignored columns of the long format: {', '.join(map(repr, names))}")
    labels_by_attribute = {}
    for attribute in attributes:
        is_column = attribute.column.table is table
        positions = face_positions if is_column else positions_by_name[attribute.column.name]
        labels_by_attribute[attribute.name] = _scatter_values(attribute, positions, face_count)
    return labels_by_attribute, notes


def _partition_rows(
    table: RawTable, name_index: int, value_index: int, face_positions: pl.Series
) -> list[tuple[LabelColumn, pl.Series]]:
    """Return each attribute's cells and their face positions, in order of first appearance."""
    names = parse_classes(table.columns[name_index])
    values = table.columns[value_index]
    unnamed_rows = (names.is_null() & values.is_not_null()).arg_true()
    if len(unnamed_rows):
        message = "no attribute is named. Fill or delete the row."
        raise table.create_error(unnamed_rows[0], name_index, message)
    rows = pl.DataFrame(
        {"name": names, "value": values, "number": table.row_numbers, _FACE: face_positions}
    )
    header = table.header and [table.header[value_index]]
    partitions = []
    for (name,), part in rows.drop_nulls("name").partition_by("name", as_dict=True).items():
        cells = replace(table, header=header, columns=[part["value"]], row_numbers=part["number"])
        column = LabelColumn(name, cells, 0, f"{table.url}, row {part['number'][0]}")
        if name.lower() in (*SPLIT_COLUMNS, *PERSON_COLUMNS) and not is_yes_no_column(column.cells):
            message = f"{name!r} is no attribute. Give it a column beside the image's name."
            raise cells.create_error(0, None, message)
        partitions.append((column, part[_FACE]))
    return partitions


def _scatter_values(attribute: Attribute, face_positions: pl.Series, face_count: int) -> pl.Series:
    """Return the value of `attribute` for each face, or null for a face that no row gives one."""
    rows = pl.DataFrame({_FACE: face_positions, "value": attribute.values})
    rows = rows.with_row_index("row").drop_nulls()
    if rows[_FACE].n_unique() < rows.height:
        rows = rows.unique([_FACE, "value"], keep="first", maintain_order=True)
        conflicts = rows.filter(~pl.col(_FACE).is_first_distinct())
        if conflicts.height:
            row_index, position, _ = conflicts.row(0)
            first_index = rows.filter(pl.col(_FACE) == position)["row"][0]
            column = attribute.column
            message = (
                f"{attribute.name!r} is {column.cells[row_index]!r} here, and "
                f"{column.cells[first_index]!r} in row {column.table.row_numbers[first_index]} "
                "for the same face. Keep one of them."
            )
            raise column.create_error(row_index, message)
    row_indices = pl.repeat(None, face_count, dtype=pl.UInt32, eager=True)
    return attribute.values.gather(row_indices.scatter(rows[_FACE], rows["row"]))
