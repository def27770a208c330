"""`numpy.fft` and `scipy.fft`, and convolution through them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT32, HALVES, complex_dtype
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.conversion import arange, as_integers, asarray, cast, copy, full
from ad_compiler.library.numpy.basics import (
    check,
    fewer,
    inexact,
    length,
    lying_along,
    more,
    promoted,
    replaced,
    span,
)
from ad_compiler.library.numpy.registry import constant_of, option, provides
from ad_compiler.library.shapes import axes_of, axis_of
from ad_compiler.primitives import fourier
from ad_compiler.primitives.fourier import OTHER_NORM
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import apply, extent_of, kind_of

_INVALID = "Invalid number of FFT data points ({}) specified."


def _operand(x: Any) -> Any:
    x = inexact(x)
    return cast(x, FLOAT32) if x.dtype in HALVES else x


def _norm(norm: Any) -> str:
    if (norm or "backward") not in OTHER_NORM:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return norm or "backward"


def _resized(x: Any, axis: int, n: Any) -> Any:
    """Cut short, or padded with zeros, to a length that must be positive."""
    check((x.shape[axis] if n is None else n) > 0, _INVALID, x.shape[axis] if n is None else n)
    if n is None or extent_of(n := length(n)) == x.extents[axis]:
        return x
    kept = fewer(n, x.shape[axis])
    if extent_of(kept) == extent_of(n):
        return span(x, axis, 0, n)
    zeros = full(replaced(x.shape, axis, n - kept), 0, x.dtype)
    return span(shapes.concatenate([span(x, axis, 0, kept), zeros], axis), axis, 0, n)


def _plan(x: Any, s: Any, axes: Any) -> list[tuple[int, Any]]:
    """Each axis, with the length that is asked for, if any."""
    lengths = None if s is None else as_integers(s)
    if axes is None:
        axes = range(x.ndim) if lengths is None else range(-len(lengths), 0)
    axes = axes_of(axes, x.ndim)
    if lengths is not None and len(lengths) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    pairs = zip(axes, lengths or [None] * len(axes), strict=True)
    return [(k, x.shape[k] if isinstance(n, int) and n == -1 else n) for k, n in pairs]


def _complex(x: Any, plan: Any, norm: str, is_inverse: bool) -> Any:
    if not plan:
        return x
    for axis, n in plan:
        x = _resized(x, axis, n)
    x, axes = cast(x, complex_dtype(x.dtype)), tuple(sorted(axis for axis, _ in plan))
    if len(axes) == 1:
        return apply(fourier.ifft if is_inverse else fourier.fft, x, axis=axes[0], norm=norm)
    return apply(fourier.ifftn if is_inverse else fourier.fftn, x, axes=axes, norm=norm)


def _from_real(x: Any, plan: Any, norm: str) -> Any:
    if x.dtype.kind == "c":
        raise TypeError("x must be a real sequence")
    *others, (axis, n) = plan
    half = apply(fourier.rfft, _resized(x, axis, n), axis=axis, norm=norm)
    return _complex(half, others, norm, is_inverse=False)


def _to_real(x: Any, plan: Any, norm: str) -> Any:
    *others, (axis, n) = plan
    n = 2 * (x.shape[axis] - 1) if n is None else n
    check(n > 0, _INVALID, n)
    x = cast(_complex(x, others, norm, is_inverse=True), complex_dtype(x.dtype))
    half = _resized(x, axis, (n := length(n)) // 2 + 1)
    return apply(fourier.irfft, half, n=extent_of(n), axis=axis, norm=norm)


_TRANSFORMS: dict[str, Callable[[Any, Any, str], Any]] = {
    "fft": functools.partial(_complex, is_inverse=False),
    "ifft": functools.partial(_complex, is_inverse=True),
    "rfft": _from_real,
    "irfft": _to_real,
    "hfft": lambda x, plan, norm: _to_real(arithmetic.conj(x), plan, OTHER_NORM[norm]),
    "ihfft": lambda x, plan, norm: arithmetic.conj(_from_real(x, plan, OTHER_NORM[norm])),
}


def transformed(name: str, x: Any, s: Any, axes: Any, norm: Any) -> Any:
    return _TRANSFORMS[name](x := _operand(x), _plan(x, s, axes), _norm(norm))


def _register_fourier(name: str, transform: Callable[[Any, Any, str], Any]) -> None:
    def along_one(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return transform(a := _operand(a), [(axis_of(axis, a.ndim), n)], _norm(norm))

    def along_two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return along_all(a, s, axes, norm)

    def along_all(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        return transformed(name, a, s, axes, norm)

    def scipy_one(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return along_one(x, n, axis, norm)

    def scipy_two(
        x: Any,
        s: Any = None,
        axes: Any = (-2, -1),
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return along_all(x, s, axes, norm)

    def scipy_all(
        x: Any,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return along_all(x, s, axes, norm)

    variants = {
        "": (along_one, scipy_one),
        "2": (along_two, scipy_two),
        "n": (along_all, scipy_all),
    }
    for suffix, (numpys, scipys) in variants.items():
        if not (suffix and "h" in name):
            provides(f"fft.{name}{suffix}", out=4)(numpys)
        provides(f"scipy.fft.{name}{suffix}")(scipys)


for _name, _transform in _TRANSFORMS.items():
    _register_fourier(_name, _transform)

# By transform and type: what its length is counted from, and at which ends of its input and of
# its output the usual definition has a factor of the root of two against the orthogonal one.
_TRIGONOMETRIC: dict[tuple[str, int], tuple[int, tuple[int, ...], tuple[int, ...]]] = {
    ("dct", 1): (-1, (0, -1), (0, -1)),
    ("dct", 2): (0, (), (0,)),
    ("dct", 3): (0, (0,), ()),
    ("dct", 4): (0, (), ()),
    ("dst", 1): (1, (), ()),
    ("dst", 2): (0, (), (-1,)),
    ("dst", 3): (0, (-1,), ()),
    ("dst", 4): (0, (), ()),
}


def _scaled_at(x: Any, axis: int, ends: tuple[int, ...], factor: float) -> Any:
    for end in ends:
        is_end = arange(x.shape[axis]) == (x.shape[axis] - 1 if end else 0)
        x = arithmetic.where(lying_along(is_end, axis, x.ndim), x * factor, x)
    return x


def _trigonometric(name: str, x: Any, type: Any, plan: Any, norm: Any, orthogonalize: Any) -> Any:
    kind, type, norm = name.removeprefix("i"), constant_of(type), _norm(norm)
    if type not in (1, 2, 3, 4):
        raise ValueError(f"invalid {kind.upper()} type")
    if name != kind:
        type, norm = {2: 3, 3: 2}.get(type, type), OTHER_NORM[norm]
    if x.dtype.kind == "c":
        option("orthogonalize", orthogonalize, None)  # which some releases ignore here
        parts = (part(x) for part in (arithmetic.real, arithmetic.imag))
        return arithmetic.from_parts(
            *(_trigonometric(kind, part, type, plan, norm, orthogonalize) for part in parts)
        )
    shift, before, after = _TRIGONOMETRIC[kind, type]
    if norm == "ortho" if orthogonalize is None else orthogonalize:
        before = after = ()
    for axis, n in plan:
        x = _scaled_at(_resized(x, axis, n), axis, before, math.sqrt(0.5))
        period = 2 * (x.shape[axis] + shift)
        check(period > 0, "zero-length FFT requested", error=RuntimeError)
        x = _scaled_at(
            apply(getattr(fourier, kind), x, type=type, axis=axis), axis, after, math.sqrt(2)
        )
        if norm != "ortho":
            x = x * cast(asarray(period) ** (0.5 if norm == "backward" else -0.5), x.dtype)
    return x


def _register_trigonometric(name: str) -> None:
    @provides(f"scipy.fft.{name}")
    def along_one(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        plan = [(axis_of(axis, (x := _operand(x)).ndim), n)]
        return _trigonometric(name, x, type, plan, norm, orthogonalize)

    @provides(f"scipy.fft.{name}n")
    def along_all(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        return _trigonometric(name, x := _operand(x), type, _plan(x, s, axes), norm, orthogonalize)


for _name in ("dct", "idct", "dst", "idst"):
    _register_trigonometric(_name)


def _shifter(is_inverse: bool) -> Callable[..., Any]:
    def shifted(x: Any, axes: Any = None) -> Any:
        x = asarray(x)
        for axis in axes_of(axes, x.ndim):
            n = x.shape[axis]
            cut = n // 2 if is_inverse else n - n // 2
            x = shapes.concatenate([span(x, axis, cut, n - cut), span(x, axis, 0, cut)], axis)
        return copy(x)

    return shifted


fftshift = provides("fft.fftshift scipy.fft.fftshift")(_shifter(is_inverse=False))
ifftshift = provides("fft.ifftshift scipy.fft.ifftshift")(_shifter(is_inverse=True))


def _per_bin(n: Any, d: Any) -> Any:
    period = length(n) * d
    if kind_of(period) is Kind.PYTHON:
        check(period != 0, "float division by zero", error=ZeroDivisionError)
    return 1.0 / period


@provides("fft.fftfreq scipy.fft.fftfreq")
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    k = arange(n)
    return arithmetic.where(2 * k < n, k, k - n) * _per_bin(n, d)


@provides("fft.rfftfreq scipy.fft.rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return arange(n // 2 + 1) * _per_bin(n, d)


def _quick_length(n: Any) -> Any:
    """At least `n`. For one that is not known yet, the next of a few with only small factors."""
    if isinstance(n, int):
        from scipy.fft import next_fast_len

        return next_fast_len(n, real=True)
    lengths = asarray(sorted(k << shift for k in (8, 9, 10, 12, 15) for shift in range(58)))
    return more(arithmetic.as_python(arithmetic.where(lengths >= n, lengths, 2**62).min()), n)


@provides("scipy.signal.fftconvolve scipy.signal.oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Any:
    a, b, mode = asarray(in1), asarray(in2), option("mode", mode, "full", "same", "valid")
    if a.ndim != b.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if not a.ndim:
        return a * b
    if (a.size == 0) | (b.size == 0):
        return asarray(np.array([]))
    a, b = promoted(_operand(a), _operand(b))
    axes, first = sorted(axes_of(axes, a.ndim)), a.shape
    axes = [k for k in axes if 1 not in (a.extents[k], b.extents[k])]
    pairs = [(a.shape[k], b.shape[k]) for k in axes]
    if mode == "valid":
        covers = is_covered = True
        for m, n in pairs:
            covers, is_covered = covers & (m >= n), is_covered & (m <= n)
        message = "For 'valid' mode, one must be at least as large as the other in every dimension"
        check(covers | is_covered, message)
    plan = [(k, _quick_length(m + n - 1)) for k, (m, n) in zip(axes, pairs, strict=True)]
    name = "fft" if a.dtype.kind == "c" or not plan else "rfft"
    left, right = (_TRANSFORMS[name](x, plan, "backward") for x in (a, b))
    result = _TRANSFORMS[f"i{name}"](left * right, plan, "backward")
    for k, (m, n) in zip(axes, pairs, strict=True):
        result = span(result, k, 0, m + n - 1)
    for k, whole in enumerate(result.shape):
        kept = first[k] if mode == "same" else whole
        if mode == "valid" and k in axes:
            kept = more(a.shape[k], b.shape[k]) - fewer(a.shape[k], b.shape[k]) + 1
        result = span(result, k, (whole - kept) // 2, kept)
    return copy(result)
