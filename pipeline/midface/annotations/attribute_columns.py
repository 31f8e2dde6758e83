"""Parse the columns of a label table into attributes, each according to its declared kind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from midface.annotations.cells import ABSENT, PRESENT, is_yes_no_column, parse_label_column
from midface.annotations.declaration_hints import format_declaration, suggest_flag
from midface.annotations.raw_table import RawTable
from midface.annotations.reserved_names import RESERVED_NAMES
from midface.annotations.split_columns import is_partition_name
from midface.annotations.tag_lists import parse_tag_lists
from midface.annotations.value_cells import parse_classes, parse_numeric_values
from midface.errors import InputError
from midface.io.text import fold_text
from midface.probes.attribute_kinds import AttributeKind


@dataclass(frozen=True)
class LabelOptions:
    """How to interpret a label table.

    Attributes:
        unknown_code: The number, 0 or -1, that marks an unknown yes/no label. With None, both mean
            absent, and a column must not contain both. -1 also marks an unknown class.
        declarations: The job key that lists each declared column, by the column's name:
            "categorical", "numeric" or "tag_lists". These columns must exist.
        expected_kinds: The kinds of columns that may be absent. None means binary if the column is
            yes/no, and otherwise categorical.
        all_faces: Whether rows may name faces other than the subject.
        requires_attributes: Whether a table with no attribute is an error.
    """

    unknown_code: int | None = None
    declarations: Mapping[str, str] = field(default_factory=dict)
    expected_kinds: Mapping[str, AttributeKind | None] = field(default_factory=dict)
    all_faces: bool = False
    requires_attributes: bool = True


@dataclass(frozen=True)
class LabelColumn:
    """The cells of one possible attribute.

    Attributes:
        name: The column's header or, in long format, the attribute that the rows name.
        table: The rows that hold the cells.
        index: The index of the cells' column in `table`.
        position: Where the file spells `name`, for messages.
    """

    name: str
    table: RawTable
    index: int
    position: str

    @property
    def cells(self) -> pl.Series:
        """A cell for each row of `table`."""
        return self.table.columns[self.index]

    def create_error(self, row_index: int, message: str) -> InputError:
        """Return an InputError that prefixes `message` with the file, row and column."""
        return self.table.create_error(row_index, self.index, message)


@dataclass(frozen=True)
class Attribute:
    """One attribute's `values`, with one for each cell of `column`. Their dtype gives the kind."""

    name: str
    values: pl.Series
    column: LabelColumn


