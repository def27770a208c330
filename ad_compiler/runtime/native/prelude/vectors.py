"""Moves of whole vectors, for packing the operands of a matrix product."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir

from ..compiler.builder import Builder, literal
from ..compiler.functions import Builtin
from ..compiler.types import I32, I64, POINTER, Overload, Type, Value, f32, f64, int64, void
from ..host import processor

_SEGMENT_BYTES = 16  # x86 shuffles cheaply only within these


def _on_reals(emit: Callable[..., Any], pointers: int, integers: int) -> Builtin:
    """A builtin of pointers and then integers. `emit` is also given the type of a full vector."""

    def rule(*arguments: Type) -> Overload | None:
        for real, size in ((f32, 4), (f64, 8)):
            if arguments == (real.pointer,) * pointers + (int64,) * integers:
                vector = ir.VectorType(real.storage, processor().vector_bytes // size)
                return Overload(void, lambda b, *values: emit(b, vector, *values))  # noqa: B023
        return None

    return Builtin(emit.__name__.lstrip("_"), rule)


def _indices(values: Iterable[int]) -> Value:
    constants = [I32(value) for value in values]
    return ir.Constant(ir.VectorType(I32, len(constants)), constants)


def _copy(builder: Builder, vector: Any, target: Value, source: Value, count: Value) -> None:
    """Copy a literal number of elements."""
    moved = ir.VectorType(vector.element, literal(count))
    builder.store(builder.load(source, typ=moved, align=1), target, align=1)


def _copy_first(builder: Builder, vector: Any, target: Value, source: Value, count: Value) -> None:
    """Fill a vector with at most `count` elements, and then zeros. Nothing more is read."""
    lanes = _indices(range(vector.count))
    limit = builder.insert_element(lanes, builder.trunc(count, I32), I32(0))
    limit = builder.shuffle_vector(limit, limit, _indices([0] * vector.count))
    mask = builder.icmp_signed("<", lanes, limit)
    value = builder.intrinsic(
        "masked.load", source, mask, vector(None), result=vector, overloads=[vector, POINTER]
    )
    builder.store(value, target, align=1)


def _transpose(
    builder: Builder, vector: Any, target: Value, source: Value, *integers: Value
) -> None:
    """Turn 16 bytes from each row of `source` into whole vectors, as rows of `target`.

    The integers are the two strides, and the last row that may be read: lanes beyond it repeat it.
    """
    (target_row, source_row, last), real = integers, vector.element
    size = vector.count * _SEGMENT_BYTES // processor().vector_bytes

    def gather(rows: range) -> Value:
        if len(rows) == 1:
            offset = builder.mul(builder.intrinsic("smin", I64(rows[0]), last), source_row)
            pointer = builder.offset(source, offset, real)
            return builder.load(pointer, typ=ir.VectorType(real, size), align=1)
        low, high = gather(rows[: len(rows) // 2]), gather(rows[len(rows) // 2 :])
        return builder.shuffle_vector(low, high, _indices(range(size * len(rows))))

    def interleave(x: Value, y: Value, start: int) -> Value:
        order = [
            lane - lane % size + start + lane % size // 2 + lane % 2 * vector.count
            for lane in range(vector.count)
        ]
        return builder.shuffle_vector(x, y, _indices(order))

    rows, half = [gather(range(first, vector.count, size)) for first in range(size)], size // 2
    for _ in range(half.bit_length()):  # perfect shuffles
        rows = [interleave(rows[i], rows[i + half], at) for i in range(half) for at in (0, half)]
    for i, row in enumerate(rows):
        builder.store(row, builder.offset(target, builder.mul(I64(i), target_row), real), align=1)


def _prefetch(builder: Builder, _: Any, pointer: Value) -> None:
    read, keep, data = I32(0), I32(3), I32(1)
    builder.intrinsic("prefetch", pointer, read, keep, data, result=ir.VoidType())


copy = _on_reals(_copy, 2, 1)
copy_first = _on_reals(_copy_first, 2, 1)
transpose = _on_reals(_transpose, 2, 3)
prefetch = _on_reals(_prefetch, 1, 0)
