"""Functions of numbers that are written in C or Cython, and of which nothing is known.

To learn the type of a result would take a call that plain Python does not make. So it is taken to
be a float, and the one call that the program makes shows whether it is.
"""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import folding
from ad_compiler.frontend.effects.door import call_out
from ad_compiler.frontend.state.values import NUMBERS, is_special_number
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.promotion import dtype_of
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

_WRAP = "Call it outside and pass the result in, or call it as plain Python with `ad.external`."
_NO_GRADIENT = (
    "a gradient reaches `{}`, which cannot be compiled, since it is not written in Python\n"
    "Wrap it in `ad.external`, and give that a gradient with `ad.custom_vjp` or `ad.custom_jvp`."
)


def _home(callee: Any) -> types.ModuleType | None:
    """The module of a compiled function that belongs to no object."""
    is_cython = type(callee).__name__ == "cython_function_or_method"
    if not (is_cython or (inspect.isbuiltin(callee) and inspect.ismodule(callee.__self__))):
        return None
    module = sys.modules.get(getattr(callee, "__module__", None) or "")
    return module if getattr(module, callee.__name__, None) is callee else None


def number_kind(value: Any) -> str:
    """Of the dtype of a plain number."""
    if isinstance(value, Staged):
        return value.dtype.kind if value.kind <= Kind.SCALAR else "O"
    is_plain = isinstance(value, NUMBERS) and not is_special_number(value)
    return dtype_of(value).kind if is_plain else "O"


def applies(machine: Machine, callee: Any, values: Sequence[Any]) -> bool:
    """It is given real numbers alone, a float among them, and can have missed no change."""
    if _home(callee) is None or folding.is_pure(callee) or machine.heap.initial:
        return False
    kinds = set(map(number_kind, values))
    return "f" in kinds and kinds <= set("biuf")


def call(machine: Machine, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, origin, namespace = folding.spelling(callee), machine.builder.origin, vars(_home(callee))

    def checked(*args: Any, **kwargs: Any) -> float:
        before = dict(namespace)
        result = callee(*args, **kwargs)
        if any(namespace.get(key) is not value for key, value in before.items()):
            cause = f"`{name}` cannot be compiled, and changes a variable of its module"
            raise CompileError(cause, _WRAP, origin)
        if type(result) is not float:
            cause = f"`{name}` cannot be compiled, and gives a {type(result).__name__} for a float"
            raise CompileError(cause, _WRAP, origin)
        return result

    return call_out(machine, name, checked, args, kwargs, like=0.0, no_gradient=_NO_GRADIENT)
