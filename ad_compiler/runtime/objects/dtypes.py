"""MindSpore's names for dtypes. Each is a NumPy dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir.types import BFLOAT16, HAS_BFLOAT16, DType
from ad_compiler.tracer.staging import checked_dtype

__all__ = [
    "all_types",
    "bfloat16",
    "bool_",
    "complex64",
    "complex128",
    "complex_type",
    "double",
    "dtype_to_nptype",
    "float16",
    "float32",
    "float64",
    "float_type",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_type",
    "number_type",
    "pytype_to_dtype",
    "single",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uint_type",
]

bool_: DType = np.dtype("?")
int8, int16, int32, int64 = int_type = tuple(map(np.dtype, ["i1", "i2", "i4", "i8"]))
uint8, uint16, uint32, uint64 = uint_type = tuple(map(np.dtype, ["u1", "u2", "u4", "u8"]))
float16, float32, float64 = half, single, double = tuple(map(np.dtype, ["f2", "f4", "f8"]))
bfloat16 = BFLOAT16
float_type = (float16, float32, float64, *[bfloat16] * HAS_BFLOAT16)
complex64, complex128 = complex_type = tuple(map(np.dtype, ["c8", "c16"]))

number_type = (*int_type, *uint_type, *float_type, *complex_type)
all_types = (bool_, *number_type)


def dtype_to_nptype(type_: Any) -> type[np.generic]:
    """The NumPy scalar type of a dtype: `np.float32` for `float32`."""
    return checked_dtype(type_).type


def pytype_to_dtype(obj: Any) -> DType:
    """The dtype of `int`, `float`, `bool` or a NumPy type."""
    return checked_dtype(obj)
