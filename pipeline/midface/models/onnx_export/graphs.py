"""Record ONNX nodes in the graph that is being built, and name its values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import onnx
from numpy.typing import NDArray

OPSET_VERSION = 20


@dataclass
class GraphBuilder:
    """A graph under construction. Its nodes may read the values of the graphs that enclose it."""

    name_counter: Iterator[int]
    graph: onnx.GraphProto = field(default_factory=onnx.GraphProto)

    def create_name(self, prefix: str) -> str:
        """Return a name that is unique in the whole model."""
        return f"{prefix}_{next(self.name_counter)}"

    def add_constant(self, array: NDArray[Any]) -> str:
        """Add `array` as an initializer, and return its name."""
        name = self.create_name("constant")
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def add_node(
        self, operator: str, inputs: Sequence[str], output_count: int = 1, **attributes: Any
    ) -> list[str]:
        """Add a node, and return the names of its outputs. "" omits an optional input."""
        outputs = [self.create_name(operator) for _ in range(output_count)]
        node = onnx.helper.make_node(operator, inputs, outputs, outputs[0], **attributes)
        self.graph.node.append(node)
        return outputs


_builder: ContextVar[GraphBuilder] = ContextVar("builder")


def get_builder() -> GraphBuilder:
    """Return the builder of the innermost `open_graph` block."""
    return _builder.get()


@contextmanager
def open_graph() -> Iterator[onnx.GraphProto]:
    """Yield a new graph, which receives the nodes that are added inside the block."""
    parent = _builder.get(None)
    builder = GraphBuilder(parent.name_counter if parent else count())
    builder.graph.name = builder.create_name("graph")
    token = _builder.set(builder)
    try:
        yield builder.graph
    finally:
        _builder.reset(token)
