"""Parse a label table into the attributes of faces, and the metadata of images."""

from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from midface.annotations import columns, face_columns
from midface.annotations.attribute_columns import (
    LabelColumn,
    LabelOptions,
    find_declaration,
    fold_attribute_name,
    list_label_columns,
    parse_attributes,
)
from midface.annotations.cells import is_yes_no_column, parse_label_column, parse_people
from midface.annotations.formats.text import describe_header_mismatch
from midface.annotations.long_format import find_long_columns, pivot_labels
from midface.annotations.name_matching import ImageMatcher
from midface.annotations.raw_table import RawTable
from midface.annotations.reserved_names import RESERVED_NAMES
from midface.annotations.row_groups import RowGroups
from midface.annotations.sampling import IS_SAMPLED, find_sampling_columns, parse_samplings
from midface.annotations.split_columns import find_splits
from midface.errors import InputError


@dataclass(frozen=True)
class LabelTable:
    """A parsed label table.

    Attributes:
        images: A row for each matched image, with `image_id` and any of `split` and `landmarks`.
        faces: A row for each labelled face, with `image_id`, `face_index`, `box` and `person`. If
            the table has a sampling column, SAMPLING_COLUMNS follow.
        labels: Each attribute's value for each row of `faces`, or null if it is unknown. The dtype
            is Boolean, String or Float32.
        notes: Messages for the user about ignored rows and columns.
    """

    images: pl.DataFrame
    faces: pl.DataFrame
    labels: dict[str, pl.Series]
    notes: list[str]


@dataclass(frozen=True)
class _Rows:
    """A label table whose metadata is parsed.

    Attributes:
        table: The table.
        groups: Its rows, grouped by face.
        face_metadata: The `face_index`, `box` and `person` of each row.
        columns: The remaining columns, which may be attributes.
        conflict_hint: What to do about two rows for one face that differ.
        samplings: The result of `parse_samplings`.
    """

    table: RawTable
    groups: RowGroups
    face_metadata: list[pl.Series]
    columns: list[LabelColumn]
    conflict_hint: str
    samplings: pl.DataFrame | None

    def select_distinct_faces(self, *value_columns: pl.Series) -> pl.DataFrame:
        """Return `image_id`, `face_metadata` and `value_columns` for each matched face."""
        samplings = [] if self.samplings is None else self.samplings.get_columns()
        face_values = [*self.face_metadata, *samplings, *value_columns]
        return self.groups.select_first_rows(face_values, self.conflict_hint)


def parse_labels(table: RawTable, matcher: ImageMatcher, options: LabelOptions) -> LabelTable:
    """Parse a label table in wide or long format.

    Args:
        table: The table, whose first row may be its header.
        matcher: Resolves the table's image names.
        options: How to interpret the columns.

    Raises:
        InputError: The table has no attribute, has an invalid name or cell, or contradicts itself.
    """
    table = _declare_sampled_classes(promote_label_header(table, matcher))
    image_index = columns.find_image_column(table, matcher)
    _check_image_header(table, image_index)
    image_ids = matcher.match_column(table, image_index)
    notes = []
    if unmatched_count := image_ids.null_count():
        notes.append(
            f"{unmatched_count:,} of {len(image_ids):,} label rows name images not in the directory"
        )
    images, rows = _parse_metadata(table, image_index, image_ids, options, notes)
    faces, labels, label_notes = _parse_any_format(rows, options)
    return LabelTable(images, faces, labels, [*notes, *label_notes])


def promote_label_header(table: RawTable, matcher: ImageMatcher) -> RawTable:
    """Return `table` with a header, or raise InputError if its first row describes an image."""
    if table.header is None and columns.starts_with_image_row(table, matcher):
        message = "this is an image's row. Put the attributes' names above it."
        raise table.create_error(0, None, message)
    return table.promote_header()


def _declare_sampled_classes(table: RawTable) -> RawTable:
    """A session labels yes and no, or classes, so a column of its other values is categorical."""
    keys = set(map(fold_attribute_name, find_sampling_columns(table).values()))
    class_columns = set(table.class_columns)
    for index, name in enumerate(table.header or ()):
        with suppress(InputError):  # `parse_attributes` reports a typo, with a hint.
            if fold_attribute_name(name) in keys and parse_label_column(table, index, None) is None:
                class_columns.add(name)
    return replace(table, class_columns=frozenset(class_columns))


def _check_image_header(table: RawTable, image_index: int) -> None:
    """Reject a header that omits the image column, and fits only because a name has a space."""
    header = table.header or [""]
    is_first_column = table.is_space_separated and image_index == 0
    if is_first_column and header[0] and not columns.is_image_column_name(header[0]):
        raise InputError(f"{table.url}: {describe_header_mismatch(header, len(header) - 1)}")


