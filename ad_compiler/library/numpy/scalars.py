"""Python's `math`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import FLOAT64, INT64
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.arithmetic import as_python, isfinite
from ad_compiler.library.array import Array
from ad_compiler.library.conversion import asarray, cast
from ad_compiler.library.numpy import special
from ad_compiler.library.numpy.basics import check
from ad_compiler.library.numpy.elementwise import UFUNCS
from ad_compiler.library.numpy.registry import provides
from ad_compiler.library.staging import extent_of, integer


def _is_static(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_static, value))
    return not isinstance(value, Array)


def _math(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function of `math`. On constants the original runs, and the result is one too."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*x: Any, **options: Any) -> Any:
            return (getattr(math, name) if _is_static([*x, *options.values()]) else function)(
                *x, **options
            )

        provides(f"math.{name}")(functools.wraps(function)(call))
        return function

    return register


def _real(x: Any) -> Any:
    if (x := asarray(x)).ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return cast(x, FLOAT64)


def _on_reals(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *x: as_python(function(*map(_real, x)))


def _rounding(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def rounding(x: Any, /) -> Any:
        if asarray(x).dtype.kind != "f":
            return as_python(cast(x, INT64))
        x = _real(x)
        check(x == x, "cannot convert float NaN to integer")
        check(abs(x) < 2.0**63, "this float does not fit an int of 64 bits", error=OverflowError)
        return as_python(cast(function(x), INT64))

    return rounding


def _log(x: Any, base: Any = None) -> Any:
    return arithmetic.log(x) if base is None else arithmetic.log(x) / arithmetic.log(base)


def _hypot(*coordinates: Any) -> Any:
    return functools.reduce(arithmetic.hypot, coordinates[1:], abs(coordinates[0]))


_SAME_NAME = """cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod isfinite isinf isnan log10
    log1p log2 nextafter radians sin sinh sqrt tan tanh"""
_INVERSES = "cos cosh sin sinh tan tan2 tanh"
_ON_REALS = {
    **{name: UFUNCS[name] for name in _SAME_NAME.split()},
    **{f"a{name}": UFUNCS[f"arc{name}"] for name in _INVERSES.split()},
    "erf": arithmetic.erf,
    "erfc": special.erfc,
    "gamma": special.gamma,
    "hypot": _hypot,
    "lgamma": special.gammaln,
    "log": _log,
    "pow": arithmetic.power,
}

for _name, _function in _ON_REALS.items():
    _math(_name)(_on_reals(_function))
for _name in ("ceil", "floor", "trunc"):
    _math(_name)(_rounding(UFUNCS[_name]))


@_math("ldexp")
def ldexp(x: Any, i: Any, /) -> Any:
    return as_python(UFUNCS["ldexp"](_real(x), i))


@_math("dist")
def dist(p: Any, q: Any, /) -> Any:
    return as_python(_hypot(*(_real(a) - _real(b) for a, b in zip(p, q, strict=True))))


@_math("fsum")
def fsum(seq: Any, /) -> Any:
    return as_python(reductions.sum(cast(asarray(seq), FLOAT64), 0))


@_math("isclose")
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _real(a), _real(b)
    allowed = arithmetic.maximum(rel_tol * arithmetic.maximum(abs(a), abs(b)), abs_tol)
    return as_python((a == b) | (isfinite(a - b) & (abs(a - b) <= allowed)))


def _count(n: Any) -> Any:
    n = integer(extent_of(n))
    check(n >= 0, "the argument must not be negative")
    return n


@_math("factorial")
def factorial(n: Any, /) -> Any:
    check((n := _count(n)) <= 20, "a Python int outgrew 64 bits", error=OverflowError)
    return as_python(asarray([math.factorial(k) for k in range(21)])[n])


@_math("isqrt")
def isqrt(n: Any, /) -> Any:
    n = asarray(_count(n))
    root = cast(arithmetic.sqrt(cast(n, FLOAT64)), INT64)  # too large by one at most
    return as_python(root - (root * root > n))
