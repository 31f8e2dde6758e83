"""Tap a module that declares no taps, with hooks on its named submodules."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

from torch import Tensor, nn

from midface.errors import InputError


class _StopForward(Exception):
    """Ends a forward pass once every tapped submodule has run."""


class Tapped(nn.Module):
    """Returns the outputs of the submodules of `model` that `layers` names, and runs no deeper.

    Each is `(face_count, channels, height, width)`. A vector has a height and width of 1.
    """

    def __init__(self, model: nn.Module, layers: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.layers = list(layers)

    def forward(self, inputs: Tensor) -> list[Tensor]:
        feature_maps: dict[str, Tensor] = {}

        def record_output(name: str, _module: nn.Module, _input: object, output: object) -> None:
            output = self.convert_output(output, inputs)
            if not isinstance(output, Tensor) or output.ndim not in (2, 4):
                raise InputError(
                    f"The output of layer {name!r} is neither (faces, width) nor (faces, channels, "
                    "height, width). Tap another submodule."
                )
            maps = output if output.ndim == 4 else output[..., None, None]
            # A copy, since a later activation may work in place.
            feature_maps.setdefault(name, maps.clone())
            if len(feature_maps) == len(self.layers):
                raise _StopForward

        with ExitStack() as hooks, suppress(_StopForward):
            for name in self.layers:
                submodule = self.model.get_submodule(name)
                hooks.enter_context(submodule.register_forward_hook(partial(record_output, name)))
            self.run_model(inputs)
        for name in self.layers:
            if name not in feature_maps:
                raise InputError(
                    f"The network's forward pass never calls {name!r}. Remove it from `layers`."
                )
        return [feature_maps[name] for name in self.layers]

    def run_model(self, inputs: Tensor) -> None:
        """Call `model` on `inputs`."""
        self.model(inputs)

    def convert_output(self, output: object, inputs: Tensor) -> object:
        """Return a submodule's `output` for the network's `inputs` as a feature map or vector."""
        return output


def has_hook_taps(module: nn.Module) -> bool:
    """Return whether `module` is or contains a `Tapped`."""
    return any(isinstance(submodule, Tapped) for submodule in module.modules())
