"""The steps of filters and splines that SciPy's kernels run."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.types import INT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.complexes import with_complex_rules
from ad_compiler.primitives.core import Primitive, Term
from ad_compiler.primitives.reductions import flipped, is_first
from ad_compiler.primitives.routines import helper, host_routine, like_last


def _prefilter_vjp(_: int, d: Term, y: Term, x: Term, *, order: int, axis: int, mode: str) -> Term:
    """The filter is symmetric, except that a mirror counts all but the end points twice."""
    if mode != "mirror":
        return spline_prefilter(d, order=order, axis=axis, mode=mode)
    first = is_first(d, axis).broadcast_to(d.shape)
    is_end = ew.bitwise_or(first, flipped(first, axis))
    share = spline_prefilter(ew.where(is_end, 2 * d, d), order=order, axis=axis, mode=mode)
    return ew.where(is_end, 0.5 * share, share)


# The coefficients of the uniform B-splines that interpolate `a` along an axis.
spline_prefilter: Primitive = host_routine(
    "spline_prefilter",
    "scipy.ndimage.spline_filter1d(a, order, axis, np.float64, mode)",
    infer=like_last,
    vjp=_prefilter_vjp,
    linear=True,
    noun="coefficients",
)


@helper
def roots_by_section(zeros: Any, poles: Any, pairing: str) -> Any:
    """Which two zeros, and which two poles, SciPy puts into each second-order section."""
    sections = scipy.signal.zpk2sos(zeros, poles, 1, pairing)
    places = np.zeros((2, len(sections), 2), np.int64)
    for side, given in enumerate((zeros, poles)):
        left = np.pad(given.astype(complex), (0, 2 * len(sections) - len(given)))
        for k, section in enumerate(sections):
            for j, root in enumerate(np.roots(section[3 * side : 3 * side + 3])):
                places[side, k, j] = place = np.argmin(np.abs(left - root))
                left[place] = np.inf
    return places


# The numbers count on into roots at the origin, which fill the sections up.
section_roots: Primitive = host_routine(
    "section_roots",
    "roots_by_section(a, b, pairing)",
    infer=lambda zeros, poles, pairing, count: Type(INT64, (2, count, 2)),
    failure=(ValueError, "a complex zero or pole has no conjugate"),
    noun="places",
)
with_complex_rules(section_roots)


@helper
def padded_roots(c: Any, breaks: Any, level: Any, jumps: bool, extrapolate: bool) -> Any:
    """Where a piecewise polynomial has the value `level`, and then inf up to a fixed length."""
    found = scipy.interpolate.PPoly(c, breaks).solve(level, jumps, extrapolate)
    return np.pad(found, (0, (len(c) + 2) * c.shape[1] - len(found)), constant_values=np.inf)


piecewise_roots: Primitive = host_routine(
    "piecewise_roots",
    "padded_roots(a, b, c, jumps, extrapolate)",
    infer=lambda c, *_, **__: Type(c.dtype, ((c.shape[0] + 2) * c.shape[1],)),
    noun="roots",
)
