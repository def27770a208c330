"""Eigenvalues of symmetric matrices, and singular values, with their vectors.

Values that are equal to rounding form a cluster, within which any orthonormal basis will do. A
smooth function cannot depend on that choice, so the rules here let no vector turn within its
cluster. That is exact unless a value is combined with its vector, as in a matrix function:
`transforms/autodiff/spectra.py` supplies what is missing there.

`single` says that the results are rounded to float32 before they are used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import reductions
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.elementwise import absolute, over, where
from ad_compiler.primitives.markers import marker, require, tripwire
from ad_compiler.primitives.matrices import (
    diagonal_as_row,
    matrix_routine,
    offsets,
    packed,
    rows_of,
    with_rows,
    with_triangle,
)
from ad_compiler.primitives.reductions import expand
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import Tangents, cumsum, delay

ROUNDINGS = 8  # how far LAPACK may split a repeated value, in units of the largest value's rounding

NOT_UNIQUE = (
    LinAlgError,
    "no derivative: the result depends on which vectors were chosen for a repeated eigenvalue or "
    "singular value. Use all the vectors of that value together, as in a projector",
)
_HIGHER_ORDER = (
    LinAlgError,
    "a derivative of this order cannot be found at a repeated eigenvalue or singular value. "
    "Write the function with solve, det or matrix products, or move the values apart",
)


def rounding(single: bool) -> float:
    return float(np.finfo(np.float32 if single else np.float64).eps)


def largest_of(row: Term) -> Term:
    return reductions.max(absolute(row), axes=(row.rank - 1,), keepdims=True)


def is_negligible(x: Term, row: Term, single: bool) -> Term:
    """Whether `x` is lost in the rounding of the largest of the values."""
    return ew.less_equal(absolute(x), ROUNDINGS * rounding(single) * largest_of(row))


def _follows_closely(row: Term, single: bool, window: float) -> Term:
    gaps = absolute(row - delay(row, axis=row.rank - 1))
    return ew.bitwise_or(gaps < window * absolute(row), is_negligible(gaps, row, single))


def in_one_cluster(row: Term, single: bool) -> Term:
    """For each pair of a row of sorted values.

    Dividing by a gap costs digits, and so does ignoring it. The window balances the two.
    """
    starts = ew.logical_not(_follows_closely(row, single, rounding(single) ** (2 / 3)))
    labels = cumsum(starts.astype(INT64), axis=row.rank - 1)
    return labels.equals(T(labels))


def _of_first_order(x: Term, row: Term, a: Term, single: bool) -> Term:
    """The next order divides by the squares of the gaps."""
    is_close = _follows_closely(row, single, min(rounding(single) ** (1 / 3), 3e-4))
    is_apart = ew.bitwise_or(ew.logical_not(is_close), offsets(row).equals(0))
    return tripwire(x, is_apart, a, failure=_HIGHER_ORDER)


def _over_apart(x: Term, gaps: Term, is_close: Term) -> Term:
    return where(is_close, 0, x) / where(is_close, 1, gaps)


def _column_sizes(x: Term) -> Term:
    return absolute(x).sum((x.rank - 2,), keepdims=True)


def _is_more_than_noise(angles: Term, size: Term, single: bool) -> Term:
    """`size` is that of each vector's cotangent, which has rounding errors from all the others."""
    noise = 100 * rounding(single) * size.sum((size.rank - 1,), keepdims=True)
    return absolute(angles) > rounding(single) ** 0.5 * (size + T(size)) + noise


class _Turning(NamedTuple):
    """Divides the cotangents of the angles between vectors by the gaps between their values."""

    row: Term
    size: Term  # of each vector's cotangent
    single: bool
    is_invariant: bool  # known not to depend on the choice of vectors

    def over(self, angles: Term, gaps: Term, is_close: Term) -> Term:
        if not self.is_invariant:
            matters = _is_more_than_noise(angles, self.size, self.single)
            require(ew.logical_not(matters & is_negligible(gaps, self.row, False)), NOT_UNIQUE)
            is_close = is_close & ew.logical_not(matters)
        return _over_apart(0.5 * angles, gaps, is_close)


def _eigh_vjp(
    _: int, d: Term, y: Term, a: Term, *, single: bool, is_invariant: bool = False, **__: Any
) -> Term:
    (values, vectors), (d_values, d_vectors) = (rows_of(x, 1, a.shape[-1]) for x in (y, d))
    along = T(vectors) @ d_vectors
    turning = _Turning(values, _column_sizes(d_vectors), single, is_invariant)
    inner = turning.over(along - T(along), values - T(values), in_one_cluster(values, single))
    gradient = vectors @ where(offsets(a).equals(0), d_values, inner) @ T(vectors)
    return _of_first_order(gradient, values, a, single)


def _eigh_jvp(tangents: Sequence[Term], y: Term, a: Term, *, single: bool, **_: Any) -> Term:
    values, vectors = rows_of(y, 1, a.shape[-1])
    turned = T(vectors) @ tangents[0] @ vectors
    angles = _over_apart(
        0.5 * (turned + T(turned)), values - T(values), in_one_cluster(values, single)
    )
    return _of_first_order(packed(diagonal_as_row(turned), vectors @ angles), values, a, single)


# A row of eigenvalues above the eigenvectors of a symmetric matrix. LAPACK reads one triangle.
eigh = matrix_routine(
    "eigh",
    "packed_eigh(a, lower, only_values)",
    infer=lambda a, **_: with_rows(a, a.shape[-1] + 1, a.shape[-1]),
    extents=lambda a, lower, only_values, **_: (*with_triangle(a, lower=lower), int(only_values)),
    vjp=_eigh_vjp,
    jvp=_eigh_jvp,
    failure=(LinAlgError, "Eigenvalues did not converge"),
    noun="eigen",
)


