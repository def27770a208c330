"""What a GPU and the simulator have in common: a queue of work, memory, and failed checks.

A kernel whose check fails sets the status word, which makes every later kernel return at once,
and describes the failure in memory that the host can read without waiting.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.codegen.kernels.steps import Message
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.ir.origin import CompileError, explained
from ad_compiler.ir.types import is_floating
from ad_compiler.primitives.messages import render
from ad_compiler.runtime.cuda.memory import Pool

Array = np.ndarray[Any, Any]
Grid = int | tuple[int, int]  # the blocks along each axis


def unavailable(cause: str, remedy: str) -> CompileError:
    return CompileError(
        f"the device 'cuda' is not available: {cause}",
        f"{remedy}, or set AD_COMPILER_DEVICE=cpu to run the program on the CPU.",
        caller_origin(),
    )


class Command(NamedTuple):
    """`function(*arguments)` queues some work, which must follow the commands numbered `after`."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]
    after: list[int]


class Kernel:
    def __init__(self, device: Device, text: str, threads: int) -> None:
        self.device, self.text, self.threads = device, text, threads

    @functools.cached_property
    def function(self) -> Any:
        return self.device.function(self.text)


class Era:
    """The calls between two looks at the status. If one fails, none of their results is good."""

    error: BaseException | None = None


class Device(abc.ABC):
    description: str
    threads: int  # in a block
    most_blocks: int  # in a grid
    # The vendor's libraries, and what they can do: "convolution", "attention", and products of
    # the 16-bit dtypes of these names.
    blas: Any = None
    dnn: Any = None
    solver: Any = None
    offers: tuple[str, ...] = ()
    ordinal: int | None = None  # of a real GPU
    compiles = 0
    needs_proofs = True  # see proofs.py

    def __init__(self, report: int, words: Array) -> None:
        """Kernels see the host's `words` at the address `report`."""
        self.lock, self.era, self.pool = threading.RLock(), Era(), Pool(self._allocate_or_raise)
        self.report, self._words = report, words
        self.messages: list[Message] = []  # of every program; a report counts them from 1
        self.programs: weakref.WeakSet[Any] = weakref.WeakSet()
        self.verdicts: dict[Any, Any] = {}  # false for a path that stays off
        self.formulas: dict[Any, Any] = {}  # see programs.py
        self.status = self.pool.empty(16)
        self.clear_status()

    def clear_status(self) -> None:
        self.upload(self.status, np.zeros(2, np.int64))
        self._words[0] = 0

    def _allocate_or_raise(self, nbytes: int) -> int:
        address = self.allocate(nbytes) if nbytes < 2**62 else None
        if address is None:
            self.pool.drain(self.release)
            address = self.allocate(nbytes) if nbytes < 2**62 else None
        if address is None:
            raise explained(MemoryError, f"the GPU has no room for {nbytes} bytes", caller_origin())
        return address

    def raise_if_failed(self) -> None:
        if not self._words[0]:
            return
        self.synchronize()
        message = self.messages[self._words[0] - 1]
        values = [
            kind.dtype.type(word.view(np.float64) if is_floating(kind.dtype) else word)
            for word, kind in zip(self._words[1:], message.types, strict=False)
        ]
        self.clear_status()
        failed, self.era = self.era, Era()
        failed.error = error_of(message, values)
        raise failed.error

    def settle(self) -> None:
        """To be called when all queued work is known to be done."""
        self.raise_if_failed()
        self.era = Era()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """The device is the calling thread's, and only for so long."""
        with self.lock:
            yield

    def release_idle(self) -> None:
        """The temporaries of graphs go too. A later call records its graph again."""
        with self.active():
            self.synchronize()
            for program in self.programs:
                program.forget_graphs()
            self.pool.drain(self.release)

    def load(self, texts: Sequence[str]) -> None:
        """Have these kernels ready."""
        for text in texts:
            self.function(text)

    def admit(self, address: int, stream: int | None) -> None:  # noqa: B027
        """Check that another library's memory is here, and wait for its work on that stream."""

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> int | None: ...

    @abc.abstractmethod
    def release(self, address: int) -> None: ...

    @abc.abstractmethod
    def upload(self, target: int, source: Array) -> None:
        """`source` may be changed as soon as this returns."""

    @abc.abstractmethod
    def download(self, target: Array, source: int) -> None:
        """Waits for all queued work."""

    @abc.abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    @abc.abstractmethod
    def synchronize(self) -> None: ...

    @abc.abstractmethod
    def function(self, text: str) -> Any:
        """The kernel whose definition is `text` after its name."""

    @abc.abstractmethod
    def launch(
        self, function: Any, blocks: Grid, threads: int, arguments: Sequence[int]
    ) -> None: ...

    @abc.abstractmethod
    def graph(self, commands: Sequence[Command]) -> Any: ...

    @abc.abstractmethod
    def replay(self, graph: Any) -> None: ...


def error_of(message: Message, values: Sequence[Any]) -> BaseException:
    assert message.error is not None
    return explained(message.error, render(message.template, values), message.origin)
