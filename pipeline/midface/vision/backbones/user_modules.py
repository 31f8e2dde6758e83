"""A user's PyTorch module as a backbone, tapped at its named submodules."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from midface.errors import InputError
from midface.vision.alignment import CROPS
from midface.vision.backbones.base import Backbone, create_crop, measure_layers, select_layers
from midface.vision.backbones.loader import BackboneLoader
from midface.vision.backbones.tapping import Tapped
from midface.vision.checkpoints import load_checkpoint


@dataclass(frozen=True)
class _Registration:
    """The arguments of one call to `register_network`."""

    module: nn.Module
    layers: tuple[str, ...]
    crop: str
    size: int | None
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def build_backbone(
        self,
        weights_path: Path | None,
        *,
        layers: Sequence[str] | None = None,
        crop: str | None = None,
        size: int | None = None,
    ) -> Backbone:
        """Return a backbone on a copy of the module. Each None selects the registered value."""
        scaled_crop = create_crop(crop or self.crop, size or self.size)
        model = copy.deepcopy(self.module)
        if weights_path is not None:
            load_checkpoint(model, weights_path)
        layer_names = select_layers(layers or self.layers, self.layers)
        network = Tapped(model, layer_names)
        tapped_layers = measure_layers(network, layer_names, scaled_crop)
        return Backbone(network, scaled_crop, self.mean, self.std, tapped_layers)


_REGISTRATIONS: dict[str, _Registration] = {}


class Loader(BackboneLoader):
    """Loads "own:NAME"."""

    def build_backbone(self, weights_path: Path | None, **options: Any) -> Backbone:
        if self.argument not in _REGISTRATIONS:
            raise InputError(
                f"The network {self.network!r} is not registered. It can be used only from "
                "Python, after `midface.register_network`."
            )
        return _REGISTRATIONS[self.argument].build_backbone(weights_path, **options)

    def fetch_default_weights(self) -> None:
        return None

    def get_fingerprint_extras(self, backbone: Backbone) -> list[object]:
        # The name alone does not determine the architecture.
        return [repr(backbone.network)]


def register_network(
    name: str,
    module: nn.Module,
    *,
    layers: Sequence[str],
    crop: str = "face",
    size: int | None = None,
    mean: Sequence[float] = (127.5, 127.5, 127.5),
    std: Sequence[float] = (127.5, 127.5, 127.5),
) -> str:
    """Register a copy of `module` as a backbone for the jobs of this process.

    Args:
        name: The name to register it under. It replaces any module of the same name.
        module: A network that takes RGB `(face_count, 3, height, width)`, normalised as
            `(pixel - mean) / std`. Later changes to it do not affect the copy.
        layers: The names from `module.named_modules()` that jobs can tap, shallowest first.
        crop: The default crop: "face", "arcface" or "head".
        size: The default crop height in pixels. Default: 112.
        mean: The mean of each channel, on the scale of 0 to 255.
        std: The standard deviation of each channel, on the same scale.

    Returns:
        The value for a backbone's `network` key: "own:NAME".

    Raises:
        InputError: If an argument is invalid, or `module` is TorchScript or fails on the crop.
    """
    if crop not in CROPS:
        raise InputError(f"There is no crop {crop!r}. Choose from: {', '.join(CROPS)}.")
    if not layers:
        raise InputError("`layers` is empty. Name at least one submodule.")
    if len(mean) != 3 or len(std) != 3:
        raise InputError(f"`mean` and `std` must have three numbers each, got {mean} and {std}.")
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError(
            "A TorchScript module cannot be tapped. Pass the original nn.Module, or use ONNX."
        )
    submodule_names = [path for path, _ in module.named_modules() if path]
    for layer in layers:
        if layer not in submodule_names:
            raise InputError.from_unknown_name("layer", layer, submodule_names)
    registration = _Registration(
        module=copy.deepcopy(module).float().cpu().eval(),
        layers=tuple(layers),
        crop=crop,
        size=size,
        mean=tuple(map(float, mean)),
        std=tuple(map(float, std)),
    )
    registration.build_backbone(None)  # A module that cannot run fails here, not in a later job.
    _REGISTRATIONS[name] = registration
    return f"own:{name}"
