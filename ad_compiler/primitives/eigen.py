"""Eigenvalues of general and of Hermitian matrices, and singular values of complex ones.

A complex vector is unique only up to a phase. LAPACK fixes that by making one element real, the
*pivot*, and the derivatives here keep it so. Where values repeat, their vectors have no derivative:
reverse mode raises if it needs one, and forward mode gives NaN.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.linalg import LinAlgError

from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import COMPLEX128, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import reductions
from ad_compiler.primitives.complexes import (
    conj,
    imag,
    modulus,
    real,
    real_part,
    with_complex_rules,
)
from ad_compiler.primitives.complexes import hermitian as H
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.elementwise import logical_not, over, stop_gradient, where
from ad_compiler.primitives.markers import marker, require
from ad_compiler.primitives.matrices import (
    diagonal_as_row,
    inv,
    offsets,
    packed,
    rows_of,
    with_rows,
)
from ad_compiler.primitives.reductions import expand
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import Tangents, arange, helper, host_routine, plus

REPEATED = 1e-11  # a gap, in units of the largest value
SMALLEST_PIVOT = 1e-7  # dividing by less would cost more than half of the digits

_REPEATED = (
    LinAlgError,
    "no derivative can be found for the vectors of a repeated eigenvalue or singular value. "
    "Write the function with solve, expm or matrix products, or move the values apart",
)
_DEFECTIVE = LinAlgError, "a repeated eigenvalue has too few eigenvectors, and so no derivative"
_PENCIL = (
    LinAlgError,
    "of a generalised eigenproblem, only a finite eigenvalue that does not repeat has a "
    "derivative, and only a first one. Use eigh, or eig(solve(b, a))",
)
_PHASE = LinAlgError, "no derivative: the result depends on the phase that was chosen for a vector"


@helper
def packed_eig(a: Any) -> Any:
    """A row of eigenvalues above the matrix of eigenvectors, always complex."""
    values, vectors = np.linalg.eig(a)
    return np.concatenate([values[..., None, :], vectors], -2).astype(complex)


@helper
def packed_complex_svd(a: Any) -> Any:
    """U, a row of singular values, and V, one above the other."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vh.mT.conj()], -2)


def _down(x: Term) -> Term:
    return x.sum((x.rank - 2,), keepdims=True)


def _any_down(flags: Term) -> Term:
    return reductions.any(flags, axes=(flags.rank - 2,), keepdims=True)


def _largest(x: Term, axis: int) -> Term:
    return reductions.max(x, axes=(x.rank + axis,), keepdims=True)


class _Gaps(NamedTuple):
    """Between each pair of a row of values."""

    differences: Term
    is_close: Term

    @classmethod
    def of(cls, row: Term) -> _Gaps:
        gaps = row - T(row)
        return cls(gaps, ew.less_equal(modulus(gaps), REPEATED * _largest(modulus(row), -1)))

    def over(self, x: Term) -> Term:
        return where(self.is_close, 0, x) / where(self.is_close, 1, self.differences)

    def shared(self, row: Term) -> Term:
        """The mean over each cluster, since ties share equally."""
        return _down(where(self.is_close, T(row), 0)) / _down(self.is_close.astype(row.dtype))

    def is_repeated(self) -> Term:
        return _any_down(self.is_close & ew.not_equal(offsets(self.is_close), 0))


class _Pivots(NamedTuple):
    """Of a matrix of vectors: where each one's pivot is, and its reciprocal if that is of use."""

    mask: Term
    reciprocals: Term

    @classmethod
    def of(cls, vectors: Term, row: Extent | None) -> _Pivots:
        """Without a `row`, it is the first of the largest real elements."""
        rows = expand(arange(vectors, vectors.shape[-2]), (1,))
        if row is None:
            size = stop_gradient(where(imag(vectors).equals(0), modulus(vectors), 0))
            first = -_largest(where(size.equals(_largest(size, -2)), -rows, -(2**62)), -2)
        mask = rows.equals(first if row is None else rows.constant(row))
        pivots = _down(where(mask, real(vectors), 0))
        is_small = ew.absolute(pivots) < SMALLEST_PIVOT
        return cls(mask, where(is_small, 0, 1 / where(is_small, 1, pivots)))

    def turning(self, tangent: Term) -> Term:
        """How fast a tangent turns each pivot away from the real axis, times `1j`."""
        return (_down(where(self.mask, imag(tangent), 0)) * self.reciprocals).astype(
            COMPLEX128
        ) * 1j

    def transposed(self, along: Term, size: Term) -> Term:
        """`along` has each vector's product with its cotangent, whose size is `size`."""
        matters = ew.absolute(imag(along)) > 1e-8 * size
        require(logical_not(matters & self.reciprocals.equals(0)), _PHASE)
        return where(self.mask, (imag(along) * self.reciprocals).astype(COMPLEX128) * 1j, 0)


