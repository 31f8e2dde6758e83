"""The paper's network (its Table 1): FaceNet's NN1 convolutions, and two 512-wide layers."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from midface.errors import InputError
from midface.vision.backbones.base import (
    Backbone,
    create_crop,
    measure_layers,
    select_available_layers,
)
from midface.vision.backbones.loader import BackboneLoader
from midface.vision.checkpoints import load_checkpoint, read_tensors
from midface.vision.weights_files import WeightsFile

_VECTOR_LAYERS = ("F1", "F2")
LAYERS = ("C2", "C3", "C4", "C5", "C6", *_VECTOR_LAYERS)
WIDTHS = (64, 192, 384, 256, 256, 256)  # The filter counts of Conv 1 to 6.
DROPOUT = 0.5

_VECTOR_WIDTH = 512
_MEAN = (127.5,) * 3
_STD = (64.0,) * 3
_PRELU_INITIAL_SLOPE = 0.25
_NORM_WINDOW = 5
_NORM_ALPHA = 1e-4
# The state dict keys of the last convolution of each of Conv 1 to 6.
_WIDTH_KEYS = ("C1.0.conv.weight", *(f"C{number}.1.conv.weight" for number in range(2, 7)))


class ResponseNorm(nn.Module):
    """`nn.LocalResponseNorm(5)`. A banded 1x1 convolution sums the window, several times faster."""

    band: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        index = torch.arange(channels)
        is_in_window = (index[:, None] - index).abs() <= _NORM_WINDOW // 2
        band = torch.where(is_in_window, _NORM_ALPHA / _NORM_WINDOW, 0.0)
        self.register_buffer("band", band[..., None, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        inverse_root = torch.rsqrt(1 + functional.conv2d(x * x, self.band))
        return x * inverse_root * inverse_root.sqrt()  # The power -0.75.


def _create_unit(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.kaiming_normal_(conv.weight, a=_PRELU_INITIAL_SLOPE)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return nn.Sequential(OrderedDict(conv=conv, prelu=nn.PReLU(out_channels)))


def _create_block(in_channels: int, out_channels: int, *final_modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(
        _create_unit(in_channels, in_channels, 1),
        _create_unit(in_channels, out_channels, 3),
        *final_modules,
    )


class _Flatten(nn.Module):
    """Flattens a map to one cell, so that a fully connected layer is a 1x1 convolution."""

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)[..., None, None]


class NN1(nn.Module):
    """Maps normalised crops `(face_count, 3, 112, 112)` to the feature maps of `layers`.

    It runs no deeper than the last of them. `widths` are the filter counts of Conv 1 to 6.
    """

    def __init__(self, layers: Sequence[str] = LAYERS, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        self.taps = [LAYERS.index(layer) for layer in layers]
        self.widths = widths
        width1, width2, width3, width4, width5, width6 = widths
        self.C1 = nn.Sequential(_create_unit(3, width1, 3), nn.MaxPool2d(2), ResponseNorm(width1))
        self.C2 = _create_block(width1, width2, ResponseNorm(width2), nn.MaxPool2d(2))
        self.C3 = _create_block(width2, width3, nn.MaxPool2d(2))
        self.C4 = _create_block(width3, width4)
        self.C5 = _create_block(width4, width5)
        self.C6 = _create_block(width5, width6, nn.MaxPool2d(2))
        self.F1 = nn.Sequential(_Flatten(), _create_unit(width6 * 7 * 7, _VECTOR_WIDTH, 1))
        self.F2 = nn.Sequential(nn.Dropout(DROPOUT), _create_unit(_VECTOR_WIDTH, _VECTOR_WIDTH, 1))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.C1(x)
        feature_maps = []
        for name in LAYERS[: max(self.taps) + 1]:
            x = self.get_submodule(name)(x)
            feature_maps.append(x)
        return [feature_maps[index] for index in self.taps]


class Loader(BackboneLoader):
    """Loads "nn1"."""

    def build_backbone(self, weights_path: Path | None, **options: Any) -> Backbone:
        return load_backbone(weights_path, **options)

    def fetch_default_weights(self) -> WeightsFile:
        raise InputError(
            "nn1 has no published weights. Train some with `midface train`, and set `weights` to "
            'their path. For an untrained baseline, set `weights = "random"`.'
        )

    def get_export_settings(self, backbone: Backbone) -> dict[str, object]:
        assert isinstance(backbone.network, NN1)
        return {"widths": list(backbone.network.widths)}


def load_backbone(
    weights_path: Path | None,
    *,
    layers: Sequence[str] | None = None,
    crop: str = "head",
    size: int | None = None,
    widths: Sequence[int] | None = None,
) -> Backbone:
    """Return NN1 as a backbone.

    Args:
        weights_path: Its checkpoint, or None for an untrained network.
        layers: The layers to tap. Default: all that exist for the crop.
        crop: The crop's name.
        size: The crop's height in pixels. Default: 112.
        widths: The filter counts of Conv 1 to 6. Default: the checkpoint's, else `WIDTHS`.

    Raises:
        InputError: If a layer or the checkpoint is invalid.
    """
    scaled_crop = create_crop(crop, size)
    has_vector_layers = (scaled_crop.width, scaled_crop.height) == (112, 112)
    layer_names = select_available_layers(
        layers,
        LAYERS,
        default_names=LAYERS,
        unavailable_names=() if has_vector_layers else _VECTOR_LAYERS,
        requirement="a 112x112 crop",
    )
    network = NN1(layer_names, widths or _read_widths(weights_path))
    if weights_path is not None:
        load_checkpoint(network, weights_path)
    tapped_layers = measure_layers(network, layer_names, scaled_crop)
    return Backbone(network, scaled_crop, _MEAN, _STD, tapped_layers)


def _read_widths(weights_path: Path | None) -> Sequence[int]:
    state = read_tensors(weights_path, "NN1") if weights_path else {}
    if all(key in state for key in _WIDTH_KEYS):
        return [len(state[key]) for key in _WIDTH_KEYS]
    return WIDTHS
