"""Running a program as machine code."""

from __future__ import annotations

import collections
import ctypes
import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ad_compiler.codegen.cpu.driver import Lowered, native_source
from ad_compiler.codegen.kernels.lowering import Message, lower
from ad_compiler.frontend.guards.access_paths import Input
from ad_compiler.ir.nodes import Block, Var
from ad_compiler.ir.origin import explained
from ad_compiler.ir.types import DType
from ad_compiler.primitives import helpers, messages
from ad_compiler.primitives.collectives import DTYPES, OPERATIONS
from ad_compiler.runtime import native, reports
from ad_compiler.runtime.backends.lowering_cache import remembered
from ad_compiler.runtime.native.layout import ALL_REDUCE
from ad_compiler.transforms.pipeline import flattened


def lowered(body: Block, inputs: Sequence[Input] = ()) -> tuple[Lowered, list[int]]:
    """The source, and the positions of the parameters in its table. Parameters come first."""
    kinds = [(entry.is_array, entry.stable) for entry in inputs]
    return remembered(body, kinds, lambda: _lowered(body, kinds))


def _lowered(body: Block, kinds: Sequence[tuple[bool, bool]]) -> tuple[Lowered, list[int]]:
    flat = flattened(body)
    positions: dict[Var, int] = {param: k for k, param in enumerate(flat.params)}
    entries = list(zip(flat.params, kinds, strict=False))
    kernels = lower(flat, [param for param, (is_array, _) in entries if is_array])
    stable = [param for param, (_, is_stable) in entries if is_stable]
    result = native_source(kernels, list(dict.fromkeys([*stable, *flat.params])))
    return result, [positions[param] for param in result.inputs]


def copied_block(address: int, shape: Sequence[int], dtype: DType) -> np.ndarray[Any, Any]:
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, int(address), math.prod(shape) * dtype.itemsize)
    return array


# Residuals live in a context of their own, as long as the caller keeps them. A few such contexts
# are then kept for reuse, so that a training loop does not ask the system for its tape each step.
_spare_contexts: collections.deque[native.Context] = collections.deque(maxlen=2)


def residual_context() -> native.Context:
    try:
        return _spare_contexts.pop()
    except IndexError:
        return native.Context()


def recycle(context: native.Context) -> None:
    context.reset()
    _spare_contexts.append(context)


def _values(message: Message, context: native.Context) -> list[Any]:
    words, values = context.words.tolist(), []
    for kind in message.types:
        first, *shape = words[: 1 + kind.rank]
        del words[: 1 + kind.rank]
        number = np.int64(first).view(np.float64 if kind.dtype.kind == "f" else np.int64)
        values.append(
            copied_block(first, shape, kind.dtype) if shape else number.astype(kind.dtype)
        )
    return values


class NativeProgram:
    def __init__(self, body: Block, inputs: Sequence[Input] = ()) -> None:
        self.lowered, self.positions = lowered(body, inputs)
        module = native.load(self.lowered.source)
        self.module, self.entry, self.from_disk = module, module.entry, module.from_disk
        self.calls_python = bool(self.lowered.displays) or "all_reduce(" in self.lowered.source

    def listen(self, context: native.Context) -> None:
        """Let the program print, and communicate."""
        context.callback = functools.partial(self._serve, weakref.proxy(context))

    def _serve(self, context: native.Context, index: int) -> None:
        if index != ALL_REDUCE:
            message = self.lowered.displays[index]
            return reports.display(message.template, _values(message, context))
        address, count, dtype, operation = context.words[:4].tolist()
        memory = (ctypes.c_byte * (count * DTYPES[dtype].itemsize)).from_address(address)
        helpers.all_reduce(np.frombuffer(memory, DTYPES[dtype]), OPERATIONS[operation])

    def fail(self, context: native.Context, status: int) -> NoReturn:
        error = context.take_exception()
        if error is None:
            message = self.lowered.failures[status - 1]
            assert message.error is not None
            text = messages.render(message.template, _values(message, context))
            error = explained(message.error, text, message.origin)
        context.reset()
        if isinstance(error, MemoryError):
            context.trim()
        raise error
