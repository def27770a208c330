"""Running a primitive: with NumPy, or, while a function is being compiled, as a new node."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.facts import Facts
from ad_compiler.ir.nodes import Const, Operand, Var, as_extent, as_operand, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent, Shape, Size
from ad_compiler.ir.types import (
    BFLOAT16,
    BOOL,
    COMPLEX128,
    DTYPES,
    FLOAT64,
    HAS_BFLOAT16,
    INT64,
    DType,
    is_floating,
    is_inexact,
)
from ad_compiler.primitives import complexes, memory
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Primitive, Role
from ad_compiler.tracer import unsigned
from ad_compiler.tracer.array import Array, Concrete, Kind

PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}

_POINTWISE = (ew.cast, complexes.real, complexes.imag, complexes.complex_of, complexes.modulus)

# comparison -> (relation to zero, sign of a - b, offset, whether the answer is negated)
COMPARISONS = {
    ew.equal: ("==", 1, 0, False),
    ew.not_equal: ("==", 1, 0, True),
    ew.greater_equal: (">=", 1, 0, False),
    ew.greater: (">=", 1, -1, False),
    ew.less_equal: (">=", -1, 0, False),
    ew.less: (">=", -1, -1, False),
}


class NeedsConstant(CompileError):
    """A refusal that unrolling an enclosing loop may cure."""

    survived = 0  # how many levels of loops have been unrolled in vain
    keyed: frozenset[Any] = frozenset()  # the sites of the set or the dict whose key it is about


class Stage:
    """One specialisation in progress. The frontend's subclass knows where inputs come from."""

    def __init__(self, facts: Facts) -> None:
        # While a function of NumPy is staged: its callers, and then each frame that emits a node.
        self.frames: dict[FrameType, None] = {}
        self.builder = Builder()
        self.facts = facts
        self.depth = 0  # run-time branches and loops around the cursor
        # The polynomial that a checked integer operation computed.
        self.forms: dict[Var, Extent] = {}
        # What casts to a dtype are known to give.
        self.conversions: dict[tuple[Operand, DType], Operand] = {}
        self.numbers: set[Operand] = set()  # results that no write can change
        self.reads_complex_dtype = False  # whether the program has asked, and got that answer

    def capture(self, tensor: Concrete) -> Staged:
        """Stage a Tensor that library code holds."""
        raise NotImplementedError

    def known(self, operand: Operand) -> Any:
        """The elements of `operand` as an ndarray, if no input reaches them."""
        return None

    def tells_views_apart(self) -> bool:
        """Whether the program could tell a view of a whole array from that array."""
        return False

    def compare(self, op: Primitive, a: Extent, b: Extent, speculate: bool) -> bool | None:
        relation, sign, offset, negated = COMPARISONS[op]  # type: ignore[index]
        answer = self.facts.compare(relation, (a - b) * sign + offset, speculate)
        return None if answer is None else answer != negated

    def decide(self, flag: Operand, speculate: bool = True) -> bool | None:
        """The value of a flag, if it follows from the sizes of the arguments.

        Without `speculate` the answer is for the example only, and adds no guard.
        """
        if isinstance(flag, Const):
            return bool(flag.value)
        node = flag.node if isinstance(flag, Var) else None
        if node is None or any(type_of(operand).shape for operand in node.operands):
            return None
        if node.op in COMPARISONS and type_of(node.operands[0]).dtype == INT64:
            a, b = (self.form(operand) for operand in node.operands)
            if not speculate:
                example = self.facts.example(a - b)
                return None if example is None else self.compare(node.op, example, 0, False)
            return self.compare(node.op, a, b, True)
        if node.op not in (ew.logical_not, ew.bitwise_and, ew.bitwise_or):
            return None
        deciding = node.op is ew.bitwise_or
        answers = []
        for operand in node.operands:
            answers.append(self.decide(operand, speculate))
            if answers[-1] is deciding:
                break
        if node.op is ew.logical_not:
            return None if answers[0] is None else not answers[0]
        return deciding if deciding in answers else None if None in answers else not deciding

    def form(self, operand: Operand) -> Extent:
        return self.forms.get(operand, as_extent(operand))  # type: ignore[arg-type]


_active: ContextVar[Stage | None] = ContextVar("stage", default=None)


def active() -> Stage | None:
    return _active.get()


def current() -> Stage:
    stage = _active.get()
    if stage is None:
        raise CompileError("a value from inside compiled code was kept and used outside it")
    return stage


@contextmanager
def staging(stage: Stage | None) -> Iterator[None]:
    """Send primitives to `stage`, or with None run them eagerly."""
    token = _active.set(stage)
    try:
        yield
    finally:
        _active.reset(token)


def facts() -> Facts:
    stage = _active.get()
    return Facts() if stage is None else stage.facts


