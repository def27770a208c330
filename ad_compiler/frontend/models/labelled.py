"""Arrays with labels, such as the columns of a data frame.

The guards read an object from outside afresh for each call, by its own code. Where a column meets
run-time data, compiled code computes with its values, and keeps track of whose labels they have.
That is faithful while all operands have the same labels and no reduction meets a NaN, which such
classes skip. Both are checked.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.control.rehearsal import CONSTANTS
from ad_compiler.frontend.datamodel.keys import static_key
from ad_compiler.frontend.guards.access_paths import Source
from ad_compiler.frontend.state import failures
from ad_compiler.frontend.state.layouts import view_chain
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import NUMBERS, Choice, Labelled, is_scalar
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, FLOAT64, INT64
from ad_compiler.tracer.staging import NeedsConstant, Staged, require, staging

_REMEDY = "Take the values first, with `.to_numpy()`."
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# With the options by which NumPy's function does what the method does.
_REDUCTIONS: dict[str, dict[str, int]] = {
    **{name: {} for name in ("all", "any", "max", "mean", "median", "min", "prod", "sum")},
    **{name: {"ddof": 1} for name in ("std", "var")},
}
# Beside those, the methods that the guards may call, since they only read.
_READERS = """abs astype copy count cumsum diff get head isna item keys notna quantile shift tail
    to_list to_numpy tolist"""
# NumPy's functions that take the values, and give no labels back.
_UNLABELLING = """allclose average broadcast_arrays column_stack concatenate diff dot einsum
    full_like hstack interp lstsq ndim norm ones_like outer shape size solve stack vstack where
    zeros_like atleast_1d atleast_2d nanmean nansum"""


class _NotConstant(Exception):
    """An argument exists only at run time."""


def _refuse(use: str, owner: Labelled) -> NoReturn:
    raise NeedsConstant(f"{use} this {owner.stands_for.__name__} cannot be compiled", _REMEDY)


def _outside(machine: Machine, column: Labelled) -> tuple[Any, Source]:
    """The object whose labels `column` has."""
    place = machine.heap.fields[id(column)]["_place"]
    if not isinstance(place, str):
        _refuse("choosing at run time the labels of", column)
    return machine.inputs.labelled[place]


def _computed(machine: Machine, column: Labelled) -> Any:
    if isinstance(values := machine.heap.fields[id(column)]["_values"], Choice):
        _refuse("choosing at run time the values of", column)
    return values


def _spelled(machine: Machine, value: Any) -> tuple[Any, str]:
    """A real argument, and how the guards get it."""
    if isinstance(value, Labelled) and _computed(machine, value) is None:
        real, source = _outside(machine, value)
        return real, source.text
    if type(value) in (list, tuple, slice):
        items = (value.start, value.stop, value.step) if type(value) is slice else value
        parts = [_spelled(machine, item) for item in items]
        reals, text = [real for real, _ in parts], "".join(f"{text}, " for _, text in parts)
        if type(value) is slice:
            return slice(*reals), f"slice({text})"
        return type(value)(reals), f"{type(value).__name__}([{text}])"
    if not isinstance(value, CONSTANTS):
        raise _NotConstant
    return value, repr(value) if type(value) in (str, int) else machine.inputs.constant(value)


def _read(machine: Machine, function: Any, /, *args: Any, name: str = "", **options: Any) -> Any:
    """What the guards get from a call that only reads objects from outside."""
    inputs = machine.inputs
    reals, text = _spelled(machine, args)
    named = {key: _spelled(machine, value) for key, value in options.items()}
    call = functools.partial(function, *reals, **{key: real for key, (real, _) in named.items()})
    text = "".join([f"*{text}", *(f", {key}={each}" for key, (_, each) in named.items())])
    text = f"{inputs.constant(function)}({text})"
    owner = _outside(machine, next(x for x in args if isinstance(x, Labelled)))[1]
    constants = [repr(x) for x in (*args, *options.values()) if not isinstance(x, Labelled)]
    place = Source(text, (*owner.key, id(function), *constants), name or owner.name)
    try:
        with staging(None):
            result = call()
    except Exception as error:
        inputs.require(f"{inputs.constant(_fails)}(lambda: {text}, {inputs.constant(type(error))})")
        raise failures.vouched(error) from None
    if not isinstance(result, (*CONSTANTS, list, tuple)):
        return inputs.take_labelled(result, place)
    taken = inputs.take(result, place)
    # The guards make the call once, and the program may make it again for another copy.
    if isinstance(result, np.ndarray) and not np.may_share_memory(result, call()):
        return machine.call(np.copy, (taken,))
    return machine.call(list, (taken,)) if isinstance(result, list) else taken


def _fails(action: Callable[[], Any], expected: type[Exception]) -> bool:
    try:
        action()
    except expected:
        return True
    return False


def _method_call(owner: Any, method: str, /, *args: Any, **options: Any) -> Any:
    return getattr(owner, method)(*args, **options)


def _has_same_labels(a: Any, b: Any) -> bool:
    first, second = a.keys(), b.keys()
    return first is second or np.array_equal(first, second)


def _require_same_labels(machine: Machine, a: Labelled, b: Labelled) -> None:
    (first, source), (second, place) = _outside(machine, a), _outside(machine, b)
    if not _has_same_labels(first, second):
        _refuse("aligning other labels with those of", a)
    if place.text != source.text:
        check = machine.inputs.constant(_has_same_labels)
        machine.inputs.require(f"{check}({source.text}, {place.text})")


def _values(machine: Machine, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_values(machine, item) for item in value)
    if not isinstance(value, Labelled):
        return value
    computed = _computed(machine, value)
    if computed is None:
        return _read(machine, np.asarray, value)
    real, _ = _outside(machine, value)
    # Some classes hand out their values only to be read.
    if not np.asarray(real).flags.writeable:
        machine.read_only.add(view_chain(computed.operand)[0])
    return computed


def _operand(machine: Machine, value: Any) -> Any:
    """The values of a column, where NumPy's arithmetic is that of its class."""
    if not isinstance(value, Labelled):
        return value
    real, source = _outside(machine, value)
    dtype = getattr(real, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and dtype in (BOOL, INT64, FLOAT64)
    if not (is_plain and np.ndim(real) == 1 and hasattr(real, "keys")):
        _refuse("arithmetic on run-time data and", value)
    machine.inputs.require(f"{source.text}.dtype == {machine.inputs.constant(dtype)}")
    computed = _computed(machine, value)
    return _read(machine, np.asarray, value) if computed is None else computed


def _elementwise(machine: Machine, function: Any, *args: Any) -> Any:
    try:
        return _read(machine, function, *args)
    except _NotConstant:
        operands = [_operand(machine, x) for x in args]
    first, *others = (x for x in args if isinstance(x, Labelled))
    for other in others:
        _require_same_labels(machine, first, other)
    result = machine.call(function, operands)
    if not isinstance(result, Staged) or result.ndim != 1 or result.dtype.kind == "c":
        _refuse("this operation on", first)
    count = _operand(machine, first).shape[0]
    require(result.shape[0] == count, ValueError, "the values and the labels differ in length")
    fields = {"_place": _outside(machine, first)[1].text, "_values": result}
    return machine.merger().new_object(type(first), fields)


def _reduced(machine: Machine, function: Any, column: Labelled, options: dict[str, Any]) -> Any:
    values = _operand(machine, column)
    has_gaps = machine.call(np.any, (machine.call(np.isnan, (values,)),))
    message = f"this {column.stands_for.__name__} is empty or has a NaN, which it may skip"
    is_whole = negated(has_gaps) & (values.shape[0] > 0)
    require(is_whole, CompileError, f"{message}\n{_REMEDY}", implicit=False)
    return machine.call(function, (values,), options)


@form()
def _method(machine: Machine, name: str, column: Labelled, /, *args: Any, **options: Any) -> Any:
    try:
        return _read(machine, _method_call, column, name, *args, **options)
    except _NotConstant:
        is_bare = not (args or options)
    if name == "to_numpy" and is_bare:
        return _values(machine, column)
    if name == "abs" and is_bare:
        return _elementwise(machine, abs, column)
    if name in _REDUCTIONS and not args and options.keys() <= _REDUCTIONS[name].keys():
        return _reduced(machine, getattr(np, name), column, _REDUCTIONS[name] | options)
    _refuse(f"`{name}` of", column)


def _dispatched(handler: Any, machine: Machine, /, *args: Any, **options: Any) -> Any:
    """Call `handler` for each thing that a branch or a loop may have left in a column."""
    for column in (x for x in args if isinstance(x, Labelled)):
        fields = machine.heap.fields[id(column)]
        if any(isinstance(x, Choice) for x in fields.values()):
            break
    else:
        return handler(machine, *args, **options)

    def with_known(place: str, values: Any) -> Any:
        known = machine.merger().new_object(type(column), {"_place": place, "_values": values})
        return _dispatched(
            handler, machine, *(known if x is column else x for x in args), **options
        )

    return machine.dispatch(with_known, fields["_place"], fields["_values"])


def _special(*names: str) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        def method(machine: Machine, /, *args: Any, **options: Any) -> Any:
            return _dispatched(handler, machine, *args, **options)

        for name in names:
            setattr(Labelled, name, form()(method))
        return handler

    return register


@_special("_attribute")
def _attribute(machine: Machine, column: Labelled, name: str) -> Any:
    member = getattr(column.stands_for, name, None)
    if name == "__class__":
        return column.stands_for
    if name in (*_REDUCTIONS, *_READERS.split()) and callable(member):
        return types.MethodType(types.MethodType(_method, name), column)
    if isinstance(member, types.FunctionType):
        _refuse(f"`{name}` of", column)
    if _computed(machine, column) is None:
        return _read(machine, getattr, column, name, name=name)
    if name == "values":
        return _values(machine, column)
    if name not in ("dtype", "ndim", "shape", "size"):
        _refuse(f"`{name}` of", column)
    return getattr(_computed(machine, column), name)


@_special("__getitem__")
def _item(machine: Machine, column: Labelled, key: Any) -> Any:
    key = key if isinstance(key, Labelled) else static_key(machine, key)
    try:
        name = key if isinstance(key, str) and key.isidentifier() else ""
        return _read(machine, operator.getitem, column, key, name=name)
    except _NotConstant:
        _refuse("a subscript of", column)


@_special("__contains__")
def _contains(machine: Machine, column: Labelled, key: Any) -> Any:
    try:
        return _read(machine, operator.contains, column, key)
    except _NotConstant:
        _refuse("a search of", column)


@_special("__len__")
def _length(machine: Machine, column: Labelled) -> Any:
    computed = _computed(machine, column)
    return _read(machine, len, column) if computed is None else computed.shape[0]


@_special("__iter__")
def _items(machine: Machine, column: Labelled) -> Any:
    computed = _computed(machine, column)
    return _read(machine, list, column) if computed is None else machine.call(computed.tolist)


@_special("__array__")
def _array(machine: Machine, column: Labelled) -> Any:
    return _values(machine, column)


@_special("__array_ufunc__")
def _ufunc(machine: Machine, column: Labelled, ufunc: Any, how: str, *args: Any, **out: Any) -> Any:
    is_division = ufunc in (np.floor_divide, np.remainder)  # which treat a zero in their own way
    if out or how != "__call__" or ufunc.signature or is_division:
        _refuse(f"this use of `{ufunc.__name__}` on", column)
    return _elementwise(machine, ufunc, *args)


@_special("__array_function__")
def _function(machine: Machine, column: Labelled, function: Any, _: Any, *call: Any) -> Any:
    (args, options), name = call, function.__name__
    if name in _UNLABELLING.split():
        named = {key: _values(machine, value) for key, value in options.items()}
        return machine.call(function, _values(machine, args), named)
    if name == "clip" and not options and len(args) == 3 and args[0] is column:
        if any(x is not None and not (isinstance(x, NUMBERS) and x == x) for x in args[1:]):
            _refuse("`np.clip` with such bounds of", column)  # a NaN may mean no bound
        return _elementwise(machine, function, *args)
    if name in _REDUCTIONS and len(args) == 1 and options.keys() <= _REDUCTIONS[name].keys():
        try:
            return _read(machine, function, column, **options)
        except _NotConstant:
            return _reduced(machine, function, column, options)
    _refuse(f"`np.{name}` of", column)


@_special("__setitem__")
def _set_where(machine: Machine, column: Labelled, mask: Any, value: Any) -> None:
    """`column[mask] = number`, for floats that compiled code has computed and not handed out."""
    values = _computed(machine, column)
    is_own = values is not None and view_chain(values.operand)[0] not in machine.read_only
    if not (is_own and values.dtype == FLOAT64 and is_scalar(value)):
        _refuse("this assignment to", column)
    if isinstance(mask, Labelled):
        _require_same_labels(machine, column, mask)
    if not isinstance(mask := _operand(machine, mask), Staged) or mask.dtype != BOOL:
        _refuse("this assignment to", column)
    machine.call(operator.setitem, (values, mask, value))


@_special("__setattr__")
def _set_name(machine: Machine, column: Labelled, name: str, value: Any) -> None:
    """Compiled code cannot ask for the name of what it has computed, so that need not be kept."""
    if name != "name" or _computed(machine, column) is None:
        _refuse(f"setting `{name}` of", column)


@_special("__bool__", *(f"__i{name}__" for name in _ARITHMETIC))
def _otherwise(machine: Machine, column: Labelled, *_: Any) -> NoReturn:
    _refuse("a change to or a test of", column)


def _operator(function: Any, is_reflected: bool = False) -> Any:
    def method(machine: Machine, *operands: Any) -> Any:
        return _elementwise(machine, function, *(operands[::-1] if is_reflected else operands))

    return method


for _name in (*_ARITHMETIC, *_COMPARISONS, "abs", "invert", "neg", "pos"):
    _special(f"__{_name}__")(_operator(getattr(operator, f"__{_name}__")))
for _name in _ARITHMETIC:
    _special(f"__r{_name}__")(_operator(getattr(operator, f"__{_name}__"), is_reflected=True))
