"""Primitives of sparse matrices, each of which is a vector of values with their rows and columns.

Products, sums and selections are gathers and scatters of the values, so they need no rules. The
routines here find the positions for those, and solve.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import BOOL, FLAG, INDEX, INT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.complexes import conjugate, with_complex_rules
from ad_compiler.primitives.core import MaskedTerm, Primitive, Routine, Term, zeros
from ad_compiler.primitives.markers import marker
from ad_compiler.primitives.masking import is_present
from ad_compiler.primitives.reductions import expand
from ad_compiler.primitives.routines import Tangents, helper, host_routine, like_last, plus

# Whether a derivative may be taken by the operand, whose zeros must then be stored too.
# `transforms/autodiff/variation.py` puts the answer in its place.
is_varied = Primitive("is_varied", infer=lambda x: FLAG, noun="is_varied")


@helper
def sorted_slots(major: Any, minor: Any) -> Any:
    """Three rows: each entry's rank among the distinct positions, and those positions in order."""
    stride = int(minor.max(initial=0)) + 1
    if (int(major.max(initial=0)) + 1) * stride >= 2**63:
        raise OverflowError("this sparse matrix has more than 2**63 positions")
    layout = np.zeros((3, len(major)), np.int64)
    distinct, layout[0] = np.unique(major * stride + minor, return_inverse=True)
    layout[1:, : len(distinct)] = np.divmod(distinct, stride)
    return layout


@helper
def matching_runs(keys: Any, others: Any) -> Any:
    """The order that sorts `others`, and for each key the start and the length of its run there."""
    order = np.argsort(others, kind="stable")
    starts, stops = (np.searchsorted(others[order], keys, side) for side in ("left", "right"))
    return order, starts, stops - starts


@helper
def matching_pairs(keys: Any, others: Any) -> Any:
    """Two rows: each `p` and `q` with `keys[p] == others[q]`, in the order of `p` and then `q`."""
    order, starts, lengths = matching_runs(keys, others)
    p = np.repeat(np.arange(len(keys)), lengths)
    return np.stack([p, order[np.arange(len(p)) + (starts + lengths - np.cumsum(lengths))[p]]])


slots = host_routine(
    "slots", "sorted_slots(a, b)", infer=lambda a, _: Type(INT64, (3, *a.shape)), noun="layout"
)
count_pairs = host_routine(
    "count_pairs", "matching_runs(a, b)[2].sum()", infer=lambda *_: INDEX, noun="count"
)
pairs = host_routine(
    "pairs", "matching_pairs(a, b)", infer=lambda *_, count: Type(INT64, (2, count)), noun="pairs"
)


@helper
def lu_factors(values: Any, rows: Any, columns: Any, n: Any, ordering: str, kept: Any = {}) -> Any:  # noqa: B006
    """SuperLU's factors, or None if the matrix is singular.

    The latest are `kept`, up to 2**24 numbers in all, so that a later solve with an equal matrix,
    such as the adjoint's, finds them.
    """
    key, given = (n, ordering, np.vdot(values, values).tobytes()), (values, rows, columns)
    found = kept.pop(key, None)
    if found is None or not all(map(np.array_equal, found[0], given)):
        matrix = scipy.sparse.csc_array((values, (rows, columns)), shape=(n, n))
        matrix.eliminate_zeros()
        options = ("NATURAL", 0.0) if ordering == "triangular" else (ordering,)
        try:
            factors = scipy.sparse.linalg.splu(matrix, *options)
        except RuntimeError:
            factors = None
        # The constant is for what SuperLU allocates however small the matrix is.
        size = 2**14 + 2 * len(values) + (factors.nnz if factors else 0)
        found, room = (tuple(map(np.array, given)), factors, size), 2**24 - size
        for age, (older, entry) in enumerate(reversed(list(kept.items()))):
            room -= entry[2]
            if room < 0 and age > 0:
                kept.pop(older, None)
    kept[key] = found
    return found[1]


@helper
def sparse_solve(values: Any, rows: Any, columns: Any, b: Any, method: str, transposed: Any) -> Any:
    """NaN if there is no solution. `method` is an ordering for SuperLU, or a Krylov method."""
    n, is_direct = len(b), method not in ("cg", "gmres", "bicgstab", "minres")
    if not n:
        return b.copy()
    if is_direct:
        factors = lu_factors(values, rows, columns, n, method)
        return factors.solve(b, "T" if transposed else "N") if factors else np.full_like(b, np.nan)
    if not (np.isfinite(values).all() and np.isfinite(b).all()):
        return np.full_like(b, np.nan)
    matrix = scipy.sparse.csr_array((values, (rows, columns)), shape=(n, n))
    matrix, eps = matrix.T if transposed else matrix, np.finfo(b.dtype).eps
    # A cotangent may have any scale, and the tests for a breakdown are absolute.
    scale = np.abs(b).max() or 1
    x, _ = getattr(scipy.sparse.linalg, method)(matrix, b / scale, rtol=eps**0.75, maxiter=n + 100)
    if not np.abs(matrix @ x - b / scale).max() <= eps**0.6:
        x = sparse_solve(values, rows, columns, b / scale, "COLAMD", transposed)
    return x * (scale if np.abs(matrix @ x - b / scale).max() <= eps**0.25 else np.nan)


