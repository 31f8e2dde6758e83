"""A vision model of Hugging Face transformers as a backbone, tapped after each block or stage."""

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from midface.errors import InputError
from midface.io.hashing import compute_checksum
from midface.vision.backbones.base import (
    Backbone,
    create_crop,
    measure_layers,
    select_evenly_spaced,
    select_layers,
    use_torch_seed,
)
from midface.vision.backbones.loader import BackboneLoader
from midface.vision.backbones.tapping import Tapped
from midface.vision.checkpoints import create_weights_error, load_checkpoint, read_tensors
from midface.vision.weights_files import WeightsFile

_MODEL_CONFIG_FILE = "config.json"
_CONFIG_FILES = (_MODEL_CONFIG_FILE, "preprocessor_config.json")
_WEIGHTS_FILE = "model.safetensors"
# Other architectures reorder their patch tokens or append other tokens, and do not declare it.
_PATCH_ARCHITECTURES = (
    *("vit", "deit", "beit", "ijepa", "dinov2", "dinov2_with_registers", "dinov3_vit"),
    *("clip_vision_model", "siglip_vision_model"),
)
_STAGE_ARCHITECTURES = ("resnet", "regnet", "convnext", "convnextv2", "swin", "swinv2")
_ARCHITECTURES = (*_PATCH_ARCHITECTURES, *_STAGE_ARCHITECTURES)


class HfNetwork(Tapped):
    """A tapped transformers model.

    Attributes:
        description: Its configuration and normalisation as UTF-8 JSON. This is a buffer, so that
            the state dict alone exports the network.
    """

    description: Tensor

    def __init__(self, model: Any, layers: Sequence[str], description: str) -> None:
        super().__init__(model, layers)
        self.register_buffer(
            "description", torch.tensor([*description.encode()], dtype=torch.uint8)
        )
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if can_interpolate else {}
        has_patches = model.config.model_type in _PATCH_ARCHITECTURES
        self.patch = model.config.patch_size if has_patches else None

    def run_model(self, inputs: Tensor) -> None:
        self.model(pixel_values=inputs, **self.options)

    def convert_output(self, output: object, inputs: Tensor) -> object:
        tokens = output[0] if isinstance(output, tuple) else output
        if not isinstance(tokens, Tensor) or tokens.ndim != 3:
            return tokens
        height, width = map(int, inputs.shape[2:])
        if self.patch:
            height, width = np.floor_divide((height, width), self.patch).tolist()
        elif height != width:
            raise InputError("This network needs a square crop. Set `crop` to head or arcface.")
        else:  # Its stages merge patches.
            height = width = isqrt(int(tokens.shape[1]))
        # Class and register tokens come first.
        return tokens[:, -height * width :].transpose(1, 2).unflatten(2, (height, width))


class Loader(BackboneLoader):
    """Loads "hf:NAME", "hf:./DIRECTORY" and the safetensors file of an exported `HfNetwork`."""

    def build_backbone(self, weights_path: Path | None, **options: Any) -> Backbone:
        if self._exported_file:
            return _load_exported_backbone(self._exported_file.file, **options)
        config, preprocessor = self.fetch_config_files()
        description = _read_description(config.file, preprocessor.file)
        return _load_backbone(description, weights_path, **options)

    def fetch_default_weights(self) -> WeightsFile:
        if self._exported_file:
            return self._exported_file
        # A wrong model name or directory fails here, before the large download.
        self.fetch_config_files()
        return self._fetch_file(_WEIGHTS_FILE)

    def fetch_config_files(self) -> list[WeightsFile]:
        return [self._fetch_file(file_name) for file_name in _CONFIG_FILES]

    def list_bundle_files(self, local_path: Path) -> list[Path]:
        if not (local_path / _MODEL_CONFIG_FILE).is_file():
            return super().list_bundle_files(local_path)
        paths = [local_path / file_name for file_name in (_WEIGHTS_FILE, *_CONFIG_FILES)]
        return [path for path in paths if path.exists()]  # The job reports any that it lacks.

    def get_fingerprint_name(self, backbone: Backbone) -> str:
        assert isinstance(backbone.network, HfNetwork)
        return f"hf:{compute_checksum(backbone.network.description.numpy())}"

    def get_export_settings(self, backbone: Backbone) -> dict[str, object]:
        return {"network": self.get_exported_network()}  # Also for a model from the hub.

    @cached_property
    def _exported_file(self) -> WeightsFile | None:
        if not (self.network_path and self.network_path.endswith(".safetensors")):
            return None
        if exported_file := self.resolver.find_user_file(self.network_path):
            return exported_file
        raise InputError(f"There is no file at {self.network_path}. Correct `network` in the job.")

    def _fetch_file(self, file_name: str) -> WeightsFile:
        if not self.network_path:
            return self.resolver.fetch_hub_file(self.argument, [file_name], "The model's own")
        if local_file := self.resolver.find_file_in_directory(self.network_path, file_name):
            return local_file
        raise InputError(
            f"There is no {file_name} in {self.network_path}. "
            "Set `network` to the directory of a transformers model."
        )


