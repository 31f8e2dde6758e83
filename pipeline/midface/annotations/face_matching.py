"""Match the boxes that label rows give to the faces that the detector found."""

import polars as pl

from midface.errors import InputError

# Detectors and annotators draw one face as a tight rectangle, a square or a whole head. Such boxes
# differ up to four times in area, but the smaller one lies mostly inside the larger one.
_MIN_IOU = 0.25
_MIN_CONTAINED_FRACTION = 0.6
# A box that overlaps a face this much names it, even if another box overlaps the face more.
_DUPLICATE_IOU = 0.5
# With fewer matches than this fraction of the possible ones, the boxes have another convention.
_MIN_MATCHED_FRACTION = 0.2
_MIN_POSSIBLE_MATCH_COUNT = 5

_FACE_KEY = ["image_id", "face_index"]
_SIDES = ("left", "top", "right", "bottom")


def resolve_face_indices(label_rows: pl.DataFrame, faces: pl.DataFrame) -> pl.DataFrame:
    """Fill each null `face_index` of `label_rows` with that of the face in the row's `box`.

    Within an image, boxes and faces are paired one to one, by decreasing intersection over union
    (IoU). A box that matches no face gets -1, -2, ... from left to right. Rows that name the same
    face are merged.

    Args:
        label_rows: `Dataset.label_rows`.
        faces: `image_id`, `face_index` and `box` of the detected faces. `box` is null for an image
            with no usable face.

    Returns:
        The columns of `label_rows`, with a row for each face, sorted by `image_id` and
        `face_index`.

    Raises:
        InputError: Two rows give one face different labels, or nearly no box matches a face.
    """
    if not label_rows["face_index"].has_nulls():
        return label_rows.sort(_FACE_KEY)
    boxes = label_rows.with_row_index("row").filter(pl.col("face_index").is_null())
    boxes = boxes.select("row", "image_id", *_unpack_box(""))
    detections = faces.drop_nulls("box").with_row_index("face")
    detections = detections.select("face", *_FACE_KEY, *_unpack_box("face_"))
    matches = _select_matches(_find_overlaps(boxes, detections))
    _check_match_count(boxes, detections, matches)
    unmatched = boxes.join(matches, on="row", how="anti").sort(*_SIDES)
    unmatched = unmatched.select("row", face_index=-pl.int_range(1, pl.len() + 1).over("image_id"))
    face_indices = label_rows["face_index"].clone()
    for assigned in (matches, unmatched):
        face_indices.scatter(assigned["row"], assigned["face_index"].cast(face_indices.dtype))
    return _merge_duplicate_rows(label_rows.with_columns(face_indices)).sort(_FACE_KEY)


def _unpack_box(prefix: str) -> list[pl.Expr]:
    return [pl.col("box").arr.get(index).alias(prefix + side) for index, side in enumerate(_SIDES)]


def _find_overlaps(boxes: pl.DataFrame, detections: pl.DataFrame) -> pl.DataFrame:
    """Return `row`, `face`, `face_index` and `iou` of each pair that may match, best first."""
    left, top, right, bottom = map(pl.col, _SIDES)
    face_left, face_top, face_right, face_bottom = (pl.col(f"face_{side}") for side in _SIDES)
    width = pl.min_horizontal(right, face_right) - pl.max_horizontal(left, face_left)
    height = pl.min_horizontal(bottom, face_bottom) - pl.max_horizontal(top, face_top)
    intersection = width.clip(0) * height.clip(0)
    area = (right - left) * (bottom - top)
    face_area = (face_right - face_left) * (face_bottom - face_top)
    iou = intersection / (area + face_area - intersection)
    is_contained = intersection > _MIN_CONTAINED_FRACTION * pl.min_horizontal(area, face_area)
    # Streaming holds only the overlapping pairs, of the many that an image of a crowd has.
    pairs = boxes.lazy().join(detections.lazy(), on="image_id")
    pairs = pairs.filter(is_contained, iou >= _MIN_IOU).select("row", "face", "face_index", iou=iou)
    return pairs.collect(engine="streaming").sort(-pl.col("iou"), "face", "row")


def _select_matches(overlaps: pl.DataFrame) -> pl.DataFrame:
    """Return the `row` and `face_index` of each box that is matched among `overlaps`."""
    rounds = [overlaps.clear()]
    remaining = overlaps
    while remaining.height:
        is_mutual_best = pl.col("row").is_first_distinct() & pl.col("face").is_first_distinct()
        rounds.append(remaining.filter(is_mutual_best))
        for key in ("row", "face"):
            remaining = remaining.join(rounds[-1], on=key, how="anti", maintain_order="left")
    duplicates = overlaps.filter(pl.col("iou") >= _DUPLICATE_IOU)
    matches = pl.concat([*rounds, duplicates]).filter(pl.col("row").is_first_distinct())
    return matches.select("row", "face_index")


def _check_match_count(
    boxes: pl.DataFrame, detections: pl.DataFrame, matches: pl.DataFrame
) -> None:
    """Reject boxes that miss the faces. Faces that the detector missed do not count."""
    face_counts = detections.group_by("image_id").len("face_count")
    counts = boxes.group_by("image_id").len("box_count").join(face_counts, on="image_id")
    possible_count = counts.select(pl.min_horizontal("box_count", "face_count").sum()).item()
    if possible_count < _MIN_POSSIBLE_MATCH_COUNT:
        return
    if matches.height >= _MIN_MATCHED_FRACTION * possible_count:
        return
    unmatched = boxes.join(matches, on="row", how="anti")
    example = unmatched.join(detections, on="image_id").sort("row", "face").row(0, named=True)
    raise InputError(
        f"Only {matches.height:,} of the {boxes.height:,} labelled boxes match a detected face. In "
        f"{example['image_id']!r}, a label has the box {[round(example[side]) for side in _SIDES]}"
        f", and the detector found {[round(example[f'face_{side}']) for side in _SIDES]}. Give "
        "left, top, right and bottom in pixels of the full image, or name the columns x, y, width "
        "and height if that is what they hold."
    )


def _merge_duplicate_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Combine the known values of the rows that have the same `image_id` and `face_index`."""
    is_duplicate = rows.select(_FACE_KEY).is_duplicated()
    if not is_duplicate.any():
        return rows
    attributes = rows["labels"].struct.fields
    # The fields are named by index here, because Polars reads some names as patterns.
    name_by_column = {str(index): f"label {name!r}" for index, name in enumerate(attributes)}
    label_columns = list(name_by_column)
    duplicates = rows.with_columns(rows["labels"].struct.rename_fields(label_columns))
    groups = duplicates.filter(is_duplicate).unnest("labels").group_by(_FACE_KEY)
    name_by_column["person"] = "person"
    values = groups.agg(pl.col(list(name_by_column)).drop_nulls().unique(maintain_order=True))
    for column, name in name_by_column.items():
        conflicts = values.filter(pl.col(column).list.len() > 1).sort(_FACE_KEY)
        if conflicts.height:
            image_id, face_index, cells = conflicts.select(*_FACE_KEY, column).row(0)
            raise InputError(
                f"Two label rows name face {face_index} of {image_id!r}, and differ in its {name}: "
                f"{cells[0]!r} and {cells[1]!r}. Keep one of them. A row with neither a box nor a "
                "face_index names face 0."
            )
    merged = groups.agg(pl.all().drop_nulls().first()).with_columns(
        labels=pl.struct(label_columns).struct.rename_fields(attributes)
    )
    return pl.concat([rows.filter(~is_duplicate), merged.select(rows.columns)])
