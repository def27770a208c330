"""Ways to fill a new weight. The random ones repeat after `set_seed`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ad_compiler.frontend.state.protocols import form
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import conversion
from ad_compiler.runtime.objects.random import stream
from ad_compiler.runtime.objects.tensor import INITIALIZERS, Tensor
from ad_compiler.tracer.array import Kind

__all__ = [
    "Constant",
    "Dirac",
    "HeNormal",
    "HeUniform",
    "Identity",
    "Initializer",
    "Normal",
    "One",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "VarianceScaling",
    "XavierNormal",
    "XavierUniform",
    "Zero",
    "_calculate_correct_fan",
    "_calculate_fan_in_and_fan_out",
    "_register",
    "initializer",
]


def initializer(init: Any, shape: Any = None, dtype: Any = np.float32) -> Tensor:
    """A Tensor filled by an Initializer, by the name of one or by a number.

    An array in place of `init` is checked against `shape`, and keeps its dtype.
    """
    shape = (shape,) if isinstance(shape, int) else shape
    if isinstance(init, Tensor | np.ndarray):
        if shape is not None and init.shape != tuple(shape):
            raise ValueError(f"initial values of shape {init.shape} do not fit {tuple(shape)}")
        return Tensor(init)
    if shape is None:
        raise ValueError("`shape` is needed, unless `init` is a Tensor")
    return Tensor(shape=shape, dtype=dtype, init=init)


@form(initializer)
def _initializer_in_compiled_code(
    machine: Any, init: Any, shape: Any = None, dtype: Any = np.float32
) -> Any:
    """A random initialiser would draw its numbers only once."""
    is_named = isinstance(init, str) and init.lower().rstrip("s") in ("zero", "one")
    if not (is_named or isinstance(init, int | float) or type(init) in (Constant, Zero, One)):
        raise CompileError(
            "`initializer` can be compiled only for a constant",
            "Use the random functions of `ops`, or call it outside.",
        )
    if isinstance(init, str):
        init = INITIALIZERS[init.lower()]()
    value = machine.call(getattr, (init, "value")) if isinstance(init, Constant) else init
    return conversion.full(shape, value, dtype, Kind.TENSOR)


class Initializer:
    """A subclass defines `_initialize`, which fills an ndarray in place."""

    def __init__(self, **settings: Any) -> None:
        """A subclass may pass its settings up, as MindSpore's do. It keeps them itself."""

    def _initialize(self, arr: NDArray[Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define `_initialize`")

    def __call__(self, arr: NDArray[Any]) -> None:
        self._initialize(arr)


class Constant(Initializer):
    def __init__(self, value: Any) -> None:
        self.value = value

    def _initialize(self, arr: NDArray[Any]) -> None:
        arr[...] = self.value


class Zero(Constant):
    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    def __init__(self) -> None:
        super().__init__(1)


class Identity(Initializer):
    def _initialize(self, arr: NDArray[Any]) -> None:
        if arr.ndim != 2:
            raise ValueError(f"Identity fills a matrix, not an array of shape {arr.shape}")
        arr[...] = np.eye(*arr.shape)


class Uniform(Initializer):
    """Between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _initialize(self, arr: NDArray[Any]) -> None:
        arr[...] = stream().generator().uniform(-self.scale, self.scale, arr.shape)


class Normal(Initializer):
    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        self.sigma, self.mean = sigma, mean

    def _initialize(self, arr: NDArray[Any]) -> None:
        arr[...] = stream().generator().normal(self.mean, self.sigma, arr.shape)


class TruncatedNormal(Initializer):
    """Normal, but between the values `a` and `b`, which do not scale with `sigma`."""

    def __init__(
        self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0
    ) -> None:
        if sigma <= 0 or a > b:
            raise ValueError("TruncatedNormal needs a positive `sigma`, and `a` at most `b`")
        self.sigma, self.mean, self.a, self.b = sigma, mean, a, b

    def _initialize(self, arr: NDArray[Any]) -> None:
        from scipy.special import ndtr, ndtri  # slow to import

        low, high = ((bound - self.mean) / self.sigma for bound in (self.a, self.b))
        # Probabilities near 1 lose their digits, so an upper tail is drawn as a lower one.
        sign = -1 if low > 0 else 1
        least, most = sorted(ndtr([sign * low, sign * high]))
        shares = stream().generator().uniform(least, most, arr.shape)
        arr[...] = np.clip(self.mean + sign * self.sigma * ndtri(shares), self.a, self.b)


# The standard deviation of a standard normal that is cut off at -2 and 2.
_TRUNCATED_DEVIATION = 0.87962566103423978


def _truncated(deviation: float) -> Initializer:
    sigma = deviation / _TRUNCATED_DEVIATION
    return TruncatedNormal(sigma, 0, -2 * sigma, 2 * sigma)


_BY_DEVIATION: dict[str, Callable[[float], Initializer]] = {
    "truncated_normal": _truncated,
    "untruncated_normal": Normal,
    "uniform": lambda deviation: Uniform(math.sqrt(3) * deviation),
}
_SHARE_OF_OUTPUTS = {"fan_in": 0, "fan_out": 1, "fan_avg": 0.5}


def _choice(name: str, value: str, choices: Any) -> str:
    if value not in choices:
        raise ValueError(f"`{name}` is one of {list(choices)}, not {value!r}")
    return value


def _calculate_fan_in_and_fan_out(shape: tuple[int, ...]) -> tuple[int, int]:
    """Private in MindSpore too, but initialisers of other projects import it."""
    if len(shape) < 2:
        raise ValueError(f"a weight with fans has at least 2 axes, not shape {shape}")
    return shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:])


def _calculate_correct_fan(shape: tuple[int, ...], mode: str) -> int:
    modes = ["fan_in", "fan_out"]
    return _calculate_fan_in_and_fan_out(shape)[modes.index(_choice("mode", mode.lower(), modes))]


class VarianceScaling(Initializer):
    """A variance of `scale` over the fan, for a weight laid out as (outputs, inputs, ...)."""

    def __init__(
        self, scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal"
    ) -> None:
        if scale <= 0:
            raise ValueError(f"`scale` must be positive, not {scale}")
        self.scale = scale
        self.mode = _choice("mode", mode, _SHARE_OF_OUTPUTS)
        self.distribution = _choice("distribution", distribution, _BY_DEVIATION)

    def _initialize(self, arr: NDArray[Any]) -> None:
        if arr.ndim < 2:
            raise ValueError(f"{type(self).__name__} needs at least 2 axes, not shape {arr.shape}")
        share = _SHARE_OF_OUTPUTS[self.mode]
        fan_in, fan_out = _calculate_fan_in_and_fan_out(arr.shape)
        fan = share * fan_out + (1 - share) * fan_in
        _BY_DEVIATION[self.distribution](math.sqrt(self._variance(max(fan, 1))))(arr)

    def _variance(self, fan: float) -> float:
        return self.scale / fan


class XavierUniform(VarianceScaling):
    def __init__(self, gain: float = 1) -> None:
        super().__init__(gain**2, "fan_avg", "uniform")


class XavierNormal(VarianceScaling):
    def __init__(self, gain: float = 1) -> None:
        super().__init__(gain**2, "fan_avg", "untruncated_normal")


_SQUARED_GAINS = {"leaky_relu": 2, "relu": 2, "tanh": 25 / 9}
_SQUARED_GAINS |= dict.fromkeys(["linear", "sigmoid", "conv1d", "conv2d", "conv3d"], 1)
_SQUARED_GAINS |= dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], 1)


class _He(VarianceScaling):
    distribution: str

    def __init__(
        self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
    ) -> None:
        super().__init__(1, mode, self.distribution)
        self.negative_slope = negative_slope
        self.nonlinearity = _choice("nonlinearity", nonlinearity, _SQUARED_GAINS)

    def _variance(self, fan: float) -> float:
        """Only here is the slope read: MindSpore accepts any until a weight is drawn."""
        slope = self.negative_slope if self.nonlinearity == "leaky_relu" else 0
        return _SQUARED_GAINS[self.nonlinearity] / (1 + slope**2) / fan


class HeUniform(_He):
    distribution = "uniform"


class HeNormal(_He):
    distribution = "untruncated_normal"


class Orthogonal(Initializer):
    """Orthonormal rows or columns, whichever are fewer. Axes after the first count as one."""

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = gain

    def _initialize(self, arr: NDArray[Any]) -> None:
        if arr.ndim < 2:
            raise ValueError(f"Orthogonal needs at least 2 axes, not shape {arr.shape}")
        rows, columns = len(arr), math.prod(arr.shape[1:])
        tall = stream().generator().normal(size=(max(rows, columns), min(rows, columns)))
        q, r = np.linalg.qr(tall)
        q *= np.sign(np.diag(r))  # without this, QR's choice of signs would bias the draw
        arr[...] = self.gain * (q if rows >= columns else q.T).reshape(arr.shape)


class Dirac(Initializer):
    """The kernel of a convolution that passes on as many channels of each group as it can."""

    def __init__(self, groups: int = 1) -> None:
        self.groups = groups

    def _initialize(self, arr: NDArray[Any]) -> None:
        if arr.ndim not in (3, 4, 5) or len(arr) % self.groups:
            raise ValueError(f"{arr.shape} is not the shape of a kernel with {self.groups} groups")
        centre = (..., *(size // 2 for size in arr.shape[2:]))
        arr[...] = 0
        arr[centre] = np.tile(np.eye(len(arr) // self.groups, arr.shape[1]), (self.groups, 1))


def _register(*aliases: str) -> Callable[[Any], Any]:
    """Let a subclass be asked for by its name in lower case, and by these, where they are free."""

    def register(kind: Any) -> Any:
        for name in (kind.__name__.lower(), *aliases):
            INITIALIZERS.setdefault(name, kind)
        return kind

    return register


INITIALIZERS.update(
    (name, kind)
    for names, kind in {
        "zero zeros": Zero,
        "one ones": One,
        "dirac": Dirac,
        "identity": Identity,
        "uniform": Uniform,
        "normal": Normal,
        "truncatednormal": TruncatedNormal,
        "variancescaling": VarianceScaling,
        "xavieruniform xavier_uniform": XavierUniform,
        "xaviernormal xavier_normal": XavierNormal,
        "heuniform he_uniform": HeUniform,
        "henormal he_normal": HeNormal,
        "orthogonal": Orthogonal,
    }.items()
    for name in names.split()
)
