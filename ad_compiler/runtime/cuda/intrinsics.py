"""The words of kernels as LLVM instructions and calls of libdevice. `emulation` is their twin."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from ad_compiler.codegen.kernels.scalars import type_name
from ad_compiler.ir.types import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    HALVES,
    REAL_DTYPES,
    DType,
    category,
    is_floating,
)

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
_GLOBAL_MEMORY = 1

_LIBDEVICE = {
    1: """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor lgamma
        log log10 log1p log2 rint sin sinh sqrt tan tanh tgamma trunc""",
    2: "atan2 copysign fmod hypot nextafter pow",
}

WORDS: dict[str, Any] = {"cuda": cuda, "np": np, "inf": math.inf, "nan": math.nan}

Emit = Callable[..., Any]


def _define(name: str, arity: int, signature: Callable[..., Any], emit: Emit) -> None:
    """`signature(*types)` gives the result's type and the operands'. numba converts to those."""

    def typed(*given: Any) -> Any:
        result, *operands = signature(*map(types.unliteral, given))
        return result(*operands), lambda context, builder, _, values: _or_none(
            context, emit(builder, *values)
        )

    typers = {
        1: lambda context, a: typed(a),
        2: lambda context, a, b: typed(a, b),
        3: lambda context, a, b, c: typed(a, b, c),
        4: lambda context, a, b, c, d: typed(a, b, c, d),
    }
    typers[arity].__name__ = name
    WORDS[name] = intrinsic(typers[arity])


def _or_none(context: Any, value: Any) -> Any:
    return context.get_dummy_value() if value is None else value


def _fixed(name: str, emit: Emit, result: Any, *operands: Any) -> None:
    _define(name, len(operands), lambda *_: (result, *operands), emit)


def _common(*given: Any) -> Any:
    """The register that holds operands of these types."""
    for kind in (types.float64, types.float32):
        if kind in given:
            return kind
    return types.boolean if set(given) == {types.boolean} else types.int64


def _uniform(name: str, arity: int, emit: Emit) -> None:
    _define(name, arity, lambda *given: [_common(*given)] * (arity + 1), emit)


def _assembly(
    builder: Any, text: str, constraints: str, result: Any, *values: Any, **how: Any
) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.asm(kind, text, constraints, values, how.get("side_effect", False))


def _libdevice(name: str) -> Emit:
    def emit(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [value.type for value in values])
        symbol = f"__nv_{name}{'f' * (values[0].type == F32)}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), values)

    return emit


def _extremum(comparison: str) -> Emit:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if isinstance(a.type, ir.IntType):
            return builder.select(builder.icmp_signed(comparison, a, b), a, b)
        is_nan = builder.fcmp_unordered("uno", a, a)
        return builder.select(builder.or_(builder.fcmp_ordered(comparison, a, b), is_nan), a, b)

    return emit


def _remainder(builder: Any, a: Any, b: Any) -> Any:
    """As in C, but zero for the two divisors that are undefined there."""
    return builder.srem(a, _safe_divisor(builder, b))


def _safe_divisor(builder: Any, b: Any) -> Any:
    return builder.select(builder.icmp_unsigned("<=", builder.add(b, I64(1)), I64(1)), I64(1), b)


def _rounds_down(builder: Any, rest: Any, b: Any) -> Any:
    differ = builder.icmp_signed("<", builder.xor(rest, b), I64(0))
    return builder.and_(builder.icmp_signed("!=", rest, I64(0)), differ)


def _mod(builder: Any, a: Any, b: Any) -> Any:
    rest = _remainder(builder, a, b)
    return builder.select(_rounds_down(builder, rest, b), builder.add(rest, b), rest)


def _floordiv(builder: Any, a: Any, b: Any) -> Any:
    divisor = _safe_divisor(builder, b)
    lower = builder.zext(_rounds_down(builder, builder.srem(a, divisor), divisor), I64)
    floored = builder.sub(builder.sdiv(a, divisor), lower)
    return builder.select(builder.icmp_signed("==", divisor, b), floored, builder.mul(a, b))


def _mul_overflows(builder: Any, a: Any, b: Any) -> Any:
    high = _assembly(builder, "mul.hi.s64 $0, $1, $2;", "=l,l,l", I64, a, b)
    return builder.icmp_signed("!=", high, builder.ashr(builder.mul(a, b), I64(63)))


def _sum_overflows(name: str) -> Emit:
    return lambda builder, a, b: builder.extract_value(getattr(builder, name)(a, b), 1)


def _repeated_product(builder: Any, base: Any, exponent: Any) -> tuple[Any, Any]:
    """`base ** exponent` by squaring, and whether it overflows. A negative exponent counts as 0."""
    result, overflows = (cgutils.alloca_once_value(builder, x) for x in (I64(1), cgutils.false_bit))
    builder.store(I64(1), result)
    builder.store(cgutils.false_bit, overflows)
    exponent = builder.select(builder.icmp_signed("<", exponent, I64(0)), I64(0), exponent)
    with cgutils.for_range(builder, I64(63)) as loop:
        bit = builder.trunc(builder.lshr(exponent, builder.sub(I64(62), loop.index)), ir.IntType(1))
        value, flag = builder.load(result), builder.load(overflows)
        for factor in (value, builder.select(bit, base, I64(1))):
            flag = builder.or_(flag, _mul_overflows(builder, value, factor))
            value = builder.mul(value, factor)
        builder.store(value, result)
        builder.store(flag, overflows)
    return builder.load(result), builder.load(overflows)


def _ipow(builder: Any, base: Any, exponent: Any) -> Any:
    is_negative = builder.icmp_signed("<", exponent, I64(0))
    is_unit = builder.icmp_signed("==", builder.or_(builder.add(base, I64(1)), I64(2)), I64(2))
    odd = builder.and_(exponent, I64(1))
    power, _ = _repeated_product(builder, base, builder.select(is_negative, odd, exponent))
    return builder.select(builder.and_(is_negative, builder.not_(is_unit)), I64(0), power)


def _upper_half(builder: Any, value: Any) -> Any:
    """The nearest bfloat16, by integer arithmetic: older GPUs have no instruction for it."""
    if value.type == F32:
        bits = builder.bitcast(value, I32)
    else:  # truncated, and odd if that was inexact, so that rounding again is harmless
        single = _assembly(builder, "cvt.rz.f32.f64 $0, $1;", "=f,d", F32, value)
        is_inexact = builder.fcmp_unordered("!=", builder.fpext(single, F64), value)
        bits = builder.or_(builder.bitcast(single, I32), builder.zext(is_inexact, I32))
    ties_to_even = builder.add(I32(0x7FFF), builder.and_(builder.lshr(bits, I32(16)), I32(1)))
    half = builder.trunc(builder.lshr(builder.add(bits, ties_to_even), I32(16)), I16)
    return builder.select(builder.fcmp_unordered("uno", value, value), I16(0x7FC0), half)


class _Element:
    """How one dtype moves between memory and its register."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.bits = dtype, ir.IntType(8 * dtype.itemsize)
        self.word = I64 if dtype.itemsize == 8 else I32  # the least that can be swapped atomically
        wide = types.float64 if dtype.itemsize == 8 else types.float32
        self.register = {"b": types.boolean, "f": wide}.get(category(dtype), types.int64)
        is_native = is_floating(dtype) and dtype not in HALVES
        self.stored = {4: F32, 8: F64}[dtype.itemsize] if is_native else self.bits

    def widened(self, builder: Any, stored: Any) -> Any:
        if self.dtype == FLOAT16:
            return _assembly(builder, "cvt.f32.f16 $0, $1;", "=f,h", F32, stored)
        if self.dtype == BFLOAT16:
            return builder.bitcast(builder.shl(builder.zext(stored, I32), I32(16)), F32)
        if self.dtype == BOOL:
            return builder.icmp_unsigned("!=", stored, I8(0))
        extend = {"i": builder.sext, "u": builder.zext}.get(self.dtype.kind)
        return extend(stored, I64) if extend else stored

    def narrowed(self, builder: Any, value: Any) -> Any:
        if self.dtype == FLOAT16:
            source, letter = ("f32", "f") if value.type == F32 else ("f64", "d")
            return _assembly(builder, f"cvt.rn.f16.{source} $0, $1;", f"=h,{letter}", I16, value)
        if self.dtype == BFLOAT16:
            return _upper_half(builder, value)
        if is_floating(self.dtype):
            return value
        return (builder.zext if self.dtype == BOOL else builder.trunc)(value, self.bits)

    def pointer(self, builder: Any, address: Any, index: Any) -> Any:
        return builder.gep(
            builder.inttoptr(address, self.stored.as_pointer(_GLOBAL_MEMORY)), [index]
        )

    def load(self, builder: Any, address: Any, index: Any) -> Any:
        return self.widened(builder, builder.load(self.pointer(builder, address, index)))

    def store(self, builder: Any, address: Any, index: Any, value: Any) -> None:
        builder.store(self.narrowed(builder, value), self.pointer(builder, address, index))

    def atomic_add(self, builder: Any, address: Any, index: Any, value: Any) -> None:
        place = builder.ptrtoint(self.pointer(builder, address, index), I64)
        kind = "f" if is_floating(self.dtype) else "u"
        letter = {"f4": "f", "f8": "d", "i4": "r", "i8": "l"}[self.dtype.str[1:]]
        text, value = (
            f"red.global.add.{kind}{self.bits.width} [$0], $1;",
            self.narrowed(builder, value),
        )
        _assembly(
            builder, text, f"l,{letter},~{{memory}}", ir.VoidType(), place, value, side_effect=True
        )

    def _within_word(self, builder: Any, address: Any, index: Any) -> tuple[Any, Any]:
        """The word that holds an element, and the element's first bit in it."""
        place = builder.ptrtoint(self.pointer(builder, address, index), I64)
        offset = builder.and_(place, I64(self.word.width // 8 - 1))
        word = builder.inttoptr(builder.sub(place, offset), self.word.as_pointer(_GLOBAL_MEMORY))
        return word, builder.shl(offset, I64(3))

    def word_of(self, builder: Any, address: Any, index: Any) -> Any:
        place = builder.ptrtoint(self._within_word(builder, address, index)[0], I64)
        text, letter = f"ld.volatile.global.b{self.word.width} $0, [$1];", "rl"[self.word is I64]
        word = _assembly(
            builder, text, f"={letter},l,~{{memory}}", self.word, place, side_effect=True
        )
        return builder.zext(word, I64)

    def part_of(self, builder: Any, address: Any, index: Any, word: Any) -> Any:
        part = builder.lshr(word, self._within_word(builder, address, index)[1])
        return self.widened(builder, builder.bitcast(builder.trunc(part, self.bits), self.stored))

    def swap(self, builder: Any, address: Any, index: Any, word: Any, value: Any) -> Any:
        """Store `value` unless the word has changed, and tell whether it was stored."""
        place, shift = self._within_word(builder, address, index)
        bits = builder.zext(builder.bitcast(self.narrowed(builder, value), self.bits), I64)
        mask = builder.shl(builder.zext(self.bits(-1), I64), shift)
        new = builder.or_(builder.and_(word, builder.not_(mask)), builder.shl(bits, shift))
        old, new = builder.trunc(word, self.word), builder.trunc(new, self.word)
        return builder.extract_value(builder.cmpxchg(place, old, new, "monotonic", "monotonic"), 1)

    def define(self) -> None:
        name, register, at = type_name(self.dtype), self.register, (types.int64, types.int64)
        _fixed(f"load_{name}", self.load, register, *at)
        _fixed(f"store_{name}", self.store, types.none, *at, register)
        _fixed(f"atomic_add_{name}", self.atomic_add, types.none, *at, register)
        _fixed(f"word_of_{name}", self.word_of, types.int64, *at)
        _fixed(f"part_of_{name}", self.part_of, register, *at, types.int64)
        _fixed(f"swap_{name}", self.swap, types.boolean, *at, types.int64, register)
        # A double goes to 16 bits directly: through float32 it would be rounded twice.
        keeps = {types.float64} if self.dtype in HALVES else set()
        _define(
            name,
            1,
            lambda given: (register, given if given in keeps else register),
            lambda builder, value: self.widened(builder, self.narrowed(builder, value)),
        )


_ON_INTEGERS: dict[str, Emit] = {
    "wrapping_add": ir.IRBuilder.add,
    "wrapping_sub": ir.IRBuilder.sub,
    "wrapping_mul": ir.IRBuilder.mul,
    "shift": ir.IRBuilder.shl,
    "unsigned_div": ir.IRBuilder.udiv,
    "unsigned_mod": ir.IRBuilder.urem,
    "mod": _mod,
    "floordiv": _floordiv,
    "ipow": _ipow,
}
_TESTS: dict[str, Emit] = {
    "add_overflows": _sum_overflows("sadd_with_overflow"),
    "sub_overflows": _sum_overflows("ssub_with_overflow"),
    "mul_overflows": _mul_overflows,
    "pow_overflows": lambda builder, a, b: _repeated_product(builder, a, b)[1],
}


def _define_all() -> None:
    for dtype in REAL_DTYPES:
        _Element(dtype).define()
    for arity, names in _LIBDEVICE.items():
        for name in names.split():
            _uniform(name, arity, _libdevice(name))
    for table, result in ((_ON_INTEGERS, types.int64), (_TESTS, types.boolean)):
        for name, emit in table.items():
            _fixed(name, emit, result, types.int64, types.int64)
    _uniform("absolute", 1, _libdevice("fabs"))
    _uniform("maximum", 2, _extremum(">="))
    _uniform("minimum", 2, _extremum("<="))
    _define(
        "select",
        3,
        lambda _, a, b: (kind := _common(a, b), types.boolean, kind, kind),
        ir.IRBuilder.select,
    )


_define_all()
