"""Running one of SciPy's own solvers from compiled code, and what comes back.

It takes exactly SciPy's steps, and raises and warns as SciPy does, whatever the options.
"""

from __future__ import annotations

import functools
import pkgutil
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.effects.door import call_out
from ad_compiler.frontend.state.forms import written_in_python
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.ir.types import category
from ad_compiler.library.barriers import marking
from ad_compiler.library.conversion import full
from ad_compiler.solvers.steering import frozen, intrinsic, refuse, unless

_waiting = threading.local()  # the arrays of a result, until compiled code has room for them


class Floats(int):
    """The rank of an array of float64, whose sizes are known only at run time."""


VECTOR, MATRIX = Floats(1), Floats(2)


def _unpacked(found: Mapping[str, Any], layout: Mapping[str, Any]) -> Any:
    numbers, has, _waiting.arrays = {}, {}, {}
    for key, like in layout.items():
        value = np.asarray(found.get(key))
        is_array = isinstance(like, Floats)
        has[key] = category(value.dtype) in "biuf" and (
            value.ndim == like if is_array else value.size == 1
        )
        if is_array:
            _waiting.arrays[key] = value.astype(float) if has[key] else np.zeros((0,) * like)
            numbers[key] = _waiting.arrays[key].shape
        else:
            numbers[key] = type(like)(value.item()) if has[key] else like
    return numbers, has


def _arrays() -> Any:
    return vars(_waiting).pop("arrays")


@intrinsic
def hosted(
    machine: Machine, name: str, solve: Any, layout: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """The fields of `solve(*args, **kwargs)`, as constants, and whether each was there.

    `solve` calls SciPy's function `name`, or is None for that function itself.
    `layout` has pairs of a field's name and of either a number of its type or a `Floats`.
    """
    layout = dict(layout)
    ranks = {key: like for key, like in layout.items() if isinstance(like, Floats)}
    heap = machine.heap

    def run(*given: Any, **named: Any) -> Any:
        return _unpacked((solve or pkgutil.resolve_name(name))(*given, **named), layout)

    with marking(False):  # so the door has no objection to a derivative, which gets nothing
        like = layout | {key: (0,) * rank for key, rank in ranks.items()}
        likes = heap.fresh(like), heap.fresh(dict.fromkeys(layout, False))
        found, has = call_out(machine, name, run, args, kwargs, likes)
        if ranks:
            blanks = heap.fresh({key: full(found[key], 0.0) for key in ranks})
            found = heap.fresh(found | call_out(machine, name, _arrays, like=blanks))
    return frozen(machine, found), has


class Result:
    """Stands for a result of SciPy's. It refuses what it cannot give faithfully."""

    _what: str
    _optional: dict[str, tuple[Any, Any]]  # fields that some methods lack, each with its flag

    @parsed
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # such as the hooks of `copy`, `pickle` and NumPy
            raise AttributeError(name)
        if name in self._optional:
            value, is_there = self._optional[name]
            if is_there:
                return value
        refuse(f"`{name}` of {self._what} cannot be compiled", "docs/solvers.md lists the fields.")

    @parsed
    def __getitem__(self, name: Any) -> Any:
        return getattr(self, str(name))

    @parsed
    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name)

    @parsed
    def _as_a_whole(self, *_: Any) -> Any:
        refuse(f"{self._what} cannot be compiled as a whole", "Use its numbers and arrays.")

    __contains__ = __iter__ = __len__ = __eq__ = __ne__ = _as_a_whole
    __add__ = __radd__ = _as_a_whole
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        fields = [f"{name}={x!r}" for name, x in vars(self).items() if not name.startswith("_")]
        return f"<{self._what}: {', '.join(fields)}>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __str__(self) -> str:
        return repr(self)


written_in_python(Result.__repr__, Result.__format__, Result.__str__)(Result._as_a_whole)


def _new_object(cls: type, machine: Machine, what: str, optional: Any = None, **fields: Any) -> Any:
    made: Any = machine.heap.fresh_object(object.__new__(cls))
    for name, value in {"_what": what, "_optional": optional or (), **fields}.items():
        store_attribute(machine, made, name, value)
    return made


result = intrinsic(functools.partial(_new_object, Result))


@parsed
def other_fields(found: Any, has: Any, solution: Any, *known: str) -> Any:
    """Those that depend on the way to the solution, and so have no derivative."""
    fields = {}
    for name in found:
        if name not in known:
            message = f"a gradient reaches a solver's `{name}`, which has no derivative\n"
            message += "Use `ops.stop_gradient` on it, or compute it from the solution."
            fields[name] = unless(False, found[name], (solution,), message), has[name]
    return fields
