"""Tells a person who is waiting for a compile what it is doing. Logs and pipes get nothing."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

SILENT_SECONDS = 2.0
REFRESH_SECONDS = 0.5

# Of the one compile that may run at a time.
_stage = ""


def reach(stage: str) -> None:
    global _stage
    _stage = stage


def _watched_stream() -> TextIO | None:
    if type(sys.stdout).__module__.startswith("ipykernel."):  # it shows stderr as an error
        return sys.stdout
    with contextlib.suppress(AttributeError, ValueError):  # there is none, or it is closed
        return sys.stderr if sys.stderr.isatty() else None
    return None


def _report(name: str, stream: TextIO, finished: threading.Event) -> None:
    """Rewrites one line until the compile has finished, and then wipes it."""
    start, width = time.monotonic(), 0
    waits = itertools.chain([SILENT_SECONDS], itertools.repeat(REFRESH_SECONDS))
    with contextlib.suppress(OSError, ValueError):  # a terminal that is gone fails no compile
        while not finished.wait(next(waits)):
            line = f"Compiling {name}, {time.monotonic() - start:.0f} s: {_stage}"
            line = line[: shutil.get_terminal_size().columns - 1]
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=stream, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)


@contextlib.contextmanager
def shown(name: str) -> Iterator[None]:
    finished = threading.Event()
    with contextlib.ExitStack() as ending:
        if stream := _watched_stream():
            thread = threading.Thread(target=_report, args=(name, stream, finished), daemon=True)
            with contextlib.suppress(RuntimeError):  # none can start once the main thread has ended
                thread.start()
                ending.callback(thread.join)
                ending.callback(finished.set)
        yield
