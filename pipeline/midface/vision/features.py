"""Compute every layer's pooled features, on the fastest engine that agrees with float32."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Literal

import numpy as np
from PIL import Image

from midface.errors import JobError
from midface.io.hashing import compute_sha256
from midface.vision.alignment import Crop
from midface.vision.engines.base import Array, Engine, Floats, Pixels
from midface.vision.engines.openvino_engine import OpenVinoEngine, cpu_has_bfloat16
from midface.vision.engines.programs import Program

_logger = logging.getLogger(__name__)

MIN_COSINE = 0.999  # between an engine's features and the float32 reference, in every layer
_MIN_NORM_PRODUCT = 1e-30
_CACHE_KEY_LENGTH = 32

Precision = Literal["auto", "rounded", "float32"]


@dataclass(frozen=True)
class FeatureNetwork:
    """A backbone with its normalization and pooling, independent of any device.

    Attributes:
        program: Maps crops to the concatenated features of all layers.
        crop: The crop that the backbone takes.
        widths: The feature count of each layer, in the order of the output.
        expected: The float32 reference output for `create_test_pattern(crop)`.
        precision: "float32" rules out 16-bit engines. "rounded" gives features that are bfloat16
            values, in float32.
        onnx_in_bfloat16: The bfloat16 variant of `program`, for an ONNX backbone only. Such a
            backbone's PyTorch module calls OpenVINO itself, and is not converted.
        onnx_on_gpu: The variant of an ONNX backbone's `program` that a GPU runs, if it has one.
    """

    program: Program
    crop: Crop
    widths: dict[str, int]
    expected: Floats
    precision: Precision
    onnx_in_bfloat16: Program | None = None
    onnx_on_gpu: Program | None = None

    def to_portable(self, *, gpu: bool) -> "FeatureNetwork":
        """Return a copy that can be pickled for a worker.

        Args:
            gpu: Whether the worker has a GPU. A CPU worker gets only the OpenVINO graph, unless
                the conversion fails or is inaccurate.
        """
        needs_pytorch = gpu or not isinstance(FeatureExtractor(self, "cpu").engine, OpenVinoEngine)
        return replace(self, program=self.program.to_portable(pytorch=needs_pytorch))


class FeatureExtractor:
    """A feature network that is loaded on a device.

    Args:
        network: The network to run.
        device: "cpu", or a PyTorch GPU device.
        thread_count: How many threads OpenVINO uses.

    Attributes:
        engine: The fastest engine whose output agrees with the float32 reference.
        rejection_reasons: One message for each faster engine that was rejected.
    """

    def __init__(self, network: FeatureNetwork, device: str, thread_count: int = 1) -> None:
        self.network = network
        self.rejection_reasons: list[str] = []
        self._layer_boundaries = np.cumsum(list(network.widths.values()))[:-1]
        self.engine = self._select_engine(device, thread_count)
        _logger.debug(
            "Selected the engine %s; rejected: %s", self.engine.name, self.rejection_reasons
        )

    def __call__(self, faces: Pixels | Sequence[Array]) -> dict[str, Floats]:
        """Extract the features of a batch of faces.

        Args:
            faces: The crops `(height, width, 3)`: either all NumPy arrays, or all tensors on the
                engine's device.

        Returns:
            Each layer's features `(face_count, width)`, in (channel, row, column) order.

        Raises:
            JobError: A feature is NaN or infinite.
        """
        engine = self.engine
        if isinstance(faces[0], np.ndarray):
            features = engine(engine.upload_array(np.asarray(faces)))
        else:
            features = engine(engine.library.stack(faces))
        if not engine.library.isfinite(features).all():
            raise JobError(
                f"The backbone's output is not finite ({engine.name}). "
                'Check its weights, or set `precision = "float32"` for this backbone.'
            )
        if self.network.precision == "rounded":
            features = _round_to_bfloat16(features, engine.library)
        layers = self._split_layers(engine.download_array(features))
        return dict(zip(self.network.widths, layers, strict=True))

    def _split_layers(self, features: Floats) -> list[Floats]:
        return np.split(features, self._layer_boundaries, axis=1)

    def _select_engine(self, device: str, thread_count: int) -> Engine:
        *fast_factories, create_fallback = _list_engine_factories(
            self.network, device, thread_count
        )
        expected_layers = self._split_layers(self.network.expected)
        for create_engine in fast_factories:
            try:
                engine = create_engine()
                pixels = engine.upload_array(create_test_pattern(self.network.crop))
                output = engine.download_array(engine(pixels))
            except Exception as error:  # Converting an unusual network can raise any exception.
                self.rejection_reasons.append(f"a faster engine failed: {error!r:.200}")
                continue
            layer_pairs = zip(self._split_layers(output), expected_layers, strict=True)
            min_cosine = np.min([compute_cosines(*layer_pair) for layer_pair in layer_pairs])
            if min_cosine >= MIN_COSINE:
                return engine
            self.rejection_reasons.append(
                f"{engine.name} is not used: cosine {min_cosine:.4f} to float32"
            )
        return create_fallback()


def compute_cosines(left: Floats, right: Floats) -> Floats:
    """Return the cosine similarity of each row of `left` with the same row of `right`."""
    norm_products = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    dot_products = np.einsum("ij,ij->i", left, right)
    cosines: Floats = dot_products / np.maximum(norm_products, _MIN_NORM_PRODUCT)
    return cosines


def create_test_pattern(crop: Crop) -> Pixels:
    """Return two fixed, smooth images of the size of `crop`, as `(2, height, width, 3)`.

    Engines are compared on these, so that the selected engine does not depend on a job's data.
    """
    noise = np.random.default_rng(0).integers(0, 256, (2, 12, 12, 3), dtype=np.uint8)
    return np.array([Image.fromarray(pixels).resize((crop.width, crop.height)) for pixels in noise])


def get_graph_directory(cache_directory: Path, expected: Floats) -> Path:
    """Return the directory in `cache_directory` for the network whose output is `expected`.

    The output identifies the network, including its weights, taps and crop size.
    """
    return cache_directory / compute_sha256(expected.tobytes())[:_CACHE_KEY_LENGTH]


def _round_to_bfloat16(values: Array, library: ModuleType) -> Array:
    """Return the nearest float32 values whose low 16 bits are zero."""
    bits = values.view(library.int32) + 2**15
    bits &= -(2**16)
    return bits.view(library.float32)


def _list_engine_factories(
    network: FeatureNetwork, device: str, thread_count: int
) -> Iterator[Callable[[], Engine]]:
    """Yield factories in descending order of engine speed. The last engine needs no check."""
    program, allows_16_bits = network.program, network.precision != "float32"
    if bfloat16_program := network.onnx_in_bfloat16:
        if device != "cpu" and (gpu_program := network.onnx_on_gpu):
            if allows_16_bits:
                yield lambda: gpu_program.create_torch_engine(device, "float16")
            yield lambda: gpu_program.create_torch_engine(device)
        if allows_16_bits and cpu_has_bfloat16():
            yield lambda: _create_onnx_engine(bfloat16_program, device, "bfloat16")
        yield lambda: _create_onnx_engine(program, device, "float32")
        return
    if device == "cpu":
        if allows_16_bits and cpu_has_bfloat16():
            yield lambda: OpenVinoEngine(
                program.get_graph(), bfloat16=True, thread_count=thread_count
            )
        yield lambda: OpenVinoEngine(program.get_graph(), thread_count=thread_count)
    elif allows_16_bits:
        yield lambda: program.create_torch_engine(device, "float16")
    if program.module is not None or program.build_module is not None:
        yield lambda: program.create_torch_engine(device)


def _create_onnx_engine(program: Program, device: str, precision: str) -> Engine:
    """Return a PyTorch engine that is named after the OpenVINO model inside its module."""
    engine = program.create_torch_engine(device)
    engine.name = f"OpenVINO {precision} on cpu"
    return engine
