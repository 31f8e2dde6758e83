"""The `ImageSource` protocol, and the entries and images that pass through it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from PIL import Image


class ImageEntry(NamedTuple):
    """One image in a source's listing.

    Attributes:
        image_id: The key of the image's rows in every table.
        version: "SIZE:TAG", which changes whenever the image does. With None, a read skips the
            checks of its size.
        offset: The image's position in a source that cannot find it by `image_id`.
    """

    image_id: str
    version: str | None = None
    offset: int = 0


class EncodedImage(NamedTuple):
    """The result of reading one image.

    Attributes:
        location: The image's path or URL, for messages.
        content: The file's bytes, or an image that the caller passed. None if `status` is set.
        status: The reason that the image is unreadable, as the faces table records it.
    """

    location: str
    content: bytes | Image.Image | None
    status: str | None = None


class ImageSource(Protocol):
    """A collection of encoded images. It is pickled and sent to workers."""

    def list_images(self) -> Iterator[ImageEntry]:
        """Yield an entry for each image, in an order that is the same on every call."""
        ...

    def read_images(
        self, entries: Iterable[ImageEntry], thread_count: int = 1
    ) -> Iterator[EncodedImage]:
        """Yield the image of each of `entries`, in order, on at least `thread_count` threads.

        A defect of one image becomes its `status`. A storage failure raises StorageError, so
        that it is never recorded as a property of the image.
        """
        ...
