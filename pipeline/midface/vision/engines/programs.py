"""Provide a network lazily as a PyTorch module or as a cached OpenVINO graph.

A CPU worker receives only the graph, so it never imports PyTorch.
"""

import logging
import tempfile
import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from midface.io.atomic import open_atomic
from midface.vision.engines.base import Engine
from midface.vision.engines.openvino_engine import OpenVinoGraph, import_openvino

if TYPE_CHECKING:
    from torch import nn

_logger = logging.getLogger(__name__)

_XML_NAME = "model.xml"
_CONSTANTS_NAME = "model.bin"
_DYNAMIC_SIZE = (-1, -1)
_DYNAMIC_EXAMPLE_SIZE = (64, 64)
_CONVERSION_LOCK = threading.Lock()  # PyTorch cannot export two modules at once.


@dataclass
class Program:
    """A network whose input is uint8 RGB `(image_count, height, width, 3)`.

    Attributes:
        build_module: Builds the PyTorch module. None if it is already built or unavailable.
        input_size: `(height, width)` in pixels, or None for any multiples of 32.
        cache_directory: A directory for the converted graphs of this network only.
        module: The PyTorch module, once it is built.
        graph: The OpenVINO graph, once it is converted or read from the cache.
    """

    build_module: "Callable[[], nn.Module] | None"
    input_size: tuple[int, int] | None = None
    cache_directory: Path | None = None
    module: "nn.Module | None" = None
    graph: OpenVinoGraph | None = None

    def get_module(self) -> "nn.Module":
        """Return the PyTorch module, building it on the first call."""
        if self.module is None:
            assert self.build_module is not None
            self.module = self.build_module().eval()
        return self.module

    def get_graph(self) -> OpenVinoGraph:
        """Return the OpenVINO graph. The first call reads the cache, or converts the module."""
        if self.graph is None:
            self.graph = self._load_graph()
        return self.graph

    def create_torch_engine(self, device: str, dtype: str = "float32") -> Engine:
        """Return an engine that runs the module on `device`, in the torch dtype named `dtype`."""
        import torch

        from midface.vision.engines.torch_engine import TorchEngine

        return TorchEngine(self.get_module(), device, getattr(torch, dtype))

    def to_portable(self, *, pytorch: bool) -> "Program":
        """Return a copy for another machine: only the module if `pytorch`, else only the graph."""
        return replace(
            self,
            build_module=None,
            cache_directory=None,
            module=self.get_module() if pytorch else None,
            graph=None if pytorch else self.get_graph(),
        )

    def _load_graph(self) -> OpenVinoGraph:
        version = import_openvino().__version__.partition("-")[0]
        cache_path = self.cache_directory and self.cache_directory / f"{version}.zip"
        if cache_path and (cached_graph := _read_cached_graph(cache_path)):
            return cached_graph
        with _CONVERSION_LOCK:
            graph = serialize_model(self._convert_module())
        if cache_path:
            _write_cached_graph(graph, cache_path)
        return graph

    def _convert_module(self) -> Any:
        import torch

        from midface.vision.engines.conversion import convert_to_openvino

        example = torch.zeros(1, *(self.input_size or _DYNAMIC_EXAMPLE_SIZE), 3, dtype=torch.uint8)
        input_shape = [1, *(self.input_size or _DYNAMIC_SIZE), 3]
        return convert_to_openvino(self.get_module(), example, input_shape)


def serialize_model(model: Any) -> OpenVinoGraph:
    """Serialize the `openvino.Model` `model`, without compressing its weights to float16."""
    with tempfile.TemporaryDirectory() as directory:
        xml_path = Path(directory, _XML_NAME)
        import_openvino().save_model(model, xml_path, compress_to_fp16=False)
        return OpenVinoGraph(xml_path.read_bytes(), Path(directory, _CONSTANTS_NAME).read_bytes())


def _read_cached_graph(path: Path) -> OpenVinoGraph | None:
    """Return None if the file is missing or corrupt. The zip format's CRCs detect corruption."""
    try:
        with zipfile.ZipFile(path) as archive:
            return OpenVinoGraph(archive.read(_XML_NAME), archive.read(_CONSTANTS_NAME))
    except (OSError, KeyError, EOFError, zipfile.BadZipFile) as error:
        _logger.debug("Cannot read the cached OpenVINO graph %s: %r", path, error)
        return None


def _write_cached_graph(graph: OpenVinoGraph, path: Path) -> None:
    """Ignore write errors, since a missing cache entry only costs another conversion."""
    try:
        with open_atomic(path) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(_XML_NAME, graph.xml)
            archive.writestr(_CONSTANTS_NAME, graph.constants)
    except OSError as error:
        _logger.debug("Cannot write the cached OpenVINO graph %s: %r", path, error)
