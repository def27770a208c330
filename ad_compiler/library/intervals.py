"""Interval analysis of run-time numbers, which shows that most of them need no check."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from ad_compiler.ir.nodes import Const, Operand, Var, as_extent, type_of
from ad_compiler.ir.types import BOOL, FLOAT64, INT64, is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.tracer.staging import Staged, current

_DEEPEST = 8


class Interval(NamedTuple):
    """A number lies within these bounds, or is NaN."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def holds(self, number: float) -> bool:
        return self.low <= number <= self.high


_ANY, _NONNEGATIVE = Interval(), Interval(0.0)


def _at_corners(function: Callable[..., float]) -> Callable[..., Interval]:
    """For a function that is monotone in each operand, as its rounded result then is too."""

    def rule(*operands: Interval) -> Interval:
        values = list(itertools.starmap(function, itertools.product(*operands)))
        return _ANY if any(map(math.isnan, values)) else Interval(min(values), max(values))

    return rule


def _absolute(a: Interval) -> Interval:
    return Interval(max(a.low, -a.high, 0.0), a.magnitude)


def _square(a: Interval) -> Interval:
    return _at_corners(lambda x: x * x)(_absolute(a))


def _product(a: Interval, b: Interval) -> Interval:
    product = _at_corners(operator.mul)(a, b)
    return _NONNEGATIVE if product == _ANY and min(a.low, b.low) >= 0 else product


def _quotient(a: Interval, b: Interval) -> Interval:
    quotient = _ANY if b.holds(0) else _at_corners(operator.truediv)(a, b)
    return _NONNEGATIVE if quotient == _ANY and a.low >= 0 and b.low > 0 else quotient


def _power(a: Interval, b: Interval) -> Interval:
    if b == (2, 2):
        return _square(a)
    return _NONNEGATIVE if b.low == b.high and b.low % 2 == 0 else _ANY


def _extremum(pick: Callable[[float, float], float]) -> Callable[..., Interval]:
    """Python's `max` and `min` keep the first number, whatever it is, if the second is NaN."""
    return lambda a, b: Interval(min(a.low, pick(a.low, b.low)), max(a.high, pick(a.high, b.high)))


_RULES: dict[Any, Callable[..., Interval]] = {
    ew.add: _at_corners(operator.add),
    ew.subtract: _at_corners(operator.sub),
    ew.negative: _at_corners(operator.neg),
    ew.maximum: _at_corners(max),
    ew.minimum: _at_corners(min),
    ew.larger: _extremum(max),
    ew.smaller: _extremum(min),
    ew.multiply: _product,
    ew.divide: _quotient,
    ew.power: _power,
    ew.square: _square,
    ew.absolute: _absolute,
    ew.sqrt: _at_corners(lambda x: math.sqrt(max(x, 0.0))),
    ew.exp: lambda a: Interval(0.0, math.exp(a.high) + 1 if a.high < 700 else math.inf),
    ew.hypot: lambda a, b: _NONNEGATIVE,
    **dict.fromkeys((ew.sin, ew.cos, ew.tanh, ew.erf), lambda a: Interval(-1.0, 1.0)),
}
_WITHOUT_NAN: dict[Any, Any] = {ew.larger: ew.maximum, ew.smaller: ew.minimum}


def interval_of(number: Any) -> Interval:
    """Of a Python number, constant or not."""
    if isinstance(number, Staged):
        return _interval(number.operand, _DEEPEST)
    return _ANY if number != number else Interval(float(number), float(number))


def _interval(operand: Operand, depth: int) -> Interval:
    dtype, stage = type_of(operand).dtype, current()
    if isinstance(operand, Const):
        return interval_of(operand.value)
    if dtype == BOOL:
        return Interval(0.0, 1.0)
    if dtype == INT64:
        extent, facts = as_extent(operand), stage.facts
        limit = min(facts.magnitude(extent), 2.0**63)
        lows = (low for low in (1, 0) if facts.nonnegative(extent - low, speculate=False))
        return Interval(next(lows, -limit), limit)
    # An array without axes may have been written to since it was computed.
    if not (depth and is_floating(dtype) and isinstance(operand, Var) and operand in stage.numbers):
        return _ANY
    node: Any = operand.node
    if not isinstance(node.op, ew.Elementwise) and node.op is not ew.cast:
        return _ANY
    if dtype != FLOAT64:  # its rounding would move other bounds
        return _NONNEGATIVE if node.op in (ew.absolute, ew.square, ew.sqrt, ew.exp) else _ANY
    if node.op is ew.cast:
        return _interval(node.operands[0], depth - 1)
    if node.op is ew.multiply and node.operands[0] == node.operands[1]:
        return _square(_interval(node.operands[0], depth - 1))
    is_plain = isinstance(node.operands[-1], Const)  # and so hides no NaN
    rule = _RULES.get(_WITHOUT_NAN.get(node.op, node.op) if is_plain else node.op)
    return rule(*(_interval(x, depth - 1) for x in node.operands)) if rule else _ANY
