"""The contents of a session's label file, parsed for one attribute and editable by face."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from midface.annotations import face_columns
from midface.annotations.attribute_columns import fold_attribute_name
from midface.annotations.columns import find_image_column
from midface.annotations.formats import json_records
from midface.annotations.formats.editable_text import EditableText, quote_cell
from midface.annotations.formats.text import read_text
from midface.annotations.labels import promote_label_header
from midface.annotations.long_format import find_long_columns
from midface.annotations.name_matching import ImageMatcher
from midface.annotations.raw_table import RawTable
from midface.annotations.row_groups import RowGroups
from midface.annotations.sampling import SAMPLING_PREFIX, find_sampling_columns
from midface.annotations.split_columns import find_splits
from midface.annotations.table_files import clean_table, is_text_table
from midface.errors import InputError
from midface.io.spreadsheets import escape_formula, unescape_formula
from midface.io.text import clean_name, decode_text
from midface.labeling import label_column

LabelChange = tuple[int | None, str | None] | None  # A label and its sampling, or None to erase.

_LABEL_SCHEMA = {"row": pl.Int64, "label": pl.Int32, "sampling": pl.String}


@dataclass(frozen=True)
class LabelTarget:
    """What a session labels.

    Attributes:
        url: The label file's path, for messages.
        attribute: The attribute's name.
        faces: `image_id` and, if the dataset has `all_faces`, `face_index` of each usable face.
        matcher: Resolves the file's image names among all of the dataset's images.
    """

    url: str
    attribute: str
    faces: pl.DataFrame
    matcher: ImageMatcher


@dataclass
class LabelDocument:
    """One version of the label file. A row is an index into `target.faces`.

    Attributes:
        target: What is labelled.
        text: The file's records.
        classes: The attribute's classes, or None if it is yes/no.
        header_record: The index of the header among the records.
        data_records: The indices of the rows that the file had when it was read.
        image_column: The index of the column that names the images.
        column_indices: The indices of the columns that a label needs, by name. It is None for one
            that the first edit must add.
        split_columns: The indices of the columns in which an image's rows must agree.
        yes_no_spelling: How the file writes no and yes.
        records_by_row: The records that name each face.
        records_by_image: A record of each image, if its other faces may need records too.
        labels: The label and the sampling of each face that has either.
    """

    target: LabelTarget
    text: EditableText
    classes: tuple[str, ...] | None
    header_record: int
    data_records: list[int]
    image_column: int
    column_indices: dict[str, int | None]
    split_columns: list[int]
    yes_no_spelling: tuple[str, str] = ("0", "1")
    records_by_row: dict[int, list[int]] = field(default_factory=dict)
    records_by_image: dict[str, int] = field(default_factory=dict)
    labels: dict[int, tuple[int | None, str | None]] = field(default_factory=dict)

    def list_labels(self) -> pl.DataFrame:
        """Return `row`, `label` and `sampling` of each of `labels`, in the file's order."""
        rows = sorted(self.labels, key=self.records_by_row.__getitem__)
        return pl.DataFrame([(row, *self.labels[row]) for row in rows], _LABEL_SCHEMA, orient="row")

    def apply_changes(
        self, changes: Mapping[int, LabelChange], removable_rows: Collection[int]
    ) -> Self:
        """Return a copy with `changes`, by row.

        The record of an erased face is deleted if it is among `removable_rows` and holds nothing
        else.

        Raises:
            InputError: The file cannot name one of the images.
        """
        document = replace(
            self,
            text=self.text.copy(),
            column_indices=self.column_indices.copy(),
            records_by_row=self.records_by_row.copy(),
            labels=self.labels.copy(),
        )
        for row, change in changes.items():
            if change is not None and change != (None, None):
                document._set_label(row, *change)
            elif row in document.labels:
                document._erase_label(row, is_removable=row in removable_rows)
        return document

    def _set_label(self, row: int, label: int | None, sampling: str | None) -> None:
        column_indices = self._add_missing_columns()
        if row not in self.records_by_row:
            self.records_by_row[row] = [self._append_record(row, column_indices)]
        cell = ""
        if label is not None:
            cell = (
                escape_formula(self.classes[label]) if self.classes else self.yes_no_spelling[label]
            )
        attribute = self.target.attribute
        cells = {
            column_indices[attribute]: quote_cell(cell),
            column_indices[SAMPLING_PREFIX + attribute]: quote_cell(sampling or ""),
        }
        for record in self.records_by_row[row]:
            self.text.set_raw_cells(record, cells)
        self.labels[row] = label, sampling

    def _erase_label(self, row: int, *, is_removable: bool) -> None:
        self._set_label(row, None, None)
        del self.labels[row]
        record, *duplicates = self.records_by_row[row]
        key_columns = {self.image_column, self.column_indices.get("face_index")}
        cells = self.text.get_raw_cells(record)
        has_content = any(cell for index, cell in enumerate(cells) if index not in key_columns)
        if is_removable and not (has_content or duplicates):
            self.text.delete_record(record)
            del self.records_by_row[row]

    def _add_missing_columns(self) -> dict[str, int]:
        """Return `column_indices`, once the file has each of those columns."""
        if names := [name for name, index in self.column_indices.items() if index is None]:
            header = dict(enumerate(names, len(self.text.get_raw_cells(self.header_record))))
            self.text.append_empty_cells([self.header_record, *self.data_records], len(names))
            self.text.set_raw_cells(
                self.header_record,
                {index: quote_cell(escape_formula(name)) for index, name in header.items()},
            )
            self.column_indices |= {name: index for index, name in header.items()}
        return {name: index for name, index in self.column_indices.items() if index is not None}

    def _append_record(self, row: int, column_indices: Mapping[str, int]) -> int:
        face = self.target.faces.row(row, named=True)
        cells = [""] * len(self.text.get_raw_cells(self.header_record))
        cells[self.image_column] = _format_image_name(self.target, face["image_id"])
        # An exact name would take the image from a row that spells it another way.
        sibling_record = self.records_by_image.get(face["image_id"])
        if sibling_record is not None and self.text.records[sibling_record]:
            sibling_cells = self.text.get_raw_cells(sibling_record)
            for index in (self.image_column, *self.split_columns):
                cells[index] = sibling_cells[index]
        if "face_index" in face:
            cells[column_indices["face_index"]] = str(face["face_index"])
        return self.text.append_record(cells)