class Staged(Array):
    """A value that exists only at run time."""

    __slots__ = ("kind", "operand")

    def __init__(self, operand: Operand, kind: Kind) -> None:
        self.operand = operand
        self.kind = kind

    @property
    def dtype(self) -> DType:
        return type_of(self.operand).dtype

    @property
    def extents(self) -> Shape:
        return type_of(self.operand).shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(integer, self.extents))

    def __repr__(self) -> str:
        return f"<run-time {self.kind.name.lower()} {type_of(self.operand)}>"

    def as_integer(self) -> Staged:
        """This value where an integer is needed."""
        return self

    def _needed_early(self) -> NoReturn:
        raise NeedsConstant(
            "this value is needed at compile time, but is known only at run time",
            "Compute it from constants, shapes and integer arguments.",
        )

    def __bool__(self) -> bool:
        flag = self if self.dtype == BOOL else self != 0
        answer = current().decide(flag.operand) if isinstance(flag, Staged) else flag
        return self._needed_early() if answer is None else answer

    def __index__(self) -> int:
        value = facts().pin(extent_of(self))
        return self._needed_early() if value is None else value

    __int__ = __index__
    __hash__ = object.__hash__

    def __float__(self) -> float:
        if isinstance(self.operand, Const):
            return float(self.operand.value)
        if is_floating(self.dtype) and (data := current().known(self.operand)) is not None:
            return float(data)
        return self._needed_early() if is_inexact(self.dtype) else float(self.__index__())

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self._needed_early()

    def _no_member(self, name: str) -> AttributeError | CompileError:
        if self.kind is not Kind.TENSOR and hasattr(np.ndarray, name) and name[0] != "_":
            return CompileError(
                f"the array method or attribute `{name}` cannot be compiled",
                "Write it with the operations listed in docs/supported.md.",
            )
        owner = "Tensor" if self.kind is Kind.TENSOR else "numpy.ndarray"
        return AttributeError(f"{owner!r} object has no attribute {name!r}")


def staged(operand: Operand, kind: Kind) -> Any:
    """Wrap an operand. A constant Python number is just that number."""
    if kind is Kind.PYTHON and isinstance(operand, Const):
        return operand.value
    return Staged(operand, kind)


def integer(extent: Extent) -> Any:
    """An extent as a Python int to compute with."""
    return extent if isinstance(extent, int) else Staged(as_operand(extent), Kind.PYTHON)


def extent_of(value: Any) -> Extent:
    """An integer, staged or not, as an extent."""
    if not isinstance(value, Staged):
        return operator.index(value)
    value = value.as_integer()
    if value.ndim or value.dtype.kind not in "iu":
        name = "an array" if value.ndim else f"a {value.dtype}"
        raise TypeError(f"{name} cannot be interpreted as an integer")
    operand = value.operand
    if value.dtype != INT64:
        operand = apply(ew.cast, value, dtype=INT64).operand
    elif value.kind >= Kind.NDARRAY:  # its memory may change, and an extent must not
        operand = apply(ew.stop_gradient, value).operand
    return current().form(operand)


def checked_dtype(dtype: Any) -> DType:
    """A supported dtype, in the machine's byte order."""
    native = np.dtype(dtype).newbyteorder("=")
    if native == BFLOAT16 and HAS_BFLOAT16:
        return BFLOAT16
    if native == BFLOAT16:
        raise CompileError("bfloat16 needs the ml_dtypes package", "Install the extra `bfloat16`.")
    if native not in DTYPES:
        raise CompileError(
            f"the dtype {native} is not supported",
            "Use float16, float32, float64, complex64, complex128, bool or an integer type.",
        )
    return np.dtype(native.str)


def constant(data: Any, kind: Kind) -> Array:
    """A new array that holds `data`."""
    stage, array = active(), np.asarray(data)
    if stage is None:
        return Concrete.wrap(array)
    array = array.astype(checked_dtype(array.dtype))
    if not array.ndim:
        return Staged(Const(array.item(), array.dtype), kind)
    return Staged(memory.constant.emit(stage.builder, literal=memory.Literal(array)), kind)


def kind_of(value: Any) -> Kind:
    if isinstance(value, Array):
        return value.kind
    if isinstance(value, np.generic):
        return Kind.SCALAR
    return Kind.PYTHON if isinstance(value, int | float | complex) else Kind.NDARRAY


def operand_of(array: Array) -> Operand:
    if isinstance(array, Staged):
        return array.operand
    assert isinstance(array, Concrete)
    return current().capture(array).operand


