"""Load the networks that a model or a manifest records, and check that they are unchanged.

PyTorch is imported only when a module is built, since a cached network needs none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from midface.config.job import AlignSettings, BackboneSettings
from midface.errors import InputError
from midface.io.hashing import compute_file_sha256, compute_fingerprint
from midface.io.locations import Location
from midface.models.detectors import LoadedDetector, build_detector_module, load_detector
from midface.models.model import LayerKey, Model
from midface.models.network_cache import is_cacheable, load_cached_network
from midface.models.records import BackboneRecord, NetworkRecord
from midface.models.weights import fetch_published_weights, fetch_user_weights, find_file
from midface.version import __version__
from midface.vision.features import FeatureNetwork
from midface.vision.published_checkpoints import PUBLISHED_CHECKPOINTS
from midface.vision.weights_files import WeightsFile

if TYPE_CHECKING:
    from torch import nn

    from midface.models.backbones import LoadedBackbone


@dataclass(frozen=True)
class LoadedModel:
    """A model with its backbones, which run only as deep as its probes and any embedding need."""

    model: Model
    backbones: Mapping[str, "LoadedBackbone"]


def create_feature_networks(
    backbones: Mapping[str, "LoadedBackbone"], *, gpu: bool | None = None
) -> dict[str, FeatureNetwork]:
    """Return the feature network of each backbone, by name.

    Args:
        backbones: The backbones, by name.
        gpu: None for use in this process. Otherwise the networks are prepared for sending to
            workers, and this is whether those have GPUs.
    """
    networks = {name: loaded.create_feature_network() for name, loaded in backbones.items()}
    if gpu is None:
        return networks
    return {name: network.to_portable(gpu=gpu) for name, network in networks.items()}


def can_use_gpu(backbones: Mapping[str, "LoadedBackbone"]) -> bool:
    """Return whether any of `backbones` can run on a GPU."""
    return any(loaded.backbone.supports_gpu for loaded in backbones.values())


def load_model(model: Model, source: Location, *, embedding: bool = False) -> LoadedModel:
    """Load the backbones that `model` needs.

    Args:
        model: The contents of a `model.json`.
        source: The model's store, or the directory that it was exported to.
        embedding: Whether to also tap the identity embedding.

    Raises:
        InputError: If a backbone is unavailable or has changed, or `embedding` is set and the
            model has none.
    """
    layers, _ = _list_required_layers(model, embedding=embedding)
    return LoadedModel(model, load_recorded_backbones(model, source, layers))


def load_feature_networks(
    model: Model, source: Location, *, embedding: bool = False
) -> tuple[dict[str, FeatureNetwork], LayerKey | None]:
    """Like `load_model`, but return the feature networks, by name, and the embedding's layer.

    A built-in network comes from the engine cache if possible. Its weights are still checked.
    """
    layers, embedding_layer = _list_required_layers(model, embedding=embedding)
    networks = {
        name: _load_feature_network(model.backbones[name], source, layer_names)
        for name, layer_names in _group_layers(model, layers).items()
    }
    return networks, embedding_layer


def load_recorded_backbones(
    model: Model, source: Location, layers: Sequence[LayerKey]
) -> dict[str, "LoadedBackbone"]:
    """Call `load_recorded_backbone` for each backbone of `model` that has any of `layers`."""
    return {
        name: load_recorded_backbone(model.backbones[name], source, layer_names)
        for name, layer_names in _group_layers(model, layers).items()
    }


def find_embedding_layer(model: Model) -> LayerKey | None:
    """Return the identity embedding of the first backbone of `model` that has one."""
    for name, record in model.backbones.items():
        if record.embedding:
            return name, record.embedding
    return None


def load_recorded_backbone(
    record: BackboneRecord, source: Location, layers: Sequence[str]
) -> "LoadedBackbone":
    """Load a recorded backbone, so that it runs only as deep as `layers`.

    Shallower recorded layers stay tapped, since a tap changes how 16-bit arithmetic rounds.

    Args:
        record: The backbone's entry in a manifest or a model.
        source: The store or the exported model's directory.
        layers: The names of the required layers.

    Raises:
        InputError: If the backbone is unavailable, or its fingerprint differs from the record's.
    """
    from midface.models.backbones import load_backbone

    layer_names = list(dict.fromkeys([*record.layers, *layers]))
    deepest_index = max(map(layer_names.index, layers))
    settings = BackboneSettings.parse(
        record.settings | {"layers": layer_names[: deepest_index + 1]}, "this model"
    )
    if record.file:
        loaded = _load_exported_backbone(settings, _fetch_exported_weights(record, source))
    else:
        loaded = load_backbone(settings, source)
    loaded = loaded.align_with_record(record)
    if loaded.fingerprint != record.recipe:
        raise _create_changed_network_error(loaded.weights)
    return loaded


def load_recorded_detector(
    settings: AlignSettings, record: NetworkRecord | None, source: Location
) -> LoadedDetector:
    """Load a recorded detector.

    Args:
        settings: The recorded [align] table.
        record: The detector's entry in a manifest or a model, or None if no detector was used.
        source: The store or the exported model's directory.

    Raises:
        InputError: If the weights are unavailable, or their SHA-256 differs from the record's.
    """
    if record and record.file:
        weights = _fetch_exported_weights(record, source)
        load_module = cache(partial(_load_exported_detector_module, settings, weights))
        return LoadedDetector(settings, weights, load_module)
    detector = load_detector(settings)
    if record and detector.weights.sha256 != record.sha256:
        raise _create_changed_network_error(detector.weights)
    return detector


def with_search_settings(detector: LoadedDetector, settings: AlignSettings) -> LoadedDetector:
    """Return `detector` with the same network, and every other value taken from `settings`."""
    search_settings = settings.model_dump(exclude={"detector", "weights"})
    return replace(detector, settings=detector.settings.model_copy(update=search_settings))


def _list_required_layers(
    model: Model, *, embedding: bool
) -> tuple[list[LayerKey], LayerKey | None]:
    """Return the layers to tap, and the one among them that is the requested embedding."""
    if not embedding:
        return model.list_layers(), None
    embedding_layer = find_embedding_layer(model)
    if embedding_layer is None:
        raise InputError(
            "This model has no identity embedding. That needs a face network whose last tapped "
            "layer is a vector, such as mobilefacenet or nn1 with its default crop."
        )
    return [*model.list_layers(), embedding_layer], embedding_layer


def _group_layers(model: Model, layers: Sequence[LayerKey]) -> dict[str, list[str]]:
    """Return the names of `layers` by backbone, in the order of the backbones of `model`."""
    layer_names = {
        name: [layer for backbone, layer in layers if backbone == name] for name in model.backbones
    }
    return {name: names for name, names in layer_names.items() if names}


def _load_feature_network(
    record: BackboneRecord, source: Location, layers: Sequence[str]
) -> FeatureNetwork:
    def build_network() -> FeatureNetwork:
        return load_recorded_backbone(record, source, layers).create_feature_network()

    settings = BackboneSettings.parse(record.settings, "this model")
    if not is_cacheable(settings):
        return build_network()
    if record.file:
        weights = _fetch_exported_weights(record, source)
    elif settings.weights:
        weights = fetch_user_weights(settings.weights)
    elif checkpoint := PUBLISHED_CHECKPOINTS.get(settings.network):
        weights = fetch_published_weights(checkpoint)
    else:
        return build_network()
    key = compute_fingerprint(
        __version__, record.model_dump(mode="json"), layers, compute_file_sha256(weights.file)
    )
    return load_cached_network(key, record, build_network)


def _load_exported_backbone(settings: BackboneSettings, weights: WeightsFile) -> "LoadedBackbone":
    from midface.models.backbones import LoadedBackbone, build_untrained_backbone
    from midface.vision.checkpoints import load_checkpoint

    if settings.network_path:  # The file contains the architecture as well as the weights.
        settings = settings.with_network_path(str(weights.path))
        return LoadedBackbone(settings, weights, build_untrained_backbone(settings))
    backbone = build_untrained_backbone(settings)
    load_checkpoint(backbone.network, weights.file)
    return LoadedBackbone(settings, weights, backbone)


def _load_exported_detector_module(settings: AlignSettings, weights: WeightsFile) -> "nn.Module":
    from midface.vision.checkpoints import load_checkpoint

    module = build_detector_module(settings, None)
    load_checkpoint(module, weights.file)
    return module


def _fetch_exported_weights(record: NetworkRecord, directory: Location) -> WeightsFile:
    """Return an exported network's file, with the hash and provenance of the original weights."""
    file_name = str(record.file)
    location = directory / file_name
    weights = None if "/" in file_name else find_file(location)
    if weights is None or weights.sha256 != record.file_sha256:
        raise InputError(
            f"{location} is missing or damaged. Copy the model's entire directory again."
        )
    return replace(weights, sha256=record.sha256, source=record.source, terms=record.terms)


def _create_changed_network_error(weights: WeightsFile) -> InputError:
    return InputError(
        f"The network ({weights.path or weights.source}) is not the one that this was fitted with. "
        "Restore the previous weights or code, or run the job again."
    )
