"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.nn.layer.weights import frozen
from ad_compiler.nn.wrap import (
    DynamicLossScaleUpdateCell,
    FixedLossScaleUpdateCell,
    adjusted_scale,
    scaled,
)
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Tensor


class LossScaler(Cell):
    """For a training step of one's own. A scaler is a Cell, so that checkpoints hold its state."""

    def scale(self, inputs: Any) -> Any:
        """A Tensor, or a nest of them, times the scale rounded to each one's dtype."""
        raise NotImplementedError

    def unscale(self, inputs: Any) -> Any:
        raise NotImplementedError

    def adjust(self, grads_finite: Tensor) -> bool:
        """Call once a step. Returns whether this sort of scaler changes its scale."""
        raise NotImplementedError


class StaticLossScaler(LossScaler):
    def __init__(self, scale_value: float) -> None:
        super().__init__()
        start = checks.loss_scale("scale_value", scale_value)
        self.scale_value = frozen("scale_value", np.float32(start))

    def scale(self, inputs: Any) -> Any:
        return scaled(inputs, self.scale_value)

    def unscale(self, inputs: Any) -> Any:
        return scaled(inputs, 1 / self.scale_value)

    def adjust(self, grads_finite: Tensor) -> bool:
        return False


class DynamicLossScaler(StaticLossScaler):
    """Divides the scale after an overflow, and multiplies it after `scale_window` good steps."""

    def __init__(self, scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(scale_value)
        self.scale_factor = checks.loss_scale("scale_factor", scale_factor)
        self.scale_window = checks.count("scale_window", scale_window)
        self.counter = frozen("counter", np.int32(0))

    def adjust(self, grads_finite: Tensor) -> bool:
        overflow, is_due = ops.logical_not(grads_finite), self.counter + 1 >= self.scale_window
        scale = adjusted_scale(self.scale_value, self.scale_factor, overflow, is_due)
        ops.assign(self.scale_value, scale)
        ops.assign(self.counter, ops.where(overflow | is_due, 0, self.counter + 1))
        return True


class LossScaleManager:
    """Tells `Model` and `build_train_network` how to scale the loss."""

    def get_loss_scale(self) -> float:
        raise NotImplementedError

    def update_loss_scale(self, overflow: bool) -> None:
        raise NotImplementedError

    def get_drop_overflow_update(self) -> bool:
        return self.get_update_cell() is not None

    def get_update_cell(self) -> Cell | None:
        """What adjusts the scale within a step that skips overflows, or None for a plain step."""
        raise NotImplementedError


class FixedLossScaleManager(LossScaleManager):
    """Without `drop_overflow_update`, the optimizer undoes the scale, so give it `loss_scale`."""

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        self.loss_scale = checks.loss_scale("loss_scale", loss_scale)
        self._drops = checks.flag("drop_overflow_update", drop_overflow_update)

    def get_loss_scale(self) -> float:
        return self.loss_scale

    def update_loss_scale(self, overflow: bool) -> None:
        """The scale stays."""

    def get_update_cell(self) -> Cell | None:
        return FixedLossScaleUpdateCell(self.loss_scale) if self._drops else None


class DynamicLossScaleManager(LossScaleManager):
    def __init__(
        self, init_loss_scale: float = 2**24, scale_factor: float = 2, scale_window: int = 2000
    ) -> None:
        start = checks.loss_scale("init_loss_scale", init_loss_scale)
        self._scaler = DynamicLossScaler(start, scale_factor, scale_window)

    def get_loss_scale(self) -> float:
        return float(self._scaler.scale_value)

    def update_loss_scale(self, overflow: bool) -> None:
        self._scaler.adjust(Tensor(not overflow))

    def get_update_cell(self) -> Cell:
        factor, window = self._scaler.scale_factor, self._scaler.scale_window
        return DynamicLossScaleUpdateCell(self.get_loss_scale(), factor, window)
