"""Crop the stored faces out of their source images, for display."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl
from PIL import Image

from midface.errors import InputError
from midface.io.prefetch import map_in_threads
from midface.query.store import Store
from midface.sources.base import ImageEntry
from midface.sources.container import ContainerSource, MissingImageError
from midface.sources.registry import find_source
from midface.vision.alignment import CROPS, Crop
from midface.vision.codecs.errors import BadImageError
from midface.vision.decoding import DecodedImage

HEAD_CROP = CROPS["head"]
_THREAD_COUNT = 4
_READ_ERRORS = (MissingImageError, PermissionError, InputError)

FaceId = tuple[str, int]  # `image_id` and `face_index`, which is 0 in a single-face dataset.


class FullImage(NamedTuple):
    """The whole image of a face.

    Attributes:
        image: The upright image, which may be downscaled.
        box: The face's (left, top, right, bottom), as fractions of the width and height. None if
            its landmarks were given.
    """

    image: Image.Image
    box: list[float] | None


@dataclass(frozen=True)
class FaceImageReader:
    """Reads the images of stored faces, and no other file of the source. It is thread-safe.

    Attributes:
        source: The dataset's images.
        face_rows: A result of `scan_usable_faces`. Collect it first to read many times.
    """

    source: ContainerSource
    face_rows: pl.LazyFrame

    def has_face(self, face: FaceId) -> bool:
        """Return whether `face` is a usable face of the dataset."""
        return bool(self._find_rows({face}))

    def read_crops(
        self, faces: Iterable[FaceId], crop: Crop = HEAD_CROP
    ) -> dict[FaceId, Image.Image]:
        """Return each of `faces` on `crop`, except unknown and unreadable ones."""
        rows_by_image = self._find_rows(set(faces))

        def crop_faces(file: tuple[str, bytes | Image.Image]) -> dict[FaceId, Image.Image]:
            image_id, content = file
            try:
                image = DecodedImage(content)
                return {
                    (image_id, face_index): Image.fromarray(image.crop_face(row["landmarks"], crop))
                    for face_index, row in rows_by_image[image_id].items()
                }
            except BadImageError:
                return {}

        files = _read_available_images(self.source, list(rows_by_image))
        return {
            face: image
            for crops in map_in_threads(crop_faces, files, _THREAD_COUNT)
            for face, image in crops.items()
        }

    def read_full_image(self, face: FaceId, max_side: int) -> FullImage | None:
        """Return the image of `face` within `max_side` pixels, or None if it is unavailable."""
        rows_by_image = self._find_rows({face})
        for image_id, content in _read_available_images(self.source, list(rows_by_image)):
            with suppress(BadImageError):
                image = DecodedImage(content)
                width, height = image.size
                scale = min(1, max_side / max(width, height))
                size = max(1, round(width * scale)), max(1, round(height * scale))
                box = rows_by_image[image_id][face[1]]["box"]
                return FullImage(
                    image.resize_region((0, 0, width, height), size),
                    box and [value / side for value, side in zip(box, image.size * 2, strict=True)],
                )
        return None

    def _find_rows(self, faces: set[FaceId]) -> dict[str, dict[int, dict[str, list[float]]]]:
        """Return the stored rows of `faces`, by image id and then by face index."""
        is_selected = pl.col("image_id").is_in([image_id for image_id, _ in faces])
        rows_by_image: dict[str, dict[int, dict[str, list[float]]]] = {}
        for row in self.face_rows.filter(is_selected).collect().iter_rows(named=True):
            image_id, face_index = row["image_id"], row.get("face_index", 0)
            if (image_id, face_index) in faces:
                rows_by_image.setdefault(image_id, {})[face_index] = row
        return rows_by_image


def scan_usable_faces(store: Store, dataset: str) -> pl.LazyFrame:
    """Scan the key columns, box and landmarks of each face in `dataset` that has landmarks."""
    columns = pl.selectors.by_name("image_id", "face_index", "box", "landmarks", require_all=False)
    return store.faces(dataset=dataset).drop_nulls("landmarks").select(columns)


def read_aligned_crops(
    store: Store, dataset: str, faces: Iterable[FaceId], crop: Crop = HEAD_CROP
) -> dict[FaceId, Image.Image]:
    """Return each of `faces` on `crop`, by `(image_id, face_index)`. Each image is read once.

    A face that `dataset` lacks, or whose image can no longer be read, is omitted.
    """
    if not (settings := store.manifest.job.datasets.get(dataset)):
        return {}
    source = None
    with suppress(*_READ_ERRORS):
        source = find_source(settings.images, settings.image_column, settings.id_column)
    if source is None:
        return {}
    return FaceImageReader(source, scan_usable_faces(store, dataset)).read_crops(faces, crop)


def _read_available_images(
    source: ContainerSource, image_ids: list[str]
) -> Iterator[tuple[str, bytes | Image.Image]]:
    """Yield the id and content of each of `image_ids`, except those that cannot be read."""
    try:
        image_ids = source.sort_images(image_ids)
    except _READ_ERRORS:
        return
    index = 0
    while index < len(image_ids):
        try:
            for encoded in source.read_images(map(ImageEntry, image_ids[index:]), _THREAD_COUNT):
                if encoded.content is not None:
                    yield image_ids[index], encoded.content
                index += 1
        except _READ_ERRORS:
            index += 1
