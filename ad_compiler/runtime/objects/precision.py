"""The casts of mixed precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import BFLOAT16, FLOAT16, FLOAT32, DType, is_floating
from ad_compiler.library.conversion import cast
from ad_compiler.tracer.array import Array, Kind, parsed
from ad_compiler.tracer.staging import checked_dtype

_DEVICES = ("ASCEND", "CPU", "GPU")


def float_type(dtype: Any) -> DType:
    """A dtype that a Cell may be told to compute in."""
    if dtype is None or dtype not in (FLOAT16, BFLOAT16, FLOAT32):
        raise ValueError(f"mixed precision computes in float16, bfloat16 or float32, not {dtype}")
    return checked_dtype(dtype)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Array) and value.kind is Kind.TENSOR


@parsed  # or a list that a run-time loop has filled would arrive stacked
def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each Tensor, through tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_tensors(function, item) for item in value]
    if isinstance(value, tuple):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return function(value) if _is_tensor(value) else value


@parsed
def cast_floats(value: Any, dtype: DType | None) -> Any:
    """`value` with its float Tensors in `dtype`. None changes nothing."""
    if dtype is None:
        return value
    return map_tensors(lambda x: cast(x, dtype) if is_floating(x.dtype) else x, value)


def wanted_dtype(*targets: Any, default: Any = None) -> Any:
    """The dtype, or the Tensor's dtype, among the devices and flags that `to` is given."""
    for target in targets:
        is_device = isinstance(target, str) and target.partition(":")[0].upper() in _DEVICES
        if not (is_device or target is None or isinstance(target, bool)):
            return target.dtype if isinstance(target, Array) else target
    return default