def parse_label_document(
    target: LabelTarget, data: bytes, classes: tuple[str, ...] | None, *, infers_kind: bool
) -> LabelDocument:
    """Parse the contents of a label file as `midface run` does.

    Args:
        target: What is labelled.
        data: The file's contents, which are empty if it does not exist.
        classes: The classes that are known already. The file's others follow them.
        infers_kind: Whether the file decides if the attribute is categorical, or `classes` alone.

    Raises:
        InputError: The file is invalid, or cannot be edited without changing its other contents.
    """
    text, table, header_record = _read_table(target, data)
    has_rows = len(table.row_numbers) > 0
    image_column = find_image_column(table, target.matcher)
    column_indices = _find_columns(target, table, image_column)
    data_records = (table.row_numbers - 1).to_list()
    split_columns = find_splits(table)[1] if has_rows and "face_index" in target.faces else []
    document = LabelDocument(
        target,
        text,
        classes,
        header_record,
        data_records,
        image_column,
        column_indices,
        split_columns,
    )
    if not has_rows:
        return document
    label_index = column_indices[target.attribute]
    sampling_index = column_indices[SAMPLING_PREFIX + target.attribute]
    labels = pl.repeat(None, len(data_records), dtype=pl.Int32, eager=True)
    samplings = labels.cast(pl.String) if sampling_index is None else table.columns[sampling_index]
    if label_index is not None:
        is_categorical = classes is not None
        if infers_kind:
            is_categorical = label_column.is_categorical_column(
                table, label_index, classes, is_sampled=sampling_index is not None
            )
        if is_categorical:
            cells = table.columns[label_index]
            labels, document.classes = label_column.parse_class_labels(cells, classes or ())
        else:
            labels = label_column.parse_yes_no_labels(table, label_index)
    if document.classes is None:
        other_columns = {image_column, *face_columns.find_face_columns(table).indices}
        indices = [index for index in range(len(table.columns)) if index not in other_columns]
        indices.sort(key=lambda index: index != label_index)
        document.yes_no_spelling = label_column.find_yes_no_spelling(table, indices)
    _index_faces(document, table, labels.alias("label"), samplings.alias("sampling"))
    return document


