"""Run a network with PyTorch, in float32 or in 16-bit mixed precision."""

import copy
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from midface.vision.backbones.tapping import has_hook_taps
from midface.vision.engines.batching import BatchRunner
from midface.vision.engines.transfers import upload_arrays

_CPU_BATCH_SIZE = 4  # Small enough for the activations to stay in the CPU cache.


class Normalise(nn.Module):
    """A network's input normalization. The buffer names are keys in exported weights.

    Args:
        mean: Each channel's mean on the scale of 0 to 255, in the network's channel order.
        std: Each channel's standard deviation, on the same scale and in the same order.
        bgr: Whether the network's channel order is BGR.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], *, bgr: bool = False):
        super().__init__()
        self.bgr = bgr
        self.register_buffer("mean", torch.tensor(mean).float().view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).float().view(1, 3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        """Map RGB `(image_count, height, width, 3)` to float32 `(image_count, 3, height, width)`.

        The memory format stays channels-last, which every engine's convolutions use.
        """
        values = pixels.float()
        if self.bgr:
            values = values.flip(3)
        values = (values - self.mean.flatten()) / self.std.flatten()
        return values.permute(0, 3, 1, 2)


class TorchEngine:
    """An `Engine` on eager PyTorch. In float32 on the CPU, it is the reference for all engines.

    Args:
        module: The network, which is copied.
        device: A PyTorch device.
        dtype: float32, or the 16-bit dtype for autocast.
    """

    library: ModuleType = torch

    def __init__(self, module: nn.Module, device: str, dtype: torch.dtype = torch.float32):
        self.device = torch.device(device)
        self.dtype = dtype
        self.name = f"PyTorch {str(dtype).removeprefix('torch.')} on {self.device.type}"
        self.module = copy.deepcopy(module).eval().to(self.device)
        if dtype != torch.float32:
            fold_batch_norms(self.module)
            self.module.to(memory_format=torch.channels_last)
        # A device such as "cpu:0" runs the GPU's code on CPU tensors.
        # For each new input shape, cuDNN may compile a convolution's kernel, in over 100 ms.
        self._run_batches = None if device == "cpu" else BatchRunner(fixed_sizes=True)

    @torch.inference_mode()
    def __call__(self, pixels: Tensor) -> Tensor:
        """Return the network's output for RGB `pixels` `(image_count, height, width, 3)`.

        On a GPU, this returns before the computation has finished.
        """
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            if self._run_batches is None:
                return torch.cat([*map(self.module, pixels.split(_CPU_BATCH_SIZE))]).float()
            # By default, cuDNN rounds the operands of a float32 convolution to 11 significant bits.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                run_batch = partial(self._run_padded_batch, pixels)
                return self._run_batches(run_batch, len(pixels), pixels[0, ..., 0].numel()).float()

    def _run_padded_batch(self, pixels: Tensor, rows: slice) -> Tensor:
        batch = pixels[rows]
        if padding_count := rows.stop - rows.start - len(batch):
            batch = torch.cat([batch, batch[:1].expand(padding_count, -1, -1, -1)])
        output: Tensor = self.module(batch)
        return output

    def upload_array(self, array: NDArray[Any]) -> Tensor:
        """Return a copy of `array` on the device."""
        return upload_arrays([array], self.device)

    def download_array(self, array: Tensor) -> NDArray[Any]:
        """Wait for the tensor `array` to be computed, and return it as a NumPy array."""
        return array.cpu().numpy()


def fold_batch_norms(module: nn.Module) -> None:
    """Merge each BatchNorm2d of a Sequential into the Conv2d before it, in place.

    A `module` that is tapped by hooks stays unchanged, since a hook may tap that convolution.
    """
    if has_hook_taps(module):
        return
    sequentials = [child for child in module.modules() if type(child) is nn.Sequential]
    for sequential in sequentials:
        for index, (conv, norm) in enumerate(pairwise(list(sequential))):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                sequential[index] = fuse_conv_bn_eval(conv, norm)
                sequential[index + 1] = nn.Identity()
