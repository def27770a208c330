"""The exponential of a matrix, by scaling and squaring."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir.types import is_inexact
from ad_compiler.library.numpy.registry import provides
from ad_compiler.tracer.array import parsed

DEGREE = 15  # of a Taylor polynomial that is exact to rounding up to a norm of one half


@parsed
def _exponential(a: Any) -> Any:
    """Of a stack of matrices in double precision, each scaled by its own norm.

    A slow rate beside a fast one is lost if it is added to one after scaling. So the diagonal is
    kept apart, both as it is and less one, and each form is used where it is the more accurate.
    """
    identity = np.eye(a.shape[-1])
    size = np.linalg.matrix_norm(a, ord=1, keepdims=True)
    squarings = np.where((size > 0.5) & (size < np.inf), np.ceil(np.log2(size)) + 1, 0)
    scaled = a * np.exp2(-squarings)
    series = np.zeros_like(a)
    for order in range(DEGREE, 0, -1):
        series = (scaled + scaled @ series) / order
    off = np.where(identity == 0, series, 0)
    excess = np.diagonal(series, 0, -2, -1)[..., None, :] + 0
    diagonal = 1 + excess
    for step in range(int(np.max(squarings, initial=0))):
        is_due, square = step < squarings, off @ off
        returning = np.diagonal(square, 0, -2, -1)[..., None, :]
        off = np.where(is_due & (identity == 0), square + off * (diagonal + diagonal.mT), off)
        less_one, whole = excess * (2 + excess) + returning, diagonal * diagonal + returning
        is_near = np.abs(less_one) < 0.5
        excess = np.where(is_due, np.where(is_near, less_one, whole - 1), excess)
        diagonal = np.where(is_due, np.where(is_near, 1 + less_one, whole), diagonal)
    return np.where(identity == 0, off, diagonal)


@provides("scipy.linalg.expm")
@parsed
def expm(A: Any) -> Any:
    a = np.asarray(A)
    if a.ndim < 2 and a.size == 1:
        return np.exp(a.astype(np.promote_types(a.dtype, np.float64))).reshape(1, 1)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    wide = a.astype(np.promote_types(a.dtype, np.float64))
    result = _exponential(wide)
    # An infinity in a triangular matrix spoils neither the diagonal nor the other triangle.
    above = np.arange(a.shape[-1]) - np.arange(a.shape[-1])[:, None]
    is_lower = np.all((above <= 0) | (wide == 0), (-2, -1), keepdims=True)
    is_upper = np.all((above >= 0) | (wide == 0), (-2, -1), keepdims=True)
    is_known = (is_lower & (above >= 0)) | (is_upper & (above <= 0))
    is_spoilt = is_known & ~np.all(np.isfinite(result), (-2, -1), keepdims=True)
    known = np.where(above == 0, np.exp(np.where(is_spoilt & (above == 0), wide, 0)), 0)
    result = np.where(is_spoilt, known, result)
    return result.astype(np.promote_types(a.dtype, np.float32 if is_inexact(a.dtype) else float))
