"""The casts of mixed precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import DType
from ad_compiler.library.array import Array, Kind
from ad_compiler.library.conversion import cast


def float_type(dtype: Any) -> DType:
    """A dtype that a Cell may be told to compute in."""
    if dtype is None or dtype not in (np.dtype(np.float16), np.dtype(np.float32)):
        raise ValueError(f"mixed precision computes in float16 or float32, not {dtype}")
    return np.dtype(dtype)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each Tensor, through tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(function, item) for item in value]
        rebuild = getattr(value, "_make", tuple if isinstance(value, tuple) else list)
        return rebuild(items)
    return function(value) if isinstance(value, Array) and value.kind is Kind.TENSOR else value


def cast_floats(value: Any, dtype: DType | None) -> Any:
    """`value` with its float Tensors in `dtype`. None changes nothing."""
    if dtype is None:
        return value
    return map_tensors(lambda x: cast(x, dtype) if x.dtype.kind == "f" else x, value)