def both_vanish(row: Term, single: bool) -> Term:
    """For each pair of singular values. Then left and right vectors turn independently."""
    return in_one_cluster(row, single) & is_negligible(row + T(row), 2 * row, single)


def _fixed_pairs(s: Term, single: bool) -> Term:
    return ew.bitwise_or(both_vanish(s, single), offsets(T(s) * s).equals(0))


def _svd_vjp(
    _: int, d: Term, y: Term, a: Term, *, count: Extent, single: bool, is_invariant: bool = False
) -> Term:
    m, n = a.shape[-2:]
    (u, s, v), (d_u, d_s, d_v) = (rows_of(x, m, 1, n) for x in (y, d))
    along_u, along_v = T(u) @ d_u, T(v) @ d_v
    left, right = along_u - T(along_u), along_v - T(along_v)
    turning = _Turning(s, _column_sizes(d_u) + _column_sizes(d_v), single, is_invariant)
    together = turning.over(left + right, s - T(s), in_one_cluster(s, single))
    opposed = turning.over(left - right, s + T(s), _fixed_pairs(s, single))
    columns = u @ where(offsets(left).equals(0), d_s, together + opposed)
    if m != count:
        columns += over(d_u - u @ along_u, s)
    gradient = columns @ T(v)
    if n != count:
        gradient += u @ T(over(d_v - v @ along_v, s))
    return _of_first_order(gradient, s, a, single)


def _svd_jvp(
    tangents: Sequence[Term], y: Term, a: Term, *, count: Extent, single: bool, **_: Any
) -> Term:
    (t,), (m, n) = tangents, a.shape[-2:]
    u, s, v = rows_of(y, m, 1, n)
    turned = T(u) @ t @ v
    together = _over_apart(0.5 * (turned + T(turned)), s - T(s), in_one_cluster(s, single))
    opposed = _over_apart(0.5 * (turned - T(turned)), s + T(s), _fixed_pairs(s, single))
    t_u, t_v = u @ (together + opposed), v @ (together - opposed)
    if m != count:
        t_u += over(t @ v - u @ turned, s)
    if n != count:
        t_v += over(T(t) @ u - v @ T(turned), s)
    return _of_first_order(packed(t_u, diagonal_as_row(turned), t_v), s, a, single)


# The next three give NaN for a matrix that is not finite. `count` is its smaller extent.
# U, a row of singular values, and V.
svd = matrix_routine(
    "svd",
    "packed_svd(a)",
    infer=lambda a, count, **_: with_rows(a, a.shape[-2] + 1 + a.shape[-1], count),
    vjp=_svd_vjp,
    jvp=_svd_jvp,
    noun="factors",
)
# Without the vectors LAPACK is quicker, and finds small values more accurately.
svdvals = matrix_routine(
    "svdvals",
    "singular_values(a)",
    infer=lambda a, count: Type(a.dtype, (*a.shape[:-2], count)),
    noun="values",
)
# The whole of U for a tall matrix, and of V for a wide one.
singular_basis = matrix_routine(
    "singular_basis",
    "singular_basis(a)",
    infer=lambda a, count: with_rows(a, *[a.shape[-2] + a.shape[-1] - count] * 2),
    noun="basis",
)


def as_row(values: Term) -> Term:
    return expand(values, (values.rank - 1,))


def _spectrum_vjp(position: int, d: Term, y: Term, a: Term, u: Term, v: Term, **_: Any) -> Any:
    return None if position else (u * as_row(d)) @ T(v)


def _spectrum_jvp(tangents: Tangents, y: Term, a: Term, u: Term, v: Term, **_: Any) -> Any:
    return tangents[0] and (u * (tangents[0] @ v)).sum((a.rank - 2,))


# spectrum(values, a, left vectors, right vectors) is how programs get the values. It keeps their
# derivative apart from that of the vectors, which is dearer and divides by gaps.
spectrum = marker("spectrum", _spectrum_vjp, _spectrum_jvp)


def _mixing_vjp(position: int, d: Term, y: Term, _: Term, x: Term, factors: Term) -> Any:
    return None if position else _where_wanted(T(x) @ d, factors)


def _mixing_jvp(tangents: Tangents, y: Term, _: Term, x: Term, factors: Term) -> Any:
    return tangents[0] and x @ _where_wanted(tangents[0], factors)


def _where_wanted(x: Term, factors: Term) -> Term:
    return where(factors.equals(0), 0, ew.times(x, factors))


# mixing(zeros, coupling, x, factors) has the derivative of `x @ (coupling * factors)`, where the
# elements of `coupling` that count are zero.
mixing = marker("mixing", _mixing_vjp, _mixing_jvp)


def _require_full_rank(values: Term, is_used: Term, single: bool) -> None:
    row = as_row(values)
    require(ew.logical_not(is_negligible(row, row, single) & is_used), NOT_UNIQUE)


def _null_vjp(position: int, d: Term, y: Term, basis: Term, values: Term, *, single: bool) -> Any:
    if position:
        return None
    along, size = T(y) @ d, _column_sizes(d)
    matters = _is_more_than_noise(along - T(along), size, single)
    require(ew.logical_not(matters), NOT_UNIQUE)
    _require_full_rank(values, size.sum((d.rank - 1,), keepdims=True) > 0, single)
    return -(y @ (T(d) @ basis))


def _null_jvp(tangents: Tangents, y: Term, basis: Term, values: Term, *, single: bool) -> Any:
    _require_full_rank(values, y.constant(1) > 0, single)
    return tangents[0] and -(basis @ (T(tangents[0]) @ y))


# null_vectors(vectors, basis, singular values): those that complete the basis. They are a cluster.
null_vectors = marker("null_vectors", _null_vjp, _null_jvp)
