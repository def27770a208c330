"""Lists whose length is known only at run time. They live in the IR's sequences."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ad_compiler.frontend.heap import CONTENTS
from ad_compiler.frontend.merging import Leaf, Merger, Same, Template, collector, join, opened
from ad_compiler.frontend.values import UNUSED, Grown, grown
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Block, Const, Var, as_operand
from ad_compiler.ir.types import INDEX, INT64, Type
from ad_compiler.library import indexing
from ad_compiler.library.array import Kind
from ad_compiler.library.conversion import full, with_extents
from ad_compiler.library.staging import NeedsConstant, Staged, extent_of, integer, require
from ad_compiler.primitives import memory

if TYPE_CHECKING:
    from ad_compiler.frontend.machine import Machine


class ElementMismatch(NeedsConstant):
    """An item does not fit the records of its list. `element` would cover it."""

    sequence: Staged
    element: Template


class Element:
    """The template of a list's items, boxed so that merging does not look inside."""

    def __init__(self, template: Template, horizon: int) -> None:
        self.template = template
        self.horizon = horizon


def extent(contents: tuple[Any, ...]) -> int | None:
    return None if contents and type(contents[0]) is Grown else len(contents)


def element_template(versions: Sequence[tuple[Any, ...]], merger: Merger) -> Template:
    """What covers every item of several versions of a list."""
    templates = (
        item.element.template if type(item) is Grown else merger.describe(item)
        for item in itertools.chain(*versions)
    )
    nothing: Template = Same(UNUSED)
    return _outliving(functools.reduce(join, templates, nothing), merger.horizon)


def _outliving(template: Template, horizon: int) -> Template:
    """Open what is constant so far, and forget the extents that only an inner region knows."""
    template = opened(template)
    if isinstance(template, Leaf):
        known = (all(s.serial < horizon for s in sizes.symbols(n)) for n in template.shape)
        shape = tuple(n if old else None for n, old in zip(template.shape, known, strict=True))
        return Leaf(template.dtype, template.kind, shape, template.storage, template.is_parameter)
    for name in ("children", "options"):
        if hasattr(template, name):
            parts = tuple(_outliving(part, horizon) for part in getattr(template, name))
            return dataclasses.replace(template, **{name: parts})  # type: ignore[arg-type]
    return template


def sequence_of(machine: Machine, items: Sequence[Any], element: Template) -> Grown:
    sequence = Staged(memory.sequence.emit(machine.builder, Const(0, INT64)), Kind.PYTHON)
    sequence.operand.name = "items"  # type: ignore[union-attr]
    state = Grown(sequence, 0, Element(element, sizes.now()))
    for item in items:
        state = appended(machine, state, item)
    return state


def make_growing(machine: Machine, items: list[Any], element: Template) -> None:
    machine.heap.set(items, CONTENTS, (sequence_of(machine, items, element),))


def _merger(machine: Machine, state: Grown) -> Merger:
    return Merger(machine.heap, machine.attributes, state.element.horizon)


def _layout(machine: Machine, state: Grown) -> tuple[Type, ...]:
    fields: list[Var] = []
    _merger(machine, state).build(state.element.template, collector(fields))
    return memory.layout_of([field.type for field in fields])


def appended(machine: Machine, state: Grown, item: Any) -> Grown:
    merger, template = _merger(machine, state), state.element.template
    if (wider := join(template, merger.describe(item))) != template:
        error = ElementMismatch(
            "this list grows at run time, and the new item differs in type from the others",
            "Append items of one dtype and one number of dimensions.",
        )
        error.sequence, error.element = state.sequence, _outliving(wider, merger.horizon)
        raise error
    fields, layout = merger.flatten(template, item), _layout(machine, state)
    memory.append.emit(machine.builder, state.sequence.operand, *fields, layout=layout)
    return state._replace(length=integer(extent_of(state.length) + 1))


def item_at(machine: Machine, state: Grown, index: Any) -> Any:
    index, length, known = extent_of(index), extent_of(state.length), machine.facts
    position = index if known.nonnegative(index) else sizes.wrap(index, length)
    low = known.nonnegative(index) or integer(index + length) >= 0
    high = known.nonnegative(length - 1 - index) or integer(index) < integer(length)
    require(low & high, IndexError, "list index out of range")
    operands, layout = (state.sequence.operand, as_operand(position)), _layout(machine, state)
    fields = itertools.count()

    def make(type: Type, name: str) -> Var:
        attrs = {"field": next(fields), "layout": layout, "type": type}
        return memory.get.emit(machine.builder, *operands, **attrs)

    return _merger(machine, state).build(state.element.template, make)


def stacked(machine: Machine, items: list[Any], as_array: Any) -> Staged:
    """The items of a growing list as the rows of a new array. `as_array` converts one item."""
    state = grown(items)
    assert state is not None
    length = machine.facts.maximum(extent_of(state.length), 0)
    if _has_one_shape(state.element.template):
        with machine.builder.inside(Block()):
            first = as_array(item_at(machine, state._replace(length=1), 0))
    else:
        first = as_array(item_at(machine, state, 0))
    kind = max(first.kind, Kind.NDARRAY)
    result = full((integer(length), *first.shape), 0, first.dtype, kind)
    index = Var(INDEX, "row")
    machine.facts.bounds[index] = (0, length - 1)
    machine.depth += 1
    try:
        with machine.builder.inside(Block([index])) as body:
            position = Staged(index, Kind.PYTHON)
            row = as_array(item_at(machine, state._replace(length=integer(length)), position))
            message = "the items of this list have different shapes, {} and {}"
            indexing.setitem(result, position, with_extents(row, first.extents, message))
    finally:
        machine.depth -= 1
    machine.builder.loop(body, [], stop=length)
    return result


def _has_one_shape(template: Template) -> bool:
    if isinstance(template, Leaf):
        return None not in template.shape
    return all(map(_has_one_shape, getattr(template, "children", ())))
