"""Read the `landmarks` argument of `Predictor.predict`."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from midface.annotations.columns import parse_landmark_table
from midface.annotations.name_matching import ImageMatcher
from midface.annotations.table_files import read_table
from midface.errors import InputError
from midface.inference.batches import Landmarks
from midface.io.locations import Location

LandmarksArgument = str | os.PathLike[str] | ArrayLike | None


def parse_landmarks(
    argument: LandmarksArgument, image_ids: Sequence[str]
) -> list[Landmarks | None]:
    """Return the landmarks of each of `image_ids`, or None for an image that has none.

    Raises:
        InputError: `argument` is a missing or malformed file, or an array of the wrong shape.
    """
    if argument is None:
        return [None] * len(image_ids)
    if isinstance(argument, str | os.PathLike):
        file = Location.from_user_path(argument)
        if file.get_type() != "file":
            raise InputError(f"There is no landmarks file at {file}. Correct the path.")
        matcher = ImageMatcher("the images to predict on", image_ids)
        table = parse_landmark_table(read_table(file.url), matcher)
        by_image_id = dict(table.iter_rows())
        return [by_image_id.get(image_id) for image_id in image_ids]
    try:
        points = np.asarray(argument, np.float32)
    except (ValueError, TypeError):
        points = np.empty((0, 0), np.float32)
    has_valid_shape = points.size == 10 * len(image_ids) and points.shape[-1:] in ((2,), (10,))
    if not has_valid_shape or not np.isfinite(points).all():
        raise InputError(
            f"`landmarks` must hold five finite (x, y) points for each of the {len(image_ids):,} "
            f"images, got the shape {points.shape}."
        )
    return [row.tolist() for row in points.reshape(-1, 10)]