def apply(primitive: Primitive, *arrays: Array, kind: Kind | None = None, **attrs: Any) -> Any:
    """Run or stage one primitive. The result has `kind`, or else the largest of the operands'."""
    if primitive not in complexes.CONJUGATES and any(x.dtype.kind == "c" for x in arrays):
        raise TypeError(f"`{primitive.name}` does not take complex numbers")
    stage = active()
    if stage is None:
        assert primitive.evaluate is not None
        if not all(isinstance(array, Concrete) for array in arrays):
            current()
        with np.errstate(all="ignore"):
            data = primitive.evaluate(*(np.asarray(array._data) for array in arrays), **attrs)
        return None if data is None else Concrete.wrap(np.asarray(data))
    operands = [operand_of(array) for array in arrays]
    if kind is None:
        kind = max((array.kind for array in arrays), default=Kind.NDARRAY)
    result: Any = fold(primitive, operands, attrs)
    if result is None:
        result = primitive.emit(stage.builder, *operands, **attrs)
        unsigned.check_range(stage.builder, primitive, operands, result)
        frame = sys._getframe(1) if stage.frames else None
        while frame is not None and frame not in stage.frames:
            stage.frames[frame], frame = None, frame.f_back
    if result is None:
        return None
    if type_of(result).shape:
        kind = max(kind, Kind.NDARRAY)
    elif kind is Kind.NDARRAY and primitive.role is Role.PURE:
        kind = Kind.SCALAR
    if kind <= Kind.SCALAR:
        stage.numbers.add(result)
    # A copy may be of an array without axes, which needs memory of its own.
    is_value = primitive.role is Role.PURE and primitive is not memory.copy
    if is_value and kind is not Kind.TENSOR:
        result = settled(result)
    return Staged(result, kind)


def settled(result: Operand) -> Operand:
    """A constant in place of a new integer or flag that no input reaches.

    Floats stay staged, so that calls which differ only in them can share a function.
    """
    if is_inexact(type_of(result).dtype):
        return result
    stage = current()
    if not isinstance(result, Var) or result.node is None or (data := stage.known(result)) is None:
        return result
    if not data.ndim:
        return Const(data.item(), data.dtype)
    # Sizes may follow from a mask, so a back end that rounds otherwise must not get another one.
    if any(is_inexact(type_of(x).dtype) for x in result.node.operands):
        table = memory.constant.emit(stage.builder, literal=memory.Literal(data))
        return memory.copy.emit(stage.builder, table)
    return result


def fold(primitive: Primitive, operands: Sequence[Operand], attrs: dict[str, Any]) -> Const | None:
    foldable = isinstance(primitive, ew.Elementwise) or primitive in _POINTWISE
    return ew.fold_constants(primitive, operands, attrs) if foldable else None


def checked(primitive: str, spelling: str, *operands: Any) -> memory.Checked:
    """Describes the operation that a check guards, by its last operands."""
    return memory.Checked(
        primitive, spelling, tuple(None if isinstance(x, Staged) else x for x in operands)
    )


def require(
    condition: Any,
    error: type[Exception],
    message: str,
    *details: Any,
    implicit: bool = True,
    **attrs: Any,
) -> None:
    """Raise `error(message.format(*details))` unless `condition` holds, as early as possible.

    A detail is a number, a string or a shape. `implicit` says that the NumPy operation which
    follows makes the same check.
    """
    if not isinstance(condition, Staged):
        if condition:
            return
        if active() is None:
            raise error(message.format(*details))
    stage = current()
    flag = condition.operand if isinstance(condition, Staged) else Const(False, BOOL)
    if (expected := stage.decide(flag, speculate=False)) and stage.decide(flag):
        return
    values: list[Operand] = []
    template = message.format(*(_placeholders(detail, values) for detail in details))
    if expected is False and (isinstance(flag, Const) or not stage.depth):
        examples = [stage.facts.example(as_extent(value)) for value in values]
        if (None not in examples and not stage.depth) or not values:
            stage.decide(flag)  # a handler may go on from here, so the failure needs its guard
            raise error(template.format(*examples))
    memory.check.emit(
        stage.builder, flag, *values, error=error, message=template, implicit=implicit, **attrs
    )
    if isinstance(flag, Const):
        raise Unreachable


class Unreachable(BaseException):
    """The code just emitted always raises, so nothing after it in its branch is compiled."""


def _placeholders(detail: Any, values: list[Operand]) -> str:
    if isinstance(detail, tuple):
        parts = [_placeholders(part, values) for part in detail]
        return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
    if isinstance(detail, Size | Staged):
        detail = detail if isinstance(detail, Size) else extent_of(detail)
        if isinstance(detail, Size):
            values.append(as_operand(detail))
            return "{}"
    return str(detail).replace("{", "{{").replace("}", "}}")


def named(array: Any, name: str) -> Any:
    """Suggest a name for an intermediate result in the readable source."""
    if isinstance(array, Staged) and isinstance(array.operand, Var) and not array.operand.name:
        array.operand.name = name
    return array


def new_extent(count: Array, at_most: Extent) -> Extent:
    """An extent that depends on data: `count`, which lies between zero and `at_most`."""
    extent = extent_of(count)
    for symbol in sizes.symbols(extent):
        facts().bounds[symbol] = (0, at_most)
    return extent
