"""Python's `math`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.types import FLOAT64, INT64, is_floating
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library import float_errors as errors
from ad_compiler.library.arithmetic import as_python, isfinite
from ad_compiler.library.conversion import asarray, cast, stop_gradient
from ad_compiler.library.exact_sums import exact_sum
from ad_compiler.library.intervals import interval_of
from ad_compiler.library.numpy import special
from ad_compiler.library.numpy.basics import check
from ad_compiler.library.numpy.elementwise import UFUNCS
from ad_compiler.library.numpy.registry import provides
from ad_compiler.tracer.array import Array
from ad_compiler.tracer.staging import checked, current, extent_of, integer

_NEGATIVE = ValueError, "tolerances must be non-negative"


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


def _number(x: Any) -> Any:
    """As a Python number. An int stays one, since more is known about it."""
    if (x := asarray(x)).ndim:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return as_python(x)


def _real(x: Any) -> Any:
    return cast(asarray(_number(x)), FLOAT64)


def _on_reals(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def on_reals(*x: Any) -> Any:
        numbers = list(map(_number, x))
        primitive = f"arc{name[1:]}" if name[1:] in _INVERSES.split() else name
        of = checked(primitive, f"strict(math.{name}, a)", *numbers) if len(x) == 1 else None
        if is_outside := _OUTSIDE_DOMAIN.get(name):
            errors.forbid(errors.DOMAIN, lambda: is_outside(*numbers), of=of)
        result = as_python(function(*map(_real, numbers)))
        if max(interval_of(number).high for number in numbers) < 700 and name.startswith("exp"):
            return result
        return errors.finite(result, *numbers, of=of) if name in _OVERFLOWING else result

    return on_reals


def _rounding(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def rounding(x: Any, /) -> Any:
        if not is_floating(asarray(x).dtype):
            return as_python(cast(x, INT64))
        x = _real(x)
        check(x == x, "cannot convert float NaN to integer")
        check(abs(x) < 2.0**63, "this float does not fit an int of 64 bits", error=OverflowError)
        return as_python(cast(function(x), INT64))

    return rounding


@_math("log")
def log(x: Any, base: Any = ..., /) -> Any:
    if base is not ...:
        return errors.OPERATORS["truediv"](log(x), log(base))
    return _on_reals("log", arithmetic.log)(x)


@_math("pow")
def power(x: Any, y: Any, /) -> Any:
    return errors.power(_number(x), _number(y), (errors.DOMAIN, errors.DOMAIN, errors.RANGE))


def _is_pole(x: Any) -> Any:
    """Of the gamma function."""
    return errors.at_most(x, 0) & (arithmetic.floor(x) == x)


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
    "lgamma": lambda x: arithmetic.where(x == -math.inf, math.inf, special.gammaln(x)),
}
_OUTSIDE_DOMAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("log", "log2", "log10"), lambda x: errors.at_most(x, 0)),
    **dict.fromkeys(("sin", "cos", "tan"), errors.is_infinite),
    **dict.fromkeys(("asin", "acos"), lambda x: errors.exceeds(x, 1)),
    "sqrt": lambda x: errors.below(x, 0),
    "log1p": lambda x: errors.at_most(x, -1),
    "acosh": lambda x: errors.below(x, 1),
    "atanh": lambda x: errors.exceeds(x, math.nextafter(1, 0)),
    "fmod": lambda x, y: (errors.is_infinite(x) & (y == y)) | (errors.is_zero(y) & (x == x)),
    "gamma": _is_pole,
    "lgamma": lambda x: _is_pole(x) & errors.is_finite(x),
}
_OVERFLOWING = ("cosh", "exp", "exp2", "expm1", "gamma", "lgamma", "sinh")

for _name, _function in _ON_REALS.items():
    _math(_name)(_on_reals(_name, _function))
for _name in ("ceil", "floor", "trunc"):
    _math(_name)(_rounding(UFUNCS[_name]))


@_math("ldexp")
def ldexp(x: Any, i: Any, /) -> Any:
    return errors.finite(as_python(UFUNCS["ldexp"](_real(x), i)), _number(x))


@_math("dist")
def dist(p: Any, q: Any, /) -> Any:
    return as_python(_hypot(*(_real(a) - _real(b) for a, b in zip(p, q, strict=True))))


@_math("fsum")
def fsum(seq: Any, /) -> Any:
    terms, stage = cast(asarray(seq), FLOAT64), current()
    if terms.ndim != 1:
        raise TypeError("fsum takes a sequence of numbers")
    fixed = stop_gradient(terms)
    total = stage.call(exact_sum, (fixed,), {})  # type: ignore[attr-defined]
    # This is zero, and has the derivatives of a sum.
    zero = reductions.sum(terms - fixed, 0)
    return as_python(total + arithmetic.where(isfinite(total), zero, 0))


@_math("isclose")
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _real(a), _real(b)
    errors.forbid(_NEGATIVE, lambda: (rel_tol < 0) | (abs_tol < 0))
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


@_math("remainder")
def remainder(x: Any, y: Any, /) -> Any:
    """Each step is exact. A tie goes to the even multiple."""
    errors.forbid(errors.DOMAIN, lambda: _OUTSIDE_DOMAIN["fmod"](_number(x), _number(y)))
    x, y = _real(x), abs(_real(y))
    rest = UFUNCS["fmod"](x, y)
    is_odd = abs(UFUNCS["fmod"](x, 2 * y)) >= y
    is_beyond = (abs(rest) > y - abs(rest)) | ((abs(rest) == y - abs(rest)) & is_odd)
    return as_python(arithmetic.where(is_beyond, rest - UFUNCS["copysign"](y, x), rest))
