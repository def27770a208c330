"""Which dtype a mix of operands has: by NumPy 2's rules for ndarrays, MindSpore's for Tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    category,
    complex_dtype,
    is_floating,
    is_inexact,
)
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import PYTHON_DTYPES, checked_dtype, kind_of

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def dtype_of(value: Any) -> DType:
    if isinstance(value, Array):
        return value.dtype
    return PYTHON_DTYPES.get(type(value)) or checked_dtype(np.asarray(value).dtype)


def default_float(kind: Kind) -> DType:
    return FLOAT32 if kind is Kind.TENSOR else FLOAT64


def _promote_tensors(a: DType, b: DType) -> DType:
    """An integer never widens a float."""
    if (is_inexact(a)) != (is_inexact(b)):
        return a if is_inexact(a) else b
    return np.promote_types(a, b)


def result_dtype(operands: Sequence[Any]) -> DType:
    """A weak operand decides the dtype only if it is of a higher category than all the others."""
    kind = max(map(kind_of, operands))
    weak_up_to = Kind.SCALAR if kind is Kind.TENSOR else Kind.PYTHON
    strong = [dtype_of(x) for x in operands if kind_of(x) > weak_up_to] or [BOOL]
    promote = _promote_tensors if kind is Kind.TENSOR else np.promote_types
    dtype = functools.reduce(promote, strong)
    if kind is not Kind.TENSOR and dtype == BFLOAT16:  # NumPy widens it for some functions only
        raise CompileError("only a Tensor computes in bfloat16", "Convert the array with `astype`.")
    rank = max(_RANKS[category(dtype_of(x))] for x in operands)
    if rank <= _RANKS[category(dtype)]:
        return dtype
    if rank == _RANKS["c"]:
        return complex_dtype(dtype if is_floating(dtype) else default_float(kind))
    return (INT64, default_float(kind))[rank - 1]


def float_dtype(dtype: DType, kind: Kind) -> DType:
    """What a function such as `sqrt` computes in."""
    if is_inexact(dtype):
        return dtype
    return (
        np.promote_types(dtype, FLOAT16)
        if Kind.PYTHON < kind < Kind.TENSOR
        else default_float(kind)
    )
