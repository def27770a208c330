"""The determinant. It is a polynomial, so its derivatives of every order exist when it is zero."""

from __future__ import annotations

import functools
import operator

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import IF, Block, Var, type_of
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import BOOL, INT64
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.complexes import holomorphic
from ad_compiler.primitives.core import Routine, Term
from ad_compiler.primitives.elementwise import absolute, stop_gradient, where
from ad_compiler.primitives.markers import marker
from ad_compiler.primitives.matrices import (
    diagonal_as_row,
    inv,
    matrix_routine,
    offsets,
    per_matrix,
    rows_of,
    with_rows,
)
from ad_compiler.primitives.reductions import expand
from ad_compiler.primitives.reductions import swap_last as T
from ad_compiler.primitives.routines import Tangents, plus
from ad_compiler.primitives.views import At, index, stack, whole

# Up to this side, native code finds a determinant by scalar arithmetic.
LARGEST_UNROLLED = 3
MOST_CANCELLED = 64

Grid = list[list[Term]]


def elements(a: Term) -> Grid:
    batch, n = whole(a.shape[:-2]), a.shape[-1]
    assert isinstance(n, int)
    return [[index(a, items=(*batch, At(i), At(j))) for j in range(n)] for i in range(n)]


def _minor(rows: Grid, i: int, j: int) -> Grid:
    return [row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]]


def _matrix(rows: Grid) -> Term:
    rank = rows[0][0].rank
    return stack(*(stack(*row, axis=rank) for row in rows), axis=rank)


def _largest_first(rows: Grid) -> Grid:
    """Partial pivoting. An exchange negates a row, which keeps the determinant."""
    top, *others = rows
    for k, row in enumerate(others):
        is_better = absolute(row[0]) > absolute(top[0])
        pairs = list(zip(top, row, strict=True))
        top = [where(is_better, y, x) for x, y in pairs]
        others[k] = [where(is_better, -x, y) for x, y in pairs]
    return [top, *others]


def _crossed(rows: Grid) -> Term:
    """The determinant of two rows. This much of the expansion is as stable as elimination."""
    return rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]


def _eliminated(rows: Grid) -> Term:
    """Of rows whose first pivot is in place, with no step that overflows needlessly."""
    top, *others = rows
    ratios = [ew.over(row[0], top[0]) for row in others]
    rest = [
        [x - ratio * y for x, y in zip(row[1:], top[1:], strict=True)]
        for row, ratio in zip(others, ratios, strict=True)
    ]
    if len(rest) == 1:
        return top[0] * rest[0][0]
    (second, beside), (below, last) = _largest_first(rest)
    both, third = top[0] * second, last - ew.over(below, second) * beside
    return where(_is_within(both, 1e300), both * third, top[0] * (second * third))


def _is_within(x: Term, limit: float) -> Term:
    return (absolute(x) < limit) & (absolute(x) > 1 / limit)


def _carefully(rows: Grid) -> Term:
    """Bareiss's form of elimination divides last, so it is exact for small whole numbers."""
    top, *others = ordered = _largest_first(rows)
    if len(rows) == 2:
        return where(ew.isfinite(direct := _crossed(rows)), direct, _eliminated(ordered))
    minors = [[top[0] * row[j] - row[0] * top[j] for j in (1, 2)] for row in others]
    is_ordinary = (ew.bitwise_or(_is_within(x, 1e60), x.equals(0)) for row in rows for x in row)
    direct = ew.over(_crossed(minors), top[0])
    return where(functools.reduce(operator.and_, is_ordinary), direct, _eliminated(ordered))


def _expanded(rows: Grid) -> tuple[Term, Term]:
    """The expansion by minors, and whether so little has cancelled that it is accurate."""
    if len(rows) == 2:
        return (value := _crossed(rows)), ew.isfinite(value)
    (a, b, c), minors = rows[0], [_minor(rows, 0, j) for j in range(3)]
    x, y, z = map(_crossed, minors)
    p, q, r = (absolute(m[0][0] * m[1][1]) + absolute(m[0][1] * m[1][0]) for m in minors)
    value, size = a * x - b * y + c * z, absolute(a) * p + absolute(b) * q + absolute(c) * r
    underflow = 1e-290 * (1 + absolute(a) + absolute(b) + absolute(c))
    return value, absolute(value) > size * (1 / MOST_CANCELLED) + underflow


def is_unrolled(a: Term) -> bool:
    return isinstance(n := a.shape[-1], int) and 1 <= n <= LARGEST_UNROLLED


def unrolled_determinant(a: Term) -> Term:
    """In element-wise arithmetic, which fuses and runs on every device."""
    if len(rows := elements(a)) == 1:
        return rows[0][0]
    if a.rank > 2:
        return _carefully(rows)
    value, is_accurate = _expanded(rows)
    builder, result = a.builder, Var(type_of(value.operand))
    with builder.inside(Block()) as otherwise:
        otherwise.results = [_carefully(rows).operand]
    builder.add(
        IF, [is_accurate.operand], {}, [result], [Block(results=[value.operand]), otherwise]
    )
    return Term(builder, result)


