"""Interpret one attribute's column of a label file, and spell new labels as the file does."""

from collections.abc import Sequence

import polars as pl

from midface.annotations.attribute_columns import LabelOptions, check_attribute_names
from midface.annotations.cells import (
    ABSENT,
    PRESENT,
    is_yes_no_column,
    normalize_cells,
    parse_label_column,
)
from midface.annotations.columns import PERSON_COLUMNS
from midface.annotations.declaration_hints import suggest_flag
from midface.annotations.formats.editable_text import quote_cell
from midface.annotations.formats.text import read_text
from midface.annotations.labels import parse_labels
from midface.annotations.name_matching import ImageMatcher
from midface.annotations.raw_table import RawTable
from midface.annotations.sampling import SAMPLING_PREFIX, is_sampling_column
from midface.annotations.split_columns import SPLIT_COLUMNS
from midface.annotations.table_files import clean_table
from midface.annotations.value_cells import fold_class_name, parse_classes
from midface.errors import InputError
from midface.io.spreadsheets import escape_formula

_WORD_PAIRS = (("no", "yes"), ("false", "true"), ("n", "y"), ("f", "t"), ("0", "1"), ("-1", "1"))


def check_attribute_name(attribute: str) -> None:
    """Raise InputError unless `run` reads a column named `attribute` as that attribute."""
    check_attribute_names([(attribute, pl.Boolean(), "`attribute`")])
    error = InputError(
        f"`attribute` cannot be {attribute!r}, because `midface run` would not read a column of "
        "that name as an attribute. Choose another name, such as Wearing_Hat."
    )
    is_reserved = attribute.lower() in (*PERSON_COLUMNS, *SPLIT_COLUMNS)
    if is_reserved or is_sampling_column(attribute) or not attribute.isprintable():
        raise error
    names = (quote_cell(escape_formula(name)) for name in (attribute, SAMPLING_PREFIX + attribute))
    text = f"image_id,{','.join(names)}\na.jpg,1,random\nb.jpg,0,random\n"
    try:
        table = clean_table(read_text("", text.encode()))
        labels = parse_labels(table, ImageMatcher("", ["a.jpg", "b.jpg"]), LabelOptions()).labels
    except InputError:
        raise error from None
    if list(labels) != [attribute]:
        raise error


def check_class_names(classes: Sequence[str]) -> None:
    """Raise InputError unless `run` reads each of `classes` as a class of its own."""
    name_by_key: dict[str, str] = {}
    for name in classes:
        if not name.isprintable() or parse_classes(pl.Series([name], dtype=pl.String)).has_nulls():
            raise InputError(
                f"`classes` has {name!r}, which a label file cannot hold as a class. Rename it."
            )
        if (key := fold_class_name(name)) in name_by_key:
            raise InputError(
                f"`classes` has {name_by_key[key]!r} and {name!r}, which are one class. Keep one."
            )
        name_by_key[key] = name


def is_categorical_column(
    table: RawTable, column_index: int, classes: Sequence[str] | None, *, is_sampled: bool
) -> bool:
    """Return whether an existing column holds classes instead of yes and no.

    Args:
        table: The label table.
        column_index: The index of the attribute's column.
        classes: The classes that the caller expects, if any.
        is_sampled: Whether a session has written to this column before.

    Raises:
        InputError: The column holds neither, or holds yes and no although `classes` are given.
    """
    cells = table.columns[column_index]
    names = set(map(fold_class_name, parse_classes(cells).drop_nulls().unique()))
    if names <= set(map(fold_class_name, classes or ())):
        return classes is not None
    position = f"{table.url}, column {(table.header or [])[column_index]!r}"
    if classes is None and parse_label_column(table, column_index, None) is not None:
        return False
    if is_yes_no_column(cells):
        raise InputError(f"{position} holds yes and no. Omit `classes`, or name another attribute.")
    flag = suggest_flag(cells)
    if flag != "--categorical" and not is_sampled:
        content = {"--numeric": "numbers", "--tag-lists": "lists of tags"}.get(flag or "", "text")
        raise InputError(
            f"{position} holds {content}, and a session labels only yes/no and categorical "
            "attributes. Name another attribute or, if its values are classes, list them all."
        )
    return True


def parse_yes_no_labels(table: RawTable, column_index: int) -> pl.Series:
    """Return a column as Int32: 1 for yes, 0 for no, and null where it is unknown.

    Raises:
        InputError: The column has other values.
    """
    signs = parse_label_column(table, column_index, None)
    if signs is None:
        raise InputError(
            f"{table.url}, column {(table.header or [])[column_index]!r} no longer holds only yes "
            "and no. Correct it, or start the session again."
        )
    return signs.replace_strict({PRESENT: 1, ABSENT: 0}, default=None, return_dtype=pl.Int32)


def parse_class_labels(
    cells: pl.Series, classes: Sequence[str]
) -> tuple[pl.Series, tuple[str, ...]]:
    """Return each cell's Int32 class index, and `classes` followed by the cells' other classes."""
    names = parse_classes(cells)
    distinct_names = names.drop_nulls().unique().sort().to_list()
    name_by_key = {fold_class_name(name): name for name in classes}
    for name in distinct_names:
        name_by_key.setdefault(fold_class_name(name), name)
    index_by_key = {key: index for index, key in enumerate(name_by_key)}
    index_by_name = {name: index_by_key[fold_class_name(name)] for name in distinct_names}
    labels = names.replace_strict(index_by_name, default=None, return_dtype=pl.Int32)
    return labels, tuple(name_by_key.values())


def find_yes_no_spelling(table: RawTable, column_indices: Sequence[int]) -> tuple[str, str]:
    """Return how the first yes/no column among `column_indices` writes no and yes.

    If it has only one of the two, the other comes from a later column that agrees with it. If a
    column holds both 0 and -1, the job may set `unknown` to either, so the result is in words.
    """
    indices = [index for index in column_indices if is_yes_no_column(table.columns[index])]
    if any({"0", "-1"} <= {*normalize_cells(table.columns[index]).values()} for index in indices):
        return "no", "yes"
    spelling: dict[int, str] = {}
    for index in indices:
        signs = parse_label_column(table, index, None)
        counts = (
            pl.DataFrame({"sign": signs, "cell": table.columns[index]}).group_by(pl.all()).len()
        )
        cell_by_sign = dict(counts.sort("len", "cell").select("sign", "cell").iter_rows())
        if all(cell_by_sign.get(sign) == cell for sign, cell in spelling.items()):
            spelling = {sign: cell_by_sign[sign] for sign in {ABSENT, PRESENT} & set(cell_by_sign)}
        if len(spelling) == 2:
            return spelling[ABSENT], spelling[PRESENT]
    cell = next(iter(spelling.values()), "1")
    no, yes = next((pair for pair in _WORD_PAIRS if cell.lower() in pair), ("0", "1"))
    change_case = str.upper if cell.isupper() else str.title if cell.istitle() else str.lower
    return spelling.get(ABSENT, change_case(no)), spelling.get(PRESENT, change_case(yes))
