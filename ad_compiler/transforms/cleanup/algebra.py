"""Local rewrites: a table from a primitive to the rules that may replace one of its nodes.

A rule takes `emit`, the result's type, the operands and the attributes, and gives a replacement or
None. A replacement may have fewer elements than the result, and is then broadcast.
"""

from __future__ import annotations

import cmath
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ad_compiler.ir.nodes import OPTIONAL, Const, Operand, Var, as_extent, type_of
from ad_compiler.ir.types import BOOL, Type, is_floating, is_inexact
from ad_compiler.primitives import complexes, reductions, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Primitive
from ad_compiler.primitives.masking import is_chosen, scaled
from ad_compiler.primitives.views import At, Span, whole

Emit = Callable[..., Operand]
Rule = Callable[..., Operand | None]

RULES: dict[Any, list[Rule]] = defaultdict(list)


def _rule(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for primitive in primitives:
            RULES[primitive].append(rule)
        return rule

    return register


def made_by(operand: Operand, op: Primitive) -> Any:
    """The node that computes `operand`, if it is of this primitive."""
    node = operand.node if isinstance(operand, Var) else None
    return node if node is not None and node.op is op else None


def _is(operand: Operand, number: float) -> bool:
    return isinstance(operand, Const) and operand.value == number


def unstretched(operand: Operand) -> Operand:
    """`operand` without a broadcast that an element-wise primitive would do by itself."""
    if node := made_by(operand, views.broadcast):
        pairs = zip(
            type_of(node.operands[0]).shape[::-1], node.result.type.shape[::-1], strict=False
        )
        if all(own in (1, full) for own, full in pairs):
            return unstretched(node.operands[0])
    return operand


@_rule(ew.add)
def _add(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
    for one, other in ((a, b), (b, a)):
        if _is(other, 0):
            return one
        if negation := made_by(other, ew.negative):
            return emit(ew.subtract, one, negation.operands[0])
    return emit(ew.multiply, Const(2, result.dtype), a) if a == b else None


@_rule(ew.subtract)
def _subtract(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
    if negation := made_by(b, ew.negative):
        return emit(ew.add, a, negation.operands[0])
    return a if b == Const(0, result.dtype) else None  # but not -0.0


@_rule(ew.multiply)
def _multiply(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
    for one, other in ((a, b), (b, a)):
        if _is(other, 1):
            return one
        if _is(other, -1):
            return emit(ew.negative, one)
        if negation := made_by(one, ew.negative):  # outside, where a sum can absorb it
            return emit(ew.negative, emit(ew.multiply, negation.operands[0], other))
    return None


@_rule(ew.divide)
def _divide(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
    if negation := made_by(a, ew.negative):
        return emit(ew.negative, emit(ew.divide, negation.operands[0], b))
    return a if _is(b, 1) else None


@_rule(complexes.conj)
def _conjugate_twice(emit: Emit, result: Type, z: Operand) -> Operand | None:
    return (inner := made_by(z, complexes.conj)) and inner.operands[0]


@_rule(ew.square)
def _squared_modulus(emit: Emit, result: Type, a: Operand) -> Operand | None:
    return (inner := made_by(a, complexes.modulus)) and emit(
        complexes.squared_modulus, *inner.operands
    )


@_rule(ew.negative, ew.logical_not)
def _involution(emit: Emit, result: Type, a: Operand) -> Operand | None:
    inner = made_by(a, ew.logical_not if result.dtype == BOOL else ew.negative)
    return inner and inner.operands[0]


_OPPOSITES = {ew.less: ew.greater_equal, ew.greater: ew.less_equal, ew.equal: ew.not_equal}
_OPPOSITES |= {opposite: comparison for comparison, opposite in _OPPOSITES.items()}


@_rule(ew.logical_not)
def _opposite(emit: Emit, result: Type, a: Operand) -> Operand | None:
    node = a.node if isinstance(a, Var) else None
    if node is None or node.op not in _OPPOSITES:
        return None
    has_nan = is_floating(type_of(node.operands[0]).dtype)
    is_ordering = node.op not in (ew.equal, ew.not_equal)
    return None if has_nan and is_ordering else emit(_OPPOSITES[node.op], *node.operands)


@_rule(ew.equal)
def _itself(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
    return Const(True, result.dtype) if a == b and not is_inexact(type_of(a).dtype) else None


@_rule(ew.power)
def _power(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
    if _is(b, 0) or _is(b, 1):
        return a if _is(b, 1) else Const(1, result.dtype)
    if _is(b, -1):
        return emit(ew.divide, Const(1, result.dtype), a)
    return emit(ew.square, a) if _is(b, 2) else emit(ew.sqrt, a) if _is(b, 0.5) else None


def _unmasking(plain: Primitive) -> Rule:
    def rule(emit: Emit, result: Type, d: Operand, factor: Operand) -> Operand | None:
        if _is(d, 0):
            return d
        is_harmless = isinstance(factor, Const) and cmath.isfinite(factor.value) and factor.value
        if isinstance(d, Const) or is_harmless or not is_inexact(result.dtype):
            return emit(
                plain, *((factor, d) if is_harmless and plain is ew.multiply else (d, factor))
            )
        return None

    return rule


def _scaling(emit: Emit, result: Type, t: Operand, factor: Operand) -> Operand | None:
    is_finite = isinstance(factor, Const) and cmath.isfinite(factor.value)
    return emit(ew.multiply, factor, t) if is_finite or not is_inexact(result.dtype) else None


RULES[ew.times].append(_unmasking(ew.multiply))
RULES[scaled].append(_scaling)
RULES[ew.over].append(_unmasking(ew.divide))


@_rule(ew.where)
def _where(emit: Emit, result: Type, flag: Operand, a: Operand, b: Operand) -> Operand | None:
    if isinstance(flag, Const) or a == b:
        return b if _is(flag, 0) else a
    if negation := made_by(flag, ew.logical_not):
        return emit(ew.where, negation.operands[0], b, a)
    if result.dtype != BOOL:
        return None
    if isinstance(a, Const):
        return (
            emit(ew.bitwise_or, flag, b)
            if a.value
            else emit(ew.bitwise_and, emit(ew.logical_not, flag), b)
        )
    if isinstance(b, Const):
        return (
            emit(ew.bitwise_or, emit(ew.logical_not, flag), a)
            if b.value
            else emit(ew.bitwise_and, flag, a)
        )
    return None


def _joined(flag: Operand, op: Primitive, depth: int = 3) -> list[Operand]:
    """The operands of a short chain of `&`, or of `|`."""
    node = made_by(flag, op) if depth else None
    return [x for each in node.operands for x in _joined(each, op, depth - 1)] if node else [flag]


@_rule(ew.bitwise_or)
def _implied(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
    """`(x | y) | (x & z)` is `x | y`."""
    for one, other in ((a, b), (b, a)):
        if not set(_joined(one, ew.bitwise_or)).isdisjoint(_joined(other, ew.bitwise_and)):
            return one
    return None


def _absorbing(deciding: bool) -> Rule:
    def rule(emit: Emit, result: Type, a: Operand, b: Operand) -> Operand | None:
        for one, other in ((a, b), (b, a)):
            if result.dtype == BOOL and isinstance(one, Const):
                return one if one.value is deciding else other
            if (opposite := made_by(one, ew.logical_not)) and opposite.operands[0] is other:
                return Const(deciding, BOOL)
        return a if a == b else None

    return rule


RULES[ew.bitwise_and].append(_absorbing(False))
RULES[ew.bitwise_or].append(_absorbing(True))


@_rule(views.index, views.transpose, views.reshape, views.broadcast, views.unfold)
def _of_uniform(emit: Emit, result: Type, x: Operand, **_: Any) -> Operand | None:
    number = unstretched(x)
    return number if number is not x and type_of(number).is_scalar else None


@_rule(views.reshape, views.broadcast, views.unbroadcast)
def _same_shape(emit: Emit, result: Type, x: Operand, shape: Any) -> Operand | None:
    return x if type_of(x).shape == shape else None


@_rule(views.reshape)
def _reshape_twice(emit: Emit, result: Type, x: Operand, shape: Any) -> Operand | None:
    inner = made_by(x, views.reshape)
    return inner and emit(views.reshape, inner.operands[0], shape=shape)


@_rule(views.reshape)
def _drop_reduced_axes(emit: Emit, result: Type, x: Operand, shape: Any) -> Operand | None:
    if not (inner := made_by(x, reductions.sum)) or not inner.attrs["keepdims"]:
        return None
    axes = inner.attrs["axes"]
    others = tuple(extent for axis, extent in enumerate(type_of(x).shape) if axis not in axes)
    if others != shape:
        return None
    return emit(reductions.sum, *inner.operands, **inner.attrs | {"keepdims": False})


@_rule(views.transpose)
def _transpose(emit: Emit, result: Type, x: Operand, axes: Any) -> Operand | None:
    if (inner := made_by(x, views.transpose)) and inner.result.name[:1] in OPTIONAL:
        order = tuple(inner.attrs["axes"][axis] for axis in axes)
        return emit(views.transpose, inner.operands[0], axes=order)
    return x if axes == tuple(range(len(axes))) else None


@_rule(views.index)
def _index(emit: Emit, result: Type, x: Operand, items: Any) -> Operand | None:
    if list(items) == whole(type_of(x).shape):
        return x
    stack = made_by(x, views.stack)
    position = items[0].position if items and isinstance(items[0], At) else None
    if stack and stack.attrs["axis"] == 0 and isinstance(position, int):
        return emit(views.index, stack.operands[position], items=items[1:])
    inner = made_by(x, views.index)
    steps = [
        item.step
        for item in (*items, *(inner.attrs["items"] if inner else ()))
        if isinstance(item, Span)
    ]
    is_plain = inner and None not in inner.attrs["items"] and all(isinstance(s, int) for s in steps)
    if is_plain and not inner.result.name:
        return emit(views.index, inner.operands[0], items=composed(inner.attrs["items"], items))
    return None


def composed(first: Any, second: Any) -> tuple[Any, ...]:
    """One subscript for two in a row. The first adds no axis."""
    items, later = [], list(second)
    for item in first:
        if isinstance(item, Span):
            while later[0] is None:
                items.append(later.pop(0))
            inner = later.pop(0)
            start = item.start + inner[0] * item.step
            item = (
                At(start)
                if isinstance(inner, At)
                else Span(start, inner.length, inner.step * item.step)
            )
        items.append(item)
    return (*items, *later)


@_rule(reductions.matmul)
def _by_unit_vector(emit: Emit, result: Type, *factors: Operand, **_: Any) -> Operand | None:
    """The first product of a Jacobian's row or column only picks from its matrix."""
    for side, (unit, other) in enumerate((factors, factors[::-1])):
        flags = (cast := made_by(unit, ew.cast)) and made_by(cast.operands[0], is_chosen)
        if flags and type_of(unit).rank == 1 and type_of(flags.operands[1]).is_scalar:
            items: list[Any] = list(whole(type_of(other).shape))
            items[-side] = At(as_extent(flags.operands[1]))
            return emit(views.index, other, items=tuple(items))
    return None


@_rule(reductions.sum)
def _sum_of_negation(emit: Emit, result: Type, x: Operand, **attrs: Any) -> Operand | None:
    """No other factor leaves a sum: it may be there to keep the sum in range."""
    negation = made_by(x, ew.negative)
    return negation and emit(ew.negative, emit(reductions.sum, negation.operands[0], **attrs))


@_rule(ew.cast)
def _cast(emit: Emit, result: Type, x: Operand, dtype: Any) -> Operand | None:
    return x if type_of(x).dtype == dtype else None
