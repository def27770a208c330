"""One name for a generic function's float32, float64 and int64 versions."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..compiler.functions import Builtin, Function, Linkage
from ..compiler.types import Ptr, Real, i64

_ON_INTEGERS = {Real: i64, Ptr[Real]: Ptr[i64]}


def numeric(python: Callable[..., Any], name: str = "", **bound: Any) -> Builtin:
    """Like `local`, but `Real` may be `i64` too. `bound` adds to the function's globals."""
    name = name or python.__name__
    scope = python.__globals__ | bound if bound else python.__globals__

    def version(symbol: str, substitutes: dict[Any, Any]) -> Function:
        twin = FunctionType(python.__code__, scope, symbol)
        twin.__annotations__ = {k: substitutes.get(t, t) for k, t in python.__annotations__.items()}
        return Function(twin, Linkage.LOCAL)

    return Builtin(name, version(name, {}).resolve, version(f"{name}_i64", _ON_INTEGERS).resolve)
