"""Cells that join a network with its loss, and with an optimizer into one training step."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.library.neural.precision import widen
from ad_compiler.nn import checks
from ad_compiler.nn.layer.basic import Identity
from ad_compiler.nn.layer.weights import frozen
from ad_compiler.nn.optim.optimizer import Optimizer
from ad_compiler.runtime.api.gradients import GradOperation, value_and_grad
from ad_compiler.runtime.objects.cell import Cell, ParameterTuple
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.precision import cast_floats, map_tensors
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

__all__ = [
    "DynamicLossScaleUpdateCell",
    "FixedLossScaleUpdateCell",
    "ForwardValueAndGrad",
    "TrainOneStepCell",
    "TrainOneStepWithLossScaleCell",
    "WithEvalCell",
    "WithGradCell",
    "WithLossCell",
]


class WithLossCell(Cell):
    """`loss_fn(backbone(data), label)`."""

    def __init__(self, backbone: Cell, loss_fn: Any) -> None:
        super().__init__(auto_prefix=False)
        self._backbone, self._loss_fn = backbone, loss_fn

    @property
    def backbone_network(self) -> Cell:
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class WithEvalCell(Cell):
    """Gives `(loss, outputs, label)`."""

    def __init__(self, network: Cell, loss_fn: Any, add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network, self._loss_fn = network, loss_fn
        self.add_cast_fp32 = checks.flag("add_cast_fp32", add_cast_fp32)

    def construct(self, data: Any, label: Any) -> tuple[Any, Any, Any]:
        outputs = self._network(data)
        if self.add_cast_fp32:
            outputs, label = cast_floats((outputs, label), float32)
        return self._loss_fn(outputs, label), outputs, label


class WithGradCell(Cell):
    """The gradients by the network's weights, of its result or of `loss_fn` after it."""

    def __init__(self, network: Cell, loss_fn: Any = None, sens: Any = None) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.loss_fn, self.sens = network, loss_fn, sens
        self.weights = ParameterTuple(network.trainable_params())
        self.grad = GradOperation(get_by_list=True, sens_param=sens is not None)
        self.network_with_loss = network if loss_fn is None else WithLossCell(network, loss_fn)
        self.network_with_loss.set_train()

    def construct(self, *inputs: Any) -> Any:
        seeds = () if self.sens is None else (self.sens,)
        return self.grad(self.network_with_loss, self.weights)(*inputs, *seeds)


