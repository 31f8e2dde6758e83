"""Trace branches and loops as ONNX subgraphs."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from numpy.typing import DTypeLike

from midface.models.onnx_export.arrays import TracedArray, get_element_type, to_traced
from midface.models.onnx_export.graphs import get_builder, open_graph
from midface.vision.engines.base import Array

Shape = Sequence[int | str]  # A string names a variable dimension.


def add_input(dtype: DTypeLike, shape: Shape | None = None, name: str | None = None) -> Array:
    """Add an input to the current graph, and return it."""
    builder = get_builder()
    name = name or builder.create_name("input")
    builder.graph.input.append(
        onnx.helper.make_tensor_value_info(name, get_element_type(dtype), shape)
    )
    return TracedArray(name, dtype)


def add_output(array: Array, shape: Shape | None = None, name: str | None = None) -> None:
    """Make `array` the next output of the current graph."""
    builder, array = get_builder(), to_traced(array)
    name = name or builder.create_name("output")
    # An output must come from a node of its own graph.
    builder.graph.node.append(onnx.helper.make_node("Identity", [array.name], [name]))
    builder.graph.output.append(
        onnx.helper.make_tensor_value_info(name, get_element_type(array.dtype), shape)
    )


def trace_branch(
    condition: Array, if_true: Callable[[], Array], if_false: Callable[[], Array]
) -> Array:
    """Return `if_true() if condition else if_false()`. Only one of the two runs in the file."""
    branches = {}
    for attribute, compute in (("then_branch", if_true), ("else_branch", if_false)):
        with open_graph() as graph:
            result = to_traced(compute())
            add_output(result)
        branches[attribute] = graph
    (name,) = get_builder().add_node("If", [condition.name], 1, **branches)
    return TracedArray(name, result.dtype)


def trace_loop(
    condition: Callable[..., Array], body: Callable[..., Sequence[Array]], *state: Array
) -> list[Array]:
    """Repeat `state = body(*state)` while `condition(*state)`. The arrays' shapes may change."""
    arrays = list(map(to_traced, state))
    with open_graph() as graph:
        add_input(np.int64, ())  # ONNX passes the iteration number and the condition.
        add_input(bool, ())
        next_state = body(*(add_input(array.dtype) for array in arrays))
        add_output(condition(*next_state))
        for array in next_state:
            add_output(array)
    inputs = ["", condition(*arrays).name, *(array.name for array in arrays)]
    names = get_builder().add_node("Loop", inputs, len(arrays), body=graph)
    return [TracedArray(name, array.dtype) for name, array in zip(names, arrays, strict=True)]


def reduce_rows(function: Callable[[Array, Array], Array], rows: Array, initial: Array) -> Array:
    """Trace `functools.reduce(function, rows, initial)`."""
    rows = to_traced(rows)
    row_count = rows.shape[0]
    _, result = trace_loop(
        lambda index, _: index < row_count,
        lambda index, value: (index + 1, function(value, rows[index])),
        0,
        initial,
    )
    return result


def map_rows(function: Callable[[Array], Array], rows: Array, width: int) -> Array:
    """Return `(row_count, width)`: the float32 result of `function` for each of `rows`.

    Unlike a batch, a loop takes constant memory, and runs no operator on an empty input.
    """
    return reduce_rows(
        lambda results, row: np.concatenate([results, function(row).reshape(1, width)]),
        rows,
        np.empty((0, width), np.float32),
    )
