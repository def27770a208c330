"""What a running call hands to Python: text, warnings, and its state in case it fails.

See frontend/outputs/unwinding.py for the last.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.source.sources import is_internal
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import callouts
from ad_compiler.primitives.memory import REPORT
from ad_compiler.primitives.messages import Notice, render, split_warning


class _Latest(threading.local):
    report: list[Any]


_latest = _Latest()


def expect() -> list[Any]:
    """The list that will hold the number of the latest report, and then its values."""
    _latest.report = report = [None]
    return report


def receive(number: Any, *values: Any) -> None:
    """A negative number continues the report before."""
    if number >= 0:
        _latest.report[:] = [int(number)]
    _latest.report += map(np.array, values)


def call_external(name: str, number: int, *values: Any) -> None:
    """The function may run a program that has reports of its own."""
    report = getattr(_latest, "report", [])
    try:
        callouts.call_external(name, number, *values)
    finally:
        _latest.report = report


def display(template: str, values: Sequence[Any]) -> None:
    """What the primitive of that name does."""
    if template == REPORT:
        return receive(*values)
    if template == callouts.HAND_OVER:
        return callouts.hand_over(*values)
    if callee := callouts.callee_of(template):
        return call_external(*callee, *values)
    notice, template = split_warning(template)
    if notice is None:
        return print(render(template, values), end="")
    try:
        _warn(notice, render(template, values))
    except Warning as error:
        if not notice.is_caught:
            raise
        cause = f"compiled code cannot catch the {type(error).__name__} that a filter raises"
        raise CompileError(f"{cause} at {notice.file}:{notice.line}", "Test with `if`.") from error


def _warn(notice: Notice, text: str) -> None:
    """Warn from the line that plain Python would name, which may be in a caller."""
    file, line = notice.file, notice.line
    frames = (frame for frame, _ in traceback.walk_stack(None))
    users = (each for each in frames if not _is_ours(each.f_code.co_filename))
    for frame in itertools.islice(users, max(notice.levels, 0)):
        file, line = frame.f_code.co_filename, frame.f_lineno
    namespace = _globals_of(file)
    registry = namespace.setdefault("__warningregistry__", {})
    warnings.warn_explicit(text, notice.category, file, line, namespace["__name__"], registry)


def _is_ours(file: str) -> bool:
    return is_internal(file) or file.startswith("<ad_compiler")


@functools.cache
def _globals_of(file: str) -> dict[str, Any]:
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    found = (each for each in namespaces if each.get("__file__") == file)
    return next(found, {"__name__": "__main__"})  # a notebook's cell has no module
