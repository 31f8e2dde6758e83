"""Convert the detector and the backbones to ONNX graphs that traced code can call."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import torch
from torch import Tensor, nn
from torch.nn import functional

from midface.errors import InputError
from midface.models.backbones import LoadedBackbone
from midface.models.detectors import LoadedDetector
from midface.models.onnx_export.arrays import TracedArray
from midface.models.onnx_export.graphs import OPSET_VERSION, get_builder
from midface.models.onnx_export.resampling import add_colour
from midface.vision.backbones.mobilefacenet import MobileFaceNet
from midface.vision.backbones.onnx_models import OnnxNetwork
from midface.vision.engines.base import Array
from midface.vision.engines.conversion import prepare_for_export
from midface.vision.pooled_layers import PooledLayers

Network = Callable[[Array], Array]

_EXAMPLE_IMAGE_SHAPE = (1, 64, 96, 3)
_MAX_REASON_LENGTH = 200


class InlinedGraph:
    """A function that copies the nodes of `graph` into the current graph, at each call.

    The first call also copies the weights, so later ones must be in that graph or its subgraphs.
    Documentation and metadata are not copied, since they contain stack traces and local paths.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._weight_names: dict[str, str] | None = None
        initializer_names = {tensor.name for tensor in graph.initializer}
        self._inputs = [value for value in graph.input if value.name not in initializer_names]

    def __call__(self, *inputs: Array) -> list[Array]:
        builder = get_builder()
        if self._weight_names is None:
            self._weight_names = _copy_weights(self._graph, builder.graph)
        names = self._weight_names | {
            value.name: array.astype(_get_dtype(value)).name
            for value, array in zip(self._inputs, inputs, strict=True)
        }
        _copy_nodes(self._graph, builder.graph, names)
        return [TracedArray(names[value.name], _get_dtype(value)) for value in self._graph.output]


class _Method(nn.Module):
    """A module whose forward pass is the method `name` of `module`."""

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module = module
        self.name = name

    def forward(self, *inputs: Tensor) -> Any:
        return getattr(self.module, self.name)(*inputs)


class _ConvolutionalPReLU(nn.Module):
    """`prelu` as `x + (1 - slope) * relu(-x)`, with depthwise convolutions for the products.

    onnxruntime fuses these and keeps its blocked memory layout, which its PRelu does not support.
    MobileFaceNet then takes half the time.
    """

    def __init__(self, prelu: nn.PReLU) -> None:
        super().__init__()
        slopes = prelu.weight.data.view(-1, 1, 1, 1)
        self.negation = nn.Parameter(-torch.ones_like(slopes))
        self.correction = nn.Parameter(1 - slopes)

    def forward(self, x: Tensor) -> Tensor:
        channel_count = len(self.negation)
        negative_part = functional.conv2d(x, self.negation, groups=channel_count).relu()
        return x + functional.conv2d(negative_part, self.correction, groups=channel_count)


def convert_detector(detector: LoadedDetector) -> Network:
    """Return `AnchorScores` with every pyramid level, for one image of any valid size."""
    module: Any = detector.network.full.get_module()
    mean = module.mean[:3].numpy()
    # A static export is four times as fast as one with symbolic sizes. It runs at any size,
    # provided that the optimizer does not fold the example's shapes into the graph.
    example = torch.zeros(_EXAMPLE_IMAGE_SHAPE)
    graph = _convert_module(_Method(module, "compute_outputs"), [example], optimize=False)
    return lambda pixels: graph(add_colour(pixels, -mean))[0]


def convert_backbone(loaded: LoadedBackbone) -> Network:
    """Return `PooledLayers` for one crop.

    Raises:
        InputError: The network cannot be expressed in standard ONNX operators.
    """
    backbone = loaded.backbone
    if isinstance(backbone.network, MobileFaceNet):
        backbone = replace(backbone, network=_replace_prelus(backbone.network))
    example = torch.zeros(1, backbone.crop.height, backbone.crop.width, 3)
    try:
        if isinstance(backbone.network, OnnxNetwork):
            return _convert_onnx_backbone(loaded, example)
        graph = _convert_module(PooledLayers(backbone), [example])
    except InputError:
        raise
    except Exception as error:  # Converting an unusual network can raise any exception.
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:_MAX_REASON_LENGTH]
        raise InputError(
            f"The network {loaded.settings.network} cannot be converted to ONNX ({reason}). "
            "Export the model to a directory instead."
        ) from error
    return lambda crops: graph(crops)[0]