class ForwardValueAndGrad(Cell):
    """The network's result and what `GradOperation` gives. As in MindSpore, that is two runs."""

    def __init__(
        self,
        network: Any,
        weights: Any = None,
        get_all: bool = False,
        get_by_list: bool = False,
        sens_param: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.weights, self.sens_param = network, weights, sens_param
        self.grad = GradOperation(get_all, get_by_list, sens_param)

    def construct(self, *inputs: Any) -> Any:
        result = self.network(*(inputs[:-1] if self.sens_param else inputs))
        return result, self.grad(self.network, self.weights)(*inputs)


def scaled(inputs: Any, factor: Any) -> Any:
    """A Tensor, or a nest of them, times `factor` rounded to each one's dtype."""
    return map_tensors(lambda x: x * ops.cast(factor, x.dtype), inputs)


class TrainOneStepCell(Cell):
    """Runs `network`, which gives a loss, and updates the optimizer's Parameters.

    Returns the loss, or with `return_grad` also the gradients by name. `sens` multiplies them.
    """

    # Subclasses ask these before they use `grad_reducer`, which is never made unasked.
    parallel_mode, reducer_flag, is_distributed = "stand_alone", False, False
    grad_no_sens, hyper_map = GradOperation(get_by_list=True), ops.HyperMap()

    def __init__(
        self,
        network: Cell,
        optimizer: Optimizer,
        sens: float | None = None,
        return_grad: bool = False,
    ) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.optimizer = checks.instance("optimizer", optimizer, Optimizer)
        self.weights = optimizer.parameters
        self.sens = 1.0 if sens is None else checks.number("sens", sens)
        self.return_grad = checks.flag("return_grad", return_grad)
        self._is_scaled = sens is not None
        # For subclasses that define `construct` as MindSpore's documentation shows.
        self.grad = GradOperation(get_by_list=True, sens_param=True)
        self.grad_reducer = Identity()
        # Gradients are always compiled, so in either mode the update may as well join them.
        if type(self).construct.__module__ == __name__ and self._compile_options is None:
            self._compile_options = {}

    def _scaled_loss(self, scale: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        loss = self.network(*inputs)
        return scaled(loss, scale), loss

    def _scaled_gradients(self, scale: Any, inputs: tuple[Any, ...]) -> tuple[Tensor, Any]:
        grad_fn = value_and_grad(self._scaled_loss, None, self.weights, True)
        (_, loss), gradients = grad_fn(scale, *inputs)
        return loss, gradients

    def construct(self, *inputs: Any) -> Any:
        if self._is_scaled:
            loss, gradients = self._scaled_gradients(self.sens, inputs)
        else:
            grad_fn = value_and_grad(self.network, None, self.weights)
            loss, gradients = grad_fn(*inputs)
        gradients = self.grad_reducer(gradients)
        self.optimizer(gradients)
        if self.return_grad:
            pairs = zip(self.weights, gradients, strict=True)
            return loss, {weight.name: gradient for weight, gradient in pairs}
        return loss


class FixedLossScaleUpdateCell(Cell):
    """Leaves the loss scale as it is."""

    def __init__(self, loss_scale_value: float) -> None:
        super().__init__()
        self.loss_scale_value = checks.loss_scale("loss_scale_value", loss_scale_value)

    def get_loss_scale(self) -> float:
        """The scale at the start."""
        return self.loss_scale_value

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        return overflow


def adjusted_scale(scale: Tensor, factor: float, overflow: Tensor, is_due: Tensor) -> Tensor:
    """Smaller after an overflow, down to 1. Otherwise larger when it is due, if that is finite."""
    grown = ops.where(is_due & ops.isfinite(scale * factor), scale * factor, scale)
    return ops.where(overflow, ops.maximum(scale / factor, 1), grown)


class DynamicLossScaleUpdateCell(FixedLossScaleUpdateCell):
    """Divides the scale after an overflow, and multiplies it after `scale_window` good steps."""

    def __init__(self, loss_scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(loss_scale_value)
        self.scale_factor = checks.loss_scale("scale_factor", scale_factor)
        self.scale_window = checks.count("scale_window", scale_window)
        self.cur_iter = frozen("current_iterator_step", np.int32(1))
        self.last_overflow_iter = frozen("last_overflow_iterator_step", np.int32(0))

    def construct(self, loss_scale: Parameter, overflow: Tensor) -> Tensor:
        is_due = self.cur_iter - self.last_overflow_iter >= self.scale_window
        ops.assign(loss_scale, adjusted_scale(loss_scale, self.scale_factor, overflow, is_due))
        last_change = ops.where(is_due | overflow, self.cur_iter, self.last_overflow_iter)
        ops.assign(self.last_overflow_iter, last_change)
        self.cur_iter += 1
        return overflow


class TrainOneStepWithLossScaleCell(TrainOneStepCell):
    """A step that scales the loss, and skips the update if a gradient is not finite.

    `scale_sense` is the scale as a Tensor, or a Cell that updates it. Returns the loss, whether
    there was an overflow, and the scale that was used.
    """

    def __init__(self, network: Cell, optimizer: Optimizer, scale_sense: Cell | Tensor) -> None:
        super().__init__(network, optimizer)
        self.loss_scaling_manager = scale_sense if isinstance(scale_sense, Cell) else None
        self.scale_sense = frozen("scale_sense", np.float32(1))
        if isinstance(scale_sense, Cell):
            scale_sense = Tensor(scale_sense.get_loss_scale())  # type: ignore[attr-defined]
        self.set_sense_scale(scale_sense)

    def set_sense_scale(self, sens: Tensor) -> None:
        if not isinstance(sens, Tensor) or sens.size != 1:
            raise TypeError("a loss scale is a Tensor of one element, or a Cell that updates one")
        self.scale_sense[...] = checks.positive("scale_sense", sens.item())

    def start_overflow_check(self, pre_cond: Any, compute_input: Any) -> tuple[None, Any]:
        """`(status, compute_input)`. Only Ascend has a status; here the values themselves tell."""
        return None, compute_input

    def get_overflow_status(self, status: Any, compute_output: Any) -> Tensor:
        return ~ops.all_finite(compute_output)

    def process_loss_scale(self, overflow: Tensor) -> Tensor:
        """Adjust the scale, and return whether to skip the update."""
        if self.loss_scaling_manager is None:
            return overflow
        return self.loss_scaling_manager(self.scale_sense, overflow)

    def construct(self, *inputs: Any) -> Any:
        scale = self.scale_sense.copy()
        loss, gradients = self._scaled_gradients(scale, inputs)
        gradients = self.grad_reducer(tuple([widen(g) / scale for g in gradients]))
        overflow = self.process_loss_scale(self.get_overflow_status(None, gradients))
        if not overflow:
            self.optimizer(gradients)
        return loss, overflow, scale
