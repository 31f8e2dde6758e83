"""Convert a PyTorch module to an OpenVINO model, through `torch.export`."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from midface.vision.backbones.tapping import has_hook_taps
from midface.vision.engines.openvino_engine import import_openvino
from midface.vision.engines.torch_engine import fold_batch_norms


@torch.no_grad()
def convert_to_openvino(module: nn.Module, example: Tensor, shape: list[int] | None = None) -> Any:
    """Convert a module to an OpenVINO model, without modifying it.

    The export is static, which is four times as fast as one with symbolic dimensions, so `module`
    must not pass the size of a variable dimension to any operator.

    Args:
        module: A module in evaluation mode, with one tensor as its input.
        example: The input that `module` is traced on.
        shape: The model's input shape, with -1 for a variable dimension. The default is the shape
            of `example`.

    Returns:
        An `openvino.Model`.
    """
    program = torch.export.export(prepare_for_export(module, example), (example,))
    return import_openvino().convert_model(program, input=[shape or list(example.shape)])


@torch.no_grad()
def prepare_for_export(module: nn.Module, *examples: Tensor) -> nn.Module:
    """Return an equivalent of `module` that `torch.export` can trace on the inputs `examples`."""
    if has_hook_taps(module):
        # A hook ends the forward pass with an exception, which corrupts the module stack that
        # torch.export records. make_fx records no such stack, and its graph has no hooks.
        return make_fx(module, pre_dispatch=True)(*examples)
    module = copy.deepcopy(module)
    fold_batch_norms(module)  # Export time grows with the number of operators and parameters.
    return module