def _diagonal(row: Term, others: Term) -> Term:
    return where(offsets(others).equals(0), row, others)


def _is_defective(vectors: Term, gaps: _Gaps) -> Term:
    is_parallel = modulus(H(vectors) @ vectors) > 1 - 1e-12
    return _any_down(is_parallel & ew.not_equal(offsets(gaps.is_close), 0))


def _eigen(name: str, python: str, is_hermitian: bool) -> Any:
    def parts(y: Term, lower: bool) -> tuple[Term, Term, _Gaps, _Pivots]:
        values, vectors = rows_of(y, 1, n := y.shape[-1])
        row = (0 if lower else n - 1) if is_hermitian else None
        inverse = H(vectors) if is_hermitian else inv(vectors)
        return vectors, inverse, _Gaps.of(values), _Pivots.of(vectors, row)

    def vjp(_: int, d: Term, y: Term, a: Term, lower: bool = True) -> Term:
        (vectors, inverse, gaps, pivots), (d_values, d_vectors) = (
            parts(y, lower),
            rows_of(d, 1, y.shape[-1]),
        )
        size, along = _down(modulus(d_vectors)), _down(conj(vectors) * d_vectors)
        require(logical_not(gaps.is_repeated() & (size > 0)), _REPEATED)
        if not is_hermitian:
            require(logical_not(_is_defective(vectors, gaps) & (modulus(d_values) > 0)), _DEFECTIVE)
        d_vectors = d_vectors - vectors * real_part(along) - pivots.transposed(along, size)
        angles = conj(gaps.over(conj(H(vectors) @ d_vectors)))
        return (H(inverse) @ _diagonal(gaps.shared(d_values), angles) @ H(vectors)).astype(a.dtype)

    def jvp(tangents: Tangents, y: Term, a: Term, lower: bool = True) -> Term:
        vectors, inverse, gaps, pivots = parts(y, lower)
        turned = inverse @ tangents[0].astype(COMPLEX128) @ vectors
        moved = vectors @ gaps.over(turned)
        moved = moved - vectors * (real_part(_down(conj(vectors) * moved)) + pivots.turning(moved))
        values = gaps.shared(diagonal_as_row(turned))
        if not is_hermitian:
            values = where(_is_defective(vectors, gaps), math.nan, values)
        return packed(values, where(gaps.is_repeated(), complex(math.nan, math.nan), moved))

    return host_routine(
        name,
        python,
        cost=1000,
        infer=lambda a, **_: Type(COMPLEX128, with_rows(a, a.shape[-1] + 1, a.shape[-1]).shape),
        vjp=vjp,
        jvp=jvp,
        failure=(LinAlgError, "Eigenvalues did not converge"),
        noun="eigen",
    )


# Each gives a row of eigenvalues above the eigenvectors. The first takes a real matrix too.
eig = _eigen("eig", "packed_eig(a)", is_hermitian=False)
# It has no derivative, and only says which phase SciPy gives each left eigenvector.
left_vectors = host_routine(
    "left_vectors",
    "scipy.linalg.eig(a, left=True, right=False)[1].astype(complex)",
    cost=1000,
    infer=lambda a: Type(COMPLEX128, a.shape),
)
hermitian_eig = _eigen("hermitian_eig", "packed_eigh(a, lower, False)", is_hermitian=True)


@helper
def packed_pencil(a: Any, b: Any) -> Any:
    """A row of generalised eigenvalues, the left vectors and the right ones, always complex."""
    values, left, right = scipy.linalg.eig(a, b, left=True, check_finite=False)
    return np.vstack([values, left, right]).astype(complex)


def _pencil_parts(y: Term, b: Term) -> tuple[Term, Term, Term, Term]:
    """The values, whether each is finite and simple, and vectors of unit product through `b`."""
    values, left, right = rows_of(y, 1, n := y.shape[-1], n)
    is_finite = modulus(values) < math.inf
    values = where(is_finite, values, 0)
    gaps = ew.less_equal(modulus(values - T(values)), math.sqrt(REPEATED) * modulus(values))
    is_simple = is_finite & logical_not(
        _any_down(gaps & T(is_finite) & ew.not_equal(offsets(gaps), 0))
    )
    norms = where(is_simple, _down(conj(left) * (b.astype(COMPLEX128) @ right)), 1)
    return values, is_simple, left, right / norms


def _pencil_vjp(position: int, d: Term, y: Term, a: Term, b: Term) -> Term:
    (values, is_simple, left, right), n = _pencil_parts(y, b), y.shape[-1]
    d_values, d_vectors = rows_of(d, 1, 2 * n)
    require(d_vectors.equals(0), _PENCIL)
    require(ew.bitwise_or(is_simple, d_values.equals(0)), _PENCIL)
    weights = -conj(values) * d_values if position else d_values
    return ((left * weights) @ H(right)).astype(a.dtype)


