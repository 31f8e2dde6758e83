"""Identify and parse the image, split, person and landmark columns of a table."""

import re

import polars as pl

from midface.annotations.cells import parse_numbers, parse_people
from midface.annotations.name_matching import ImageMatcher
from midface.annotations.raw_table import RawTable, compact_name, contains_image_name
from midface.annotations.row_groups import RowGroups
from midface.annotations.split_columns import SPLIT_COLUMNS, find_splits, parse_splits
from midface.errors import InputError
from midface.sources.image_names import IMAGE_EXTENSION_PATTERN

IMAGE_COLUMNS = (
    "image_id",
    "image",
    "filename",
    "file_name",
    "file",
    "path",
    "image_path",
    "photo",
    "picture",
    "img",
)
PERSON_COLUMNS = ("identity", "person", "person_id")
LANDMARK_COLUMNS = tuple(
    f"{point}_{axis}"
    for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    for axis in "xy"
)

_LANDMARK_SPELLINGS = (
    [name.replace("_", "") for name in LANDMARK_COLUMNS],
    [re.sub("(left|right)mouth", r"mouth\1", name).replace("_", "") for name in LANDMARK_COLUMNS],
    *([f"{axis}{first + point}" for point in range(5) for axis in "xy"] for first in (0, 1)),
)
_MISSING_COORDINATE = r"(?i)^(#?n/?a|nan|null)$"
# The compact form of a header that can only mean the image column.
_IMAGE_COLUMN_NAME = re.compile(
    "(face|frame|sample|full|base|rel|relative|im|f)?"
    "(image|img|photo|picture|pic|file|name|path|id|key|url|jpg|index)+(number|no)?"
)
# A column of image names without extensions is recognized by its fraction of distinct values.
_MIN_DISTINCT_FRACTION = 0.9


def find_image_column(table: RawTable, matcher: ImageMatcher) -> int:
    """Return the index of the column of `table` that names the images.

    In order of preference: a column with a name from IMAGE_COLUMNS, unless only other columns
    hold file names; the only column of file names; the column that `matcher` matches; the first.

    Raises:
        InputError: Several columns match the images.
    """
    if table.image_index is not None:
        return table.image_index
    file_name_indices = [
        index
        for index, cells in enumerate(table.columns)
        if cells.head(2).str.contains(IMAGE_EXTENSION_PATTERN).any()
    ]
    for name in IMAGE_COLUMNS:
        index = table.find_column(name)
        if index is None:
            continue
        if index in file_name_indices:
            return index
        if not file_name_indices and not _is_binary_column(table.columns[index]):
            return index
    default_index = file_name_indices[0] if file_name_indices else 0
    if len(file_name_indices) == 1 or table.header is None:
        return default_index

    candidates = file_name_indices or [
        index
        for index, cells in enumerate(table.columns)
        if cells.n_unique() > max(2, _MIN_DISTINCT_FRACTION * len(cells))
    ]
    matching_indices = [
        index for index in candidates if matcher.has_match(*table.columns[index].drop_nulls())
    ]
    if len(matching_indices) > 1:
        raise InputError(
            f"{table.url}: columns {matching_indices[0] + 1} and {matching_indices[1] + 1} could "
            "both name the images. Name the correct one 'image'."
        )
    return matching_indices[0] if matching_indices else default_index


def is_image_column_name(name: str) -> bool:
    """Return whether the header `name` describes image names, as "File_Name" or "id" does."""
    return bool(_IMAGE_COLUMN_NAME.fullmatch(compact_name(name)))


def starts_with_image_row(table: RawTable, matcher: ImageMatcher) -> bool:
    """Return whether the first row of `table` describes an image instead of being a header."""
    first_row = [cells[0] or "" for cells in table.columns]
    if contains_image_name(first_row):
        return True
    # An image's stem may equal a column name, as for "image.jpg". The header takes precedence.
    standard_names = (*IMAGE_COLUMNS, *SPLIT_COLUMNS, *PERSON_COLUMNS)
    if table.promote_header().find_column(*standard_names) is not None:
        return False
    return matcher.has_match(first_row[0])


def _create_image_frame(
    table: RawTable, image_ids: pl.Series, value_columns: list[pl.Series]
) -> pl.DataFrame:
    """Return `image_id` and `value_columns` for each matched image, whose rows must agree."""
    groups = RowGroups.from_image_ids(table, image_ids)
    return groups.select_first_rows(value_columns, "Keep one of them.")


def parse_landmarks(
    table: RawTable, column_indices: list[int], separators: str = ".,"
) -> pl.Series:
    """Parse ten columns of `table`, whose `column_indices` are in the order of LANDMARK_COLUMNS.

    A number is refused if one of the characters in `separators` could mark its thousands.

    Returns:
        `landmarks`: ten Float32 pixel coordinates for each row, or null if all ten are empty.

    Raises:
        InputError: A row has some coordinates, but not ten finite numbers.
    """
    frame = pl.DataFrame({str(index): table.columns[index] for index in column_indices})
    frame = frame.select(pl.when(~pl.all().str.contains(_MISSING_COORDINATE)).then(pl.all()))
    coordinates = pl.DataFrame([_parse_coordinates(cells) for cells in frame])
    _check_thousands_separators(table, frame, coordinates, separators)
    is_filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    for column_index, values in zip(column_indices, coordinates, strict=True):
        invalid_rows = (is_filled & ~values.is_finite().fill_null(False)).arg_true()
        if len(invalid_rows):
            cell = table.columns[column_index][invalid_rows[0]] or ""
            message = f"{cell!r} is not a coordinate. Write ten numbers, or leave all ten empty."
            raise table.create_error(invalid_rows[0], column_index, message)
    landmarks = pl.when(is_filled).then(pl.concat_arr(pl.all()))
    return coordinates.select(landmarks=landmarks).to_series()


