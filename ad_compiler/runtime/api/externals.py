"""`external`: plain Python that compiled code calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.effects.door import call_out, method_of
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.protocols import form
from ad_compiler.runtime.jit.compiled import name_of
from ad_compiler.runtime.objects.pickling import Wrapper


class external(Wrapper):
    """`fn`, which compiled code calls as plain Python, with copies of its arrays.

    `like(*args)` is compiled, and gives a value with the structure, the shapes and the dtypes of
    the result. Without it there is no result.
    """

    def __init__(self, fn: Callable[..., Any], like: Callable[..., Any] | None = None) -> None:
        _require_functions(fn, like)
        self._describe_as(fn)
        # Not by `setattr`, which would make every compiled function recheck its guards.
        vars(self).update(_function=fn, _like=like)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._function(*args, **kwargs)  # type: ignore[attr-defined]
        return None if self._like is None else result  # type: ignore[attr-defined]


def _require_functions(fn: Any, like: Any) -> None:
    if not callable(fn):
        raise TypeError(f"external takes a function, not {type(fn).__name__}")
    if not (like is None or callable(like)):
        raise TypeError(f"`like` is a function of the arguments, not {type(like).__name__}")


@form(external)
def _make(machine: Machine, fn: Any, like: Any = None) -> external:
    _require_functions(fn, like)
    made = machine.heap.fresh_object(object.__new__(external))
    store_attribute(machine, made, "_function", fn)
    store_attribute(machine, made, "_like", like)
    return made


@form(external.__call__)
def _call(machine: Machine, door: Any, /, *args: Any, **kwargs: Any) -> Any:
    if machine.heap.birth(door) == EXTERNAL:  # what its function holds is none of the compiler's
        name, function = name_of(door._function), method_of(door, "_function")
    else:
        name = name_of(function := get_attribute(machine, door, "_function"))
    like = get_attribute(machine, door, "_like")
    blank = None if like is None else machine.call(like, args, kwargs)
    return call_out(machine, name, function, args, kwargs, blank)
