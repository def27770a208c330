"""Classes that are not provided. They can be named, tested for and made, but not used."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any, NoReturn, Self

import numpy as np

from ad_compiler.compat.aliases import BASES
from ad_compiler.compat.askers import is_spelled
from ad_compiler.frontend.state.protocols import form
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import bfloat16

_LOWER_CASE_CLASSES = {"profile", "schedule", "tensorboard_trace_handler", "saved_tensors_hooks"}
# MindSpore's dtypes are instances of these classes. Each has the kinds of NumPy's that it covers.
_DTYPE_CLASSES = {"Bool": "b", "Int": "i", "UInt": "u", "Float": "f", "Complex": "c"}
_DTYPE_CLASSES |= {"BFloat": "B", "Number": "biufcB"}


def lacking(path: str) -> str:
    return f"ad_compiler does not provide {path}"


def is_class(path: str) -> bool:
    name = path.rpartition(".")[2]
    return name.lstrip("_")[:1].isupper() or name in _LOWER_CASE_CLASSES


def _offered_below(path: str) -> tuple[type, ...]:
    """The classes here that derive from this one in MindSpore."""
    family, name = path.split(".")[1], path.rpartition(".")[2]
    home, *names = BASES.get((family, name), "builtins").split()
    return tuple(getattr(importlib.import_module(home), each) for each in names)


class _AbsentType(type):
    _path: str

    def __getattr__(cls, name: str) -> Any:
        """Its members are absent too. So are those of an enumeration, however they are reached."""
        path = f"{cls._path}.{name}"
        if name.endswith("__") or not (name[0].isupper() or is_spelled(sys._getframe(1))):
            raise AttributeError(lacking(path))
        return absent_class(path) if is_class(path) else functools.partial(_refuse, path)

    def __bool__(cls) -> bool:
        """A capitalised name may be a constant, and then no answer would be right."""
        return not cls.__name__.isupper() or _refuse(cls._path)

    def __iter__(cls) -> NoReturn:
        _refuse(cls._path)

    def __subclasscheck__(cls, other: type) -> bool:
        if issubclass(other, np.dtype) and other is not np.dtype:
            kind = "B" if other is type(bfloat16) else np.dtype(other.type).kind
            return kind in _DTYPE_CLASSES.get(cls.__name__, "")
        below = _offered_below(cls._path) if "_path" in vars(cls) else ()
        return super().__subclasscheck__(other) or issubclass(other, below)

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(value))


def _refuse(path: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(lacking(path))


class _Absent(metaclass=_AbsentType):
    """Programs make operators, layers and profilers up front, also for paths never taken."""

    _path = "mindspore"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # A subclass would run without whatever it inherits. An operator has nothing to leave.
        if "_path" not in vars(cls) and not cls._path.startswith("mindspore.ops."):
            _refuse(cls._path)
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(type(self)._path)

    __enter__ = __exit__ = __iter__ = __getitem__ = __call__

    def add_prim_attr(self, *hints: Any, **named: Any) -> Self:
        return self

    init_prim_io_names = recompute = set_device = shard = add_prim_attr

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(lacking(type(self)._path))


class _AbsentCell(_Absent, Cell):  # type: ignore[misc]
    """It may sit in a container, and be set up with the rest of a model."""

    construct = _Absent.__call__


@form(_Absent.__call__)
def _call(machine: Any, absent: Any, /, *args: Any, **kwargs: Any) -> Any:
    return absent()


@functools.cache
def absent_class(path: str) -> Any:
    home, _, name = path.rpartition(".")
    base = _AbsentCell if ".nn." in path else _Absent
    cls = _AbsentType(name, (base,), {"_path": path, "__module__": home})
    form(cls)(lambda machine, *args, **kwargs: cls())
    return cls
