"""Report a decoder's failure as an image's status."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError


class BadImageError(Exception):
    """An image cannot be decoded. `status` is the value for the faces table's `status` column."""

    def __init__(self, status: str) -> None:
        super().__init__(status)
        self.status = status


@contextmanager
def translate_decoding_errors() -> Iterator[None]:
    """Convert a decoder's exception in the block to a BadImageError."""
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadImageError("too_large") from None
    except UnidentifiedImageError:
        raise BadImageError("not_an_image") from None
    except (MemoryError, BadImageError):
        raise
    except Exception as error:  # Decoders raise many exception types on corrupt data.
        raise BadImageError("corrupt") from error
