"""Sums, moments and norms. An empty tuple of axes means all of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ad_compiler.ir.types import is_inexact
from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.conversion import cast
from ad_compiler.library.neural.precision import rounded_once, widen
from ad_compiler.library.numpy import linalg, statistics
from ad_compiler.library.numpy.reductions import logsumexp
from ad_compiler.library.promotion import result_dtype
from ad_compiler.ops.lists import SEQUENCES, pass_run_time_lists
from ad_compiler.ops.table import (
    Function,
    Scalar,
    check_choice,
    define,
    operation,
    rebuilt,
    require_positive,
    tensor,
)
from ad_compiler.primitives import elementwise as ew
from ad_compiler.runtime.objects.dtypes import int32
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import apply, named


def reduced_axes(axis: Any, x: Tensor) -> Any:
    if isinstance(axis, list | tuple) and not axis:
        return None
    return None if not x.ndim and axis in (0, -1) else axis


@operation("sum")
def sum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return reductions.sum(input, reduced_axes(dim, input), keepdim, dtype)


@operation(".sum")
def sum_method(
    input: Tensor, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    if isinstance(dtype, bool):  # the other overload: sum(dim, keepdim)
        dtype, keepdims = None, dtype
    return sum(input, axis, keepdims, dtype=dtype)


@operation("[.]mean")
def mean(x: Tensor, axis: Any = None, keep_dims: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean of integers is truncated."""
    x = x if dtype is None else cast(x, dtype)
    if x.dtype.kind == "b":
        raise TypeError("the mean of booleans needs a dtype; cast them first")
    axis = reduced_axes(axis, x)
    if is_inexact(x.dtype):
        return reductions.mean(x, axis, keep_dims)
    total = reductions.sum(x, axis, keep_dims)
    count = cast(reductions.count(x, axis), total.dtype)
    return cast(apply(ew.integer_mean, total, count), x.dtype)


@operation("[.]nansum")
def nansum(input: Tensor, axis: Any = None, keepdims: bool = False, *, dtype: Any = None) -> Tensor:
    return sum(input.masked_fill(arithmetic.isnan(input), 0), axis, keepdims, dtype=dtype)


@operation("[.]nanmean")
def nanmean(
    input: Tensor, axis: Any = None, keepdims: bool = False, *, dtype: Any = None
) -> Tensor:
    total = nansum(input, axis, keepdims, dtype=dtype)
    return total / sum(input == input, axis, keepdims, dtype=total.dtype)


