import polars as pl
import pytest

from midface.annotations.face_matching import resolve_face_indices
from midface.errors import InputError

KEY_SCHEMA = {"image_id": pl.String, "face_index": pl.Int32, "box": pl.Array(pl.Float32, 4)}
LEFT_FACE, RIGHT_FACE = [100, 100, 180, 200], [190, 100, 270, 200]
FACES = pl.DataFrame(
    [("a", 0, RIGHT_FACE), ("a", 1, LEFT_FACE), ("empty", None, None)], KEY_SCHEMA, orient="row"
)


def create_label_rows(*rows):
    """Each of `rows` is (image_id, face_index, box, a label, an age)."""
    frame = pl.DataFrame([row[:3] for row in rows], KEY_SCHEMA, orient="row")
    labels = pl.DataFrame(
        [row[3:] for row in rows], {"^H.*$": pl.Boolean, "age": pl.Float32}, orient="row"
    )
    return frame.with_columns(person=pl.lit(None, pl.String), labels=labels.to_struct())


def resolve_ages(*rows):
    resolved = resolve_face_indices(create_label_rows(*rows), FACES)
    return [(*key, labels["age"]) for *key, _, _, labels in resolved.iter_rows()]


@pytest.mark.parametrize(
    "box",
    [LEFT_FACE, [95, 115, 185, 205], [75, 50, 205, 215], [115, 130, 165, 185]],
    ids=["same", "square", "head", "tight"],
)
def test_box_in_any_convention_matches_its_face(box):
    assert resolve_ages(("a", None, box, True, 30)) == [("a", 1, 30)]


def test_unmatched_boxes_get_negative_indices_from_left_to_right():
    actual = resolve_ages(
        ("empty", None, LEFT_FACE, True, 1),
        ("a", None, [400, 0, 450, 50], True, 2),
        ("a", None, [120, 120, 140, 140], True, 3),
        ("a", 0, None, True, 4),
    )
    assert actual == [("a", -2, 2), ("a", -1, 3), ("a", 0, 4), ("empty", -1, 1)]


def test_face_is_matched_only_to_its_best_box():
    actual = resolve_ages(("a", None, [75, 50, 205, 215], True, 1), ("a", None, LEFT_FACE, True, 2))
    assert actual == [("a", -1, 1), ("a", 1, 2)]


def test_rows_that_name_one_face_are_merged():
    rows = create_label_rows(("a", 0, None, True, None), ("a", None, RIGHT_FACE, None, 30))
    resolved = resolve_face_indices(rows, FACES)
    assert resolved.schema == rows.schema
    assert resolved["labels"].to_list() == [{"^H.*$": True, "age": 30}]


def test_different_labels_for_one_face_are_rejected():
    with pytest.raises(InputError, match=r"face 1 of 'a', .* label 'age': 30.0 and 31.0"):
        resolve_ages(("a", None, LEFT_FACE, True, 30), ("a", None, [101, 99, 180, 200], True, 31))


def test_boxes_of_another_image_size_are_rejected():
    image_ids = list("abcde")
    faces = pl.DataFrame([(name, 0, LEFT_FACE) for name in image_ids], KEY_SCHEMA, orient="row")
    rows = create_label_rows(*((name, None, [25, 25, 45, 50], True, 1) for name in image_ids))
    with pytest.raises(InputError, match=r"Only 0 of the 5 .* \[25, 25, 45, 50\]"):
        resolve_face_indices(rows, faces)
