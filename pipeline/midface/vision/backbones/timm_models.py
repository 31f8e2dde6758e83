"""Any timm model as a backbone, tapped where timm declares its feature maps."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
from timm.models import PretrainedCfg
from timm.models._hub import HF_WEIGHTS_NAME, _get_safe_alternatives
from torch import Tensor, nn

from midface.errors import InputError
from midface.vision.alignment import CROPS, Crop
from midface.vision.backbones.base import (
    Backbone,
    create_crop,
    measure_layers,
    select_evenly_spaced,
    select_layers,
    use_torch_seed,
)
from midface.vision.backbones.loader import BackboneLoader
from midface.vision.checkpoints import create_weights_error, reject_legacy_checkpoint
from midface.vision.weights_files import WeightsFile

_BUILDER_LOGGER_NAME = "timm.models._builder"
_SEED = 0x51DFACE
# A model whose fixed input size exceeds the first value is tried at the second.
_MAX_DEFAULT_SIZE = 256
_REDUCED_SIZE = 224
_SIZE_DIVISIBLE_BY_32 = 128
_MIN_STAGE_REDUCTION = 4  # A feature map that is downsampled less belongs to the stem.
_SUGGESTION_PREFIX_LENGTH = 6
_MAX_SUGGESTION_COUNT = 5


class _ChannelsFirst(nn.Module):
    """Permutes the maps of the transformers that return `(face_count, height, width, channels)`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.permute = getattr(model, "output_fmt", "NCHW") == "NHWC"

    def forward(self, x: Tensor) -> list[Tensor]:
        return [maps.permute(0, 3, 1, 2) if self.permute else maps for maps in self.model(x)]


class Loader(BackboneLoader):
    """Loads "timm:NAME"."""

    def build_backbone(self, weights_path: Path | None, **options: Any) -> Backbone:
        return load_backbone(self.argument, weights_path, **options)

    def fetch_default_weights(self) -> WeightsFile:
        config = _get_pretrained_config(self.argument)
        file_names = _list_hub_file_names(config.hf_hub_filename)
        return self.resolver.fetch_hub_file(config.hf_hub_id, file_names, config.license)


def load_backbone(
    model_name: str,
    weights_path: Path | None,
    *,
    layers: Sequence[str] | None = None,
    crop: str = "head",
    size: int | None = None,
) -> Backbone:
    """Return a timm model as a backbone.

    Args:
        model_name: Its name in timm, with an optional pretrained tag.
        weights_path: Its checkpoint, or None for an untrained network.
        layers: The layers to tap. Default: up to six evenly spaced stages after the stem.
        crop: The crop's name.
        size: The crop's height in pixels. Default: the first candidate size at which it runs.

    Raises:
        InputError: If the model, a layer, the size or the checkpoint is invalid.
    """
    config = _get_pretrained_config(model_name)
    if weights_path is not None:
        reject_legacy_checkpoint(weights_path)  # timm reads the file itself, as data only.
    heights = [size] if size else _list_default_sizes(config, CROPS[crop])
    *preferred_crops, last_crop = (create_crop(crop, height) for height in heights)
    for scaled_crop in preferred_crops:
        with suppress(InputError):
            return _build_for_crop(model_name, config, weights_path, layers, scaled_crop)
    return _build_for_crop(model_name, config, weights_path, layers, last_crop)


def _list_hub_file_names(configured_name: str | None) -> list[str]:
    """Return the files that timm would try for a model's `hf_hub_filename`.

    Unlike in timm, a configured name comes first, since stores have recorded that file's hash.
    """
    if configured_name:
        return [configured_name, *_get_safe_alternatives(configured_name)]
    return [*_get_safe_alternatives(HF_WEIGHTS_NAME), HF_WEIGHTS_NAME]


