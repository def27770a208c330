"""Scalar expressions in the words that kernels and the host driver share.

They are those of the CPU's pointer language: every integer is held as an int64, and a float16 as
a float32.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

from ad_compiler.codegen.kernels import scalars
from ad_compiler.codegen.kernels.nests import Compute, Element
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.origin import CompileError, Origin
from ad_compiler.ir.types import BOOL, FLOAT64, category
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
    "scaled": "select((absolute(b) == inf) & (absolute(a) < inf), zero, a * b)",
    "isnan": "a != a",
    "isinf": "absolute(a) == inf",
    "isfinite": "absolute(a) < inf",
    "signbit": "copysign(one, a) < zero",
}
_ON_BOOLEANS = {"add": "a | b", "multiply": "a & b", "maximum": "a | b", "minimum": "a & b"}
_TEMPLATES = {"i": _ON_INTEGERS, "u": _ON_INTEGERS, "f": _ON_FLOATS, "b": _ON_BOOLEANS}
_UNSUPPORTED = ("ndtri", "polygamma")


@functools.cache
def _respelled(op: ew.Elementwise, template: str) -> ew.Elementwise:
    twin = copy.copy(op)  # constructing one would register it in place of `op`
    object.__setattr__(twin, "native", template)
    return twin


class Lines(scalars.Lines):
    origin: Origin | None = None

    @contextlib.contextmanager
    def under(self, header: str) -> Iterator[None]:
        with super().under(header):
            length = len(self.text)
            yield
            if len(self.text) == length:
                self.add("pass")

    def index(self, element: Element) -> str:
        terms = [self.extent(element.offset)]
        for index, extent, stride in element.picks:
            at = self.atom(index)
            terms.append(
                f"select({at} < 0, {at} + {self.extent(extent)}, {at}) * ({self.extent(stride)})"
            )
        return " + ".join(terms)

    def scalar(self, scalar: Any) -> str:
        if isinstance(scalar, Const) and scalar.type.dtype == FLOAT64:
            return f"f64{super().scalar(scalar)}"
        return super().scalar(scalar)

    def _computed(self, compute: Compute) -> str:
        op, source = compute.op, compute.source
        if op.name in _UNSUPPORTED or op.name.startswith("scipy.special."):
            origin = compute.node.origin if compute.node else self.origin
            remedy = 'Call it outside the compiled function, or compile that with device="cpu".'
            raise CompileError(f"`{op.name}` has no CUDA kernel", remedy, origin)
        if template := _TEMPLATES[category(source)].get(op.name):
            return super()._computed(compute._replace(op=_respelled(op, template)))
        text = super()._computed(compute)
        return f"boolean({text})" if compute.dtype == source == BOOL else text
