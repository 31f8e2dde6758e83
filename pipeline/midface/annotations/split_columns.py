"""Find and parse the columns that give each row's split: `split`, or flags such as `is_train`."""

import re

import polars as pl

from midface.annotations.cells import (
    ABSENT,
    PRESENT,
    normalize_cells,
    parse_label_column,
    parse_numbers,
)
from midface.annotations.raw_table import RawTable, compact_name
from midface.errors import InputError

SPLIT_COLUMNS = ("split", "partition")

SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_BY_TEXT = SPLIT_BY_WORD | {"0": "train", "1": "val", "2": "test"}
_EVALUATION_WORD = re.compile("test|val|dev|h[oe]ld.?out")
_MAX_SPLIT_SPELLING_COUNT = 12
_SAMPLE_SIZE = 1000

# These match the result of `compact_name`.
_FILLER = "is|in|for|as|used?|the|of|to|belongs|part|data|flag|mask|image|img|photo|sample|row|only"
_SET = "split|partition|subset|set"
_FLAG_WORD = "|".join(SPLIT_BY_WORD)
_FLAG_NAME = re.compile(f"(?:{_FILLER}|{_SET})*({_FLAG_WORD})(?:{_FILLER}|{_SET})*")
_PARTITION_WORD = f"{_FLAG_WORD}|{_SET}|eval|evaluation|holdout|heldout|k?folds?|cv|oof"
_QUALIFIER = rf"{_FILLER}|not|non|or|vs|id|idx|index|num|number|cross|public|private|\d"
_PARTITION_NAME = re.compile(
    f"(?:{_QUALIFIER})*(?:{_PARTITION_WORD})(?:{_QUALIFIER}|{_PARTITION_WORD})*"
)
# The split of a row in which no flag is set, by the splits that have a flag.
_REMAINING_SPLIT = {
    ("train",): "test",
    ("train", "val"): "test",
    ("test",): "train",
    ("val",): "train",
    ("test", "val"): "train",
}


def find_splits(table: RawTable) -> tuple[pl.Series | None, list[int]]:
    """Parse the split of each row of `table` from whichever columns give it.

    Returns:
        `split`, or None if no column gives it; and the indices of the columns that were used.

    Raises:
        InputError: A cell is not a split, or the columns contradict each other.
    """
    flags = _parse_flags(table)
    split_index = table.find_column(*SPLIT_COLUMNS)
    if split_index is None:
        split_index = _find_column_of_split_words(table)
    if split_index is None:
        return (_combine_flags(table, flags) if flags else None), list(flags)
    splits = parse_splits(table, split_index)
    for index, (split, values) in flags.items():
        # Val is often taken from the rows that a flag puts in train or in test.
        is_conflict = (values == PRESENT) & ~splits.is_in([split, "val"])
        is_conflict |= (values == ABSENT) & (splits == split)
        message = f"this contradicts the row's split in column {split_index + 1}. Keep one column."
        _reject_rows(table, is_conflict, index, message)
    return splits, [split_index, *flags]


def parse_splits(table: RawTable, column_index: int) -> pl.Series:
    """Return one column of `table` as `split`: "train", "val", "test", or null if empty.

    Raises:
        InputError: A cell is not a split, or a column such as `train_test` holds numbers.
    """
    cells = table.columns[column_index]
    column_name = table.header[column_index] if table.header else ""
    if re.search("(?i)train|test|val(id|$|_)", column_name) and parse_numbers(cells).count():
        message = "a number could mean yes, or a split's code. Write train, val and test."
        raise table.create_error(0, column_index, message)
    split_by_cell = {
        cell: _SPLIT_BY_TEXT.get(normalized) for cell, normalized in normalize_cells(cells).items()
    }
    splits = cells.replace_strict(split_by_cell, default=None, return_dtype=pl.String)
    invalid_rows = (splits.is_null() & cells.is_not_null()).arg_true()
    if len(invalid_rows):
        cell = cells[invalid_rows[0]]
        message = f"{cell!r} is not a split. Use train, val and test, or 0, 1 and 2."
        raise table.create_error(invalid_rows[0], column_index, message)
    return splits.alias("split")


def is_partition_name(name: str) -> bool:
    """Return whether the column `name` describes a division of the rows, as `fold_1` does."""
    return bool(_PARTITION_NAME.fullmatch(compact_name(name)))


def _parse_flags(table: RawTable) -> dict[int, tuple[str, pl.Series]]:
    """Return the split and the labels of each yes/no column such as `is_train`, by its index."""
    flags = {}
    words = set()
    for index, name in enumerate(table.header or ()):
        match = _FLAG_NAME.fullmatch(compact_name(name))
        if match and table.columns[index].count():
            values = parse_label_column(table, index, None)
            if values is not None:
                flags[index] = SPLIT_BY_WORD[match[1]], values
                words.add(match[1])
    return {} if words == {"valid"} else flags  # Alone, `is_valid` may mean that a row is usable.


def _find_column_of_split_words(table: RawTable) -> int | None:
    """Return the index of the column, under any name, whose cells say train and test or val."""
    indices = []
    for index, cells in enumerate(table.columns):
        if cells.head(_SAMPLE_SIZE).n_unique() > _MAX_SPLIT_SPELLING_COUNT:
            continue
        if len(distinct_cells := cells.unique()) <= _MAX_SPLIT_SPELLING_COUNT:
            words = set(normalize_cells(distinct_cells).values())
            if words & {"train", "training"} and any(map(_EVALUATION_WORD.search, words)):
                indices.append(index)
    if len(indices) > 1:
        raise InputError(
            f"{table.url}: columns {indices[0] + 1} and {indices[1] + 1} could both hold the "
            "split. Name the correct one 'split'."
        )
    return indices[0] if indices else None


def _combine_flags(table: RawTable, flags: dict[int, tuple[str, pl.Series]]) -> pl.Series:
    splits = pl.repeat(None, len(table.row_numbers), dtype=pl.String, eager=True)
    is_answered = splits.is_not_null()
    for index, (split, values) in flags.items():
        is_set = values == PRESENT
        message = "another column puts this row in a different split. Set one flag in each row."
        _reject_rows(table, is_set & (splits != split), index, message)
        splits = splits.set(is_set, split)
        is_answered |= values == ABSENT
    flagged_splits = tuple(sorted({split for split, _ in flags.values()}))
    if remaining_split := _REMAINING_SPLIT.get(flagged_splits):
        splits = splits.set(splits.is_null() & is_answered, remaining_split)
    return splits.alias("split")


def _reject_rows(table: RawTable, is_invalid: pl.Series, column_index: int, message: str) -> None:
    if is_invalid.any():
        raise table.create_error(is_invalid.arg_true()[0], column_index, message)
