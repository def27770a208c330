"""The parts of complex numbers, `cmath`, and the functions that are real only while they can be."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir.types import COMPLEX128, FLOAT64, complex_dtype
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library import float_errors as errors
from ad_compiler.library.arithmetic import as_python, from_parts, isfinite, isinf
from ad_compiler.library.conversion import asarray, cast
from ad_compiler.library.numpy.basics import as_ndarray, fresh, real_only, unboxed
from ad_compiler.library.numpy.elementwise import UFUNCS
from ad_compiler.library.numpy.registry import provides
from ad_compiler.primitives.markers import perhaps_real
from ad_compiler.tracer.array import Array, Kind, parsed
from ad_compiler.tracer.staging import apply, current, kind_of


def _part(part: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def taken(val: Any) -> Any:
        if kind_of(val) is Kind.PYTHON:
            return as_python(part(val))
        return (
            part(val) if isinstance(val, Array) and val.kind > Kind.SCALAR else unboxed(part(val))
        )

    return taken


provides(".real", attribute=True)(provides("real")(_part(arithmetic.real)))
provides(".imag", attribute=True)(provides("imag")(_part(arithmetic.imag)))
provides(".conj .conjugate")(arithmetic.conj)


@provides("angle")
def angle(z: Any, deg: Any = False) -> Any:
    z = asarray(z)
    radians = arithmetic.arctan2(
        arithmetic.imag(z) if z.dtype.kind == "c" else 0, arithmetic.real(z)
    )
    return radians * (180 / math.pi) if deg else radians


def real_where_possible(is_real: Any, *arrays: Any) -> list[Any]:
    """Complex arrays, or their real parts if the flag holds. See `frontend/outputs/guesses.py`."""
    guess = current().guess(is_real)  # type: ignore[attr-defined]
    if guess is None:
        return [apply(perhaps_real, z) for z in arrays]
    return [fresh(arithmetic.real(z)) if guess else z for z in arrays]


@provides("real_if_close")
def real_if_close(a: Any, tol: Any = 100) -> Any:
    if (a := as_ndarray(a)).dtype.kind != "c":
        return a
    limit = arithmetic.where(tol > 1, float(np.finfo(a.dtype).eps) * tol, tol)
    is_real = reductions.all(abs(arithmetic.imag(a)) < limit)
    return arithmetic.real(a) if current().guess(is_real, exactly=True) else a  # type: ignore[attr-defined]


def _widened(x: Any) -> Any:
    """NumPy widens the narrow integers as it does float32."""
    is_narrow = x.dtype.itemsize <= 2 and x.dtype.kind in "iu"
    return cast(x, complex_dtype(x.dtype) if is_narrow or x.dtype == np.float32 else COMPLEX128)


def _of_array(function: Any, x: Any, is_outside: Any) -> Any:
    guess = current().guess(~reductions.any(is_outside))  # type: ignore[attr-defined]
    if guess:
        return UFUNCS[function.__name__](x)
    z = UFUNCS[function.__name__](_widened(x))
    return apply(perhaps_real, z) if guess is None else z


@parsed
def _real_or_complex(function: Any, x: Any, low: float, high: float) -> Any:
    """`function`, which is complex outside an interval."""
    x = np.asarray(x)
    if x.dtype.kind == "c":
        return function(x)
    is_outside = (x < low) | (x > high)
    if x.ndim:
        return _of_array(function, x, is_outside)
    return function(_widened(x)) if is_outside else function(x)


def _register_continued(function: Any, low: float, high: float) -> None:
    def continued(x: Any) -> Any:
        return current().call(_real_or_complex, (function, x, low, high), {})  # type: ignore[attr-defined]

    provides(f"emath.{function.__name__}")(continued)


for _name in ("sqrt", "log", "log2", "log10"):
    _register_continued(getattr(np, _name), 0.0, math.inf)
for _name in ("arcsin", "arccos", "arctanh"):
    _register_continued(getattr(np, _name), -1.0, 1.0)


def _cmath(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function of complex scalars. On constants the original runs."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*x: Any) -> Any:
            if not any(isinstance(each, Array) for each in x):
                return getattr(cmath, name)(*x)
            if any(asarray(each).ndim for each in x):
                raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
            if name == "rect":
                return function(*(asarray(cast(real_only(each), FLOAT64)) for each in x))
            return function(*(asarray(cast(each, COMPLEX128)) for each in x))

        provides(f"cmath.{name}")(call)
        return function

    return register


def _checked(function: Callable[[Any], Any], failure: errors.Failure) -> Callable[[Any], Any]:
    def checked(z: Any) -> Any:
        result = function(z)
        errors.forbid(failure, lambda: as_python(isinf(result) & isfinite(z)))
        return as_python(result)

    return checked


_log = _checked(arithmetic.log, errors.DOMAIN)
for _name in ("cos", "cosh", "exp", "sin", "sinh"):
    _cmath(_name)(_checked(UFUNCS[_name], errors.RANGE))
for _name in ("log10", "atan", "atanh"):
    _cmath(_name)(_checked(UFUNCS[_name.replace("at", "arct")], errors.DOMAIN))
for _name in (
    "acos",
    "acosh",
    "asin",
    "asinh",
    "isfinite",
    "isinf",
    "isnan",
    "sqrt",
    "tan",
    "tanh",
):
    _function = UFUNCS[f"arc{_name[1:]}" if _name[0] == "a" else _name]
    _cmath(_name)(lambda z, function=_function: as_python(function(z)))
_cmath("phase")(lambda z: as_python(angle(z)))
_cmath("polar")(lambda z: (as_python(abs(z)), as_python(angle(z))))


@_cmath("log")
def log(z: Any, base: Any = None) -> Any:
    if base is None:
        return _log(z)
    errors.forbid(errors.DOMAIN, lambda: as_python(base == 1))
    return _log(z) / _log(base)


@_cmath("rect")
def rect(r: Any, phi: Any) -> Any:
    errors.forbid(errors.DOMAIN, lambda: as_python(isinf(phi) & (abs(r) > 0)))
    return as_python(from_parts(r * arithmetic.cos(phi), r * arithmetic.sin(phi)))


@provides("cmath.isclose")
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = (asarray(cast(x, COMPLEX128)) for x in (a, b))
    errors.forbid(
        (ValueError, "tolerances must be non-negative"), lambda: (rel_tol < 0) | (abs_tol < 0)
    )
    allowed = arithmetic.maximum(rel_tol * arithmetic.maximum(abs(a), abs(b)), abs_tol)
    return as_python((a == b) | (isfinite(a - b) & (abs(a - b) <= allowed)))