@operation("[.]prod")
def prod(input: Tensor, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> Tensor:
    return reductions.prod(input, reduced_axes(axis, input), keep_dims, dtype)


def _reduction(reduce: Function) -> Function:
    def reduction(input: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        return reduce(input, reduced_axes(axis, input), keepdims)

    return reduction


all = define("[.]all", _reduction(reductions.all))
any = define("[.]any", _reduction(reductions.any))
define("[.]logsumexp", _reduction(rounded_once(logsumexp)))


def _reducing_operator(reduce: Function) -> Function:
    return lambda x, axis=(), *, keep_dims=False: reduce(x, axis, keep_dims)


define("ReduceMean", _reducing_operator(mean))
define("ReduceProd", _reducing_operator(lambda x, *args: prod(x, *args, tensor(x).dtype)))
define("ReduceAll", _reducing_operator(all))
define("ReduceAny", _reducing_operator(any))


@operation("ReduceSum")
def reduce_sum(
    x: Tensor, axis: Any = (), *, keep_dims: bool = False, skip_mode: bool = False
) -> Tensor:
    """With `skip_mode`, no axes means none and not all."""
    return cast(reductions.sum(x, axis if skip_mode else reduced_axes(axis, x), keep_dims), x.dtype)


define("reduce_sum", lambda x, axis=(): reduce_sum(x, axis))
define("reduce_mean", lambda x, axis=(): mean(x, axis))


def _define_spread(name: str, measure: Function, correction: int) -> None:
    @operation(name)
    def function(input: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
        axes = reduced_axes(axis, input)
        return rounded_once(measure)(input, axes, ddof=int(ddof), keepdims=keepdims)

    @operation(f"{name}_mean")
    def with_mean(input: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
        return function(input, axis, ddof, keepdims), mean(input, axis, keepdims)

    @operation(f".{name}")
    def method(input: Tensor, *args: Any, **options: Any) -> Tensor:
        """As the function, or with the keywords `dim`, `correction` and `keepdim`."""
        if options.keys() & {"dim", "keepdim", "correction"}:
            return function(input, *args, ddof=options.pop("correction", correction), **options)
        return function(input, *args, **options)


# The defaults of the second spelling differ so in MindSpore.
_define_spread("var", statistics.var, correction=1)
_define_spread("std", statistics.std, correction=0)


@operation("[.]count_nonzero")
def count_nonzero(x: Tensor, axis: Any = (), keep_dims: bool = False, dtype: Any = int32) -> Tensor:
    return sum(x != 0, axis, keep_dims, dtype=dtype)


@rounded_once
def vector_norm(x: Tensor, order: Any = 2, axis: Any = None, keepdims: bool = False) -> Any:
    return tensor(linalg.vector_norm(x, axis=reduced_axes(axis, x), keepdims=keepdims, ord=order))


@operation("[.]norm")
def norm(
    A: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """A vector norm over one axis, or a matrix norm over two. The default takes any number."""
    A = A if dtype is None else cast(A, dtype)
    if ord is None:
        return vector_norm(A, 2, dim, keepdim)
    return tensor(rounded_once(linalg.norm)(A, ord, dim, keepdim))


@operation("LpNorm")
def lp_norm(
    input: Tensor, *, axis: Any, p: int = 2, keep_dims: bool = False, epsilon: float = 1e-12
) -> Tensor:
    return arithmetic.maximum(vector_norm(input, p, axis, keep_dims), epsilon)


@operation("cdist")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The distance of each row of `x1` from each row of `x2`."""
    return vector_norm(x1[..., :, None, :] - x2[..., None, :, :], p, -1)


@operation("L2Normalize")
def l2_normalize(x: Tensor, *, axis: Any = 0, epsilon: float = 1e-4) -> Tensor:
    squares = sum(arithmetic.squared_modulus(widen(x)), axis, keepdim=True)
    return cast(x / arithmetic.sqrt(arithmetic.maximum(squares, epsilon)), x.dtype)


@operation("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """`eps` bounds the product of the two norms."""
    a, b, dtype = widen(x1), widen(x2), result_dtype([x1, x2, 0.0])
    first, second = vector_norm(a, 2, dim, True), vector_norm(b, 2, dim, True)
    # Each is divided by its own norm where that is allowed, so that nothing overflows.
    is_small = first * second < eps
    a, b = a / arithmetic.where(is_small, eps, first), b / arithmetic.where(is_small, 1, second)
    return cast(sum(a * b, dim), dtype)


@pass_run_time_lists
@operation("clip_by_global_norm")
def clip_by_global_norm(x: Any, clip_norm: Scalar = 1.0, use_norm: Any = None) -> Any:
    """Scale Tensors alike, so that the norm of them all together is at most `clip_norm`."""
    check_choice("use_norm", use_norm, (None,))
    require_positive("clip_norm", clip_norm)
    if not isinstance(x, SEQUENCES):
        return clip_by_global_norm([x], clip_norm)[0]
    x = list(map(tensor, x))
    squares = (sum(arithmetic.squared_modulus(widen(part))) for part in x)
    total = arithmetic.norm_root(functools.reduce(arithmetic.add, squares, tensor(0.0)))
    scale = named(clip_norm / arithmetic.maximum(named(total, "global_norm"), clip_norm), "scale")
    return tuple(cast(part * scale, part.dtype) for part in x)


@pass_run_time_lists
@operation("clip_by_norm")
def clip_by_norm(x: Any, max_norm: Scalar, norm_type: float = 2.0) -> Any:
    """As `clip_by_global_norm`, with 1e-6 added to the norm."""
    check_choice("norm_type", norm_type, (2,))
    if not isinstance(x, SEQUENCES):
        return clip_by_norm([x], max_norm, norm_type)[0]
    total = vector_norm(shapes.stack([vector_norm(tensor(part)) for part in x], 0))
    scale = arithmetic.minimum(max_norm / (total + 1e-6), 1)
    return rebuilt(x, [part * scale for part in x])


@operation("all_finite")
def all_finite(inputs: Sequence[Tensor]) -> Tensor:
    """Whether no Tensor holds an inf or a NaN."""
    if not inputs:
        raise ValueError("all_finite needs at least one Tensor")
    flags = (reductions.all(arithmetic.isfinite(x)) for x in inputs)
    return functools.reduce(arithmetic.logical_and, flags)
