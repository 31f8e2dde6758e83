"""Reduce an image with more than 8 bits per sample to 8 bits.

Scientific and industrial cameras store 9 to 15 bits in a 16-bit file without scaling them, and
declare no range. The range is therefore inferred from the samples.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin

from midface.vision.codecs.strips import crop_strips, list_strip_rows

Samples = NDArray[Any]  # `(height, width, band_count)`

_MAX_UINT8, _MAX_UINT16 = 255, 65_535
_UINT8_TO_UINT16_FACTOR = 257
_WHITE_IS_ZERO = 0
_SEPARATE_PLANES = 2
_ASSOCIATED_ALPHA = (1,)


def has_wide_grey_samples(image: Image.Image) -> bool:
    """Return whether Pillow holds `image` as 16-bit or 32-bit greyscale."""
    return image.mode.startswith(("I", "F"))


def needs_sample_decoder(image: Image.Image) -> bool:
    """Return whether the opened `image` has 16-bit samples, of which Pillow would keep 8 bits."""
    if not isinstance(image, ImageFile.ImageFile) or has_wide_grey_samples(image):
        return False
    if image.format == "TIFF":
        # imagecodecs does not read 16-bit CMYK, which comes from print software at full range.
        return image.mode != "CMYK" and 16 in _get_tag(image, TiffImagePlugin.BITSPERSAMPLE, ())
    if image.format not in ("PNG", "PPM") or not image.tile:
        return False
    decoder_name, _, _, arguments = image.tile[0]
    if decoder_name == "ppm":
        return arguments == ("RGB", _MAX_UINT16)
    return str(arguments).endswith(";16B")


def decode_samples(data: bytes, header: Image.Image) -> Samples:
    """Decode the file `data`, for whose `header` `needs_sample_decoder` is true."""
    import imagecodecs  # Only these rare files need it, so a minimal GPU image can omit it.

    if header.format == "PNG":
        return imagecodecs.png_decode(data)
    if header.format == "PPM":
        assert isinstance(header, ImageFile.ImageFile)
        return np.ndarray((header.height, header.width, 3), ">u2", data, header.tile[0].offset)
    samples = imagecodecs.tiff_decode(data)
    if _get_tag(header, TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES:
        samples = np.moveaxis(samples, 0, -1)
    return samples[..., : len(header.getbands())]


def rescale_colour_strips(samples: Samples, header: Image.Image) -> Iterator[Image.Image]:
    """Yield the 8-bit strips of `samples`, which `decode_samples` returned for `header`."""
    height, width, band_count = samples.shape
    mode = {2: "LA", 3: "RGB", 4: "RGBA"}[band_count]
    colour_count = len(mode.removesuffix("A"))
    strips = [samples[rows] for rows in list_strip_rows(width, height)]
    white_level = _infer_white_level(strip[..., :colour_count] for strip in strips)
    # An alpha band has either the colour bands' range or the full one.
    has_full_alpha = samples[..., colour_count:].max(initial=0) > white_level
    alpha_level = _MAX_UINT16 if has_full_alpha else white_level
    levels = np.array([white_level] * colour_count + [alpha_level] * (band_count - colour_count))
    is_premultiplied = _get_tag(header, TiffImagePlugin.EXTRASAMPLES) == _ASSOCIATED_ALPHA
    raw_mode = "RGBa" if is_premultiplied else mode
    for strip in strips:
        # The high byte is what Pillow and image viewers keep of a full-range sample.
        is_full_range = white_level == _MAX_UINT16
        pixels = (strip >> 8).astype(np.uint8) if is_full_range else _scale_to_uint8(strip, levels)
        yield Image.frombytes(mode, (width, len(strip)), pixels.tobytes(), "raw", raw_mode)


def rescale_grey_strips(image: Image.Image) -> Iterator[Image.Image]:
    """Yield the 8-bit strips of `image`, for which `has_wide_grey_samples` is true."""

    def read_strips() -> Iterator[Samples]:
        return (np.nan_to_num(np.asarray(strip), posinf=0) for strip in crop_strips(image))

    white_level = _infer_white_level(read_strips())
    is_inverted = _get_tag(image, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    for strip in read_strips():
        grey = _scale_to_uint8(strip, white_level)
        yield Image.fromarray(~grey if is_inverted else grey)


def _infer_white_level(strips: Iterable[Samples]) -> int:
    """Return the sample value of white: the top of the smallest common range that fits."""
    peak = 0.0
    is_float = False
    is_widened = True  # Whether the image is an 8-bit one that was scaled to 16 bits.
    for strip in strips:
        # Cameras mark defective pixels, and draw overlays, with the largest 16-bit value.
        peak = max(peak, float(strip.max(initial=0, where=strip != _MAX_UINT16)))
        is_float = strip.dtype.kind == "f"
        is_widened = is_widened and not np.any(strip % _UINT8_TO_UINT16_FACTOR)
    if is_widened:
        return _MAX_UINT16
    if is_float:  # Filtering overshoots the nominal range.
        for level in (1, _MAX_UINT8, _MAX_UINT16):
            if level / 2 < max(peak, 1) < 2 * level:
                return level
    return max((1 << int(peak).bit_length()) - 1, _MAX_UINT8 if peak > 1 else 1)


def _scale_to_uint8(samples: Samples, white_level: int | NDArray[Any]) -> NDArray[np.uint8]:
    scaled = samples * np.asarray(_MAX_UINT8 / white_level, np.float32)
    return np.asarray(scaled.round().clip(0, _MAX_UINT8), np.uint8)


def _get_tag(image: Image.Image, tag: int, default: Any = None) -> Any:
    return getattr(image, "tag_v2", {}).get(tag, default)
