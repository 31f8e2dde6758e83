"""An ONNX file as a backbone, tapped at its named inner tensors."""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from midface.errors import InputError
from midface.vision.alignment import Crop
from midface.vision.backbones.base import (
    Backbone,
    create_crop,
    measure_layers,
    select_evenly_spaced,
    select_layers,
)
from midface.vision.backbones.loader import BackboneLoader
from midface.vision.backbones.translated_graph import TranslatedGraph, is_translatable
from midface.vision.checkpoints import read_tensors
from midface.vision.engines.openvino_engine import (
    OpenVinoGraph,
    compile_for_cpu,
    import_openvino,
)
from midface.vision.engines.programs import serialize_model
from midface.vision.weights_files import WeightsFile

_HALF_PIXEL_RANGE = (127.5,) * 3
# The protobuf encoding of the key under which ONNX names an external weights file.
_EXTERNAL_DATA_KEY = b"\n\x08location"
_MAX_REASON_LENGTH = 200


class OnnxNetwork(nn.Module):
    """An OpenVINO model whose outputs are the tapped layers.

    Attributes:
        graph: The bytes of OpenVINO's XML file. As a buffer, it can be pickled and exported.
        constants: The bytes of OpenVINO's weights file.
        in_bfloat16: Whether OpenVINO computes in bfloat16.
    """

    graph: Tensor
    constants: Tensor

    def __init__(self, graph: Tensor, constants: Tensor, *, in_bfloat16: bool = False) -> None:
        super().__init__()
        self.in_bfloat16 = in_bfloat16
        self.register_buffer("graph", graph)
        self.register_buffer("constants", constants)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_request"}

    def read_model(self) -> Any:
        """Return the `openvino.Model` that the buffers contain."""
        xml = self.graph.cpu().numpy().tobytes()
        constants = self.constants.cpu().numpy().tobytes()
        return OpenVinoGraph(xml, constants).read_model()

    @cached_property
    def _request(self) -> Any:
        return compile_for_cpu(self.read_model(), bfloat16=self.in_bfloat16)

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs_by_face = [self._request.infer(face[None]).to_tuple() for face in x.cpu().numpy()]
        return [
            _convert_to_maps(torch.from_numpy(np.concatenate(layer_outputs)).to(x))
            for layer_outputs in zip(*outputs_by_face, strict=True)
        ]


class TranslatedNetwork(nn.Module):
    """Runs `network` with PyTorch's operators, on the device of its first input."""

    def __init__(self, network: OnnxNetwork) -> None:
        super().__init__()
        self._read_model = network.read_model  # As a submodule, its bytes would move to the GPU.
        self._graph: TranslatedGraph | None = None

    def forward(self, x: Tensor) -> list[Tensor]:
        self._graph = self._graph or TranslatedGraph(self._read_model(), x.device)
        return list(map(_convert_to_maps, self._graph(x)))


def _convert_to_maps(output: Tensor) -> Tensor:
    return output if output.ndim == 4 else output[..., None, None]


class Loader(BackboneLoader):
    """Loads "onnx:PATH", and the safetensors file of an exported `OnnxNetwork`."""

    def build_backbone(self, weights_path: Path | None, **options: Any) -> Backbone:
        return load_backbone(self._network_file.file, **options)

    def fetch_default_weights(self) -> WeightsFile:
        path = self._network_file.file
        if _has_external_data(path):
            return replace(self._network_file, sha256=_compute_sha256_with_constants(path))
        return self._network_file

    def list_bundle_files(self, local_path: Path) -> list[Path]:
        if _has_external_data(local_path):
            raise InputError(
                f"{local_path} has its weights in a second file. Save it as one file to submit it."
            )
        return [local_path]

    def get_fingerprint_name(self, backbone: Backbone) -> str:
        return "onnx"  # Without the path, so that the file can be moved.

    @cached_property
    def _network_file(self) -> WeightsFile:
        if network_file := self.resolver.find_user_file(self.argument):
            return network_file
        raise InputError(f"There is no ONNX file at {self.argument}. Correct `network` in the job.")


def load_backbone(
    path: Path,
    *,
    layers: Sequence[str] | None = None,
    crop: str | None = None,
    size: int | None = None,
) -> Backbone:
    """Return an ONNX network as a backbone, normalised as InsightFace's models are.

    Args:
        path: An ONNX file or, in an exported model, the safetensors file of an `OnnxNetwork`.
        layers: The tensors to tap. Default: up to six residual sums, and the last tensor.
        crop: The crop's name. Default: "face" if the input is taller than wide, else "arcface".
        size: The crop's height in pixels. Default: the input's.

    Raises:
        InputError: If the file or a layer is invalid, or the network does not run on the crop.
    """
    model, height, width = _read_model(path)
    # MobileFaceNet's crop is 6 wide to 7 high, and the others are square.
    default_crop = "face" if height and width and width < height else "arcface"
    scaled_crop = create_crop(crop or default_crop, size or height)
    if not size and width and width != scaled_crop.width:
        raise InputError(
            f"{path} takes {width}x{height} pixels, and the crop has "
            f"{scaled_crop.width}x{scaled_crop.height}. "
            "Choose another `crop`, or set `size` to use only its convolutional layers."
        )
    try:
        model.reshape([1, 3, height or scaled_crop.height, width or scaled_crop.width])
    except RuntimeError as error:
        raise InputError(
            f"{path} does not run on one crop of {scaled_crop.width}x{scaled_crop.height} pixels: "
            f"{_summarize_error(error)}"
        ) from error
    is_resized = list(model.input().shape)[2:] != [scaled_crop.height, scaled_crop.width]
    tensors = _find_tappable_tensors(model, maps_only=is_resized)
    layer_names = select_layers(layers or _select_default_layers(tensors), list(tensors))
    mean: tuple[float, ...] = _HALF_PIXEL_RANGE
    std: tuple[float, ...] = _HALF_PIXEL_RANGE
    if _normalises_input(model):
        mean = (0.0,) * 3
        std = (1.0,) * 3
    network = _extract_subnetwork(model, [tensors[name] for name in layer_names], scaled_crop)
    return Backbone(
        network,
        scaled_crop,
        mean,
        std,
        measure_layers(network, layer_names, scaled_crop),
        bfloat16_network=OnnxNetwork(network.graph, network.constants, in_bfloat16=True),
        gpu_network=TranslatedNetwork(network) if is_translatable(network.read_model()) else None,
    )


