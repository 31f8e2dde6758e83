"""Find and parse the columns by which a label row names one face: an index or a box."""

from dataclasses import dataclass

import polars as pl

from midface.annotations.cells import MISSING_MARKERS, is_yes_no_column, parse_numbers
from midface.annotations.columns import find_landmark_columns
from midface.annotations.raw_table import RawTable, compact_name
from midface.annotations.value_cells import parse_numeric_values
from midface.errors import InputError

BOX_DTYPE = pl.Array(pl.Float32, 4)

# These are results of `compact_name`.
_BOX_PREFIXES = ("box", "bbox", "facebox", "facebbox", "face", "boundingbox", "")
_ORIGIN_NAMES = (("left", "top"), ("x1", "y1"), ("xmin", "ymin"), ("x", "y"))
_CORNER_SPELLINGS = (
    ("left", "top", "right", "bottom"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xmin", "ymin", "xmax", "ymax"),
)
# Beside `w` and `h`, `width` and `height` are the image's.
_SIZE_SPELLINGS = tuple(
    (*origin, *size) for size in (("w", "h"), ("width", "height")) for origin in _ORIGIN_NAMES
)
# COCO's `bbox` holds a width and a height, and other formats' holds two corners.
_AMBIGUOUS_BOX_NAMES = ("bbox", "face_box", "face_bbox", "bounding_box", "boxes", "bboxes")
_COORDINATE = r"""[^\s,;\[\]()'"]+"""
_MAX_FACE_INDEX = 1_000_000


@dataclass(frozen=True)
class FaceColumns:
    """The columns of a table that name a face.

    Attributes:
        face_index: The index of the column `face_index`, or None.
        box: The indices of the box columns: none, one that holds lists, or four.
        has_size: Whether the last two of four box columns are a width and a height.
    """

    face_index: int | None
    box: list[int]
    has_size: bool = False

    @property
    def indices(self) -> list[int]:
        """The indices of all of these columns."""
        return self.box if self.face_index is None else [self.face_index, *self.box]


def find_face_columns(table: RawTable) -> FaceColumns:
    """Return the face columns that the header of `table` names. Yes/no columns are no box."""
    header = [compact_name(name) for name in table.header or ()]
    face_index = header.index("faceindex") if "faceindex" in header else None
    list_index = table.find_column("box")
    if list_index is not None and not is_yes_no_column(table.columns[list_index]):
        return FaceColumns(face_index, [list_index])
    landmark_indices = set(find_landmark_columns(table) or ())
    for prefix in _BOX_PREFIXES:
        for spelling in (*_CORNER_SPELLINGS, *_SIZE_SPELLINGS):
            if not all(prefix + name in header for name in spelling):
                continue
            indices = [header.index(prefix + name) for name in spelling]
            is_yes_no = all(is_yes_no_column(table.columns[index]) for index in indices)
            if not is_yes_no and landmark_indices.isdisjoint(indices):
                return FaceColumns(face_index, indices, spelling in _SIZE_SPELLINGS)
    return FaceColumns(face_index, [])


def parse_face_keys(table: RawTable, columns: FaceColumns) -> list[pl.Series]:
    """Return each row's `face_index` and `box`. The index is null if there is a box, else not.

    Raises:
        InputError: An index or a box is invalid, or the boxes' convention is unknown.
    """
    ambiguous_index = table.find_column(*_AMBIGUOUS_BOX_NAMES)
    if not columns.indices and ambiguous_index is not None and table.header:
        raise InputError(
            f"{table.url}: the column {table.header[ambiguous_index]!r} could hold two corners, or "
            "a corner and a size. If it holds left, top, right and bottom, rename it 'box'. "
            "Otherwise replace it with the columns x, y, width and height."
        )
    face_indices, boxes = create_subject_keys(len(table.row_numbers))
    if columns.face_index is not None:
        face_indices = _parse_face_indices(table, columns.face_index).fill_null(0)
    if columns.box:
        boxes = _parse_boxes(table, columns)
    return [face_indices.set(boxes.is_not_null(), None).alias("face_index"), boxes.alias("box")]


def create_subject_keys(row_count: int) -> list[pl.Series]:
    """Return `face_index` and `box` for `row_count` rows that each name an image's subject."""
    return [
        pl.repeat(0, row_count, dtype=pl.Int32, eager=True).alias("face_index"),
        pl.Series("box", dtype=BOX_DTYPE).extend_constant(None, row_count),
    ]


def check_subject_rows(table: RawTable, columns: FaceColumns) -> list[str]:
    """Check the face columns of a dataset without `all_faces`, and return notes for the user.

    Raises:
        InputError: A row has the index of a face other than the subject.
    """
    if columns.face_index is not None:
        cells = table.columns[columns.face_index]
        other_rows = (parse_numbers(cells).fill_nan(0) != 0).arg_true()
        if len(other_rows):
            message = (
                f"this row labels face {cells[other_rows[0]]}, and the job reads only each image's "
                "subject, face 0. Pass --all-faces, or remove the other faces' rows."
            )
            raise table.create_error(other_rows[0], columns.face_index, message)
    elif columns.box or table.find_column(*_AMBIGUOUS_BOX_NAMES) is not None:
        return [
            "the boxes are ignored, and each label goes to the image's most prominent face. "
            "To label the face in each box, pass --all-faces"
        ]
    return []


def _parse_face_indices(table: RawTable, column_index: int) -> pl.Series:
    values = _parse_column(table, column_index)
    is_invalid = (values % 1 != 0) | ~values.is_between(0, _MAX_FACE_INDEX)
    if is_invalid.any():
        row_index = is_invalid.arg_true()[0]
        cell = table.columns[column_index][row_index]
        message = f"{cell!r} is not a face index. Count an image's faces from 0, as `predict` does."
        raise table.create_error(row_index, column_index, message)
    return values.cast(pl.Int32)


def _parse_boxes(table: RawTable, columns: FaceColumns) -> pl.Series:
    """Return each row's (left, top, right, bottom), or null if it has no box."""
    if len(columns.box) == 1:
        cells = table.columns[columns.box[0]]
        is_filled = (~cells.str.to_lowercase().is_in([*MISSING_MARKERS, "[]"])).fill_null(False)
        items = cells.str.extract_all(_COORDINATE)
        is_complete = items.list.len() == 4
        sides = [parse_numbers(items.list.get(index, null_on_oob=True)) for index in range(4)]
    else:
        sides = [_parse_column(table, index) for index in columns.box]
        is_filled = pl.select(pl.coalesce(sides).is_not_null()).to_series()
        is_complete = is_filled
        if columns.has_size:
            sides[2:] = sides[0] + sides[2], sides[1] + sides[3]
    left, top, right, bottom = sides
    is_valid = is_complete & (right - left).is_finite() & (bottom - top).is_finite()
    is_valid &= (left < right) & (top < bottom)
    invalid_rows = (is_filled & ~is_valid.fill_null(False)).arg_true()
    if len(invalid_rows):
        raise _create_box_error(table, columns, invalid_rows[0], "is not a box")
    if is_filled.any() and (right < 2).all() and (bottom < 2).all():
        problem = "seems to be in fractions of the image's size, like every other box"
        raise _create_box_error(table, columns, is_filled.arg_true()[0], problem)
    return pl.select(pl.when(is_filled).then(pl.concat_arr(sides))).to_series()


def _parse_column(table: RawTable, column_index: int) -> pl.Series:
    return parse_numeric_values(
        table.columns[column_index],
        lambda row_index, message: table.create_error(row_index, column_index, message),
    )


def _create_box_error(
    table: RawTable, columns: FaceColumns, row_index: int, problem: str
) -> InputError:
    text = ", ".join(table.columns[index][row_index] or "" for index in columns.box)
    convention = "left, top, right and bottom in pixels, with left < right and top < bottom"
    if columns.has_size:
        convention = "the top left corner, and a positive width and height, in pixels"
    message = f"{text!r} {problem}. Give {convention}."
    return table.create_error(row_index, columns.box[0], message)
