"""Draw a search's hits, or an audit's suspects, as one image."""

import math
from collections.abc import Sequence

import polars as pl
from PIL import Image, ImageDraw, ImageFont

from midface.errors import InputError
from midface.io.locations import Location
from midface.query.store import Store
from midface.report.crops import HEAD_CROP, read_aligned_crops
from midface.report.marked_images import encode_marked_image, has_marker

MAX_HIT_COUNT = 1000
_MIN_COLUMN_COUNT = 5
_MARKER = "midface contact sheet"
# In pixels.
_TILE_SIZE = 160
_MARGIN = 6
_LINE_HEIGHT = 17
_FONT_SIZE = 12


def draw_contact_sheet(store: Store, hits: pl.DataFrame) -> Image.Image:
    """Draw the result of `midface.search` with `draw_face_grid`, with each rank and score."""
    captions = [[f"{rank}. {score:.3f}"] for rank, score in enumerate(hits["score"], 1)]
    return draw_face_grid(store, hits, captions)


def draw_face_grid(
    store: Store, hits: pl.DataFrame, captions: Sequence[Sequence[str]]
) -> Image.Image:
    """Draw each hit's aligned face in a grid, above its caption, image id and face index.

    Args:
        store: The store that has the faces.
        hits: Each face's `dataset`, `image_id` and, with `all_faces`, `face_index`.
        captions: The lines of text for each hit.

    Returns:
        An RGB image. The tile of an image that cannot be read is grey.

    Raises:
        InputError: None of the images can be read.
    """
    crop = HEAD_CROP.scale_to_height(_TILE_SIZE)
    has_face_index = "face_index" in hits
    if not has_face_index:
        hits = hits.with_columns(face_index=0)
    face_key = ["image_id", "face_index"]
    tiles: dict[tuple[str, str, int], Image.Image] = {}
    for (dataset,), rows in hits.partition_by("dataset", as_dict=True).items():
        images = read_aligned_crops(store, dataset, rows.select(face_key).iter_rows(), crop)
        tiles |= {(dataset, *face): image for face, image in images.items()}
    if not tiles:
        raise InputError(
            "Cannot draw the contact sheet: no hit's image can be read on this machine."
        )
    column_count = min(hits.height, max(_MIN_COLUMN_COUNT, round(hits.height**0.5)))
    row_count = math.ceil(hits.height / column_count)
    cell_width = _TILE_SIZE + _MARGIN
    cell_height = _TILE_SIZE + (max(map(len, captions)) + 1) * _LINE_HEIGHT + _MARGIN
    size = (column_count * cell_width + _MARGIN, row_count * cell_height + _MARGIN)
    canvas = Image.new("RGB", size, "white")
    font = ImageFont.load_default(_FONT_SIZE)
    draw = ImageDraw.Draw(canvas)
    hit_rows = hits.select("dataset", *face_key).rows()
    for index, (dataset, image_id, face_index) in enumerate(hit_rows):
        row, column = divmod(index, column_count)
        x = _MARGIN + column * cell_width
        y = _MARGIN + row * cell_height
        tile = tiles.get((dataset, image_id, face_index), "silver")
        canvas.paste(tile, (x, y, x + _TILE_SIZE, y + _TILE_SIZE))
        label = " ".join(image_id.split()) + (f" #{face_index}" if has_face_index else "")
        while draw.textlength(label, font) > _TILE_SIZE:
            label = f"...{label[4:]}"
        for line_index, text in enumerate([*captions[index], label]):
            line = " ".join(text.split())
            while draw.textlength(line, font) > _TILE_SIZE:
                line = f"{line[:-4]}..."
            draw.text((x, y + _TILE_SIZE + 2 + line_index * _LINE_HEIGHT), line, "black", font)
    return canvas


def encode_contact_sheet(image: Image.Image, image_format: str) -> bytes:
    """Return `image` as a "JPEG" or "PNG" file that `is_contact_sheet` recognizes."""
    return encode_marked_image(image, image_format, _MARKER)


def is_contact_sheet(file: Location) -> bool:
    """Return whether the existing `file` is a result of `encode_contact_sheet`."""
    return has_marker(file, _MARKER)
