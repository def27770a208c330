"""What Python's operators, subscripts, conditions and `range` mean."""

import operator
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core.types import range_state64_type
from numba.core.types.containers import Pair

from .builder import Builder
from .functions import Builtin, Rule, builtin, uniform
from .types import (
    FLOATS,
    I64,
    INTEGERS,
    REGISTERS,
    Overload,
    Pointer,
    Type,
    Value,
    bool1,
    convert,
    int64,
    void,
)

_BITWISE = (*INTEGERS, bool1)


@builtin
def _advance(pointer: Type, count: Type) -> Overload | None:
    if not (isinstance(pointer, Pointer) and count is int64):
        return None
    return Overload(pointer, lambda b, p, n: b.offset(p, n, pointer.element.storage))


@builtin
def _retreat(pointer: Type, count: Type) -> Overload | None:
    forward = _advance.resolve(pointer, count)
    return forward and Overload(pointer, lambda b, p, n: forward.emit(b, p, b.neg(n)))


@builtin
def getitem(pointer: Type, index: Type) -> Overload | None:
    if not (isinstance(pointer, Pointer) and index is int64):
        return None
    element, storage = pointer.element, pointer.element.storage
    return Overload(
        element.register,
        lambda b, p, i: element.unpack(b, b.load(b.offset(p, i, storage), typ=storage)),
    )


@builtin
def setitem(pointer: Type, index: Type, value: Type) -> Overload | None:
    if not (isinstance(pointer, Pointer) and index is int64 and value in REGISTERS):
        return None
    element, storage = pointer.element, pointer.element.storage
    return Overload(
        void, lambda b, p, i, x: b.store(element.pack(b, x, value), b.offset(p, i, storage))
    )


@builtin
def truth(value: Type) -> Overload | None:
    if value not in REGISTERS:
        return None
    return Overload(bool1, lambda b, x: convert(b, x, value, bool1))


def _comparison(symbol: str) -> Builtin:
    # Only `!=` is true of a NaN.
    compare_floats = Builder.fcmp_unordered if symbol == "!=" else Builder.fcmp_ordered
    return Builtin(
        symbol,
        uniform(FLOATS, 2, lambda b, x, y: compare_floats(b, symbol, x, y), bool1),
        uniform(INTEGERS, 2, lambda b, x, y: b.icmp_signed(symbol, x, y), bool1),
        uniform([bool1], 2, lambda b, x, y: b.icmp_unsigned(symbol, x, y), bool1),
    )


def _arithmetic(symbol: str, on_floats: Any, on_integers: Any, *others: Rule) -> Builtin:
    return Builtin(
        symbol, uniform(FLOATS, 2, on_floats), uniform(INTEGERS, 2, on_integers), *others
    )


class _Range(NamedTuple):
    """Yields `first + scale * counter` while `counter`, which goes up by one, is below `end`."""

    counter: Value
    end: Value
    trips: int | None
    first: Value | None = None
    scale: Value | None = None


def _begin_range(builder: Builder, *bounds: Value) -> _Range:
    start, stop = (I64(0), bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) == 3 else I64(1)
    counter, known = builder.slot(I64), None
    if all(isinstance(each, ir.Constant) for each in (start, stop, step)) and step.constant:
        known = -((start.constant - stop.constant) // step.constant)
    if isinstance(step, ir.Constant) and step.constant == 1:
        builder.store(start, counter)
        return _Range(counter, stop, known)
    # Counting the trips first means that no bound can make the loop variable overflow.
    rising = builder.icmp_signed(">", step, I64(0))
    low, high = builder.select(rising, start, stop), builder.select(rising, stop, start)
    stride = builder.intrinsic("umax", builder.select(rising, step, builder.neg(step)), I64(1))
    trips = builder.add(builder.udiv(builder.sub(builder.sub(high, low), I64(1)), stride), I64(1))
    builder.store(I64(0), counter)
    runs = builder.icmp_signed("<", low, high)
    return _Range(counter, builder.select(runs, trips, I64(0)), known, start, step)


def _next_in_range(builder: Builder, loop: _Range) -> tuple[Value, Value]:
    if loop.trips is not None:
        builder.trips[builder.block] = loop.trips
    counter = builder.load(loop.counter, typ=I64)
    # nsw is safe: the sum is only read again if counter < end.
    builder.store(builder.add(counter, I64(1), flags=["nsw"]), loop.counter)
    valid = builder.icmp_signed("<" if loop.scale is None else "!=", counter, loop.end)
    if loop.scale is None:
        return counter, valid
    return builder.add(loop.first, builder.mul(counter, loop.scale)), valid


_RANGE, _STEP = range_state64_type, Pair(int64, bool1)

OPERATORS: dict[Any, Builtin] = {
    operator.add: _arithmetic("+", Builder.fadd, Builder.add, _advance.resolve),
    operator.sub: _arithmetic("-", Builder.fsub, Builder.sub, _retreat.resolve),
    operator.mul: _arithmetic("*", Builder.fmul, Builder.mul),
    operator.truediv: Builtin("/", uniform(FLOATS, 2, Builder.fdiv)),
    operator.and_: Builtin("&", uniform(_BITWISE, 2, Builder.and_)),
    operator.or_: Builtin("|", uniform(_BITWISE, 2, Builder.or_)),
    operator.xor: Builtin("^", uniform(_BITWISE, 2, Builder.xor)),
    # The count must be less than the width: `shift_left` and `shift_right` take any count.
    operator.lshift: Builtin("<<", uniform(INTEGERS, 2, Builder.shl)),
    operator.rshift: Builtin(">>", uniform(INTEGERS, 2, Builder.ashr)),
    operator.neg: Builtin("-", uniform(FLOATS, 1, Builder.fneg), uniform(INTEGERS, 1, Builder.neg)),
    operator.invert: Builtin("~", uniform(INTEGERS, 1, Builder.not_)),
    operator.not_: Builtin("not", uniform([bool1], 1, Builder.not_)),
    operator.lt: _comparison("<"),
    operator.le: _comparison("<="),
    operator.gt: _comparison(">"),
    operator.ge: _comparison(">="),
    operator.eq: _comparison("=="),
    operator.ne: _comparison("!="),
    operator.getitem: getitem,
    "setitem": setitem,
    bool: truth,
    range: Builtin("range", *(uniform([int64], n, _begin_range, _RANGE) for n in (1, 2, 3))),
    "getiter": Builtin("iter", uniform([_RANGE], 1, lambda b, loop: loop)),
    "iternext": Builtin("next", uniform([_RANGE], 1, _next_in_range, _STEP)),
}
