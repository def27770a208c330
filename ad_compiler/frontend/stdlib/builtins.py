"""Python's built-in functions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import (
    attributes,
    iteration,
    methods,
    operators,
    subscripts,
    text,
)
from ad_compiler.frontend.datamodel.assignments import set_attribute
from ad_compiler.frontend.datamodel.unboxing import require_inherited
from ad_compiler.frontend.effects import ordinary
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.forms import typed_form, written_in_python
from ad_compiler.frontend.state.protocols import FORMS, form
from ad_compiler.frontend.state.values import (
    UNBOUND,
    Inherited,
    Range,
    Subarray,
    Text,
    is_stand_in,
    python_type,
    type_name,
)
from ad_compiler.frontend.stdlib import inquiries, number_methods, zipping
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import COMPLEX128, FLOAT64, INT64, is_floating, is_inexact
from ad_compiler.library import arithmetic, conversion, decimals, shapes
from ad_compiler.library.barriers import marked
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives import memory
from ad_compiler.tracer.array import OPERATORS, Kind
from ad_compiler.tracer.staging import Staged, extent_of, integer, require

# Importing the modules registers their forms.
__all__ = ["inquiries", "number_methods", "zipping"]


def _operator_form(handler: Any, name: str) -> Any:
    return lambda machine, *values: handler(machine, name, *values)


FORMS.update(
    {
        len: operators.length,
        bool: lambda machine, value=False: operators.truth(machine, value),
        abs: _operator_form(operators.unary, "abs"),
        list: lambda machine, source=(): iteration.to_list(machine, source),
        tuple: iteration.to_tuple,
        slice: lambda _, *bounds: slice(*bounds),
        str: lambda machine, value="": text.formatted(machine, value, "", "s"),
        repr: lambda machine, value: text.formatted(machine, value, "", "r"),
        ascii: lambda machine, value: text.formatted(machine, value, "", "a"),
        format: lambda machine, value, spec="": text.formatted(machine, value, spec),
        setattr: set_attribute,
        delattr: lambda machine, owner, name: set_attribute(machine, owner, name, UNBOUND),
        vars: lambda machine, owner: attributes.get_attribute(machine, owner, "__dict__"),
        set: methods.new_set,
        dict: methods.new_dict,
        frozenset: lambda machine, source=(): frozenset(methods.as_set(machine, source)),
        operator.getitem: subscripts.get_item,
        operator.setitem: subscripts.set_item,
        operator.delitem: subscripts.delete_item,
        operator.contains: lambda machine, items, item: operators.contains(machine, item, items),
        operator.index: lambda machine, value: integer(
            extent_of(iteration.as_index(machine, value))
        ),
        operator.call: lambda machine, function, /, *args, **kw: machine.call(function, args, kw),
        object.__str__: lambda machine, value: text.formatted(machine, value, "", "r"),
        object.__init__: lambda _, instance: None,
    }
)
for _name in sorted(OPERATORS.keys() & vars(operator).keys() - {"getitem", "setitem"}):
    FORMS[getattr(operator, _name)] = _operator_form(operators.binary, _name)
    if _in_place := getattr(operator, f"i{_name.rstrip('_')}", None):
        FORMS[_in_place] = _operator_form(operators.in_place, _name)
for _name in ("neg", "pos", "abs", "invert"):
    FORMS[getattr(operator, _name)] = _operator_form(operators.unary, _name)


@typed_form(range)
def _range(machine: Machine, *bounds: Any) -> Any:
    bounds = tuple(integer(extent_of(iteration.as_index(machine, bound))) for bound in bounds)
    if not any(isinstance(bound, Staged) for bound in bounds) or len(bounds) > 3:
        return range(*bounds)
    return Range(*((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]))


@written_in_python(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    require_inherited(base, exp, mod)
    if exp < 0:
        raise CompileError("`pow` with a modulus needs an exponent from 0 up", "Call it outside.")
    result = 1 % mod
    while exp:
        result = result * base % mod if exp & 1 else result
        base, exp = base * base % mod, exp >> 1
    return result


@written_in_python(divmod)
def _divmod(a: Any, b: Any) -> Any:
    require_inherited(a, b)
    return a // b, a % b


@written_in_python(float.is_integer, np.float32.is_integer, np.float64.is_integer)
def _is_integer(number: Any) -> bool:
    require_inherited(number)
    return bool(number % 1 == 0)


@written_in_python(int.bit_length)
def _bit_length(number: int) -> int:
    require_inherited(number)
    count, rest = 0, abs(number)
    while rest:
        count, rest = count + 1, rest >> 1
    return count


def _single(value: Staged) -> Any:
    message = "only an array of one element can be converted to a Python number"
    require(value.size == 1, TypeError, message, implicit=False)
    return shapes.reshape(value, ())


def _conversion(machine: Machine, value: Any, name: str) -> Any:
    own = attributes.special_method(machine, value, name)
    return own or attributes.special_method(machine, value, "__index__")


def _plain(value: Any) -> Any:
    """What `int` and `float` may be given in place of a value that is no number."""
    if is_stand_in(value) and not isinstance(value, Text):
        raise TypeError(f"a string or a real number is needed, not {type_name(value)!r}")
    return text.constant(value) if isinstance(value, Text) else value


@typed_form(float)
def _float(machine: Machine, value: Any = 0.0) -> Any:
    if not isinstance(value, Staged):
        method = _conversion(machine, value, "__float__")
        return _float(machine, machine.call(method)) if method else float(_plain(value))
    if value.dtype.kind == "c" and value.kind is not Kind.SCALAR:
        raise TypeError("float() argument must be a string or a real number, not 'complex'")
    return arithmetic.as_python(conversion.cast(_single(marked(value, "`float()`")), FLOAT64))


@typed_form(complex)
def _complex(machine: Machine, real: Any = 0, imag: Any = None) -> Any:
    def number(value: Any) -> Any:
        if isinstance(value, Staged):
            return arithmetic.as_python(_single(marked(value, "`complex()`")))
        method = attributes.special_method(machine, value, "__complex__")
        method = method or _conversion(machine, value, "__float__")
        return machine.call(method) if method else _plain(value)

    parts = list(map(number, [real] if imag is None else [real, imag]))
    if not any(isinstance(part, Staged) for part in parts):
        return complex(*parts)
    if imag is None:
        return arithmetic.as_python(conversion.cast(parts[0], COMPLEX128))
    if COMPLEX128 in map(dtype_of, parts):
        return parts[0] + 1j * parts[1]
    return arithmetic.as_python(
        arithmetic.from_parts(*(conversion.cast(x, FLOAT64) for x in parts))
    )


@typed_form(int)
def _int(machine: Machine, value: Any = 0, *base: Any) -> Any:
    if not isinstance(value, Staged):
        method = _conversion(machine, value, "__int__")
        return machine.call(method) if method else int(_plain(value), *base)
    value = _single(value)
    if is_inexact(value.dtype):
        value = conversion.cast(value, FLOAT64)
        require(value == value, ValueError, "cannot convert float NaN to integer", implicit=False)
        message = "cannot convert float infinity to integer, nor a float beyond 64 bits"
        require(abs(value) < 2.0**63, OverflowError, message, implicit=False)
    return arithmetic.as_python(conversion.cast(value, INT64))


@typed_form(round)
def _round(machine: Machine, value: Any, ndigits: Any = None) -> Any:
    if method := attributes.special_method(machine, value, "__round__"):
        return machine.call(method, () if ndigits is None else (ndigits,))
    if not isinstance(value, Staged):
        return round(value, ndigits)
    if value.kind is Kind.TENSOR and ndigits is None:
        return value.round()
    if not hasattr(cls := python_type(value), "__round__") and value.kind is not Kind.TENSOR:
        raise TypeError(f"type numpy.{cls.__name__} doesn't define __round__ method")
    if ndigits is None:
        return _int(machine, arithmetic.rint(value) if is_floating(value.dtype) else value)
    if value.kind is Kind.PYTHON:
        return decimals.rounded(value, operator.index(ndigits))
    return machine.call(np.round, (value, ndigits))


@form(super)
def _super(machine: Machine, cls: type, instance: Any) -> Any:
    if isinstance(instance, Subarray):
        return machine.merger().new_object(Inherited, {"after": cls, "owner": instance})
    return boxes.parent_of(cls, instance)


@typed_form(print)
def _print(
    machine: Machine, *values: Any, sep: Any = None, end: Any = None, **options: Any
) -> None:
    sep, end = " " if sep is None else text.constant(sep), "\n" if end is None else end

    def show(*parts: Any) -> None:
        line = text.as_text(text.joined([text.joined(parts, sep), end]))
        if options.get("file") is not None:
            return ordinary.print_to(machine, options["file"], line, options.get("flush", False))
        operands = (value.operand for value in line.values)
        memory.display.emit(machine.builder, *operands, template=line.template)

    machine.dispatch(show, *(text.formatted(machine, value, "", "s") for value in values))
