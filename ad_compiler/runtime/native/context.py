"""The state that every native call takes: result words, a memory pool and the thread pool."""

import _thread
import contextlib
import ctypes
import os
import threading
import time
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from . import layout
from .host import default_thread_count
from .loader import address_of

_SIGNAL_PERIOD = 0.1  # seconds
_TakesContext = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Context:
    """Owns the blocks that native code allocates. One thread may use it at a time.

    `threads` is how many threads its calls may use, by default `default_thread_count()`.
    `call_python(ctx, index)` calls `callback(index)`. What that raises, or a signal's handler
    within `interrupted(ctx)`, is kept in `exception`.
    """

    def __init__(self, threads: int | None = None) -> None:
        threads = min(max(threads or default_thread_count(), 1), layout.MAX_THREADS)
        # The first row is this context. The others are for the members of its crews.
        self._rows = rows = np.zeros((1 + threads, layout.CONTEXT_WORDS), np.int64)
        self._state = state = rows[0]
        rows[:, layout.THREAD_POOL] = _thread_pool
        rows[1:, [layout.THREAD_COUNT, layout.LEADER]] = 1, state.ctypes.data
        state[[layout.THREAD_COUNT, layout.ATTENTION]] = threads, 1
        state[[layout.OWNER, layout.HOLDER, layout.NONE]] = id(self), id(_per_thread), id(None)
        self.callback: Callable[[int], object] | None = None
        self.exception: BaseException | None = None
        self.address: int = state.ctypes.data
        self.words = state[: layout.PUBLIC_WORDS]
        # Not at exit, when a daemon thread may still be running in these blocks.
        weakref.finalize(self, _free_blocks, rows).atexit = False

    @property
    def live_bytes(self) -> int:
        """The capacity of the blocks in use."""
        return int(self._rows[:, layout.LIVE_BYTES].sum())

    @property
    def peak_bytes(self) -> int:
        """The most that `live_bytes` has been since the last `trim`."""
        return int(self._rows[:, [layout.PEAK_BYTES, layout.RECENT_PEAK]].max(axis=1).sum())

    @property
    def reserved_bytes(self) -> int:
        """The capacity of all blocks, in use or kept for reuse."""
        return int(self._rows[:, layout.RESERVED_BYTES].sum())

    @property
    def malloc_calls(self) -> int:
        """How many blocks have ever been taken from the system."""
        return int(self._rows[:, layout.MALLOC_CALLS].sum())

    def reset(self) -> None:
        """Reclaim every live block, as a call that failed leaves them."""
        if self._state[layout.LIVE_BYTES]:
            _call_memory("reclaim", self._state)

    def trim(self) -> None:
        """Give the blocks kept for reuse back to the system."""
        for state in self._rows:
            if state[layout.RESERVED_BYTES]:
                _call_memory("trim", state)
            state[[layout.PEAK_BYTES, layout.RECENT_PEAK]] = state[layout.LIVE_BYTES]

    def record_profile(self, table: NDArray[np.int64]) -> None:
        """For the next call, during which the caller keeps the table alive."""
        self._state[layout.PROFILE] = table.ctypes.data

    def take_exception(self) -> BaseException | None:
        """The kept exception, which is then forgotten."""
        exception, self.exception = self.exception, None
        return exception

    def _serve(self, index: int) -> None:
        if index == layout.SIGNALS:
            self._attend()
        elif self.callback is None:
            raise RuntimeError("native code called Python, but its context has no callback")
        else:
            self.callback(index)

    def _attend(self) -> None:
        """Merely by running, this lets Python handle signals. It asks to run again shortly.

        So any handler works, whenever it was installed, and an idle process has no timer.
        """
        _attended.add(self)
        if threading.get_ident() == threading.main_thread().ident:
            with contextlib.suppress(RuntimeError):  # no thread can start, as at exit
                _thread.start_new_thread(self._ask_attention, (_SIGNAL_PERIOD,))

    def _ask_attention(self, delay: float) -> None:
        time.sleep(delay)
        for state in self._rows:  # the leader first, since a member looks there
            state[layout.ATTENTION] = 1


class _PerThread(threading.local):
    context: Context | None = None  # also None while native code is calling Python


def thread_context() -> Context:
    """The calling thread's own context."""
    context = _per_thread.context
    if context is None:
        context = _per_thread.context = Context()
    return context


def _call_memory(function: str, state: NDArray[np.int64]) -> None:
    _TakesContext(address_of(f"library:memory:{function}"))(state.ctypes.data)


def _free_blocks(rows: NDArray[np.int64]) -> None:
    for state in rows:
        if state[layout.RESERVED_BYTES]:
            _call_memory("reclaim", state)
            _call_memory("trim", state)


def _allocate_thread_pool() -> int:
    """Zeroed seats, which mean a pool with no workers yet. Workers outlive the interpreter."""
    seat_bytes = 8 * layout.SEAT_WORDS
    size = seat_bytes * layout.MAX_THREADS
    calloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    start = calloc(("PyMem_RawCalloc", ctypes.pythonapi))(size + seat_bytes, 1)
    return start + -start % seat_bytes


def _forget_threads() -> None:
    """A forked child inherits neither the workers nor the timers."""
    ctypes.memset(_thread_pool, 0, 8 * layout.SEAT_WORDS * layout.MAX_THREADS)
    for context in _attended:
        context._ask_attention(0)


def _check_array_layout() -> None:
    probe = np.empty(1)
    if ctypes.c_void_p.from_address(id(probe) + 8 * layout.ARRAY_DATA).value != probe.ctypes.data:
        raise ImportError("ad_compiler does not know how this NumPy lays out an ndarray")


_check_array_layout()
_thread_pool = _allocate_thread_pool()
_per_thread = _PerThread()
_attended: weakref.WeakSet[Context] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
