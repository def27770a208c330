"""New Tensors, and conversions between dtypes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import form
from ad_compiler.ir.types import is_floating
from ad_compiler.library import arithmetic, conversion, shapes
from ad_compiler.library.barriers import marked, marked_operand
from ad_compiler.library.neural import losses
from ad_compiler.library.numpy.basics import more
from ad_compiler.library.numpy.creation import diagonal_offsets
from ad_compiler.library.numpy.inquiries import tolist
from ad_compiler.library.promotion import dtype_of, result_dtype
from ad_compiler.ops.table import (
    Function,
    define,
    operand,
    operands,
    operation,
    require_positive,
    tensor,
)
from ad_compiler.runtime.objects import context
from ad_compiler.runtime.objects.dtypes import (
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int16,
    int32,
    int64,
    uint8,
)
from ad_compiler.runtime.objects.precision import cast_floats, wanted_dtype
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import Array, Kind, member
from ad_compiler.tracer.staging import checked_dtype, kind_of, require


@operation("cast Cast")
def cast(input: Any, dtype: Any) -> Tensor:
    """Always a new Tensor."""
    if dtype is None:
        raise TypeError("a cast needs a dtype, not None")
    if kind_of(input) is Kind.PYTHON:  # straight to `dtype`, not by way of float32
        input = conversion.asarray(input)
    return conversion.astype(tensor(input), dtype)


define(".astype", lambda input, dtype, copy=True: cast(input, dtype))


@operation(".to .move_to")
def to(
    input: Tensor,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """A new Tensor, in a dtype or that of another. It goes to whichever device computes with it."""
    return cast(input, wanted_dtype(*targets, dtype, default=input.dtype))


def _cast_to(dtype: Any) -> Function:
    return lambda input: cast(input, dtype)


_CASTS = {
    "bool": bool_,
    "byte": uint8,
    "short": int16,
    "int": int32,
    "long": int64,
    "half": float16,
    "bfloat16": bfloat16,
    "float": float32,
    "double": float64,
}
for _name, _dtype in _CASTS.items():
    define(f".{_name}", _cast_to(_dtype))


@operation("[.]type_as")
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return cast(input, other.dtype)


@operation(".type")
def type_method(input: Tensor, dtype: Any = None) -> Any:
    """A cast, or without `dtype` the name of the Tensor's own, such as "Float32"."""
    return (
        input.dtype.name.title().replace("Ui", "UI").replace("Bf", "BF")
        if dtype is None
        else cast(input, dtype)
    )


@operation("mixed_precision_cast")
def mixed_precision_cast(dst_type: Any, value: Any) -> Any:
    """A Tensor or a nest of them, with the floats in `dst_type`."""
    return cast_floats(value, checked_dtype(dst_type))


@operation("is_tensor")
def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Array) and obj.kind is Kind.TENSOR


@operation("dtype DType")
def dtype(input_x: Tensor) -> Any:
    return input_x.dtype


@operation("[.]is_floating_point")
def is_floating_point(input: Tensor) -> bool:
    return is_floating(input.dtype)


@operation("deepcopy identity Identity .copy .clone .value")
def identity(input_x: Tensor) -> Tensor:
    """A copy."""
    return conversion.copy(input_x)


@operation(".contiguous")
def contiguous(input: Tensor) -> Tensor:
    """The Tensor itself: every operation here takes any layout."""
    return input


define(".is_contiguous", lambda input: True)
define(".new_empty", lambda input, size, *, dtype=None, device=None: input.new_zeros(size, dtype))


@operation(".item")
def item(input: Tensor) -> Any:
    return arithmetic.as_python(shapes.reshape(marked(input, "`.item()`"), ()))


# Eager Tensors have these four of their own.
define(
    ".asnumpy .numpy", lambda input: conversion.retag(marked(input, "`.asnumpy()`"), Kind.NDARRAY)
)
define(".init_data", lambda input: input)
define(".tolist", lambda input: tolist(marked(input, "`.tolist()`")))
member("data", tensor=True, attribute=True)(lambda input: marked(input, "`.data`"))
member("device", tensor=True, attribute=True)(lambda input: context.settings["device_target"])


@form(Tensor.from_numpy)
def _from_numpy(machine: Any, array: Any) -> Tensor:
    if not isinstance(array, Array) or array.kind is not Kind.NDARRAY:
        raise TypeError("from_numpy takes an ndarray")
    return tensor(array)


