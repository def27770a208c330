"""Learning rates that are computed from the number of steps taken, inside the training step."""

from __future__ import annotations

import math

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32, float64
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = [
    "CosineDecayLR",
    "ExponentialDecayLR",
    "InverseDecayLR",
    "LearningRateSchedule",
    "NaturalExpDecayLR",
    "PolynomialDecayLR",
    "WarmUpLR",
]


class LearningRateSchedule(Cell):
    """A subclass defines `construct(global_step)`. The first step is number zero."""


class Formula(LearningRateSchedule):
    """A schedule that is evaluated in float64, so that a late step is still told from the next."""

    def rate(self, step: Tensor) -> Tensor:
        raise NotImplementedError

    def construct(self, global_step: Tensor) -> Tensor:
        return ops.cast(self.rate(ops.cast(global_step, float64)), float32)


class _Decay(Formula):
    """With `is_stair`, the rate changes only every `decay_steps` steps."""

    def __init__(
        self, learning_rate: float, decay_rate: float, decay_steps: int, is_stair: bool = False
    ) -> None:
        super().__init__()
        self.learning_rate = checks.positive("learning_rate", learning_rate)
        self.decay_rate = checks.positive("decay_rate", decay_rate)
        self.decay_steps = checks.count("decay_steps", decay_steps)
        self.is_stair = checks.flag("is_stair", is_stair)

    def _periods(self, step: Tensor) -> Tensor:
        return step // self.decay_steps if self.is_stair else step / self.decay_steps


class ExponentialDecayLR(_Decay):
    """`learning_rate * decay_rate ** (step / decay_steps)`."""

    def rate(self, step: Tensor) -> Tensor:
        return self.learning_rate * self.decay_rate ** self._periods(step)


class NaturalExpDecayLR(_Decay):
    """`learning_rate * exp(-decay_rate * step)`."""

    def rate(self, step: Tensor) -> Tensor:
        exponent = self.decay_rate * self.decay_steps * self._periods(step)
        return self.learning_rate * ops.exp(-exponent)


class InverseDecayLR(_Decay):
    """`learning_rate / (1 + decay_rate * step / decay_steps)`."""

    def rate(self, step: Tensor) -> Tensor:
        return self.learning_rate / (1 + self.decay_rate * self._periods(step))


class CosineDecayLR(Formula):
    """Half a cosine, from `max_lr` down to `min_lr`, where it stays."""

    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        super().__init__()
        self.min_lr = checks.nonnegative("min_lr", min_lr)
        self.max_lr = checks.positive("max_lr", max_lr)
        if min_lr >= max_lr:
            raise ValueError(f"`min_lr` ({min_lr}) must be below `max_lr` ({max_lr})")
        self.decay_steps = checks.count("decay_steps", decay_steps)

    def rate(self, step: Tensor) -> Tensor:
        angle = math.pi * ops.minimum(step / self.decay_steps, 1)
        return self.min_lr + (self.max_lr - self.min_lr) * (1 + ops.cos(angle)) / 2


class PolynomialDecayLR(Formula):
    """Down to `end_learning_rate`. `update_decay_steps` extends the end each time it is reached."""

    def __init__(
        self,
        learning_rate: float,
        end_learning_rate: float,
        decay_steps: int,
        power: float,
        update_decay_steps: bool = False,
    ) -> None:
        super().__init__()
        self.learning_rate = checks.positive("learning_rate", learning_rate)
        self.end_learning_rate = checks.nonnegative("end_learning_rate", end_learning_rate)
        self.decay_steps = checks.count("decay_steps", decay_steps)
        self.power = checks.positive("power", power)
        self.update_decay_steps = checks.flag("update_decay_steps", update_decay_steps)

    def rate(self, step: Tensor) -> Tensor:
        periods = step / self.decay_steps
        end = ops.maximum(ops.ceil(periods), 1) if self.update_decay_steps else 1
        remaining = ops.maximum(1 - periods / end, 0) ** self.power
        return self.end_learning_rate + (self.learning_rate - self.end_learning_rate) * remaining


class WarmUpLR(Formula):
    """A straight line from zero up to `learning_rate`, where it stays."""

    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        super().__init__()
        self.learning_rate = checks.nonnegative("learning_rate", learning_rate)
        self.warmup_steps = checks.count("warmup_steps", warmup_steps)

    def rate(self, step: Tensor) -> Tensor:
        return self.learning_rate * ops.minimum(step / self.warmup_steps, 1)
