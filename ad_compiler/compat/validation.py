"""`mindspore._checkparam`, with which libraries check the arguments of their own layers."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.nn import checks

# Each relation's words and test, in the order of their numbers. A range is a pair of bounds.
_RELATIONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "EQ": ("equal to", operator.eq),
    "NE": ("other than", operator.ne),
    "LT": ("below", operator.lt),
    "LE": ("at most", operator.le),
    "GT": ("above", operator.gt),
    "GE": ("at least", operator.ge),
    "INC_NEITHER": ("strictly between", lambda x, ends: ends[0] < x < ends[1]),
    "INC_LEFT": ("from the first to below the second of", lambda x, ends: ends[0] <= x < ends[1]),
    "INC_RIGHT": ("from above the first to the second of", lambda x, ends: ends[0] < x <= ends[1]),
    "INC_BOTH": ("between", lambda x, ends: ends[0] <= x <= ends[1]),
    "IN": ("one of", lambda x, choices: x in choices),
    "NOT_IN": ("none of", lambda x, choices: x not in choices),
}
_NUMBERS = {name: number for number, name in enumerate(_RELATIONS, 1)}
_SIGNS = {"positive": "GT", "negative": "LT", "non_positive": "LE", "non_negative": "GE"}


def check(
    arg_name: Any,
    arg_value: Any,
    value_name: Any,
    value: Any,
    rel: int = _NUMBERS["EQ"],
    prim_name: Any = None,
    excp_cls: type[Exception] = ValueError,
) -> Any:
    words, holds = list(_RELATIONS.values())[rel - 1]
    if not holds(arg_value, value):
        raise excp_cls(f"`{arg_name or 'the value'}` must be {words} {value}, not {arg_value!r}")
    return arg_value


def check_value_type(arg_name: Any, arg_value: Any, valid_types: Any, prim_name: Any = None) -> Any:
    """A bool does not pass for an int."""
    kinds = tuple(valid_types) if isinstance(valid_types, list | tuple | set) else (valid_types,)
    if not isinstance(arg_value, kinds) or (isinstance(arg_value, bool) and bool not in kinds):
        wanted, given = " or ".join(kind.__name__ for kind in kinds), type(arg_value).__name__
        raise TypeError(f"`{arg_name or 'the value'}` must be {wanted}, not {given}")
    return arg_value


def check_is_number(
    arg_value: Any, arg_type: type, arg_name: Any = None, prim_name: Any = None
) -> Any:
    if not math.isfinite(check_value_type(arg_name, arg_value, arg_type)):
        raise ValueError(f"`{arg_name or 'the value'}` must be finite, not {arg_value}")
    return arg_value


def check_number(arg_name: Any, arg_value: Any, value: Any, rel: int, prim_name: Any) -> Any:
    return check(arg_name, arg_value, "", value, rel)


def check_bool(arg_value: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
    return checks.flag(arg_name or "the value", arg_value)


def check_string(
    arg_value: Any, valid_values: Any, arg_name: Any = None, prim_name: Any = None
) -> Any:
    return checks.one_of(arg_name or "the value", arg_value, *valid_values)


def check_type_name(arg_name: Any, arg_type: Any, valid_types: Any, prim_name: Any) -> Any:
    choices = list(valid_types) if isinstance(valid_types, list | tuple | set) else [valid_types]
    return check(arg_name, arg_type, "", choices, _NUMBERS["IN"], excp_cls=TypeError)


def _of_type(kind: type, numpys: type) -> dict[str, Callable[..., Any]]:
    """The checks of one type of number, by name."""

    def related(
        arg_value: Any, value: Any, rel: int, arg_name: Any = None, prim_name: Any = None
    ) -> Any:
        return check(arg_name, check_is_number(arg_value, kind, arg_name), "", value, rel)

    def in_range(
        arg_value: Any,
        lower_limit: Any,
        upper_limit: Any,
        rel: int,
        arg_name: Any = None,
        prim_name: Any = None,
    ) -> Any:
        check_value_type(arg_name, arg_value, (kind, numpys, np.ndarray))
        return check(arg_name, arg_value, "", (lower_limit, upper_limit), rel)

    def is_one(arg_value: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
        return check_is_number(arg_value, kind, arg_name)

    def signed(rel: int, arg_value: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
        return related(arg_value, 0, rel, arg_name)

    def all_signed(rel: int, sequence: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
        for item in sequence:
            signed(rel, item, arg_name)
        return sequence

    name = kind.__name__
    found: dict[str, Any] = {name: related, f"{name}_range": in_range, f"is_{name}": is_one}
    for sign, relation in _SIGNS.items():
        found[f"{sign}_{name}"] = functools.partial(signed, _NUMBERS[relation])
        found[f"{sign}_{name}_sequence"] = functools.partial(all_signed, _NUMBERS[relation])
    return {f"check_{key}": function for key, function in found.items()}


def check_equal_int(arg_value: Any, value: Any, arg_name: Any = None, prim_name: Any = None) -> Any:
    return check(arg_name, check_is_number(arg_value, int, arg_name), "", value)


def args_type_check(*types: Any, **named_types: Any) -> Callable[[Any], Any]:
    """A decorator that checks the arguments that are given and are not None."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        wanted = dict(zip(signature.parameters, types, strict=False)) | named_types

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            for name, value in (signature.bind(*args, **kwargs).arguments | kwargs).items():
                if name in wanted and not (value is None or isinstance(value, wanted[name])):
                    raise TypeError(f"`{name}` must be {wanted[name]}, not {type(value).__name__}")
            return function(*args, **kwargs)

        return checked

    return decorate


globals().update(_NUMBERS | _of_type(int, np.integer) | _of_type(float, np.floating))
# Libraries try these older names first, and every name can be imported.
Validator = Rel = sys.modules[__name__]
__all__ = [
    *_NUMBERS,
    "Rel",
    "Validator",
    "args_type_check",
    *(x for x in list(globals()) if x.partition("_")[0] == "check"),
]