def _parse_metadata(
    table: RawTable, image_index: int, image_ids: pl.Series, options: LabelOptions, notes: list[str]
) -> tuple[pl.DataFrame, _Rows]:
    """Return `LabelTable.images` and the rows' faces. This appends to `notes`."""
    all_columns = list_label_columns(table)
    declared_indices = {column.index for column in all_columns if find_declaration(column, options)}
    # A declared column is an attribute, even if it is named `person` or has a class "train".
    sampling_indices = set(find_sampling_columns(table))
    undeclared_table = _blank_columns(table, declared_indices | sampling_indices)
    splits, used_indices = find_splits(undeclared_table)
    image_columns = [] if splits is None else [splits]
    if landmark_indices := columns.find_landmark_columns(table):
        used_indices += landmark_indices
        if options.all_faces:
            notes.append("the landmark columns are ignored, because every face is detected")
        else:
            image_columns.append(columns.parse_landmarks(table, landmark_indices))
    people = pl.repeat(None, len(image_ids), dtype=pl.String, eager=True).alias("person")
    person_index = undeclared_table.find_column(*columns.PERSON_COLUMNS)
    if person_index is not None and not is_yes_no_column(table.columns[person_index]):
        people = parse_people(table.columns[person_index])
        used_indices.append(person_index)

    key_columns = face_columns.find_face_columns(table)
    conflict_hint = "Keep one of them."
    if options.all_faces:
        face_keys = face_columns.parse_face_keys(table, key_columns)
        if not key_columns.indices:
            notes.append("the labels have no face_index or box, so each goes to an image's subject")
            conflict_hint += " If they label different faces, add a column face_index or box."
    else:
        face_keys = face_columns.create_subject_keys(len(image_ids))
        if box_notes := face_columns.check_subject_rows(table, key_columns):
            notes += box_notes
            conflict_hint += " If they label different faces, pass --all-faces."

    excluded_indices = {image_index, *({*used_indices, *key_columns.indices} - declared_indices)}
    excluded_indices |= sampling_indices
    is_prediction_file = table.find_column("faces_seen") is not None and bool(key_columns.box)
    remaining_columns = [
        column
        for column in all_columns
        if column.index not in excluded_indices
        and (column.index in declared_indices or not _is_generated(column, is_prediction_file))
    ]
    groups = RowGroups.from_image_ids(table, image_ids)
    images = groups.select_first_rows(image_columns, "Give an image's rows the same value.")
    if options.all_faces:
        groups = groups.subdivide(face_keys)
    return images, _Rows(
        table,
        groups,
        [*face_keys, people],
        remaining_columns,
        conflict_hint,
        parse_samplings(table),
    )


def _blank_columns(table: RawTable, indices: set[int]) -> RawTable:
    """Return `table` with no name and no cell in the columns at `indices`."""
    return replace(
        table,
        header=["" if index in indices else name for index, name in enumerate(table.header or ())],
        columns=[
            cells.clear(len(cells)) if index in indices else cells
            for index, cells in enumerate(table.columns)
        ],
    )


def _is_generated(column: LabelColumn, is_prediction_file: bool) -> bool:
    """Return whether a tool added `column`: pandas its row numbers, or `predict` its `status`."""
    if not column.name:
        return column.index == 0 or not column.cells.count()
    return is_prediction_file and column.name in RESERVED_NAMES


_ParsedLabels = tuple[pl.DataFrame, dict[str, pl.Series], list[str]]  # Faces, labels and notes.


def _parse_any_format(rows: _Rows, options: LabelOptions) -> _ParsedLabels:
    """Read the long format only where the wide one fails, so that no table has two meanings."""
    long_indices = find_long_columns(rows.table) or ()
    long_columns = [column for column in rows.columns if column.index in long_indices]
    is_declared = any(find_declaration(column, options) for column in long_columns)
    if not long_indices or is_declared or rows.samplings is not None:
        return _parse_wide_format(rows, options)
    name_index, value_index = long_indices
    other_columns = [column for column in rows.columns if column.index not in long_indices]
    requested_keys = set(map(fold_attribute_name, [*options.declarations, *options.expected_kinds]))
    row_keys = map(fold_attribute_name, rows.table.columns[name_index].drop_nulls().unique())
    if requested_keys.isdisjoint(row_keys):
        try:
            faces, labels, notes = _parse_wide_format(
                rows, replace(options, requires_attributes=True)
            )
        except InputError:
            has_wide_labels = any(is_yes_no_column(column.cells) for column in other_columns)
            if has_wide_labels and rows.groups.image_ids.drop_nulls().is_unique().all():
                raise
        else:
            note = (
                f"the labels are read as a column for each attribute ({', '.join(labels)}), not as "
                "long format, because the rows of each image agree in those columns"
            )
            return faces, labels, [*notes, note]
    face_positions = rows.groups.compute_positions()
    return rows.select_distinct_faces(), *pivot_labels(
        rows.table, (name_index, value_index), other_columns, face_positions, options
    )


def _parse_wide_format(rows: _Rows, options: LabelOptions) -> _ParsedLabels:
    attributes, notes = parse_attributes(rows.table.url, rows.columns, options)
    if not attributes:
        return rows.select_distinct_faces(), {}, notes
    # The fields are named by index here, because Polars reads some names as patterns.
    values = pl.DataFrame({str(index): item.values for index, item in enumerate(attributes)})
    if rows.samplings is not None:  # The empty tag list of a session's row does not mean no tag.
        is_sampled = rows.samplings.select(IS_SAMPLED).to_series()
        values = values.with_columns(
            pl.when(~is_sampled | item.column.cells.is_not_null()).then(pl.col(str(index)))
            for index, item in enumerate(attributes)
        )
    faces = rows.select_distinct_faces(values.to_struct("labels"))
    names = [attribute.name for attribute in attributes]
    labels = dict(zip(names, faces["labels"].struct.unnest(), strict=True))
    return faces.drop("labels"), labels, notes