def _pencil_jvp(tangents: Tangents, y: Term, a: Term, b: Term) -> Term:
    (values, is_simple, left, right), nan = _pencil_parts(y, b), complex(math.nan, math.nan)
    by_a, by_b = (t and _down(conj(left) * (t.astype(COMPLEX128) @ right)) for t in tangents)
    unknown = y.constant(nan).broadcast_to(left.shape)
    return packed(where(is_simple, plus(by_a, by_b and -values * by_b), nan), unknown, unknown)


# The solutions of `a @ v == w * b @ v`. Only the values have a derivative, and only a first one.
pencil = host_routine(
    "pencil",
    "packed_pencil(a, b)",
    cost=1000,
    infer=lambda a, b: Type(COMPLEX128, (2 * a.shape[0] + 1, a.shape[0])),
    vjp=_pencil_vjp,
    jvp=_pencil_jvp,
    failure=(LinAlgError, "generalized eig algorithm (ggev) did not converge"),
    noun="eigen",
)


def _is_degenerate(s: Term, gaps: _Gaps) -> Term:
    is_zero = ew.less_equal(modulus(s), REPEATED * _largest(modulus(s), -1))
    return ew.bitwise_or(gaps.is_repeated(), is_zero)


def _svd_vjp(_: int, d: Term, y: Term, a: Term, *, is_tall: bool) -> Term:
    m, n = a.shape[-2:]
    (u, s, v), (d_u, d_s, d_v) = (rows_of(x, m, 1, n) for x in (y, d))
    gaps, size = _Gaps.of(s), _down(modulus(d_u)) + _down(modulus(d_v))
    require(logical_not(_is_degenerate(s, gaps) & (size > 0)), _REPEATED)
    along = _down(conj(u) * d_u) + _down(conj(v) * d_v)
    turning = _Pivots.of(v if is_tall else u, 0).transposed(along, size)
    d_u, d_v = (d_u, d_v - turning) if is_tall else (d_u - turning, d_v)
    left, right = H(u) @ d_u, H(v) @ d_v
    angles = over(gaps.over((left - H(left)) * s + T(s) * (right - H(right))), s + T(s))
    own = diagonal_as_row(left)
    inner = _diagonal(gaps.shared(real_part(d_s)) + over(own - real_part(own), s), angles)
    return (u @ inner + over(d_u - u @ left, s)) @ H(v) + u @ H(over(d_v - v @ right, s))


def _svd_jvp(tangents: Tangents, y: Term, a: Term, *, is_tall: bool) -> Term:
    (t,), (m, n) = tangents, a.shape[-2:]
    u, s, v = rows_of(y, m, 1, n)
    gaps, turned = _Gaps.of(s), H(u) @ t @ v
    own = diagonal_as_row(turned)
    left = over(gaps.over(turned * s + T(s) * H(turned)), s + T(s))
    right = over(gaps.over(T(s) * turned + H(turned) * s), s + T(s))
    t_u = u @ _diagonal(over(own - real_part(own), s), left) + over(t @ v - u @ turned, s)
    t_v = v @ right + over(H(t) @ u - v @ H(turned), s)
    turning = _Pivots.of(v if is_tall else u, 0).turning(t_v if is_tall else t_u)
    t_u, t_v = (
        where(_is_degenerate(s, gaps), complex(math.nan, math.nan), moved - x * turning)
        for moved, x in ((t_u, u), (t_v, v))
    )
    return packed(t_u, gaps.shared(real_part(own)), t_v)


# U, a row of singular values, and V.
complex_svd = host_routine(
    "complex_svd",
    "packed_complex_svd(a)",
    cost=1000,
    infer=lambda a, is_tall: with_rows(a, a.shape[-2] + 1 + a.shape[-1], a.shape[is_tall - 2]),
    vjp=_svd_vjp,
    jvp=_svd_jvp,
    failure=(LinAlgError, "SVD did not converge"),
    noun="factors",
)
# The whole of U for a tall matrix, and of V for a wide one.
complex_basis = host_routine(
    "complex_basis",
    "np.linalg.svd(a).U if is_tall else np.linalg.svd(a).Vh.mT.conj()",
    cost=1000,
    infer=lambda a, is_tall: with_rows(a, *[a.shape[-1 - is_tall]] * 2),
    noun="basis",
)


def _arbitrary_vjp(_: int, d: Term, y: Term, a: Term) -> None:
    require(d.equals(0), _PHASE)


# arbitrary(vectors, a) completes a basis of the matrix `a`, in a way that has no derivative.
arbitrary = marker(
    "arbitrary",
    _arbitrary_vjp,
    lambda _, y, a: y.constant(complex(math.nan, math.nan)).broadcast_to(y.shape),
)

with_complex_rules(eig, left_vectors, pencil, hermitian_eig, complex_svd, complex_basis, arbitrary)
