"""Optimizers that scale each element's step by the history of its squared gradient."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.nn.layer.weights import frozen
from ad_compiler.nn.optim.optimizer import Optimizer
from ad_compiler.ops import updates
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

_ADA_MAX, _ADADELTA = ops.ApplyAdaMax(), ops.ApplyAdadelta()


class _TwoMoments(Optimizer):
    def _set_decay_rates(self, beta1: float, beta2: float, eps: float) -> None:
        self.beta1 = checks.proper_fraction("beta1", beta1)
        self.beta2 = checks.proper_fraction("beta2", beta2)
        self.eps = checks.positive("eps", eps)


class Adam(_TwoMoments):
    """`eps` is added before the bias is corrected, and weight decay is added to the gradient."""

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
        *,
        use_lazy: bool = False,
        use_offload: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._set_decay_rates(beta1, beta2, eps)
        checks.one_of("use_locking", use_locking, False)
        checks.one_of("use_lazy", use_lazy, False)
        checks.one_of("use_offload", use_offload, False)
        self.use_nesterov = checks.flag("use_nesterov", use_nesterov)
        self.use_amsgrad = checks.flag("use_amsgrad", use_amsgrad)
        if use_nesterov and use_amsgrad:
            raise ValueError("`use_nesterov` and `use_amsgrad` cannot be combined")
        self.beta1_power = frozen("beta1_power", np.float32(1))
        self.beta2_power = frozen("beta2_power", np.float32(1))
        self.moment1, self.moment2 = self._state("moment1"), self._state("moment2")
        if use_amsgrad:
            self.vhat = self._state("vhat")

    def _begin_step(self) -> None:
        super()._begin_step()
        self.beta1_power *= self.beta1
        self.beta2_power *= self.beta2

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        m, v = self.moment1[k], self.moment2[k]
        if self.use_amsgrad:
            m[...] = self.beta1 * m + (1 - self.beta1) * gradient
            v[...] = self.beta2 * v + (1 - self.beta2) * ops.square(gradient)
            largest = ops.assign(self.vhat[k], ops.maximum(self.vhat[k], v))
            corrected = rate * ops.sqrt(1 - self.beta2_power) / (1 - self.beta1_power)
            updates.gradient_descent(weight, corrected, m / (ops.sqrt(largest) + self.eps))
        else:
            scalars = self.beta1_power, self.beta2_power, rate, self.beta1, self.beta2, self.eps
            updates.adam(weight, m, v, *scalars, gradient, use_nesterov=self.use_nesterov)


class AdamWeightDecay(_TwoMoments):
    """Adam with decoupled weight decay and, as in MindSpore, no correction of the bias."""

    _decouples_decay = True

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._set_decay_rates(beta1, beta2, eps)
        self.moments1, self.moments2 = self._state("adam_m"), self._state("adam_v")

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        scalars = rate, self.beta1, self.beta2, self.eps, decay
        updates.adam_weight_decay(weight, self.moments1[k], self.moments2[k], *scalars, gradient)


class Lamb(_TwoMoments):
    """Steps in Adam's direction, by a length that is the learning rate times the weight's norm."""

    _decouples_decay = True

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._set_decay_rates(beta1, beta2, eps)
        self.moments1, self.moments2 = self._state("lamb_m"), self._state("lamb_v")

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        scalars = rate, self.beta1, self.beta2, self.eps, decay, self.global_step
        updates.lamb(weight, self.moments1[k], self.moments2[k], *scalars, gradient)


class RMSProp(Optimizer):
    """The mean square starts at one, and `epsilon` is added under the root."""

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 0.1,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        checks.one_of("use_locking", use_locking, False)
        self.decay = checks.fraction("decay", decay)
        self.momentum = checks.nonnegative("momentum", momentum)
        self.epsilon = checks.positive("epsilon", epsilon)
        self.centered = checks.flag("centered", centered)
        if centered:
            self.mg = self._state("mean_grad")
        self.ms, self.moment = self._state("mean_square", 1), self._state("moment")

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        state, scalars = (self.ms[k], self.moment[k]), (self.decay, self.momentum, self.epsilon)
        if self.centered:
            updates.centered_rmsprop(weight, self.mg[k], *state, gradient, rate, *scalars)
        else:
            updates.rmsprop(weight, *state, rate, gradient, *scalars)


class Adagrad(Optimizer):
    """`accum` is where the sum of squared gradients starts."""

    def __init__(
        self,
        params: Iterable[Any],
        accum: float = 0.1,
        learning_rate: Any = 0.001,
        update_slots: bool = True,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.update_slots = checks.flag("update_slots", update_slots)
        self.accum = self._state("accum", checks.nonnegative("accum", accum))

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        updates.adagrad(weight, self.accum[k], rate, gradient, update_slots=self.update_slots)


class AdaMax(_TwoMoments):
    """Adam, with the largest recent gradient in place of the root of their mean square."""

    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: Any = 0.0,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._set_decay_rates(beta1, beta2, eps)
        self.beta1_power = frozen("beta1_power", np.ones(1, np.float32))
        self.moment1, self.moment2 = self._state("moment1"), self._state("moment2")

    def _begin_step(self) -> None:
        super()._begin_step()
        self.beta1_power *= self.beta1

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        state = weight, self.moment1[k], self.moment2[k], self.beta1_power
        _ADA_MAX(*state, rate, self.beta1, self.beta2, self.eps, gradient)


class Adadelta(Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        learning_rate: Any = 1.0,
        rho: float = 0.9,
        epsilon: float = 1e-6,
        loss_scale: float = 1.0,
        weight_decay: Any = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self.rho, self.epsilon = checks.fraction("rho", rho), checks.nonnegative("epsilon", epsilon)
        self.accum, self.accum_update = self._state("accum"), self._state("accum_update")

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        state = weight, self.accum[k], self.accum_update[k]
        _ADADELTA(*state, rate, self.rho, self.epsilon, gradient)
