"""NumPy's error state. Compiled code is silent about inf and NaN, so it cannot act on them."""

from __future__ import annotations

import contextvars
from collections.abc import Iterable
from typing import Any

import numpy as np

from ad_compiler.frontend.guards.inputs import Inputs
from ad_compiler.ir.origin import CompileError, Origin

# The other modes only show a message, or do nothing.
_ACTING = frozenset(["raise", "call", "log"])
_CAUSE = "compiled code cannot raise or call back on inf and NaN, as NumPy's error state asks"

# NumPy keeps the state in one immutable object, which is far cheaper to compare than to read.
_STATE = getattr(getattr(np, "_core").umath, "_extobj_contextvar", None)  # noqa: B009


def is_quiet() -> bool:
    return _ACTING.isdisjoint(np.geterr().values())


def require_quiet(modes: Iterable[Any]) -> None:
    """For the arguments of an `np.errstate` in the program."""
    if not all(mode is None or (isinstance(mode, str) and mode not in _ACTING) for mode in modes):
        raise CompileError(_CAUSE, "Test the results with `np.isfinite` and `if`.")


class CallersState:
    """The error state of the caller, noted before the compiler sets its own."""

    def __init__(self) -> None:
        self.is_quiet = is_quiet()
        self.token = _STATE.get() if isinstance(_STATE, contextvars.ContextVar) else None

    def guard(self, inputs: Inputs, origin: Origin) -> None:
        """For a program that computes with NumPy's values at `origin`."""
        if not self.is_quiet:
            remedy = (
                "Make the call under `np.errstate(all='ignore')`, and test its results or compile "
                "with `debug_nans=True`."
            )
            raise CompileError(_CAUSE, remedy, origin)
        test = f"{inputs.constant(is_quiet)}()"
        if self.token is not None:
            test = f"{inputs.constant(_STATE)}.get() is {inputs.constant(self.token)} or {test}"
        inputs.require(test)
