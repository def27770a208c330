"""What a call on this thread has reported, in case it fails. See frontend/unwinding.py."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.primitives.memory import REPORT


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


def display(template: str, values: Sequence[Any]) -> None:
    """What the primitive of that name does."""
    if template == REPORT:
        receive(*values)
    else:
        print(template.format(*values), end="")
