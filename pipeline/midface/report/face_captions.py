"""Draw face boxes on an image, each with a caption that hides as little as possible."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

# Light colours, on which a caption's text is legible. Neighbouring ones differ clearly.
_COLOURS = ("#5cf29b", "#ffd23f", "#66d1ff", "#ff9ad5", "#ffa552", "#c7b3ff")
_BACKGROUND = (0, 0, 0, 190)
_MIN_FONT_SIZE = 10  # In pixels.
# The bounds of the font size, as fractions of the image's longer side. Between them, it follows
# the face's width.
_MIN_FONT_FRACTION, _MAX_FONT_FRACTION, _FONT_TO_FACE_RATIO = 1 / 80, 1 / 42, 1 / 7
_LINE_WIDTHS = (0, 16, 26, 44)  # In font sizes. With 0, each item has a line.
_MAX_COVERED_FRACTION = 0.3  # Of a face's area. A caption that covers more lists fewer items.


class FaceCaption(NamedTuple):
    """A face's (left, top, right, bottom) in pixels, or None, and its items by importance."""

    box: Sequence[float] | None
    items: Sequence[str]


class _Layout(NamedTuple):
    covered_area: float
    rectangle: tuple[int, int, int, int]
    lines: list[str]


def draw_captions(image: Image.Image, captions: Sequence[FaceCaption]) -> None:
    """Draw each box and its caption on the RGB `image`. If a caption is cut, it ends in "+N"."""
    draw = ImageDraw.Draw(image, "RGBA")
    colours = [_COLOURS[index % len(_COLOURS)] for index in range(len(captions))]
    boxes = np.array([caption.box or (0, 0, 0, 0) for caption in captions], np.float64)
    line_width = max(2, round(max(image.size) / 400))
    for caption, colour in zip(captions, colours, strict=True):
        if caption.box:
            draw.rectangle(tuple(caption.box), outline=colour, width=line_width)
    occupied = boxes
    for box, caption, colour in zip(boxes, captions, colours, strict=True):
        font_size = _compute_font_size(image.size, box[2] - box[0])
        layout = _choose_layout(image.size, box, caption.items, font_size, occupied)
        occupied = np.vstack([occupied, layout.rectangle])
        left, top, right, bottom = layout.rectangle
        draw.rectangle((left, top, right - 1, bottom - 1), _BACKGROUND)
        padding, line_height = _get_spacing(font_size)
        for index, line in enumerate(layout.lines):
            position = (left + padding, top + padding // 2 + index * line_height)
            draw.text(position, line, colour, _load_font(font_size))


def _compute_font_size(image_size: tuple[int, int], face_width: float) -> int:
    side = max(image_size)
    size = min(
        max(face_width * _FONT_TO_FACE_RATIO, side * _MIN_FONT_FRACTION), side * _MAX_FONT_FRACTION
    )
    return max(_MIN_FONT_SIZE, round(size))


def _get_spacing(font_size: int) -> tuple[int, int]:
    """Return a caption's padding and line height."""
    return round(0.3 * font_size), round(1.2 * font_size)


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _choose_layout(
    image_size: tuple[int, int],
    box: NDArray[np.float64],
    items: Sequence[str],
    font_size: int,
    occupied: NDArray[np.float64],
) -> _Layout:
    """Return the layout that covers least of the `occupied` rectangles `(count, 4)`."""
    max_covered_area = _MAX_COVERED_FRACTION * (box[2] - box[0]) * (box[3] - box[1])
    item_count = len(items)
    while True:
        shown_items = [" ".join(item.split()) for item in items[:item_count]]
        if item_count < len(items):
            shown_items.append(f"+{len(items) - item_count}")
        layouts = _list_layouts(image_size, box, shown_items, font_size, occupied)
        layout = min(layouts, key=lambda layout: layout.covered_area)
        if layout.covered_area <= max_covered_area or item_count <= 1:
            return layout
        item_count = item_count * 3 // 4


def _list_layouts(
    image_size: tuple[int, int],
    box: NDArray[np.float64],
    items: Sequence[str],
    font_size: int,
    occupied: NDArray[np.float64],
) -> Iterator[_Layout]:
    """Yield each wrapping of `items` on each side of `box`. What leaves the image is covered."""
    image_width, image_height = image_size
    font = _load_font(font_size)
    padding, line_height = _get_spacing(font_size)
    box_left, box_top, box_right, box_bottom = map(round, box.tolist())
    for line_width in _LINE_WIDTHS:
        lines = _wrap_items(
            items, font_size, min(line_width * font_size, image_width - 2 * padding)
        )
        width = round(max(map(font.getlength, lines))) + 2 * padding
        height = len(lines) * line_height + padding + 1
        clipped_area = width * height - min(width, image_width) * min(height, image_height)
        for x, y in (
            (box_right + 1, box_top),
            (box_left - width, box_top),
            (box_left, box_bottom + 1),
            (box_left, box_top - height),
        ):
            left = max(0, min(x, image_width - width))
            top = max(0, min(y, image_height - height))
            rectangle = (left, top, left + width, top + height)
            sides = np.minimum(occupied[:, 2:], rectangle[2:]) - np.maximum(
                occupied[:, :2], (left, top)
            )
            yield _Layout(sides.clip(min=0).prod(axis=1).sum() + clipped_area, rectangle, lines)


def _wrap_items(items: Sequence[str], font_size: int, max_width: int) -> list[str]:
    lines = [items[0]]
    for item in items[1:]:
        joined_line = f"{lines[-1]}, {item}"
        if _load_font(font_size).getlength(joined_line) <= max_width:
            lines[-1] = joined_line
        else:
            lines.append(item)
    return lines
