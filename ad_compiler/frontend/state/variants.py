"""A number that has one type on one path and another on another, such as `0.0` or a float32.

It is one variable of a dtype that holds each of its cases, and a tag that says which case it is.
Most code computes the same for every case (see lockstep.py), and then the tag is dead code.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir.nodes import Const, Operand, type_of
from ad_compiler.ir.types import BOOL, DTYPES, FLOAT64, INT64, DType, is_floating, is_inexact
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, apply, current, kind_of, require

_ORDER = [BOOL, INT64, FLOAT64, *sorted(DTYPES - {BOOL, INT64, FLOAT64}, key=str)]


class Case(NamedTuple):
    """One type that a number may have, and its value if it has only one with that type."""

    dtype: DType
    kind: Kind
    constant: Const | None = None

    @property
    def code(self) -> int:
        """The tag. It is the same in every variant, so that joins need not translate it."""
        return self.kind * len(_ORDER) + _ORDER.index(self.dtype)

    @property
    def is_array(self) -> bool:
        """An array without axes can be written to, so it must stay the same memory."""
        return self.kind >= Kind.NDARRAY


Cases = tuple[Case, ...]


def joined(cases: Iterable[Case]) -> Cases:
    by_code: dict[int, Case] = {}
    for case in cases:
        is_same = by_code.get(case.code, case) == case
        by_code[case.code] = case if is_same else case._replace(constant=None)
    return tuple(by_code[code] for code in sorted(by_code))


def can_join(cases: Cases) -> bool:
    return sum(case.is_array for case in cases) <= 1


def common_dtype(cases: Cases) -> DType:
    """A constant widens it only if it is out of range: its case knows the exact value."""
    varying = [case.dtype for case in cases if case.constant is None]
    dtype = functools.reduce(np.promote_types, varying or [case.dtype for case in cases])
    for case in cases:
        if case.constant is not None and not _is_in_range(case.constant, dtype):
            dtype = np.promote_types(dtype, case.dtype)
    return dtype


def _is_in_range(constant: Const, dtype: DType) -> bool:
    if constant.type.is_complex or dtype.kind == "c":
        return dtype.kind == "c"
    if is_floating(dtype) or constant.type.dtype == BOOL:
        return True
    if is_floating(constant.type.dtype) or dtype == BOOL:
        return False
    return bool(np.iinfo(dtype).min <= constant.value <= np.iinfo(dtype).max)


def _kept_apart(cases: Cases) -> list[Case]:
    """The cases that the common dtype does not hold, which have a variable of their own too."""
    dtype = common_dtype(cases)
    return [
        case
        for case in cases
        if case.dtype != dtype and case.constant is None and (case.is_array or case.dtype == INT64)
    ]


def field_dtypes(cases: Cases) -> list[DType]:
    """Of the operands that make up a variant."""
    return [common_dtype(cases), INT64, *(case.dtype for case in _kept_apart(cases))]


class Variant(Staged):
    """To code that does not ask for its case, it is a number of the common dtype."""

    __slots__ = ("cases", "fields")

    def __init__(self, cases: Cases, fields: Sequence[Operand]) -> None:
        super().__init__(fields[0], max(case.kind for case in cases))
        self.cases, self.fields = cases, tuple(fields)

    @property
    def tag(self) -> Staged:
        return Staged(self.fields[1], Kind.PYTHON)

    def is_one_of(self, cases: Iterable[Case]) -> Staged:
        flags = (_has_code(self.fields[1], Const(case.code, INT64)) for case in cases)
        flag = functools.reduce(functools.partial(apply, ew.bitwise_or), flags)
        return Staged(flag.operand, Kind.PYTHON)

    def option(self, case: Case) -> Staged:
        """The number, given that this is its case."""
        stage, apart = current(), _kept_apart(self.cases)
        if case.dtype == self.dtype:
            return Staged(self.operand, case.kind)
        own = self.fields[2 + apart.index(case)] if case in apart else case.constant
        if case.is_array and own is not None:
            return Staged(own, case.kind)
        # A new variable, since what it converts to holds only in this case.
        if own is None:
            operand = ew.cast.emit(stage.builder, self.operand, dtype=case.dtype)
        else:
            operand = ew.stop_gradient.emit(stage.builder, own)
        stage.conversions[operand, self.dtype] = self.operand
        stage.numbers.add(operand)
        return Staged(operand, case.kind)

    def as_integer(self) -> Staged:
        integers = [case for case in self.cases if not is_inexact(case.dtype)]
        if not integers or self.dtype.kind in "iu":
            return self
        if len(integers) < len(self.cases):
            message = "a float cannot be interpreted as an integer"
            require(self.is_one_of(integers), TypeError, message, implicit=False)
        return _scalar(converted(self, INT64))


def _scalar(operand: Operand) -> Staged:
    return Staged(operand, Kind.SCALAR)


def _has_code(tag: Operand, code: Const) -> Staged:
    """Where a flag chose between two tags, that flag says it more simply."""
    node = getattr(tag, "node", None)
    if node is not None and node.op is ew.where:
        flag, *codes = node.operands
        if code in codes and all(isinstance(each, Const) for each in codes):
            return _scalar(flag) if code == codes[0] else apply(ew.logical_not, _scalar(flag))
    return apply(ew.equal, _scalar(tag), _scalar(code))


def _cast(operand: Operand, dtype: DType) -> Operand:
    if type_of(operand).dtype == dtype:
        return operand
    known = current().conversions.get((operand, dtype))
    return known or apply(ew.cast, _scalar(operand), dtype=dtype).operand


def chosen(flag: Staged, a: Operand, b: Operand) -> Operand:
    if isinstance(flag.operand, Const):
        return a if flag.operand.value else b
    return a if a == b else apply(ew.where, flag, _scalar(a), _scalar(b)).operand


def cases_of(number: Any) -> Cases:
    if isinstance(number, Variant):
        return number.cases
    dtype = dtype_of(number)
    return (
        Case(dtype, kind_of(number), None if isinstance(number, Staged) else Const(number, dtype)),
    )


def converted(number: Any, dtype: DType) -> Operand:
    """The value of `number`, whichever case it is, in `dtype`."""
    if not isinstance(number, Staged):
        return Const(number, dtype)
    operand = _cast(number.operand, dtype)
    if not isinstance(number, Variant):
        return operand
    for case in number.cases:
        if case.constant is not None:
            exact = Const(case.constant.value, dtype)
            if Const(Const(case.constant.value, number.dtype).value, dtype) != exact:
                operand = chosen(number.is_one_of([case]), exact, operand)
        elif case in _kept_apart(number.cases) and (case.is_array or not is_inexact(dtype)):
            own = _cast(number.option(case).operand, dtype)
            operand = chosen(number.is_one_of([case]), own, operand)
    return operand


def with_value(variant: Variant, value: Staged) -> Variant:
    """The same case with another value, which has the common dtype."""
    pairs = zip(_kept_apart(variant.cases), variant.fields[2:], strict=True)
    apart = [_cast(value.operand, case.dtype) if case.is_array else own for case, own in pairs]
    return Variant(variant.cases, [value.operand, variant.fields[1], *apart])


def unrounded(variant: Variant) -> Variant:
    """With a common dtype that holds its constants too."""
    constants = (case.constant.value for case in variant.cases if case.constant)
    if all(Const(value, variant.dtype).value == value for value in constants):
        return variant
    return rebuilt(cases := without_constants(variant.cases), fields_of(variant, cases))


def without_constants(cases: Iterable[Case]) -> Cases:
    return tuple(case._replace(constant=None) for case in cases)


def widest(variant: Variant) -> Staged:
    """Its exact value, for where the type does not matter."""
    dtype = functools.reduce(np.promote_types, (case.dtype for case in variant.cases))
    return Staged(converted(variant, dtype), variant.kind)


def fields_of(number: Any, cases: Cases) -> list[Operand]:
    """The operands of `number` as a variant with these cases, which cover its own."""
    builder, own = current().builder, {case.code: case for case in cases_of(number)}
    is_variant = isinstance(number, Variant)

    def field(case: Case) -> Operand:
        if case.code not in own:
            return Const(0, case.dtype)
        return (
            number.option(own[case.code]).operand if is_variant else converted(number, case.dtype)
        )

    dtype, apart = common_dtype(cases), _kept_apart(cases)
    tag = number.tag.operand if is_variant else Const(next(iter(own)), INT64)
    fields = [converted(number, dtype), tag, *map(field, apart)]
    for case in cases:
        if case.is_array and case.code not in own:  # it may be written to from here on
            position = 2 + apart.index(case) if case in apart else 0
            fields[position] = memory.copy.emit(builder, fields[position])
    return fields


def rebuilt(cases: Cases, fields: Sequence[Operand]) -> Any:
    """The number with these fields: a variant, unless its case is known."""
    variant, tag = Variant(cases, fields), fields[1]
    if len(cases) == 1 or isinstance(tag, Const):
        known = next((c for c in cases if tag == Const(c.code, INT64)), cases[0])
        return variant.option(known) if known.constant is None else constant_of(known)
    if isinstance(variant.operand, Const):  # it would pass for a constant
        return Variant(cases, [ew.stop_gradient.emit(current().builder, fields[0]), *fields[1:]])
    return variant


def constant_of(case: Case) -> Any:
    assert case.constant is not None
    return case.constant.value if case.kind is Kind.PYTHON else case.dtype.type(case.constant.value)


def narrowed(variant: Variant, cases: Cases) -> Any:
    """`variant`, given that it is one of `cases`."""
    codes = {case.code for case in cases}
    own = [case for case in variant.cases if case.code in codes]
    if len(own) == 1:
        return constant_of(cases[0]) if cases[0].constant else variant.option(own[0])
    return variant if cases == variant.cases else rebuilt(cases, fields_of(variant, cases))


def extremum(primitive: ew.Elementwise, a: Any, b: Any, is_b: Staged, compared_in: DType) -> Any:
    """`b if is_b else a` for `max` or `min`, whose gradient is shared in a tie."""
    cases = joined(cases_of(a) + cases_of(b))
    first, second = fields_of(a, cases), fields_of(b, cases)
    fields = [chosen(is_b, *pair) for pair in zip(second, first, strict=True)]
    x, y = _scalar(first[0]), _scalar(second[0])
    if is_floating(x.dtype):
        value = apply(primitive, x, y).operand
        # Numbers that differ may be equal in the dtype that they are compared in.
        fields[0] = value if x.dtype == compared_in else chosen(x == y, value, fields[0])
    return rebuilt(cases, fields)
