"""Special functions, and the rarer arithmetic, element by element."""

from __future__ import annotations

import inspect
import math
from typing import Any

from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import cast, stop_gradient
from ad_compiler.library.numpy.registry import IMPLEMENTATIONS
from ad_compiler.library.promotion import float_dtype, result_dtype
from ad_compiler.ops.table import Function, define, operands, operation, tensor
from ad_compiler.runtime.objects.dtypes import float64
from ad_compiler.runtime.objects.tensor import Tensor


def from_library(name: str) -> Function:
    """The library's version of a function of NumPy or SciPy, giving a Tensor."""
    function = inspect.unwrap(IMPLEMENTATIONS[name])
    return lambda *args, **kwargs: tensor(function(*args, **kwargs))


def _in_double(name: str) -> Function:
    def compute(*values: Any) -> Tensor:
        dtype = result_dtype(operands(*values))
        result = from_library(name)(*(cast(tensor(x), float64) for x in values))
        return cast(result, float_dtype(dtype, result.kind))

    return compute


def _of_one(name: str) -> Function:
    def function(input: Tensor) -> Tensor:
        return _in_double(name)(input)

    return function


def _of_two(compute: Function) -> Function:
    def function(input: Any, other: Any) -> Tensor:
        return compute(*operands(input, other))

    return function


_SPECIAL = {"[.]lgamma Lgamma": "gammaln", "[.]digamma Digamma": "digamma", "[.]i0": "i0"}
for _order in ("i0", "i0e", "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "y0", "y1"):
    _SPECIAL[f"bessel_{_order} Bessel{_order.capitalize()}"] = _order
for _names, _name in _SPECIAL.items():
    define(_names, _of_one(f"scipy.special.{_name}"))


def _truncated(x: Any, y: Any) -> Tensor:
    return cast(arithmetic.trunc(cast(tensor(x), float64) / y), result_dtype([x, y]))


_BINARY: dict[str, Function] = {
    "[.]bitwise_left_shift LeftShift": from_library("numpy.left_shift"),
    "[.]bitwise_right_shift RightShift": from_library("numpy.right_shift"),
    "[.]copysign": from_library("numpy.copysign"),
    "[.]float_power": lambda x, y: cast(tensor(x), float64) ** y,
    "[.]heaviside Heaviside": lambda x, y: where(x == 0, y, cast(x > 0, x.dtype)),
    "[.]igamma Igamma": _in_double("scipy.special.gammainc"),
    "[.]igammac Igammac": _in_double("scipy.special.gammaincc"),
    "[.]ldexp": lambda x, y: x * 2.0**y,
    "[.]logaddexp2": from_library("numpy.logaddexp2"),
    "[.]xdivy Xdivy": lambda x, y: x / where((x == 0) & (y == 0), 1, y),
    "MulNoNan": lambda x, y: where((y == 0) & ~arithmetic.isfinite(x), 0, x) * y,
    "truncate_div TruncateDiv": _truncated,
    "truncate_mod TruncateMod": arithmetic.fmod,
}
for _names, _compute in _BINARY.items():
    define(_names, _of_two(_compute))


@operation("[.]mvlgamma")
def mvlgamma(input: Tensor, p: int) -> Any:
    return sum(input.add(-k / 2).lgamma() for k in range(p)) + p * (p - 1) / 4 * math.log(math.pi)


@operation("[.]signbit")
def signbit(input: Tensor) -> Tensor:
    return from_library("numpy.signbit")(input)


@operation("[.]approximate_equal")
def approximate_equal(x: Tensor, y: Tensor, tolerance: float = 1e-5) -> Tensor:
    return abs(x - y) < tolerance


@operation("[.]logcumsumexp")
def logcumsumexp(input: Tensor, axis: int) -> Tensor:
    """In double, so that early terms far below the largest do not vanish."""
    wide = cast(input, float64)
    peak = stop_gradient(reductions.max(wide, axis, keepdims=True))
    return cast((wide - peak).exp().cumsum(axis).log() + peak, input.dtype)