def find_landmark_columns(table: RawTable) -> list[int] | None:
    """Return the indices of the ten landmark columns that the header of `table` names, or None."""
    header = [compact_name(name) for name in table.header or ()]
    for names in _LANDMARK_SPELLINGS:
        if set(names) <= set(header):
            return [header.index(name) for name in names]
    return None


def parse_split_table(table: RawTable, matcher: ImageMatcher) -> pl.DataFrame:
    """Parse a table of splits, whose image names `matcher` resolves.

    Returns:
        A frame with `image_id` and `split`, with a row for each matched image.

    Raises:
        InputError: The file is malformed, or its split column is ambiguous or invalid.
    """
    table, image_ids, value_indices = _match_rows(table, matcher)
    splits, _ = find_splits(table)
    if splits is None:
        splits = parse_splits(table, _select_value_column(table, value_indices, SPLIT_COLUMNS))
    return _create_image_frame(table, image_ids, [splits])


def parse_identity_table(table: RawTable, matcher: ImageMatcher) -> pl.DataFrame:
    """Parse a table of identities, whose image names `matcher` resolves.

    Returns:
        A frame with `image_id` and `person`, with a row for each matched image.

    Raises:
        InputError: The file is malformed, or its person column is ambiguous.
    """
    table, image_ids, value_indices = _match_rows(table, matcher)
    column_index = _select_value_column(table, value_indices, PERSON_COLUMNS)
    return _create_image_frame(table, image_ids, [parse_people(table.columns[column_index])])


def parse_landmark_table(table: RawTable, matcher: ImageMatcher) -> pl.DataFrame:
    """Parse a table of landmarks, whose image names `matcher` resolves.

    Returns:
        A frame with `image_id` and `landmarks` (ten pixel coordinates in the order of
        LANDMARK_COLUMNS, or null), with a row for each matched image.

    Raises:
        InputError: The file is malformed, or does not have ten coordinate columns.
    """
    table, image_ids, value_indices = _match_rows(table, matcher)
    column_indices = find_landmark_columns(table) or value_indices
    if len(column_indices) != len(LANDMARK_COLUMNS):
        raise InputError(
            f"{table.url} has {len(column_indices)} columns beside the image. Landmarks need these "
            f"ten: {', '.join(LANDMARK_COLUMNS)}."
        )
    return _create_image_frame(table, image_ids, [parse_landmarks(table, column_indices)])


def _parse_coordinates(cells: pl.Series) -> pl.Series:
    """Parse numbers, without the thousands separators that cannot be decimal marks."""
    cells = cells.str.normalize("NFKC").str.replace(r"^(\d\d?)[ '](\d{3}\b)", "${1}${2}")
    return parse_numbers(cells.str.replace(r"^(\d\d?)[.,](\d{3}[.,])", "${1}${2}"))


def _check_thousands_separators(
    table: RawTable, frame: pl.DataFrame, coordinates: pl.DataFrame, separators: str
) -> None:
    """Reject "1,003" among whole numbers such as 998, where it would be read as a fraction."""
    for cells, values in zip(frame, coordinates, strict=True):
        is_grouped = cells.str.contains(rf"^[1-9]\d?[{separators}]\d{{3}}$")
        other_values = values.filter(~is_grouped)
        if is_grouped.any() and (other_values >= 100).any() and (other_values % 1 == 0).all():
            row_index = is_grouped.arg_true()[0]
            message = f"{cells[row_index]!r} could be thousands. Remove the thousands separators."
            raise table.create_error(row_index, int(cells.name), message)


def _is_binary_column(cells: pl.Series) -> bool:
    """Return whether `cells` has at most two distinct values, and too many rows for chance."""
    return cells.drop_nulls().n_unique() <= 2 and len(cells) > 4


def _match_rows(table: RawTable, matcher: ImageMatcher) -> tuple[RawTable, pl.Series, list[int]]:
    """Find the image of each row of a table whose header is optional.

    Returns:
        The table, each row's image ID, and the indices of the other non-empty columns.
    """
    if table.header is None and not starts_with_image_row(table, matcher):
        table = table.promote_header()
    image_index = find_image_column(table, matcher)
    value_indices = [
        index for index, cells in enumerate(table.columns) if index != image_index and cells.count()
    ]
    return table, matcher.match_column(table, image_index), value_indices


def _select_value_column(table: RawTable, value_indices: list[int], names: tuple[str, ...]) -> int:
    """Return the index of the column with one of `names`, or else the only value column."""
    if (named_index := table.find_column(*names)) is not None:
        return named_index
    if len(value_indices) != 1:
        raise InputError(
            f"{table.url} has {len(value_indices)} columns beside the image. "
            f"Keep one, or name one {names[0]!r}."
        )
    return value_indices[0]
