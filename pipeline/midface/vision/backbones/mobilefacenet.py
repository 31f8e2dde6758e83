"""MobileFaceNet (Chen et al. 2018), with the parameter names of its CASIA-WebFace checkpoint."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from midface.errors import InputError
from midface.vision.alignment import Crop
from midface.vision.backbones.base import (
    Backbone,
    create_crop,
    measure_layers,
    select_available_layers,
)
from midface.vision.backbones.loader import BackboneLoader
from midface.vision.checkpoints import load_checkpoint
from midface.vision.published_checkpoints import PUBLISHED_CHECKPOINTS
from midface.vision.weights_files import WeightsFile

# (expansion, channels, block count, stride of the first block)
_STAGES = ((2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1))
_MEAN = (127.5,) * 3
_STD = (128.0,) * 3

_VECTOR_LAYERS = ("linear7", "embedding")
LAYERS = ("conv1", "dw_conv1", *(f"block{i}" for i in range(15)), "conv2", *_VECTOR_LAYERS)
DEFAULT_LAYERS = (*(f"block{i}" for i in (4, 5, 8, 11, 14)), "conv2", *_VECTOR_LAYERS)


def _create_unit(conv: nn.Conv2d, *, linear: bool = False) -> nn.Sequential:
    """Return `conv` followed by batch norm and, unless `linear`, a PReLU."""
    modules = OrderedDict[str, nn.Module](conv=conv, bn=nn.BatchNorm2d(conv.out_channels))
    if not linear:
        modules["prelu"] = nn.PReLU(conv.out_channels)
    return nn.Sequential(modules)


class _Bottleneck(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int, expansion: int) -> None:
        super().__init__()
        channels = in_channels * expansion
        self.residual = stride == 1 and in_channels == out_channels
        self.conv = nn.Sequential(
            *_create_unit(nn.Conv2d(in_channels, channels, 1, bias=False)),
            *_create_unit(nn.Conv2d(channels, channels, 3, stride, 1, groups=channels, bias=False)),
            *_create_unit(nn.Conv2d(channels, out_channels, 1, bias=False), linear=True),
        )

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.conv(x)
        return x + output if self.residual else output


class MobileFaceNet(nn.Module):
    """Maps normalised crops `(face_count, 3, 112, 96)` to the feature maps of `layers`.

    It runs no deeper than the last of them.
    """

    def __init__(self, layers: Sequence[str] = DEFAULT_LAYERS) -> None:
        super().__init__()
        self.taps = [LAYERS.index(layer) for layer in layers]
        self.conv1 = _create_unit(nn.Conv2d(3, 64, 3, 2, 1, bias=False))
        self.dw_conv1 = _create_unit(nn.Conv2d(64, 64, 3, 1, 1, groups=64, bias=False))
        self.blocks = nn.ModuleList()
        channels = 64
        for expansion, out_channels, block_count, first_stride in _STAGES:
            for index in range(block_count):
                stride = first_stride if index == 0 else 1
                self.blocks.append(_Bottleneck(channels, out_channels, stride, expansion))
                channels = out_channels
        self.conv2 = _create_unit(nn.Conv2d(channels, 512, 1, bias=False))
        self.linear7 = _create_unit(
            nn.Conv2d(512, 512, (7, 6), groups=512, bias=False), linear=True
        )
        self.linear1 = _create_unit(nn.Conv2d(512, 128, 1, bias=False), linear=True)

    def forward(self, x: Tensor, mirror_layer: str | None = None) -> list[Tensor]:
        """The second half of the batch `x` runs no deeper than `mirror_layer`, if that is set."""
        modules = [self.conv1, self.dw_conv1, *self.blocks, self.conv2, self.linear7, self.linear1]
        feature_maps = []
        for name, module in zip(LAYERS[: max(self.taps) + 1], modules, strict=False):
            x = module(x)
            feature_maps.append(x)
            if name == mirror_layer:
                x = x[: len(x) // 2]
        return [feature_maps[index] for index in self.taps]


class Loader(BackboneLoader):
    """Loads "mobilefacenet"."""

    def build_backbone(self, weights_path: Path | None, **options: Any) -> Backbone:
        return load_backbone(weights_path, **options)

    def fetch_default_weights(self) -> WeightsFile:
        return self.resolver.fetch_published_weights(PUBLISHED_CHECKPOINTS["mobilefacenet"])

    def find_embedding_layer(self, backbone: Backbone) -> str | None:
        if _has_vector_layers(backbone.crop):
            return LAYERS[-1]  # Whether or not it is tapped.
        return super().find_embedding_layer(backbone)


def load_backbone(
    weights_path: Path | None,
    *,
    layers: Sequence[str] | None = None,
    crop: str = "face",
    size: int | None = None,
    mirror: bool | str = True,
) -> Backbone:
    """Return MobileFaceNet as a backbone.

    Args:
        weights_path: Its checkpoint, or None for an untrained network.
        layers: The layers to tap. Default: those of `DEFAULT_LAYERS` that exist for the crop.
        crop: The crop's name.
        size: The crop's height in pixels. Default: 112.
        mirror: See `Backbone.mirror`.

    Raises:
        InputError: If a layer or the checkpoint is invalid.
    """
    scaled_crop = create_crop(crop, size)
    layer_names = select_available_layers(
        layers,
        LAYERS,
        default_names=DEFAULT_LAYERS,
        unavailable_names=() if _has_vector_layers(scaled_crop) else _VECTOR_LAYERS,
        requirement="the 'face' crop at size 112",
    )
    if isinstance(mirror, str) and mirror not in LAYERS:
        raise InputError(
            f"`mirror` must be true, false or one of {', '.join(LAYERS)}, got {mirror!r}."
        )
    network = MobileFaceNet(layer_names)
    if weights_path is not None:
        load_checkpoint(network, weights_path)
    tapped_layers = measure_layers(network, layer_names, scaled_crop)
    return Backbone(network, scaled_crop, _MEAN, _STD, tapped_layers, mirror=mirror)


def _has_vector_layers(crop: Crop) -> bool:
    """The vector layers have a weight for each cell of a 7x6 map, so they need one crop size."""
    return (crop.width, crop.height) == (96, 112)
