"""The record that defines a primitive, and the terms that its rules are written in."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import Const, Op, Operand, Var, as_operand, type_of
from ad_compiler.ir.sizes import Shape, Size
from ad_compiler.ir.types import BOOL, DType, Type, accumulator_dtype, real_dtype

PRIMITIVES: dict[str, Primitive] = {}
LETTERS = "abcdefgh"  # what the text of a routine calls its operands


class Role(enum.Enum):
    """What passes may assume about a primitive."""

    PURE = "pure"  # a function of values
    VIEW = "view"  # its result shares the memory of its operand, a value or a reference
    ALLOCATE = "allocate"  # makes new mutable memory
    LOAD = "load"  # observes the memory of its first operand
    STORE = "store"  # changes the memory of its first operand
    EFFECT = "effect"  # exists for its `effects`, so it is never moved or merged with its like


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Primitive(Op):
    """An operation with at most one result.

    `infer(*types, **attrs)` is its type rule and `evaluate(*arrays, **attrs)` its NumPy meaning.
    `vjp(position, cotangent, result, *operands, **attrs)` is the share of one operand.
    `jvp(tangents, result, *operands, **attrs)` is the tangent of the result; a tangent that is
    zero is None. A primitive that is `linear` in its first operand needs no `jvp`.
    """

    infer: Callable[..., Type | None]
    evaluate: Callable[..., Any] | None = None
    role: Role = Role.PURE
    vjp: Callable[..., Term | None] | None = None
    jvp: Callable[..., Term | None] | None = None
    linear: bool = False
    cost: int = 1  # roughly, in additions per element
    noun: str = ""  # names an anonymous result in readable source

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def emit(self, builder: Builder, *operands: Operand, **attrs: Any) -> Any:
        """Append a node, and return its result if it has one."""
        result_type = self.infer(*map(type_of, operands), **attrs)
        results = [] if result_type is None else [Var(result_type)]
        builder.add(self, operands, attrs, results)
        return results[0] if results else None

    def __call__(self, *arguments: Term | complex, **attrs: Any) -> Term:
        """Emit from a rule. A number takes the dtype of the last term."""
        terms = [argument for argument in arguments if isinstance(argument, Term)]
        builder, dtype = terms[-1].builder, terms[-1].dtype
        operands = [a.operand if isinstance(a, Term) else Const(a, dtype) for a in arguments]
        return Term(builder, self.emit(builder, *operands, **attrs))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Routine(Primitive):
    """A primitive that native code runs by calling the support library.

    `python` is NumPy text over the operands a, b, ... and the attributes. The native call is
    `native(ctx, *operands, result, *extents(*types, **attrs))`, on C-contiguous arrays. It returns
    zero, a negative number if memory ran out, or a positive one to raise `failure`.
    """

    python: str
    native: str
    extents: Callable[..., Shape]
    failure: tuple[type[Exception], str] | None = None

    @property
    def raises(self) -> tuple[type[Exception], ...]:
        """What `evaluate` signals its `failure` with."""
        return self.failure[:1] if self.failure else ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.failure:
            object.__setattr__(self, "effects", self.effects | Effect.MAY_FAIL)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HostRoutine(Routine):
    """A routine that every back end runs by having Python `evaluate` it, on arrays in place.

    It is for SciPy's kernels. An exception of the class of its `failure` is reported as that.
    """


def role_of(op: Op) -> Role | None:
    return op.role if isinstance(op, Primitive) else None


def is_view(operand: Any) -> bool:
    node = getattr(operand, "node", None)
    return node is not None and role_of(node.op) is Role.VIEW


def root_of(operand: Any) -> Any:
    """What a chain of views starts from."""
    return root_of(operand.node.operands[0]) if is_view(operand) else operand


def _operator(name: str, reflected: bool = False) -> Callable[[Term, Any], Any]:
    def method(self: Term, other: Any) -> Term:
        return PRIMITIVES[name](*((other, self) if reflected else (self, other)))

    return method


class Term:
    """An operand with operators, so that a derivative rule reads as a formula."""

    __slots__ = ("builder", "operand")

    def __init__(self, builder: Builder, operand: Operand) -> None:
        self.builder = builder
        self.operand = operand

    @property
    def dtype(self) -> DType:
        return type_of(self.operand).dtype

    @property
    def shape(self) -> Shape:
        return type_of(self.operand).shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __matmul__ = _operator("power"), _operator("matmul")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __and__ = _operator("bitwise_and")
    equals = _operator("equal")

    def __neg__(self) -> Term:
        return PRIMITIVES["negative"](self)

    def constant(self, value: complex | Size) -> Term:
        """A scalar of this term's dtype."""
        if isinstance(value, Size):
            return Term(self.builder, as_operand(value)).astype(self.dtype)
        return Term(self.builder, Const(value, self.dtype))

    def named(self, name: str) -> Term:
        """For readable source."""
        if isinstance(self.operand, Var) and not self.operand.name:
            self.operand.name = name
        return self

    def astype(self, dtype: DType) -> Term:
        if self.is_complex and dtype == real_dtype(self.dtype):
            return PRIMITIVES["real"](self)
        return self if dtype == self.dtype else PRIMITIVES["cast"](self, dtype=dtype)

    def reshape(self, shape: Shape) -> Term:
        return self if shape == self.shape else PRIMITIVES["reshape"](self, shape=shape)

    def broadcast_to(self, shape: Shape) -> Term:
        return self if shape == self.shape else PRIMITIVES["broadcast"](self, shape=shape)

    def sum(self, axes: Sequence[int], keepdims: bool = False) -> Term:
        if not axes:
            return self
        wide = self.astype(accumulator_dtype(self.dtype))
        return PRIMITIVES["sum"](wide, axes=tuple(axes), keepdims=keepdims).astype(self.dtype)

    def sum_to(self, shape: Shape) -> Term:
        """Undo the broadcasting of an operand of `shape`."""
        extra = self.rank - len(shape)
        stretched = [k for k, extent in enumerate(shape, extra) if extent == 1 != self.shape[k]]
        total = self.sum([*range(extra), *stretched], keepdims=bool(stretched))
        total = total.reshape(total.shape[total.rank - len(shape) :])
        if total.shape == shape:
            return total
        return PRIMITIVES["unbroadcast"](total, shape=shape)


class MaskedTerm(Term):
    """A cotangent whose zeros may mean "not selected": they win over inf and NaN."""

    __slots__ = ()

    def __mul__(self, other: Any) -> Term:
        return type(self)(self.builder, PRIMITIVES["times"](self, other).operand)

    def __truediv__(self, other: Any) -> Term:
        return MaskedTerm(self.builder, PRIMITIVES["over"](self, other).operand)

    __rmul__ = __mul__

    def __neg__(self) -> Term:
        return type(self)(self.builder, super().__neg__().operand)


def zeros(builder: Builder, like: Type) -> Operand:
    """A value of zeros with the dtype and shape of `like`."""
    zero = Const(False if like.dtype == BOOL else 0, like.dtype)
    return Term(builder, zero).broadcast_to(like.shape).operand
