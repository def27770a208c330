"""An array that a pass allocates before a loop, with a row for a value of each iteration."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import Operand, Var
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.ir.types import Type
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Term
from ad_compiler.primitives.views import At, whole


def extents_of(variables: Iterable[Any]) -> set[Extent]:
    """These cannot be negative, since arrays have them."""
    return {extent for var in variables if isinstance(var, Var) for extent in var.type.shape}


def row_of(builder: Builder, array: Operand, position: Extent, shape: Shape) -> Var:
    return views.index.emit(builder, array, items=(At(position), *whole(shape)))


class Row(NamedTuple):
    array: Var
    position: Operand


class Stack:
    """Only the extents in `valid` are trusted: a check in the loop may yet refuse any other."""

    def __init__(
        self, builder: Builder, count: Extent, row: Type, valid: Collection[Extent], name: str = ""
    ) -> None:
        self.builder, self.row_shape = builder, row.shape
        room = (extent if extent in valid else sizes.maximum(extent, 0) for extent in row.shape)
        self.array: Var = memory.empty.emit(builder, type=Type(row.dtype, (count, *room)))
        self.array.name = name

    def row(self, position: Extent, array: Operand | None = None) -> Var:
        """A view of the array, or of its content."""
        return row_of(self.builder, array or self.array, position, self.row_shape)

    def put(self, position: Extent, value: Operand) -> None:
        memory.write.emit(self.builder, self.row(position), value)

    def content(self) -> Var:
        return memory.read.emit(self.builder, self.array)

    def rows(self, count: Extent, content: Var) -> Term:
        return views.index(Term(self.builder, content), items=(*whole((count, *self.row_shape)),))
