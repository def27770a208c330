"""Distributions, as `mindspore.nn.probability.distribution` has them.

A distribution is made with its parameters, or is given them after the other arguments of a call.
Each class only states its formulas, as functions of those parameters.
"""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from ad_compiler import ops
from ad_compiler.frontend.datamodel import instances
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32, int32
from ad_compiler.runtime.objects.tensor import Tensor

__all__ = [
    "Bernoulli",
    "Categorical",
    "Distribution",
    "Exponential",
    "Gumbel",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Normal",
    "Uniform",
]

_LOG_ROOT_TAU = math.log(2 * math.pi) / 2
_EPSILON = float(np.finfo(np.float32).eps)


class Distribution(Cell):
    """A subclass defines `_log_prob`, `_sample` and the like, which take the parameters last."""

    # The attributes that hold the parameters, and the keywords that stand for them in a call.
    _held: ClassVar[tuple[str, ...]] = ()
    _keywords: ClassVar[tuple[str, ...]] = ()

    def __init__(self, seed: int | None, dtype: Any, name: str, param: Any = None) -> None:
        super().__init__()
        self.seed, self.dtype, self.name = seed, dtype, name

    def _hold(self, *values: Any) -> None:
        for key, value in zip(self._held, values, strict=True):
            is_ready = value is None or isinstance(value, Tensor)
            setattr(self, key, value if is_ready else Tensor(value, float32))

    def _require_positive(self, key: str) -> None:
        if getattr(self, key) is not None and not (getattr(self, key) > 0).all():
            raise ValueError(f"the {self._keywords[self._held.index(key)]} must be positive")

    def _formula(self, name: str, leading: tuple[Any, ...], args: Any, named: Any) -> Any:
        if not self._held:
            return getattr(self, name)(*leading, *args, **named)
        if len(args) > len(self._held) or any(key not in self._keywords for key in named):
            raise TypeError(f"the parameters of {self.name} are {self._keywords}")
        values = []
        for k, key in enumerate(self._keywords):
            value = args[k] if k < len(args) else named.get(key)
            value = getattr(self, self._held[k]) if value is None else value
            if value is None:
                raise ValueError(f"{self.name} was not given its `{key}`")
            values.append(value if isinstance(value, Tensor) else ops.cast(value, float32))
        # Each result has the shape of all the parameters together.
        if len(values) == 2:
            values = [values[0] + ops.zeros_like(values[1]), values[1] + ops.zeros_like(values[0])]
        return getattr(self, name)(*leading, *values)

    def log_prob(self, value: Any, *args: Any, **named: Any) -> Tensor:
        return self._formula("_log_prob", (value,), args, named)

    def prob(self, value: Any, *args: Any, **named: Any) -> Tensor:
        return ops.exp(self.log_prob(value, *args, **named))

    def cdf(self, value: Any, *args: Any, **named: Any) -> Tensor:
        return self._formula("_cdf", (value,), args, named)

    def log_cdf(self, value: Any, *args: Any, **named: Any) -> Tensor:
        return ops.log(self.cdf(value, *args, **named))

    def survival_function(self, value: Any, *args: Any, **named: Any) -> Tensor:
        return 1 - self.cdf(value, *args, **named)

    def log_survival(self, value: Any, *args: Any, **named: Any) -> Tensor:
        return ops.log1p(-self.cdf(value, *args, **named))

    def mean(self, *args: Any, **named: Any) -> Tensor:
        return self._formula("_mean", (), args, named)

    def mode(self, *args: Any, **named: Any) -> Tensor:
        return self._formula("_mode", (), args, named)

    def var(self, *args: Any, **named: Any) -> Tensor:
        return self._formula("_var", (), args, named)

    def sd(self, *args: Any, **named: Any) -> Tensor:
        return ops.sqrt(self.var(*args, **named))

    def entropy(self, *args: Any, **named: Any) -> Tensor:
        return self._formula("_entropy", (), args, named)

    def kl_loss(self, dist: str, *args: Any, **named: Any) -> Tensor:
        """The divergence from another of its kind, whose parameters come before this one's."""
        if dist != type(self).__name__:
            raise ValueError(
                f"the other distribution must be {type(self).__name__!r}, not {dist!r}"
            )
        count = len(self._held)
        return self._formula("_kl_loss", args[:count], args[count:], named)

    def cross_entropy(self, dist: str, *args: Any, **named: Any) -> Tensor:
        own = self.entropy(*args[len(self._held) :], **named)
        return own + self.kl_loss(dist, *args, **named)

    def sample(self, shape: Any = (), *args: Any, **named: Any) -> Tensor:
        """Of `shape` and then the parameters' shape. A gradient reaches those of real values."""
        return ops.cast(self._formula("_sample", (tuple(shape),), args, named), self.dtype)

    def _noise(self, shape: tuple[int, ...]) -> Tensor:
        """Uniform, strictly between 0 and 1."""
        return ops.rand(shape, seed=self.seed or None).clamp(_EPSILON / 4)

    def construct(self, name: str, *args: Any, **named: Any) -> Any:
        return getattr(self, name)(*args, **named)


