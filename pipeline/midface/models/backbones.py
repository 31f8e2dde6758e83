"""Load the backbone that a job names, with its weights and its fingerprint."""

import hashlib
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from midface.config.job import RANDOM, TRAINED, BackboneSettings
from midface.errors import InputError
from midface.io.hashing import compute_fingerprint
from midface.io.locations import Location
from midface.models import weights as weights_resolver
from midface.models.forward_signature import compute_signature, merge_signatures
from midface.models.records import BackboneRecord, ForwardSignature
from midface.models.weights import (
    USER_SUPPLIED_TERMS,
    fetch_user_weights,
    find_file,
    get_engine_cache_directory,
    get_trained_weights_path,
)
from midface.vision.backbones.base import ALL_LAYERS, Backbone, use_torch_seed
from midface.vision.backbones.loader import BackboneLoader, create_loader
from midface.vision.backbones.registry import get_family
from midface.vision.checkpoints import read_source_metadata
from midface.vision.features import FeatureNetwork
from midface.vision.pooled_layers import create_feature_network
from midface.vision.weights_files import WeightsFile

_FEATURES_VERSION = 1

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedBackbone:
    """A backbone, with the settings and the weights that it was built from."""

    settings: BackboneSettings
    weights: WeightsFile
    backbone: Backbone
    forward: ForwardSignature | None = None

    def align_with_record(self, record: BackboneRecord) -> "LoadedBackbone":
        """Return a copy with the fingerprint of `record`, if it computes what that one did."""
        if not get_family(self.settings.network).has_user_code:
            return self
        current = self.forward or compute_signature(self.backbone)
        aligned = replace(
            self, forward=record.forward and merge_signatures(record.forward, current)
        )
        return aligned if aligned.fingerprint == record.recipe else replace(self, forward=current)

    def create_feature_network(self) -> FeatureNetwork:
        """Return the backbone with its pooling, in the form that the engines run."""
        return create_feature_network(
            self.backbone,
            precision=self.settings.precision,
            cache_directory=get_engine_cache_directory(),
        )

    @property
    def fingerprint(self) -> str:
        """The fingerprint of all that determines a layer's features. It omits the layer list."""
        settings = self.settings
        backbone = self.backbone
        loader = create_backbone_loader(settings)
        # Default values are omitted, so that a new setting does not make stored features stale.
        extras = loader.get_fingerprint_extras(backbone)
        if extras or settings.mean or settings.std or settings.channels != "rgb":
            extras += [backbone.mean, backbone.std, backbone.bgr]
        if backbone.grid or backbone.mirror is not True:
            extras.append({"grid": backbone.grid, "mirror": backbone.mirror})
        if self.forward:
            extras.append(self.forward.version)
        return compute_fingerprint(
            _FEATURES_VERSION,
            loader.get_fingerprint_name(backbone),
            self.weights.sha256,
            asdict(backbone.crop),
            settings.precision,
            *extras,
        )

    @property
    def record(self) -> BackboneRecord:
        """Its entry in a manifest or a model."""
        return BackboneRecord(
            settings=self.settings.model_dump(),
            sha256=self.weights.sha256,
            source=self.weights.source,
            terms=self.weights.terms,
            crop=self.backbone.crop,
            layers=[layer.name for layer in self.backbone.layers],
            embedding=create_backbone_loader(self.settings).find_embedding_layer(self.backbone),
            recipe=self.fingerprint,
            forward=self.forward,
        )


def create_backbone_loader(settings: BackboneSettings) -> BackboneLoader:
    """Return the loader of the family of `settings.network`."""
    return create_loader(settings.network, weights_resolver)


def load_backbone(settings: BackboneSettings, store: Location | None = None) -> LoadedBackbone:
    """Build a backbone and load its weights, downloading them if necessary.

    Args:
        settings: The backbone's table in the job, after `apply_preset`.
        store: The store that contains the weights if `settings.weights` is "trained".

    Raises:
        InputError: If the network, a layer or the weights are invalid or unavailable.
    """
    loader = create_backbone_loader(settings)
    weights = _fetch_weights(loader, settings, store)
    if weights is None:
        backbone = build_untrained_backbone(settings)
        weights = _identify_initial_weights(settings, backbone)
    else:
        backbone = _build_backbone(loader, settings, weights.path)
    _logger.info("Loaded the backbone %s (weights: %s)", settings.network, weights.source)
    forward = None
    if get_family(settings.network).has_user_code:
        full_settings = settings.model_copy(update={"layers": [ALL_LAYERS]})
        try:  # With every layer, the signature does not depend on which ones the job taps.
            forward = compute_signature(_build_backbone(loader, full_settings, weights.path))
        except InputError:  # A deeper layer does not run at the job's size.
            forward = compute_signature(backbone)
    return LoadedBackbone(settings, weights, backbone, forward)


def build_untrained_backbone(settings: BackboneSettings, seed: int = 0) -> Backbone:
    """Build the backbone of `settings` without loading `settings.weights`.

    Its weights are random, from `seed`, unless they are part of the network, as those of a
    registered module or an ONNX file are.

    Raises:
        InputError: If the network or a layer is invalid.
    """
    loader = create_backbone_loader(settings)
    with use_torch_seed(seed):
        return _build_backbone(loader, settings, None)


def _fetch_weights(
    loader: BackboneLoader, settings: BackboneSettings, store: Location | None
) -> WeightsFile | None:
    """Return the file to load, or None if the network uses its initial weights."""
    if not settings.weights:
        return loader.fetch_default_weights()
    if settings.weights == RANDOM:
        return None
    if settings.weights != TRAINED:
        return fetch_user_weights(settings.weights)
    weights = None
    if store is not None:
        weights = find_file(store / get_trained_weights_path(settings.network))
    if weights is None:
        raise InputError("The weights are not trained yet. Run `midface train` on this job.")
    return replace(weights, source=read_source_metadata(weights.file))


def _build_backbone(
    loader: BackboneLoader, settings: BackboneSettings, weights_path: Path | None
) -> Backbone:
    """Build the network, then apply the settings that are the same for every family."""
    options = settings.model_dump(include={"layers", "crop", "size", "widths"}, exclude_none=True)
    if isinstance(settings.mirror, str):
        options["mirror"] = settings.mirror
    backbone = loader.build_backbone(weights_path, **options)
    return replace(
        backbone.with_grid(settings.grid),
        mean=tuple(settings.mean or backbone.mean),
        std=tuple(settings.std or backbone.std),
        bgr=settings.channels == "bgr",
        mirror=True if settings.mirror is None else settings.mirror,
    )


def _identify_initial_weights(settings: BackboneSettings, backbone: Backbone) -> WeightsFile:
    """Hash weights that have no file. The hash does not depend on which layers are tapped."""
    full_settings = settings.model_copy(update={"layers": [ALL_LAYERS]})
    full_network = build_untrained_backbone(full_settings).network
    digest = hashlib.sha256(repr((full_network, backbone.mean, backbone.std)).encode())
    for tensor in full_network.state_dict().values():
        digest.update(tensor.contiguous().numpy().tobytes())
    if settings.weights == RANDOM:
        return WeightsFile(None, "", digest.hexdigest(), RANDOM, "Untrained: a random baseline.")
    return WeightsFile(None, "", digest.hexdigest(), "registered from Python", USER_SUPPLIED_TERMS)
