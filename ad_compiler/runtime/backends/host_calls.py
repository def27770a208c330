"""Running a host routine for native code, on that code's own memory."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.codegen.cpu.writer import HostCall
from ad_compiler.primitives.complexes import as_complex
from ad_compiler.primitives.core import PRIMITIVES
from ad_compiler.runtime.backends import pocketfft

# Views of any length. Only the part that the table describes is touched.
_Words, _Bytes = ctypes.c_int64 * (1 << 20), ctypes.c_byte * (1 << 50)
MOST_VIEWS = 4096  # of one operand
MOST_PLANS = 16  # of one call


class _Views(dict[int, Any]):
    """Arrays of one type, by address. The pool hands out the same blocks again, so most recur."""

    def __init__(self, shape: Sequence[int], dtype: Any, is_complex: bool) -> None:
        self.shape, self.dtype, self.is_complex = shape, dtype, is_complex

    def __missing__(self, address: int) -> Any:
        if len(self) >= MOST_VIEWS:
            self.clear()
        memory: Any = _Bytes.from_address(address) if math.prod(self.shape) else None
        array = np.ndarray(self.shape, self.dtype, memory)
        self[address] = view = as_complex([array], [self.is_complex])[0]
        return view


class _Site:
    """One call in a program. Its table begins with its number, and gets whether it has failed."""

    def __init__(self, call: HostCall) -> None:
        self.call = call
        *self.places, end = itertools.accumulate((1 + rank for _, rank in call.arrays), initial=1)
        self.length = end + len(call.sized)
        self.sizes = operator.itemgetter(0, *sorted(set(range(self.length)) - {0, *self.places}))
        self.plans: dict[Any, tuple[Callable[..., Any], list[tuple[_Views, int]]]] = {}

    def run(self, table: Any) -> None:
        words = table[: self.length]
        action, operands = self.plans.get(self.sizes(words)) or self._planned(words)
        table[0] = action(*[views[words[place]] for views, place in operands]) is False

    def _planned(self, words: list[int]) -> tuple[Callable[..., Any], list[tuple[_Views, int]]]:
        call, arrays = self.call, list(zip(self.places, self.call.arrays, strict=True))
        shapes = [words[place + 1 : place + 1 + rank] for place, (_, rank) in arrays]
        sized = words[self.length - len(call.sized) :]
        attrs = call.attrs | dict(zip(call.sized, sized, strict=True))
        direct = pocketfft.direct_call(call.name, math.prod(shapes[0]), attrs)
        pairs: Any = attrs["pairs"] if direct else [False] * len(arrays)
        operands = [
            (_Views(shape, dtype, is_pair), place)
            for (place, (dtype, _)), shape, is_pair in zip(arrays, shapes, pairs, strict=True)
        ]
        if len(self.plans) >= MOST_PLANS:
            self.plans.clear()
        action = direct or functools.partial(_evaluate, PRIMITIVES[call.name], attrs)
        self.plans[self.sizes(words)] = plan = action, operands
        return plan


class HostCalls:
    """Those of one program."""

    def __init__(self, calls: Sequence[HostCall]) -> None:
        self.sites = list(map(_Site, calls))

    def run(self, address: int) -> None:
        table: Any = _Words.from_address(address)
        self.sites[table[0]].run(table)


def _evaluate(op: Any, attrs: dict[str, Any], *arrays: Any) -> bool:
    """Into the last array. Gives whether it succeeded."""
    try:
        with np.errstate(all="ignore"):
            arrays[-1][...] = op.evaluate(*arrays[:-1], **attrs)
    except op.raises:
        return False
    return True