class _Shifted(Distribution):
    """A standard distribution that is moved by a location and stretched by a scale."""

    _held = _keywords = ("loc", "scale")
    # Of the standard one.
    _centre, _variance, _standard_entropy = 0.0, 1.0, 0.0

    def __init__(
        self,
        loc: Any = None,
        scale: Any = None,
        seed: int | None = None,
        dtype: Any = float32,
        name: str = "",
    ) -> None:
        super().__init__(seed, dtype, name or type(self).__name__)
        self._hold(loc, scale)
        self._require_positive(self._held[1])

    def _log_prob(self, value: Any, loc: Tensor, scale: Tensor) -> Tensor:
        return self._log_density((value - loc) / scale) - ops.log(scale)  # type: ignore[attr-defined]

    def _cdf(self, value: Any, loc: Tensor, scale: Tensor) -> Tensor:
        return self._share_below((value - loc) / scale)  # type: ignore[attr-defined]

    def _sample(self, shape: Any, loc: Tensor, scale: Tensor) -> Tensor:
        return loc + scale * self._draw(shape + loc.shape)  # type: ignore[attr-defined]

    def _mean(self, loc: Tensor, scale: Tensor) -> Tensor:
        return loc + self._centre * scale

    def _mode(self, loc: Tensor, scale: Tensor) -> Tensor:
        return loc

    def _var(self, loc: Tensor, scale: Tensor) -> Tensor:
        return self._variance * scale * scale

    def _entropy(self, loc: Tensor, scale: Tensor) -> Tensor:
        return self._standard_entropy + ops.log(scale)


class _ByMean(_Shifted):
    _held, _keywords = ("_mean_value", "_sd_value"), ("mean", "sd")

    def __init__(
        self,
        mean: Any = None,
        sd: Any = None,
        seed: int | None = None,
        dtype: Any = float32,
        name: str = "",
    ) -> None:
        super().__init__(mean, sd, seed, dtype, name)


class _Gaussian(_Shifted):
    _standard_entropy = 0.5 + _LOG_ROOT_TAU

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * z * z - _LOG_ROOT_TAU

    def _share_below(self, z: Tensor) -> Tensor:
        return ops.erfc(-z / math.sqrt(2)) / 2

    def _draw(self, shape: Any) -> Tensor:
        return ops.standard_normal(shape, self.seed or None)

    def _kl_loss(self, other_loc: Any, other_scale: Any, loc: Tensor, scale: Tensor) -> Tensor:
        ratio = scale / other_scale
        return (((loc - other_loc) / other_scale) ** 2 + ratio * ratio - 1) / 2 - ops.log(ratio)


class Normal(_ByMean, _Gaussian):
    pass


