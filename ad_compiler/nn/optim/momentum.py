"""Gradient descent, with or without momentum."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ad_compiler.library.numpy.basics import is_zero
from ad_compiler.nn import checks
from ad_compiler.nn.layer.weights import frozen
from ad_compiler.nn.optim.optimizer import Optimizer
from ad_compiler.ops import updates
from ad_compiler.runtime.objects.tensor import Parameter, Tensor


class SGD(Optimizer):
    """With momentum, the first step sets the velocity to the gradient, without `dampening`."""

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: Any = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        momentum = checks.nonnegative("momentum", momentum)
        # A plain zero is known while compiling, so that plain descent never reads the state.
        self.momentum = frozen("momentum", np.float32(momentum)) if momentum else momentum
        self.dampening = checks.nonnegative("dampening", dampening)
        self.nesterov = checks.flag("nesterov", nesterov)
        if nesterov and (dampening or not momentum):
            raise ValueError("`nesterov` needs a positive `momentum` and no `dampening`")
        self.accum, self.stat = self._state("accum"), self._state("stat", 1)

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        if is_zero(self.momentum):
            updates.gradient_descent(weight, rate, gradient)
        else:
            state = self.accum[k], self.momentum, self.stat[k]
            updates.sgd(
                weight, gradient, rate, *state, dampening=self.dampening, nesterov=self.nesterov
            )


class Momentum(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any,
        momentum: float,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.momentum = frozen("momentum", np.float32(checks.nonnegative("momentum", momentum)))
        self.use_nesterov = checks.flag("use_nesterov", use_nesterov)
        self.moments = self._state("moments")

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        updates.momentum_step(
            weight, self.moments[k], rate, gradient, self.momentum, use_nesterov=self.use_nesterov
        )
