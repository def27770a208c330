"""float16 and bfloat16: stored as 16 bits, computed on as float32."""

from typing import Any

from llvmlite import ir

from ..compiler.functions import inline
from ..compiler.types import (
    I16,
    I32,
    Element,
    Type,
    Value,
    bits32,
    convert,
    f32,
    f64,
    float32,
    float64,
)
from ..host import processor
from ..prelude.scalars import absolute, from_bits, select, to_bits


@inline
def _round_to_odd(x: f64) -> f32:
    """Truncate, and set the last bit if that was inexact: rounding again is then harmless."""
    nearest = f32(x)
    bits = to_bits(nearest) - bits32(absolute(f64(nearest)) > absolute(x))
    return from_bits(bits | bits32(f64(nearest) != x))


@inline
def _widen(half: bits32) -> f32:
    magnitude = half & bits32(0x7FFF)
    normal = (magnitude << bits32(13)) + bits32((127 - 15) << 23)
    bits = select(magnitude >= bits32(0x7C00), normal | bits32(0x7F800000), normal)
    bits = select(magnitude < bits32(0x400), to_bits(f32(magnitude) * f32(2.0**-24)), bits)
    return from_bits(bits | ((half ^ magnitude) << bits32(16)))


@inline
def _narrow(x: f32) -> bits32:
    size = absolute(x)
    bits = to_bits(size)
    ties_to_even = bits32(0xFFF) + ((bits >> bits32(13)) & bits32(1))
    half = (bits - bits32((127 - 15) << 23) + ties_to_even) >> bits32(13)
    # Floats near 0.5 are spaced as subnormal halves are, so this addition does their rounding.
    half = select(size < f32(2.0**-14), to_bits(size + f32(0.5)) - to_bits(f32(0.5)), half)
    half = select(size >= f32(65536.0), bits32(0x7C00), half)
    half = select(size != size, bits32(0x7E00), half)
    return half | ((to_bits(x) >> bits32(16)) & bits32(0x8000))


@inline
def _upper_half(x: f32) -> bits32:
    bits = to_bits(x)
    ties_to_even = bits32(0x7FFF) + ((bits >> bits32(16)) & bits32(1))
    return select(x != x, bits32(0x7FC0), (bits + ties_to_even) >> bits32(16))


def _single(builder: Any, value: Value, source: Type) -> Value:
    if source is float64:
        return _round_to_odd.emitter()(builder, value)
    return convert(builder, value, source, float32)


class _Half(Element):
    """LLVM would call compiler-rt, which is not linked, for conversions the processor lacks."""

    def pack(self, builder: Any, value: Value, source: Type) -> Value:
        single = _single(builder, value, source)
        if processor().converts_half:
            return builder.bitcast(builder.fptrunc(single, ir.HalfType()), I16)
        return builder.trunc(_narrow.emitter()(builder, single), I16)

    def unpack(self, builder: Any, stored: Value) -> Value:
        if processor().converts_half:
            return builder.fpext(builder.bitcast(stored, ir.HalfType()), ir.FloatType())
        return _widen.emitter()(builder, builder.zext(stored, I32))


class _Brain(Element):
    """The upper half of a float32."""

    def pack(self, builder: Any, value: Value, source: Type) -> Value:
        return builder.trunc(_upper_half.emitter()(builder, _single(builder, value, source)), I16)

    def unpack(self, builder: Any, stored: Value) -> Value:
        return builder.bitcast(builder.shl(builder.zext(stored, I32), I32(16)), ir.FloatType())


f16 = _Half("f16", float32, I16)
bf16 = _Brain("bf16", float32, I16)
