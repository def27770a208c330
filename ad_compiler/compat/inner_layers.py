"""What MindSpore's `nn` holds besides its public layers: one of `mint`, bases, and older ones."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.mint.nn.weighted import Linear
from ad_compiler.nn.layer.normalization import _BatchNorm
from ad_compiler.nn.layer.recurrent import RNNCellBase
from ad_compiler.nn.loss import LossBase as _Loss
from ad_compiler.runtime.objects.cell import Cell

__all__ = ["Linear", "RNNCellBase", "ResizeBilinear", "_BatchNorm", "_Loss"]


class ResizeBilinear(Cell):
    def __init__(self, half_pixel_centers: bool = False) -> None:
        super().__init__()
        self.half_pixel_centers = half_pixel_centers

    def construct(
        self, x: Any, size: Any = None, scale_factor: Any = None, align_corners: bool = False
    ) -> Any:
        if (size is None) == (scale_factor is None):
            raise ValueError("give either `size` or `scale_factor`")
        if size is None:
            size = (x.shape[2] * scale_factor, x.shape[3] * scale_factor)
        return ops.ResizeBilinearV2(align_corners, self.half_pixel_centers)(x, size)