@operation("full")
def full(size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    value = tensor(fill_value) if dtype is None else cast(fill_value, dtype)
    return conversion.full(size, shapes.reshape(value, ()), kind=Kind.TENSOR)


@operation("fill Fill")
def fill(type: Any, shape: Any, value: Any) -> Tensor:
    return full(shape, value, dtype=type)


@operation("full_like .fill")
def full_like(input: Tensor, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return full(input.shape, fill_value, dtype=input.dtype if dtype is None else dtype)


@operation(".new_full")
def new_full(input: Tensor, size: Any, fill_value: Any, *, dtype: Any = None) -> Tensor:
    return full(size, fill_value, dtype=input.dtype if dtype is None else dtype)


def _define_filled(name: str, value: int) -> None:
    @operation(f"{name} {name.title()}")
    def filled(shape: Any, dtype: Any = None) -> Tensor:
        return full(shape, value, dtype=float32 if dtype is None else dtype)

    @operation(f"{name}_like")
    def filled_like(input: Tensor, *, dtype: Any = None) -> Tensor:
        return full_like(input, value, dtype=dtype)

    define(f"{name.title()}Like", lambda input: filled_like(input))

    @operation(f".new_{name}")
    def new_filled(input: Tensor, size: Any, *more: Any, dtype: Any = None) -> Tensor:
        """After `size` may come its further extents, or the dtype."""
        if more and isinstance(more[-1], np.dtype | type | None):
            more, dtype = more[:-1], more[-1]
        size = (size, *more) if more else size
        return filled(size, input.dtype if dtype is None else dtype)


_define_filled("zeros", 0)
_define_filled("ones", 1)


def _steps(*bounds: Any) -> Any:
    """MindSpore counts in float32, which holds here as long as it can tell the steps apart."""

    def count(dtype: Any) -> Any:
        start, end, step = (cast(x, dtype) for x in bounds)
        return cast(arithmetic.ceil((end - start) / step), float64)

    narrow, wide = count(float32), count(float64)
    is_close = (abs(narrow - wide) <= 1) & (abs(cast(bounds[2], float64)) * 1e4 > abs(bounds[0]))
    return item(cast(arithmetic.where(is_close, narrow, wide), int64))


@operation("arange")
def arange(start: Any = 0, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    start, end = (0, start) if end is None else (start, end)
    start, end, step = (x if kind_of(x) is Kind.PYTHON else item(x) for x in (start, end, step))
    require(step != 0, ValueError, "the step of arange cannot be zero", implicit=False)
    whole = all(not is_floating(dtype_of(x)) for x in (start, end, step))
    length = -((start - end) // step) if whole else _steps(start, end, step)
    values = conversion.cast(conversion.arange(length, Kind.TENSOR), int64 if whole else float64)
    return conversion.cast(
        start + values * step, checked_dtype(dtype or (int64 if whole else float32))
    )


@operation("range Range")
def counted(start: Any, end: Any, step: Any, *, maxlen: Any = None) -> Tensor:
    """`arange`, in the dtype of `start` if that is a Tensor. `maxlen` only reserves memory."""
    return arange(start, end, step, dtype=start.dtype if is_tensor(start) else None)


@operation("linspace LinSpace")
def linspace(start: Any, end: Any, steps: Any) -> Tensor:
    dtype = result_dtype([*operands(start, end), 0.0])
    require_positive("steps", steps)
    start, end = (marked_operand(x, "ends", "linspace") for x in (start, end))
    shares = conversion.cast(arange(steps), float64) / more(steps - 1, 1)
    return conversion.cast(operand(start) * (1 - shares) + operand(end) * shares, dtype)


@operation("logspace")
def logspace(start: Any, end: Any, steps: Any, base: Any = 10, *, dtype: Any = float32) -> Tensor:
    return cast(base ** linspace(cast(start, float64), cast(end, float64), steps), dtype)


def _cosine_window(length: Any, periodic: bool, alpha: float, beta: float, dtype: Any) -> Tensor:
    angles = arange(length, dtype=float64) * (2 * math.pi / more(length - (not periodic), 1))
    return cast(arithmetic.where(length == 1, 1, alpha - beta * arithmetic.cos(angles)), dtype)


@operation("hann_window")
def hann_window(window_length: Any, periodic: bool = True, *, dtype: Any = None) -> Tensor:
    return _cosine_window(window_length, periodic, 0.5, 0.5, dtype or float64)


@operation("hamming_window")
def hamming_window(
    window_length: Any,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: Any = None,
) -> Tensor:
    return _cosine_window(window_length, periodic, alpha, beta, dtype or float32)


@operation("eye Eye")
def eye(n: Any, m: Any = None, dtype: Any = None) -> Tensor:
    return cast(diagonal_offsets(n, m) == 0, float32 if dtype is None else dtype)


@operation("one_hot")
def one_hot(
    indices: Tensor,
    depth: Any,
    on_value: Tensor | float = 1,
    off_value: Tensor | float = 0,
    axis: int = -1,
) -> Tensor:
    """An index out of range gives a row of `off_value`."""
    require(depth >= 0, ValueError, "depth cannot be negative", implicit=False)
    values = (marked_operand(x, "values", "one_hot") for x in (on_value, off_value))
    return arithmetic.where(losses.one_hot(indices, depth, axis), *values)


@operation("OneHot")
def one_hot_operator(
    indices: Any, depth: Any, on_value: Any, off_value: Any, *, axis: int = -1
) -> Tensor:
    return one_hot(indices, depth, on_value, off_value, axis)


@operation("tuple_to_array TupleToArray")
def tuple_to_array(input_x: Tensor) -> Tensor:
    """Integers become int32."""
    return cast(input_x, int32 if input_x.dtype == int64 else input_x.dtype)


@operation("scalar_to_tensor ScalarToTensor")
def scalar_to_tensor(input_x: Any, dtype: Any = float32) -> Tensor:
    return cast(input_x, dtype)
