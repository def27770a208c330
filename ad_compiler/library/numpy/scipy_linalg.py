"""SciPy's linear algebra."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT32, FLOAT64, is_floating, real_dtype
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.conversion import asarray, cast, full, retag, stop_gradient
from ad_compiler.library.numpy import linalg
from ad_compiler.library.numpy.basics import (
    check,
    doubled,
    inexact,
    matrix_transpose,
    pick,
    promoted,
    span,
    unboxed,
    with_rank,
)
from ad_compiler.library.numpy.creation import diagonal_offsets, eye
from ad_compiler.library.numpy.linalg import in_double, solved, square_matrices
from ad_compiler.library.numpy.reductions import largest
from ad_compiler.library.numpy.registry import constant_of, option, provides, refuse
from ad_compiler.primitives import matrices
from ad_compiler.tracer.array import Array, Kind


def check_finite_if(wanted: Any, *arrays: Any) -> None:
    for array in arrays if wanted else ():
        check(reductions.all(arithmetic.isfinite(array)), "array must not contain infs or NaNs")


def for_lapack(x: Any) -> Any:
    """SciPy takes the narrowest type of LAPACK's that holds the numbers."""
    x = asarray(x)
    return cast(x, np.promote_types(x.dtype, FLOAT32))


def _length(x: Any) -> Any:
    """Scaled by a power of two, so that no square overflows or underflows."""
    wide = doubled(x)
    size = stop_gradient(largest(abs(wide), initial=0))
    unit = arithmetic.where(size < 2.0**-400, 2.0**600, 1.0)
    unit = arithmetic.where(size > 2.0**400, 2.0**-600, unit)
    return cast(linalg.norm(wide * unit) / unit, real_dtype(x.dtype))


@provides("scipy.linalg.norm")
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True
) -> Any:
    check_finite_if(check_finite, a)
    a = asarray(a)
    result = linalg.norm(a, ord, axis, keepdims)
    if real_dtype(a.dtype) not in (FLOAT32, FLOAT64) or axis is not None or keepdims:
        return result
    if isinstance(ord, Array) and is_floating(ord.dtype) and a.ndim == 1:
        return unboxed(arithmetic.where(ord == 2, _length(a), result))
    # These SciPy leaves to BLAS and LAPACK, which give a Python float.
    if (a.ndim, constant_of(ord)) not in ((1, None), (1, 2), (2, 1), (2, math.inf)):
        return result
    return retag(cast(_length(a) if a.ndim == 1 else result, FLOAT64), Kind.PYTHON)


@provides("scipy.linalg.cholesky")
def cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    check_finite_if(check_finite, a)
    return linalg.cholesky(with_rank(for_lapack(a), 2), upper=not lower)


@provides("scipy.linalg.cho_factor")
def cho_factor(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    factor, a = cholesky(a, lower, check_finite=check_finite), with_rank(a, 2)
    offsets = diagonal_offsets(factor.shape[-1])
    return arithmetic.where(
        offsets > 0 if lower else offsets < 0, cast(a, factor.dtype), factor
    ), lower


@provides("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> Any:
    check_finite_if(check_finite, a, b)
    a, b, lower = square_matrices(for_lapack(a)), for_lapack(b), bool(lower)
    if unit_diagonal:
        a = arithmetic.where(eye(a.shape[-1], dtype=bool), 1, a)
    if option("trans", trans, 0, 1, 2, "N", "T", "C") not in (0, "N"):
        a, lower = (linalg.hermitian if trans in (2, "C") else matrix_transpose)(a), not lower
    return solved(
        a, b, lambda *operands: in_double(matrices.solve_triangular, *operands, lower=lower)
    )


@provides("scipy.linalg.cho_solve")
def cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Any:
    factor, lower = c_and_lower
    half = solve_triangular(factor, b, 2 * (not lower), lower, check_finite=check_finite)
    return solve_triangular(factor, half, 2 * bool(lower), lower, check_finite=False)


@provides("scipy.linalg.block_diag")
def block_diag(*arrs: Any) -> Any:
    blocks = [with_rank(block, 2) for block in promoted(*arrs)]
    result = full([sum(block.shape[k] for block in blocks) for k in (0, 1)], 0, blocks[0].dtype)
    row = column = 0
    for block in blocks:
        height, width = block.shape
        span(span(result, 0, row, height), 1, column, width)[...] = block
        row, column = row + height, column + width
    return result


@provides("scipy.linalg.solve")
def solve(
    a: Any, b: Any, lower: Any = False, *, check_finite: Any = True, assume_a: Any = None
) -> Any:
    check_finite_if(check_finite, a, b)
    a, b = (for_lapack(inexact(x)) for x in promoted(a, b))
    kinds = ("gen", "general", "sym", "symmetric", "her", "hermitian", "pos", "positive definite")
    kind = (option("assume_a", assume_a, None, *kinds) or "gen")[:3]
    if kind == "pos":
        return cho_solve(cho_factor(a, lower, check_finite=False), b, check_finite=False)
    if kind != "gen":
        mirrored = linalg.symmetric_from if kind == "sym" else linalg.hermitian_from
        a = mirrored(square_matrices(a), lower)
    return linalg.solve(a, b)


@provides("scipy.linalg.inv")
def inv(a: Any, *, check_finite: Any = True) -> Any:
    check_finite_if(check_finite, a)
    return linalg.inv(for_lapack(a))


@provides("scipy.linalg.det")
def det(a: Any, *, check_finite: Any = True) -> Any:
    check_finite_if(check_finite, a)
    return linalg.det(doubled(a))


@provides("scipy.linalg.toeplitz")
def toeplitz(c: Any, r: Any = None) -> Any:
    column, row = promoted(with_rank(c, 1), with_rank(arithmetic.conj(c) if r is None else r, 1))
    if column.ndim > 1 or row.ndim > 1:
        refuse("`toeplitz` of a batch", "Pass vectors.")
    values = shapes.concatenate([column[::-1], row[1:]])
    return pick(values, diagonal_offsets(column.size, row.size) + (column.size - 1))
