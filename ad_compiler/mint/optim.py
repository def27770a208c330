"""Optimizers with PyTorch's arguments and formulas."""

from __future__ import annotations

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

from ad_compiler import nn, ops
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

__all__ = ["SGD", "Adam", "AdamW"]


def _groups(params: Iterable[Any]) -> list[Any]:
    """Always groups, so that no Parameter is spared weight decay for its name."""
    given = list(params)
    return given if any(isinstance(item, dict) for item in given) else [{"params": given}]


class _Grouped(nn.Optimizer):
    @property
    def param_groups(self) -> tuple[Any, ...]:
        """To be read. Each `lr` is a Parameter, which `ops.assign` changes."""
        groups: dict[Any, dict[str, Any]] = {}
        settings = zip(
            self.parameters, self._each(self.learning_rate), self.weight_decay, strict=True
        )
        for weight, rate, decay in settings:
            group = {"params": [], "lr": rate, "weight_decay": decay}
            groups.setdefault((id(rate), decay), group)["params"].append(weight)
        return tuple(map(MappingProxyType, groups.values()))


class Adam(_Grouped):
    """Unlike `nn.Adam`, it adds `eps` after the bias is corrected."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: Any = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(lr, _groups(params), weight_decay)
        checks.one_of("maximize", maximize, False)
        self.beta1, self.beta2 = (checks.proper_fraction("betas", beta) for beta in betas)
        self.eps = checks.nonnegative("eps", eps)
        self.amsgrad = checks.flag("amsgrad", amsgrad)
        self.exp_avg, self.exp_avg_sq = self._state("exp_avg"), self._state("exp_avg_sq")
        if amsgrad:
            self.max_exp_avg_sq = self._state("max_exp_avg_sq")

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        m, v = self.exp_avg[k], self.exp_avg_sq[k]
        m[...] = self.beta1 * m + (1 - self.beta1) * gradient
        v[...] = self.beta2 * v + (1 - self.beta2) * ops.square(gradient)
        if self.amsgrad:
            v = ops.assign(self.max_exp_avg_sq[k], ops.maximum(self.max_exp_avg_sq[k], v))
        step = self.global_step[0].double()
        length = (rate / (1 - self.beta1**step)).astype(m.dtype)
        correction = ops.rsqrt(1 - self.beta2**step).astype(m.dtype)
        kept = weight * (1 - rate * decay) if self._decouples_decay else weight
        weight[...] = kept - length * m / (ops.sqrt(v) * correction + self.eps)


class AdamW(Adam):
    """Adam with decoupled weight decay."""

    _decouples_decay = True

    def __init__(
        self,
        params: Iterable[Any],
        lr: Any = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)


class SGD(nn.SGD, _Grouped):
    def __init__(
        self,
        params: Iterable[Any],
        lr: Any,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(_groups(params), lr, momentum, dampening, weight_decay, nesterov)
        checks.one_of("maximize", maximize, False)
