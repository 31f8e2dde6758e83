"""Combine a label table, directory classes and identities into a row for each labelled face."""

import polars as pl

from midface.annotations.attribute_columns import check_attribute_names
from midface.annotations.cells import parse_people
from midface.annotations.face_columns import BOX_DTYPE, create_subject_keys
from midface.annotations.labels import LabelTable
from midface.annotations.sampling import SAMPLING_COLUMNS

_MISSING_PERSON_VALUES = ["NA", "N/A", "#N/A", "NaN", "null", "NULL", "?"]  # R writes NA.
_NO_FACES = pl.DataFrame(
    schema={"image_id": pl.String, "face_index": pl.Int32, "box": BOX_DTYPE, "person": pl.String}
)
NO_LABEL_ROWS = _NO_FACES.with_columns(pl.Series("labels", dtype=pl.Struct({})))


def create_label_rows(
    label_table: LabelTable | None, image_ids: pl.Series, directory_labels: pl.Series | None
) -> pl.DataFrame:
    """Return `Dataset.label_rows`, with only the label table's people.

    Args:
        label_table: The label table, if there is one.
        image_ids: The images of `directory_labels`.
        directory_labels: The label of each image's subject, or null, under its attribute's name.

    Raises:
        InputError: The name of `directory_labels` collides with another column.
    """
    faces = label_table.faces if label_table else _NO_FACES
    labels = label_table.labels if label_table else {}
    if directory_labels is not None:
        check_attribute_names(
            (name, values.dtype, "`labels_from_directories`")
            for name, values in [*labels.items(), (directory_labels.name, directory_labels)]
        )
        subjects = pl.DataFrame(
            [image_ids, *create_subject_keys(len(image_ids)), directory_labels.alias("value")]
        )
        faces = faces.with_row_index("row").join(
            subjects.drop_nulls("value").drop("box"),
            on=["image_id", "face_index"],
            how="full" if labels else "right",
            coalesce=True,
            maintain_order="left_right" if labels else "right",
        )
        labels = {name: values.gather(faces["row"]) for name, values in labels.items()}
        labels[directory_labels.name] = faces["value"]
    if not labels:
        return NO_LABEL_ROWS
    names = [name for name in (*_NO_FACES.columns, *SAMPLING_COLUMNS) if name in faces]
    rows = faces.select(names).with_columns(pl.DataFrame(labels).to_struct("labels"))
    return rows.sort("image_id", "face_index", maintain_order=True)


def drop_unknown_rows(label_rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `label_rows` in which at least one label is known."""
    is_known = [values.alias("").is_not_null() for values in label_rows["labels"].struct.unnest()]
    return label_rows.filter(pl.any_horizontal(False, *is_known))


def assign_people(
    frame: pl.DataFrame, label_rows: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give each image and its subject's label row the same `person`, in one spelling.

    The subject's row is that of face 0. Before detection has numbered an image's boxes, it is the
    row of the largest box.

    Args:
        frame: A row for each annotated image. If it has `person`, that replaces the subject's.
        label_rows: The result of `create_label_rows`.

    Returns:
        `frame` and `label_rows`, both with `person`.
    """
    left, top, right, bottom = (pl.col("box").arr.get(index) for index in range(4))
    area = (right - left) * (bottom - top)
    rows = label_rows.select("image_id", "face_index", "person", area=area).with_row_index("row")
    subjects = rows.filter(pl.col("face_index").fill_null(0) == 0).sort(
        "area", descending=True, nulls_last=False, maintain_order=True
    )
    subjects = subjects.filter(pl.col("image_id").is_first_distinct())
    people = label_rows["person"].clone()
    if "person" in frame:
        subjects = subjects.drop("person").join(frame, on="image_id").sort("row")
        people.scatter(subjects["row"], subjects["person"])
    else:
        subjects = subjects.select("image_id", "person")
        frame = frame.join(subjects, on="image_id", how="left", maintain_order="left")
    people = parse_people(pl.concat([frame["person"], people]))
    people = people.replace(_MISSING_PERSON_VALUES, None)
    return frame.with_columns(people[: frame.height]), label_rows.with_columns(
        people[frame.height :]
    )
