"""What every backbone declares: its network, its input and its tapped layers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod

import torch
from torch import nn

from midface.errors import InputError
from midface.vision.alignment import CROPS, Crop
from midface.vision.pooling import pool_feature_maps

ALL_LAYERS = "all"  # In a list of layer names, this selects every layer.
_MAX_DEFAULT_LAYER_COUNT = 6


@dataclass(frozen=True)
class Layer:
    """A tapped layer.

    Attributes:
        name: Its name in jobs and in the store.
        shape: The `(channels, height, width)` of its feature map.
        pooled_shape: The same after pooling.
    """

    name: str
    shape: tuple[int, ...]
    pooled_shape: tuple[int, ...]

    @property
    def width(self) -> int:
        """The number of values in its pooled feature."""
        return prod(self.pooled_shape)


@dataclass(frozen=True)
class Backbone:
    """A frozen network with its preprocessing and pooling.

    Attributes:
        network: Maps normalised crops `(face_count, 3, height, width)` to a list with one feature
            map for each of `layers`.
        crop: The region and size of its input.
        mean: The mean of each input channel, on the scale of 0 to 255.
        std: The standard deviation of each input channel, on the same scale.
        layers: The tapped layers, shallowest first.
        bgr: Whether the channel order, also of `mean` and `std`, is BGR instead of RGB.
        grid: The `grid` argument of `pool_feature_maps`.
        mirror: Whether features are averaged with those of the mirrored crop, or the name of the
            deepest layer whose features are.
        bfloat16_network: For a `network` that runs on OpenVINO internally, and so is not
            converted, the same network in bfloat16.
        gpu_network: For such a `network`, the same in PyTorch's operators, if they can express it.
    """

    network: nn.Module
    crop: Crop
    mean: tuple[float, ...]
    std: tuple[float, ...]
    layers: tuple[Layer, ...]
    bgr: bool = False
    grid: int | None = None
    mirror: bool | str = True
    bfloat16_network: nn.Module | None = None
    gpu_network: nn.Module | None = None

    @property
    def supports_gpu(self) -> bool:
        """Whether a GPU can run the network."""
        return self.bfloat16_network is None or self.gpu_network is not None

    def with_grid(self, grid: int | None) -> "Backbone":
        """Return a copy whose layers are pooled to `grid`."""
        layers = []
        for layer in self.layers:
            pooled_maps = pool_feature_maps(torch.zeros(1, *layer.shape), grid)
            layers.append(replace(layer, pooled_shape=tuple(pooled_maps.shape[1:])))
        return replace(self, layers=tuple(layers), grid=grid)


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch's CPU generator with `seed` inside the block, then restore its state."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def create_crop(name: str, height: int | None) -> Crop:
    """Return the crop `name`, scaled to `height` pixels unless that is None."""
    crop = CROPS[name]
    return crop.scale_to_height(height or crop.height)


@torch.no_grad()
def measure_layers(network: nn.Module, layer_names: Sequence[str], crop: Crop) -> tuple[Layer, ...]:
    """Put `network` in evaluation mode, and return its layers' shapes from one forward pass.

    Args:
        network: Returns one feature map for each of `layer_names`.
        layer_names: The names of the tapped layers.
        crop: The input's size.

    Raises:
        InputError: If the network does not run on an input of that size.
    """
    try:
        feature_maps = network.eval()(torch.zeros(1, 3, crop.height, crop.width))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"The network does not run on crops of {crop.width}x{crop.height} pixels ({error}). "
            "Set another `size`."
        ) from error
    return tuple(
        Layer(name, tuple(maps.shape[1:]), tuple(pool_feature_maps(maps).shape[1:]))
        for name, maps in zip(layer_names, feature_maps, strict=True)
    )


def select_layers(requested_names: Sequence[str], valid_names: Sequence[str]) -> list[str]:
    """Return `requested_names` in the order of `valid_names`. The name "all" selects every layer.

    Raises:
        InputError: If a requested name is not valid.
    """
    for name in requested_names:
        if name != ALL_LAYERS and name not in valid_names:
            raise InputError(f"There is no layer {name!r}. Choose from: {', '.join(valid_names)}.")
    if ALL_LAYERS in requested_names:
        return list(valid_names)
    return [name for name in valid_names if name in requested_names]


def select_evenly_spaced(layer_names: Sequence[str]) -> list[str]:
    """Return at most six evenly spaced `layer_names`, ending with the last."""
    count = min(len(layer_names), _MAX_DEFAULT_LAYER_COUNT)
    return [layer_names[step * len(layer_names) // count - 1] for step in range(1, count + 1)]


def select_available_layers(
    requested_names: Sequence[str] | None,
    valid_names: Sequence[str],
    *,
    default_names: Sequence[str],
    unavailable_names: Sequence[str],
    requirement: str,
) -> list[str]:
    """Like `select_layers`, for a network that has some layers only at one crop size.

    Args:
        requested_names: The job's `layers`, or None for the available `default_names`.
        valid_names: All of the network's layers, shallowest first.
        default_names: The default layers.
        unavailable_names: The layers that do not exist for this crop.
        requirement: The crop that those layers need, for the error message.

    Raises:
        InputError: If a requested layer is unavailable or not valid.
    """
    for name in requested_names or ():
        if name in unavailable_names:
            raise InputError(f"Layer {name!r} needs {requirement}. Remove it from `layers`.")
    available_names = [name for name in valid_names if name not in unavailable_names]
    if not requested_names:
        requested_names = [name for name in default_names if name in available_names]
    return select_layers(requested_names, available_names)
