"""Numbers of users' subclasses of `float` and `int`.

One from outside is a constant. One that compiled code makes is a `Box`, which is no number to the
compiler's own code, so nothing can use it without asking its class.
"""

from __future__ import annotations

import enum
import functools
import types
from typing import Any

from ad_compiler.frontend.state.values import Model, is_special_number, python_type, store_in_dict

# The key of the plain number among the attributes of a box.
NUMBER = "$number"

COMPARISONS = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_OF_FLOATS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
ARITHMETIC = (*_OF_FLOATS, *_BITWISE)
_HOOKS = ("array", "array_function", "array_priority", "array_ufunc")
# Where a class has one of these, functions of `math` and NumPy may not take its number as it is.
CONVERSIONS = ("bool", "ceil", "complex", "float", "floor", "index", "int", "trunc", *_HOOKS)
_OPERATORS = [side + stem for stem in (*ARITHMETIC, "divmod") for side in ("", "r")]
_OPERATORS += [*COMPARISONS, "abs", "invert", "neg", "pos", "round"]


class Box(Model):
    """Stands in for such a number. Its methods are those of the class that it stands for."""

    @staticmethod
    @functools.cache
    def standing_for(real: type) -> type[Box]:
        return type(real.__name__, (Box,), {"stands_for": real, "__module__": __name__})

    @classmethod
    def has(cls, name: str) -> bool:
        members = (vars(base)[name] for base in cls.stands_for.__mro__ if name in vars(base))
        return callable(next(members, None))


class Parent(super):
    """`super()` for a box, which Python's own would not take for an instance."""

    __self__: Any = None


def parent_of(cls: type, instance: Any) -> Any:
    if not isinstance(instance, Box):
        return super(cls, instance)
    proxy = Parent(cls, instance.stands_for)
    proxy.__self__ = instance
    return proxy


def real_class(cls: type) -> type:
    return cls.stands_for if Box in cls.__mro__ else cls  # type: ignore[attr-defined]


def base_of(cls: type) -> Any:
    """The class in C that makes the instances of `cls`."""
    natives = (
        x for x in cls.__mro__ if isinstance(vars(x).get("__new__"), types.BuiltinMethodType)
    )
    return next(natives)


def is_subclassed(value: Any) -> bool:
    """Whether it is a box, or a constant that might have been made as one."""
    is_constant = is_special_number(value) and not isinstance(value, enum.Enum)
    return isinstance(value, Box) or (is_constant and base_of(type(value)) in (float, int))


def overrides(value: Any, stems: Any = (*_OPERATORS, *CONVERSIONS)) -> bool:
    """Whether it is such a number, and has one of these special methods in a way of its own."""
    if not is_subclassed(value):
        return False
    order = python_type(value).__mro__
    base = base_of(order[0])
    definers = (next((x for x in order if f"__{stem}__" in vars(x)), base) for stem in stems)
    return any(definer is not base for definer in definers)


def rebuilt(cls: type, fields: dict[str, Any]) -> Any:
    """The real number that a box with these attributes stands for."""
    number = base_of(cls).__new__(cls, fields[NUMBER])
    for name in [name for name in fields if name != NUMBER]:
        store_in_dict(number, name, fields[name])
    return number