def _small_cofactors(a: Term) -> Term:
    def cofactor(i: int, j: int) -> Term:
        minor = _minor(rows, i, j)
        if len(minor) == 2:
            value = _crossed(minor)
        else:
            value = det(_matrix(minor)) if len(minor) > 2 else minor[0][0]
        return -value if (i + j) % 2 else value

    if len(rows := elements(a)) == 1:
        return a.constant(1).broadcast_to(a.shape)
    return _matrix([[cofactor(i, j) for j in range(len(rows))] for i in range(len(rows))])


# L, a row d, and R, such that L @ a @ R.T is diag(d) and det(L) * det(R) is one. If `balanced`,
# L and R are well conditioned; otherwise they may hold the inverse.
diagonalised = matrix_routine(
    "diagonalised",
    "diagonalised(a)",
    infer=lambda a, balanced: with_rows(a, 2 * a.shape[-1] + 1, a.shape[-1]),
    extents=lambda a, balanced: (*_count_and_side(a.shape), int(balanced)),
    noun="factors",
)


def _count_and_side(shape: Shape) -> Shape:
    return sizes.product(shape[:-2]), shape[-1]


def _product_without(row: Term, pairs: bool) -> Term:
    """The product of all the elements of a row but each one, or but each pair.

    It is found from logarithms, so that no partial product overflows.
    """

    def of_others(x: Term) -> Term:
        others = x.sum((x.rank - 1,), keepdims=True) - x
        return others - T(x) if pairs else others

    is_zero = row.equals(0)
    size = ew.exp(of_others(ew.log(absolute(where(is_zero, 1, row)))))
    is_negative = ew.bitwise_and(of_others((row < 0).astype(INT64)), 1).astype(BOOL)
    return where(of_others(is_zero.astype(INT64)) > 0, 0, where(is_negative, -size, size))


def _factors(a: Term, balanced: bool) -> list[Term]:
    n = a.shape[-1]
    return rows_of(diagonalised(stop_gradient(a), balanced=balanced), n, 1, n)


def cofactors(a: Term) -> Term:
    """The gradient of the determinant."""
    if isinstance(n := a.shape[-1], int) and 1 <= n <= LARGEST_UNROLLED + 1:
        return _small_cofactors(a).named("cofactors")
    if a.is_complex:  # which raises if the matrix is singular
        return expand(det(a), (a.rank - 2, a.rank - 1)) * T(inv(a))
    left, row, right = _factors(a, balanced=False)
    return _cofactors((T(left) * _product_without(row, pairs=False)) @ right, a)


def _second(a: Term, e: Term) -> Term:
    """The derivative of the cofactors in the direction `e`."""
    left, row, right = _factors(a, balanced=True)
    is_diagonal = offsets(a).equals(0)
    turned = left @ stop_gradient(e) @ T(right)
    others = where(is_diagonal, 0, _product_without(row, pairs=True))
    diagonal = (others * diagonal_as_row(turned)).sum((a.rank - 1,), keepdims=True)
    return _second_derivative(
        T(left) @ where(is_diagonal, diagonal, -others * T(turned)) @ right, a, e
    )


def _third(a: Term, e: Term, f: Term) -> Term:
    """The determinant is linear in each row. So a derivative replaces one row at a time."""
    is_replaced, axis = expand(offsets(a).equals(0), (2,)), a.rank - 2
    a, e, f = (expand(x, (axis,)) for x in (a, e, f))
    terms = _second(where(is_replaced, e, a), where(is_replaced, 0, f))
    return where(is_replaced, 0, terms).sum((axis,))


def _second_jvp(tangents: Tangents, y: Term, a: Term, e: Term) -> Term:
    return plus(tangents[0] and _third(a, e, tangents[0]), tangents[1] and _second(a, tangents[1]))


_cofactors = marker(
    "cofactors", lambda _, d, y, a: _second(a, d), lambda tangents, y, a: _second(a, tangents[0])
)
_second_derivative = marker(
    "cofactors_along",
    lambda position, d, y, a, e: _second(a, d) if position else _third(a, e, d),
    _second_jvp,
)

det: Routine = matrix_routine(
    "det",
    "np.linalg.det(a)",
    infer=per_matrix,
    vjp=lambda _, d, y, a: ew.times(expand(d, (d.rank, d.rank + 1)) if d.rank else d, cofactors(a)),
    jvp=lambda tangents, y, a: (tangents[0] * cofactors(a)).sum((a.rank - 2, a.rank - 1)),
    noun="determinant",
)
holomorphic(det)
