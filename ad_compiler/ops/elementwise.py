"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.ir.types import BOOL, FLOAT64, is_inexact
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.arithmetic import where
from ad_compiler.library.conversion import cast, copy
from ad_compiler.library.neural import activations
from ad_compiler.library.neural.precision import rounded_once, widen
from ad_compiler.library.numpy import elementwise, special
from ad_compiler.library.numpy.basics import real_only
from ad_compiler.library.promotion import float_dtype
from ad_compiler.ops.lists import SEQUENCES, RunTimeList, pass_run_time_lists
from ad_compiler.ops.table import (
    Function,
    define,
    operand,
    operands,
    operation,
    rebuilt,
    tensor,
)
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.array import OPERATORS, Kind
from ad_compiler.tracer.staging import kind_of


def _erfinv(x: Tensor) -> Tensor:
    """In double, since its steps would magnify the roundings of float32."""
    return cast(tensor(special._erfinv(cast(real_only(x), FLOAT64))), float_dtype(x.dtype, x.kind))


UNARY: dict[str, Function] = {
    "[.]abs [.]absolute Abs": arithmetic.absolute,
    "[.]neg [.]negative Neg": arithmetic.negative,
    "[.]sign Sign": arithmetic.sign,
    "[.]square Square": arithmetic.square,
    "[.]sqrt Sqrt": arithmetic.sqrt,
    "[.]rsqrt Rsqrt": lambda x: 1 / arithmetic.sqrt(x),
    "[.]reciprocal [.]inv Reciprocal Inv": lambda x: 1 / x,
    "[.]exp Exp": arithmetic.exp,
    "exp2": arithmetic.exp2,
    "[.]expm1 Expm1": arithmetic.expm1,
    "[.]log Log": arithmetic.log,
    "[.]log2": arithmetic.log2,
    "[.]log10": arithmetic.log10,
    "[.]log1p Log1p": arithmetic.log1p,
    "[.]sin Sin": arithmetic.sin,
    "[.]cos Cos": arithmetic.cos,
    "[.]tan Tan": arithmetic.tan,
    "[.]asin [.]arcsin Asin": arithmetic.arcsin,
    "[.]acos [.]arccos ACos": arithmetic.arccos,
    "[.]atan [.]arctan Atan": arithmetic.arctan,
    "[.]sinh Sinh": arithmetic.sinh,
    "[.]cosh Cosh": arithmetic.cosh,
    "[.]tanh Tanh": arithmetic.tanh,
    "[.]asinh [.]arcsinh Asinh": arithmetic.arcsinh,
    "[.]acosh [.]arccosh Acosh": arithmetic.arccosh,
    "[.]atanh [.]arctanh Atanh": arithmetic.arctanh,
    "[.]erf Erf": arithmetic.erf,
    "[.]erfc Erfc": rounded_once(special.erfc),
    "[.]erfinv Erfinv": _erfinv,
    "[.]frac": lambda x: x - arithmetic.trunc(x),
    "[.]sinc": lambda x: tensor(elementwise.sinc(elementwise.floats(x)[0])),
    "[.]floor Floor": arithmetic.floor,
    "[.]ceil Ceil": arithmetic.ceil,
    "[.]trunc Trunc": arithmetic.trunc,
    "[.]isnan IsNan": arithmetic.isnan,
    "[.]isinf IsInf": arithmetic.isinf,
    "[.]isposinf": lambda x: arithmetic.isinf(x) & (x > 0),
    "[.]isneginf": lambda x: arithmetic.isinf(x) & (x < 0),
    "[.]invert .bitwise_not Invert": lambda x: ~x if x.dtype == BOOL else arithmetic.invert(x),
    "[.]deg2rad": lambda x: x * (math.pi / 180),
    "[.]rad2deg": lambda x: x * (180 / math.pi),
    "[.]isfinite IsFinite": arithmetic.isfinite,
    "[.]logical_not LogicalNot": arithmetic.logical_not,
    "[.]sigmoid Sigmoid": arithmetic.sigmoid,
    "relu ReLU": arithmetic.relu,
    "relu6 ReLU6": lambda x: where(x > 6, 6, arithmetic.relu(x)),
    "hardsigmoid HSigmoid": activations.hard_sigmoid,
    "hardswish HSwish": activations.hard_swish,
    "silu": activations.silu,
    "selu SeLU": activations.selu,
    "mish Mish": activations.mish,
    "softsign Softsign": lambda x: x / (1 + abs(x)),
    "logsigmoid": lambda x: -activations.softplus(-x),
    "tanhshrink": lambda x: x - arithmetic.tanh(x),
    "Softplus": activations.softplus,
    "fast_gelu FastGeLU": activations.fast_gelu,
    "GeLU": activations.tanh_gelu,
}

