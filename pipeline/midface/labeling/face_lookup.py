"""Find the row of each face that a caller names."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from midface.errors import InputError
from midface.labeling.learner import Rows

FaceKey = str | tuple[str, int]  # An `image_id`, which names its subject, or with a `face_index`.


def find_face_rows(faces: pl.DataFrame, keys: Iterable[FaceKey]) -> Rows:
    """Return the index in `faces` of each of `keys`.

    Raises:
        InputError: A key is malformed, or names no usable face.
    """
    pairs = [_parse_key(key) for key in ([keys] if isinstance(keys, str) else keys)]
    if not pairs:
        return np.empty(0, np.intp)
    matches = faces.with_row_index("row").filter(
        pl.col("image_id").is_in([image_id for image_id, _ in pairs])
    )
    row_by_pair = {
        (match["image_id"], match.get("face_index", 0)): match["row"]
        for match in matches.iter_rows(named=True)
    }
    for image_id, face_index in pairs:
        if (image_id, face_index) not in row_by_pair:
            face = f"face {face_index}" if face_index else "face"
            raise InputError(
                f"The dataset has no usable {face} in an image with the id {image_id!r}. "
                "The store's faces table lists each id and its status."
            )
    return np.array([row_by_pair[pair] for pair in pairs], np.intp)


def _parse_key(key: object) -> tuple[str, int]:
    match key:
        case str():
            return key, 0
        case (str(image_id),):
            return image_id, 0
        case (str(image_id), int() | np.integer() as face_index):
            return image_id, int(face_index)
    raise InputError(f"A face is an image_id, or (image_id, face_index), got {key!r}.")
