"""Linear algebra, and matrices that are built from diagonals and blocks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler.library import arithmetic, indexing, shapes
from ad_compiler.library.conversion import arange, cast, copy
from ad_compiler.library.numpy import diagonals, linalg, products
from ad_compiler.library.numpy.creation import diagonal_offsets
from ad_compiler.ops.reductions import vector_norm
from ad_compiler.ops.repeating import pad
from ad_compiler.ops.special import from_library
from ad_compiler.ops.table import Scalar, check_choice, define, operation, tensor
from ad_compiler.runtime.objects.dtypes import int64
from ad_compiler.runtime.objects.tensor import Tensor


@operation("[.]inverse MatrixInverse")
def inverse(input: Tensor) -> Tensor:
    return tensor(linalg.inv(input))


@operation("[.]det [.]matrix_determinant")
def det(input: Tensor) -> Tensor:
    return tensor(linalg.det(input))


@operation("[.]slogdet [.]log_matrix_determinant")
def slogdet(input: Tensor) -> tuple[Tensor, ...]:
    """(sign, logarithm of the absolute value) of the determinant."""
    return tuple(map(tensor, linalg.slogdet(input)))


@operation("[.]cholesky")
def cholesky(input_x: Tensor, upper: bool = False) -> Tensor:
    return tensor(linalg.cholesky(input_x, upper=upper))


@operation("[.]svd")
def svd(input: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """(s, u, v), where `input` is `u * s @ v.mT`, or else `s` alone."""
    if not compute_uv:
        return tensor(linalg.svdvals(input))
    u, s, vh = map(tensor, linalg.svd(input, full_matrices))
    return s, u, shapes.swapaxes(vh, -1, -2).conj()


@operation("[.]logdet")
def logdet(input: Tensor) -> Tensor:
    sign, logarithm = slogdet(input)
    return arithmetic.where(sign < 0, math.nan, logarithm)


@operation("[.]qr")
def qr(input: Tensor, mode: str = "reduced") -> tuple[Tensor, ...]:
    check_choice("mode", mode, ("reduced", "complete"))
    return tuple(map(tensor, linalg.qr(input, mode)))


define("Qr", lambda x, *, full_matrices=False: qr(x, "complete" if full_matrices else "reduced"))


@operation("matrix_solve")
def matrix_solve(matrix: Tensor, rhs: Tensor, adjoint: bool = False) -> Tensor:
    return tensor(linalg.solve(matrix.mT.conj() if adjoint else matrix, rhs))


@operation("[.]cholesky_solve")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """`input2` is the factor."""
    lower = (input2.mT if upper else input2).tril()
    return matrix_solve(lower, matrix_solve(lower, input), True)


@operation("[.]cholesky_inverse")
def cholesky_inverse(input_x: Tensor, upper: bool = False) -> Tensor:
    undone = inverse((input_x.mT if upper else input_x).tril())
    return undone.mT @ undone


@operation("[.]matrix_power")
def matrix_power(input: Tensor, n: int) -> Tensor:
    return copy(from_library("numpy.linalg.matrix_power")(input, n))


@operation("pinv")
def pinv(x: Tensor) -> Tensor:
    tolerance = max(map(int, x.shape[-2:])) * float(np.finfo(x.dtype).eps)
    return from_library("numpy.linalg.pinv")(x, tolerance)


@operation("vector_norm")
def norm_of_vectors(
    x: Tensor, ord: Any = 2, axis: Any = None, keepdims: bool = False, *, dtype: Any = None
) -> Tensor:
    return vector_norm(x if dtype is None else cast(x, dtype), ord, axis, keepdims)


@operation("matrix_norm")
def norm_of_matrices(
    A: Tensor, ord: Any = "fro", axis: Any = (-2, -1), keepdims: bool = False, *, dtype: Any = None
) -> Tensor:
    return A.norm(ord, axis, keepdims, dtype=dtype)


@operation("[.]renorm")
def renorm(input: Tensor, p: float, axis: int, maxnorm: float) -> Tensor:
    """Each slice along `axis`, scaled down to a norm of at most `maxnorm`."""
    others = tuple(k for k in range(input.ndim) if k != shapes.axis_of(axis, input.ndim))
    norms = vector_norm(input, p, others, True)
    return input * arithmetic.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


@operation("[.]cov")
def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    centred = input - input.mean(-1, True)
    return (inner(centred, centred.conj()) / (input.shape[-1] - correction)).squeeze()


@operation("vander")
def vander(x: Tensor, N: int | None = None) -> Tensor:
    return shapes.stack([x**k for k in range(int(x.shape[0]) if N is None else N)[::-1]], -1)


@operation("[.]diagonal_scatter")
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    result, steps = copy(input), arange(src.shape[-1], input.kind)
    rows, columns = steps + max(-offset, 0), steps + max(offset, 0)
    shapes.moveaxis(result, (dim1, dim2), (-2, -1))[..., rows, columns] = src
    return result


@operation("[.]cross")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """By default along the first axis of 3 elements."""
    dim = input.shape.index(3) if dim is None else dim
    return tensor(products.cross(input, other, axis=dim))


@operation("[.]inner")
def inner(input: Tensor, other: Tensor) -> Tensor:
    if not (input.ndim and other.ndim):
        return input * other
    return tensor(products.tensordot(input, other, (-1, -1)))


@operation("dist")
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(input - other, p)


@operation("pdist")
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distance of each row from each later one."""
    first, second = indexing.nonzero(tensor(diagonal_offsets(input.shape[-2], None) > 0))
    return vector_norm(input[..., first, :] - input[..., second, :], p, -1)