def product(values: Term, rows: Term, columns: Term, x: Term, shape: Shape) -> Term:
    """For a rule: the matrix times `x`, which has this shape."""
    total = memory.new(Term(x.builder, zeros(x.builder, Type(x.dtype, shape))))
    terms = (expand(values, (1,)) if x.rank > 1 else values) * memory.gather(x, columns)
    memory.accumulate.emit(x.builder, total.operand, terms.operand, rows.operand)
    return memory.read(total)


def _solve_vjp(
    position: int, d: Term, x: Term, values: Term, rows: Term, columns: Term, _: Term, **attrs: Any
) -> Term | None:
    if position in (1, 2):
        return None
    rows_of_d, rows_of_x = (columns, rows) if attrs["transposed"] else (rows, columns)
    # To conjugate the vectors, and not the matrix, keeps its factors in use.
    flipped = attrs | {"transposed": not attrs["transposed"]}
    d_b = conjugate(solve(values, rows, columns, conjugate(d), **flipped))
    if isinstance(d, MaskedTerm):  # a failed solve whose result is discarded contributes nothing
        is_used = is_present(d).astype(INT64).sum((0,)) > 0
        d_b = ew.where(ew.bitwise_or(is_used, ew.isfinite(d_b)), d_b, 0)
    d_b.named("d_right_side")
    if position:
        return d_b
    multiply = ew.times if isinstance(d, MaskedTerm) else ew.multiply
    terms = multiply(memory.gather(d_b, rows_of_d), memory.gather(conjugate(x), rows_of_x))
    return -terms.named("outer_product").sum(range(1, x.rank))


def _solve_jvp(
    tangents: Tangents, x: Term, values: Term, rows: Term, columns: Term, b: Term, **attrs: Any
) -> Term:
    moved = None
    if tangents[0]:
        targets, sources = (columns, rows) if attrs["transposed"] else (rows, columns)
        moved = -product(tangents[0], targets, sources, x, x.shape)
    return solve(values, rows, columns, plus(tangents[3], moved), **attrs)


# solve(values, rows, columns, b), for a vector or a matrix `b`.
solve: Routine = host_routine(
    "sparse_solve",
    "sparse_solve(a, b, c, d, method, transposed)",
    infer=like_last,
    vjp=_solve_vjp,
    jvp=_solve_jvp,
    cost=2000,
    noun="solution",
)
is_singular = host_routine(
    "is_singular",
    "np.bool_(lu_factors(a, b, c, n, ordering) is None)",
    infer=lambda *_, **__: Type(BOOL),
    cost=2000,
    noun="is_singular",
)
# solution(x, values, rows, columns, b) is `x`, with the derivative that `solve` has there.
solution = marker("solution", _solve_vjp, _solve_jvp)


@helper
def iterated(method: str, matrix: Any, b: Any, start: Any, limits: Any, inverse: Any) -> Any:
    """What one of SciPy's Krylov methods gives: the solution, and after it the status."""
    shape, (rtol, atol, most, restart) = (len(b), len(b)), limits.tolist()
    options = {"rtol": rtol, "maxiter": None if most < 0 else int(most)}
    options |= {"atol": atol} if atol else {}
    options |= {"restart": int(restart)} if restart >= 0 else {}
    options |= {"M": scipy.sparse.csr_array(inverse, shape=shape)} if inverse else {}
    solver = getattr(scipy.sparse.linalg, method)
    x, status = solver(scipy.sparse.csr_array(matrix, shape=shape), b, start.copy(), **options)
    return np.append(x, status).astype(b.dtype)


# iterate(values, rows, columns, b, start, limits, the preconditioner's values and positions)
iterate = host_routine(
    "iterate",
    "iterated(method, (a, (b, c)), d, e, f, (g, tuple(h)) if preconditioned else None)",
    infer=lambda _, __, ___, b, *others, **attrs: Type(b.dtype, (b.shape[0] + 1,)),
    cost=2000,
    noun="outcome",
)

with_complex_rules(is_varied, solve, is_singular, solution, iterate)
