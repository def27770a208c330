"""The steps of the kernel IR: all that a program does between its loop nests.

A *block* is a counted allocation of the pool. A *carrier* is a variable that takes a scalar or a
block across the border of a branch or a loop, and is assigned on each side of it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ad_compiler.codegen.kernels.nests import (
    Address,
    Buffer,
    Item,
    Scalar,
    Step,
    attribute,
    block,
    result,
    step_class,
    steps,
)
from ad_compiler.codegen.kernels.records import Record
from ad_compiler.ir import sizes
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import Operand, Var
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import Type
from ad_compiler.primitives.core import Routine
from ad_compiler.primitives.memory import Literal


class Message(NamedTuple):
    """`template.format(*values)`, for values of `types`. Without an `error` it is printed.

    `call_sites` lead from the function that `origin` is in out to the program.
    """

    error: type[BaseException] | None
    template: str
    types: Sequence[Type]
    origin: Origin | None
    call_sites: tuple[Origin | None, ...] = ()
    pairs: Sequence[bool] = ()  # which values stand for complex ones

    def full_origin(self) -> Origin | None:
        origin = self.origin
        for site in self.call_sites:
            origin = origin.called_from(site) if origin else site
        return origin


class Output(NamedTuple):
    """Unless the shape `is_known` on entry, the program gives an address and the extents."""

    type: Type
    is_known: bool


@dataclass(eq=False)
class Kernels:
    """A program, or a function that it calls. It is given `inputs`, then `outputs` to fill."""

    name: str
    items: list[Item]
    inputs: dict[Var, Var | Buffer]
    outputs: dict[Buffer, Output]
    strides: dict[Var, Sequence[Var]] = field(default_factory=dict)  # of inputs that may have gaps

    @functools.cached_property
    def literals(self) -> dict[Buffer, Literal]:
        """The constant arrays that it is given too, with those for the functions that it calls."""
        found = {}
        for step in steps(self.items):
            if isinstance(step, Constant):
                found[step.target] = step.literal
            elif isinstance(step, Call):
                found |= step.function.literals
        return found


@step_class
class Assign(Step):
    """To or from a carrier, so it keeps its place."""

    target: Var = result()
    value: Scalar


@step_class
class Let(Assign):
    """The only definition of a scalar, which the scheduler may move."""


@step_class
class Declare(Step):
    """Allocates a temporary here, outside the loop or branch that fills it."""

    target: Buffer = result()


@step_class
class Constant(Declare):
    literal: Literal = attribute()


@step_class
class Take(Step):
    """Moves a pointer out of its carrier."""

    target: Buffer = result()
    source: Buffer


@step_class
class Share(Take):
    """Puts a new counted reference to a block into a carrier."""


@step_class
class Point(Step):
    target: Buffer = result()
    source: Address


@step_class
class Borrow(Step):
    """A sequence that the caller owns, from its address."""

    target: Buffer = result()
    source: Var


@step_class
class NewSequence(Step):
    target: Buffer = result()
    expected: Operand


@step_class
class NewFrame(NewSequence):
    """For one small record that owns nothing, and is not used once its function has returned."""

    layout: Record = attribute()


@step_class
class Length(Step):
    target: Var = result()
    sequence: Buffer


@step_class
class Append(Step):
    """`target` is the new record."""

    target: Buffer = result()
    sequence: Buffer
    layout: Record = attribute()


@step_class
class Lookup(Step):
    """`target` is the record at `index`."""

    target: Buffer = result()
    sequence: Buffer
    index: Operand
    layout: Record = attribute()


@step_class
class Field(Step):
    """A tiny array that lies `at` so many bytes into a record."""

    target: Buffer = result()
    record: Buffer
    at: int


@step_class
class StoreBlock(Step):
    record: Buffer
    source: Buffer
    at: int


@step_class
class LoadBlock(Step):
    target: Buffer = result()
    record: Buffer
    at: int


@step_class
class StoreView(Step):
    record: Buffer
    first: Address
    strides: Shape
    at: int


@step_class
class LoadView(Step):
    target: Buffer = result()
    strides: Sequence[Var] = result()
    record: Buffer
    at: int


@step_class
class Report(Step):
    """Hands the caller a block whose shape it could not know."""

    is_barrier = True
    report: Buffer
    source: Buffer
    shape: Shape


class Matrix(NamedTuple):
    first: Address
    row_stride: Extent
    column_stride: Extent


class BatchAxis(NamedTuple):
    length: Extent
    a_stride: Extent
    b_stride: Extent
    c_stride: Extent


@step_class
class Product(Step):
    """Of matrices `a`, `b` and `c`, whose `extents` are BLAS's m, n and k."""

    batch: Sequence[BatchAxis]
    extents: Shape
    matrices: Sequence[Matrix]