def _read_table(target: LabelTarget, data: bytes) -> tuple[EditableText, RawTable, int]:
    """Return the file's records, its table with a header, and the index of the header's record."""
    url = target.url
    if not is_text_table(data) or json_records.is_json(content := decode_text(url, data)):
        raise InputError(
            f"{url} is not a CSV file, so it cannot be rewritten in its format. Save it as CSV, or "
            "name a new file."
        )
    if not content.strip():
        text = EditableText(["image_id\n"], "\t" if url.lower().endswith(".tsv") else ",")
        return text, _create_empty_table(url, ["image_id"]), 0
    text = EditableText.decode(url, data)
    table = clean_table(read_text(url, data))
    header_record = table.row_numbers[0] - 1
    # A record that the two parsers divide differently would shift the last one.
    last_record = table.row_numbers[-1] - 1
    is_aligned = last_record < len(text.records) and all(
        len(text.get_raw_cells(record)) == len(table.columns)
        for record in (header_record, last_record)
    )
    trailing_text = "".join(text.records[last_record + 1 :])
    if not is_aligned or clean_name(trailing_text).strip(f'"{text.separator} \t\n'):
        raise InputError(
            f"{url} has a quote that does not enclose a cell, so it cannot be rewritten safely. "
            "Correct it, or name a new file."
        )
    if len(table.row_numbers) == 1 and not target.matcher.has_match(table.columns[0][0] or ""):
        header = [unescape_formula(clean_name(cells[0] or "")) for cells in table.columns]
        return text, _create_empty_table(url, header), header_record
    table = promote_label_header(table, target.matcher)
    if find_long_columns(table) and not find_sampling_columns(table):
        raise InputError(
            f"{url} is in long format, and a session needs a column for each attribute. Convert "
            "it, or name a new file."
        )
    return text, table, header_record


def _create_empty_table(url: str, header: list[str]) -> RawTable:
    columns = [pl.Series(dtype=pl.String) for _ in header]
    return RawTable(url, header, columns, pl.Series(dtype=pl.Int64))


def _find_columns(target: LabelTarget, table: RawTable, image_column: int) -> dict[str, int | None]:
    """Return `LabelDocument.column_indices`."""
    attribute, key = target.attribute, fold_attribute_name(target.attribute)
    column_indices = {}
    if "face_index" in target.faces:
        column_indices["face_index"] = face_columns.find_face_columns(table).face_index
    for name, attribute_by_index in (
        (attribute, dict(enumerate(table.header or ()))),
        (SAMPLING_PREFIX + attribute, find_sampling_columns(table)),
    ):
        indices = [
            index
            for index, other in attribute_by_index.items()
            if fold_attribute_name(other) == key
        ]
        if len(indices) > 1:
            raise InputError(f"{table.url}: the name {name!r} is used twice. Rename a column.")
        column_indices[name] = indices[0] if indices else None
    if column_indices[attribute] == image_column:
        raise InputError(
            f"{table.url}: the column {attribute!r} names the images. Name another attribute."
        )
    return column_indices


def _index_faces(
    document: LabelDocument, table: RawTable, labels: pl.Series, samplings: pl.Series
) -> None:
    """Fill the tables of `document` that are by row or by image."""
    faces = document.target.faces
    image_ids = document.target.matcher.match_column(table, document.image_column)
    groups = RowGroups.from_image_ids(table, image_ids)
    rows = pl.DataFrame([image_ids, labels, samplings, (table.row_numbers - 1).alias("record")])
    key_columns = face_columns.find_face_columns(table)
    if "face_index" in faces:
        face_indices, boxes = face_columns.parse_face_keys(table, key_columns)
        if (is_labelled_box := boxes.is_not_null() & labels.is_not_null()).any():
            message = "this label names its face by a box. Use face_index, or name a new file."
            raise table.create_error(is_labelled_box.arg_true()[0], None, message)
        groups = groups.subdivide([face_indices, boxes])
        rows = rows.with_columns(face_indices.cast(faces["face_index"].dtype))
        document.records_by_image = dict(rows["image_id", "record"].iter_rows())
    else:
        face_columns.check_subject_rows(table, key_columns)
    groups.select_first_rows([labels], "Keep one of them.")
    rows = rows.join(faces.with_row_index("row"), on=faces.columns, maintain_order="left")
    for row, record, label, sampling in rows["row", "record", "label", "sampling"].iter_rows():
        document.records_by_row.setdefault(row, []).append(record)
        if sampling is not None or (label is not None and row not in document.labels):
            document.labels[row] = label, sampling


def _format_image_name(target: LabelTarget, image_id: str) -> str:
    """Return the raw cell by which `midface run` finds the image `image_id`."""
    name = escape_formula(image_id)
    cell = quote_cell(name)
    if cell != name or name != image_id or not name.isprintable() or name != name.strip():
        table = clean_table(read_text(target.url, f"image_id,label\n{cell},1\n".encode()))
        if target.matcher.find_image(table.columns[0][-1] or "") != image_id:
            raise InputError(
                f"{target.url} cannot name the image {image_id!r} unambiguously. Rename the image."
            )
    return cell
