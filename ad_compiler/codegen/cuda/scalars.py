"""Scalar expressions in the words that kernels and the host driver share.

They are those of the CPU's pointer language: every integer is held as an int64, and a float16 as
a float32.
"""

from __future__ import annotations

import copy
import functools
from typing import Any

from ad_compiler.codegen.kernels import scalars
from ad_compiler.codegen.kernels.nests import Compute
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.origin import CompileError, Origin
from ad_compiler.ir.types import BOOL, FLOAT64
from ad_compiler.primitives import elementwise as ew

# numba assumes that `+` and `*` on integers never overflow, and a hash needs them to wrap.
_ON_INTEGERS = {
    "add": "wrapping_add(a, b)",
    "subtract": "wrapping_sub(a, b)",
    "multiply": "wrapping_mul(a, b)",
    "square": "wrapping_mul(a, a)",
    "negative": "wrapping_sub(0, a)",
    "times": "wrapping_mul(a, b)",
    "absolute": "select(a < 0, wrapping_sub(0, a), a)",
    "sign": "select(a > 0, 1, select(a < 0, -1, 0))",
    "left_shift": "select((b & -64) == 0, shift(a, b & 63), 0)",
    "right_shift": "a >> select((b & -64) == 0, b, 63)",
}
_WRAPS = "(fmod(a, b) != zero) & ((fmod(a, b) < zero) != (b < zero))"
_ON_FLOATS = {
    "remainder": (
        f"select(fmod(a, b) == zero, copysign(zero, b), fmod(a, b) + select({_WRAPS}, b, zero))"
    ),
    "floor_divide": (
        "select(b == zero, a / b, "
        f"copysign(rint((a - fmod(a, b)) / b - select({_WRAPS}, one, zero)), a / b))"
    ),
    "tanh_slope": "one / cosh(a) / cosh(a)",
    "isnan": "a != a",
    "isinf": "absolute(a) == inf",
    "isfinite": "absolute(a) < inf",
    "signbit": "copysign(one, a) < zero",
}
_ON_BOOLEANS = {"add": "a | b", "multiply": "a & b", "maximum": "a | b", "minimum": "a & b"}
_TEMPLATES = {"i": _ON_INTEGERS, "u": _ON_INTEGERS, "f": _ON_FLOATS, "b": _ON_BOOLEANS}
_USERS_NAMES = {
    "lu_factor": "the factorisation behind `solve`, `inv` and `det`",
    "svdvals": "`svd`",
}
_UNSUPPORTED = ("ndtri", "polygamma")


def refusal(name: str, origin: Origin | None) -> CompileError:
    return CompileError(
        f"{_USERS_NAMES.get(name, f'`{name}`')} has no CUDA kernel",
        'Call it outside the compiled function, or compile that with device="cpu".',
        origin,
    )


@functools.cache
def _respelled(op: ew.Elementwise, template: str) -> ew.Elementwise:
    twin = copy.copy(op)  # constructing one would register it in place of `op`
    object.__setattr__(twin, "native", template)
    return twin


class Lines(scalars.Lines):
    origin: Origin | None = None

    def scalar(self, scalar: Any) -> str:
        if isinstance(scalar, Const) and scalar.type.dtype == FLOAT64:
            return f"f64{super().scalar(scalar)}"
        return super().scalar(scalar)

    def _computed(self, compute: Compute) -> str:
        op, source = compute.op, compute.source
        if op.name in _UNSUPPORTED:
            raise refusal(op.name, self.origin)
        if template := _TEMPLATES[source.kind].get(op.name):
            return super()._computed(compute._replace(op=_respelled(op, template)))
        text = super()._computed(compute)
        return f"boolean({text})" if compute.dtype == source == BOOL else text
