"""The compiled steps of SciPy's piecewise polynomials: `CubicSpline`, `PPoly` and their kin."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from ad_compiler.library import reductions
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import arange, asarray, stop_gradient
from ad_compiler.library.indexing import assign
from ad_compiler.library.numpy.basics import pick
from ad_compiler.library.numpy.elementwise import clip
from ad_compiler.library.numpy.reductions import cumsum
from ad_compiler.library.numpy.registry import constant_of, provides, refuse, take_complex
from ad_compiler.library.numpy.sorting import searchsorted
from ad_compiler.library.scipy.special import with_derivative_of
from ad_compiler.primitives.filters import piecewise_roots
from ad_compiler.tracer.array import parsed
from ad_compiler.tracer.staging import apply

# The coefficients `c` have the axes (power, interval, column), with the highest power first.


def interval_of(breaks: Any, x: Any) -> Any:
    """An interval includes its start. The first and the last reach as far as need be."""
    return clip(searchsorted(breaks, x, "right") - 1, 0, breaks.size - 2)


def _located(breaks: Any, x: Any, extrapolate: Any) -> tuple[Any, Any]:
    """The interval of each point, and whether it has a value. The breaks may be descending."""
    sign = where(breaks[-1] >= breaks[0], 1.0, -1.0)
    breaks, x = sign * breaks, sign * x
    return interval_of(breaks, x), (x == x) & (extrapolate | ((x >= breaks[0]) & (x <= breaks[-1])))


def _horner(rows: list[Any], s: Any, nu: int) -> Any:
    """Derivative `nu` of a polynomial. A negative one is an integral from zero."""
    total: Any = None
    for power, row in zip(range(len(rows) - 1, max(nu, 0) - 1, -1), rows, strict=False):
        term = row * (math.factorial(power) / math.factorial(power - nu))
        total = term if total is None else total * s + term
    return 0.0 if total is None else total * s**-nu if nu < 0 else total


def _order(nu: Any) -> int:
    if (nu := operator.index(nu)) < 0:
        raise ValueError("Order of derivative cannot be negative")
    return nu


@provides("scipy.interpolate.PPoly._ensure_c_contiguous")
@parsed
def _in_any_layout(self: Any) -> None:
    """Only SciPy's kernels need their arrays to be contiguous."""


@provides("scipy.interpolate._ppoly.evaluate")
def _evaluate(c: Any, breaks: Any, x: Any, nu: Any, extrapolate: Any, out: Any) -> None:
    at, has_value = _located(breaks, x, extrapolate)
    values = _horner([pick(row, at) for row in c], (x - pick(breaks, at))[:, None], _order(nu))
    assign(out, where(has_value[:, None], values, np.nan))


@provides("scipy.interpolate._ppoly.evaluate_bernstein")
def _evaluate_bernstein(c: Any, breaks: Any, x: Any, nu: Any, extrapolate: Any, out: Any) -> None:
    at, has_value = _located(breaks, x, extrapolate)
    width = (pick(breaks, at + 1) - pick(breaks, at))[:, None]
    s, rows = (x - pick(breaks, at))[:, None] / width, [pick(row, at) for row in c]
    for step in range(len(rows) - 1):  # de Casteljau's algorithm
        pairs = itertools.pairwise(rows)
        is_derived = step < _order(nu)
        rows = [
            (len(rows) - 1) * (b - a) / width if is_derived else a + s * (b - a) for a, b in pairs
        ]
    assign(out, where(has_value[:, None], rows[0] if _order(nu) < len(c) else 0.0, np.nan))


@provides("scipy.interpolate._ppoly.fix_continuity")
def _fix_continuity(c: Any, breaks: Any, order: Any) -> None:
    """Set the lowest coefficients so that the derivatives up to `order` have no jumps."""
    widths, last = (breaks[1:-1] - breaks[:-2])[:, None], len(c) - 1
    for nu in range(_order(order), -1, -1):
        rows = [row[:-1] for row in c][: last - nu]
        rises = _horner([*rows, *[0.0] * (nu + 1)], widths, nu) / math.factorial(nu)
        assign(c[last - nu, 1:], c[last - nu, :1] + cumsum(rises, 0))


@provides("scipy.interpolate._ppoly.integrate")
def _integrate(c: Any, breaks: Any, a: Any, b: Any, extrapolate: Any, out: Any) -> None:
    ends = asarray([a, b]) * 1.0
    at, has_value = _located(breaks, ends, extrapolate)
    parts = _horner([pick(row, at) for row in c], (ends - pick(breaks, at))[:, None], -1)
    wholes, k = (
        _horner(list(c), (breaks[1:] - breaks[:-1])[:, None], -1),
        arange(c.shape[1])[:, None],
    )
    between = where((k < at[0]) == (k < at[1]), 0, where(k < at[1], wholes, -wholes))
    total = reductions.sum(between, 0) + parts[1] - parts[0]
    assign(out, where(has_value[0] & has_value[1], total, np.nan))


@provides("scipy.interpolate._ppoly.real_roots")
def _real_roots(c: Any, breaks: Any, level: Any, jumps: Any, extrapolate: Any) -> Any:
    if c.shape[2] != 1:
        refuse("the roots of several piecewise polynomials at once")
    c, level = c[..., 0], asarray(level)
    options = {"jumps": constant_of(jumps), "extrapolate": constant_of(extrapolate)}
    found = apply(piecewise_roots, *map(stop_gradient, (c, breaks, level)), **options)
    x = found = found[found != np.inf]
    at = _located(breaks, found, True)[0]
    rows, start = [pick(row, at) for row in c], pick(breaks, at)
    # Each step of Newton's method doubles the number of derivatives that are right.
    for _ in range(3):
        x = x - (_horner(rows, x - start, 0) - level) / _horner(rows, x - start, 1)
    is_jump = (found == start) & ~(abs(x - found) < 1e-9 * abs(breaks[-1] - breaks[0]))
    return [with_derivative_of(found, where(is_jump, start, x))]


for _name in ("evaluate", "evaluate_bernstein", "fix_continuity", "integrate"):
    take_complex(f"scipy.interpolate._ppoly.{_name}")
