"""Running a host routine for native code, on that code's own memory."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.codegen.cpu.writer import HostCall
from ad_compiler.primitives.core import PRIMITIVES
from ad_compiler.runtime.backends import pocketfft

# Views of any length. Only the part that the table describes is touched.
_Words, _Bytes = ctypes.c_int64 * (1 << 20), ctypes.c_byte * (1 << 50)
MOST_PREPARED = 4096


class HostCalls:
    """Those of one program. Its pool hands out the same blocks again, so most tables recur."""

    def __init__(self, calls: Sequence[HostCall]) -> None:
        self.calls = calls
        self.lengths = [1 + sum(1 + rank for _, rank in x.arrays) + len(x.sized) for x in calls]
        self.prepared: dict[tuple[int, ...], Callable[[], Any]] = {}

    def run(self, address: int) -> None:
        table: Any = _Words.from_address(address)
        words = tuple(table[: self.lengths[table[0]]])
        if (action := self.prepared.get(words)) is None:
            if len(self.prepared) >= MOST_PREPARED:
                self.prepared.clear()
            action = self.prepared[words] = self._prepared(*words)
        table[0] = action() is False

    def _prepared(self, number: int, *words: int) -> Callable[[], Any]:
        call, at, arrays = self.calls[number], 0, []
        for dtype, rank in call.arrays:
            first, *shape = words[at : (at := at + 1 + rank)]
            memory: Any = _Bytes.from_address(first) if math.prod(shape) else None
            arrays.append(np.ndarray(shape, dtype, memory))
        attrs = call.attrs | dict(zip(call.sized, words[at:], strict=True))
        direct = pocketfft.direct_call(call.name, arrays, attrs)
        return direct or functools.partial(_evaluate, PRIMITIVES[call.name], arrays, attrs)


def _evaluate(op: Any, arrays: Sequence[Any], attrs: dict[str, Any]) -> bool:
    """Into the last array. Gives whether it succeeded."""
    try:
        with np.errstate(all="ignore"):
            arrays[-1][...] = op.evaluate(*arrays[:-1], **attrs)
    except op.raises:
        return False
    return True
