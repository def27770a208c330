"""What all optimizers share: parameter groups, learning rates, weight decay and the step count."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler import ops
from ad_compiler.frontend.state.protocols import shown_as
from ad_compiler.ir.types import accumulator_dtype
from ad_compiler.library import reductions
from ad_compiler.library.conversion import asarray, cast, with_extents
from ad_compiler.library.numpy.basics import is_zero
from ad_compiler.nn import checks
from ad_compiler.nn.layer.weights import frozen
from ad_compiler.runtime.objects import context
from ad_compiler.runtime.objects.cell import Cell, ParameterTuple
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.tracer.staging import require

_GROUP_KEYS = ("params", "lr", "weight_decay", "grad_centralization")


class _RateTable(Cell):
    """One learning rate for each step."""

    def __init__(self, rates: Parameter) -> None:
        super().__init__()
        self.learning_rate = rates

    def construct(self, global_step: Any) -> Any:
        return _rate_at(self.learning_rate, global_step[0])


class _ConstantRate(_RateTable):
    def construct(self, global_step: Any) -> Any:
        return self.learning_rate


class _ScaledDecay(Cell):
    def __init__(self, schedule: Cell, scale: float) -> None:
        super().__init__(auto_prefix=False)
        self.schedule, self.scale = schedule, scale

    def construct(self, global_step: Any) -> Any:
        return self.schedule(global_step) * self.scale


def _rate_at(rates: Any, step: Any) -> Any:
    message = "the list of learning rates has {} entries, and so none for step {}"
    require(step < rates.shape[0], IndexError, message, rates.shape[0], step, implicit=False)
    return rates[step]


def _learning_rate(value: Any, name: str) -> Parameter | Cell:
    if isinstance(value, Cell):
        return value
    if not isinstance(value, Tensor | np.ndarray | numbers.Real):
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise TypeError(f"a learning rate is a number, a list or a schedule, not {value!r}")
        value = list(value)
    rates = np.array(value, np.float32)
    if rates.ndim > 1 or not rates.size or not (rates >= 0).all():
        raise ValueError(f"a learning rate is a number, or a list of them, not negative: {value}")
    parameter = frozen(name, rates)
    return _RateTable(parameter) if rates.ndim else parameter


def _weight_decay(value: Any) -> float | Cell:
    return value if isinstance(value, Cell) else checks.nonnegative("weight_decay", value)


class _Settings(NamedTuple):
    rate: Parameter | Cell
    decay: float | Cell
    centralize: bool


def _settings_by_parameter(
    groups: Sequence[dict[str, Any]], rate: Parameter | Cell, decay: float | Cell
) -> dict[Parameter, _Settings]:
    found: dict[Parameter, _Settings] = {}
    order: list[Parameter] = []
    for number, group in enumerate(groups):
        if checks.instance("each group", group, dict).keys() == {"order_params"}:
            order = list(group["order_params"])
            continue
        if "params" not in group or group.keys() - _GROUP_KEYS:
            raise KeyError(f"a group has 'params' and any of {_GROUP_KEYS[1:]}, not {list(group)}")
        settings = _Settings(
            _learning_rate(group["lr"], f"learning_rate_group_{number}") if "lr" in group else rate,
            _weight_decay(group.get("weight_decay", decay)),
            checks.flag("grad_centralization", group.get("grad_centralization", False)),
        )
        for parameter in group["params"]:
            if checks.instance("each of `params`", parameter, Parameter) in found:
                raise ValueError(f"the optimizer was given {parameter.name} twice")
            if parameter.dtype.kind == "c":
                raise TypeError(
                    f"{parameter.name} is complex; train its two parts as Parameters of their own, "
                    "and join them with `ops.complex`"
                )
            found[parameter] = settings
    if not found:
        raise ValueError("the optimizer was given no Parameters")
    if order and (len(order) != len(found) or set(order) != found.keys()):
        raise ValueError("'order_params' must list each Parameter of the groups once")
    return {parameter: found[parameter] for parameter in order or found}


def _check_count(gradients: Any, names: tuple[str, ...]) -> None:
    if not isinstance(gradients, tuple | list):
        raise TypeError("an optimizer takes a tuple of gradients, one for each of its `parameters`")
    if len(gradients) != len(names):
        raise ValueError(f"the optimizer has {len(names)} Parameters, not {len(gradients)}")


def _matched(gradient: Any, weight: Any, name: str) -> Any:
    """The gradient of `weight`, in a dtype in which its square does not overflow."""
    gradient = asarray(gradient)
    message = "{} has shape {}, but its gradient has shape {}"
    gradient = with_extents(
        gradient, weight.extents, message, name, weight.extents, gradient.extents
    )
    return cast(gradient, accumulator_dtype(weight.dtype))


def _all_matched(gradients: Any, weights: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(map(_matched, gradients, weights, names))


def _where_applied(flags: Sequence[bool], decays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(decay if applies else 0.0 for applies, decay in zip(flags, decays, strict=True))


def _decayed(gradient: Any, weight: Any, decay: Any) -> Any:
    return gradient if is_zero(decay) else gradient + decay * cast(weight, gradient.dtype)


def _centralized(gradient: Any) -> Any:
    axes = tuple(range(1, gradient.ndim))
    return gradient - reductions.mean(gradient, axes, keepdims=True) if axes else gradient


class Optimizer(Cell):
    """Calling an optimizer with the gradients of its `parameters` updates them in place.

    A subclass defines `_update`, or else `construct` with the help of the public methods.
    """

    # Whether `_update` applies weight decay itself, rather than finding it in the gradient.
    _decouples_decay = False
    # Whether `weight_decay` holds the factor `loss_scale` already.
    _is_decay_scaled = False

    # For subclasses that define `construct` as MindSpore's own optimizers do.
    assignadd, hyper_map, map_ = ops.AssignAdd(), ops.HyperMap(), ops.Map()
    hyper_map_reverse, map_reverse = ops.HyperMap(reverse=True), ops.Map(reverse=True)
    use_parallel = False

    def __init__(
        self,
        learning_rate: Any,
        parameters: Iterable[Any],
        weight_decay: float | Cell = 0.0,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(auto_prefix=False)
        if isinstance(parameters, Cell | Tensor):
            raise TypeError(
                "an optimizer takes a list of Parameters, such as `net.trainable_params()`"
            )
        given = list(parameters)
        rate, decay = _learning_rate(learning_rate, "learning_rate"), _weight_decay(weight_decay)
        self.is_group = any(isinstance(item, dict) for item in given)
        found = _settings_by_parameter(given if self.is_group else [{"params": given}], rate, decay)
        rates, decays, self._centralizes = zip(*found.values(), strict=True)
        self.is_group_lr = any(each is not rate for each in rates)
        self.loss_scale = checks.positive("loss_scale", loss_scale)
        self.global_step = frozen("global_step", np.zeros(1, np.int32))
        self.learning_rate: Any = rates if self.is_group_lr else rate
        self.weight_decay: Any = decays if self.is_group else decay
        self.parameters = ParameterTuple(found)
        self._names = tuple(parameter.name for parameter in found)
        self._began_trainable = tuple(parameter.requires_grad for parameter in found)
        # Without groups, the scales and shifts of normalisations are spared, by their names.
        self.decay_flags = tuple(
            self.is_group or not ("beta" in name or "gamma" in name) for name in self._names
        )
        first: dict[Parameter | Cell, int] = {}
        self._first_with_rate = tuple(first.setdefault(each, k) for k, each in enumerate(rates))
        self.dynamic_lr = any(isinstance(each, Cell) for each in rates)
        self.dynamic_weight_decay = any(isinstance(each, Cell) for each in decays)
        self.exec_weight_decay = any(isinstance(each, Cell) or each > 0 for each in decays)
        self.param_length, self.optim_filter = len(found), (True,) * len(found)
        self.need_scale, self.reciprocal_scale = loss_scale != 1, Tensor(1 / self.loss_scale)
        self.global_step_increase_tensor = Tensor([1], np.int32)
        if type(self)._update is Optimizer._update:
            self._expose(rates, decays)

    def _expose(self, rates: tuple[Any, ...], decays: tuple[Any, ...]) -> None:
        """Hold the settings in MindSpore's forms, for a `construct` that reads them itself."""
        scaled = tuple(
            _ScaledDecay(each, self.loss_scale)
            if isinstance(each, Cell)
            else Tensor(each * self.loss_scale)
            for each in decays
        )
        self.weight_decay, self._is_decay_scaled = scaled if self.is_group else scaled[0], True
        if self.is_group:
            self.decay_flags = tuple(isinstance(each, Cell) or each > 0 for each in decays)
        if self.is_group_lr and self.dynamic_lr:
            cells = {r: r if isinstance(r, Cell) else _ConstantRate(r) for r in rates}
            self.learning_rate = tuple(cells[rate] for rate in rates)

    @property
    def _parameters(self) -> ParameterTuple:
        return self.parameters

    @property
    def target(self) -> str:
        """Where the update runs, which is where the step does."""
        return context.get_context("device_target")

    @target.setter
    def target(self, value: str) -> None:
        self._set_base_target(value)

    def _set_base_target(self, value: str) -> None:
        checks.one_of("target", value, "CPU", "GPU", "Ascend")

    def _is_dynamic_lr_or_weight_decay(self) -> bool:
        return self.dynamic_lr or self.dynamic_weight_decay

    def broadcast_params(self, optim_result: Any) -> Any:
        """Every process updates every Parameter, so there is nothing to send."""
        return optim_result

    def flatten_gradients(self, gradients: Any) -> Any:
        """Gradients are always dense and apart here, so there is nothing to prepare."""
        return gradients

    _grad_sparse_indices_deduplicate = flatten_gradients

    def get_lr_parameter(self, param: Parameter | list[Parameter]) -> Any:
        """The Parameter or the schedule that holds the learning rate of each of `param`."""
        if isinstance(param, list):
            return [self.get_lr_parameter(each) for each in param]
        for weight, rate in zip(self.parameters, self._each(self.learning_rate), strict=True):
            if weight is param:
                return rate.learning_rate if isinstance(rate, _RateTable) else rate
        raise ValueError(f"the optimizer does not hold {param.name}")

    def _members(self) -> Iterator[tuple[str, Any]]:
        yield from super()._members()
        for name in ("learning_rate", "weight_decay"):
            if isinstance(values := getattr(self, name, None), tuple):
                for number, value in enumerate(dict.fromkeys(values)):
                    yield f"{name}.{number}", value

    def _state(self, prefix: str, start: float = 0) -> ParameterTuple:
        """An array for each Parameter, in at least float32, where small squares do not vanish."""
        return ParameterTuple(
            each._derived(
                f"{prefix}.", np.full(each.shape, start, accumulator_dtype(each.dtype)), False
            )
            for each in self.parameters
        )

    def _now(self, setting: Any) -> Any:
        return setting(self.global_step).reshape(()) if isinstance(setting, Cell) else setting

    def _each(self, setting: Any) -> tuple[Any, ...]:
        return setting if isinstance(setting, tuple) else (setting,) * len(self._names)

    def get_lr(self) -> Any:
        """The learning rate of the next step: one for each Parameter if groups set their own."""
        if not isinstance(self.learning_rate, tuple):
            return self._now(self.learning_rate)
        rates: list[Any] = []
        for rate, first in zip(self.learning_rate, self._first_with_rate, strict=True):
            rates.append(rates[first] if first < len(rates) else self._now(rate))
        return tuple(rates)

    def get_weight_decay(self) -> Any:
        """The weight decay of the next step: one for each Parameter if there are groups."""
        if isinstance(self.weight_decay, tuple):
            return tuple([self._now(decay) for decay in self.weight_decay])
        return self._now(self.weight_decay)

    def _decays(self) -> tuple[Any, ...]:
        return _where_applied(self.decay_flags, self._each(self.get_weight_decay()))

    def decay_weight(self, gradients: Any) -> tuple[Any, ...]:
        """Gradients that are still scaled by `loss_scale`, with weight decay added."""
        triples = zip(gradients, self.parameters, self._decays(), strict=True)
        scale = 1 if self._is_decay_scaled else self.loss_scale
        return tuple([_decayed(g, w, d * scale) for g, w, d in triples])

    def gradients_centralization(self, gradients: Any) -> tuple[Any, ...]:
        pairs = zip(gradients, self._centralizes, strict=True)
        return tuple([_centralized(g) if centralize else g for g, centralize in pairs])

    def scale_grad(self, gradients: Any) -> tuple[Any, ...]:
        return tuple([gradient / self.loss_scale for gradient in gradients])

    def _begin_step(self) -> None:
        self.global_step += 1

    def _update(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        """Take one step with Parameter number `k`."""
        raise NotImplementedError("an optimizer defines `construct`")

    @shown_as("{}_update")
    def _step(self, k: int, weight: Parameter, gradient: Tensor, rate: Any, decay: Any) -> None:
        gradient = gradient if self.loss_scale == 1 else gradient / self.loss_scale
        if not self._decouples_decay:
            gradient = _decayed(gradient, weight, decay)
        if self._centralizes[k]:
            gradient = _centralized(gradient)
        self._update(k, weight, gradient, rate, decay)

    @shown_as("")
    def construct(self, gradients: Any) -> bool:
        _check_count(gradients, self._names)
        rates, decays = self._each(self.get_lr()), self._decays()
        gradients = _all_matched(gradients, self.parameters, self._names)  # before anything changes
        self._begin_step()
        for k, weight in enumerate(self.parameters):
            # Momentum and decay must not move a weight that has been frozen since.
            if weight.requires_grad or not self._began_trainable[k]:
                self._step(k, weight, gradients[k], rates[k], decays[k])
        return True
