"""Arrays with labels, such as the columns of a data frame.

The guards read an object from outside afresh for each call, by its own code. Where a column meets
run-time data, compiled code computes with its values, and keeps track of whose labels they have.
That is faithful while all operands have the same labels and no reduction meets a NaN, which such
classes skip. Both are checked.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.datamodel.keys import static_key
from ad_compiler.frontend.models import frames
from ad_compiler.frontend.models.labels import (
    REMEDY,
    NotConstant,
    bare,
    columns_of,
    computed_of,
    operand_of,
    read,
    refuse,
    require_same_labels,
    template_of,
    values_of,
)
from ad_compiler.frontend.state.layouts import view_chain
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import NUMBERS, Choice, Labelled, is_scalar
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, FLOAT64
from ad_compiler.tracer.staging import Staged, require

_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# With the options by which NumPy's function does what the method does.
_REDUCTIONS: dict[str, dict[str, int]] = {
    **{name: {} for name in ("all", "any", "max", "mean", "median", "min", "prod", "sum")},
    **{name: {"ddof": 1} for name in ("std", "var")},
}
_LABELS, _SIZES = ("columns", "index"), ("ndim", "shape", "size")
# Beside those, the methods that the guards may call, since they only read.
_READERS = """abs astype copy count cumsum diff get head isna item keys notna quantile shift tail
    to_list to_numpy tolist"""
# NumPy's functions that take the values, and give no labels back.
_UNLABELLING = """allclose average broadcast_arrays column_stack concatenate diff dot einsum
    full_like hstack interp lstsq ndim norm ones_like outer shape size solve stack vstack where
    zeros_like atleast_1d atleast_2d nanmean nansum"""


def _elementwise(machine: Machine, function: Any, *args: Any) -> Any:
    try:
        return read(machine, function, *args)
    except NotConstant:
        operands = [operand_of(machine, x) for x in args]
    first, *others = (x for x in args if isinstance(x, Labelled))
    for other in others:
        require_same_labels(machine, first, other)
    result = machine.call(function, operands)
    if not isinstance(result, Staged) or result.ndim != 1 or result.dtype.kind == "c":
        refuse("this operation on", first)
    count = operand_of(machine, first).shape[0]
    require(result.shape[0] == count, ValueError, "the values and the labels differ in length")
    fields = {"_place": template_of(machine, first)[1].text, "_values": result}
    return machine.merger().new_object(type(first), fields)


def _reduced(machine: Machine, function: Any, column: Labelled, options: dict[str, Any]) -> Any:
    values = operand_of(machine, column)
    has_gaps = machine.call(np.any, (machine.call(np.isnan, (values,)),))
    message = f"this {column.stands_for.__name__} is empty or has a NaN, which it may skip"
    is_whole = negated(has_gaps) & (values.shape[0] > 0)
    require(is_whole, CompileError, f"{message}\n{REMEDY}", implicit=False)
    return machine.call(function, (values,), options)


def _method_call(owner: Any, method: str, /, *args: Any, **options: Any) -> Any:
    return getattr(owner, method)(*args, **options)


@form()
def _method(machine: Machine, name: str, column: Labelled, /, *args: Any, **options: Any) -> Any:
    if name == "copy" and not (args or options) and frames.is_table(machine, column):
        return frames.copy_of(machine, column)
    try:
        return read(machine, _method_call, column, name, *args, **options)
    except NotConstant:
        is_bare = not (args or options)
    if name == "to_numpy" and is_bare:
        return values_of(machine, column)
    if name == "abs" and is_bare:
        return _elementwise(machine, abs, column)
    if name in _REDUCTIONS and not args and options.keys() <= _REDUCTIONS[name].keys():
        return _reduced(machine, getattr(np, name), column, _REDUCTIONS[name] | options)
    refuse(f"`{name}` of", column)


def _may_be_table(values: Any) -> bool:
    return any(isinstance(x, dict) for x in getattr(values, "options", [values]))


def _dispatched(handler: Any, machine: Machine, /, *args: Any, **options: Any) -> Any:
    """Call `handler` for each thing that a branch or a loop may have left in a column."""
    for column in (x for x in args if isinstance(x, Labelled)):
        fields = machine.heap.fields[id(column)]
        if any(isinstance(x, Choice) for x in fields.values()):
            if handler is _set_where and column is args[0] and _may_be_table(fields["_values"]):
                refuse("a change, after a branch that gave it other columns, to", column)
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
        refuse(f"`{name}` of", column)
    if computed_of(machine, column) is None:
        return read(machine, getattr, column, name, name=name)
    if name == "values":
        return values_of(machine, column)
    is_table = columns_of(machine, column) is not None
    if name in _LABELS or (is_table and name in _SIZES):
        return read(machine, getattr, bare(machine, column), name)
    if is_table and member is None and not name.startswith("_"):
        read(machine, getattr, bare(machine, column), name)  # which may raise AttributeError
        return frames.column(machine, column, name)
    if is_table or name not in ("dtype", *_SIZES):
        refuse(f"`{name}` of", column)
    return getattr(computed_of(machine, column), name)


@_special("__getitem__")
def _item(machine: Machine, column: Labelled, key: Any) -> Any:
    key = key if isinstance(key, Labelled) else static_key(machine, key)
    try:
        name = key if isinstance(key, str) and key.isidentifier() else ""
        return read(machine, operator.getitem, column, key, name=name)
    except NotConstant:
        if columns_of(machine, column) is not None:
            return frames.column(machine, column, key)
    computed = computed_of(machine, column)
    if computed is None or not isinstance(key, str):
        refuse("a subscript of", column)
    return machine.call(
        operator.getitem, (computed, read(machine, _position, bare(machine, column), key))
    )


def _position(column: Any, label: str) -> int:
    labels = list(column.keys())
    if labels.count(label) != 1:
        raise CompileError(f"this column has no one label {label!r}", REMEDY)
    return labels.index(label)


@_special("__contains__")
def _contains(machine: Machine, column: Labelled, key: Any) -> Any:
    try:
        return read(machine, operator.contains, bare(machine, column), key)
    except NotConstant:
        refuse("a search of", column)


@_special("__len__")
def _length(machine: Machine, column: Labelled) -> Any:
    computed = computed_of(machine, column)
    return (
        computed.shape[0]
        if isinstance(computed, Staged)
        else read(machine, len, bare(machine, column))
    )


@_special("__iter__")
def _items(machine: Machine, column: Labelled) -> Any:
    computed = computed_of(machine, column)
    if isinstance(computed, Staged):
        return machine.call(computed.tolist)
    return read(machine, list, bare(machine, column))


@_special("__array__")
def _array(machine: Machine, column: Labelled) -> Any:
    return values_of(machine, column)


@_special("__array_ufunc__")
def _ufunc(machine: Machine, column: Labelled, ufunc: Any, how: str, *args: Any, **out: Any) -> Any:
    is_division = ufunc in (np.floor_divide, np.remainder)  # which treat a zero in their own way
    if out or how != "__call__" or ufunc.signature or is_division:
        refuse(f"this use of `{ufunc.__name__}` on", column)
    return _elementwise(machine, ufunc, *args)


@_special("__array_function__")
def _function(machine: Machine, column: Labelled, function: Any, _: Any, *call: Any) -> Any:
    (args, options), name = call, function.__name__
    if name in _UNLABELLING.split():
        named = {key: values_of(machine, value) for key, value in options.items()}
        return machine.call(function, values_of(machine, args), named)
    if name == "clip" and not options and len(args) == 3 and args[0] is column:
        if any(x is not None and not (isinstance(x, NUMBERS) and x == x) for x in args[1:]):
            refuse("`np.clip` with such bounds of", column)  # a NaN may mean no bound
        return _elementwise(machine, function, *args)
    if name in _REDUCTIONS and len(args) == 1 and options.keys() <= _REDUCTIONS[name].keys():
        try:
            return read(machine, function, column, **options)
        except NotConstant:
            return _reduced(machine, function, column, options)
    refuse(f"`np.{name}` of", column)


@_special("__setitem__")
def _set_where(machine: Machine, column: Labelled, mask: Any, value: Any) -> None:
    """`column[mask] = number`, for floats that compiled code has computed and not handed out."""
    if columns_of(machine, column) is not None:
        return frames.set_column(machine, column, mask, value)
    values = computed_of(machine, column)
    is_own = values is not None and view_chain(values.operand)[0] not in machine.read_only
    if not (is_own and values.dtype == FLOAT64 and is_scalar(value)):
        refuse("this assignment to", column)
    if isinstance(mask, Labelled):
        require_same_labels(machine, column, mask)
    if not isinstance(mask := operand_of(machine, mask), Staged) or mask.dtype != BOOL:
        refuse("this assignment to", column)
    machine.call(operator.setitem, (values, mask, value))


@_special("__setattr__")
def _set_name(machine: Machine, column: Labelled, name: str, value: Any) -> None:
    """Compiled code cannot ask for the name of what it has computed, so that need not be kept."""
    if name != "name" or not isinstance(computed_of(machine, column), Staged):
        refuse(f"setting `{name}` of", column)


@_special("__bool__", *(f"__i{name}__" for name in _ARITHMETIC))
def _otherwise(machine: Machine, column: Labelled, *_: Any) -> NoReturn:
    refuse("a change to or a test of", column)


def _operator(function: Any, is_reflected: bool = False) -> Any:
    def method(machine: Machine, *operands: Any) -> Any:
        return _elementwise(machine, function, *(operands[::-1] if is_reflected else operands))

    return method


for _name in (*_ARITHMETIC, *_COMPARISONS, "abs", "invert", "neg", "pos"):
    _special(f"__{_name}__")(_operator(getattr(operator, f"__{_name}__")))
for _name in _ARITHMETIC:
    _special(f"__r{_name}__")(_operator(getattr(operator, f"__{_name}__"), is_reflected=True))
