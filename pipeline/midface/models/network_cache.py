"""Cache what PyTorch computes for a feature network, so that later processes need not import it."""

import logging
import zipfile
from collections.abc import Callable

import numpy as np

from midface.config.job import RANDOM, TRAINED, BackboneSettings
from midface.io.atomic import open_atomic
from midface.models.records import BackboneRecord
from midface.models.weights import get_engine_cache_directory
from midface.vision.engines.programs import Program
from midface.vision.features import FeatureNetwork, get_graph_directory

_logger = logging.getLogger(__name__)

_DIRECTORY_NAME = "networks"


def is_cacheable(settings: BackboneSettings) -> bool:
    """Return whether midface's version, `settings` and a weights file determine the network.

    The other families also depend on a library's version, on the user's code or on further files.
    """
    return settings.family.argument_name is None and settings.weights not in (RANDOM, TRAINED)


def load_cached_network(
    key: str, record: BackboneRecord, build_network: Callable[[], FeatureNetwork]
) -> FeatureNetwork:
    """Return the result of `build_network`, from the cache if possible.

    Args:
        key: A fingerprint of all that determines the network.
        record: The backbone's entry in a model.
        build_network: Builds the network with PyTorch. A cached network calls it only if it needs
            the module: on a GPU, or if its OpenVINO graph is not cached.
    """
    cache_directory = get_engine_cache_directory()
    path = cache_directory / _DIRECTORY_NAME / f"{key}.npz"
    try:
        with path.open("rb") as stream, np.load(stream) as entry:
            expected = entry["expected"]
            widths = dict(zip(entry["layers"].tolist(), entry["widths"].tolist(), strict=True))
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        _logger.debug("Cannot read the cached network %s: %r", path, error)
    else:
        program = Program(
            lambda: build_network().program.get_module(),
            (record.crop.height, record.crop.width),
            get_graph_directory(cache_directory, expected),
        )
        precision = record.settings["precision"]
        return FeatureNetwork(program, record.crop, widths, expected, precision)

    network = build_network()
    try:
        with open_atomic(path) as output:
            layers, layer_widths = zip(*network.widths.items(), strict=True)
            np.savez(output, expected=network.expected, layers=layers, widths=layer_widths)
    except OSError as error:  # A missing entry only costs another import of PyTorch.
        _logger.debug("Cannot write the cached network %s: %r", path, error)
    return network
