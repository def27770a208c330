"""One thread compiles at a time."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

from ad_compiler.frontend.specialize import deep_stack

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
