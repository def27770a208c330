"""Layers that only apply one function: padding, resizing, adaptive pooling and the like."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.library import shapes
from ad_compiler.library.conversion import as_integers, copy
from ad_compiler.library.neural import windows
from ad_compiler.nn import checks
from ad_compiler.nn.layer.of_functions import layer_classes
from ad_compiler.ops.table import Function
from ad_compiler.ops.windows import margins_of, slides_of
from ad_compiler.runtime.objects.tensor import Tensor


def padding_layers(rank: int) -> dict[str, Function]:
    """`padding` is one width, or (before, after) for the last axis and then for those before."""

    def padded(x: Tensor, padding: Any, mode: str, value: Any = None) -> Tensor:
        widths = as_integers(padding)
        if len(widths) > 2 * rank:
            raise ValueError(f"`padding` has at most {2 * rank} widths, not {len(widths)}")
        return ops.pad(x, widths * 2 * rank if len(widths) == 1 else widths, mode, value)

    return {
        f"ConstantPad{rank}d": lambda x, padding, value: padded(x, padding, "constant", value),
        f"ZeroPad{rank}d": lambda x, padding: padded(x, padding, "constant"),
        f"ReflectionPad{rank}d": lambda x, padding: padded(x, padding, "reflect"),
        f"ReplicationPad{rank}d": lambda x, padding: padded(x, padding, "replicate"),
    }


def adaptive_pools(rank: int) -> dict[str, Function]:
    kinds = ("Avg", "Max")
    return {
        f"Adaptive{k}Pool{rank}d": getattr(ops, f"adaptive_{k.lower()}_pool{rank}d") for k in kinds
    }


def _pad(x: Tensor, paddings: Any, mode: str = "CONSTANT") -> Tensor:
    """`paddings` holds (before, after) for each axis."""
    return ops.Pad(paddings)(x) if mode == "CONSTANT" else ops.MirrorPad(mode)(x, paddings)


def _unfold(x: Tensor, ksizes: Any, strides: Any, rates: Any, padding: str = "valid") -> Tensor:
    """Each patch as channels, by row, column and channel. Sizes are (1, rows, columns, 1)."""
    for name, value in {"ksizes": ksizes, "strides": strides, "rates": rates}.items():
        if len(value) != 4 or value[0] != 1 or value[3] != 1:
            raise ValueError(f"`{name}` must be (1, rows, columns, 1), not {value!r}")
    slides = slides_of(x, 2, ksizes[1:3], strides[1:3], rates[1:3])
    mode = checks.one_of("padding", padding.lower(), "valid", "same")
    found = windows.patches(x, slides, margins_of(x, slides, mode))
    stacked = copy(shapes.transpose(found, (0, 4, 5, 1, 2, 3)))
    return shapes.reshape(stacked, (x.shape[0], -1, *found.shape[2:4]))


def _unflatten(x: Tensor, axis: int, unflattened_size: Any) -> Tensor:
    axis = shapes.axis_of(axis, x.ndim)
    return shapes.reshape(x, (*x.shape[:axis], *unflattened_size, *x.shape[axis + 1 :]))


def _moments(x: Tensor, axis: Any = None, keep_dims: bool | None = None) -> tuple[Tensor, ...]:
    return ops.var_mean(x, axis, 0, bool(keep_dims))[::-1]


def _image_gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Differences down and across, with zeros in the last row and column."""
    return ops.pad(ops.diff(images, 1, 2), (0, 0, 0, 1)), ops.pad(ops.diff(images, 1, 3), (0, 1))


_FUNCTIONS: dict[str, Function] = {
    "ChannelShuffle": ops.channel_shuffle,
    "ImageGradients": _image_gradients,
    "L1Regularizer": lambda weights, scale: scale * ops.abs(weights).sum(),
    "LPPool1d": ops.lp_pool1d,
    "LPPool2d": ops.lp_pool2d,
    "LRN": ops.lrn,
    "Moments": _moments,
    "RReLU": ops.rrelu,
    "ReduceLogSumExp": lambda x, axis, keep_dims=False: ops.logsumexp(x, axis, keep_dims),
    "Roll": lambda x, shift, axis: ops.roll(x, shift, axis),
    "HShrink": ops.hardshrink,
    "Pad": _pad,
    "PixelShuffle": ops.pixel_shuffle,
    "PixelUnshuffle": ops.pixel_unshuffle,
    "SoftShrink": ops.softshrink,
    "Softmax2d": lambda x: ops.softmax(x, -3),
    "Softmin": lambda x, axis=-1: ops.softmin(x, axis),
    "Tanhshrink": ops.tanhshrink,
    "Threshold": lambda x, threshold, value: ops.threshold(x, threshold, value),
    "Unflatten": _unflatten,
    "Unfold": _unfold,
    "Upsample": ops.interpolate,
}
for _rank in (1, 2, 3):
    _FUNCTIONS |= padding_layers(_rank) | adaptive_pools(_rank)


def _unpooling(function: Function) -> Function:
    def unpool(
        x: Tensor,
        indices: Tensor,
        output_size: Any = None,
        *,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
    ) -> Tensor:
        return function(x, indices, kernel_size, stride, padding, output_size)

    return unpool


_UNPOOLS = {f"MaxUnpool{k}d": _unpooling(getattr(ops, f"max_unpool{k}d")) for k in (1, 2, 3)}

globals().update(layer_classes(__name__, _FUNCTIONS) | layer_classes(__name__, _UNPOOLS, inputs=3))
__all__ = sorted(_FUNCTIONS | _UNPOOLS)
