"""Solving and factorising stacks of float64 or complex128 matrices with equal batch axes.

A primitive has one result, so a factorisation stacks its factors as the rows of one matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.linalg import LinAlgError

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import OPTIONAL
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import Type
from ad_compiler.primitives.complexes import hermitian as H
from ad_compiler.primitives.complexes import holomorphic, magnitude, real_part, with_complex_rules
from ad_compiler.primitives.core import Routine, Term
from ad_compiler.primitives.elementwise import logical_not, not_equal, where
from ad_compiler.primitives.markers import marker, require
from ad_compiler.primitives.reductions import expand
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import Tangents, arange, like_last, plus, routine
from ad_compiler.primitives.views import Span, concatenate, index, whole

_SINGULAR = (LinAlgError, "Singular matrix")
_DEPENDENT = (LinAlgError, "QR has no derivative where a column depends on the earlier ones")


def _extents(*types: Type, **_: Any) -> Shape:
    """The number of matrices, and the rows and columns of the last operand."""
    return sizes.product(types[-1].shape[:-2]), *types[-1].shape[-2:]


def with_triangle(*types: Type, lower: bool) -> Shape:
    return *_extents(*types), int(lower)


def matrix_routine(name: str, python: str, **fields: Any) -> Routine:
    return routine(name, python, **{"infer": like_last, "extents": _extents, "cost": 200} | fields)


def offsets(x: Term) -> Term:
    """Row minus column, for each element of a matrix."""
    rows = arange(x, x.shape[-2]).named(f"{OPTIONAL}positions")
    return (expand(rows, (1,)) - arange(x, x.shape[-1])).named(f"{OPTIONAL}row_minus_column")


def triangle(x: Term, lower: bool) -> Term:
    return where(offsets(x) < 0 if lower else offsets(x) > 0, 0, x)


def rows_of(packed: Term, *counts: Extent) -> list[Term]:
    parts, start = [], counts[0] * 0
    for count in counts:
        items = whole(packed.shape)
        items[-2] = Span(start, count)
        parts.append(index(packed, items=tuple(items)))
        start += count
    return parts


def packed(*parts: Term) -> Term:
    return concatenate(*parts, axis=parts[0].rank - 2)


def with_rows(x: Type, rows: Extent, columns: Extent) -> Type:
    return Type(x.dtype, (*x.shape[:-2], rows, columns))


def _solver(name: str, python: str, transposed: bool) -> Routine:
    def vjp(position: int, d: Term, y: Term, a: Term, b: Term) -> Term:
        through = (solve if transposed else solve_transposed)(a, d).named(f"{OPTIONAL}d_right_side")
        return through if position else -y @ T(through) if transposed else -through @ T(y)

    def jvp(tangents: Tangents, y: Term, a: Term, b: Term) -> Term:
        moved = tangents[0] and -((T(tangents[0]) if transposed else tangents[0]) @ y)
        return (solve_transposed if transposed else solve)(a, plus(moved, tangents[1]))

    return matrix_routine(name, python, vjp=vjp, jvp=jvp, failure=_SINGULAR, noun="solution")


solve = _solver("solve", "np.linalg.solve(a, b)", transposed=False)
# For adjoints, which share the factors of `a`. A program's own transpose is factorised anew,
# because it may meet a zero pivot where `a` does not.
solve_transposed = _solver("solve_transposed", "np.linalg.solve(a.mT, b)", transposed=True)


def _triangular_vjp(position: int, d: Term, y: Term, a: Term, b: Term, *, lower: bool) -> Term:
    through = solve_triangular(T(a), d, lower=not lower).named(f"{OPTIONAL}d_right_side")
    return through if position else triangle(-through @ T(y), lower)


def _triangular_jvp(tangents: Tangents, y: Term, a: Term, b: Term, *, lower: bool) -> Term:
    moved = tangents[0] and -(triangle(tangents[0], lower) @ y)
    return solve_triangular(a, plus(moved, tangents[1]), lower=lower)


# Reads only one triangle of `a`.
solve_triangular: Routine = matrix_routine(
    "solve_triangular",
    "solve_triangular(a, b, lower=lower)",
    extents=with_triangle,
    vjp=_triangular_vjp,
    jvp=_triangular_jvp,
    failure=_SINGULAR,
    noun="solution",
)

inv = matrix_routine(
    "inv",
    "np.linalg.inv(a)",
    vjp=lambda _, d, y, a: -(T(y) @ d @ T(y)),
    jvp=lambda tangents, y, a: -(y @ tangents[0] @ y),
    failure=_SINGULAR,
    noun="inverse",
)


def per_matrix(x: Type) -> Type:
    return Type(x.dtype, x.shape[:-2])


def _log_determinant_vjp(_: int, d: Term, y: Term, a: Term) -> Term:
    return (expand(d, (d.rank, d.rank + 1)) if d.rank else d) * T(inv(a))


def _log_determinant_jvp(tangents: Sequence[Term], y: Term, a: Term) -> Term:
    return (tangents[0] * T(inv(a))).sum((a.rank - 2, a.rank - 1))


logabsdet = matrix_routine(
    "logabsdet",
    "np.linalg.slogdet(a)[1]",
    infer=per_matrix,
    vjp=_log_determinant_vjp,
    jvp=_log_determinant_jvp,
    noun="logdet",
)
# Of a complex matrix.
logdet = matrix_routine(
    "logdet",
    "(np.log(np.linalg.slogdet(a)[0]) + np.linalg.slogdet(a)[1])",
    infer=per_matrix,
    vjp=_log_determinant_vjp,
    jvp=_log_determinant_jvp,
    noun="logdet",
)
detsign = matrix_routine("detsign", "np.linalg.slogdet(a)[0]", infer=per_matrix, noun="sign")


def identity_like(x: Term) -> Term:
    return offsets(x).equals(0).astype(x.dtype).broadcast_to(x.shape)


# In native code, `solve`, `inv` and the determinants are made of the next three. There the first
# gives L and U above a row of pivots, which only the other two read; in NumPy it keeps the matrix.
# A singular matrix fails only when it is solved for.
lu_factor = matrix_routine(
    "lu_factor",
    "np.insert(a, a.shape[-1], 0, -2)",
    infer=lambda a: with_rows(a, a.shape[-1] + 1, a.shape[-1]),
)
lu_solve = matrix_routine(
    "lu_solve",
    "np.linalg.solve(a[..., :-1, :].mT if transposed else a[..., :-1, :], b)",
    extents=lambda lu, b, transposed: (*_extents(b), int(transposed)),
    failure=_SINGULAR,
)
lu_determinant = matrix_routine(
    "lu_determinant",
    "(np.linalg.det(a[..., :-1, :]), *np.linalg.slogdet(a[..., :-1, :]))[wanted]",
    infer=lambda lu, wanted: per_matrix(lu),
    extents=lambda lu, wanted: (sizes.product(lu.shape[:-2]), lu.shape[-1], wanted),
)


def _from_lower(x: Term) -> Term:
    """The Hermitian matrix that a routine which reads only the lower triangle takes `x` for."""
    mirrored = where(offsets(x) < 0, H(x), x)
    return where(offsets(x).equals(0), real_part(x), mirrored) if x.is_complex else mirrored


def _onto_lower(d: Term) -> Term:
    """The transpose of `_from_lower`."""
    return where(offsets(d) > 0, d + H(d), where(offsets(d) < 0, 0, real_part(d)))


def _lower_half(x: Term) -> Term:
    x = x.named(f"{OPTIONAL}projected")
    return where(offsets(x).equals(0), 0.5 * x, triangle(x, lower=True))


def _between_inverses(factor: Term, x: Term, lower: bool) -> Term:
    """`inv(factor) @ x @ inv(factor).conj().T`."""
    left = solve_triangular(factor, x, lower=lower).named(f"{OPTIONAL}solved_once")
    return H(solve_triangular(factor, H(left), lower=lower).named(f"{OPTIONAL}solved_twice"))


def cholesky_adjoint_formula(factor: Term, d: Term) -> Term:
    return _onto_lower(_between_inverses(H(factor), _lower_half(H(factor) @ d), False))


def _cholesky_vjp(_: int, d: Term, y: Term, a: Term) -> Term:
    if y.is_complex or Type(y.dtype, y.shape[-2:]).is_tiny:  # a tiny one's formula is unrolled
        return cholesky_adjoint_formula(y, d)
    return cholesky_adjoint(y, d)


def _cholesky_adjoint_vjp(position: int, d: Term, _: Term, factor: Term, given: Term) -> Term:
    moved, given = _between_inverses(factor, _from_lower(d), True), triangle(given, True)
    if position:
        return triangle(factor @ _lower_half(moved), True)
    through = solve_triangular(T(factor), _from_lower(T(factor) @ given) @ moved, lower=False)
    return triangle(given @ T(_lower_half(moved)) - through, True)


def _cholesky_adjoint_jvp(tangents: Tangents, _: Term, factor: Term, given: Term) -> Term:
    direct = tangents[1] and cholesky_adjoint(factor, tangents[1])
    if not tangents[0]:
        return direct
    tangent, given = triangle(tangents[0], True), triangle(given, True)
    moved, half = solve_triangular(factor, tangent, lower=True), _lower_half(T(factor) @ given)
    inner = _lower_half(T(tangent) @ given) - T(moved) @ half - half @ moved
    return plus(direct, _onto_lower(_between_inverses(T(factor), inner, False)))


# Reads the lower triangles of a real factor and of its cotangent.
cholesky_adjoint: Routine = matrix_routine(
    "cholesky_adjoint",
    "cholesky_adjoint(a, b)",
    vjp=_cholesky_adjoint_vjp,
    jvp=_cholesky_adjoint_jvp,
    noun="gradient",
)
cholesky = matrix_routine(
    "cholesky",
    "np.linalg.cholesky(a)",
    vjp=_cholesky_vjp,
    jvp=lambda tangents, y, a: (
        y @ _lower_half(_between_inverses(y, _from_lower(tangents[0]), True))
    ),
    failure=(LinAlgError, "Matrix is not positive definite"),
    noun="factor",
)


# As `cholesky`, but its first element is -inf where that would raise.
tried_cholesky = matrix_routine("tried_cholesky", "tried_cholesky(a)", noun="factor")
# By routine: whether it will succeed, from its first operand.
FORESEEN: dict[Any, Callable[[Term], Term]] = {
    **dict.fromkeys((solve, inv), lambda a: not_equal(detsign(a), 0)),  # of the same factorisation
    cholesky: lambda a: not_equal(tried_cholesky(a), -math.inf),
}


def diagonal_as_row(x: Term) -> Term:
    return where(offsets(x).equals(0), x, 0).sum((x.rank - 2,), keepdims=True)


def _is_dependent(r: Term) -> Term:
    """The columns that the earlier ones span. Dividing by their remainders spoils later columns."""
    size = magnitude(r).sum((r.rank - 2,), keepdims=True)
    is_early = arange(r, r.shape[-1]) < arange(r, r.shape[-1]).constant(r.shape[-1] - 1)
    return (magnitude(diagonal_as_row(r)) < 1e-14 * size) & is_early


def _qr_vjp(_: int, d: Term, y: Term, a: Term) -> Term:
    (q, r), (d_q, d_r) = (rows_of(x, *a.shape[-2:]) for x in (y, d))
    mixed = d_q + q @ _from_lower(r @ H(d_r) - H(d_q) @ q)
    is_used = magnitude(mixed).sum((a.rank - 2,), keepdims=True) > 0
    require(logical_not(_is_dependent(r) & is_used), _DEPENDENT)
    return H(solve_triangular(r, H(mixed), lower=False))


def _qr_jvp(tangents: Sequence[Term], y: Term, a: Term) -> Term:
    q, r = rows_of(y, *a.shape[-2:])
    require(logical_not(_is_dependent(r)), _DEPENDENT)
    moved = T(solve_triangular(T(r), T(tangents[0]), lower=True))
    upper = H(_onto_lower(H(q) @ moved))
    return packed(moved - q @ upper, upper @ r)


# Q above R, of a matrix that is at least as tall as it is wide.
qr = matrix_routine(
    "qr",
    "np.concatenate(np.linalg.qr(a), -2)",
    infer=lambda a: with_rows(a, a.shape[-2] + a.shape[-1], a.shape[-1]),
    vjp=_qr_vjp,
    jvp=_qr_jvp,
    noun="factors",
)


# The square Q of a tall matrix.
complete_q = matrix_routine(
    "complete_q",
    "np.linalg.qr(a, 'complete').Q",
    infer=lambda a: with_rows(a, a.shape[-2], a.shape[-2]),
    noun="basis",
)


def _reflected(q: Term) -> tuple[Term, Term, Term]:
    """Householder's choice makes the rest of Q that of the identity plus `moved @ weights`."""
    m, n = q.shape[-2:]
    moved = q - identity_like(q)
    top, bottom = rows_of(moved, n, m - n)
    return moved, top, solve(T(top), T(bottom))


def _completion_vjp(_: int, d: Term, y: Term, q: Term) -> Term:
    moved, top, weights = _reflected(q)
    through = solve(top, T(moved) @ d)
    return d @ T(weights) + packed(-(weights @ T(through)), T(through))


def _completion_jvp(tangents: Sequence[Term], y: Term, q: Term) -> Term:
    (t,), (m, n) = tangents, q.shape[-2:]
    moved, top, weights = _reflected(q)
    t_top, t_bottom = rows_of(t, n, m - n)
    return t @ weights + moved @ solve(T(top), T(t_bottom) - T(t_top) @ weights)


# completion(rest, q): the columns that `complete_q` has after those of `q`.
completion = marker("completion", _completion_vjp, _completion_jvp)

holomorphic(solve, solve_transposed, solve_triangular, inv, logdet)
with_complex_rules(detsign, cholesky, tried_cholesky, qr, complete_q)
