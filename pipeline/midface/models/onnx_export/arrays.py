"""Trace NumPy expressions as ONNX nodes, through NumPy's dispatch protocols.

`torch.export` takes seconds for each function, and cannot trace the detector's NumPy code. A
`TracedArray` lets the export call that code, and write its own steps in the same notation. It knows
its dtype and not its shape. Floating-point values are float32, and integers become float32 in
an operation with one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from midface.models.onnx_export.graphs import get_builder
from midface.vision.engines.base import Array

_ARITHMETIC_OPERATORS: dict[Any, str] = {
    **{np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.negative: "Neg"},
    **{np.maximum: "Max", np.minimum: "Min", np.matmul: "MatMul", np.absolute: "Abs"},
    **{np.bitwise_and: "And", np.bitwise_or: "Or", np.invert: "Not", np.remainder: "Mod"},
}
_FLOAT_OPERATORS: dict[Any, str] = {
    **{np.divide: "Div", np.power: "Pow", np.sqrt: "Sqrt", np.exp: "Exp", np.log: "Log"},
    **{np.arccos: "Acos", np.floor: "Floor", np.ceil: "Ceil", np.rint: "Round"},
}
_COMPARISON_OPERATORS: dict[Any, str] = {
    **{np.less: "Less", np.less_equal: "LessOrEqual", np.equal: "Equal"},
    **{np.greater: "Greater", np.greater_equal: "GreaterOrEqual"},
}
_MAX_INDEX = np.iinfo(np.int64).max


class TracedArray(NDArrayOperatorsMixin):
    """The value `name` of an ONNX graph. Its methods are the subset of `np.ndarray`'s in use."""

    def __init__(self, name: str, dtype: DTypeLike) -> None:
        self.name = name
        self.dtype = np.dtype(dtype)

    def __bool__(self) -> bool:
        raise TypeError("A traced array has no value yet. Use `np.where` or `trace_branch`.")

    __iter__ = None  # Python would otherwise call __getitem__ without end.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Array:
        if method != "__call__" or options:
            return NotImplemented
        if ufunc in _FLOAT_OPERATORS:
            return apply_operator(_FLOAT_OPERATORS[ufunc], *_promote(inputs, np.float32))
        if ufunc in _COMPARISON_OPERATORS:
            return apply_operator(_COMPARISON_OPERATORS[ufunc], *_promote(inputs), dtype=bool)
        return apply_operator(_ARITHMETIC_OPERATORS[ufunc], *_promote(inputs))

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Array:
        return _FUNCTIONS[function](*arguments, **options)

    def __getitem__(self, key: Any) -> Array:
        """Index by slices, None, integers, and at most one integer array or 1-D Boolean mask."""
        items = key if isinstance(key, tuple) else (key,)
        axes = np.cumsum([0, *(item is not None for item in items)]).tolist()
        indexed_axes = list(zip(axes, items, strict=False))
        result = self
        if slices := [
            (item.start, item.stop, axis, item.step)
            for axis, item in indexed_axes
            if isinstance(item, slice)
            and not all(map(_is_none, (item.start, item.stop, item.step)))
        ]:
            result = apply_operator("Slice", result, *_create_slice_inputs(slices))
        for axis, item in reversed(indexed_axes):  # In this order, the earlier axes do not move.
            if item is None:
                result = apply_operator("Unsqueeze", result, [axis])
            elif not isinstance(item, slice):
                index = to_traced(item)
                operator = "Compress" if index.dtype == bool else "Gather"
                result = apply_operator(operator, result, index, axis=axis)
        return result

    @property
    def shape(self) -> Array:
        return apply_operator("Shape", self, dtype=np.int64)

    def astype(self, dtype: DTypeLike) -> Array:
        if self.dtype == dtype:
            return self
        return apply_operator("Cast", self, dtype=dtype, to=get_element_type(dtype))

    def reshape(self, *shape: int) -> Array:
        return apply_operator("Reshape", self, shape, allowzero=int(0 in shape))

    def transpose(self, *axes: int) -> Array:
        return apply_operator("Transpose", self, perm=axes)

    def sum(self, axis: int | None = None) -> Array:
        return self._reduce("ReduceSum", axis)

    def mean(self, axis: int | None = None) -> Array:
        return self._reduce("ReduceMean", axis)

    def min(self, axis: int | None = None) -> Array:
        return self._reduce("ReduceMin", axis)

    def max(self, axis: int | None = None) -> Array:
        return self._reduce("ReduceMax", axis)

    def prod(self, axis: int | None = None) -> Array:
        return self._reduce("ReduceProd", axis)

    def any(self) -> Array:
        return self.astype(np.float32).sum() > 0

    def argmax(self) -> Array:
        """Return the index of the first maximum of a 1-D array."""
        return apply_operator("ArgMax", self, dtype=np.int64, keepdims=0)

    def _reduce(self, operator: str, axis: int | None) -> Array:
        return apply_operator(operator, self, *([] if axis is None else [[axis]]), keepdims=0)


