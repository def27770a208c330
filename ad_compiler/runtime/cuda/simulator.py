"""numba's CUDA simulator as a device. It checks every access, and poisons fresh memory."""

from __future__ import annotations

import itertools
import re
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import simulator

from ad_compiler.codegen.cuda.driver import REPORT_WORDS
from ad_compiler.codegen.kernels.scalars import type_name
from ad_compiler.ir.types import REAL_DTYPES, DType
from ad_compiler.runtime.cuda import emulation
from ad_compiler.runtime.cuda.device import Array, Command, Device, Grid

CAPACITY = 1 << 30
_OFFSET_BITS = 32
# The simulator polls its threads, so each barrier costs one of Python's switching intervals.
_SWITCH_INTERVAL = 1e-5


class Simulator(Device):
    description = "numba's simulator, because NUMBA_ENABLE_CUDASIM is set"
    # A simulated thread is a real one, so there are few.
    threads, most_blocks = 4, 2
    offers = ("bfloat16", "float16")
    needs_proofs = False  # the tests have run every path on it

    def __init__(self) -> None:
        self._blocks: dict[int, Array] = {}
        self._functions: dict[str, Any] = {}
        self._numbers, self._atomic = itertools.count(1), threading.Lock()
        self._words_of_kernels = emulation.WORDS | {"np": np, "cuda": cuda, "turns": self._atomic}
        for dtype in REAL_DTYPES:
            self._words_of_kernels |= self._accessors(dtype)
        report = self.allocate(8 * REPORT_WORDS)
        assert report is not None
        super().__init__(report, self._bytes(report, 8 * REPORT_WORDS).view(np.int64))

    def _bytes(self, address: int, count: int) -> Array:
        number, start = divmod(address, 1 << _OFFSET_BITS)
        found = self._blocks[number][start : start + count]
        if len(found) < count:
            raise SystemError("a kernel went outside its block of memory")
        return found

    def _accessors(self, dtype: DType) -> dict[str, Callable[..., Any]]:
        size, kind = dtype.itemsize, type_name(dtype)
        widened = emulation.WORDS[kind]

        def cell(address: int, index: int) -> Array:
            return self._bytes(address + int(index) * size, size).view(dtype)

        def store(address: int, index: int, value: Any) -> None:
            cell(address, index)[0] = np.asarray(widened(value)).astype(dtype)

        def add(address: int, index: int, value: Any) -> None:
            with self._atomic:
                store(address, index, widened(cell(address, index)[0]) + value)

        def swap(address: int, index: int, word: bytes, value: Any) -> bool:
            with self._atomic:
                if is_unchanged := cell(address, index).tobytes() == word:
                    store(address, index, value)
            return is_unchanged

        return {
            f"load_{kind}": lambda address, index: widened(cell(address, index)[0]),
            f"store_{kind}": store,
            f"atomic_add_{kind}": add,
            f"word_of_{kind}": lambda address, index: cell(address, index).tobytes(),
            f"part_of_{kind}": lambda _, __, word: widened(np.frombuffer(word, dtype)[0]),
            f"swap_{kind}": swap,
        }

    def allocate(self, nbytes: int) -> int | None:
        if nbytes > 1 << 20 and nbytes + sum(map(len, self._blocks.values())) > CAPACITY:
            return None
        self._blocks[number := next(self._numbers)] = np.full(nbytes, 0xFF, np.uint8)
        return number << _OFFSET_BITS

    def release(self, address: int) -> None:
        del self._blocks[address >> _OFFSET_BITS]

    def upload(self, target: int, source: Array) -> None:
        self._bytes(target, source.nbytes)[:] = source.reshape(-1).view(np.uint8)

    def download(self, target: Array, source: int) -> None:
        target.reshape(-1).view(np.uint8)[:] = self._bytes(source, target.nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._bytes(target, nbytes)[:] = self._bytes(source, nbytes)

    def synchronize(self) -> None:
        """Work is done as it is queued."""

    def function(self, text: str) -> Any:
        if text not in self._functions:
            self.compiles += 1
            self._functions[text] = self._function(text)
        return self._functions[text]

    def _function(self, text: str) -> Any:
        header, body = text.split("\n", 1)
        # Unless they take turns, two simulated threads can each allocate a shared array.
        body = re.sub(r"\w+ = cuda\.shared\.array", r"with turns: \g<0>", body)
        source = f"def kernel{header}\n    np.seterr(all='ignore')\n{body}"
        exec(compile(source, "<ad_compiler kernel>", "exec"), names := dict(self._words_of_kernels))
        return simulator.jit(names["kernel"])

    def launch(self, function: Any, blocks: Grid, threads: int, arguments: Sequence[int]) -> None:
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        try:
            function[blocks, threads](*arguments)
        finally:
            sys.setswitchinterval(interval)

    def graph(self, commands: Sequence[Command]) -> list[Command]:
        """The order furthest from the recorded one, which exposes a missing dependency."""
        order: dict[int, Command] = {}
        pending = list(range(len(commands)))
        while pending:
            if unmet := [k for k in commands[pending[-1]].after if k not in order]:
                pending += unmet
            else:
                number = pending.pop()
                order.setdefault(number, commands[number])
        return list(order.values())

    def replay(self, graph: list[Command]) -> None:
        for command in graph:
            command.function(*command.arguments)
