"""Solving and factorising stacks of float64 matrices with equal batch axes.

A primitive has one result, so a factorisation stacks its factors as the rows of one matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import Type
from ad_compiler.primitives.core import Routine, Term
from ad_compiler.primitives.elementwise import over, where
from ad_compiler.primitives.reductions import expand
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import Tangents, arange, like_last, plus, routine
from ad_compiler.primitives.views import Span, concatenate, index, whole

_SINGULAR = (LinAlgError, "Singular matrix")
_NO_SVD = (LinAlgError, "SVD did not converge")


def _extents(*types: Type, **_: Any) -> Shape:
    """The number of matrices, and the rows and columns of the last operand."""
    return sizes.product(types[-1].shape[:-2]), *types[-1].shape[-2:]


def _with_triangle(*types: Type, lower: bool) -> Shape:
    return *_extents(*types), int(lower)


def _routine(name: str, python: str, **fields: Any) -> Routine:
    return routine(name, python, **{"infer": like_last, "extents": _extents, "cost": 200} | fields)


def _offsets(x: Term) -> Term:
    """Row minus column, for each element of a matrix."""
    return expand(arange(x, x.shape[-2]), (1,)) - arange(x, x.shape[-1])


def _triangle(x: Term, lower: bool) -> Term:
    return where(_offsets(x) < 0 if lower else _offsets(x) > 0, 0, x)


def _rows(packed: Term, *counts: Extent) -> list[Term]:
    parts, start = [], counts[0] * 0
    for count in counts:
        items = whole(packed.shape)
        items[-2] = Span(start, count)
        parts.append(index(packed, items=tuple(items)))
        start += count
    return parts


def _packed(*parts: Term) -> Term:
    return concatenate(*parts, axis=parts[0].rank - 2)


def _with_rows(x: Type, rows: Extent, columns: Extent) -> Type:
    return Type(x.dtype, (*x.shape[:-2], rows, columns))


def _solve_vjp(position: int, d: Term, y: Term, a: Term, b: Term) -> Term:
    through = solve(T(a), d)
    return through if position else -through @ T(y)


def _solve_jvp(tangents: Tangents, y: Term, a: Term, b: Term) -> Term:
    return solve(a, plus(tangents[0] and -(tangents[0] @ y), tangents[1]))


solve: Routine = _routine(
    "solve",
    "np.linalg.solve(a, b)",
    vjp=_solve_vjp,
    jvp=_solve_jvp,
    failure=_SINGULAR,
    noun="solution",
)


def _triangular_vjp(position: int, d: Term, y: Term, a: Term, b: Term, *, lower: bool) -> Term:
    through = solve_triangular(T(a), d, lower=not lower)
    return through if position else _triangle(-through @ T(y), lower)


def _triangular_jvp(tangents: Tangents, y: Term, a: Term, b: Term, *, lower: bool) -> Term:
    moved = tangents[0] and -(_triangle(tangents[0], lower) @ y)
    return solve_triangular(a, plus(moved, tangents[1]), lower=lower)


# Reads only one triangle of `a`.
solve_triangular: Routine = _routine(
    "solve_triangular",
    "solve_triangular(a, b, lower)",
    extents=_with_triangle,
    vjp=_triangular_vjp,
    jvp=_triangular_jvp,
    failure=_SINGULAR,
    noun="solution",
)

inv = _routine(
    "inv",
    "np.linalg.inv(a)",
    vjp=lambda _, d, y, a: -(T(y) @ d @ T(y)),
    jvp=lambda tangents, y, a: -(y @ tangents[0] @ y),
    failure=_SINGULAR,
    noun="inverse",
)


def _per_matrix(x: Type) -> Type:
    return Type(x.dtype, x.shape[:-2])


def _log_determinant_vjp(_: int, d: Term, y: Term, a: Term) -> Term:
    return (expand(d, (d.rank, d.rank + 1)) if d.rank else d) * T(inv(a))


def _log_determinant_jvp(tangents: Sequence[Term], y: Term, a: Term) -> Term:
    return (tangents[0] * T(inv(a))).sum((a.rank - 2, a.rank - 1))


logabsdet = _routine(
    "logabsdet",
    "np.linalg.slogdet(a)[1]",
    infer=_per_matrix,
    vjp=_log_determinant_vjp,
    jvp=_log_determinant_jvp,
    noun="logdet",
)
detsign = _routine("detsign", "np.linalg.slogdet(a)[0]", infer=_per_matrix, noun="sign")
det = _routine(
    "det",
    "np.linalg.det(a)",
    infer=_per_matrix,
    vjp=lambda _, d, y, a: _log_determinant_vjp(0, d * y, y, a),
    jvp=lambda tangents, y, a: y * _log_determinant_jvp(tangents, y, a),
    noun="determinant",
)


def identity_like(x: Term) -> Term:
    return _offsets(x).equals(0).astype(x.dtype).broadcast_to(x.shape)


# In native code, `solve`, `inv` and the determinants are made of the next three. There the first
# gives L and U above a row of pivots, which only the other two read; in NumPy it keeps the matrix.
# A singular matrix fails only when it is solved for.
lu_factor = _routine(
    "lu_factor",
    "np.insert(a, a.shape[-1], 0, -2)",
    infer=lambda a: _with_rows(a, a.shape[-1] + 1, a.shape[-1]),
)
lu_solve = _routine(
    "lu_solve",
    "np.linalg.solve(a[..., :-1, :].mT if transposed else a[..., :-1, :], b)",
    extents=lambda lu, b, transposed: (*_extents(b), int(transposed)),
    failure=_SINGULAR,
)
lu_determinant = _routine(
    "lu_determinant",
    "(np.linalg.det(a[..., :-1, :]), *np.linalg.slogdet(a[..., :-1, :]))[wanted]",
    infer=lambda lu, wanted: _per_matrix(lu),
    extents=lambda lu, wanted: (sizes.product(lu.shape[:-2]), lu.shape[-1], wanted),
)


def _from_lower(x: Term) -> Term:
    """The symmetric matrix that a routine which reads only the lower triangle takes `x` for."""
    return where(_offsets(x) < 0, T(x), x)


def _onto_lower(d: Term) -> Term:
    """The transpose of `_from_lower`."""
    return where(_offsets(d) > 0, d + T(d), where(_offsets(d) < 0, 0, d))


def _lower_half(x: Term) -> Term:
    return where(_offsets(x).equals(0), 0.5 * x, _triangle(x, lower=True))


def _between_inverses(factor: Term, x: Term, lower: bool) -> Term:
    """`inv(factor) @ x @ inv(factor).T`."""
    left = solve_triangular(factor, x, lower=lower)
    return T(solve_triangular(factor, T(left), lower=lower))


cholesky = _routine(
    "cholesky",
    "np.linalg.cholesky(a)",
    vjp=lambda _, d, y, a: _onto_lower(_between_inverses(T(y), _lower_half(T(y) @ d), False)),
    jvp=lambda tangents, y, a: (
        y @ _lower_half(_between_inverses(y, _from_lower(tangents[0]), True))
    ),
    failure=(LinAlgError, "Matrix is not positive definite"),
    noun="factor",
)


def _over_gaps(x: Term, values: Term) -> Term:
    """`x[i, j] / (values[j] - values[i])` off the diagonal. Unused vectors may be degenerate."""
    diagonal = _offsets(x).equals(0)
    return over(where(diagonal, 0, x), where(diagonal, 1, values - T(values)))


def _diagonal_as_row(x: Term) -> Term:
    return where(_offsets(x).equals(0), x, 0).sum((x.rank - 2,), keepdims=True)


def _eigh_vjp(_: int, d: Term, y: Term, a: Term, *, lower: bool) -> Term:
    (values, vectors), (d_values, d_vectors) = (_rows(x, 1, a.shape[-1]) for x in (y, d))
    inner = where(_offsets(a).equals(0), d_values, _over_gaps(T(vectors) @ d_vectors, values))
    gradient = _onto_lower(vectors @ inner @ T(vectors))
    return gradient if lower else T(gradient)


def _eigh_jvp(tangents: Sequence[Term], y: Term, a: Term, *, lower: bool) -> Term:
    values, vectors = _rows(y, 1, a.shape[-1])
    rotated = T(vectors) @ _from_lower(tangents[0] if lower else T(tangents[0])) @ vectors
    return _packed(_diagonal_as_row(rotated), vectors @ _over_gaps(rotated, values))


# A row of eigenvalues above the matrix of eigenvectors.
eigh = _routine(
    "eigh",
    "packed_eigh(a, lower)",
    infer=lambda a, lower: _with_rows(a, a.shape[-1] + 1, a.shape[-1]),
    extents=_with_triangle,
    vjp=_eigh_vjp,
    jvp=_eigh_jvp,
    failure=(LinAlgError, "Eigenvalues did not converge"),
    noun="eigen",
)


def _svd_vjp(_: int, d: Term, y: Term, a: Term, *, count: Extent) -> Term:
    m, n = a.shape[-2:]
    (u, s, v), (d_u, d_s, d_v) = (_rows(x, m, 1, n) for x in (y, d))
    along_u, along_v = T(u) @ d_u, T(v) @ d_v
    left, right = (_over_gaps(x - T(x), s * s) for x in (along_u, along_v))
    columns = u @ where(_offsets(left).equals(0), d_s, left * s + T(s) * right)
    if m != count:
        columns += over(d_u - u @ along_u, s)
    gradient = columns @ T(v)
    return gradient if n == count else gradient + u @ T(over(d_v - v @ along_v, s))


def _svd_jvp(tangents: Sequence[Term], y: Term, a: Term, *, count: Extent) -> Term:
    (t,), (m, n) = tangents, a.shape[-2:]
    u, s, v = _rows(y, m, 1, n)
    rotated = T(u) @ t @ v

    def turned(basis: Term, inside: Term, moved: Term, other: Term) -> Term:
        within = basis @ _over_gaps(inside * s + T(inside * s), s * s)
        if basis.shape[-2] == count:
            return within
        return within + over(moved @ other - basis @ inside, s)

    return _packed(
        turned(u, rotated, t, v), _diagonal_as_row(rotated), turned(v, T(rotated), T(t), u)
    )


# U, a row of singular values, and V. `count` is the smaller extent of the matrix.
svd = _routine(
    "svd",
    "packed_svd(a)",
    infer=lambda a, count: _with_rows(a, a.shape[-2] + 1 + a.shape[-1], count),
    vjp=_svd_vjp,
    jvp=_svd_jvp,
    failure=_NO_SVD,
    noun="factors",
)


def _qr_vjp(_: int, d: Term, y: Term, a: Term) -> Term:
    (q, r), (d_q, d_r) = (_rows(x, *a.shape[-2:]) for x in (y, d))
    mixed = d_q + q @ _from_lower(r @ T(d_r) - T(d_q) @ q)
    return T(solve_triangular(r, T(mixed), lower=False))


def _qr_jvp(tangents: Sequence[Term], y: Term, a: Term) -> Term:
    q, r = _rows(y, *a.shape[-2:])
    moved = T(solve_triangular(T(r), T(tangents[0]), lower=True))
    upper = T(_onto_lower(T(q) @ moved))
    return _packed(moved - q @ upper, upper @ r)


# Q above R, of a matrix that is at least as tall as it is wide.
qr = _routine(
    "qr",
    "np.concatenate(np.linalg.qr(a), -2)",
    infer=lambda a: _with_rows(a, a.shape[-2] + a.shape[-1], a.shape[-1]),
    vjp=_qr_vjp,
    jvp=_qr_jvp,
    noun="factors",
)


def _pinv_jvp(tangents: Tangents, y: Term, a: Term, cutoff: Term) -> Term | None:
    if (t := tangents[0]) is None:
        return None
    beyond_range, beyond_rows = T(t) - T(t) @ a @ y, T(t) - y @ a @ T(t)
    return y @ T(y) @ beyond_range + beyond_rows @ T(y) @ y - y @ t @ y


def _pinv_vjp(position: int, d: Term, y: Term, a: Term, cutoff: Term) -> Term | None:
    if position:
        return None
    beyond_range, beyond_rows = d - d @ a @ y, d - y @ a @ d
    return T(y @ T(y) @ beyond_range + beyond_rows @ T(y) @ y) - T(y) @ (d @ T(y))


# `b` holds the relative cutoff of each matrix. The derivative assumes that the rank is stable.
pinv = _routine(
    "pinv",
    "np.linalg.pinv(a, b[..., 0])",
    infer=lambda a, cutoff: _with_rows(a, a.shape[-1], a.shape[-2]),
    extents=lambda a, cutoff: _extents(a),
    vjp=_pinv_vjp,
    jvp=_pinv_jvp,
    failure=_NO_SVD,
    noun="inverse",
)
