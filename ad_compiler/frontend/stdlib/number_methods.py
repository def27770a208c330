"""The methods that a subclass inherits from `float` or `int`."""

from __future__ import annotations

import functools
import operator
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import number_operators, text
from ad_compiler.frontend.datamodel.unboxing import number_in
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.forms import typed_form
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import python_type, type_name
from ad_compiler.ir.origin import CompileError

_UNARY = (abs, bool, float, int, repr, operator.index, operator.invert, operator.neg, operator.pos)


def _new(base: type, machine: Machine, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs or boxes.base_of(cls) is not base or "__call__" in dir(cls):
        raise CompileError(f"a {cls.__name__} cannot be made in compiled code", "Make it outside.")
    number = machine.call(base, args)
    if cls is base:
        return number
    machine.inputs.watched.add_class(cls)
    box = machine.merger().new_object(boxes.Box.standing_for(cls), {boxes.NUMBER: number})
    if base is int and boxes.overrides(box, ["index"]):  # which Python would never call
        raise box.refusal("making")
    return box


def _check(base: type, value: Any) -> None:
    if not issubclass(python_type(value), base):
        raise TypeError(f"a {base.__name__!r} object is required, not a {type_name(value)!r}")


def _unary(base: type, function: Any, machine: Machine, value: Any) -> Any:
    _check(base, value)
    return machine.call(function, (machine.call(base, (number_in(machine, value),)),))


def _binary(base: type, stem: str, is_left: bool, machine: Machine, own: Any, other: Any) -> Any:
    _check(base, own)
    return number_operators.inherited(machine, base, stem, own, other, is_left)


def _format(base: type, machine: Machine, value: Any, spec: Any) -> Any:
    _check(base, value)
    if spec := text.constant(spec):
        return text.formatted(machine, number_in(machine, value), spec)
    return text.formatted(machine, value, "", "s")


def _register(base: type) -> None:
    handlers = {f"__{each.__name__}__": functools.partial(_unary, base, each) for each in _UNARY}
    handlers["__format__"] = functools.partial(_format, base)
    for stem in (*boxes.ARITHMETIC, *boxes.COMPARISONS):
        handlers[f"__{stem}__"] = functools.partial(_binary, base, stem, True)
        handlers[f"__r{stem}__"] = functools.partial(_binary, base, stem, False)
    for name in handlers.keys() & vars(base).keys():
        typed_form(vars(base)[name])(handlers[name])
    form(base.__new__)(functools.partial(_new, base))


_register(float)
_register(int)
