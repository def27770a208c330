"""Computing a composite in float32 where float16 would round too often."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import accumulator_dtype, is_inexact, real_dtype
from ad_compiler.library.conversion import cast
from ad_compiler.library.promotion import default_float, float_dtype
from ad_compiler.tracer.array import Array


def widen(x: Array) -> Any:
    """`x` as floats of at least 32 bits."""
    return cast(x, accumulator_dtype(x.dtype) if is_inexact(x.dtype) else default_float(x.kind))


def rounded_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Widen the first argument, and round the result to the dtype that it had."""

    @functools.wraps(function)
    def wrapper(x: Array, *args: Any, **kwargs: Any) -> Any:
        result, dtype = function(widen(x), *args, **kwargs), float_dtype(x.dtype, x.kind)
        return cast(result, dtype if result.dtype.kind == "c" else real_dtype(dtype))

    return wrapper