class LogNormal(_Gaussian):
    def _log_prob(self, value: Any, loc: Tensor, scale: Tensor) -> Tensor:
        return super()._log_prob(ops.log(value), loc, scale) - ops.log(value)

    def _cdf(self, value: Any, loc: Tensor, scale: Tensor) -> Tensor:
        return super()._cdf(ops.log(ops.clamp(value, 0)), loc, scale)

    def _sample(self, shape: Any, loc: Tensor, scale: Tensor) -> Tensor:
        return ops.exp(super()._sample(shape, loc, scale))

    def _mean(self, loc: Tensor, scale: Tensor) -> Tensor:
        return ops.exp(loc + scale * scale / 2)

    def _mode(self, loc: Tensor, scale: Tensor) -> Tensor:
        return ops.exp(loc - scale * scale)

    def _var(self, loc: Tensor, scale: Tensor) -> Tensor:
        return ops.expm1(scale * scale) * self._mean(loc, scale) ** 2

    def _entropy(self, loc: Tensor, scale: Tensor) -> Tensor:
        return loc + super()._entropy(loc, scale)


class Laplace(_ByMean):
    """As in MindSpore, the argument `sd` is the scale."""

    _variance, _standard_entropy = 2.0, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -ops.abs(z) - math.log(2)

    def _share_below(self, z: Tensor) -> Tensor:
        tail = ops.exp(-ops.where(z < 0, -z, z)) / 2
        return ops.where(z < 0, tail, 1 - tail)

    def _draw(self, shape: Any) -> Tensor:
        return ops.standard_laplace(shape, self.seed or None)


class Logistic(_Shifted):
    _variance, _standard_entropy = math.pi**2 / 3, 2.0

    def _log_density(self, z: Tensor) -> Tensor:
        return ops.logsigmoid(z) + ops.logsigmoid(-z)

    def _share_below(self, z: Tensor) -> Tensor:
        return ops.sigmoid(z)

    def _draw(self, shape: Any) -> Tensor:
        return ops.logit(self._noise(shape))


class Gumbel(_Shifted):
    _centre, _variance, _standard_entropy = np.euler_gamma, math.pi**2 / 6, 1 + np.euler_gamma

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - ops.exp(-z)

    def _share_below(self, z: Tensor) -> Tensor:
        return ops.exp(-ops.exp(-z))

    def _draw(self, shape: Any) -> Tensor:
        return -ops.log(-ops.log(self._noise(shape)))


class Uniform(Distribution):
    _held = _keywords = ("low", "high")

    def __init__(
        self,
        low: Any = None,
        high: Any = None,
        seed: int | None = None,
        dtype: Any = float32,
        name: str = "Uniform",
    ) -> None:
        super().__init__(seed, dtype, name)
        self._hold(low, high)
        if low is not None and high is not None and not ops.less(low, high).all():
            raise ValueError("`low` must be below `high`")

    def _log_prob(self, value: Any, low: Tensor, high: Tensor) -> Tensor:
        return ops.where((value >= low) & (value <= high), -ops.log(high - low), -math.inf)

    def _cdf(self, value: Any, low: Tensor, high: Tensor) -> Tensor:
        return ((value - low) / (high - low)).clamp(0, 1)

    def _sample(self, shape: Any, low: Tensor, high: Tensor) -> Tensor:
        return low + (high - low) * self._noise(shape + low.shape)

    def _mean(self, low: Tensor, high: Tensor) -> Tensor:
        return (low + high) / 2

    def _var(self, low: Tensor, high: Tensor) -> Tensor:
        return (high - low) ** 2 / 12

    def _entropy(self, low: Tensor, high: Tensor) -> Tensor:
        return ops.log(high - low)


