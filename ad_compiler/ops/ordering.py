"""Running totals, sorting and searching. Every sort is stable."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.ir.types import is_floating
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.conversion import arange, cast, full
from ad_compiler.library.numpy import calculus, reductions, sorting
from ad_compiler.library.numpy.basics import replaced
from ad_compiler.library.shapes import axis_of
from ad_compiler.ops.indexing import gather_elements, narrow
from ad_compiler.ops.shapes import flip
from ad_compiler.ops.special import from_library
from ad_compiler.ops.table import Function, check_choice, define, operation, tensor
from ad_compiler.runtime.objects.dtypes import int32, int64
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import checked_dtype, require


@operation("cumsum")
def cumsum(x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    natural = int32 if x.dtype.kind == "b" else x.dtype
    return tensor(reductions.cumsum(x, axis, natural if dtype is None else dtype))


@operation(".cumsum")
def cumsum_method(x: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
    """Unlike the function, it sums integers in at least 32 bits, and casts only the totals."""
    is_narrow = not is_floating(x.dtype) and x.dtype.itemsize < 4
    natural = int32 if is_narrow else x.dtype
    wanted = natural if dtype is None else checked_dtype(dtype)
    return cast(cumsum(x, axis, np.promote_types(natural, wanted)), wanted)


@operation("[.]cumprod")
def cumprod(input: Tensor, dim: Any, dtype: Any = None) -> Tensor:
    return tensor(reductions.cumprod(input, dim, dtype))


def _running_operator(running: Function, identity: int) -> Function:
    def operator(x: Tensor, axis: Any, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        """With `exclusive`, each total leaves out its own element."""
        axis = axis_of(axis, x.ndim)
        x = flip(x, axis) if reverse else x
        if exclusive:
            first = full(replaced(x.shape, axis, 1), identity, x.dtype, x.kind)
            x = narrow(shapes.concatenate([first, x], axis), axis, 0, x.shape[axis])
        totals = running(x, axis, x.dtype)
        return flip(totals, axis) if reverse else totals

    return operator


define("CumSum", _running_operator(cumsum, 0))
define("CumProd", _running_operator(cumprod, 1))


@operation("[.]diff")
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    parts = [tensor(part) for part in (prepend, x, append) if part is not None]
    return tensor(calculus.diff(shapes.concatenate(parts, axis), n, axis))


def _order(x: Tensor, axis: int, descending: bool) -> Tensor:
    """NaN counts as the largest value."""
    if not descending:
        return tensor(sorting.argsort(x, axis))
    # Sorting the mirror image and mirroring the result keeps ties in their order.
    return x.shape[axis_of(axis, x.ndim)] - 1 - flip(sorting.argsort(flip(x, axis), axis), axis)


@operation("[.]argsort")
def argsort(input: Tensor, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return cast(_order(input, axis, descending), int32)


@operation("[.]topk")
def topk(
    input: Tensor, k: Any, dim: Any = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """(values, positions), always in order."""
    axis = axis_of(-1 if dim is None else dim, input.ndim)
    extent, message = input.shape[axis], "k must lie between 0 and {}, and {} does not"
    require((k >= 0) & (k <= extent), ValueError, message, extent, k, implicit=False)
    positions = narrow(_order(input, axis, largest), axis, 0, k)
    return gather_elements(input, axis, positions), cast(positions, int32)


@operation("[.]sort")
def sort(
    input_x: Tensor, axis: int = -1, descending: bool = False, stable: bool = True
) -> tuple[Tensor, Tensor]:
    """(values, positions)."""
    return topk(input_x, input_x.shape[axis_of(axis, input_x.ndim)], axis, descending)


define("[.]top_k", lambda input_x, k, sorted=True: topk(input_x, k))
define("TopK", lambda input_x, k, *, sorted=True: topk(input_x, k))
define("Sort", lambda x, *, axis=-1, descending=False: sort(x, axis, descending))


@operation("unique Unique")
def unique(input: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values in order of first appearance, and each element's place among them."""
    values, firsts, inverse = map(tensor, sorting.unique(input, True, True))
    order = _order(firsts, 0, False)
    places = _order(order, 0, False)[inverse]
    return values[order], cast(places, int64 if input.dtype == int64 else int32)


@operation("searchsorted")
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    """With several axes, each row of `values` is looked up in its own row."""
    check_choice("side", side, (None, "right") if right else (None, "left", "right"))
    side = side or ("right" if right else "left")
    if sorted_sequence.ndim > 1:
        rows, wanted = sorted_sequence[..., None, :], values[..., None]
        is_before = rows <= wanted if side == "right" else rows < wanted
        places = (is_before | (wanted != wanted)).sum(-1)
    else:
        places = sorting.searchsorted(sorted_sequence, values, side)
    return cast(tensor(places), int32 if out_int32 else int64)


@operation("[.]reverse_sequence")
def reverse_sequence(x: Tensor, seq_lengths: Tensor, seq_dim: int, batch_dim: int = 0) -> Tensor:
    """Each sample's first `seq_lengths` steps, backwards."""
    moved = x.moveaxis((batch_dim, seq_dim), (0, 1))
    samples, steps = (arange(n, x.kind) for n in moved.shape[:2])
    lengths = seq_lengths[:, None]
    sources = arithmetic.where(steps < lengths, lengths - 1 - steps, steps)
    return moved[samples[:, None], sources].moveaxis((0, 1), (batch_dim, seq_dim))


@operation("[.]quantile")
def quantile(input: Tensor, q: Tensor | float, axis: Any = None, keepdims: bool = False) -> Tensor:
    return cast(from_library("numpy.quantile")(input, q, axis=axis, keepdims=keepdims), input.dtype)


@operation(".kthvalue")
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    values, positions = (part.narrow(dim, k - 1, 1) for part in input.sort(dim))
    return tuple(part if keepdim else part.squeeze(dim) for part in (values, positions.long()))


@operation("trapz")
def trapz(y: Tensor, x: Tensor | None = None, *, dx: float = 1.0, dim: int = -1) -> Tensor:
    return from_library("numpy.trapezoid")(y, x, dx, dim)