def _has_external_data(path: Path) -> bool:
    """Return whether the ONNX file `path` stores weights in another file."""
    return path.suffix != ".safetensors" and _EXTERNAL_DATA_KEY in path.read_bytes()


def _compute_sha256_with_constants(path: Path) -> str:
    """Return the SHA-256 of the ONNX file `path` and of the weights that it loads."""
    digest = hashlib.sha256(path.read_bytes())
    model, _, _ = _read_model(path)
    for node in model.get_ordered_ops():
        if node.get_type_name() == "Constant":
            digest.update(node.data.tobytes())
    return digest.hexdigest()


def _read_model(path: Path) -> tuple[Any, int | None, int | None]:
    """Return the `openvino.Model`, and its input's height and width, each None if dynamic."""
    try:
        if path.suffix == ".safetensors":
            state: dict[str, Any] = read_tensors(path, "ONNX")
            model = OnnxNetwork(**state).read_model()
        else:
            model = import_openvino().Core().read_model(path)
        (model_input,) = model.inputs
        _, channels, height, width = (
            dimension.get_length() if dimension.is_static else None
            for dimension in model_input.partial_shape
        )
        if channels not in (3, None):
            raise ValueError(f"its input has the shape {model_input.partial_shape}")
    except (RuntimeError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} is not an ONNX network with one input of shape (faces, 3, height, width): "
            f"{_summarize_error(error)}"
        ) from error
    return model, height, width


def _find_tappable_tensors(model: Any, *, maps_only: bool) -> dict[str, Any]:
    """Return the feature maps and vectors that depend on the input, by name, shallowest first."""
    tensors: dict[str, Any] = {}
    dependent_nodes = {model.input().get_node().get_name()}
    for node in model.get_ordered_ops():
        source_nodes = {source.get_node().get_name() for source in node.input_values()}
        if not source_nodes & dependent_nodes or node.get_type_name() in ("Result", "ShapeOf"):
            continue
        dependent_nodes.add(node.get_name())
        for output in node.outputs():
            shape = list(output.shape) if output.partial_shape.is_static else []
            is_map = len(shape) == 4 and min(shape[2:]) > 1
            if len(shape) in (2, 4) and shape[0] == 1 and (is_map or not maps_only):
                tensors |= dict.fromkeys(sorted(output.names), output)
    return tensors


def _select_default_layers(tensors: dict[str, Any]) -> list[str]:
    """Return a few residual sums (or else activations, or else any maps), and the last tensor."""
    nodes = {name: tensor.get_node() for name, tensor in tensors.items() if len(tensor.shape) == 4}
    residual_sums = [name for name, node in nodes.items() if _is_residual_sum(node)]
    activations = [name for name, node in nodes.items() if "Relu" in node.get_type_name()]
    return [*select_evenly_spaced(residual_sums or activations or list(nodes)), *list(tensors)[-1:]]


def _is_residual_sum(node: Any) -> bool:
    if node.get_type_name() != "Add":
        return False
    return len({str(operand.shape) for operand in node.input_values()}) == 1


def _normalises_input(model: Any) -> bool:
    """Return whether `model` starts by subtracting the mean, as InsightFace's MXNet exports do."""
    node = model.input().get_node()
    while node.get_type_name() in ("Parameter", "Convert", "Identity"):
        node = next(iter(node.output(0).get_target_inputs())).get_node()
    return bool(node.get_type_name() == "Subtract")


def _extract_subnetwork(model: Any, outputs: list[Any], crop: Crop) -> OnnxNetwork:
    """Return the part of `model` that computes `outputs`, reshaped for one crop."""
    submodel = import_openvino().Model(outputs, model.get_parameters())
    try:
        submodel.reshape([1, 3, crop.height, crop.width])
    except RuntimeError as error:
        raise InputError(
            f"These layers do not run on crops of {crop.width}x{crop.height} pixels "
            f"({_summarize_error(error)}). Set another `size` or `crop`, or choose earlier layers."
        ) from error
    graph, constants = (
        torch.tensor(np.frombuffer(data, np.uint8)) for data in astuple(serialize_model(submodel))
    )
    return OnnxNetwork(graph, constants)


def _summarize_error(error: Exception) -> str:
    """Return the last line of an OpenVINO error, which states the cause."""
    return str(error).strip().rpartition("\n")[2][:_MAX_REASON_LENGTH]
