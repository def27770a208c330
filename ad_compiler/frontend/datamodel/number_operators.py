"""Whose method an operator calls, where an operand is of a subclass of `float` or `int`."""

from __future__ import annotations

import operator
import types
from typing import Any

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.datamodel import foreign
from ad_compiler.frontend.datamodel.attributes import special_method
from ad_compiler.frontend.datamodel.identity import is_same
from ad_compiler.frontend.datamodel.members import class_member, is_foreign, is_generated
from ad_compiler.frontend.datamodel.unboxing import for_numpy, for_tensors, number_in
from ad_compiler.frontend.state.boxes import COMPARISONS, Box, is_subclassed, overrides
from ad_compiler.frontend.state.values import Choice, is_numpys, python_type, type_name
from ad_compiler.tracer.staging import Staged

_ACCEPTED = {int: (int,), float: (int, float), complex: (int, float, complex)}
_SEQUENCES = (list, tuple, str)


def applies(name: str, a: Any, b: Any) -> bool:
    if (is_subclassed(a) and is_numpys(b)) or (is_numpys(a) and is_subclassed(b)):
        return True
    stem = name.rstrip("_")
    return any(
        isinstance(x, Box) or overrides(x) or overrides(x, (stem, f"r{stem}")) for x in (a, b)
    )


def _applied(machine: Machine, stem: str, a: Any, b: Any) -> Any:
    return machine.call(getattr(operator, f"__{stem}__"), (a, b))


def inherited(machine: Machine, base: type, stem: str, own: Any, other: Any, is_left: bool) -> Any:
    """What the method of `base` for an operator gives."""
    if not issubclass(python_type(other), _ACCEPTED[base]):
        return NotImplemented
    pair = (own, other) if is_left else (other, own)
    return _applied(machine, stem, *(number_in(machine, x) for x in pair))


def _turn(machine: Machine, stem: str, name: str, own: Any, other: Any, is_left: bool) -> Any:
    cls = python_type(own)
    definer, member = class_member(cls, name)
    if is_numpys(own):
        number = for_numpy(machine, other)
    elif definer in (bool, *_ACCEPTED) and isinstance(member, types.WrapperDescriptorType):
        return inherited(machine, int if definer is bool else definer, stem, own, other, is_left)
    elif isinstance(own, Staged) and definer and cls not in (bool, *_ACCEPTED):  # a Tensor
        number = for_tensors(machine, other)
    elif (issubclass(cls, _SEQUENCES) and is_foreign(own, name)) or is_generated(cls, name):
        return NotImplemented
    elif method := special_method(machine, own, name):
        return machine.call(method, (other,))
    elif is_foreign(own, name) and not isinstance(own, dict | set | types.NoneType):
        foreign.refuse_operator(machine, stem, *((own, other) if is_left else (other, own)))
    else:
        return NotImplemented
    return _applied(machine, stem, *((own, number) if is_left else (number, own)))


def binary(machine: Machine, stem: str, a: Any, b: Any) -> Any:
    left, right = python_type(a), python_type(b)
    mirrored = f"__{COMPARISONS.get(stem, f'r{stem}')}__"
    turns = [(f"__{stem}__", a, b, True)]
    if left is not right or stem in COMPARISONS:
        turns.append((mirrored, b, a, False))
    is_new = class_member(left, mirrored)[1] is not class_member(right, mirrored)[1]
    if left in right.__mro__[1:] and (is_new or stem in COMPARISONS):
        turns.reverse()
    return _first_answer(machine, stem, a, b, turns)


def _first_answer(machine: Machine, stem: str, a: Any, b: Any, turns: list[Any]) -> Any:
    if not turns:
        return _unanswered(machine, stem, a, b)

    def settled(result: Any) -> Any:  # a method may decline on some paths only
        return _first_answer(machine, stem, a, b, turns[1:]) if result is NotImplemented else result

    result = _turn(machine, stem, *turns[0])
    return machine.dispatch(settled, result) if isinstance(result, Choice) else settled(result)


def _unanswered(machine: Machine, stem: str, a: Any, b: Any) -> Any:
    if stem in ("eq", "ne"):
        same = is_same(machine, a, b)
        return same if stem == "eq" else negated(same)
    if stem == "mul" and any(issubclass(python_type(x), _SEQUENCES) for x in (a, b)):
        return _applied(
            machine, stem, *(number_in(machine, x) if is_subclassed(x) else x for x in (a, b))
        )
    raise TypeError(f"unsupported operand types for {stem}: {type_name(a)!r} and {type_name(b)!r}")
