"""How the items of a run-time list are stored. Each is a record: the operands of its template.

A list that is only appended to is one of the IR's sequences. An indexed list, whose items can be
replaced and removed, has an array for each field if all are numbers. Otherwise its records go
to a sequence, and one array says where each item is. No function here checks a position.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from ad_compiler.frontend.state.abstract_values import (
    NOTHING,
    Leaf,
    Template,
    cases_in,
    column_dtypes,
    is_number,
)
from ad_compiler.frontend.state.values import Grown
from ad_compiler.ir.nodes import Block, Const, Operand, Var, as_extent, as_operand, type_of
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INDEX, INT64, Storage, Type
from ad_compiler.library import shapes
from ad_compiler.library.conversion import asarray, astype, copy, full
from ad_compiler.primitives import memory, views
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, apply, current, extent_of, facts, integer, named


class Merger(Protocol):
    """What records need of `merging.Merger`, which in turn stores its lists as records."""

    def flatten(self, template: Template, value: Any) -> list[Any]: ...

    def layout(self, template: Template) -> tuple[Type, ...]: ...

    def build(self, template: Template, make: Any, *, entangle: bool) -> Any: ...


def columns(state: Grown) -> tuple[Staged, ...]:
    return tuple(part for part in state.storage if type_of(part.operand).is_value)


def _sequence(state: Grown) -> Operand | None:
    last = state.storage[-1].operand
    return last if type_of(last).storage is Storage.SEQUENCE else None


def length_of(state: Grown) -> Extent:
    return facts().maximum(extent_of(state.length), 0)


def _part(column: Staged, item: views.At | views.Span) -> Staged:
    return shapes.view(views.index, column, items=(item,))


def allocated(element: Template, is_indexed: bool, length: Any, capacity: Extent) -> Grown:
    """A list whose items must all be written, in order."""
    dtypes = column_dtypes(element) if is_indexed else []
    storage = [full(integer(capacity), 0, dtype) for dtype in dtypes or [INT64] * is_indexed]
    if not dtypes:
        storage.append(
            Staged(memory.sequence.emit(current().builder, Const(0, INT64)), Kind.PYTHON)
        )
    return Grown(element, is_indexed, length, tuple(named(part, "items") for part in storage))


def enlarged(state: Grown) -> tuple[Staged, ...]:
    """Storage with the same items and room for as many again."""
    length, old = length_of(state), columns(state)
    new = [named(full(integer(2 * length + 4), 0, column.dtype), "items") for column in old]
    for pair in zip(new, old, strict=True):
        apply(memory.write, *(_part(column, views.Span(0, length)) for column in pair))
    return (*new, *state.storage[len(old) :])


def without_first(state: Grown) -> Grown:
    """For an indexed list. An array that is never written would be copied at a loop's border."""
    for column in columns(state):
        apply(memory.write, _part(column, views.At(0)), Staged(Const(0, column.dtype), Kind.SCALAR))
    rest = [_part(column, views.Span(1, column.extents[0] - 1)) for column in columns(state)]
    length = integer(extent_of(state.length) - 1)
    return state._replace(length=length, storage=(*rest, *state.storage[len(rest) :]))


def write(merger: Merger, state: Grown, position: Extent, item: Any) -> None:
    fields, builder = merger.flatten(state.element, item), current().builder
    if not fields:
        return
    if (sequence := _sequence(state)) is not None:
        memory.append.emit(builder, sequence, *fields, layout=merger.layout(state.element))
        if not state.is_indexed:
            return
        fields = [as_operand(as_extent(memory.length.emit(builder, sequence)) - 1)]
    for column, field in zip(columns(state), fields, strict=True):
        apply(memory.write, _part(column, views.At(position)), Staged(field, Kind.SCALAR))


def read(merger: Merger, state: Grown, position: Extent) -> Any:
    cells = [copy(_part(column, views.At(position))).operand for column in columns(state)]
    sequence, fields = _sequence(state), itertools.count()
    layout = () if sequence is None else merger.layout(state.element)

    def make(type: Type, name: str) -> Var:
        if sequence is None:
            return cells[next(fields)]
        place = cells[0] if cells else as_operand(position)
        attrs = {"field": next(fields), "layout": layout, "type": type}
        return memory.get.emit(current().builder, sequence, place, **attrs)

    return merger.build(state.element, make, entangle=False)


@contextlib.contextmanager
def each_position(length: Extent) -> Iterator[Extent]:
    """Emit the body of a loop that carries nothing."""
    stage, index = current(), Var(INDEX, "row")
    stage.facts.bounds[index] = (0, length - 1)
    stage.depth += 1
    try:
        with stage.builder.inside(Block([index])) as body:
            yield extent_of(Staged(index, Kind.PYTHON))
    finally:
        stage.depth -= 1
    stage.builder.loop(body, [], stop=length)


def stored(merger: Merger, items: Sequence[Any], element: Template, is_indexed: bool) -> Grown:
    """The items of any list in this layout. They are not copied if they already have it."""
    if items and type(state := items[0]) is Grown:
        return _converted(merger, state, element, is_indexed)
    if is_indexed and items and isinstance(element, Leaf) and is_number(element):
        rows = [merger.flatten(element, x) for x in items] if element.cases else []
        parts = [list(map(_number, fields)) for fields in zip(*rows, strict=True)] or [list(items)]
        pairs = zip(parts, column_dtypes(element), strict=True)
        storage = (named(astype(asarray(part), dtype), "items") for part, dtype in pairs)
        return Grown(element, True, len(items), tuple(storage))
    state = allocated(element, is_indexed, len(items), len(items))
    for position, item in enumerate(items):
        write(merger, state, position, item)
    return state


def _number(field: Operand) -> Any:
    return (
        field.type.dtype.type(field.value)
        if isinstance(field, Const)
        else Staged(field, Kind.SCALAR)
    )


def _converted(merger: Merger, state: Grown, element: Template, is_indexed: bool) -> Grown:
    if state.is_indexed == is_indexed and state.element == element:
        return state._replace(element=element)
    cases, own = cases_in(element), cases_in(state.element)
    if state.is_indexed and is_number(element) and len(own) == 1 < len(cases):
        (column,) = state.storage
        storage = [astype(column, dtype) for dtype in column_dtypes(element)]
        storage[1] = full(column.shape, own[0].code)
        return state._replace(element=element, storage=tuple(named(x, "items") for x in storage))
    length = length_of(state)
    capacity = state.storage[0].extents[0] if state.is_indexed else length
    result = allocated(element, is_indexed, state.length, capacity)
    if state.element != NOTHING:
        with each_position(length) as position:
            write(merger, result, position, read(merger, state, position))
    return result


def filled_part(state: Grown) -> Staged:
    """A view of the items of an indexed list of numbers."""
    return _part(state.storage[0], views.Span(0, length_of(state)))
