"""Read images from a directory tree, at a path or an fsspec URL."""

from typing import Self

from midface.io.locations import Location
from midface.sources.container import ContainerSource


class DirectorySource(ContainerSource):
    """The image files below a directory. An image's id is its relative path."""

    @classmethod
    def try_open(cls, location: Location) -> Self | None:
        return cls(location) if location.get_type() == "directory" else None

    def list_versions(self) -> dict[str, str]:
        return self.location.list_versions()

    def read_file(self, path: str) -> bytes:
        return (self.location / path).read_bytes()
