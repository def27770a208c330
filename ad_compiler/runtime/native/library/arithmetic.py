"""Division, powers and shifts with NumPy's meaning at the edges."""

from collections.abc import Callable

from llvmlite import ir

from ..compiler.builder import Builder
from ..compiler.functions import Builtin, Function, Rule, inline, local, uniform
from ..compiler.types import I64, Real, Value, boolean, i64, int64
from ..prelude.scalars import (
    LIBM,
    absolute,
    copysign,
    floor,
    mul_overflows,
    quotient,
    remainder,
    select,
)

fmod = LIBM["fmod"]


@inline
def _safe_divisor(b: i64) -> i64:
    """1 in place of the two divisors that can trap, 0 and -1."""
    return select((b == 0) | (b == -1), 1, b)


@inline
def _integer_mod(a: i64, b: i64) -> i64:
    rest = remainder(a, _safe_divisor(b))
    return select((rest != 0) & ((rest ^ b) < 0), rest + b, rest)


@inline
def _integer_floordiv(a: i64, b: i64) -> i64:
    divisor = _safe_divisor(b)
    rest = remainder(a, divisor)
    floored = quotient(a, divisor) - i64((rest != 0) & ((rest ^ b) < 0))
    return select(divisor == b, floored, a * b)


@inline
def _real_mod(a: Real, b: Real) -> Real:
    rest = fmod(a, b)
    wrapped = select((rest < Real(0)) != (b < Real(0)), rest + b, rest)
    return select(rest == Real(0), copysign(Real(0), b), wrapped)


@inline
def _real_floordiv(a: Real, b: Real) -> Real:
    rest = fmod(a, b)
    near = (a - rest) / b - Real((rest != Real(0)) & ((rest < Real(0)) != (b < Real(0))))
    whole = floor(near)
    whole += Real(near - whole > Real(0.5))
    whole = select(near == Real(0), copysign(Real(0), a / b), whole)
    return select(b == Real(0), a / b, whole)


def _integer_division(general: Function, by_power_of_two: Callable[..., Value]) -> Rule:
    """Indices often divide by a literal power of two, and that needs no function to be inlined."""

    def emit(builder: Builder, a: Value, b: Value) -> Value:
        known = b.constant if isinstance(b, ir.Constant) else None
        if known and known > 0 and known.bit_count() == 1:
            return by_power_of_two(builder, a, known)
        return general.emitter()(builder, a, b)

    return uniform([int64], 2, emit)


_mask = _integer_division(_integer_mod, lambda b, x, n: b.and_(x, I64(n - 1)))
_shift = _integer_division(_integer_floordiv, lambda b, x, n: b.ashr(x, I64(n.bit_length() - 1)))
mod = Builtin("mod", _mask, _real_mod.resolve)
floordiv = Builtin("floordiv", _shift, _real_floordiv.resolve)


@inline
def ipow(base: i64, exponent: i64) -> i64:
    if exponent < 0:
        return select(absolute(base) == 1, select((exponent & 1) == 1, base, 1), 0)
    result = 1
    while exponent != 0:
        result *= select((exponent & 1) == 1, base, 1)
        base *= base
        exponent >>= 1
    return result


@local
def pow_overflows(base: i64, exponent: i64) -> boolean:
    if -1 <= base <= 1:
        return False
    result = 1
    for _ in range(exponent):  # ends within 64 steps
        if mul_overflows(result, base):
            return True
        result *= base
    return False


@inline
def shift_left(a: i64, count: i64) -> i64:
    return select((count & -64) == 0, a << (count & 63), 0)


@inline
def shift_right(a: i64, count: i64) -> i64:
    return a >> select((count & -64) == 0, count, 63)