def fold_attribute_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case and typography."""
    return fold_text(name).lower()


def list_label_columns(table: RawTable) -> list[LabelColumn]:
    """Return each column of `table`, which has a header."""
    return [
        LabelColumn(name, table, index, f"{table.url}, column {index + 1}")
        for index, name in enumerate(table.header or ())
    ]


def find_declaration(column: LabelColumn, options: LabelOptions) -> str | None:
    """Return "categorical", "numeric" or "tag_lists" if `options` sets that for `column`."""
    key = fold_attribute_name(column.name)
    for name, kind in (*options.declarations.items(), *options.expected_kinds.items()):
        if fold_attribute_name(name) != key:
            continue
        if kind is None:
            return None if is_yes_no_column(column.cells) else "categorical"
        return None if kind == "binary" else kind
    return None


def parse_attributes(
    url: str, columns: Sequence[LabelColumn], options: LabelOptions
) -> tuple[list[Attribute], list[str]]:
    """Parse the declared and the yes/no `columns` of the file at `url`.

    Returns:
        The attributes in the order of `columns`, and notes for the user.

    Raises:
        InputError: A cell or a name is invalid, a declared column is absent, or there is no
            attribute.
    """
    _check_declared_columns_exist(url, columns, options)
    attributes: list[Attribute] = []
    ignored_columns = []
    for column in columns:
        declaration = find_declaration(column, options) or _find_file_declaration(column)
        if declaration == "tag_lists":
            attributes += _parse_tags(column)
        elif (values := _parse_values(column, declaration, options.unknown_code)) is None:
            ignored_columns.append(column)
        else:
            _check_column_name(column, is_declared=declaration is not None)
            attributes.append(Attribute(column.name, values, column))
    check_attribute_names(
        (attribute.name, attribute.values.dtype, attribute.column.position)
        for attribute in attributes
    )
    flags = " ".join(filter(None, map(_suggest_declaration, ignored_columns)))
    if not attributes and options.requires_attributes:
        raise InputError(
            f"{url} has no yes/no column. Give each attribute a column of 1/0, 1/-1, "
            "true/false or yes/no, beside the image's name."
            + (f" To read its other values, pass: {flags}" if flags else "")
        )
    if not ignored_columns:
        return attributes, []
    listing = ", ".join(repr(column.name) for column in ignored_columns)
    hint = f". To read them as attributes, pass: {flags}" if flags else ""
    return attributes, [f"ignored columns without yes/no values: {listing}{hint}"]


def check_attribute_names(attributes: Iterable[tuple[str, pl.DataType, str]]) -> None:
    """Raise InputError unless each attribute's columns can stand beside the others' in a table.

    Args:
        attributes: Each attribute's name, the dtype of its values, and the position of its name.
    """
    owner_by_key: dict[str, str] = {}
    for name, dtype, position in attributes:
        if name.lower() in RESERVED_NAMES:
            raise InputError(
                f"{position}: the name {name!r} is reserved for midface's tables. Rename it."
            )
        for column_name in [name, f"{name}_probabilities"] if dtype == pl.String else [name]:
            key = fold_attribute_name(column_name)
            if key not in owner_by_key:
                owner_by_key[key] = name
            elif fold_attribute_name(owner_by_key[key]) == fold_attribute_name(name):
                raise InputError(f"{position}: the name {name!r} is used twice. Rename one.")
            else:
                raise InputError(
                    f"{position}: {name!r} and {owner_by_key[key]!r} both need the column "
                    f"{column_name!r} in the predictions. Rename one."
                )


def _check_declared_columns_exist(
    url: str, columns: Sequence[LabelColumn], options: LabelOptions
) -> None:
    keys = {fold_attribute_name(column.name) for column in columns}
    for name, job_key in options.declarations.items():
        if fold_attribute_name(name) not in keys:
            listing = ", ".join(repr(column.name) for column in columns) or "none"
            raise InputError(
                f"`{job_key}` names {name!r}, which {url} lacks. Its label columns are: {listing}."
            )


def _find_file_declaration(column: LabelColumn) -> str | None:
    """Return "categorical" if the file declares classes for `column`, and they are not yes/no."""
    if column.name not in column.table.class_columns or is_yes_no_column(column.cells):
        return None
    is_metadata = column.name.lower() in RESERVED_NAMES or is_partition_name(column.name)
    return None if is_metadata else "categorical"


def _parse_tags(column: LabelColumn) -> list[Attribute]:
    labels_by_tag = parse_tag_lists(column.cells, column.create_error)
    if not labels_by_tag:
        raise InputError(f"{column.position}: {column.name!r} holds no tag. Check `tag_lists`.")
    return [
        Attribute(f"{column.name}.{tag}" if tag.lower() in RESERVED_NAMES else tag, labels, column)
        for tag, labels in labels_by_tag.items()
    ]


def _parse_values(
    column: LabelColumn, declaration: str | None, unknown_code: int | None
) -> pl.Series | None:
    """Return the values of a column that holds one attribute, or None if it is ignored."""
    if declaration == "numeric":
        return parse_numeric_values(column.cells, column.create_error)
    if declaration == "categorical":
        classes = parse_classes(column.cells)
        return classes.replace("-1", None) if unknown_code == -1 else classes
    if is_partition_name(column.name):  # Fold numbers are ignored, and yes/no values rejected.
        if not is_yes_no_column(column.cells):
            return None
    elif not column.cells.count() and column.name.lower() in RESERVED_NAMES:
        return None
    try:
        labels = parse_label_column(column.table, column.index, unknown_code)
    except InputError as error:
        if not (flag := _suggest_declaration(column)):
            raise
        raise InputError(f"{error} If the column is not yes/no, pass: {flag}") from None
    if labels is None:
        return None
    return labels.replace_strict({PRESENT: True, ABSENT: False}, default=None)


def _suggest_declaration(column: LabelColumn) -> str | None:
    if not column.name or is_partition_name(column.name):
        return None
    flag = suggest_flag(column.cells)
    if flag is None or (flag != "--tag-lists" and column.name.lower() in RESERVED_NAMES):
        return None
    return format_declaration(flag, column.name)


def _check_column_name(column: LabelColumn, *, is_declared: bool) -> None:
    if not column.name:
        raise InputError(
            f"{column.position} has no name. If the header lacks one for the images, as CelebA's "
            "does, insert 'image' before it. Otherwise name the column."
        )
    if is_partition_name(column.name) and not is_declared:
        raise InputError(
            f"{column.position}: {column.name!r} seems to divide the rows, but does not say which "
            "are for training and which for testing. Replace it with a column 'split' that holds "
            "train, val and test, or remove it. If it is an attribute, rename it."
        )
