"""A weights file on the local disk, and the interface through which a backbone family gets one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from midface.vision.published_checkpoints import PublishedCheckpoint


@dataclass(frozen=True)
class WeightsFile:
    """A network's weights and their provenance.

    Attributes:
        path: The local file. None for random weights and for those of a registered module.
        name: The file name under which MIDFACE_WEIGHTS can provide it.
        sha256: The hash that identifies the weights in fingerprints.
        source: Their URL or path, or a description of their origin.
        terms: Their licence terms.
    """

    path: Path | None
    name: str
    sha256: str
    source: str
    terms: str

    @property
    def file(self) -> Path:
        """`path`, for weights that must have one."""
        assert self.path is not None
        return self.path


class WeightsResolver(Protocol):
    """Resolves names to local files. The module `midface.models.weights` implements it."""

    def fetch_published_weights(self, checkpoint: PublishedCheckpoint) -> WeightsFile:
        """Return the file of `checkpoint`, with its SHA-256 verified."""

    def fetch_hub_file(
        self, repository: str | None, file_names: Sequence[str], licence: str | None
    ) -> WeightsFile:
        """Return the first of `file_names` that `repository` has on the Hugging Face hub."""

    def find_user_file(self, url: str) -> WeightsFile | None:
        """Return the file at the path or URL `url`, or None if it does not exist."""

    def find_file_in_directory(self, directory: str, file_name: str) -> WeightsFile | None:
        """Return the file `file_name` in `directory`, or None if it does not exist."""
