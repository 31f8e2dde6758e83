"""Run an OpenVINO model with PyTorch's operators, so that an ONNX backbone can use a GPU."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from midface.vision.engines.openvino_engine import import_openvino

_Operator = Callable[..., Tensor]


@dataclass(frozen=True)
class _Step:
    """One node. `last_uses` are those of its `inputs` that no later step reads."""

    output: str
    function: _Operator
    inputs: list[str]
    last_uses: set[str]


class TranslatedGraph:
    """A function from a batch to the outputs of a static `openvino.Model` for one image.

    Args:
        model: The model, for which `is_translatable` holds. Its constants are folded in place.
        device: The device of the batches.
    """

    def __init__(self, model: Any, device: torch.device) -> None:
        nodes = _list_operator_nodes(model)
        self._input = _get_name(model.input())
        self._outputs = [_get_name(result.input_value(0)) for result in model.get_results()]
        self._constants = {
            node.get_name(): torch.tensor(node.data, device=device)
            for node in model.get_ordered_ops()
            if node.get_type_name() == "Constant"
        }
        self._steps: list[_Step] = []
        later_inputs = set(self._outputs)
        for node in reversed(nodes):
            inputs = list(map(_get_name, node.input_values()))
            function = _TRANSLATORS[node.get_type_name()](node)
            self._steps.insert(
                0, _Step(node.get_name(), function, inputs, {*inputs} - later_inputs)
            )
            later_inputs.update(inputs)

    def __call__(self, batch: Tensor) -> list[Tensor]:
        # The model's shapes are for one image, and vmap batches each operator.
        return [output.flatten(0, 1) for output in torch.vmap(self._run_image)(batch[:, None])]

    def _run_image(self, image: Tensor) -> list[Tensor]:
        values = self._constants | {self._input: image}
        for step in self._steps:
            values[step.output] = step.function(*(values[name] for name in step.inputs))
            for name in step.last_uses:
                del values[name]
        return [values[name] for name in self._outputs]


def is_translatable(model: Any) -> bool:
    """Return whether every operator of `model` is supported. Its constants are folded in place."""
    return all(node.get_type_name() in _TRANSLATORS for node in _list_operator_nodes(model))


def _list_operator_nodes(model: Any) -> list[Any]:
    import_openvino()
    from openvino import passes

    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())  # This removes the arithmetic on shapes.
    manager.run_passes(model)
    return [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() not in ("Parameter", "Constant", "Result")
    ]


def _get_name(output: Any) -> str:
    return str(output.get_node().get_name())


def _read_constant_input(node: Any, index: int) -> list[int]:
    values: list[int] = node.input_value(index).get_node().data.ravel().tolist()
    return values


def _pad_maps(maps: Tensor, begin: Sequence[int], end: Sequence[int], value: float = 0) -> Tensor:
    return functional.pad(maps, (begin[1], end[1], begin[0], end[0]), value=value)


def _translate_convolution(node: Any) -> _Operator:
    attributes = node.get_attributes()
    begin, end = attributes["pads_begin"], attributes["pads_end"]

    def convolve(maps: Tensor, weights: Tensor) -> Tensor:
        group_count = len(weights) if weights.ndim == 5 else 1
        return functional.conv2d(
            maps if begin == end else _pad_maps(maps, begin, end),
            weights.flatten(0, -4),
            stride=attributes["strides"],
            padding=begin if begin == end else 0,
            dilation=attributes["dilations"],
            groups=group_count,
        )

    return convolve


def _translate_max_pool(node: Any) -> _Operator:
    attributes = node.get_attributes()
    return lambda maps: functional.max_pool2d(
        _pad_maps(maps, attributes["pads_begin"], attributes["pads_end"], -torch.inf),
        attributes["kernel"],
        attributes["strides"],
        dilation=attributes.get("dilations", 1),
        ceil_mode=attributes["rounding_type"] != "floor",
    )


def _translate_average_pool(node: Any) -> _Operator:
    attributes = node.get_attributes()
    return partial(
        functional.avg_pool2d,
        kernel_size=attributes["kernel"],
        stride=attributes["strides"],
        padding=attributes["pads_begin"],
        ceil_mode=attributes["rounding_type"] != "floor",
        count_include_pad=not attributes["exclude-pad"],
    )


def _translate_batch_norm(node: Any) -> _Operator:
    epsilon = node.get_attributes()["epsilon"]
    return lambda values, scale, shift, mean, variance: functional.batch_norm(
        values, mean, variance, scale, shift, eps=epsilon
    )


def _translate_matrix_product(node: Any) -> _Operator:
    attributes = node.get_attributes()
    return lambda left, right: torch.matmul(
        left.mT if attributes["transpose_a"] else left,
        right.mT if attributes["transpose_b"] else right,
    )


def _translate_reshape(node: Any) -> _Operator:
    shape = list(node.output(0).shape)
    return lambda values, *_: values.reshape(shape)


def _translate_transpose(node: Any) -> _Operator:
    order = _read_constant_input(node, 1)
    return lambda values, _: values.permute(order)


def _translate_mean(node: Any) -> _Operator:
    axes, keeps_axes = _read_constant_input(node, 1), node.get_attributes()["keep_dims"]
    return lambda values, _: values.mean(axes, keeps_axes)


def _translate_concatenation(node: Any) -> _Operator:
    axis = node.get_attributes()["axis"]
    return lambda *parts: torch.cat(parts, axis)


def _translate_clamp(node: Any) -> _Operator:
    attributes = node.get_attributes()
    return partial(torch.clamp, min=attributes["min"], max=attributes["max"])


def _use_function(function: _Operator) -> Callable[[Any], _Operator]:
    return lambda _: function


# By OpenVINO's operator type. These cover convolutional networks, such as InsightFace's.
_TRANSLATORS: dict[str, Callable[[Any], _Operator]] = {
    "Convolution": _translate_convolution,
    "GroupConvolution": _translate_convolution,
    "MaxPool": _translate_max_pool,
    "AvgPool": _translate_average_pool,
    "BatchNormInference": _translate_batch_norm,
    "MatMul": _translate_matrix_product,
    "Reshape": _translate_reshape,
    "Squeeze": _translate_reshape,
    "Unsqueeze": _translate_reshape,
    "Identity": _translate_reshape,
    "Transpose": _translate_transpose,
    "ReduceMean": _translate_mean,
    "Concat": _translate_concatenation,
    "Clamp": _translate_clamp,
    "Add": _use_function(operator.add),
    "Subtract": _use_function(operator.sub),
    "Multiply": _use_function(operator.mul),
    "Divide": _use_function(operator.truediv),
    "Maximum": _use_function(torch.maximum),
    "Minimum": _use_function(torch.minimum),
    "Relu": _use_function(torch.relu),
    "PRelu": _use_function(lambda values, slopes: torch.prelu(values, slopes.flatten().to(values))),
    "Sigmoid": _use_function(torch.sigmoid),
    "HSwish": _use_function(functional.hardswish),
}