BINARY: dict[str, Function] = {
    "tensor_add Add TensorAdd": arithmetic.add,
    "tensor_sub Sub": arithmetic.subtract,
    "[.]mul [.]multiply tensor_mul Mul": arithmetic.multiply,
    "[.]true_divide tensor_div Div": arithmetic.divide,
    "[.]floor_divide floor_div FloorDiv": arithmetic.floor_divide,
    "[.]remainder floor_mod FloorMod": arithmetic.remainder,
    "[.]fmod Mod": arithmetic.fmod,
    "[.]maximum Maximum": arithmetic.maximum,
    "[.]minimum Minimum": arithmetic.minimum,
    "[.]atan2 [.]arctan2 Atan2": arithmetic.arctan2,
    "[.]fmax": lambda a, b: where(a != a, b, where(b != b, a, arithmetic.maximum(a, b))),
    "[.]fmin": lambda a, b: where(a != a, b, where(b != b, a, arithmetic.minimum(a, b))),
    "[.]hypot": arithmetic.hypot,
    "[.]logaddexp": elementwise.logaddexp,
    "[.]xlogy Xlogy": lambda a, b: special.xlogy(*elementwise.floats(a, b)),
    "SquaredDifference": lambda a, b: arithmetic.square(a - b),
    "[.]equal [.]eq Equal": arithmetic.equal,
    "[.]not_equal [.]ne NotEqual": arithmetic.not_equal,
    "[.]less [.]lt Less": arithmetic.less,
    "[.]less_equal [.]le LessEqual": arithmetic.less_equal,
    "[.]greater [.]gt Greater": arithmetic.greater,
    "[.]greater_equal [.]ge GreaterEqual": arithmetic.greater_equal,
    "[.]logical_and LogicalAnd": arithmetic.logical_and,
    "[.]logical_or LogicalOr": arithmetic.logical_or,
    "[.]logical_xor LogicalXor": arithmetic.logical_xor,
    "[.]bitwise_and BitwiseAnd": arithmetic.bitwise_and,
    "[.]bitwise_or BitwiseOr": arithmetic.bitwise_or,
    "[.]bitwise_xor BitwiseXor": arithmetic.bitwise_xor,
}


def _unary(compute: Function) -> Function:
    def unary(input: Tensor) -> Tensor:
        return compute(input)

    return unary


def _binary(compute: Function) -> Function:
    def binary(input: Any, other: Any) -> Tensor:
        return compute(*operands(input, other))

    return binary


for _rows, _signature in ((UNARY, _unary), (BINARY, _binary)):
    for _names, _compute in _rows.items():
        define(_names, _signature(_compute))


def _invert(x: Any, of_others: Function = OPERATORS["invert"]) -> Any:
    """`~` of a Tensor is a logical not, of integers too."""
    return arithmetic.logical_not(x) if kind_of(x) is Kind.TENSOR else of_others(x)


OPERATORS["invert"] = _invert


def _scaling(combine: Function) -> Function:
    def scaling(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
        input, other = operands(input, other)
        return combine(input, other if isinstance(alpha, int) and alpha == 1 else alpha * other)

    return scaling


define("[.]add", _scaling(arithmetic.add))
define("[.]sub [.]subtract", _scaling(arithmetic.subtract))


@operation("[.]pow pows tensor_pow Pow")
def pow(input: Any, exponent: Any) -> Tensor:
    return arithmetic.power(*operands(input, exponent))


@operation("[.]round")
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    if not is_inexact(input.dtype) and decimals >= 0:
        return copy(input)
    if not decimals:
        return arithmetic.rint(input)
    return cast(arithmetic.rint(widen(input) * 10.0**decimals) / 10.0**decimals, input.dtype)


define("Round", _unary(round))


@operation("[.]logit")
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    x = widen(input if eps is None else clamp(input, eps, 1 - eps))
    return cast(arithmetic.log(x / (1 - x)), float_dtype(input.dtype, input.kind))


@operation("addn AddN")
def addn(x: Sequence[Tensor]) -> Tensor:
    if isinstance(x, RunTimeList):
        rows = x.joined(np.stack, 0)
        return reductions.sum(rows, 0, dtype=rows.dtype)
    if not x:
        raise ValueError("addn needs at least one Tensor")
    return functools.reduce(arithmetic.add, x) if len(x) > 1 else copy(x[0])


@operation("[.]lerp")
def lerp(input: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    return input + weight * (end - input)


@operation("[.]addcmul")
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Tensor | float = 1) -> Tensor:
    return input + value * tensor1 * tensor2


@operation("[.]addcdiv")
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Tensor | float = 1) -> Tensor:
    return input + value * tensor1 / tensor2


@operation("select where Select")
def select(condition: Tensor, input: Tensor | float, other: Tensor | float) -> Tensor:
    if condition.dtype != BOOL:
        raise TypeError(f"the condition must be bool, not {condition.dtype}")
    return where(condition, input, other)


@operation(".where")
def where_method(input: Tensor, condition: Tensor, y: Tensor | float) -> Tensor:
    return select(condition, input, y)


@operation("[.]masked_fill MaskedFill")
def masked_fill(input_x: Tensor, mask: Tensor, value: Tensor | float) -> Tensor:
    return select(mask, cast(value, input_x.dtype), input_x)


@operation("[.]clamp [.]clip")
def clamp(
    input: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Tensor:
    """The gradient passes at a bound."""
    if min is None and max is None:
        raise ValueError("give at least one of `min` and `max`")
    input = input if min is None else where(input < min, min, input)
    return input if max is None else where(input > max, max, input)


@pass_run_time_lists
@operation("clip_by_value")
def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Any:
    """Clip a Tensor, or each of a tuple or list. A bound shares the gradient of a tie."""
    if clip_value_min is None and clip_value_max is None:
        raise ValueError("give at least one of `clip_value_min` and `clip_value_max`")
    if isinstance(x, SEQUENCES):
        return rebuilt(x, [clip_by_value(item, clip_value_min, clip_value_max) for item in x])
    x = tensor(x)
    for bound, limit in (
        (clip_value_min, arithmetic.maximum),
        (clip_value_max, arithmetic.minimum),
    ):
        x = x if bound is None else limit(x, cast(operand(bound), x.dtype))
    return x


@operation("[.]nan_to_num")
def nan_to_num(input: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    return tensor(elementwise.nan_to_num(input, True, 0 if nan is None else nan, posinf, neginf))


@operation("[.]isclose")
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    return elementwise.isclose(input, other, rtol, atol, equal_nan)


@operation(".allclose")
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    return arithmetic.as_python(reductions.all(isclose(input, other, rtol, atol, equal_nan)))
