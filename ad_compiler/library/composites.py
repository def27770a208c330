"""Declaring a function of the library a composite. See `tracer/composites.py`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.library.conversion import copy
from ad_compiler.tracer.array import Concrete
from ad_compiler.tracer.composites import Composite
from ad_compiler.tracer.staging import active

Function = Callable[..., Any]


def _in_c_order(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_in_c_order, result))
    is_ready = isinstance(result, Concrete) and np.asarray(result._data).flags.c_contiguous
    return result if is_ready or result.ndim < 2 else copy(result)


def composite(name: str = "") -> Callable[[Function], Function]:
    """For a function of positional arguments that gives new arrays. They come in C order."""

    def declare(function: Function) -> Function:
        known = Composite(function, name or function.__name__)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            stage = active()
            result = None if stage is None else known.staged(stage, args)
            return _in_c_order(function(*args)) if result is None else result

        return call

    return declare
