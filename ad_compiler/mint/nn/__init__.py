"""The layers of `mint`. Those without Parameters are made from the functions that they apply."""

from __future__ import annotations

from typing import Any

from ad_compiler import nn, ops
from ad_compiler.mint.nn import functional, weighted
from ad_compiler.mint.nn.weighted import *  # noqa: F403
from ad_compiler.nn import Cell, Flatten, Identity
from ad_compiler.nn.layer.of_functions import layer_classes
from ad_compiler.nn.layer.stateless import adaptive_pools, padding_layers
from ad_compiler.ops.table import Function


def _named(entries: str) -> dict[str, Function]:
    pairs = (entry.split("=") for entry in entries.split())
    return {name: getattr(functional, function) for name, function in pairs}


def _max_pool2d(
    input: Any,
    kernel_size: Any = 1,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    window = kernel_size, stride, padding, dilation
    return functional._max_pool2d(input, *window, ceil_mode, return_indices)


_LAYERS = _named("""
    AvgPool1d=avg_pool1d AvgPool2d=avg_pool2d AvgPool3d=avg_pool3d Dropout=dropout
    Dropout2d=dropout2d ELU=elu Fold=fold GELU=gelu GLU=glu Hardshrink=hardshrink
    Hardsigmoid=hardsigmoid Hardswish=hardswish Hardtanh=hardtanh LogSigmoid=logsigmoid
    LogSoftmax=log_softmax Mish=mish PixelShuffle=pixel_shuffle ReLU=relu ReLU6=relu6 SELU=selu
    SiLU=silu Sigmoid=sigmoid Softmax=softmax Softshrink=softshrink Tanh=tanh Threshold=threshold
    Unfold=unfold Upsample=interpolate
""") | {
    "UpsamplingBilinear2d": lambda input, size=None, scale_factor=None: ops.interpolate(
        input, size, scale_factor, "bilinear", True
    ),
    "UpsamplingNearest2d": lambda input, size=None, scale_factor=None: ops.interpolate(
        input, size, scale_factor
    ),
}
for _rank in (1, 2, 3):
    _LAYERS |= padding_layers(_rank) | adaptive_pools(_rank)
_LOSSES = _named("""
    BCELoss=binary_cross_entropy BCEWithLogitsLoss=binary_cross_entropy_with_logits
    CrossEntropyLoss=cross_entropy KLDivLoss=kl_div L1Loss=l1_loss MSELoss=mse_loss
    NLLLoss=nll_loss SmoothL1Loss=smooth_l1_loss SoftMarginLoss=soft_margin_loss
""")

CosineEmbeddingLoss, MaxUnpool2d = (getattr(nn, x) for x in ("CosineEmbeddingLoss", "MaxUnpool2d"))
globals().update(layer_classes(__name__, _LAYERS) | layer_classes(__name__, _LOSSES, inputs=2))


class MaxPool2d(layer_classes(__name__, {"MaxPool2d": _max_pool2d})["MaxPool2d"]):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.stride: Any = self.kernel_size if self.stride is None else self.stride


__all__ = [
    "Cell",
    "CosineEmbeddingLoss",
    "Flatten",
    "Identity",
    "MaxPool2d",
    "MaxUnpool2d",
    "functional",
]
__all__ += [*_LAYERS, *_LOSSES, *weighted.__all__]
