"""Activation functions as Cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler import ops
from ad_compiler.nn import checks
from ad_compiler.nn.layer.of_functions import as_operator
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.tensor import Parameter, Tensor


class ReLU(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.relu(x)


class ReLU6(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.relu6(x)


class Tanh(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.tanh(x)


class Sigmoid(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)


class LogSigmoid(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.logsigmoid(x)


class HSigmoid(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.hardsigmoid(x)


class HSwish(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.hardswish(x)


class SiLU(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.silu(x)


class SeLU(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.selu(x)


class Mish(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.mish(x)


class Softsign(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.softsign(x)


class FastGelu(Cell):
    def construct(self, x: Tensor) -> Tensor:
        return ops.fast_gelu(x)


class _AlongAxis(Cell):
    def __init__(self, axis: Any = -1) -> None:
        super().__init__()
        self.axis = axis


class Softmax(_AlongAxis):
    def construct(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self.axis)


class LogSoftmax(_AlongAxis):
    def construct(self, x: Tensor) -> Tensor:
        return ops.log_softmax(x, self.axis)


class GLU(_AlongAxis):
    def construct(self, x: Tensor) -> Tensor:
        return ops.glu(x, self.axis)


class ELU(Cell):
    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = checks.positive("alpha", alpha)

    def construct(self, x: Tensor) -> Tensor:
        return ops.elu(x, self.alpha)


class CELU(ELU):
    def construct(self, x: Tensor) -> Tensor:
        return ops.celu(x, self.alpha)


class LeakyReLU(Cell):
    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = checks.number("alpha", alpha)

    def construct(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.alpha)


class GELU(Cell):
    """By default the approximation with tanh."""

    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = "tanh" if checks.flag("approximate", approximate) else "none"

    def construct(self, x: Tensor) -> Tensor:
        return ops.gelu(x, "none" if self.approximate in ("none", False) else "tanh")


class Hardtanh(Cell):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0) -> None:
        super().__init__()
        self.min_val = checks.number("min_val", min_val)
        self.max_val = checks.number("max_val", max_val)
        if min_val > max_val:
            raise ValueError(f"`min_val` ({min_val}) cannot exceed `max_val` ({max_val})")

    def construct(self, x: Tensor) -> Tensor:
        return ops.hardtanh(x, self.min_val, self.max_val)


class PReLU(Cell):
    """A leaky ReLU that learns its slope: one, or one for each channel."""

    def __init__(self, channel: int = 1, w: Any = 0.25) -> None:
        super().__init__()
        self.channel = checks.count("channel", channel)
        slopes = np.array(w, np.float32)
        if slopes.shape not in ((), (channel,)):
            raise ValueError(f"`w` is one slope or {channel} of them, not of shape {slopes.shape}")
        self.w = Parameter(np.broadcast_to(slopes, channel), "a")

    def construct(self, x: Tensor) -> Tensor:
        return ops.prelu(x, ops.cast(self.w, x.dtype))


# The names under which MindSpore's layers keep their operators, for subclasses and for sharding.
_OPERATORS: dict[Any, str] = {
    ReLU: "relu",
    ReLU6: "relu6",
    ELU: "elu",
    CELU: "celu",
    SeLU: "selu",
    Mish: "mish",
}
_OPERATORS |= {FastGelu: "fast_gelu", HSwish: "hswish", HSigmoid: "hsigmoid", Sigmoid: "sigmoid"}
_OPERATORS |= {Tanh: "tanh", Softmax: "softmax", LogSoftmax: "log_softmax", Softsign: "softsign"}
for _kind, _name in _OPERATORS.items():
    setattr(_kind, _name, as_operator(_kind.construct))

_BY_NAME: dict[str, type[Cell]] = {
    kind.__name__.lower(): kind
    for family in (
        (ReLU, ReLU6, LeakyReLU, PReLU, ELU, CELU, SeLU, GELU, FastGelu, SiLU, Mish, HSwish),
        (Tanh, Hardtanh, Softsign, Sigmoid, HSigmoid, LogSigmoid, Softmax, LogSoftmax),
    )
    for kind in family
} | {"fast_gelu": FastGelu}


def get_activation(name: str | None, prim_name: Any = None) -> Cell | None:
    """A new activation, by the name of its class in lower case."""
    return None if name is None else _BY_NAME[checks.one_of("activation", name, *_BY_NAME)]()


def as_activation(activation: Any) -> Any:
    """What a layer's `activation` argument stands for."""
    if activation is None or isinstance(activation, str):
        return get_activation(activation)
    if isinstance(activation, type) or not callable(activation):
        raise TypeError(f"`activation` is a name, a Cell or a function, not {activation!r}")
    return activation
