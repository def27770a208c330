"""Which class defines a member, and whose code that is."""

from __future__ import annotations

import dataclasses
import inspect
import types
from typing import Any

from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.values import (
    UNBOUND,
)

_PACKAGE = __name__.partition(".")[0]
# The compiler knows what the functions and classes of these packages do.
FIXED_PACKAGES = frozenset(
    [_PACKAGE, "builtins", "collections", "copy", "dataclasses", "functools"]
) | {"itertools", "math", "numpy", "operator", "_operator", "scipy", "types", "typing"}

# Where there is no rule for a function of these, it is compiled from its source.
NUMERICAL_PACKAGES = frozenset(["numpy", "scipy"])
# These parts of `collections` are written in Python, and compiled like anybody's.
_PLAIN_COLLECTIONS = ("ChainMap", "UserDict", "UserList", "UserString")

# What classes inherit from these has no effects.
_TRUSTED = (FIXED_PACKAGES | {"abc", "enum"}) - NUMERICAL_PACKAGES
_CODE = (types.FunctionType, property)


def package_of(value: Any) -> str:
    name = (
        value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
    )
    owner = str(getattr(value, "__qualname__", "")) if name == "collections" else ""
    if name == "collections.abc" or owner.startswith(_PLAIN_COLLECTIONS):
        return "_collections_abc"
    return (name or type(value).__module__).partition(".")[0]


def class_member(cls: type, name: str, after: type | None = None) -> tuple[type | None, Any]:
    """The class that defines `name`, and the raw member."""
    cls = boxes.real_class(cls)
    order = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    for base in order:
        if name in (members := base.__dict__):
            return base, members[name]
    return None, UNBOUND


def is_generated(cls: type, name: str) -> bool:
    """Whether this method was written by `dataclass`, and so has no source."""
    definer, member = class_member(cls, name)
    code = (
        getattr(inspect.unwrap(member), "__code__", None)
        if dataclasses.is_dataclass(definer)
        else None
    )
    # Its file's name is lost when it is sent to another process by value.
    return code is not None and code.co_qualname.startswith("__create_fn__.")


def is_users_code(found: tuple[type | None, Any]) -> bool:
    """Whether getting or calling a member of a class runs Python code that may do anything."""
    cls, member = found
    code = member if isinstance(member, _CODE) else getattr(type(member), "__get__", None)
    return isinstance(code, _CODE) and package_of(cls) not in _TRUSTED


def sets_by_itself(member: Any) -> bool:
    return isinstance(getattr(type(member), "__set__", None), types.FunctionType)


def gets_first(member: Any) -> bool:
    """Whether a descriptor written in Python is asked before the instance's own attributes."""
    deletes = isinstance(getattr(type(member), "__delete__", None), types.FunctionType)
    return (sets_by_itself(member) or deletes) and hasattr(type(member), "__get__")


def is_overridden(value: Any, name: str) -> bool:
    """Whether the user wrote this method, and `dataclass` did not add it."""
    found = class_member(type(value), name)
    return is_users_code(found) and getattr(found[1], "__module__", None) != "dataclasses"


def is_foreign(value: Any, name: str) -> bool:
    """Whether `value` has a special method that is not compiled, but for those of `object`."""
    cls, member = class_member(type(value), name)
    is_native = isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType)
    is_trusted = package_of(cls) in _TRUSTED - {_PACKAGE}
    is_trusted |= package_of(cls) in NUMERICAL_PACKAGES and not isinstance(member, _CODE)
    return cls not in (None, object) and (is_native or is_trusted)