def to_traced(value: Any) -> Array:
    """Return `value` if it is traced, or else a constant with that value."""
    if isinstance(value, TracedArray):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = array.astype(np.float32)
    return TracedArray(get_builder().add_constant(array), array.dtype)


def apply_operator(
    operator: str, *inputs: Any, dtype: DTypeLike | None = None, **attributes: Any
) -> Array:
    """Return the output of one ONNX operator.

    Args:
        operator: Its name in ONNX.
        inputs: Traced arrays or constants. None omits an optional input.
        dtype: The output's dtype. Default: the first input's.
        attributes: The node's attributes.
    """
    arrays = [None if value is None else to_traced(value) for value in inputs]
    names = ["" if array is None else array.name for array in arrays]
    (name,) = get_builder().add_node(operator, names, **attributes)
    if dtype is None:
        assert arrays[0] is not None
        dtype = arrays[0].dtype
    return TracedArray(name, dtype)


def get_element_type(dtype: DTypeLike) -> int:
    """Return ONNX's code for `dtype`."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def create_range(stop: Array) -> Array:
    """Return `np.arange(stop)` as float32, for the traced scalar `stop`."""
    return apply_operator("Range", 0.0, stop.astype(np.float32), 1.0)


def argsort_descending(keys: Array) -> Array:
    """Return the indices that sort the 1-D `keys` in descending order. The sort is stable."""
    _, indices = get_builder().add_node("TopK", [keys.name, keys.shape.name], 2)
    return TracedArray(indices, np.int64)


def _is_none(value: Any) -> bool:
    return value is None


def _create_slice_inputs(slices: Sequence[tuple[Any, Any, int, int | None]]) -> list[Any]:
    """Convert each (start, stop, axis, step) to the four vectors that Slice takes."""
    rows = []
    for start, stop, axis, step in slices:
        first, last = (-1, -_MAX_INDEX) if step and step < 0 else (0, _MAX_INDEX)
        rows.append(
            (first if start is None else start, last if stop is None else stop, axis, step or 1)
        )
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _promote(values: Sequence[Any], dtype: DTypeLike | None = None) -> list[Array]:
    """Return `values` as traced arrays of `dtype`, which defaults to their common one."""
    arrays = [value if isinstance(value, TracedArray) else np.asarray(value) for value in values]
    if dtype is None:
        dtype = np.result_type(*(array.dtype for array in arrays))
        dtype = np.float32 if dtype.kind == "f" else dtype
    return [to_traced(array.astype(dtype)) for array in arrays]


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Array:
    return apply_operator("Concat", *_promote(arrays), axis=axis)


def _stack(arrays: Sequence[Any], axis: int = 0) -> Array:
    return _concatenate([apply_operator("Unsqueeze", array, [axis]) for array in arrays], axis)


def _where(condition: Array, if_true: Any, if_false: Any) -> Array:
    values = _promote([if_true, if_false])
    return apply_operator("Where", condition, *values, dtype=values[0].dtype)


def _clip(array: Any, minimum: Any, maximum: Any) -> Array:
    return np.minimum(np.maximum(array, minimum), maximum)


_FUNCTIONS: dict[Any, Callable[..., Array]] = {
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.where: _where,
    np.clip: _clip,
}