@step_class
class Gemm(Product):
    """`c = a @ b`, or `c += a @ b`."""

    accumulates: bool


@step_class
class MaskGemm(Product):
    """Recomputes the elements of `c` that are not finite, so that zeros of `a` win over them."""


@step_class
class Nonzero(Step):
    mask: Address
    count: Extent
    found: Address


@step_class
class RoutineCall(Step):
    op: Routine = attribute()
    operands: Sequence[Address]
    outputs: Sequence[Address]
    extents: Shape
    types: Sequence[Type] = attribute()  # of the operands, and then the results
    attrs: dict[str, Any] = attribute()

    @property
    def effects(self) -> Effect:
        return self.op.effects

    @property
    def message(self) -> Message:
        """Of its failure."""
        error, template = self.op.failure or (None, "")
        return Message(error, template, (), self.origin)


@step_class
class Check(Step):
    """`shown` has the values of the message: scalars, and an address and a shape for each array."""

    is_barrier = True
    flag: Operand
    shown: Sequence[Any]
    message: Message = attribute()

    @property
    def effects(self) -> Effect:
        return Effect.MAY_FAIL


@step_class
class Display(Step):
    is_barrier = True
    shown: Sequence[Any]
    message: Message = attribute()

    @property
    def effects(self) -> Effect:
        return Effect.ORDERED


@step_class
class If(Step):
    is_barrier = True
    flag: Operand
    then: list[Item] = block()
    otherwise: list[Item] = block()


@step_class
class Loop(Step):
    """Over `range(start, stop, step)`, while the carrier `flag` holds. A `while` has no stop."""

    is_barrier = True
    index: Var = result()
    start: Extent
    stop: Any
    step: int
    flag: Var | None
    is_reversed: bool
    carries: bool
    body: list[Item] = block()

    @property
    def trips(self) -> Any:
        return None if self.stop is None else sizes.trip_count(self.start, self.stop, self.step)

    @property
    def visited_range(self) -> tuple[Extent, Any, int]:
        """The start, stop and step of the indices, in the order in which they are taken."""
        if not self.is_reversed:
            return self.start, self.stop, self.step
        return self.start + (self.trips - 1) * self.step, self.start - self.step, -self.step


@step_class
class ParallelLoop(Loop):
    """Its iterations may run in any order and at once, but for their additions to `summed`."""

    summed: Sequence[Buffer]
    is_batched: bool  # each iteration stands for a batch of the user's


@step_class
class Wavefront(Loop):
    """Its body ends in a loop, which each iteration may run `lag` steps behind the one before."""

    lag: int


@step_class
class Call(Step):
    """`operands` stand for the inputs of the function. The caller allocates its `outputs`,
    and hands on the constant arrays that it reads."""

    is_barrier = True
    function: Kernels = attribute()
    operands: Sequence[Operand | Address]
    outputs: Sequence[Buffer]
    literals: Sequence[Buffer]

    @property
    def effects(self) -> Effect:
        return effects_of(self.function.items)


@step_class
class Recursion(Step):
    """Defines a recursive function. Its two `frames` are sequences for one record each.

    It reads its arguments from the first, and appends its results to the second.
    """

    is_barrier = True
    frames: Sequence[Buffer] = result()
    label: Any = attribute()
    body: list[Item] = block()


@step_class
class Recur(Step):
    is_barrier = True
    label: Any = attribute()
    frames: Sequence[Buffer]


def effects_of(items: Sequence[Item]) -> Effect:
    """Of the steps at any depth."""
    found = Effect.NONE
    for step in steps(items):
        found |= step.effects
    return found
