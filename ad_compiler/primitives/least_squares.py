"""Least squares and the pseudo-inverse. The last operand is each matrix's relative cutoff.

Singular values up to the cutoff are dropped. A first derivative is found in the singular vectors'
basis, where it is exact and loses no more digits than the problem does. Higher derivatives come
from a closed formula, which does not mind repeated values but takes the dropped ones for zero.
"""

from __future__ import annotations

from typing import Any

from numpy.linalg import LinAlgError

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Routine, Term
from ad_compiler.primitives.elementwise import stop_gradient, where
from ad_compiler.primitives.markers import tripwire, with_derivative_of
from ad_compiler.primitives.matrices import matrix_routine, rows_of, with_rows
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import Tangents, plus
from ad_compiler.primitives.spectra import largest_of, svd

_TRUNCATED = (
    LinAlgError,
    "a second derivative cannot be found where the cutoff drops singular values that are not "
    "zero. Lower the cutoff, or regularise by adding a multiple of the identity",
)


class _Truncation:
    """A singular value decomposition, in units of the largest value so that nothing overflows."""

    def __init__(self, a: Term, cutoff: Term, count: Extent) -> None:
        self.a, (m, n) = a, a.shape[-2:]
        self.u, s, self.v = rows_of(svd(stop_gradient(a), count=count, single=False), m, 1, n)
        self.unit = where(largest_of(s).equals(0), 1, largest_of(s))
        self.s = s = s / self.unit
        self.is_kept = ew.logical_not(ew.less_equal(s, cutoff.reshape((*a.shape[:-2], 1, 1))))
        self.inverse = where(self.is_kept, 1 / s, 0)
        self.is_tall, self.is_wide = m != count, n != count

    def core(self, x: Term) -> Term:
        """From a change of the matrix to that of its inverse. The map is its own transpose."""
        s, inverse = self.s, self.inverse
        is_mixed = ew.bitwise_xor(self.is_kept, T(self.is_kept))
        kept, dropped = ew.maximum(s, T(s)), ew.minimum(s, T(s))
        mixed = (T(x) + x * (dropped / kept)) / ((kept - dropped) * (kept + dropped))
        return where(is_mixed, mixed, -(x * inverse) * T(inverse))

    def twice_inverted(self, x: Term) -> Term:
        return x * T(self.inverse) * T(self.inverse)

    def where_needed(self, beyond_range: Term, beyond_rows: Term) -> Term:
        """Their sum. At full rank one of them is nothing but magnified rounding errors."""
        rank = self.is_kept.astype(self.a.dtype).sum((self.a.rank - 1,), keepdims=True)
        m, n = map(rank.constant, self.a.shape[-2:])
        return where(rank < m, beyond_range, 0) + where(rank < n, beyond_rows, 0)

    def differentiable_as(self, value: Term, formula: Term) -> Term:
        rest = where(self.is_kept, 0, self.s)
        least = 1 / largest_of(self.inverse)
        is_safe = ew.logical_not(rest > 1e-6 * least)
        return tripwire(with_derivative_of(value, formula), is_safe, self.a, failure=_TRUNCATED)


def _beyond(basis: Term, x: Term) -> Term:
    """What is orthogonal to the basis. The second pass removes the first one's rounding."""
    once = x - basis @ (T(basis) @ x)
    return once - basis @ (T(basis) @ once)


def _lstsq_vjp(
    position: int, d: Term, x: Term, a: Term, b: Term, cutoff: Term, *, count: Extent
) -> Term | None:
    if position == 2:
        return None
    through = lstsq(T(a), d, cutoff, count=count)
    if position:
        return through
    parts = _Truncation(a, cutoff, count)
    u, v, scaled_b, scaled_d = parts.u, parts.v, b / parts.unit, d / parts.unit
    along_b, along_d = T(u) @ scaled_b, T(v) @ scaled_d
    value = u @ parts.core(along_d @ T(along_b)) @ T(v)
    if parts.is_tall:
        value += _beyond(u, scaled_b) @ T(v @ parts.twice_inverted(along_d))
    if parts.is_wide:
        value += (u @ parts.twice_inverted(along_b)) @ T(_beyond(v, scaled_d))
    by_residual = (b - a @ x) @ T(lstsq(a, through, cutoff, count=count))
    by_null_space = lstsq(T(a), x, cutoff, count=count) @ T(d - T(a) @ through)
    formula = parts.where_needed(by_residual, by_null_space) - through @ T(x)
    return parts.differentiable_as(value, formula)


