"""Operators between values that have no arithmetic in common, such as an array and None."""

from __future__ import annotations

import operator
import types
from typing import Any, NoReturn

from ad_compiler.frontend.control import rehearsal
from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.datamodel.identity import is_same
from ad_compiler.frontend.state.values import NUMBERS, Range, python_type, type_name
from ad_compiler.ir.types import BOOL
from ad_compiler.library import conversion
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

_NUMERIC = (Staged, *NUMBERS, list, tuple, range, Range)


def refuse_operator(machine: Machine, name: str, a: Any, b: Any, *_: Any) -> NoReturn:
    machine.refuse_if_reached(
        f"`{name.rstrip('_')}` cannot be compiled for this {type_name(a)} and this {type_name(b)}",
        "Use numbers or arrays of them, or do it outside.",
    )


def compared(machine: Machine, name: str, a: Any, b: Any) -> Any:
    """`==` or `!=` of a staged value and something that is neither a number nor an array."""
    value, other = (a, b) if isinstance(a, Staged) else (b, a)
    if name not in ("eq", "ne") or not isinstance(value, Staged) or isinstance(other, _NUMERIC):
        return NotImplemented
    if value.kind is Kind.NDARRAY and value.ndim:
        return conversion.full(value.shape, name == "ne", BOOL)
    sample = other if isinstance(other, str) else None
    return rehearsal.rehearsed(machine, getattr(operator, name), (value, sample), {})


def unrelated(machine: Machine, name: str, a: Any, b: Any) -> Any:
    """An operator for which compiled code has no rule."""
    if name in ("eq", "ne"):
        same = _are_equal(machine, a, b)
        return same if name == "eq" else negated(same)
    stem = name.rstrip("_")
    try:
        rehearsal.rehearsed(machine, getattr(operator, f"__{stem}__"), (a, b), {})
    except rehearsal.NoExample:
        # Numbers and sequences leave to the other operand what they do not know.
        strangers = [x for x in (a, b) if not isinstance(x, _NUMERIC)]
        spellings = (f"__{stem}__", f"__r{stem}__")
        if not any(_has_native(x, each) for x in strangers for each in spellings):
            raise TypeError(
                f"unsupported operand types for {name}: {type_name(a)!r} and {type_name(b)!r}"
            ) from None
    refuse_operator(machine, name, a, b)


def _has_native(value: Any, method: str) -> bool:
    bases = python_type(value).__mro__[:-1]
    member = next((vars(base)[method] for base in bases if method in vars(base)), None)
    return isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType)


def _are_equal(machine: Machine, a: Any, b: Any) -> Any:
    if isinstance(a, slice) and isinstance(b, slice):
        return machine.call(operator.eq, [(x.start, x.stop, x.step) for x in (a, b)])
    if isinstance(a, types.MethodType) and isinstance(b, types.MethodType):
        return a.__func__ is b.__func__ and is_same(machine, a.__self__, b.__self__)
    return a is b
