"""Load the face detector that a job names, with its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from midface.config.job import AlignSettings
from midface.io.hashing import compute_file_sha256, compute_fingerprint
from midface.models.records import NetworkRecord
from midface.models.weights import (
    fetch_published_weights,
    fetch_user_weights,
    get_engine_cache_directory,
)
from midface.vision.detection.detector import DetectorNetwork
from midface.vision.detection.human_probe import find_human_probe
from midface.vision.published_checkpoints import PUBLISHED_CHECKPOINTS
from midface.vision.weights_files import WeightsFile

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class LoadedDetector:
    """A detector whose weights are on the local disk.

    Attributes:
        settings: The job's [align] table.
        weights: The weights file.
        load_module: Returns the PyTorch module. It is lazy, since the import takes seconds and a
            cached conversion usually makes it unnecessary.
    """

    settings: AlignSettings
    weights: WeightsFile
    load_module: "Callable[[], nn.Module]"

    @property
    def network(self) -> DetectorNetwork:
        """The detector in the form that the engines run."""
        probe = find_human_probe(self.weights.sha256)
        cache_key = compute_fingerprint(
            compute_file_sha256(self.weights.file), probe and vars(probe)
        )
        cache_directory = get_engine_cache_directory() / f"{self.settings.detector}-{cache_key}"
        return DetectorNetwork.from_module_factory(self.load_module, cache_directory, probe)

    @property
    def record(self) -> NetworkRecord:
        """Its entry in a manifest or a model."""
        return NetworkRecord(
            settings=self.settings.model_dump(),
            sha256=self.weights.sha256,
            source=self.weights.source,
            terms=self.weights.terms,
        )


def load_detector(settings: AlignSettings) -> LoadedDetector:
    """Return the detector of `settings`, downloading its weights if necessary.

    Raises:
        InputError: If the weights are invalid or unavailable.
    """
    if settings.weights:
        weights = fetch_user_weights(settings.weights)
    else:
        weights = fetch_published_weights(PUBLISHED_CHECKPOINTS[settings.detector])
    load_module = cache(partial(build_detector_module, settings, weights.path))
    if settings.weights:
        load_module()  # An invalid file fails here, before any work starts.
    return LoadedDetector(settings, weights, load_module)


def build_detector_module(settings: AlignSettings, weights_path: Path | None) -> "nn.Module":
    """Return the module of `settings.detector`, untrained if `weights_path` is None."""
    from midface.vision.detection import retinaface

    return retinaface.load_retinaface(settings.detector, weights_path)
