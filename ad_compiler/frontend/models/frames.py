"""Making labelled arrays and tables from run-time values.

The guards make the real object, with placeholders for those values. It gives the labels, and shows
whether the class keeps such values as they are, which is all that compiled code can follow.
"""

from __future__ import annotations

import inspect
import operator
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.datamodel.keys import static_key
from ad_compiler.frontend.models.labels import (
    REMEDY,
    NotConstant,
    bare,
    columns_of,
    computed_of,
    has_same_labels,
    operand_of,
    read,
    refuse,
    template_of,
)
from ad_compiler.frontend.state.values import NUMBERS, Labelled, entries_of, grown
from ad_compiler.ir.origin import CompileError, library_module
from ad_compiler.ir.types import BOOL, FLOAT64, INT64
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged


class _Given(NamedTuple):
    values: Staged | None  # None if it is no run-time value
    recipe: tuple[Any, ...]  # the arguments of `_placeholder`


def is_made_outside(cls: type) -> bool:
    """A library's class is more than can be compiled. The user's own is compiled as any other."""
    file = getattr(inspect.getmodule(cls), "__file__", None) or ""
    return Labelled.suits(cls) and library_module(file) is not None


def _placeholder(like: Any, shape: tuple[int, ...] | None = None, dtype: Any = None) -> Any:
    """Values that all differ, as far as their dtype lets them, with the labels of `like`."""
    if shape is None:
        return like
    ramp = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
    ramp = (ramp % 2 if dtype == BOOL else ramp).astype(dtype)
    return ramp[()] if like is None else type(like)(ramp, like.keys())


def _require_kept(column: Any, given: Any) -> None:
    """The guards ask on each call, since labels that come to differ would move the values."""
    kept, values = np.asarray(column), np.asarray(given)
    fits = kept.ndim == 1 and kept.dtype == values.dtype and values.shape in ((), kept.shape)
    is_aligned = fits and (not hasattr(given, "keys") or has_same_labels(column, given))
    if not (is_aligned and (kept == values).all()):
        raise CompileError(
            "aligning, dropping or converting run-time values cannot be compiled", REMEDY
        )


def _made(cls: type, recipe: Any, args: Any, options: Any) -> Any:
    if isinstance(recipe, dict):
        given = {name: _placeholder(*each) for name, each in recipe.items()}
        made = cls(dict(given), *args, **options)
        for name in (name for name, each in recipe.items() if len(each) > 1):
            _require_kept(made[name] if name in made.keys() else None, given[name])  # noqa: SIM118
        return made
    made = cls(data := _placeholder(*recipe), *args, **options)
    if len(recipe) > 1:
        _require_kept(made, data)
    return made


def _with_column(table: Any, name: Any, recipe: tuple[Any, ...]) -> Any:
    made = _copy(table)
    made[name] = data = _placeholder(*recipe)
    if len(recipe) > 1:
        _require_kept(made[name], data)
    return made


def _given(machine: Machine, value: Any) -> _Given:
    if isinstance(value, Labelled) and computed_of(machine, value) is not None:
        like, values = bare(machine, value), operand_of(machine, value)
    elif isinstance(value, Staged) or (isinstance(value, list) and not _is_plain(value)):
        like, values = None, machine.call(np.asarray, (iteration.for_library(machine, value),))
    else:
        return _Given(None, (value,))
    if values.kind is Kind.TENSOR or values.dtype not in (BOOL, FLOAT64, INT64) or values.ndim > 1:
        raise NeedsConstant(
            "compiled code can give labels only to columns of float64, int64 or bool",
            "Give each column by itself, in a dict.",
        )
    return _Given(values, (like, tuple(map(operator.index, values.shape)), values.dtype))


def _is_plain(items: list[Any]) -> bool:
    return not grown(items) and all(isinstance(x, (str, *NUMBERS)) for x in items)


