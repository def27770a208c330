"""Element-wise functions and operators: promotion, broadcasting and Python's own integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    DType,
    category,
    complex_dtype,
    is_inexact,
    real_dtype,
)
from ad_compiler.library.broadcasting import align
from ad_compiler.library.conversion import asarray, cast, copy, full, retag
from ad_compiler.library.promotion import default_float, dtype_of, float_dtype, result_dtype
from ad_compiler.primitives import complexes, reductions
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.elementwise import Elementwise
from ad_compiler.tracer.array import OPERATORS, Array, Kind
from ad_compiler.tracer.staging import (
    COMPARISONS,
    Staged,
    apply,
    checked,
    constant,
    current,
    extent_of,
    facts,
    integer,
    kind_of,
    require,
    settled,
    staged,
)

# A rule gives the dtype to compute in, from the promoted dtype and kind of the operands.
Rule = Callable[[DType, Kind], DType]

# What these primitives mean for NumPy's booleans.
_ON_BOOLEANS = {
    ew.add: ew.bitwise_or,
    ew.multiply: ew.bitwise_and,
    ew.maximum: ew.bitwise_or,
    ew.minimum: ew.bitwise_and,
    ew.larger: ew.bitwise_or,
    ew.smaller: ew.bitwise_and,
    ew.invert: ew.logical_not,
}


def _any_dtype(dtype: DType, kind: Kind) -> DType:
    return dtype


def _numeric(dtype: DType, kind: Kind) -> DType:
    return np.dtype(np.int8) if dtype == BOOL else dtype


def _signed(dtype: DType, kind: Kind) -> DType:
    if dtype == BOOL:
        raise TypeError("booleans cannot be subtracted or negated; use ^ or ~")
    return dtype


def _quotient(dtype: DType, kind: Kind) -> DType:
    return dtype if is_inexact(dtype) else default_float(kind)


def _bits(dtype: DType, kind: Kind) -> DType:
    if is_inexact(dtype):
        raise TypeError(f"bitwise operations need integers or booleans, not {dtype}")
    return dtype


def _truth(dtype: DType, kind: Kind) -> DType:
    return BOOL


def operands_of(values: tuple[Any, ...]) -> tuple[list[Any], Kind]:
    """Arrays and numbers, which keep their weak types, and the kind of a result made of them."""
    operands = [
        x if isinstance(x, Array | np.generic | int | float | complex) else asarray(x)
        for x in values
    ]
    return operands, max(map(kind_of, operands))


def _elementwise(primitive: Elementwise, rule: Rule = _any_dtype) -> Callable[..., Any]:
    def function(*values: Any) -> Any:
        operands, kind = operands_of(values)
        kind = max(kind, Kind.SCALAR)
        dtype = rule(result_dtype(operands), kind)
        if primitive in COMPARISONS and all(dtype_of(x).kind in "biu" for x in operands):
            # An integer that is out of an array's range still compares correctly.
            weak = any(kind_of(x) is Kind.PYTHON for x in operands)
            dtype = INT64 if weak or category(dtype) in "bf" else dtype
        chosen = _ON_BOOLEANS.get(primitive, primitive) if dtype == BOOL else primitive
        arrays = align([cast(x, dtype) for x in operands])
        if dtype.kind == "c" and primitive in _ON_COMPLEX:
            return _ON_COMPLEX[primitive](*(retag(x, max(x.kind, Kind.SCALAR)) for x in arrays))
        return apply(chosen, *arrays, kind=kind)

    function.__name__ = primitive.name
    return function


def real(x: Any) -> Any:
    """A view, as is the next. The other part of a real array is a new one."""
    return apply(complexes.real, x) if (x := asarray(x)).dtype.kind == "c" else x


def imag(x: Any) -> Any:
    x = asarray(x)
    return apply(complexes.imag, x) if x.dtype.kind == "c" else full(x.shape, 0, x.dtype, x.kind)


def conj(x: Any) -> Any:
    return apply(complexes.conj, x) if (x := asarray(x)).dtype.kind == "c" else x


def from_parts(a: Any, b: Any) -> Any:
    """Of two real arrays."""
    operands, kind = operands_of((a, b))
    dtype = real_dtype(complex_dtype(float_dtype(result_dtype(operands), kind)))
    parts = align([cast(x, dtype) for x in operands])
    return apply(complexes.complex_of, *parts, kind=max(kind, Kind.SCALAR))


def squared_modulus(x: Any) -> Any:
    return apply(complexes.squared_modulus, x) if x.dtype.kind == "c" else square(x)


def _in_order(last: Elementwise, strict: Elementwise) -> Callable[[Any, Any], Any]:
    """NumPy orders complex numbers by their real parts, and then by the imaginary ones."""

    def compared(a: Any, b: Any) -> Any:
        is_decided = apply(strict, real(a), real(b)) & ~(isnan(imag(a)) | isnan(imag(b)))
        return is_decided | ((real(a) == real(b)) & apply(last, imag(a), imag(b)))

    return compared


def _phase_factor(z: Any) -> Any:
    return where(z == 0, 0, z / where(z == 0, 1, abs(z)))


# What these primitives mean for complex numbers, where that is no primitive.
_ON_COMPLEX: dict[Elementwise, Callable[..., Any]] = {
    ew.absolute: lambda z: apply(complexes.modulus, z),
    ew.sign: _phase_factor,
    ew.rint: lambda z: from_parts(apply(ew.rint, real(z)), apply(ew.rint, imag(z))),
    ew.less: _in_order(ew.less, ew.less),
    ew.less_equal: _in_order(ew.less_equal, ew.less),
    ew.greater: _in_order(ew.greater, ew.greater),
    ew.greater_equal: _in_order(ew.greater_equal, ew.greater),
    ew.maximum: lambda a, b: where((a != a) | (a >= b), a, b),
    ew.minimum: lambda a, b: where((a != a) | (a <= b), a, b),
}


def _floating(primitive: Elementwise) -> Callable[..., Any]:
    return _elementwise(primitive, float_dtype)


def _rounding(primitive: Elementwise) -> Callable[[Any], Any]:
    on_floats = _elementwise(primitive)
    return lambda x: on_floats(x) if is_inexact(asarray(x).dtype) else copy(asarray(x))


add = _elementwise(ew.add)
subtract = _elementwise(ew.subtract, _signed)
multiply = _elementwise(ew.multiply)
divide = _elementwise(ew.divide, _quotient)
floor_divide = _elementwise(ew.floor_divide, _numeric)
remainder = _elementwise(ew.remainder, _numeric)
negative = _elementwise(ew.negative, _signed)
square = _elementwise(ew.square, _numeric)
sign = _elementwise(ew.sign, _signed)
relu = _elementwise(ew.relu, _numeric)
maximum, minimum = _elementwise(ew.maximum), _elementwise(ew.minimum)
larger, smaller = _elementwise(ew.larger), _elementwise(ew.smaller)

sqrt, cbrt, norm_root = _floating(ew.sqrt), _floating(ew.cbrt), _floating(ew.norm)
exp, exp2, expm1 = _floating(ew.exp), _floating(ew.exp2), _floating(ew.expm1)
log, log2 = _floating(ew.log), _floating(ew.log2)
log10, log1p = _floating(ew.log10), _floating(ew.log1p)
sin, cos, tan = _floating(ew.sin), _floating(ew.cos), _floating(ew.tan)
sinh, cosh, tanh = _floating(ew.sinh), _floating(ew.cosh), _floating(ew.tanh)
arcsin, arccos, arctan = _floating(ew.arcsin), _floating(ew.arccos), _floating(ew.arctan)
arcsinh, arccosh, arctanh = _floating(ew.arcsinh), _floating(ew.arccosh), _floating(ew.arctanh)
arctan2, hypot = _floating(ew.arctan2), _floating(ew.hypot)
copysign, nextafter = _floating(ew.copysign), _floating(ew.nextafter)
sigmoid, erf, rint = _floating(ew.sigmoid), _floating(ew.erf), _floating(ew.rint)
isnan, isinf = _floating(ew.isnan), _floating(ew.isinf)
isfinite, signbit = _floating(ew.isfinite), _floating(ew.signbit)
floor, ceil, trunc = _rounding(ew.floor), _rounding(ew.ceil), _rounding(ew.trunc)

equal, not_equal = _elementwise(ew.equal), _elementwise(ew.not_equal)
less, less_equal = _elementwise(ew.less), _elementwise(ew.less_equal)
greater, greater_equal = _elementwise(ew.greater), _elementwise(ew.greater_equal)

bitwise_and, bitwise_or = _elementwise(ew.bitwise_and, _bits), _elementwise(ew.bitwise_or, _bits)
bitwise_xor, invert = _elementwise(ew.bitwise_xor, _bits), _elementwise(ew.invert, _bits)
left_shift = _elementwise(ew.left_shift, lambda *promoted: _numeric(_bits(*promoted), promoted[1]))
right_shift = _elementwise(
    ew.right_shift, lambda *promoted: _numeric(_bits(*promoted), promoted[1])
)
logical_and, logical_or = _elementwise(ew.bitwise_and, _truth), _elementwise(ew.bitwise_or, _truth)
logical_xor, logical_not = (
    _elementwise(ew.bitwise_xor, _truth),
    _elementwise(ew.logical_not, _truth),
)

_absolute, _power = _elementwise(ew.absolute), _elementwise(ew.power, _numeric)
_fmod = _elementwise(ew.fmod)


def absolute(x: Any) -> Any:
    x = asarray(x)
    return copy(x) if x.dtype.kind in "bu" else _absolute(x)


def positive(x: Any) -> Any:
    return copy(asarray(x))


def fmod(a: Any, b: Any) -> Any:
    """The remainder with the sign of `a`."""
    if is_inexact(result_dtype(operands_of((a, b))[0])):
        return _fmod(a, b)
    rest = remainder(a, b)
    return where((rest != 0) & (less(a, 0) != less(b, 0)), subtract(rest, b), rest)


def power(base: Any, exponent: Any) -> Any:
    operands, kind = operands_of((base, exponent))
    if is_inexact(result_dtype(operands)):
        return _power(base, exponent)
    base, exponent = operands
    negatives = exponent < 0
    if kind is Kind.TENSOR:  # the fraction is dropped
        result = _power(base, abs(exponent))
        return result if negatives is False else where(negatives & (abs(base) != 1), 0, result)
    if getattr(negatives, "ndim", 0):
        axes = tuple(range(negatives.ndim))
        negatives = apply(reductions.any, negatives, axes=axes, keepdims=False)
    exponent = cast(exponent, _numeric(result_dtype(operands), kind))  # its range comes first
    message = "Integers to negative integer powers are not allowed."
    require(logical_not(negatives), ValueError, message)
    return _power(base, exponent)


def where(condition: Any, a: Any, b: Any) -> Any:
    operands, kind = operands_of((a, b))
    kind = max(kind, kind_of(condition), Kind.SCALAR)
    dtype = result_dtype(operands)
    if kind is Kind.TENSOR:
        dtype = result_dtype([constant(False, kind), *operands])
    arrays = align([cast(condition, BOOL), *(cast(x, dtype) for x in operands)])
    return apply(ew.where, *arrays, kind=kind)


def as_python(x: Any) -> Any:
    """A rank-0 array as the Python number that `item()` gives."""
    x = cast(x, {"f": FLOAT64, "c": COMPLEX128, "b": BOOL}.get(category(x.dtype), INT64))
    if x.kind >= Kind.NDARRAY:
        x = copy(x)
    return staged(settled(x.operand), Kind.PYTHON) if isinstance(x, Staged) else x._data.item()


_TOO_LARGE = "a Python int outgrew 64 bits"

# How index arithmetic stays symbolic.
_SYMBOLIC: dict[Elementwise, Callable[[Any, Any], Extent]] = {
    ew.add: operator.add,
    ew.subtract: operator.sub,
    ew.multiply: operator.mul,
    ew.floor_divide: sizes.floor_divide,
    ew.remainder: sizes.modulo,
    ew.larger: sizes.maximum,
    ew.smaller: sizes.minimum,
}
_EXACT = {ew.add: "+", ew.subtract: "-", ew.multiply: "*"}


def _integer_operation(primitive: Elementwise, a: Any, b: Any) -> Any:
    """Python's arithmetic on two ints, which raises where NumPy's would wrap or warn."""
    stage = current()
    if primitive in COMPARISONS:
        if any(isinstance(x, int) and not -(2**63) <= x < 2**63 for x in (a, b)):
            a, b = (x if isinstance(x, int) else 0 for x in (a, b))  # any other would do as well
        known = stage.compare(primitive, extent_of(a), extent_of(b), speculate=False)
        return (
            as_python(apply(primitive, cast(a, INT64), cast(b, INT64))) if known is None else known
        )
    if primitive in (ew.floor_divide, ew.remainder):
        require(b != 0, ZeroDivisionError, "integer division or modulo by zero", implicit=False)
    if primitive is ew.power and isinstance(b, int) and b < 4:
        return a * _integer_operation(primitive, a, b - 1) if b else 1
    form = _SYMBOLIC[primitive](extent_of(a), extent_of(b)) if primitive in _SYMBOLIC else None
    if form is not None and facts().magnitude(form) < 2**63:
        return integer(form)
    if primitive is ew.floor_divide and not stage.facts.nonnegative(extent_of(b)):
        require((a != -(2**63)) | (b != -1), OverflowError, _TOO_LARGE, implicit=False)
    exact = _EXACT.get(primitive)
    of = checked(primitive.name, f"int64(int(a) {exact} int(b))", a, b) if exact else None
    a, b = cast(a, INT64), cast(b, INT64)
    if primitive in ew.OVERFLOWS:
        fits = logical_not(apply(ew.OVERFLOWS[primitive], a, b))
        require(fits, OverflowError, _TOO_LARGE, implicit=False, of=of)
    result = apply(primitive, a, b)
    # Remembering `k + 3` lets `x[k : k + 3]` have a known length.
    if primitive in (ew.add, ew.subtract) and isinstance(result.operand, Var) and form is not None:
        stage.forms[result.operand] = form
    return as_python(result)


def whole_power(base: Any, exponent: Any) -> Any:
    """Of Python ints, given that the exponent is not negative."""
    return _integer_operation(ew.power, base, exponent)


def _compared_exactly(function: Callable[..., Any], a: Any, b: Any) -> Any:
    """Python compares an int with a float without rounding it. Only a tie needs the difference."""
    whole, real = (a, b) if dtype_of(a) == INT64 else (b, a)
    if facts().magnitude(extent_of(whole)) <= 2**53:
        return function(a, b)
    if not isinstance(real, Staged) and not 2**53 <= abs(real) < math.inf:
        return function(a, b)
    if isinstance(whole, Staged):
        high = right_shift(whole, 32) * 2**32  # both parts are exact as floats
        excess = subtract(cast(high, FLOAT64), real) + (whole - high)
    else:
        excess = (whole > float(whole)) - (whole < float(whole))
    tie = function(excess, 0.0) if whole is a else function(0.0, excess)
    return where(equal(a, b), tie, function(a, b))


_OF_PYTHONS_COMPLEX = {ew.add, ew.subtract, ew.multiply, ew.divide, ew.power}
_OF_PYTHONS_COMPLEX |= {ew.equal, ew.not_equal, ew.negative, ew.absolute}


def _python_operation(primitive: Elementwise, function: Callable[..., Any], *values: Any) -> Any:
    """An operator between Python numbers, at least one of them staged."""
    dtypes = {dtype_of(x) for x in values}
    if dtypes == {BOOL} and primitive in (ew.bitwise_and, ew.bitwise_or, ew.bitwise_xor):
        for known, other in (values, values[::-1]):
            if isinstance(known, bool) and primitive is not ew.bitwise_xor:
                return known if known == (primitive is ew.bitwise_or) else other
        return as_python(function(*values))
    if COMPLEX128 in dtypes:
        if primitive not in _OF_PYTHONS_COMPLEX:
            raise TypeError(f"`{primitive.name}` is not supported for Python's complex numbers")
        return as_python(function(*values))
    values = tuple(as_python(cast(x, INT64)) if dtype_of(x) == BOOL else x for x in values)
    if dtypes == {FLOAT64, INT64} and primitive in COMPARISONS:
        return as_python(_compared_exactly(function, *values))
    if FLOAT64 in dtypes or primitive is ew.divide:
        return as_python(function(*values))
    if primitive is ew.negative:
        return _integer_operation(ew.subtract, 0, *values)
    if primitive is ew.absolute:
        return _integer_operation(ew.larger, values[0], -values[0])
    if len(values) == 1:
        return -1 - values[0] if primitive is ew.invert else values[0]
    a, b = values
    if primitive is ew.power and not facts().nonnegative(extent_of(b)):
        return as_python(power(cast(a, FLOAT64), b))  # a negative exponent gives a float
    if primitive in (ew.left_shift, ew.right_shift):
        require(b >= 0, ValueError, "negative shift count")
        if primitive is ew.left_shift:
            return a * (2**b if isinstance(b, int) else _integer_operation(ew.power, 2, b))
    return _integer_operation(primitive, a, b)


def _operator(primitive: Elementwise, function: Any) -> Callable[..., Any]:
    def operate(*values: Any) -> Any:
        if all(kind_of(x) is Kind.PYTHON for x in values):
            return _python_operation(primitive, function, *values)
        return function(*values)

    return operate


OPERATORS.update(
    (name, _operator(primitive, function))
    for name, primitive, function in [
        ("add", ew.add, add),
        ("sub", ew.subtract, subtract),
        ("mul", ew.multiply, multiply),
        ("truediv", ew.divide, divide),
        ("floordiv", ew.floor_divide, floor_divide),
        ("mod", ew.remainder, remainder),
        ("pow", ew.power, power),
        ("and_", ew.bitwise_and, bitwise_and),
        ("or_", ew.bitwise_or, bitwise_or),
        ("xor", ew.bitwise_xor, bitwise_xor),
        ("lshift", ew.left_shift, left_shift),
        ("rshift", ew.right_shift, right_shift),
        ("lt", ew.less, less),
        ("le", ew.less_equal, less_equal),
        ("gt", ew.greater, greater),
        ("ge", ew.greater_equal, greater_equal),
        ("eq", ew.equal, equal),
        ("ne", ew.not_equal, not_equal),
        ("neg", ew.negative, negative),
        ("pos", ew.add, positive),
        ("abs", ew.absolute, absolute),
        ("invert", ew.invert, invert),
        ("max", ew.larger, larger),
        ("min", ew.smaller, smaller),
    ]
)
