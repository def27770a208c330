"""A convolution `y` of `x` with `w`, and its two adjoints, as routines for cuDNN.

Each gives one of the three arrays from the other two, in that order, and is told its `shape`.
`slides` has a stride and a dilation for each axis, and `margins` the zeros before and after it.
The zeros of the operand at position `masked`, if that is given, win over inf and NaN in the other.
"""

from __future__ import annotations

from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import Type
from ad_compiler.primitives import views
from ad_compiler.primitives.core import MaskedTerm, Term
from ad_compiler.primitives.reductions import swap_last
from ad_compiler.primitives.vendors import VendorRoutine, vendor_routine, wide_product


def _windows(weight: Shape, slides: Any) -> tuple[views.Window, ...]:
    pairs: Any = zip(weight[2:], slides, strict=True)
    return tuple(views.Window(axis, size, *slide) for axis, (size, slide) in enumerate(pairs, 2))


def _patch_order(rank: int) -> tuple[int, ...]:
    """From (batch, channels, *places, *window) to (channels, *window, batch, *places)."""
    return 1, *range(rank, 2 * rank - 2), 0, *range(2, rank)


def _grouped(x: Term, rank: int, groups: int) -> Term:
    """As a matrix for each group, whose rows are the first `rank` axes."""
    rows = sizes.floor_divide(sizes.product(x.shape[:rank]), groups)
    return x.reshape((groups, rows, sizes.product(x.shape[rank:])))


def _patches(x: Term, weight: Shape, slides: Any, margins: Any, groups: int) -> Term:
    padded = views.pad(x, widths=((0, 0), (0, 0), *margins))
    windows = views.unfold(padded, windows=_windows(weight, slides))
    return _grouped(views.transpose(windows, axes=_patch_order(x.rank)), x.rank - 1, groups)


def _channels_first(y: Term) -> Term:
    return views.transpose(y, axes=(1, 0, *range(2, y.rank)))


def _flipped(masked: int | None) -> int | None:
    return None if masked is None else 1 - masked


def _y(shape: Shape, x: Term, w: Term, *, groups: int, masked: Any = None, **geometry: Any) -> Any:
    patches = _patches(x, w.shape, groups=groups, **geometry)
    product = wide_product(_grouped(w, 1, groups), patches, _flipped(masked)).astype(x.dtype)
    return [_channels_first(product.reshape((shape[1], shape[0], *shape[2:])))]


def _w(shape: Shape, x: Term, y: Term, *, groups: int, masked: Any = None, **geometry: Any) -> Any:
    patches = swap_last(_patches(x, shape, groups=groups, **geometry))
    product = wide_product(_grouped(_channels_first(y), 1, groups), patches, _flipped(masked))
    return [product.astype(x.dtype).reshape(shape)]


def _x(
    shape: Shape, w: Term, y: Term, *, slides: Any, margins: Any, groups: int, masked: Any = None
) -> Any:
    rows, order = _grouped(_channels_first(y), 1, groups), _patch_order(y.rank)
    product = wide_product(swap_last(_grouped(w, 1, groups)), rows, masked)
    parts = product.reshape((shape[1], *w.shape[2:], shape[0], *y.shape[2:]))
    parts = views.transpose(parts, axes=tuple(map(order.index, range(len(order)))))
    axes = list(zip(shape, ((0, 0), (0, 0), *margins), strict=True))
    padded = tuple(extent + sum(widths) for extent, widths in axes)
    total = views.fold(parts, windows=_windows(w.shape, slides), shape=padded)
    inside = tuple(views.Span(before, extent) for extent, (before, _) in axes)
    return [views.index(total, items=inside).astype(y.dtype)]


def _routine(name: str, role: int, formula: Any) -> VendorRoutine:
    def vjp(position: int, d: Term, _: Term, *operands: Term, shape: Shape, **attrs: Any) -> Term:
        """The three arrays enter one trilinear form, so each routine's adjoints are the others."""
        arrays = [*operands[:role], d, *operands[role:]]
        wanted = position + (position >= role)
        attrs |= {"masked": role - (role > wanted)} if isinstance(d, MaskedTerm) else {}
        others = arrays[:wanted] + arrays[wanted + 1 :]
        return CONVOLUTIONS[wanted](*others, shape=arrays[wanted].shape, **attrs)

    return vendor_routine(
        name, lambda a, b, shape, **_: [Type(a.dtype, shape)], formula=formula, vjp=vjp
    )


# By what they give: x, w and y.
CONVOLUTIONS: tuple[VendorRoutine, ...] = (
    _routine("convolution_input_adjoint", 0, _x),
    _routine("convolution_weight_adjoint", 1, _w),
    _routine("convolution", 2, _y),
)
