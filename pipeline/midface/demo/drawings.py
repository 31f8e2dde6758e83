"""Draw synthetic cartoon faces with ground-truth landmarks and attributes.

A seed determines an image, so the order of the random draws must not change.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from midface.vision.alignment import create_affine_matrix, estimate_similarity

_IMAGE_SIDE = 160
_CANVAS_SIDE = 320  # A face is drawn upright at twice the size, then transformed and downsampled.
_EYES = ((130, 146), (190, 146))
_LANDMARKS = np.array([*_EYES, (160, 184), (133, 212), (187, 212)], np.float64)

_LIGHTEST_SKIN_COLOUR = (250, 205, 170)
_OUTLINE_COLOUR = (35, 25, 25)
_LIP_COLOUR = (150, 40, 50)

# The first five attributes are local, and the others are global.
_ATTRIBUTE_PROBABILITIES = {
    "Smiling": 0.5,
    "Eyeglasses": 0.3,
    "Mustache": 0.25,
    "Wearing_Earrings": 0.35,
    "Wearing_Hat": 0.25,
    "Wide_Face": 0.5,
    "Long_Hair": 0.4,
    "Blurry": 0.25,
}


@dataclass(frozen=True)
class Drawing:
    """A synthetic face.

    Attributes:
        image: RGB, 160 by 160 pixels.
        landmarks: `(5, 2)`, in pixels.
        attributes: The label of each attribute.
    """

    image: Image.Image
    landmarks: NDArray[np.float64]
    attributes: dict[str, bool]


def draw_face(rng: np.random.Generator) -> Drawing:
    """Draw a face whose attributes, colours, pose and noise are sampled from `rng`."""
    attributes = {
        name: bool(rng.random() < probability)
        for name, probability in _ATTRIBUTE_PROBABILITIES.items()
    }
    background = _sample_colour(rng)
    canvas = Image.new("RGB", (_CANVAS_SIDE, _CANVAS_SIDE), background)
    _draw_upright_face(ImageDraw.Draw(canvas), attributes, rng)

    # Scale and rotate about the canvas's centre, then translate.
    scale_rotation = rng.uniform(0.75, 1) * np.exp(1j * rng.uniform(-0.3, 0.3))
    centre = _CANVAS_SIDE / 2 * (1 + 1j)
    translation = complex(*rng.uniform(-20, 20, 2)) + centre * (1 - scale_rotation)
    points = scale_rotation * (_LANDMARKS @ np.array([1, 1j])) + translation
    landmarks = np.stack([points.real, points.imag], axis=1)
    inverse = create_affine_matrix(*estimate_similarity(landmarks, _LANDMARKS))
    image = canvas.transform(canvas.size, Image.Transform.AFFINE, inverse, fillcolor=background)
    image = image.reduce(_CANVAS_SIDE // _IMAGE_SIDE)

    if attributes["Blurry"]:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.6, 1.4)))
    noise = rng.normal(0, rng.uniform(2, 12), (_IMAGE_SIDE, _IMAGE_SIDE, 3))
    pixels = (np.asarray(image) + noise).clip(0, 255).astype(np.uint8)
    return Drawing(Image.fromarray(pixels), landmarks * _IMAGE_SIDE / _CANVAS_SIDE, attributes)


def _draw_upright_face(
    draw: ImageDraw.ImageDraw, attributes: dict[str, bool], rng: np.random.Generator
) -> None:
    """Draw the parts from back to front, in pixels of the canvas."""
    brightness = rng.uniform(0.4, 1)
    skin_colour = tuple(int(channel * brightness) for channel in _LIGHTEST_SKIN_COLOUR)
    shadow_colour = tuple(int(channel * brightness * 0.7) for channel in _LIGHTEST_SKIN_COLOUR)
    hair_colour = _sample_colour(rng, channel_limit=150)
    half_width = rng.uniform(69, 80) if attributes["Wide_Face"] else rng.uniform(57, 68)

    draw.ellipse(_create_box(160, 330, 120, 70), _sample_colour(rng))  # shoulders
    if attributes["Long_Hair"]:
        hair_box = (146 - half_width, 90, 174 + half_width, rng.uniform(200, 280))
        draw.rounded_rectangle(hair_box, 30, hair_colour)
    draw.rectangle((135, 230, 185, 275), shadow_colour)  # neck
    draw.ellipse(_create_box(160, 125, half_width + 8, 70), hair_colour)
    draw.ellipse(_create_box(160, 165, half_width, 88), skin_colour)
    draw.polygon([(160, 160), (150, 188), (170, 188)], shadow_colour)  # nose

    for (x, y), sign in zip(_EYES, (-1, 1), strict=True):
        draw.ellipse(_create_box(160 + sign * half_width, 165, 8, 15), skin_colour)  # ear
        draw.ellipse(_create_box(x, y, 12, 7), "white")
        draw.ellipse(_create_box(x + rng.uniform(-3, 3), y, 5, 5), _OUTLINE_COLOUR)  # pupil
        eyebrow = (x - 13, y - 17, x + 13, y - 17 + sign * rng.uniform(-3, 5))
        draw.line(eyebrow, hair_colour, 4)
        if attributes["Eyeglasses"]:
            draw.rounded_rectangle(_create_box(x, y, 22, 15), 8, outline=_OUTLINE_COLOUR, width=2)
            draw.line((x - sign * 22, y, 160, y), _OUTLINE_COLOUR, 2)
        if attributes["Wearing_Earrings"]:
            draw.ellipse(_create_box(160 + sign * (half_width + 2), 186, 5, 5), _sample_colour(rng))

    curvature = rng.uniform(4, 14) if attributes["Smiling"] else rng.uniform(-6, 1)
    mouth = [(160 + 27 * t, 212 + curvature * (1 - t * t)) for t in np.linspace(-1, 1, 15).tolist()]
    draw.line(mouth, _LIP_COLOUR, 5)
    if attributes["Mustache"]:
        draw.ellipse(_create_box(160, 198, rng.uniform(12, 24), 4), hair_colour)
    if attributes["Wearing_Hat"]:
        hat_colour = _sample_colour(rng)
        draw.rectangle((172 - half_width, 40, 148 + half_width, 100), hat_colour)
        draw.ellipse(_create_box(160, 100, half_width + 25, 10), hat_colour)


def _create_box(x: float, y: float, half_width: float, half_height: float) -> tuple[float, ...]:
    """Return (left, top, right, bottom) of a box that is centred on `(x, y)`."""
    return x - half_width, y - half_height, x + half_width, y + half_height


def _sample_colour(rng: np.random.Generator, channel_limit: int = 255) -> tuple[int, ...]:
    return tuple(rng.integers(20, channel_limit, 3).tolist())
