"""Running a host routine for native code, on that code's own memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.codegen.cpu.writer import HostCall
from ad_compiler.primitives.core import PRIMITIVES

# Views of any length. Only the part that the table describes is touched.
_Words, _Bytes = ctypes.c_int64 * (1 << 20), ctypes.c_byte * (1 << 50)


def run_host_call(calls: Sequence[HostCall], address: int) -> None:
    table: Any = _Words.from_address(address)
    call, at, arrays = calls[table[0]], 1, []
    for dtype, rank in call.arrays:
        first, *shape = table[at : (at := at + 1 + rank)]
        memory: Any = _Bytes.from_address(first) if math.prod(shape) else None
        arrays.append(np.ndarray(shape, dtype, memory))
    op: Any = PRIMITIVES[call.name]
    sizes = dict(zip(call.sized, table[at : at + len(call.sized)], strict=True))
    try:
        with np.errstate(all="ignore"):
            arrays[-1][...] = op.evaluate(*arrays[:-1], **call.attrs, **sizes)
    except op.raises:
        table[0] = 1
    else:
        table[0] = 0
