"""Primitives that create arrays, index them with arrays, or touch mutable memory.

Index arrays select along the leading axes, have one shape, are in bounds and may be negative.
The rules for references and sequences belong to the differentiator, which gives them shadows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import Node, Op
from ad_compiler.ir.types import INDEX, INT64, SEQUENCE, Type
from ad_compiler.primitives.core import Primitive, Role
from ad_compiler.primitives.elementwise import broadcast_shapes


class Literal:
    """A constant array as an attribute: equal to any other with the same content."""

    def __init__(self, array: Any) -> None:
        self.array = np.array(array, order="C")
        self.array.flags.writeable = False
        self.content = (self.array.dtype, self.array.shape, self.array.tobytes())

    def __hash__(self) -> int:
        return hash(self.content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.content == other.content


def selected(x: Type, indices: Sequence[Type]) -> Type:
    """The type of `x[*indices]`."""
    if not indices:
        return x.as_value()
    assert len({t.shape for t in indices}) == 1, "index arrays differ in shape"
    return Type(x.dtype, indices[0].shape + x.shape[len(indices) :])


def _infer_store(target: Type, value: Type, *indices: Type, **_: Any) -> None:
    place = selected(target, indices)
    assert place.dtype == value.dtype, "dtypes differ"
    assert broadcast_shapes(place.shape, value.shape) == place.shape, "the value is too large"


def _write(target: Any, value: Any, *indices: Any, **_: Any) -> None:
    target[indices or ...] = value


def _accumulate(target: Any, value: Any, *indices: Any, **_: Any) -> None:
    if indices:
        np.add.at(target, indices, value)
    else:
        target += value


constant = Primitive(
    "constant",
    infer=lambda literal: Type(literal.array.dtype, literal.array.shape),
    evaluate=lambda literal: literal.array,
    cost=0,
    noun="table",
)
arange = Primitive(
    "arange",
    infer=lambda length: Type(INT64, (length,)),
    evaluate=lambda length: np.arange(length),
    cost=0,
    noun="positions",
)
# Uninitialised memory, for code that reads only what it has written.
empty = Primitive("empty", infer=lambda type: type.as_reference(), role=Role.ALLOCATE, noun="work")

gather = Primitive(
    "gather",
    infer=lambda x, *indices: selected(x, indices),
    evaluate=lambda x, *indices: x[indices],
    linear=True,
    cost=2,
    noun="picked",
)
# The positions of the `length` true elements of a vector.
nonzero = Primitive(
    "nonzero",
    infer=lambda mask, length: Type(INT64, (length,)),
    evaluate=lambda mask, length: np.flatnonzero(mask),
    cost=4,
    noun="positions",
)

# Only the frontend emits `copy`: an array that shares memory with no other. NumPy would order its
# axes in memory as those of the second operand, if there is one.
copy = Primitive(
    "copy",
    infer=lambda x, like=None: x.as_value(),
    evaluate=lambda x, like=None: np.array(x, order="C"),
    linear=True,
)
new = Primitive("new", infer=lambda x: x.as_reference(), role=Role.ALLOCATE, noun="array")
read = Primitive(
    "read", infer=lambda x, *indices: selected(x, indices), role=Role.LOAD, noun="value"
)
# Of repeated indices the last wins. `distinct=True` promises that there are none.
write = Primitive("write", infer=_infer_store, evaluate=_write, role=Role.STORE)
# In readable source, `wide=True` lets a long float32 scatter be summed in float64.
accumulate = Primitive("accumulate", infer=_infer_store, evaluate=_accumulate, role=Role.STORE)

# Sequences serve as tapes and as users' lists. Every record of one sequence has the same layout.
sequence = Primitive("sequence", infer=lambda expected: SEQUENCE, role=Role.ALLOCATE, noun="tape")
append = Primitive("append", infer=lambda *_, layout: None, role=Role.STORE)
length = Primitive("length", infer=lambda _: INDEX, role=Role.LOAD, noun="count")
# One field of a record. `layout` is the record's `layout_of`.
get = Primitive(
    "get", infer=lambda _, position, field, layout, type: type, role=Role.LOAD, noun="saved"
)
# What a forward function has saved, as a sequence of one record. One that outlives the program's
# call names the `adjoint` that takes it.
bundle = Primitive("bundle", infer=lambda *_, adjoint: SEQUENCE, role=Role.ALLOCATE, noun="saved")
# Gives all that a bundle holds. Its node declares their types.
unbundle = Op("unbundle")


def layout_of(fields: Sequence[Type]) -> tuple[Type, ...]:
    """What decides how a record is stored: extents matter only if they make a field tiny."""
    return tuple(t if t.is_tiny else t.with_shape((TOO_LARGE,) * t.rank) for t in fields)


TOO_LARGE = 1 << 20


class Checked(NamedTuple):
    """Arithmetic on Python's numbers that a check guards."""

    primitive: str
    spelling: str  # of its operands `a` and `b`, in Python that raises by itself
    constants: tuple[Any, ...]  # its last operands, with None for each variable


# check(condition, *details) raises `error(message.format(*details))` unless the condition holds.
# An `implicit` check is one that NumPy or Python makes unasked, so readable source omits it.
# A check of one position along an axis gives both as its `index`. A check of arithmetic on Python's
# numbers says what it is `of`.
check = Primitive(
    "check",
    infer=lambda *_, error, message, implicit, index=None, of=None: None,
    role=Role.EFFECT,
    effects=Effect.MAY_FAIL,
)
# display(*values) prints `template.format(*values)`. `pairs` is as for `complexes.as_complex`.
display = Primitive(
    "display", infer=lambda *_, template, pairs=(): None, role=Role.EFFECT, effects=Effect.ORDERED
)
# Native code hands over so many words at a time.
MOST_WORDS = 60
# With this template it prints nothing, and hands the values to the launcher.
REPORT = "{!report}"


def words_of(value: Type) -> int:
    """A number, or an address and the extents. A complex value is an array of pairs."""
    return 1 + value.rank + value.is_complex


def is_report(node: Node) -> bool:
    return node.op is display and node.attrs["template"] == REPORT
