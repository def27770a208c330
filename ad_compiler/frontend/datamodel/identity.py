"""`is`. Values are taken apart and rebuilt wherever paths meet, so identity needs care."""

from __future__ import annotations

from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.assumptions import Reconsider, reconsider_with
from ad_compiler.frontend.state.forms import dispatched
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import (
    NUMBERS,
    Choice,
    equality_class,
    identical,
    is_scalar,
    python_type,
)
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.types import BOOL
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Primitive
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged

_MAY_PASS_ON = (memory.get, views.reshape)  # `ascontiguousarray` is a reshape


def is_same(machine: Machine, a: Any, b: Any) -> Any:
    if isinstance(a, Choice) and (b is None or type(b) is object):
        found = [k for k in machine.narrowing.possible(a) if a.options[k] is b]
        return bool(found) and a.tag == found[0]
    return _is_same(machine, a, b)


def tell_views_apart(machine: Machine, value: Any) -> None:
    """For an array that is met twice, since either may stand for a view of the other."""
    if isinstance(value, Staged) and value.kind is Kind.NDARRAY and not machine.assumed.views_apart:
        machine.assumed.views_apart = True
        raise Reconsider


@form()
def is_itself(machine: Any, a: Any, b: Any = None) -> bool:
    """Whether they are known to be one object. Where `is` would be refused, they are not."""
    if a is b:
        tell_views_apart(machine, a)
    return a is b


@dispatched
def _is_same(machine: Machine, a: Any, b: Any) -> Any:
    if identical(a, b):
        _tell_equals_apart(machine, a, b)
    if is_itself(machine, a, b):
        return True
    if isinstance(a, Staged) and isinstance(b, Staged):
        answer = _between_arrays(a, b)
    elif isinstance(a, Staged) or isinstance(b, Staged):
        answer = _with_constant(machine, *((a, b) if isinstance(a, Staged) else (b, a)))
    else:
        answer = _between_objects(machine, a, b)
    if answer is None:
        raise NeedsConstant(
            "whether these are one object is known only at run time, so `is` cannot compare them",
            "Compare positions or values with ==, or keep a flag.",
        )
    return answer


def _tell_equals_apart(machine: Machine, a: Any, b: Any) -> None:
    """Guards and merges let a constant stand for any that is equal to it, unless told not to."""
    if (shared := equality_class(a)) is not None:
        reconsider_with(machine.assumed.told_apart, [shared])
    if shared is not None or isinstance(a, NUMBERS):
        machine.inputs.require_itself(a)
        machine.inputs.require_itself(b)


def _is_computed(value: Staged) -> bool:
    """Whether an operation made this value, rather than a caller, a branch or a list giving it."""
    node = value.operand.node if isinstance(value.operand, Var) else None
    return node is not None and isinstance(node.op, Primitive) and node.op not in _MAY_PASS_ON


def _between_arrays(a: Any, b: Any) -> bool | None:
    if all(getattr(x, "original", None) is not None for x in (a, b)):
        return a.original is b.original
    if is_scalar(a) or is_scalar(b):
        return None if is_scalar(a) and is_scalar(b) else False
    extents = zip(a.extents, b.extents, strict=False)
    if a.ndim != b.ndim or any(type(m) is type(n) is int and m != n for m, n in extents):
        return False
    newer = max(a, b, key=lambda x: getattr(x.operand, "serial", -1))
    return False if a.operand != b.operand and _is_computed(newer) else None


def _with_constant(machine: Machine, value: Staged, other: Any) -> Any:
    if not (is_scalar(value) and type(other) in (bool, int, float)):
        return False
    if type(other) is not bool:  # as in `x is np.nan`
        return False if _is_computed(value) else None
    return value.kind is Kind.PYTHON and value.dtype == BOOL and value == other


def _between_objects(machine: Machine, a: Any, b: Any) -> bool | None:
    heap = machine.heap
    is_rebuilt = id(a) in heap.merged_tuples or id(b) in heap.merged_tuples
    if type(a) is type(b) and type(a) in (str, bytes) and a == b:
        return None  # the interpreter may keep one copy, or two
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        if (is_one := machine.inputs.are_one_tuple(a, b)) is not None:
            return is_one
        return None if is_rebuilt or identical(a, b) else False
    if is_rebuilt and python_type(a) is python_type(b) in (range, slice):
        return None
    if id(b) in heap.relatives(a):
        reconsider_with(machine.assumed.distinct, heap.sites_of(a))
        return None
    machine.inputs.require_apart(a, b)
    return False