def _get_pretrained_config(model_name: str) -> PretrainedCfg:
    """Return timm's record of the model's input, hub repository and licence."""
    try:
        config = timm.get_pretrained_cfg(model_name) if timm.is_model(model_name) else None
    except RuntimeError:  # The architecture exists, but not this tag.
        config = None
    if config is None:
        prefix = model_name.partition(".")[0][:_SUGGESTION_PREFIX_LENGTH]
        suggestions = timm.list_pretrained(f"{prefix}*")[:_MAX_SUGGESTION_COUNT]
        hint = (
            f"Similar: {', '.join(suggestions)}." if suggestions else "See timm.list_pretrained()."
        )
        raise InputError(f"timm has no model {model_name!r}. {hint}")
    return config


def _list_default_sizes(config: PretrainedCfg, crop: Crop) -> list[int]:
    """Return the crop heights to try, in order of preference."""
    native_size = config.input_size[1]
    if not config.fixed_input_size:
        return [crop.height, _SIZE_DIVISIBLE_BY_32, native_size]
    if native_size > _MAX_DEFAULT_SIZE:
        return [_REDUCED_SIZE, native_size]
    return [native_size]


def _build_for_crop(
    model_name: str,
    config: PretrainedCfg,
    weights_path: Path | None,
    layers: Sequence[str] | None,
    crop: Crop,
) -> Backbone:
    options: dict[str, Any] = {"features_only": True}
    if config.fixed_input_size and (crop.height, crop.width) != config.input_size[1:]:
        options["img_size"] = (crop.height, crop.width)

    try:
        untrained_model = _create_model(model_name, **options)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise InputError(
            f"timm provides no feature maps for {model_name!r} at size {crop.height} ({error}). "
            "Choose another model or `size`."
        ) from error
    taps = untrained_model.feature_info.info
    valid_names = [tap["module"] or "final" for tap in taps]
    layer_names = select_layers(layers or _select_default_layers(valid_names, taps), valid_names)
    options["out_indices"] = tuple(valid_names.index(name) for name in layer_names)

    if weights_path is None:
        model = _create_model(model_name, **options)
    else:
        overlay = {"file": str(weights_path), "custom_load": False}
        try:
            model = _create_model(
                model_name, pretrained=True, pretrained_cfg_overlay=overlay, **options
            )
            _check_weights_loaded(model, untrained_model)
        except Exception as error:  # Each reader raises different error types.
            raise create_weights_error(weights_path, model_name, error) from error
    network = _ChannelsFirst(model)
    mean = tuple(255 * value for value in config.mean)
    std = tuple(255 * value for value in config.std)
    return Backbone(network, crop, mean, std, measure_layers(network, layer_names, crop))


def _create_model(model_name: str, **options: Any) -> Any:
    """Create the model from a fixed seed, without timm's warnings about the unused classifier."""
    builder_logger = logging.getLogger(_BUILDER_LOGGER_NAME)
    was_disabled = builder_logger.disabled
    builder_logger.disabled = True
    try:
        with use_torch_seed(_SEED):
            return timm.create_model(model_name, **options)
    finally:
        builder_logger.disabled = was_disabled


def _check_weights_loaded(model: nn.Module, untrained_model: nn.Module) -> None:
    """Raise ValueError if a weight matrix of `model` still has its random initial value.

    timm loads a feature model non-strictly, so it does not report keys that the file lacks.
    """
    initial_parameters = dict(untrained_model.named_parameters())
    for key, parameter in model.named_parameters():
        if parameter.ndim <= 1 or key not in initial_parameters:
            continue
        if parameter.std() > 0 and parameter.equal(initial_parameters[key]):
            raise ValueError(f"it lacks {key}")


def _select_default_layers(layer_names: list[str], taps: list[dict[str, Any]]) -> list[str]:
    stage_names = [
        name
        for name, tap in zip(layer_names, taps, strict=True)
        if tap["reduction"] >= _MIN_STAGE_REDUCTION
    ]
    return select_evenly_spaced(stage_names or layer_names)
