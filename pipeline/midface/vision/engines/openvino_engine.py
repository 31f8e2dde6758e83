"""Run a network on a CPU with OpenVINO, without importing PyTorch."""

import sys
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from midface.vision.engines.base import Floats, Pixels

# The input sides, in pixels, of common face datasets and of the detector's refinement pass.
_STATIC_SHAPE_SIDES = {192, 224, 256}
# A process's first inference initializes C++ statics and releases the GIL meanwhile. A second
# thread would wait for them while it holds the GIL, and both would hang.
_FIRST_INFERENCE_LOCK = threading.Lock()


def import_openvino() -> Any:
    """Import and return the `openvino` module, with its telemetry disabled."""
    # Importing OpenVINO posts a usage event, unless its telemetry package fails to import.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@cache
def _get_core() -> Any:
    return import_openvino().Core()


def cpu_has_bfloat16() -> bool:
    """Return whether this machine's CPU has native bfloat16 instructions."""
    return "BF16" in _get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_for_cpu(model: Any, *, bfloat16: bool, thread_count: int = 1) -> Any:
    """Compile a model for inference on the CPU.

    Args:
        model: An `openvino.Model`.
        bfloat16: Whether to compute in bfloat16 instead of float32.
        thread_count: How many threads share each inference. Several lower the latency, but
            processes with one each have the higher throughput.

    Returns:
        An `openvino.InferRequest`.
    """
    properties = {
        "INFERENCE_NUM_THREADS": thread_count,
        "ENABLE_CPU_PINNING": False,  # Every process would pin itself to the first core.
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
    }
    return _get_core().compile_model(model, "CPU", properties).create_infer_request()


@dataclass(frozen=True)
class OpenVinoGraph:
    """A serialized OpenVINO model: the contents of its `.xml` file and of its `.bin` file."""

    xml: bytes
    constants: bytes

    def read_model(self) -> Any:
        """Deserialize the graph to an `openvino.Model`."""
        return _get_core().read_model(self.xml, self.constants)


class OpenVinoEngine:
    """An `Engine` on the CPU. It runs one image at a time, which is its fastest batch size.

    Args:
        graph: The network.
        bfloat16: Whether to compute in bfloat16 instead of float32.
        thread_count: How many threads share each inference.
    """

    library: ModuleType = np

    def __init__(
        self, graph: OpenVinoGraph, *, bfloat16: bool = False, thread_count: int = 1
    ) -> None:
        self.name = f"OpenVINO {'bfloat16' if bfloat16 else 'float32'} on cpu"
        self.model = graph.read_model()
        self.bfloat16 = bfloat16
        self._thread_count = thread_count
        self._requests_by_shape: dict[tuple[int, ...] | None, Any] = {}

    def __call__(self, pixels: Pixels) -> Floats:
        """Return the network's output for RGB `pixels` `(image_count, height, width, 3)`."""
        with nullcontext() if self._requests_by_shape else _FIRST_INFERENCE_LOCK:
            request = self._get_request(pixels.shape[1:])
            outputs = [request.infer(image[None], share_inputs=True)[0] for image in pixels]
        return np.concatenate(outputs)

    def upload_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array` unchanged."""
        return array

    def download_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array` unchanged."""
        return array

    def _get_request(self, image_shape: tuple[int, ...]) -> Any:
        # On small images, a model with a static shape is a third faster than a dynamic one.
        static_shape = image_shape if _STATIC_SHAPE_SIDES.issuperset(image_shape[:2]) else None
        if static_shape not in self._requests_by_shape:
            model = self.model.clone()
            if static_shape:
                model.reshape([1, *static_shape])
            request = compile_for_cpu(
                model, bfloat16=self.bfloat16, thread_count=self._thread_count
            )
            self._requests_by_shape[static_shape] = request
        return self._requests_by_shape[static_shape]