def _lstsq_jvp(
    tangents: Tangents, x: Term, a: Term, b: Term, cutoff: Term, *, count: Extent
) -> Term | None:
    def solve(matrix: Term, right: Term) -> Term:
        return lstsq(matrix, right, cutoff, count=count)

    by_b = tangents[1] and solve(a, tangents[1])
    if (t := tangents[0]) is None:
        return by_b
    parts = _Truncation(a, cutoff, count)
    u, v, scaled_b, scaled_t = parts.u, parts.v, b / parts.unit, t / parts.unit
    along_b = T(u) @ scaled_b
    inside = parts.core(T(u) @ scaled_t @ v) @ along_b
    if parts.is_tall:
        inside += parts.twice_inverted(T(scaled_t @ v) @ _beyond(u, scaled_b))
    value = v @ inside
    if parts.is_wide:
        value += _beyond(v, T(scaled_t) @ (u @ parts.twice_inverted(along_b)))
    by_residual, leaving = solve(a, solve(T(a), T(t) @ (b - a @ x))), T(t) @ solve(T(a), x)
    formula = parts.where_needed(by_residual, leaving - solve(a, a @ leaving)) - solve(a, t @ x)
    return plus(parts.differentiable_as(value, formula), by_b)


# Of one finite matrix, whose smaller extent is `count`.
lstsq: Routine = matrix_routine(
    "lstsq",
    "np.linalg.lstsq(a, b, c.item())[0]",
    infer=lambda a, b, cutoff, count: with_rows(b, a.shape[1], b.shape[1]),
    extents=lambda a, b, cutoff, count: (*a.shape, b.shape[1]),
    vjp=_lstsq_vjp,
    jvp=_lstsq_jvp,
    noun="solution",
)


def _pinv_jvp(tangents: Tangents, y: Term, a: Term, cutoff: Term, *, count: Extent) -> Any:
    if (t := tangents[0]) is None:
        return None
    parts = _Truncation(a, cutoff, count)
    u, v, scaled = parts.u, parts.v, t / parts.unit
    value = v @ parts.core(T(u) @ scaled @ v) @ T(u)
    if parts.is_tall:
        value += v @ parts.twice_inverted(T(_beyond(u, scaled @ v)))
    if parts.is_wide:
        value += _beyond(v, T(scaled) @ u) @ parts.twice_inverted(T(u))
    by_range, by_rows = y @ T(y) @ (T(t) - T(t) @ a @ y), (T(t) - y @ a @ T(t)) @ T(y) @ y
    formula = parts.where_needed(by_range, by_rows) - y @ t @ y
    return parts.differentiable_as(value / parts.unit, formula)


def _pinv_vjp(position: int, d: Term, y: Term, a: Term, cutoff: Term, *, count: Extent) -> Any:
    if position:
        return None
    parts = _Truncation(a, cutoff, count)
    u, v, scaled = parts.u, parts.v, d / parts.unit
    value = u @ parts.core(T(v) @ scaled @ u) @ T(v)
    if parts.is_tall:
        value += _beyond(u, T(scaled) @ v) @ parts.twice_inverted(T(v))
    if parts.is_wide:
        value += u @ parts.twice_inverted(T(_beyond(v, scaled @ u)))
    by_range, by_rows = y @ T(y) @ (d - d @ a @ y), (d - y @ a @ d) @ T(y) @ y
    formula = T(parts.where_needed(by_range, by_rows)) - T(y) @ (d @ T(y))
    return parts.differentiable_as(value / parts.unit, formula)


pinv = matrix_routine(
    "pinv",
    "np.linalg.pinv(a, b[..., 0])",
    infer=lambda a, cutoff, count: with_rows(a, a.shape[-1], a.shape[-2]),
    extents=lambda a, cutoff, count: (sizes.product(a.shape[:-2]), *a.shape[-2:]),
    vjp=_pinv_vjp,
    jvp=_pinv_jvp,
    failure=(LinAlgError, "SVD did not converge"),
    noun="inverse",
)
