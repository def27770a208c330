"""Filters of `scipy.signal`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import COMPLEX128
from ad_compiler.library import reductions, shapes
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import arange, asarray, cast, copy, full, stop_gradient
from ad_compiler.library.numpy.basics import check, estimate, inexact, more, pick, weak, with_rank
from ad_compiler.library.numpy.joining import pad
from ad_compiler.library.numpy.registry import constant_of, option, provides, refuse, take_complex
from ad_compiler.library.scipy.stencils import correlated
from ad_compiler.primitives.filters import section_roots
from ad_compiler.tracer.array import parsed
from ad_compiler.tracer.staging import apply, extent_of

_MODES = ("full", "same", "valid")
# From about this many weights on, transforms are quicker than sums.
_FEWEST_BY_FFT = 200
_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


@parsed
def _filter_dtype(*arrays: Any) -> Any:
    dtype = np.result_type(*[np.asarray(each) for each in arrays if each is not None])
    if dtype.char not in "fdFD":
        raise NotImplementedError("a filter needs an input of float32 or float64")
    return dtype


@parsed
def _recursion(b: Any, a: Any, x: Any, state: Any) -> tuple[Any, Any]:
    """The transposed direct form II, along first axes. `a[0]` is taken to be one."""
    shape = (len(b) - 1,) + (1,) * (x.ndim - 1)
    forward, back = b[1:].reshape(shape), a[1:].reshape(shape)
    y, nothing = np.empty(x.shape, x.dtype), np.zeros((1, *x.shape[1:]), x.dtype)
    for t in range(len(x)):
        sample = x[t]
        y[t] = output = state[0] + b[0] * sample
        state = np.concatenate([state[1:], nothing]) + forward * sample - back * output
    return y, state


@provides("scipy.signal.lfilter")
@parsed
def lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.asarray(x)
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size):
        raise ValueError("the coefficients `b` and `a` must be vectors, and not empty")
    dtype, order = _filter_dtype(b, a, x, zi), max(len(a), len(b)) - 1
    b, a, x = b.astype(dtype), a.astype(dtype), np.moveaxis(x, axis, 0).astype(dtype)
    if zi is None:
        state = np.zeros((order, *x.shape[1:]), dtype)
    else:
        if np.ndim(zi) != x.ndim or np.shape(zi)[axis] != order:
            raise ValueError(
                "`zi` must have the shape of `x`, with the filter's order along `axis`"
            )
        state = np.broadcast_to(np.moveaxis(zi, axis, 0), (order, *x.shape[1:])).astype(dtype)
    if len(a) == 1:
        others = [(0, 0)] * (x.ndim - 1)
        weights = (b / a[0])[::-1].reshape((len(b),) + (1,) * len(others))
        whole = correlated(np.pad(x, [(order, order), *others]), weights)
        whole = whole + np.pad(state, [(0, len(x)), *others])
        y, state = whole[: len(x)], whole[len(x) :]
    else:
        check(a[0] != 0, "the first coefficient of `a` must not be zero")
        b, a = np.pad(b / a[0], (0, order + 1 - len(b))), np.pad(a / a[0], (0, order + 1 - len(a)))
        y, state = _recursion(b, a, x, state)
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(state, 0, axis))


@provides("scipy.signal.lfilter_zi")
@parsed
def lfilter_zi(b: Any, a: Any) -> Any:
    """At rest under an input of one, each state is the sum of the terms that feed it."""
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    if b.ndim != 1 or a.ndim != 1 or max(len(a), len(b)) < 2:
        raise ValueError("`b` and `a` must be vectors, of a filter that has a state")
    if a[0] == 0:
        refuse("`lfilter_zi` with a leading zero in `a`", "Leave that coefficient out.")
    n = max(len(a), len(b))
    b, a = np.pad(b / a[0], (0, n - len(b))), np.pad(a / a[0], (0, n - len(a)))
    check(np.sum(a) != 0, "Singular matrix", error=np.linalg.LinAlgError)
    return np.cumsum((b - np.sum(b) / np.sum(a) * a)[:0:-1])[::-1].copy()


def _with_roots(roots: Any) -> Any:
    """The real polynomial that has them. A dtype that depends on the data would double the code."""
    if (roots := with_rank(inexact(roots), 1)).ndim > 1:
        refuse("`zpk2tf` of several sets of zeros")
    coefficients = full(1, 1, roots.dtype)
    for root in roots:
        coefficients = pad(coefficients, (0, 1)) - root * pad(coefficients, (1, 0))
    if roots.dtype.kind == "c":
        sizes = [reductions.max(abs(part)) for part in (coefficients.imag, coefficients.real)]
        is_complex = sizes[0] > 1000 * np.finfo(roots.dtype).eps * sizes[1]
        cause = "`zpk2tf` cannot be compiled for roots that are not in conjugate pairs"
        check(~is_complex, cause, error=CompileError)
    return copy(coefficients.real)


@provides("scipy.signal.zpk2tf")
def zpk2tf(z: Any, p: Any, k: Any) -> Any:
    return weak(k) * _with_roots(z), _with_roots(p)


@provides("scipy.signal.zpk2sos")
def zpk2sos(z: Any, p: Any, k: Any, pairing: Any = None, *, analog: Any = False) -> Any:
    pairing = option("pairing", pairing, None, "nearest", "keep_odd") or "nearest"
    option("analog", analog, False)
    z, p = (cast(asarray(each), COMPLEX128) for each in (z, p))
    count = more((more(z.size, p.size) + 1) // 2, 1)
    places = apply(
        section_roots, *map(stop_gradient, (z, p)), pairing=pairing, count=extent_of(count)
    )
    columns: list[Any] = []
    for roots, numbers in zip((z, p), places, strict=True):
        pairs = pick(pad(roots, (0, 2 * count - roots.size)), numbers)
        first, second = pairs[:, 0], pairs[:, 1]
        columns += full(count, 1.0), 0 - (first + second).real, (first * second).real
    check(asarray(k).imag == 0, "k must be real")
    gains = where(arange(count) == 0, asarray(k).real, 1.0)
    return shapes.stack([gains * each for each in columns[:3]] + columns[3:], 1)


@provides("scipy.signal.sosfilt")
@parsed
def sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sos = np.atleast_2d(sos)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    check(np.all(sos[:, 3] == 1), "sos[:, 3] should be all ones")
    dtype, axis = _filter_dtype(sos, x, zi), constant_of(axis)
    sos, y = sos.astype(dtype), np.moveaxis(x, axis, 0).astype(dtype)
    shape, place = (len(sos), 2, *y.shape[1:]), axis % y.ndim + 1
    first = np.zeros(shape, dtype) if zi is None else np.moveaxis(zi, place, 1).astype(dtype)
    if first.shape != shape:
        raise ValueError("`zi` must have a state for each section, with 2 along `axis`")
    last = np.empty(shape, dtype)
    for k in range(len(sos)):
        y, last[k] = _recursion(sos[k, :3], sos[k, 3:], y, first[k].copy())
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(last, 1, place))


@provides("scipy.signal.sosfiltfilt")
@parsed
def sosfiltfilt(sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos, x = np.atleast_2d(sos), np.moveaxis(x, axis, 0)
    unused = min(np.sum(sos[:, 2] == 0), np.sum(sos[:, 5] == 0))
    edge = 3 * (2 * len(sos) + 1 - int(unused)) if padlen is None else max(padlen, 0)
    edge = edge if option("padtype", padtype, "odd", "even", "constant", None) else 0
    check(len(x) > edge, "the length of `x` must be greater than padlen, which is {}", edge)
    before, after = x[1 : edge + 1][::-1], x[len(x) - 1 - edge : -1][::-1]
    if padtype == "odd":
        before, after = 2 * x[0] - before, 2 * x[-1] - after
    elif padtype == "constant":
        before, after = np.broadcast_to(x[0], before.shape), np.broadcast_to(x[-1], after.shape)
    y = np.concatenate([before, x, after])
    at_rest = scipy.signal.sosfilt_zi(sos).reshape((len(sos), 2) + (1,) * (x.ndim - 1))
    y = sosfilt(sos, y, 0, at_rest * y[0])[0][::-1]
    y = sosfilt(sos, y, 0, at_rest * y[0])[0][::-1]
    return np.moveaxis(y[edge : edge + len(x)], 0, axis)


@parsed
def _is_first_larger(x: Any, weights: Any) -> Any:
    pairs = list(zip(x.shape, weights.shape, strict=True))
    if all([n >= m for n, m in pairs]):  # noqa: C419
        return True
    if not all([n <= m for n, m in pairs]):  # noqa: C419
        raise ValueError(
            "for 'valid' mode, one must be at least as large as the other in every dimension"
        )
    return False


@parsed
def _slid(x: Any, weights: Any, mode: Any, lean: int, padding: Any, fill: Any) -> Any:
    """The correlation. With an even length, "same" pads `lean` fewer before than `length / 2`."""
    x, weights = np.asarray(x), np.asarray(weights)
    dtype = np.result_type(x, weights)
    x, weights = x.astype(dtype), weights.astype(dtype)
    check(x.size * weights.size > 0, "the arrays cannot be empty")
    if mode == "valid":
        if _is_first_larger(x, weights):
            return correlated(x, weights)
        return np.flip(correlated(weights, x))
    if mode == "full" and padding == "constant" and fill is None and _is_shorter(x, weights):
        return np.flip(_slid(weights, x, mode, lean, padding, fill))
    before = [m - 1 if mode == "full" else (m - lean) // 2 for m in weights.shape]
    widths = [
        (k, k if mode == "full" else m - 1 - k) for k, m in zip(before, weights.shape, strict=True)
    ]
    return correlated(np.pad(x, widths, padding, constant_values=fill), weights)


def _is_shorter(x: Any, weights: Any) -> bool:
    return estimate(x.size) < estimate(weights.size)


def _prefers_fft(x: Any, weights: Any, method: Any) -> bool:
    is_long = min(estimate(x.size), estimate(weights.size)) >= _FEWEST_BY_FFT
    is_inexact = np.result_type(x.dtype, weights.dtype).char in "fdFD"
    method = option("method", method, "auto", "direct", "fft")
    return is_inexact and (method == "fft" or (method == "auto" and is_long))


@provides("scipy.signal.convolve")
@parsed
def convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    x, weights, mode = np.asarray(in1), np.asarray(in2), option("mode", mode, *_MODES)
    if x.ndim != weights.ndim:
        raise ValueError("the two inputs should have the same dimensionality")
    if not x.ndim:
        return x * weights
    if _prefers_fft(x, weights, method):
        return scipy.signal.fftconvolve(x, weights, mode).astype(np.result_type(x, weights))
    return _slid(x, np.flip(weights), mode, 0, "constant", None)


@provides("scipy.signal.correlate")
@parsed
def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return convolve(in1, np.flip(np.asarray(in2)).conj(), mode, method)


@parsed
def _slid2d(x: Any, weights: Any, mode: Any, boundary: Any, fill: Any, lean: int) -> Any:
    if np.ndim(x) != 2 or np.ndim(weights) != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    padding = _BOUNDARIES[option("boundary", boundary, *_BOUNDARIES)]
    fill = fill if padding == "constant" else None
    if np.iscomplexobj(fill) and not (np.iscomplexobj(x) or np.iscomplexobj(weights)):
        raise ValueError("`fillvalue` cannot be complex for real inputs")
    return _slid(x, weights, option("mode", mode, *_MODES), lean, padding, fill)


@provides("scipy.signal.convolve2d")
@parsed
def convolve2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Any:
    return _slid2d(in1, np.flip(np.asarray(in2)), mode, boundary, fillvalue, 0)


@provides("scipy.signal.correlate2d")
@parsed
def correlate2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Any:
    x, weights = np.asarray(in1), np.asarray(in2)
    y = _slid2d(x, weights.conj(), mode, boundary, fillvalue, 1)
    # Where SciPy swaps its inputs, it takes the conjugate of the other one.
    return y.conj() if mode == "valid" and x.size < weights.size else y


@provides("scipy.signal.detrend")
@parsed
def detrend(data: Any, axis: Any = -1, type: Any = "linear", bp: Any = 0) -> Any:
    data = np.asarray(data)
    if option("type", type, "linear", "l", "constant", "c") in ("constant", "c"):
        return data - np.mean(data, axis, keepdims=True)
    x = np.moveaxis(data if data.dtype.char in "fdFD" else data.astype(np.float64), axis, -1)
    check(np.all(np.isfinite(x)), "array must not contain infs or NaNs")
    if isinstance(bp, int) and bp == 0:
        return np.moveaxis(_without_line(x), -1, axis)
    edges, rest = np.unique(np.concatenate([[0, x.shape[-1]], np.ravel(bp)])), x.copy()
    check((edges[0] == 0) & (edges[-1] == x.shape[-1]), "breakpoints must lie within the data")
    for k in range(len(edges) - 1):
        rest[..., edges[k] : edges[k + 1]] = _without_line(x[..., edges[k] : edges[k + 1]])
    return np.moveaxis(rest, -1, axis)


@parsed
def _without_line(x: Any) -> Any:
    n = x.shape[-1]
    ramp, centred = np.arange(n) - 0.5 * (n - 1), x - np.mean(x, -1, keepdims=True)
    slope = np.sum(centred * ramp, -1, keepdims=True) / np.maximum(np.sum(ramp * ramp), 0.5)
    return (centred - slope * ramp).astype(x.dtype)


def _fit_in_window(length: Any, degree: Any, deriv: Any) -> Any:
    """The matrix that takes a window's samples to a derivative of the polynomial that fits them."""
    length, degree, deriv = map(operator.index, (length, degree, deriv))
    legendre, places = np.polynomial.legendre, np.linspace(-1, 1, length)
    fit = np.linalg.pinv(legendre.legvander(places, degree))
    return legendre.legval(places, legendre.legder(fit, deriv, 2 / max(length - 1, 1))).T


@provides("scipy.signal.savgol_filter")
@parsed
def savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Any:
    mode = option("mode", mode, "interp", "mirror", "constant", "nearest", "wrap")
    x, n, half = np.moveaxis(x, axis, -1), constant_of(window_length), window_length // 2
    x = x if x.dtype.char in "fd" else x.astype(np.float64)
    weights = scipy.signal.savgol_coeffs(n, polyorder, deriv) / delta**deriv
    y = scipy.ndimage.convolve1d(x, weights, mode=mode.replace("interp", "constant"), cval=cval)
    if mode == "interp" and half:
        check(n <= x.shape[-1], "in the mode 'interp', the window must not be longer than `x`")
        fit = _fit_in_window(n, polyorder, deriv) / delta**deriv
        y[..., :half], y[..., -half:] = x[..., :n] @ fit[:half].T, x[..., -n:] @ fit[-half:].T
    return np.moveaxis(y, -1, axis)


_COMPLEX = """convolve convolve2d correlate correlate2d detrend lfilter lfilter_zi sosfilt
    sosfiltfilt zpk2sos zpk2tf"""
for _name in _COMPLEX.split():
    take_complex(f"scipy.signal.{_name}")