class Exponential(Distribution):
    _held = _keywords = ("rate",)

    def __init__(
        self,
        rate: Any = None,
        seed: int | None = None,
        dtype: Any = float32,
        name: str = "Exponential",
    ) -> None:
        super().__init__(seed, dtype, name)
        self._hold(rate)
        self._require_positive("rate")

    def _log_prob(self, value: Any, rate: Tensor) -> Tensor:
        return ops.where(ops.less(value, 0), -math.inf, ops.log(rate) - rate * value)

    def _cdf(self, value: Any, rate: Tensor) -> Tensor:
        return -ops.expm1(-rate * ops.relu(value))

    def _sample(self, shape: Any, rate: Tensor) -> Tensor:
        return -ops.log(self._noise(shape + rate.shape)) / rate

    def _mean(self, rate: Tensor) -> Tensor:
        return 1 / rate

    def _var(self, rate: Tensor) -> Tensor:
        return 1 / (rate * rate)

    def _entropy(self, rate: Tensor) -> Tensor:
        return 1 - ops.log(rate)

    def _kl_loss(self, other: Any, rate: Tensor) -> Tensor:
        return ops.log(rate / other) + other / rate - 1


class _Discrete(Distribution):
    _held = _keywords = ("probs",)

    def __init__(
        self, probs: Any = None, seed: int | None = None, dtype: Any = int32, name: str = ""
    ) -> None:
        super().__init__(seed, dtype, name or type(self).__name__)
        self._hold(probs)
        if probs is not None and not (ops.ge(probs, 0) & ops.le(probs, 1)).all():
            raise ValueError("`probs` must lie between 0 and 1")


@parsed
def _inside(probs: Any) -> Tensor:
    """So that every logarithm is finite."""
    return ops.clamp(probs, _EPSILON, 1 - _EPSILON)


class Bernoulli(_Discrete):
    _keywords = ("probs1",)

    def _log_prob(self, value: Any, probs: Tensor) -> Tensor:
        ones = ops.cast(value, probs.dtype)
        return ones * ops.log(_inside(probs)) + (1 - ones) * ops.log1p(-_inside(probs))

    def _sample(self, shape: Any, probs: Tensor) -> Tensor:
        return self._noise(shape + probs.shape) < probs

    def _mean(self, probs: Tensor) -> Tensor:
        return probs + 0

    def _mode(self, probs: Tensor) -> Tensor:
        return ops.cast(probs > 0.5, self.dtype)

    def _var(self, probs: Tensor) -> Tensor:
        return probs * (1 - probs)

    def _entropy(self, probs: Tensor) -> Tensor:
        return -self._log_prob(probs, probs)

    def _kl_loss(self, other: Any, probs: Tensor) -> Tensor:
        return self._log_prob(probs, probs) - self._log_prob(probs, other)


class Categorical(_Discrete):
    """The classes lie along the last axis. As in MindSpore, `log_prob` does not normalise them."""

    def _log_prob(self, value: Any, probs: Tensor) -> Tensor:
        is_chosen = ops.cast(value, probs.dtype)[..., None] == ops.arange(probs.shape[-1])
        chosen = ops.where(is_chosen, ops.log(_inside(probs)), 0).sum(-1)
        return ops.where(is_chosen.any(-1), chosen, math.nan)

    def _sample(self, shape: Any, probs: Tensor) -> Tensor:
        """The first to arrive in a race of exponential waiting times."""
        return ops.argmax(probs / -ops.log(self._noise(shape + probs.shape)), -1)

    def _mode(self, probs: Tensor) -> Tensor:
        return ops.cast(ops.argmax(probs, -1), self.dtype)

    def _entropy(self, probs: Tensor) -> Tensor:
        logs = _normalized_logs(probs)
        return -(ops.exp(logs) * logs).sum(-1)

    def _kl_loss(self, other: Any, probs: Tensor) -> Tensor:
        logs = _normalized_logs(probs)
        return (ops.exp(logs) * (logs - _normalized_logs(other))).sum(-1)


@parsed
def _normalized_logs(probs: Tensor) -> Tensor:
    return ops.log(probs / probs.sum(-1, keepdims=True))


def _make(cls: type, machine: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Models make one in `construct`, from Tensors that a gradient has to reach."""
    return instances.new_object(machine, cls, args, kwargs)


for _name in __all__:
    form(globals()[_name])(functools.partial(_make, globals()[_name]))
