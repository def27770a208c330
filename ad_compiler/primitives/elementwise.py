"""Element-wise primitives: one row gives the NumPy text, the loop body and the partials.

Operands have equal dtypes. They broadcast over missing leading axes and over extents that are
the constant 1; anything else needs an explicit `broadcast`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_compiler.ir.nodes import OPTIONAL, Const, Operand
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import (
    BOOL,
    FLOAT32,
    HALVES,
    INT64,
    DType,
    Type,
    converted,
    is_floating,
    is_inexact,
)
from ad_compiler.primitives import helpers
from ad_compiler.primitives.core import PRIMITIVES, MaskedTerm, Primitive, Term

# partial(d, result, *operands) is `d` times the derivative of the result by one operand.
Partial = Callable[..., Term] | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Elementwise(Primitive):
    """`python` is NumPy text, `scalar` a neater text for rank 0, `native` the loop body."""

    python: str
    scalar: str | None = None
    native: str
    partials: Sequence[Partial] = ()


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        assert len(extents) <= 1, f"shapes {shapes} need an explicit broadcast"
        result.append(extents.pop() if extents else 1)
    return tuple(result)


def _infer(predicate: bool, flags: int) -> Callable[..., Type]:
    def infer(*types: Type) -> Type:
        if types[0].is_scalar and not predicate and types.count(types[0]) == len(types):
            return types[0]
        assert len({t.dtype for t in types[flags:]}) == 1, f"dtypes differ: {types}"
        shape = broadcast_shapes(*(t.shape for t in types))
        return Type(BOOL if predicate else types[-1].dtype, shape)

    return infer


def _evaluator(python: str) -> Callable[..., Any]:
    @functools.cache
    def function() -> Callable[..., Any]:
        namespace = {**helpers.NAMESPACE}
        if "special." in python:
            from scipy import special  # slow to import, and rarely needed

            namespace["special"] = special
        return eval(f"lambda a, b=None, c=None, d=None: {python}", namespace)

    return lambda *arrays: function()(*arrays)


def _widened(name: str, partial: Callable[..., Term]) -> Partial:
    """In 16 bits the steps of a formula overflow or round too soon, so they take float32."""

    def wide(x: Term) -> Term:
        is_constant = isinstance(x.operand, Const)
        value = Const(x.operand.value, FLOAT32) if is_constant else x.astype(FLOAT32).operand  # type: ignore[union-attr]
        return type(x)(x.builder, value)

    def widened(d: Term, y: Term, *operands: Term) -> Term:
        if y.dtype not in HALVES:
            return partial(d, y, *operands)
        operands = tuple(map(wide, operands))
        return partial(wide(d), PRIMITIVES[name](*operands), *operands).astype(y.dtype)

    return widened


def define(
    name: str,
    python: str,
    native: str,
    *partials: Partial,
    predicate: bool = False,
    flags: int = 0,
    **fields: Any,
) -> Elementwise:
    """Texts call the operands a to d. The first `flags` operands are booleans."""
    if fields.get("cost", 1) > 1 and not name.startswith("rounded_"):
        partials = tuple(partial and _widened(name, partial) for partial in partials)
    return Elementwise(
        name,
        infer=_infer(predicate, flags),
        evaluate=_evaluator(python),
        python=python,
        native=native,
        partials=partials,
        **fields,
    )


def _unary(name: str, native: str, partial: Partial = None, cost: int = 15) -> Elementwise:
    return define(name, f"np.{name}(a)", f"{native}(a)", partial, cost=cost)


def _test(name: str, python: str, native: str | None = None) -> Elementwise:
    return define(name, python, native or python, predicate=True, noun="mask")


def _masked(d: Term) -> Term:
    return MaskedTerm(d.builder, d.operand)


def unless_discarded(factor: Term, d: Term) -> Term:
    """Zero for an inf or a NaN that a masked zero is to win over."""
    if not isinstance(d, MaskedTerm):
        return factor
    return where(bitwise_or(isfinite(factor), PRIMITIVES["is_present"](d)), factor, 0)


def _same(d: Term, *_: Term) -> Term:
    return d


NOT_WHOLE = (
    "a derivative by an integer Tensor is not a whole number that its dtype can hold; make the "
    "Tensor a float one, or leave it out of `grad_position`"
)


def require_exact(is_exact: Term) -> None:
    """The derivative by an integer has its dtype, and must not be truncated to it."""
    misses = logical_not(is_exact).astype(INT64).sum(range(is_exact.rank))
    attrs = {"error": TypeError, "message": NOT_WHOLE, "implicit": False}
    PRIMITIVES["check"].emit(misses.builder, misses.equals(0).operand, **attrs)


def exact_share(d: Term, count: Term | int) -> Term:
    """`d / count` in integers."""
    require_exact(remainder(d, count).equals(0))
    return floor_divide(d, count)


def _extremum(beats: Callable[[Term, Term], Term]) -> tuple[Partial, Partial]:
    """Partials of picking `b` where it beats `a`, and `a` elsewhere. A tie shares equally."""

    def half(d: Term, tie: Term) -> Term:
        return d * 0.5 if is_floating(d.dtype) else exact_share(where(tie, d, 0), 2)

    def share(position: int, d: Term, y: Term, a: Term, b: Term) -> Term:
        tie, wins = (
            a.equals(b).named(f"{OPTIONAL}is_tie"),
            beats(b, a).named(f"{OPTIONAL}second_wins"),
        )
        return where(tie, half(d, tie), where(wins, d, 0) if position else where(wins, 0, d))

    return functools.partial(share, 0), functools.partial(share, 1)


def _power_by_base(d: Term, y: Term, a: Term, b: Term) -> Term:
    if a.is_complex:
        return d * times(b, a ** (b - 1))
    if not is_floating(a.dtype):
        return d * times(b, a ** maximum(b - 1, 0))
    is_cheap = isinstance(b.operand, Const) and (2 * b.operand.value).is_integer()
    return d * times(b, a ** (b - 1) if is_cheap else lower_power(a, b, y))


def _power_by_exponent(d: Term, y: Term, a: Term, b: Term) -> Term:
    return d * times(y, log(a)) if is_inexact(a.dtype) else d * 0


def _nonzero(x: Term) -> Term:
    """A divisor that makes the quotient zero where `x` is."""
    return where(x.equals(0), math.inf, x)


def _turning(a: Term, b: Term) -> Term:
    """`a / (a * a + b * b)`, without squares that leave the range."""
    scale = stop_gradient(maximum(absolute(a), absolute(b)))
    p, q = a / scale, b / scale
    return where(isinf(scale), 0, p / (square(p) + square(q)) / scale).named(
        f"{OPTIONAL}angle_slope"
    )


add = define("add", "a + b", "a + b", _same, _same, noun="total")
subtract = define("subtract", "a - b", "a - b", _same, lambda d, *_: -d, noun="difference")
multiply = define(
    "multiply", "a * b", "a * b", lambda d, y, a, b: d * b, lambda d, y, a, b: d * a, noun="product"
)
divide = define(
    "divide",
    "a / b",
    "a / b",
    lambda d, y, a, b: d / b,
    lambda d, y, a, b: -(d / b * y),
    cost=4,
    noun="quotient",
)
negative = define("negative", "-a", "-a", lambda d, *_: -d)
square = define("square", "a ** 2", "a * a", lambda d, y, a: 2 * d * a)
power = define("power", "a ** b", "pow(a, b)", _power_by_base, _power_by_exponent, cost=30)
# `c` is `a ** b`, from which a division gives this unless it has overflowed or lost precision.
lower_power = define(
    "lower_power",
    "a ** (b - 1)",
    "c / a if (c * c > zero) & (c - c == zero) else pow(a, b - one)",
    lambda d, y, a, b, c: _power_by_base(d, y, a, b - 1),
    lambda d, y, a, b, c: _power_by_exponent(d, y, a, b),
    cost=6,
    noun="power",
)
floor_divide = define("floor_divide", "a // b", "floordiv(a, b)", cost=10, noun="quotient")
# Unlike `//`, this is differentiated as a true quotient, in integers: MindSpore programs expect it.
integer_quotient: Elementwise = define(
    "integer_quotient",
    "(a - np.fmod(a, b)) // b",
    "floordiv(a, b) + select((mod(a, b) != zero) & ((a < zero) != (b < zero)), one, zero)",
    lambda d, y, a, b: integer_quotient(d, b),
    lambda d, y, a, b: -integer_quotient(d, b) * y,
    cost=20,
    noun="quotient",
)
# The same value, for the mean of integers. Nobody asked for its gradient to be truncated too.
integer_mean = define(
    "integer_mean",
    integer_quotient.python,
    integer_quotient.native,
    lambda d, y, a, b: exact_share(d, b),
    cost=20,
    noun="mean",
)
remainder: Elementwise = define(
    "remainder", "a % b", "mod(a, b)", _same, lambda d, y, a, b: -d * floor_divide(a, b), cost=10
)
fmod = define(
    "fmod",
    "np.fmod(a, b)",
    "fmod(a, b)",
    _same,
    lambda d, y, a, b: -d * rint((a - y) / b),  # `a / b` may round up to the next whole number
    cost=20,
)

# Products of a cotangent that may have been zeroed by a `where` or by an untaken branch.
times: Elementwise = define(
    "times",
    "times(a, b)",
    "select(a == zero, zero, a * b)",
    lambda d, y, a, b: _masked(d) * b,
    lambda d, y, a, b: times(unless_discarded(a, d), d),
    noun="product",
)
over = define(
    "over",
    "over(a, b)",
    "select(a == zero, zero, a / b)",
    lambda d, y, a, b: _masked(d) / b,
    lambda d, y, a, b: -times(unless_discarded(y, d), _masked(d) / b),
    cost=4,
    noun="quotient",
)

absolute = define("absolute", "np.abs(a)", "absolute(a)", lambda d, y, a: d * sign(a))
sign: Elementwise = define(
    "sign", "np.sign(a)", "select(a > zero, one, select(a < zero, -one, absolute(a)))"
)
relu = define(
    "relu",
    "np.maximum(a, 0)",
    "select(a < zero, zero, a)",
    lambda d, y, a: where(y > 0, d, 0),
    noun="rectified",
)
maximum: Elementwise = define(
    "maximum", "np.maximum(a, b)", "maximum(a, b)", *_extremum(Term.__gt__)
)
minimum = define("minimum", "np.minimum(a, b)", "minimum(a, b)", *_extremum(Term.__lt__))
# Python's own max and min keep their first argument when either is NaN.
larger = define("larger", "max(a, b)", "select(b > a, b, a)", *_extremum(Term.__gt__))
smaller = define("smaller", "min(a, b)", "select(b < a, b, a)", *_extremum(Term.__lt__))
copysign = define(
    "copysign", "np.copysign(a, b)", "copysign(a, b)", lambda d, y, a, b: d * (sign(a) * sign(y))
)
nextafter = define("nextafter", "np.nextafter(a, b)", "nextafter(a, b)", _same, cost=15)
where: Elementwise = define(
    "where",
    "np.where(a, b, c)",
    "select(a, b, c)",
    None,
    lambda d, y, a, b, c: where(a, d, 0),
    lambda d, y, a, b, c: where(a, 0, d),
    scalar="b if a else c",
    flags=1,
    noun="chosen",
)
stop_gradient = define("stop_gradient", "a", "a", cost=0)
# Gives a value a name of its own in readable source. Simplification leaves it where it is.
alias = define("alias", "a", "a", _same, cost=0)

sqrt = _unary("sqrt", "sqrt", lambda d, y, a: d / (2 * y), cost=6)
# The square root of a sum of squares: a norm's derivative at zero is zero by convention.
norm = define(
    "norm",
    "np.sqrt(a)",
    "sqrt(a)",
    lambda d, y, a: where(y.equals(0), 0, d / (2 * y)),
    cost=6,
)
cbrt = _unary("cbrt", "cbrt", lambda d, y, a: d / (3 * square(y)), cost=30)
exp = _unary("exp", "exp", lambda d, y, a: d * y)
exp2 = _unary("exp2", "exp2", lambda d, y, a: d * y * math.log(2))
expm1 = _unary("expm1", "expm1", lambda d, y, a: d * exp(a))
log = _unary("log", "log", lambda d, y, a: d / a)
log2 = _unary("log2", "log2", lambda d, y, a: d / (a * math.log(2)))
log10 = _unary("log10", "log10", lambda d, y, a: d * (1 / math.log(10)) / a)
log1p = _unary("log1p", "log1p", lambda d, y, a: d / (1 + a))
sin = _unary("sin", "sin", lambda d, y, a: d * cos(a))
cos: Elementwise = _unary("cos", "cos", lambda d, y, a: -d * sin(a))
tan = _unary("tan", "tan", lambda d, y, a: d * (1 + square(y)), cost=30)
# On a branch cut, only the result tells which root the slope has.
arcsin = _unary(
    "arcsin", "asin", lambda d, y, a: d / (cos(y) if a.is_complex else sqrt((1 - a) * (1 + a))), 30
)
arccos = _unary(
    "arccos", "acos", lambda d, y, a: -d / (sin(y) if a.is_complex else sqrt((1 - a) * (1 + a))), 30
)
arctan = _unary("arctan", "atan", lambda d, y, a: d / (1 + square(a)), cost=30)
sinh = _unary("sinh", "sinh", lambda d, y, a: d * cosh(a), cost=30)
cosh: Elementwise = _unary("cosh", "cosh", lambda d, y, a: d * sinh(a), cost=30)
tanh: Elementwise = _unary("tanh", "tanh", lambda d, y, a: d * tanh_slope(a))
# As `1 - tanh(a) ** 2` it would be rounding error in both tails.
tanh_slope: Elementwise = define(
    "tanh_slope",
    "np.cosh(a) ** -2",
    "tanh_slope(a)",
    lambda d, y, a: d * (-2 * y * tanh(a)),
    cost=15,
    noun="slope",
)
arcsinh = _unary(
    "arcsinh", "asinh", lambda d, y, a: d / (cosh(y) if a.is_complex else hypot(a, 1)), 30
)
arccosh = _unary(
    "arccosh",
    "acosh",
    lambda d, y, a: d / (sinh(y) if a.is_complex else sqrt(a - 1) * sqrt(a + 1)),
    30,
)
arctanh = _unary("arctanh", "atanh", lambda d, y, a: d / ((1 - a) * (1 + a)), cost=30)
arctan2 = define(
    "arctan2",
    "np.arctan2(a, b)",
    "atan2(a, b)",
    lambda d, y, a, b: d * _turning(b, a),
    lambda d, y, a, b: -d * _turning(a, b),
    cost=40,
)
hypot: Elementwise = define(
    "hypot",
    "np.hypot(a, b)",
    "hypot(a, b)",
    lambda d, y, a, b: d * direction(a, b, y),
    lambda d, y, a, b: d * direction(b, a, y),
    cost=20,
)
# `c` is `hypot(a, b)`. The quotient rule would cancel where `a` is far larger than `b`.
direction: Elementwise = define(
    "direction",
    "over(a, c)",
    "select(a == zero, zero, a / c)",
    lambda d, y, a, b, c: d * (square(direction(b, a, c)) / _nonzero(c)),
    lambda d, y, a, b, c: -d * (y * direction(b, a, c) / _nonzero(c)),
    cost=4,
)
sigmoid = define(
    "sigmoid",
    "sigmoid(a)",
    "one / (one + exp(-a))",
    lambda d, y, a: d * (0.25 * tanh_slope(0.5 * a)),
    cost=20,
)
# The same, with the slopes of the rounded results: see transforms/autodiff/saturation.py.
rounded_tanh = define(
    "rounded_tanh",
    tanh.python,
    tanh.native,
    lambda d, y, a: d * (1 - square(y)),
    cost=15,
    noun="tanh",
)
rounded_sigmoid = define(
    "rounded_sigmoid",
    sigmoid.python,
    sigmoid.native,
    lambda d, y, a: d * y * (1 - y),
    cost=20,
    noun="sigmoid",
)
erf = define(
    "erf",
    "special.erf(a).astype(a.dtype)",
    "erf(a)",
    lambda d, y, a: d * (2 / math.sqrt(math.pi)) * exp(-square(a)),
    cost=25,
)

floor = _unary("floor", "floor", cost=1)
ceil = _unary("ceil", "ceil", cost=1)
trunc: Elementwise = _unary("trunc", "trunc", cost=1)
rint: Elementwise = _unary("rint", "rint", cost=1)

equal = _test("equal", "a == b")
not_equal = _test("not_equal", "a != b")
less = _test("less", "a < b")
less_equal = _test("less_equal", "a <= b")
greater = _test("greater", "a > b")
greater_equal = _test("greater_equal", "a >= b")
isnan = _test("isnan", "np.isnan(a)", "isnan(a)")
isinf = _test("isinf", "np.isinf(a)", "isinf(a)")
isfinite = _test("isfinite", "np.isfinite(a)", "isfinite(a)")
signbit = _test("signbit", "np.signbit(a)", "signbit(a)")

bitwise_and = define("bitwise_and", "a & b", "a & b", noun="both")
bitwise_or = define("bitwise_or", "a | b", "a | b", noun="either")
bitwise_xor = define("bitwise_xor", "a ^ b", "a ^ b")
logical_not = define("logical_not", "~a", "not a", scalar="not a", noun="mask")
invert = define("invert", "~a", "-1 - a")
left_shift = define("left_shift", "a << b", "shift_left(a, b)")
right_shift = define("right_shift", "a >> b", "shift_right(a, b)")

# Whether Python would have needed more than 64 bits for the result.
OVERFLOWS = {
    op: _test(
        f"{op.name}_overflows",
        f"not -(2**63) <= int(a) {symbol} int(b) < 2**63",
        f"{native}_overflows(a, b)",
    )
    for op, symbol, native in [
        (add, "+", "add"),
        (subtract, "-", "sub"),
        (multiply, "*", "mul"),
        (power, "**", "pow"),
    ]
}


def _infer_cast(x: Type, *, dtype: DType) -> Type:
    return Type(dtype, x.shape)


def _cast_back(d: Term, dtype: DType) -> Term:
    share = d.astype(dtype)
    if dtype.kind in "iu" and is_inexact(d.dtype):
        require_exact(share.astype(d.dtype).equals(d))
    return share


cast = Primitive(
    "cast",
    infer=_infer_cast,
    evaluate=converted,
    vjp=lambda _, d, y, x, dtype: _cast_back(d, x.dtype),
    linear=True,
    noun="converted",
)


def fold_constants(
    primitive: Primitive, operands: Sequence[Operand], attrs: dict[str, Any]
) -> Const | None:
    """Evaluate an element-wise primitive now, if all its operands are constants."""
    constants = [operand for operand in operands if isinstance(operand, Const)]
    if len(constants) < len(operands) or primitive.evaluate is None:
        return None
    with np.errstate(all="ignore"):
        value = primitive.evaluate(*(c.type.dtype.type(c.value) for c in constants), **attrs)
    result = primitive.infer(*(c.type for c in constants), **attrs)
    return result and Const(value, result.dtype)
