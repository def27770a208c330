"""MindSpore's several divisions, which differ on integers."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic
from ad_compiler.library.broadcasting import align
from ad_compiler.library.conversion import cast
from ad_compiler.library.promotion import result_dtype
from ad_compiler.ops.table import check_choice, operands, operation
from ad_compiler.primitives import elementwise as ew
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import apply


@operation("RealDiv")
def real_divide(input: Any, other: Any) -> Tensor:
    """A quotient of integers is an integer, rounded towards zero."""
    a, b = operands(input, other)
    dtype = result_dtype([a, b])
    if dtype.kind not in "iu":
        return a / b
    return apply(ew.integer_quotient, *align([cast(a, dtype), cast(b, dtype)]))


@operation("DivNoNan")
def divide_or_zero(input: Any, other: Any) -> Tensor:
    a, b = operands(input, other)
    return arithmetic.where(b == 0, 0, real_divide(a, b))


_ROUNDINGS = {
    None: arithmetic.divide,
    "floor": arithmetic.floor_divide,
    "trunc": lambda a, b: arithmetic.trunc(real_divide(a, b)),
}


@operation("[.]div [.]divide")
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    check_choice("rounding_mode", rounding_mode, _ROUNDINGS)
    return _ROUNDINGS[rounding_mode](*operands(input, other))
