"""Write a copy of each predicted image with its faces' boxes and tags."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from midface.errors import InputError
from midface.io.locations import Location
from midface.io.outputs import write_output_file
from midface.io.text import normalize_unicode
from midface.report.face_captions import FaceCaption, draw_captions
from midface.report.marked_images import IMAGE_FORMATS, encode_marked_image, has_marker
from midface.sources.arguments import ArgumentSource
from midface.vision.decoding import BadImageError, DecodedImage
from midface.vision.face_status import NO_FACE

_MARKER = "midface annotated image"
_MAX_STEM_BYTES = 230  # File systems allow 255 for a name.
_MAX_JPEG_SIDE = 65500
_UNSAFE_CHARACTERS = re.compile(r"[\x00-\x1f:]")

_Row = dict[str, Any]


class AnnotationWriter:
    """Draws predictions on upright copies of the images, which keep their size.

    A copy has the image's path below the directory that all the images share. An image that is
    neither JPEG nor PNG gains the suffix ".jpg", and a repeated name gains a number.

    Args:
        source: The images that are predicted.
        output_directory: Where to write. An earlier copy there is replaced.
        kinds: The kind of each attribute: "binary", "categorical" or "numeric".

    Attributes:
        written_count: How many copies have been written. An unreadable image has none.

    Raises:
        InputError: A copy would replace an input or a file that is not an earlier copy, or a
            symbolic link would lead it out of `output_directory`.
    """

    def __init__(
        self, source: ArgumentSource, output_directory: Location, kinds: Mapping[str, str]
    ) -> None:
        self._source = source
        self._output_directory = output_directory
        self._kinds = kinds
        self._entries = list(source.list_images())
        self._paths = _assign_output_paths([entry.image_id for entry in self._entries])
        self._next_index = 0
        self.written_count = 0
        _check_output_paths(source, output_directory, self._paths)

    def write_table(self, table: pa.Table) -> None:
        """Write the images of `table`, which has all prediction rows of the source's next ones."""
        rows_by_image: list[list[_Row]] = []
        for row in table.drop_columns({"embedding"} & set(table.column_names)).to_pylist():
            if not row.get("face_index"):
                rows_by_image.append([])
            rows_by_image[-1].append(row)
        batch = slice(self._next_index, self._next_index + len(rows_by_image))
        self._next_index = batch.stop
        files = self._source.read_images(self._entries[batch])
        for rows, path, file in zip(rows_by_image, self._paths[batch], files, strict=True):
            if file.content is None or not (image := _decode_upright(file.content)):
                continue
            draw_captions(image, [self._create_caption(row) for row in rows])
            image_format = IMAGE_FORMATS[posixpath.splitext(path)[1].lower()]
            if image_format == "JPEG":
                image.thumbnail((_MAX_JPEG_SIDE, _MAX_JPEG_SIDE))
            data = encode_marked_image(image, image_format, _MARKER)
            write_output_file(self._output_directory / path, data)
            self.written_count += 1

    def _create_caption(self, row: _Row) -> FaceCaption:
        """List the classes and numbers, and then the tags by decreasing probability."""
        if row["tags"] is None:
            return FaceCaption(None, ["no face" if row["status"] == NO_FACE else row["status"]])
        items = [] if row.get("face_index") is None else [f"#{row['face_index']}"]
        for name, kind in self._kinds.items():
            if kind == "categorical":
                items.append(f"{name}={row[name]}")
            elif kind == "numeric":
                value = row[name]
                items.append(f"{name}={value:.0f}" if abs(value) >= 100 else f"{name}={value:.3g}")
        items += sorted(row["tags"], key=lambda name: -row[name])
        return FaceCaption(row["box"] or _enclose_landmarks(row["landmarks"]), items or ["no tags"])


def _enclose_landmarks(landmarks: Sequence[float]) -> list[float]:
    """Return a box for a face that was given by its `landmarks`, and not detected."""
    xs, ys = landmarks[0::2], landmarks[1::2]
    margin = 0.6 * max(max(xs) - min(xs), max(ys) - min(ys))
    return [min(xs) - margin, min(ys) - margin, max(xs) + margin, max(ys) + margin]


def _decode_upright(content: bytes | Image.Image) -> Image.Image | None:
    """Return a new RGB image with no metadata, or None if `content` is not decodable."""
    try:
        decoded = DecodedImage(content)
        image = decoded.resize_region((0, 0, *decoded.size), decoded.size).convert("RGB")
    except BadImageError:
        return None
    image.info = {}
    return image


def _assign_output_paths(image_ids: Sequence[str]) -> list[str]:
    """Return a distinct relative path for each of `image_ids`, also where case is ignored."""
    components = [_split_image_id(image_id) for image_id in image_ids]
    directories = {"/".join(parts[:-1]) for parts in components}
    common_count = len(Path(posixpath.commonpath(directories or [""])).parts)
    paths = []
    use_counts: dict[str, int] = {}
    for parts in components:
        stem, suffix = posixpath.splitext("/".join(parts[common_count:]))
        if suffix.lower() not in IMAGE_FORMATS:
            stem, suffix = stem + suffix, ".jpg"
        path = stem + suffix
        while (key := normalize_unicode(path).casefold()) in use_counts:
            use_counts[key] += 1
            path = f"{posixpath.splitext(path)[0]}-{use_counts[key]}{suffix}"
        use_counts[key] = 1
        paths.append(path)
    return paths


def _split_image_id(image_id: str) -> list[str]:
    """Return the components of `image_id`, without those that lead out of a directory."""
    parts = re.split(r"[/\\]", _UNSAFE_CHARACTERS.sub("_", image_id))
    parts = [part.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore") for part in parts]
    return [part for part in parts if part not in ("", ".", "..")] or ["image"]


def _check_output_paths(source: ArgumentSource, directory: Location, paths: Sequence[str]) -> None:
    if (directory_type := directory.get_type()) is None:
        return
    if directory_type != "directory":
        raise InputError(f"Cannot write annotated images to {directory}, which is a file.")
    if directory.is_local:
        for parent in {posixpath.dirname(path) for path in paths}:
            if not Path(_get_real_path(directory / parent)).is_relative_to(
                _get_real_path(directory)
            ):
                raise InputError(
                    f"{directory / parent} is a link out of {directory}. Name another directory "
                    "for the annotated images."
                )
    existing_files = [file for path in paths if (file := directory / path).get_type()]
    input_paths = set(map(_get_real_path, source.list_files())) if existing_files else set()
    for file in existing_files:
        if _get_real_path(file) in input_paths:
            problem = "is one of the input images"
        elif file.get_type() != "file" or not has_marker(file, _MARKER):
            problem = "is not an earlier annotated image"
        else:
            continue
        raise InputError(
            f"An annotated image would replace {file}, which {problem}. Name a new directory, "
            "outside those of the images."
        )


def _get_real_path(location: Location) -> str:
    path: str = location.resolve_filesystem()[1]
    return os.path.realpath(path) if location.is_local else path
