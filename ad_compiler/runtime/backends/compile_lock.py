"""One thread compiles at a time."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ad_compiler.frontend.specialize import deep_stack

F = TypeVar("F", bound=Callable[..., Any])

# The frontend changes the recursion limit, and numba compiles one function at a time anyway.
# Holding the lock across fork keeps a child from inheriting half a compile.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """The IRs are many small objects that mostly stay alive, so no garbage is sought meanwhile."""
    with lock, deep_stack(), contextlib.ExitStack() as restoring:
        if gc.isenabled():
            gc.disable()
            restoring.callback(gc.enable)
            restoring.callback(gc.collect, 1)  # else the caller's next lines would pay for it
        yield


def with_room_for_frames(function: F) -> F:
    """Give a function so large a frame that those of its callees fit in the same chunk of memory.

    CPython maps and unmaps a small chunk whenever calls cross its end, which deep recursion does
    thousands of times. It rounds a chunk up to a power of two, so half of this one is left free.
    """
    function.__code__ = function.__code__.replace(co_stacksize=2**16)
    return function
