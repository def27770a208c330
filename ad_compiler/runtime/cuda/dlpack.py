"""Exporting device memory through DLPack.

NumPy makes the capsule, for an array that claims the address and is never read. So NumPy's own
deleter releases it, on any thread, and only the fields that NumPy cannot know are changed.
"""

from __future__ import annotations

import ctypes
import types
from typing import Any

import numpy as np

from ad_compiler.ir.types import BFLOAT16, DType
from ad_compiler.runtime.cuda.memory import Address

CUDA = 2  # DLDeviceType
_BFLOAT = 4  # DLDataTypeCode
# Where the DLTensor is in each kind of capsule.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}


class _Head(ctypes.Structure):
    """The first fields of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule(address: Address, shape: Any, dtype: DType, ordinal: int, version: Any) -> Any:
    """The address keeps its block for as long as the consumer has the memory."""
    typestr = "<u2" if dtype == BFLOAT16 else dtype.str
    described = {"shape": shape, "typestr": typestr, "data": (int(address), False), "version": 3}
    array = np.asarray(types.SimpleNamespace(__array_interface__=described, owner=address))
    made = array.__dlpack__(**({"max_version": version} if version else {}))
    head = _Head.from_address(_pointer(made, name := _name(made)) + _OFFSETS[name])
    head.device_type, head.device_id = CUDA, ordinal
    head.code = _BFLOAT if dtype == BFLOAT16 else head.code
    return made
