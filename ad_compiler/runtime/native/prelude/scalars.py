"""Operations on numbers that are one LLVM instruction, intrinsic or libm call."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..compiler.builder import Builder
from ..compiler.functions import Builtin, External, builtin, uniform
from ..compiler.types import (
    FLOATS,
    I1,
    I32,
    I64,
    INTEGERS,
    REGISTERS,
    Overload,
    Pointer,
    Static,
    Type,
    Value,
    bool1,
    f32,
    f64,
    float32,
    float64,
    int32,
    int64,
    llvm_type,
    void,
)

PURE = ("memory(none)", "willreturn", "nosync")


def _intrinsic(name: str, *extra: Value) -> Callable[..., Value]:
    return lambda builder, *values: builder.intrinsic(name, *values, *extra)


def _float_intrinsic(name: str, arity: int = 1) -> Builtin:
    return Builtin(name, uniform(FLOATS, arity, _intrinsic(name)))


def _extremum(name: str, signed: str, logical: Any) -> Builtin:
    def on_floats(builder: Builder, x: Value, y: Value) -> Value:
        result = builder.intrinsic(name, x, y)
        # Ordering -0.0 below 0.0, which NumPy does not promise, is free only against a constant.
        if not (isinstance(x, ir.Constant) or isinstance(y, ir.Constant)):
            result.fastmath.add("nsz")
        return result

    return Builtin(
        name,
        uniform(FLOATS, 2, on_floats),
        uniform(INTEGERS, 2, _intrinsic(signed)),
        uniform([bool1], 2, logical),
    )


def _reassociable(name: str, on_floats: Any, on_integers: Any) -> Builtin:
    return Builtin(
        name,
        uniform(FLOATS, 2, functools.partial(on_floats, flags=["reassoc"])),
        uniform(INTEGERS, 2, on_integers),
    )


def _overflow_test(name: str) -> Builtin:
    def emit(builder: Builder, x: Value, y: Value) -> Value:
        both = ir.LiteralStructType([I64, I1])
        return builder.extract_value(
            builder.intrinsic(f"s{name}.with.overflow", x, y, result=both), 1
        )

    return Builtin(f"{name}_overflows", uniform([int64], 2, emit, bool1))


def _magnitude_test(name: str, comparison: str) -> Builtin:
    def emit(builder: Builder, x: Value) -> Value:
        return builder.fcmp_ordered(comparison, builder.intrinsic("fabs", x), x.type(math.inf))

    return Builtin(name, uniform(FLOATS, 1, emit, bool1))


def _bitcast(name: str, pairs: dict[Type, Type]) -> Builtin:
    def rule(source: Type, target: Type) -> Any:
        return uniform([source], 1, lambda b, x: b.bitcast(x, llvm_type(target)), target)

    return Builtin(name, *(rule(source, target) for source, target in pairs.items()))


def _libm(name: str, arity: int) -> Builtin:
    prefix = "_" if (sys.platform, name) == ("win32", "hypot") else ""  # inline in its headers
    single = External(f"{prefix}{name}f", f32, *[f32] * arity, attributes=PURE)
    double = External(name, f64, *[f64] * arity, attributes=PURE)
    return Builtin(name, single.resolve, double.resolve)


def _signbit(builder: Builder, x: Value) -> Value:
    bits = builder.bitcast(x, I32 if x.type == ir.FloatType() else I64)
    return builder.icmp_signed("<", bits, bits.type(0))


def _assume(builder: Builder, condition: Value) -> Value:
    return builder.intrinsic("assume", condition, result=ir.VoidType(), overloads=[])


@builtin
def select(condition: Type, chosen: Type, otherwise: Type) -> Overload | None:
    selectable = chosen in REGISTERS or isinstance(chosen, Pointer)
    if condition is bool1 and chosen is otherwise and selectable:
        return Overload(chosen, Builder.select)
    return None


@builtin
def polynomial(argument: Type, coefficients: Type) -> Overload | None:
    """`c[0] + c[1] * x + ...` by Estrin's scheme, whose latency is logarithmic in the degree."""

    def emit(builder: Builder, x: Value, constants: tuple[float, ...]) -> Value:
        terms = [x.type(constant) for constant in constants]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            unpaired = terms[len(terms) // 2 * 2 :]
            terms = [builder.intrinsic("fmuladd", high, x, low) for low, high in pairs] + unpaired
            x = builder.fmul(x, x)
        return terms[0]

    valid = argument in FLOATS and isinstance(coefficients, Static)
    return Overload(argument, emit) if valid else None


sqrt = _float_intrinsic("sqrt")
floor = _float_intrinsic("floor")
ceil = _float_intrinsic("ceil")
trunc = _float_intrinsic("trunc")
rint = _float_intrinsic("rint")
copysign = _float_intrinsic("copysign", 2)
fma = _float_intrinsic("fma", 3)
absolute = Builtin(
    "absolute",
    uniform(FLOATS, 1, _intrinsic("fabs")),
    uniform(INTEGERS, 1, _intrinsic("abs", I1(False))),
)
maximum = _extremum("maximum", "smax", Builder.or_)
minimum = _extremum("minimum", "smin", Builder.and_)
radd = _reassociable("radd", Builder.fadd, Builder.add)
add_overflows = _overflow_test("add")
sub_overflows = _overflow_test("sub")
mul_overflows = _overflow_test("mul")
isnan = Builtin("isnan", uniform(FLOATS, 1, lambda b, x: b.fcmp_unordered("uno", x, x), bool1))
isinf = _magnitude_test("isinf", "==")
isfinite = _magnitude_test("isfinite", "<")
signbit = Builtin("signbit", uniform(FLOATS, 1, _signbit, bool1))

_LIBM_BY_ARITY = {
    1: "tan asin acos atan sinh cosh asinh acosh atanh log2 log10 exp2 cbrt lgamma tgamma erfc",
    2: "atan2 hypot pow fmod nextafter",
}
LIBM = {name: _libm(name, n) for n, names in _LIBM_BY_ARITY.items() for name in names.split()}

# For the library only.
multiply_add = _float_intrinsic("fmuladd", 3)  # fused if the processor can
to_bits = _bitcast("to_bits", {float32: int32, float64: int64})
from_bits = _bitcast("from_bits", {int32: float32, int64: float64})
leading_zeros = Builtin("leading_zeros", uniform([int64], 1, _intrinsic("ctlz", I1(False))))
quotient = Builtin("quotient", uniform([int64], 2, Builder.sdiv))  # as in C: it may trap
remainder = Builtin("remainder", uniform([int64], 2, Builder.srem))
likely = Builtin("likely", uniform([bool1], 1, _intrinsic("expect", I1(True))))
assume = Builtin("assume", uniform([bool1], 1, _assume, void))