def _replace_prelus(network: nn.Module) -> nn.Module:
    network = copy.deepcopy(network)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.PReLU):
            network.set_submodule(name, _ConvolutionalPReLU(module))
    return network


def _convert_onnx_backbone(loaded: LoadedBackbone, example: Tensor) -> Network:
    """Put the nodes of the backbone's file between the first and last steps of `PooledLayers`."""
    if loaded.weights.file.suffix == ".safetensors":
        raise InputError(
            "An exported directory does not contain the original file of an `onnx:` network. "
            "Export to ONNX from the store instead."
        )
    layers = loaded.backbone.layers
    network = InlinedGraph(_read_subgraph(loaded, [layer.name for layer in layers]))
    module = PooledLayers(replace(loaded.backbone, network=nn.Identity()))
    input_count = len(module.prepare_inputs(example))
    prepare_inputs = _convert_module(_Method(module, "prepare_inputs"), [example])
    pool_outputs = _convert_module(
        _Method(module, "pool_outputs"),
        [example, *(torch.zeros(input_count, *layer.shape) for layer in layers)],
    )

    def extract_features(crops: Array) -> Array:
        (inputs,) = prepare_inputs(crops)
        # The file's batch size may be fixed at 1.
        outputs = [network(inputs[index : index + 1]) for index in range(input_count)]
        feature_maps = [
            np.concatenate(layer_outputs).reshape(input_count, *layer.shape)
            for layer, *layer_outputs in zip(layers, *outputs, strict=True)
        ]
        return pool_outputs(crops, *feature_maps)[0]

    return extract_features


def _read_subgraph(loaded: LoadedBackbone, tensor_names: Sequence[str]) -> onnx.GraphProto:
    """Return the part of an `onnx:` backbone's file that computes `tensor_names`."""
    model = onnx.inliner.inline_local_functions(onnx.load(loaded.weights.file, "protobuf"))
    model = onnx.version_converter.convert_version(model, OPSET_VERSION)
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    initializer_names = {tensor.name for tensor in model.graph.initializer}
    input_names = [value.name for value in model.graph.input if value.name not in initializer_names]
    return _check_operators(extractor.extract_model(input_names, list(tensor_names)).graph)


def _convert_module(
    module: nn.Module, examples: Sequence[Tensor], *, optimize: bool = True
) -> InlinedGraph:
    with _suppress_exporter_messages(), torch.no_grad():
        program = torch.onnx.export(
            prepare_for_export(module.eval(), *examples),
            tuple(examples),
            optimize=optimize,
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    return InlinedGraph(_check_operators(program.model_proto.graph))


@contextmanager
def _suppress_exporter_messages() -> Iterator[None]:
    """Hide the warnings about PyTorch's internals, on which a user cannot act."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _check_operators(graph: onnx.GraphProto) -> onnx.GraphProto:
    for node in graph.node:
        if node.domain not in ("", "ai.onnx"):
            raise ValueError(f"{node.domain}.{node.op_type} is not a standard operator")
    return graph


def _get_dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _copy_weights(source: onnx.GraphProto, target: onnx.GraphProto) -> dict[str, str]:
    """Copy the initializers of `source` to `target`, and return the new name of each."""
    names = {tensor.name: get_builder().create_name("weight") for tensor in source.initializer}
    target.initializer.extend(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), names[tensor.name])
        for tensor in source.initializer
    )
    return names


def _copy_nodes(source: onnx.GraphProto, target: onnx.GraphProto, names: dict[str, str]) -> None:
    """Copy the nodes of `source` to `target`. `names` maps each value to its new, unique name."""
    for node in source.node:
        names |= {name: get_builder().create_name(node.op_type) for name in node.output if name}
        copied_node = target.node.add(
            op_type=node.op_type,
            input=[name and names[name] for name in node.input],
            output=[name and names[name] for name in node.output],
        )
        for attribute in node.attribute:
            if attribute.HasField("g"):
                attribute = onnx.helper.make_attribute(
                    attribute.name, _copy_subgraph(attribute.g, dict(names))
                )
            copied_node.attribute.append(attribute)


def _copy_subgraph(source: onnx.GraphProto, names: dict[str, str]) -> onnx.GraphProto:
    create_name = get_builder().create_name
    target = onnx.GraphProto(name=create_name("graph"))
    names |= _copy_weights(source, target)
    names |= {value.name: create_name("input") for value in source.input}
    _copy_nodes(source, target, names)
    for values, copied_values in ((source.input, target.input), (source.output, target.output)):
        for value in values:
            copied_values.add(name=names[value.name], type=value.type)
    return target