def _read_description(config_path: Path, preprocessor_path: Path) -> str:
    """Return the architecture and the normalisation as one JSON document."""
    try:
        config = json.loads(config_path.read_bytes())
        preprocessor = json.loads(preprocessor_path.read_bytes())
        config.pop("_name_or_path", None)
        description = {
            "config": config,
            "mean": preprocessor["image_mean"],
            "std": preprocessor["image_std"],
        }
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(
            f"{config_path} and {preprocessor_path.name} do not describe a vision model "
            f"({error!r}). Correct `network` in the job."
        ) from error
    return json.dumps(description, sort_keys=True)


def _load_backbone(
    description: str,
    weights_path: Path | None,
    *,
    layers: Sequence[str] | None = None,
    crop: str = "head",
    size: int | None = None,
) -> Backbone:
    """Return the backbone of `description`, untrained if `weights_path` is None."""
    fields = json.loads(description)
    model = _create_model(fields["config"], weights_path)
    if not size and "swin" in model.config.model_type:
        size = model.config.image_size
    scaled_crop = create_crop(crop, size)
    # Layers are named by index, since transformers renames its modules between releases.
    blocks_path, blocks = next(
        (path, module)
        for path, module in model.named_modules()
        if isinstance(module, nn.ModuleList)
    )
    module_paths = {f"block{index}": f"{blocks_path}.{index}" for index in range(len(blocks))}
    valid_names = list(module_paths)
    layer_names = select_layers(layers or select_evenly_spaced(valid_names), valid_names)
    network = HfNetwork(model, [module_paths[name] for name in layer_names], description)
    mean = tuple(255 * value for value in fields["mean"])
    std = tuple(255 * value for value in fields["std"])
    tapped_layers = measure_layers(network, layer_names, scaled_crop)
    return Backbone(network, scaled_crop, mean, std, tapped_layers)


def _load_exported_backbone(path: Path, **options: Any) -> Backbone:
    """Return the backbone whose `HfNetwork` state dict is in the file `path`."""
    state = read_tensors(path, "transformers")
    if "description" not in state:
        raise InputError(
            f"{path} is a file. Set `network` to the model's directory, which has its config.json."
        )
    backbone = _load_backbone(state["description"].numpy().tobytes().decode(), None, **options)
    load_checkpoint(backbone.network, path)
    return backbone


def _create_model(config_fields: dict[str, Any], weights_path: Path | None) -> Any:
    """Create an architecture that is built into transformers, so no repository's code is run."""
    with _use_transformers() as transformers:
        model_type = str(config_fields.get("model_type"))
        if model_type not in transformers.CONFIG_MAPPING:
            raise InputError(
                f"transformers has no architecture {model_type!r}, and midface runs no "
                "repository's code. Choose another model."
            )
        config = transformers.CONFIG_MAPPING[model_type].from_dict(config_fields)
        config = getattr(config, "vision_config", config)  # An image-and-text model has one.
        if config.model_type not in _ARCHITECTURES:
            raise InputError.from_unknown_name("vision architecture", model_type, _ARCHITECTURES)
        model_class = transformers.MODEL_MAPPING[type(config)]
        if weights_path is None:
            return model_class(config).float().eval()
        state = read_tensors(weights_path, model_type)
        try:
            model, loading_info = model_class.from_pretrained(
                None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
            )
            # A classification checkpoint has no pooler, which comes after every tapped layer.
            missing_keys = [key for key in loading_info["missing_keys"] if "pooler" not in key]
            if missing_keys:
                raise ValueError(f"it lacks {min(missing_keys)}")
        except (RuntimeError, ValueError) as error:
            raise create_weights_error(weights_path, model_type, error) from error
        return model


@contextmanager
def _use_transformers() -> Iterator[Any]:
    """Yield the library, with warnings and progress bars disabled and a fixed PyTorch seed."""
    try:
        import transformers
    except ImportError:
        raise InputError("hf: networks need transformers. Install 'midface[hf]'.") from None
    library_logging: Any = transformers.utils.logging
    verbosity = library_logging.get_verbosity()
    had_progress_bars = library_logging.is_progress_bar_enabled()
    library_logging.set_verbosity_error()
    library_logging.disable_progress_bar()
    try:
        with use_torch_seed(0):
            yield transformers
    finally:
        library_logging.set_verbosity(verbosity)
        if had_progress_bars:
            library_logging.enable_progress_bar()
