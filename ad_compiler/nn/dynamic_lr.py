"""Lists with a learning rate for each step. Most are a schedule that advances once an epoch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ad_compiler.nn import checks
from ad_compiler.nn import learning_rate_schedule as schedules
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = [
    "cosine_decay_lr",
    "exponential_decay_lr",
    "inverse_decay_lr",
    "natural_exp_decay_lr",
    "piecewise_constant_lr",
    "polynomial_decay_lr",
    "warmup_lr",
]


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """Each rate applies to the steps before its milestone."""
    if len(milestone) != len(learning_rates):
        raise ValueError("`milestone` and `learning_rates` must have the same length")
    rates: list[float] = []
    for (start, stop), rate in zip(
        itertools.pairwise([0, *milestone]), learning_rates, strict=True
    ):
        stop = checks.count("each milestone", stop, least=start + 1)
        rates += [checks.nonnegative("each learning rate", rate)] * (stop - start)
    return rates


def _by_epoch(schedule: schedules.Formula, total_step: int, step_per_epoch: int) -> list[float]:
    steps = np.arange(checks.count("total_step", total_step), dtype=np.float64)
    return schedule.rate(Tensor(steps // checks.count("step_per_epoch", step_per_epoch))).tolist()


def _decaying(kind: Callable[..., schedules.Formula]) -> Callable[..., list[float]]:
    def decay_lr(
        learning_rate: float,
        decay_rate: float,
        total_step: int,
        step_per_epoch: int,
        decay_epoch: int,
        is_stair: bool = False,
    ) -> list[float]:
        schedule = kind(learning_rate, decay_rate, decay_epoch, is_stair)
        return _by_epoch(schedule, total_step, step_per_epoch)

    return decay_lr


exponential_decay_lr = _decaying(schedules.ExponentialDecayLR)
natural_exp_decay_lr = _decaying(schedules.NaturalExpDecayLR)
inverse_decay_lr = _decaying(schedules.InverseDecayLR)


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    schedule = schedules.CosineDecayLR(min_lr, max_lr, decay_epoch)
    return _by_epoch(schedule, total_step, step_per_epoch)


def polynomial_decay_lr(
    learning_rate: float,
    end_learning_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    power: float,
    update_decay_epoch: bool = False,
) -> list[float]:
    schedule = schedules.PolynomialDecayLR(
        learning_rate, end_learning_rate, decay_epoch, power, update_decay_epoch
    )
    return _by_epoch(schedule, total_step, step_per_epoch)


def warmup_lr(
    learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int
) -> list[float]:
    return _by_epoch(schedules.WarmUpLR(learning_rate, warmup_epoch), total_step, step_per_epoch)
