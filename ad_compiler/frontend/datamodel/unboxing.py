"""The plain number in one of a subclass of `float` or `int`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Choice, python_type, type_name
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import arithmetic
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged


def number_in(machine: Machine, value: Any) -> Any:
    """What the methods of `float`, `int` or `complex` see in any instance of theirs."""
    if isinstance(value, boxes.Box):
        return machine.heap.fields[id(value)][boxes.NUMBER]
    if isinstance(value, Staged):
        return arithmetic.as_python(value)
    if isinstance(value, float):
        return float.__float__(value)
    return int.__int__(value) if isinstance(value, int) else value


def for_numpy(machine: Machine, value: Any) -> Any:
    """NumPy does not let a number of a subclass take the dtype of an array."""
    if boxes.overrides(value, boxes.CONVERSIONS):
        raise _refusal(value, "conversions")
    if isinstance(number := number_in(machine, value), Staged):
        return Staged(number.operand, Kind.SCALAR)
    is_large = issubclass(python_type(value), int) and not -(2**63) <= number < 2**63
    return number if is_large else np.array(number)[()]


def for_tensors(machine: Machine, value: Any) -> Any:
    """This package's own functions take a number of a subclass like any of Python's."""
    if not boxes.is_subclassed(value):
        return value
    refuse_own_operators(value)
    return number_in(machine, value)


def _refusal(value: Any, what: str) -> CompileError:
    return CompileError(
        f"a {type_name(value)} has {what} of its own, so this use of it cannot be compiled",
        "Convert it with `float` or `int` first.",
    )


def refuse_own_operators(*values: Any) -> None:
    for value in filter(boxes.overrides, values):
        raise _refusal(value, "operators")


@form()
def require_inherited(machine: Any, *values: Any) -> None:
    """For parsed code that does with operators what Python does without."""
    for value in values:
        for option in value.options if isinstance(value, Choice) else [value]:
            refuse_own_operators(option)