def _copied(machine: Machine, values: Staged, owner: Labelled) -> Any:
    """As long as `owner`, where one number stands for all."""
    if values.ndim:
        return machine.call(np.copy, (values,))
    return machine.call(np.full, (read(machine, len, owner), values))


def _read(machine: Machine, cls: type, function: Any, *args: Any) -> Any:
    try:
        return read(machine, function, *args)
    except NotConstant:
        raise NeedsConstant(
            f"the labels and the options of this {cls.__name__} depend on the data",
            "Give it the labels of an object from outside, or a list of constants.",
        ) from None


def _labelled(machine: Machine, template: Labelled, values: Any) -> Any:
    fields = {"_place": template_of(machine, template)[1].text, "_values": values}
    return machine.merger().new_object(type(template), fields)


def _shares_memory(cls: type, options: dict[str, Any]) -> bool:
    """Whether the class keeps the very array that it is given, which differs by version."""
    data, asked = np.ones(2), {name: x for name, x in options.items() if name == "copy"}
    return np.shares_memory(np.asarray(cls(data, **asked)), data)


def new(machine: Machine, cls: type, /, data: Any = None, *args: Any, **options: Any) -> Any:
    if isinstance(data, dict):
        given = {name: _given(machine, x) for name, x in entries_of(data).items()}
        recipes = {name: each.recipe for name, each in given.items()}
        if options.get("copy") is False:
            raise NeedsConstant(f"this {cls.__name__} would share memory", "Let it copy.")
        made = _read(machine, cls, _made, cls, recipes, args, options)
        columns = {
            name: _copied(machine, each.values, made)
            for name, each in given.items()
            if each.values is not None
        }
        return _labelled(
            machine, made, machine.heap.fresh(columns) if is_table(machine, made) else None
        )
    values, recipe = _given(machine, data)
    made = _read(machine, cls, _made, cls, recipe, args, options)
    if values is None:
        return _labelled(machine, made, machine.heap.fresh({}) if is_table(machine, made) else None)
    is_shared = values.ndim and not isinstance(data, list) and _shares_memory(cls, options)
    return _labelled(machine, made, values if is_shared else _copied(machine, values, made))


def is_table(machine: Machine, made: Labelled) -> bool:
    return np.ndim(template_of(machine, made)[0]) == 2


def copy_of(machine: Machine, table: Labelled) -> Any:
    """One that compiled code may give columns."""
    columns = {
        k: machine.call(np.copy, (x,)) for k, x in (columns_of(machine, table) or {}).items()
    }
    made = read(machine, _copy, bare(machine, table))
    return _labelled(machine, made, machine.heap.fresh(columns))


def _copy(table: Any) -> Any:
    return table.copy()


def column(machine: Machine, table: Labelled, name: Any) -> Any:
    """One of a table that has computed columns."""
    if not isinstance(name, str | int):
        refuse("this subscript of", table)
    found = read(machine, operator.getitem, bare(machine, table), name)
    if (values := (columns_of(machine, table) or {}).get(name)) is None:
        return found
    # A class that hands out its values only to be read copies them before it writes.
    is_shared = np.asarray(template_of(machine, found)[0]).flags.writeable
    return _labelled(machine, found, values if is_shared else machine.call(np.copy, (values,)))


def set_column(machine: Machine, table: Labelled, name: Any, value: Any) -> None:
    columns = columns_of(machine, table)
    if columns is None or not isinstance(name := static_key(machine, name), str | int):
        refuse("this assignment to", table)
    values, recipe = _given(machine, value)
    made = _read(machine, table.stands_for, _with_column, bare(machine, table), name, recipe)
    if values is not None and name in columns and columns[name].dtype == values.dtype:
        made = bare(machine, table)  # so that it is the same on every path
    columns = dict(columns)
    if values is None:
        columns.pop(name, None)
    else:
        columns[name] = _copied(machine, values, made)
    fields = machine.heap.fields[id(table)]
    machine.change(fields, "_place", template_of(machine, made)[1].text, table)
    machine.change(fields, "_values", machine.heap.fresh(columns), table)