@operation("[.]diagflat")
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    return tensor(diagonals.diagflat(input, offset))


@operation("diag_embed")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices that have the last axis of `input` on a diagonal."""
    columns = pad(input, (max(offset, 0), max(-offset, 0)))[..., None, :]
    on_diagonal = tensor(diagonal_offsets(columns.shape[-1], None) == offset)
    matrices = arithmetic.where(on_diagonal, columns, cast(tensor(0), input.dtype))
    return shapes.moveaxis(matrices, (-2, -1), (dim1, dim2))


@operation(".fill_diagonal")
def fill_diagonal(input: Tensor, fill_value: Scalar, wrap: bool = False) -> Tensor:
    check_choice("wrap", wrap, (False,))
    check_choice("the number of axes", input.ndim, (2,))
    return input.masked_fill(diagonal_offsets(*input.shape) == 0, fill_value)


@operation("matrix_band_part")
def matrix_band_part(x: Tensor, lower: Scalar, upper: Scalar) -> Tensor:
    """Keep so many diagonals below and above the main one. A negative count keeps all."""
    offsets = tensor(diagonal_offsets(*x.shape[-2:]))
    return x.masked_fill(
        ((offsets < -lower) & (lower >= 0)) | ((offsets > upper) & (upper >= 0)), 0
    )


@operation("block_diag")
def block_diag(*inputs: Any) -> Tensor:
    blocks = [x if x.ndim == 2 else shapes.reshape(x, (1, x.size)) for x in map(tensor, inputs)]
    widths = [block.shape[1] for block in blocks]
    rows = [pad(x, (sum(widths[:k]), sum(widths[k + 1 :]))) for k, x in enumerate(blocks)]
    return copy(shapes.concatenate(rows, 0))


def _triangle(keeps: Any) -> Any:
    def indices(row: Any, col: Any, offset: int = 0, *, dtype: Any = int64) -> Tensor:
        """A row of rows and a row of columns."""
        kept = keeps(tensor(diagonal_offsets(row, col)), offset)
        return cast(shapes.stack(indexing.nonzero(kept), 0), dtype)

    return indices


define("tril_indices", _triangle(arithmetic.less_equal))
define("triu_indices", _triangle(arithmetic.greater_equal))
