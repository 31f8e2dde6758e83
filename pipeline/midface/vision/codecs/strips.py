"""Process an image in strips of rows, so that intermediate copies stay small."""

from collections.abc import Iterable, Iterator

from PIL import Image

_STRIP_PIXEL_COUNT = 2**18


def list_strip_rows(width: int, height: int) -> list[slice]:
    """Return the rows of each strip of an image of `width` by `height` pixels."""
    step = max(_STRIP_PIXEL_COUNT // width, 1)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def crop_strips(image: Image.Image) -> Iterator[Image.Image]:
    """Yield a copy of each strip of `image`, from the top."""
    for rows in list_strip_rows(*image.size):
        yield image.crop((0, rows.start, image.width, rows.stop))


def join_strips(strips: Iterable[Image.Image], size: tuple[int, int]) -> Image.Image:
    """Return the RGB image of `size` that consists of `strips`."""
    image = Image.new("RGB", size)
    for rows, strip in zip(list_strip_rows(*size), strips, strict=True):
        image.paste(strip, (0, rows.start))
    return image
