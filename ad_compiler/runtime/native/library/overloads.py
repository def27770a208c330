"""One name for a generic function's float32, float64 and int64 versions."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..compiler.functions import Builtin, Function, Linkage
from ..compiler.types import Ptr, Real, i64

_ON_INTEGERS = {Real: i64, Ptr[Real]: Ptr[i64]}


def numeric(python: Callable[..., Any]) -> Builtin:
    """Like `local`, but `Real` may be `i64` too."""
    twin = FunctionType(python.__code__, python.__globals__, f"{python.__name__}_i64")
    twin.__annotations__ = {
        name: _ON_INTEGERS.get(annotation, annotation)
        for name, annotation in python.__annotations__.items()
    }
    versions = (Function(each, Linkage.LOCAL) for each in (python, twin))
    return Builtin(python.__name__, *(version.resolve for version in versions))
