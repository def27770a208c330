"""Operators that take functions. What calls a user's function is parsed, as that function is."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import Versioned, parsed
from ad_compiler.ir.types import category
from ad_compiler.library.promotion import dtype_of
from ad_compiler.ops.lists import SEQUENCES, pass_run_time_lists
from ad_compiler.ops.table import Function, check_choice, define, export
from ad_compiler.tracer.array import Array, Kind
from ad_compiler.tracer.staging import active, extent_of, facts, staging

_SCALAR_NAMES = {"b": "Bool", "i": "Int", "u": "Int", "f": "Float"}
_CLASS_NAMES = {
    tuple: "Tuple",
    list: "List",
    dict: "Dictionary",
    str: "String",
    np.dtype: "TypeType",
}
# No value has one of the last four types, but programs register functions for them.
_TYPE_NAMES = (
    *("Tensor", "Number", "Bool", "Int", "Float", "None", "Function", *_CLASS_NAMES.values()),
    *("RowTensor", "COOTensor", "CSRTensor", "MapTensor"),
)


def _type_name(value: Any) -> str:
    if isinstance(value, np.ndarray) or (isinstance(value, Array) and value.kind > Kind.SCALAR):
        return "Tensor"
    if isinstance(value, Array | np.generic | int | float):
        return _SCALAR_NAMES[category(dtype_of(value))]
    names = (name for kind, name in _CLASS_NAMES.items() if isinstance(value, kind))
    return "None" if value is None else next(names, "Function")


def _best_match(name: str, signatures: Sequence[tuple[str, ...]], args: tuple[Any, ...]) -> int:
    """The first of the signatures that fit `args` with the fewest uses of "Number"."""
    given = tuple(map(_type_name, args))

    def accepts(wanted: str, actual: str) -> bool:
        return wanted == actual or (wanted == "Number" and actual in _SCALAR_NAMES.values())

    fitting = [s for s in signatures if len(s) == len(given) and all(map(accepts, s, given))]
    if fitting:
        return signatures.index(min(fitting, key=lambda signature: signature.count("Number")))
    if len(signatures) == 1:  # as in MindSpore, a lone function takes whatever it is given
        return 0
    raise ValueError(f"{name} has no function for {given}; it has some for {list(signatures)}")


@export
class MultitypeFuncGraph(Versioned):
    """Several functions under one name. A call picks by the types of its arguments."""

    def __init__(self, name: str, read_value: bool = False) -> None:
        self.name = name
        self._signatures: tuple[tuple[str, ...], ...] = ()
        self._functions: tuple[Function, ...] = ()

    def register(self, *type_names: str) -> Function:
        """A decorator that adds a function for arguments of these types, such as "Tensor"."""
        for type_name in type_names:
            check_choice("the name of a type", type_name, _TYPE_NAMES)

        def add(function: Function) -> Function:
            self._signatures += (type_names,)
            self._functions += (function,)
            return function

        return add

    def __call__(self, *args: Any) -> Any:
        return self._functions[_best_match(self.name, self._signatures, args)](*args)


@pass_run_time_lists
def _rows(sequences: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    if not sequences or not all(isinstance(each, SEQUENCES) for each in sequences):
        raise TypeError(f"expected only tuples or lists, not {tuple(map(_type_name, sequences))}")
    if len(lengths := {len(tuple(each)) for each in sequences}) > 1:
        raise ValueError(f"cannot map over sequences of lengths {sorted(lengths)}")
    return list(zip(*sequences, strict=True))


@export
class Map(Versioned):
    """Apply a function to the items of sequences, side by side: `Map()(f, xs, ys)`.

    With `ops`, that is the function. `reverse` makes the calls from last to first.
    """

    def __init__(self, ops: Function | None = None, reverse: bool = False) -> None:
        self.ops = ops
        self.reverse = reverse

    def __call__(self, *args: Any) -> Any:
        if self.ops is None:
            return self._map(args[0], args[1:])
        return self._map(self.ops, args)

    def _map(self, function: Function, sequences: tuple[Any, ...]) -> Any:
        step = -1 if self.reverse else 1
        results = [self._apply(function, row) for row in _rows(sequences)[::step]][::step]
        return results if isinstance(sequences[0], list) else tuple(results)

    def _apply(self, function: Function, items: tuple[Any, ...]) -> Any:
        return function(*items)


@export
class HyperMap(Map):
    """`Map`, through any depth of tuples and lists."""

    def _map(self, function: Function, sequences: tuple[Any, ...]) -> Any:
        if isinstance(sequences[0], (tuple, list)):
            return Map._map(self, function, sequences)
        return function(*sequences)

    def _apply(self, function: Function, items: tuple[Any, ...]) -> Any:
        return self._map(function, items)


export(HyperMap(), "hyper_map")
define("partial Partial", lambda fn, *args, **kwargs: functools.partial(fn, *args, **kwargs))
export(range, "make_range")


class _OnlyAtRunTime(Exception):
    pass


def _known(value: Any) -> Any:
    """`value` with its sizes made constants of the signature."""
    if type(value) in (tuple, list):
        return type(value)(map(_known, value))
    if isinstance(value, dict):
        return {key: _known(item) for key, item in value.items()}
    if not isinstance(value, Array) or active() is None:
        return value
    is_integer = value.kind is Kind.PYTHON and value.dtype.kind == "i"
    if not is_integer or (pinned := facts().pin(extent_of(value))) is None:
        raise _OnlyAtRunTime
    return pinned


def _evaluate_now(function: Function, args: Any, kwargs: Any) -> tuple[bool, Any]:
    """Whether the arguments are known while compiling, and if so the result."""
    try:
        args, kwargs = _known((args, kwargs))
    except _OnlyAtRunTime:
        return False, None
    with staging(None):
        return True, function(*args, **kwargs)


@export
def constexpr(
    fn: Function | None = None,
    get_instance: bool = True,
    name: str | None = None,
    reuse_result: bool = True,
    check: bool = True,
) -> Function:
    """Run a pure function as plain Python while compiling, so that it may use any library.

    Each value of an integer argument costs a compile. If an argument is known only at run time,
    as a Tensor's content is, the function is compiled like any other.
    """
    check_choice("get_instance", get_instance, (True,))
    if fn is None:
        return functools.partial(constexpr, name=name)
    function = fn

    def folded(*args: Any, **kwargs: Any) -> Any:
        is_known, result = _evaluate_now(function, args, kwargs)
        return result if is_known else function(*args, **kwargs)

    folded.__name__, folded.__doc__ = name or function.__name__, function.__doc__
    return parsed(folded)


@parsed
def mutable(input_data: Any, dynamic_len: bool = False) -> Any:
    """`input_data` itself. Compiled code takes what changes between calls as a run-time input."""
    if isinstance(input_data, tuple | list | dict):
        for item in input_data.values() if isinstance(input_data, dict) else input_data:
            mutable(item)
    elif not isinstance(input_data, Array | np.ndarray | np.generic | int | float):
        kind = type(input_data).__name__
        raise TypeError(f"mutable takes Tensors, numbers and containers of them, not {kind}")
    return input_data
