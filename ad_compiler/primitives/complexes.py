"""Complex numbers: their own primitives, and which of the others take them.

The cotangent of `z = x + iy` is `dL/dx + i dL/dy`. Reverse mode gets that from the real rule of a
holomorphic primitive by giving it the conjugates of the primal values.

Back ends know no complex dtype. They hold a *pair*: a last axis of two reals, which is NumPy's
layout. `transforms/pairs` makes that change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Node, Op, type_of
from ad_compiler.ir.types import Type, complex_dtype, real_dtype
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import masking, memory, reductions, routines, views
from ad_compiler.primitives.core import HostRoutine, Primitive, Role, Routine, Term
from ad_compiler.primitives.elementwise import define
from ad_compiler.primitives.routines import Tangents, helper

# The primitives that take complex operands: whether reverse mode conjugates for their rule.
CONJUGATES: dict[Op, bool] = {}
# What a back end calls in place of a primitive that `transforms/pairs` has no formula for.
ON_PAIRS: dict[Op, HostRoutine] = {}


def as_pairs(x: Any) -> Any:
    """A view of a complex array."""
    x = np.asarray(x)
    return x[..., None].view(x.real.dtype)


def as_complex(values: Sequence[Any], pairs: Sequence[bool]) -> list[Any]:
    """Views of the contiguous arrays that `pairs` marks, and the other values as they are."""
    found = list(values)
    for k in (k for k, is_pair in enumerate(pairs[: len(found)]) if is_pair):
        found[k] = found[k].view(complex_dtype(found[k].dtype))[..., 0][()]
    return found


def paired(x: Type) -> Type:
    return Type(real_dtype(x.dtype), (*x.shape, 2), x.storage) if x.is_complex else x


def _on_pairs(op: Any) -> HostRoutine:
    """`pairs` marks the complex operands, and last the result."""

    def infer(*types: Type, pairs: Sequence[bool], **attrs: Any) -> Type:
        own = (
            Type(complex_dtype(t.dtype), t.shape[:-1]) if is_pair else t
            for t, is_pair in zip(types, pairs, strict=False)
        )
        return paired(op.infer(*own, **attrs))

    def evaluate(*arrays: Any, pairs: Sequence[bool], **attrs: Any) -> Any:
        result = np.asarray(op.evaluate(*as_complex(arrays, pairs), **attrs))
        is_real = result.dtype.kind != "c"
        return as_pairs(result + 0j if is_real else result) if pairs[-1] else result

    return HostRoutine(
        f"{op.name}_on_pairs",
        infer=infer,
        evaluate=evaluate,
        python="",
        native="on_host",
        extents=lambda *_, **attrs: tuple(x for x in attrs.values() if isinstance(x, sizes.Size)),
        failure=op.failure if isinstance(op, Routine) else None,
        cost=op.cost,
    )


def holomorphic(*ops: Primitive) -> None:
    """Let primitives take complex numbers. Each must be real wherever its operands are."""
    with_complex_rules(*ops)
    CONJUGATES.update(dict.fromkeys(ops, True))


def with_complex_rules(*ops: Primitive) -> None:
    """Let primitives take complex numbers, if their rules need no conjugates or take their own."""
    CONJUGATES.update(dict.fromkeys(ops, False))
    ON_PAIRS.update((op, _on_pairs(op)) for op in ops if op.role is Role.PURE)


def _like_real(z: Type) -> Type:
    return z._replace(dtype=real_dtype(z.dtype))


def _widened(d: Term, like: Term) -> Term:
    """A real cotangent as a complex one, whose zeros still win if they did."""
    return type(d)(d.builder, d.astype(like.dtype).operand)


real: Primitive = Primitive(
    "real",
    infer=_like_real,
    evaluate=lambda z: z.real,
    role=Role.VIEW,
    vjp=lambda _, d, y, z: d.astype(z.dtype),
    linear=True,
    cost=0,
)
imag: Primitive = Primitive(
    "imag",
    infer=_like_real,
    evaluate=lambda z: z.imag,
    role=Role.VIEW,
    vjp=lambda _, d, y, z: complex_of(0, d),
    linear=True,
    cost=0,
)


@helper
def from_parts(real: Any, imag: Any) -> Any:
    """`real + 1j * imag`, but exact for infinities and signed zeros."""
    z = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, np.complex64))
    z.real, z.imag = real, imag
    return z[()]


def _parts_jvp(tangents: Tangents, y: Term, a: Term, b: Term) -> Term:
    return complex_of(*(t or a.constant(0) for t in tangents))


complex_of: Primitive = Primitive(
    "complex_of",
    infer=lambda a, b: Type(complex_dtype(a.dtype), ew.broadcast_shapes(a.shape, b.shape)),
    evaluate=from_parts,
    vjp=lambda k, d, y, *parts: (real, imag)[k](d).sum_to(parts[k].shape),
    jvp=_parts_jvp,
    noun="z",
)
conj: ew.Elementwise = define("conj", "np.conj(a)", "", lambda d, y, a: conj(d))


def conjugate(x: Term) -> Term:
    return conj(x) if x.is_complex else x


def hermitian(x: Term) -> Term:
    """The conjugate transpose of each matrix."""
    return reductions.swap_last(conjugate(x))


def real_part(x: Term) -> Term:
    """With the dtype of `x`."""
    return real(x).astype(x.dtype) if x.is_complex else x


def magnitude(x: Term) -> Term:
    return modulus(x) if x.is_complex else ew.absolute(x)


def _along(z: Term, t: Term) -> Term:
    return real(z) * real(t) + imag(z) * imag(t)


# As for a real number, the derivative at zero is zero.
modulus: Primitive = Primitive(
    "modulus",
    infer=_like_real,
    evaluate=np.abs,
    vjp=lambda _, d, y, z: _widened(d, z) * ew.over(z, y.astype(z.dtype)),
    jvp=lambda tangents, y, z: _along(ew.over(z, y.astype(z.dtype)), tangents[0]),
    cost=20,
    noun="magnitude",
)
squared_modulus: Primitive = Primitive(
    "squared_modulus",
    infer=_like_real,
    evaluate=lambda z: z.real**2 + z.imag**2,
    vjp=lambda _, d, y, z: _widened(2 * d, z) * z,
    jvp=lambda tangents, y, z: 2 * _along(z, tangents[0]),
    cost=3,
    noun="power",
)

# On a branch cut these tell the sides apart by the sign of a zero.
WITH_CUTS = (ew.sqrt, ew.power, ew.log, ew.log2, ew.log10, ew.log1p)
WITH_CUTS += (ew.arcsin, ew.arccos, ew.arctan, ew.arcsinh, ew.arccosh, ew.arctanh)  # type: ignore[assignment]


def has_cut(node: Node) -> bool:
    if node.op not in WITH_CUTS or not type_of(node.operands[0]).is_complex:
        return False
    exponent = getattr(node.operands[-1], "value", 0.5) if node.op is ew.power else 0.5
    return bool(exponent.imag) or not exponent.real.is_integer()


holomorphic(*WITH_CUTS, ew.multiply, ew.divide, ew.square, ew.times, ew.over, masking.scaled)
holomorphic(ew.exp, ew.exp2, ew.expm1, ew.sin, ew.cos, ew.tan, ew.sinh, ew.cosh, ew.tanh)
holomorphic(ew.tanh_slope, ew.rounded_tanh, reductions.matmul, reductions.prod)
holomorphic(routines.cumprod, routines.recurrence)
with_complex_rules(real, imag, complex_of, conj, modulus, squared_modulus, ew.cast, reductions.sum)
with_complex_rules(ew.add, ew.subtract, ew.negative, ew.where, ew.stop_gradient, ew.alias)
with_complex_rules(ew.equal, ew.not_equal, ew.isnan, ew.isinf, ew.isfinite, masking.is_present)
with_complex_rules(views.index, views.transpose, views.reshape, views.broadcast, views.unbroadcast)
with_complex_rules(views.unfold, views.fold, views.concatenate, views.stack)
with_complex_rules(memory.gather, memory.copy, memory.write, memory.accumulate)
with_complex_rules(routines.cumsum, routines.delay)
