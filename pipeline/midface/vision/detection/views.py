"""Render regions of an image as network inputs, and map the network's points back to the image."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from midface.vision.decoding import DecodedImage
from midface.vision.detection.anchors import STRIDES
from midface.vision.engines.base import Floats, Pixels

Box = tuple[float, float, float, float]  # left, top, right, bottom

PADDING_COLOUR = (123, 117, 104)  # The networks' mean colour, which normalizes to zero.
MIRRORED_POINT_ORDER = [0, 1, 3, 2, 4, 6, 5]  # Swaps the eyes, and the mouth corners.
# In pixels of the network's input.
_MAX_TILE_SIDE = 1024
_TILE_OVERLAP = 128


@dataclass(frozen=True)
class View:
    """One network input: a region of an image and its transformations, in the order applied.

    Attributes:
        box: The region, in image pixels. The part outside the image is padded.
        scale: View pixels per image pixel.
        margin: The padding on each side, in view pixels.
        blur_radius: The standard deviation of a Gaussian blur, in view pixels.
        quarter_turns: The counter-clockwise rotation, from 0 to 3.
        mirrored: Whether the view is flipped horizontally.
        coarse: Whether the network runs without its finest pyramid level.
    """

    box: Box
    scale: float
    margin: int = 0
    blur_radius: float = 0
    quarter_turns: int = 0
    mirrored: bool = False
    coarse: bool = False


@dataclass(frozen=True)
class RenderedView:
    """A view's part of the image, which is padded and transformed when `pixels` is read.

    Attributes:
        view: The view.
        region: The part of the image, at the view's scale.
        x: Where the region lies on the horizontal axis, before rotation.
        y: The same on the vertical axis.
        is_whole_image: Whether the view is the whole, unchanged image at its top left.
    """

    view: View
    region: Image.Image
    x: "_AxisLayout"
    y: "_AxisLayout"
    is_whole_image: bool

    @property
    def shape(self) -> tuple[int, int]:
        """`(height, width)` of `pixels`."""
        width, height = self.x.view_size, self.y.view_size
        return (width, height) if self.view.quarter_turns % 2 else (height, width)

    @property
    def pixels(self) -> Pixels:
        """The network's input, `(height, width, 3)`."""
        view = self.view
        canvas = Image.new("RGB", (self.x.view_size, self.y.view_size), PADDING_COLOUR)
        canvas.paste(self.region, (self.x.offset, self.y.offset))
        if view.blur_radius:
            canvas = canvas.filter(ImageFilter.GaussianBlur(view.blur_radius))
        if view.quarter_turns:
            canvas = canvas.rotate(90 * view.quarter_turns, expand=True)
        if view.mirrored:
            canvas = canvas.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.asarray(canvas)

    def map_to_image(self, view_points: Floats) -> Floats:
        """Convert a face's two box corners and five landmarks `(7, 2)` to image coordinates."""
        if self.is_whole_image:
            return view_points
        height, width = self.shape
        points = view_points
        if self.view.mirrored:
            points = np.stack([width - points[:, 0], points[:, 1]], axis=1)[MIRRORED_POINT_ORDER]
        for _ in range(self.view.quarter_turns):
            points = np.stack([height - points[:, 1], points[:, 0]], axis=1)
            height, width = width, height
        origin: Floats = np.array([self.x.origin, self.y.origin], np.float32)
        scale: Floats = np.array([self.x.scale, self.y.scale], np.float32)
        points = origin + points / scale
        points[:2].sort(axis=0)
        return points


class _AxisLayout(NamedTuple):
    """On one axis, the image's range `start` to `stop` fills `size` view pixels from `offset`."""

    start: float
    stop: float
    size: int
    offset: int
    view_size: int

    @property
    def scale(self) -> float:
        """View pixels per image pixel, after `size` was rounded."""
        return self.size / (self.stop - self.start)

    @property
    def origin(self) -> float:
        """The image coordinate of the view's edge."""
        return self.start - self.offset / self.scale


def render_view(image: DecodedImage, view: View) -> RenderedView:
    """Render `view` of `image`, with its sides padded to multiples of the largest stride."""
    left, top, right, bottom = view.box
    width, height = image.size
    x = _compute_axis_layout(left, right, width, view.scale, view.margin)
    y = _compute_axis_layout(top, bottom, height, view.scale, view.margin)
    region = image.resize_region((x.start, y.start, x.stop, y.stop), (x.size, y.size))
    is_whole_image = view == View((0, 0, width, height), 1, coarse=view.coarse)
    return RenderedView(view, region, x, y, is_whole_image)


def list_tiles(image_size: tuple[int, int], scale: float) -> list[Box]:
    """Cover an image with equal boxes that are at most 1024 pixels wide and high at `scale`.

    Neighbours overlap by 128 pixels at `scale`, so a face up to that size is whole in one tile.
    """
    x_ranges, y_ranges = (_split_axis(side, scale) for side in image_size)
    return [(x[0], y[0], x[1], y[1]) for y, x in product(y_ranges, x_ranges)]


def _split_axis(image_side: int, scale: float) -> list[tuple[int, int]]:
    overlap = math.ceil(_TILE_OVERLAP / scale)
    max_step = math.floor(_MAX_TILE_SIDE / scale) - overlap
    tile_count = max(math.ceil((image_side - overlap) / max_step), 1)
    step = math.ceil((image_side - overlap) / tile_count)
    tile_side = step + overlap
    starts = (min(index * step, image_side - tile_side) for index in range(tile_count))
    return [(start, start + tile_side) for start in starts]


def _compute_axis_layout(
    box_start: float, box_stop: float, image_side: int, scale: float, margin: int
) -> _AxisLayout:
    start = min(max(box_start, 0), image_side - 1)
    stop = min(max(box_stop, start + 1), image_side)
    min_view_size = max(round((box_stop - box_start) * scale), 1) + 2 * margin
    return _AxisLayout(
        start,
        stop,
        size=max(round((stop - start) * scale), 1),
        offset=round((start - box_start) * scale) + margin,
        view_size=math.ceil(min_view_size / STRIDES[-1]) * STRIDES[-1],
    )
