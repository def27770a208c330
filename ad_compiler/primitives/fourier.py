"""Fourier, cosine and sine transforms, by SciPy's pocketfft.

The adjoint of a transform is its inverse, with the scaling on the other side.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import Type, complex_dtype, real_dtype
from ad_compiler.primitives.complexes import with_complex_rules
from ad_compiler.primitives.core import HostRoutine, Term
from ad_compiler.primitives.elementwise import where
from ad_compiler.primitives.reductions import expand
from ad_compiler.primitives.routines import arange, host_routine, like_last

OTHER_NORM = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def _transform(name: str, options: str, vjp: Any, infer: Any = like_last) -> HostRoutine:
    text = f"scipy.fft.{name}(a, {options})"
    noun = "signal" if name[0] == "i" else "spectrum"
    op = host_routine(name, text, cost=30, infer=infer, vjp=vjp, linear=True, noun=noun)
    with_complex_rules(op)
    return op


def _complex(name: str, axes: str) -> tuple[HostRoutine, HostRoutine]:
    def adjoint(position: int) -> Any:
        return lambda _, d, y, x, norm, **where: pair[position](d, norm=OTHER_NORM[norm], **where)

    options = f"{axes}={axes}, norm=norm"
    pair = _transform(name, options, adjoint(1)), _transform(f"i{name}", options, adjoint(0))
    return pair


fft, ifft = _complex("fft", "axis")
fftn, ifftn = _complex("fftn", "axes")


def _with_length(x: Type, axis: int, length: Extent, dtype: Any) -> Type:
    return Type(dtype, (*x.shape[:axis], length, *x.shape[axis + 1 :]))


def _weighted(half: Term, axis: int, n: Extent, weight: float) -> Term:
    """Times `weight` for each frequency that also stands for its negative."""
    k = arange(half, half.shape[axis])
    is_paired = (k > 0) & (2 * k < k.constant(n))
    weights = where(is_paired, half.constant(weight), 1)
    return half * expand(weights, tuple(range(1, half.rank - axis)))


def _rfft_vjp(_: int, d: Term, y: Term, x: Term, *, axis: int, norm: str) -> Term:
    n = x.shape[axis]
    return irfft(_weighted(d, axis, n, 0.5), n=n, axis=axis, norm=OTHER_NORM[norm])


def _irfft_vjp(_: int, d: Term, y: Term, x: Term, *, n: Extent, axis: int, norm: str) -> Term:
    return _weighted(rfft(d, axis=axis, norm=OTHER_NORM[norm]), axis, n, 2)


rfft: HostRoutine = _transform(
    "rfft",
    "axis=axis, norm=norm",
    _rfft_vjp,
    lambda x, axis, norm: _with_length(
        x, axis, sizes.floor_divide(x.shape[axis], 2) + 1, complex_dtype(x.dtype)
    ),
)
# Its operand has `n // 2 + 1` frequencies.
irfft: HostRoutine = _transform(
    "irfft",
    "n, axis=axis, norm=norm",
    _irfft_vjp,
    lambda x, n, axis, norm: _with_length(x, axis, n, real_dtype(x.dtype)),
)


def _orthogonal(name: str) -> HostRoutine:
    op: HostRoutine = _transform(
        name,
        "type, axis=axis, norm='ortho'",
        lambda _, d, y, x, type, axis: op(d, type=_INVERSE_TYPE[type], axis=axis),
    )
    return op


dct, dst = _orthogonal("dct"), _orthogonal("dst")
