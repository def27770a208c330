"""Operators with an array of a subclass on either side, in the order in which Python asks."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import operators
from ad_compiler.frontend.datamodel.attributes import bound_member, special_method
from ad_compiler.frontend.datamodel.members import class_member
from ad_compiler.frontend.state.values import Subarray, is_scalar, python_type
from ad_compiler.frontend.subarrays.functions import (
    by_ufunc,
    can_meet,
    is_numeric,
    require_priority,
    wrapped,
)
from ad_compiler.frontend.subarrays.objects import hook, overrides, plain, refuse

UNARY = {"abs": np.absolute, "invert": np.invert, "neg": np.negative, "pos": np.positive}
ARITHMETIC: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
COMPARISONS: dict[str, np.ufunc] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


class _Spy(np.ndarray):
    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **_: Any) -> Any:
        return ufunc, len(inputs)


def _by_hook(machine: Machine, stem: str, a: Any, b: Any, options: dict[str, Any]) -> Any:
    """An operator as the ufunc that `__array_ufunc__` is told of."""
    ufunc, count = (ARITHMETIC | COMPARISONS)[stem], 2
    if stem == "pow" and is_scalar(b):  # some exponents have a ufunc of their own, by version
        if type(b) not in (int, float) or not isinstance(a, Subarray):
            refuse("this power of", a)
        ufunc, count = np.ones(1, plain(machine, a).dtype).view(_Spy) ** b
    if stem == "matmul" and options:
        refuse("`@=` with", a if isinstance(a, Subarray) else b)
    return by_ufunc(machine, ufunc, "__call__", (a, b)[:count], options)


def inherited(machine: Machine, stem: str, a: Any, b: Any, in_place: bool = False) -> Any:
    """What ndarray's own method for an operator does."""
    owner, other = (a, b) if isinstance(a, Subarray) else (b, a)
    if getattr(python_type(other), "__array_ufunc__", True) is None and not in_place:
        return NotImplemented
    if not is_numeric(other) or (isinstance(other, Subarray) and not can_meet(other, owner)):
        refuse(f"`{stem}` of a {python_type(other).__name__} and", owner)
    if overrides(owner, "__array_ufunc__"):
        return _by_hook(machine, stem, a, b, {"out": a} if in_place else {})
    require_priority(machine, owner)
    name, operands = stem if hasattr(operator, stem) else f"{stem}_", plain(machine, (a, b))
    if not in_place:
        return wrapped(machine, owner, operators.binary(machine, name, *operands))
    if overrides(owner, "__array_wrap__"):
        refuse("`__array_wrap__` of", owner)
    operators.in_place(machine, name, *operands)
    return a


def _turn(machine: Machine, stem: str, a: Any, b: Any, is_reflected: bool) -> Any:
    own, other = (b, a) if is_reflected else (a, b)
    name = f"__{_MIRRORED.get(stem, f'r{stem}') if is_reflected else stem}__"
    if isinstance(own, Subarray) and overrides(own, name):
        return machine.call(bound_member(machine, own, own.stands_for, name), (other,))
    if is_reflected and stem in _MIRRORED and isinstance(own, Subarray):
        return inherited(machine, _MIRRORED[stem], b, a)
    if isinstance(own, Subarray) or issubclass(python_type(own), np.ndarray | np.generic):
        return inherited(machine, stem, a, b)
    method = special_method(machine, own, name)
    return machine.call(method, (other,)) if method else NotImplemented


def _is_first(stem: str, a: Any, b: Any) -> bool:
    """A subclass on the right has its turn first, unless it only inherits its arithmetic."""
    left, right = python_type(a), python_type(b)
    if left is right or not (issubclass(left, np.ndarray) and issubclass(right, left)):
        return False
    members = [class_member(cls, f"__r{stem}__")[1] for cls in (left, right)]
    return left is np.ndarray or stem in COMPARISONS or members[0] is not members[1]


@hook("_binary")
def _binary(machine: Machine, name: str, a: Any, b: Any) -> Any:
    stem, owner = name.rstrip("_"), a if isinstance(a, Subarray) else b
    are_both = isinstance(a, Subarray) and isinstance(b, Subarray)
    is_mixed = are_both and not can_meet(a, b)
    # A NumPy scalar makes an array of itself first, which changes whose turn it is.
    is_unsure = stem in _MIRRORED and issubclass(python_type(a), np.generic)
    if is_unsure:
        is_unsure = any(overrides(b, f"__{x}__") for x in (_MIRRORED[stem], "array_ufunc"))
    if is_mixed or is_unsure or stem not in ARITHMETIC | COMPARISONS:
        refuse(f"`{stem}` of a {python_type(a).__name__} and", b if is_mixed else owner)
    turns = [True, False] if _is_first(stem, a, b) else [False, True]
    for is_reflected in turns[: 1 if type(a) is type(b) and stem in ARITHMETIC else 2]:
        if (result := _turn(machine, stem, a, b, is_reflected)) is not NotImplemented:
            return result
    refuse(f"`{stem}`, which no operand implements, on", owner)


@hook("_in_place")
def _in_place(machine: Machine, name: str, target: Any, other: Any) -> Any:
    stem = name.rstrip("_")
    if not (isinstance(target, Subarray) and overrides(target, f"__i{stem}__")):
        return inherited(machine, stem, target, other, in_place=True)
    method = bound_member(machine, target, target.stands_for, f"__i{stem}__")
    result = machine.call(method, (other,))
    return _binary(machine, name, target, other) if result is NotImplemented else result
