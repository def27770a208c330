"""Reading and changing lists at positions, and with lengths, that may be known only at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state import records
from ad_compiler.frontend.state.abstract_values import (
    NOTHING,
    Group,
    Leaf,
    Listing,
    Same,
    Template,
    cases_in,
    column_dtypes,
    covering,
    is_number,
    is_uniform,
    walk,
)
from ad_compiler.frontend.state.assumptions import Reconsider, reconsider_with
from ad_compiler.frontend.state.heap import CONTENTS
from ad_compiler.frontend.state.limits import MOST_UNPACKED, SHORT
from ad_compiler.frontend.state.values import NUMBERS, Choice, Grown, grown
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Block, Node
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent
from ad_compiler.library import indexing
from ad_compiler.library.conversion import copy, full, with_extents
from ad_compiler.library.promotion import dtype_of
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, extent_of, integer, named, require

# A run-time position among this many items or fewer is a chain of branches.
_LONGEST_CHAIN = 4
_MOST_NAMES = 64  # what follows a choice among strings is evaluated for each of them


def length(items: Sequence[Any]) -> Any:
    state = grown(items)
    return len(items) if state is None else state.length


def element_of(machine: Machine, items: Sequence[Any], *more: Any) -> Template:
    """A template that covers each of `items` and `more`."""
    describe, state = machine.merger().describe, grown(items)
    own = [state.element] if state else map(describe, {id(x): x for x in items}.values())
    return covering([*own, *map(describe, more)])


def is_table(machine: Machine, items: Sequence[Any]) -> bool:
    """Whether a list or a tuple is better looped over at run time than unrolled."""
    if len(items) <= SHORT or machine.heap.sites_of(items) & machine.assumed.fixed_lists:
        return False
    if not is_uniform(element_of(machine, items[:SHORT])):  # joining many unlike items is slow
        return False
    element = element_of(machine, items)
    holds_arrays = any(isinstance(part, Leaf) and not is_number(part) for part in walk(element))
    return is_uniform(element) and (not holds_arrays or len(items) > 4 * SHORT)


def follows_loop(machine: Machine, index: Any) -> bool:
    """Whether unrolling would make `index` a constant that differs in every iteration."""
    atoms = [atom for monomial, _ in sizes.terms_of(extent_of(index)) for atom in monomial]
    return all(atom in machine.unrollable or atom in machine.facts.examples for atom in atoms)


def _is_unrolled(machine: Machine, items: Sequence[Any], index: Any) -> bool:
    """Not if the index may pass the end: then the loop is probably making the list grow."""
    return follows_loop(machine, index) and machine.facts.nonnegative(
        len(items) - 1 - extent_of(index)
    )


def checked_position(machine: Machine, index: Any, count: Any, message: str) -> Extent:
    index, count, known = extent_of(index), extent_of(count), machine.facts
    low = known.nonnegative(index) or integer(index) >= integer(-count)
    high = known.nonnegative(count - 1 - index) or integer(index) < integer(count)
    require(low & high, IndexError, message, implicit=False)
    return index if known.nonnegative(index) else sizes.wrap(index, count)


def _mark_items(machine: Machine, items: Sequence[Any], element: Template) -> None:
    merger, sites = machine.merger(), machine.heap.sites_of(items)
    if not grown(items) and any(getattr(part, "members", ()) for part in walk(element)):
        merger.allow_records([items])
        for item in items:
            machine.mark_copies(merger, element, item, sites)


def _laid_out(machine: Machine, items: Sequence[Any], element: Template, indexed: bool) -> Grown:
    _mark_items(machine, items, element)
    return records.stored(machine.merger(), items, element, indexed)


def item_at(machine: Machine, items: Sequence[Any], index: Any) -> Any:
    """`items[index]` for a list, a tuple or a string."""
    state = grown(items)
    if state is None and not isinstance(index, Staged):
        return items[index]
    state = state or _table(machine, items, index)
    if state is None and _is_unrolled(machine, items, index):
        return items[index.__index__()]
    position = checked_position(machine, index, length(items), "list index out of range")
    if not items or (state and state.element == NOTHING):
        machine.fail(IndexError, "list index out of range")
    may_unroll = machine.kept_short_loop and not machine.assumed.unroll_short_loops
    if may_unroll and len(items) > _MOST_NAMES and all(type(x) is str for x in items):
        machine.assumed.unroll_short_loops = True  # the position may then be a constant
        raise Reconsider
    if state is None:
        return machine.dispatch(lambda item: item, Choice(integer(position), tuple(items)))
    return records.read(machine.merger(), state, position)


class _Table(NamedTuple):
    """A constant list as records, which serve for as long as the node that ends them stays."""

    parts: list[Any]
    state: Grown
    block: Block
    end: int
    last: Node

    @property
    def is_intact(self) -> bool:
        return self.end < len(self.block.nodes) and self.block.nodes[self.end] is self.last


def _constant_parts(items: Sequence[Any]) -> list[Any] | None:
    """The rows and the numbers of a list of constants, with the length of each row."""
    parts: list[Any] = [items]
    for part in parts:
        if type(part) in (list, tuple) and len(parts) <= MOST_UNPACKED:
            parts += (*part, None)
        elif part is not None and not isinstance(part, NUMBERS):
            return None
    return parts


def _table(machine: Machine, items: Sequence[Any], index: Staged) -> Grown | None:
    """The items as records, if they should be read so. Those of constants are made only once."""
    parts = _constant_parts(items)
    is_short = len(items) <= SHORT and _is_unrolled(machine, items, index)
    if parts and not is_short and (known := machine.tables.get(id(items))):
        is_same = len(parts) == len(known.parts) and all(map(operator.is_, parts, known.parts))
        with machine.hoisted(items):
            block = machine.builder.block
            if is_same and block is known.block and known.is_intact:
                _mark_items(machine, items, known.state.element)
                return known.state
    if (element := _table_element(machine, items, index)) is None:
        return None
    with machine.hoisted(items):
        state = _laid_out(machine, items, element, bool(column_dtypes(element)))
        if parts and (nodes := (block := machine.builder.block).nodes):
            machine.tables[id(items)] = _Table(parts, state, block, len(nodes) - 1, nodes[-1])
    return state


def _table_element(machine: Machine, items: Sequence[Any], index: Staged) -> Template | None:
    """The template of the items, if they should be copied to records to be read at `index`."""
    element = element_of(machine, items)
    if is_number(element) and len({dtype_of(item).kind for item in items}) == 1:
        return element
    longest = SHORT if _is_unrolled(machine, items, index) else _LONGEST_CHAIN
    is_fixed = machine.heap.sites_of(items) & machine.assumed.fixed_lists
    return element if len(items) > longest and is_uniform(element) and not is_fixed else None


def _write(machine: Machine, items: list[Any], state: Grown, position: Extent, item: Any) -> None:
    merger = machine.merger()
    machine.mark_copies(merger, state.element, item, machine.heap.sites_of(items))
    records.write(merger, state, position, item)


def replace_item(machine: Machine, items: list[Any], index: Any, item: Any) -> None:
    state, is_shared = grown(items), machine.heap.is_copied(items) or bool(machine.twins(items))
    if state is None and not isinstance(index, Staged) and not is_shared:
        (changed := list(items))[index] = item
        return machine.change(items, CONTENTS, changed)
    element = element_of(machine, items, item)
    writes_through = is_shared and _share_storage(machine, items, element)
    # Records of several ranks would leave the type of each item unknown, even once all agree.
    ranks = {len(x.shape) for x in getattr(element, "options", ()) if isinstance(x, Leaf)}
    is_short = len(items) <= (4 * SHORT if len(ranks) > 1 else SHORT) and not is_number(element)
    is_fixed = machine.heap.sites_of(items) & machine.assumed.fixed_lists and not is_number(element)
    if state is None and (
        not isinstance(index, Staged) or ((is_short or is_fixed) and follows_loop(machine, index))
    ):
        (changed := list(items))[index] = item
        return machine.change(items, CONTENTS, changed)
    position = checked_position(machine, index, length(items), "list assignment index out of range")
    fits = state is not None and state.is_indexed and state.element == element
    state = _laid_out(machine, items, element, indexed=True)
    if not fits or (is_shared and not writes_through):
        machine.change(items, CONTENTS, (state,))
    _write(machine, items, state, position, item)


def _share_storage(machine: Machine, items: list[Any], element: Template) -> bool:
    """Have all the lists that this one may be start in arrays, which their copies then share."""
    makers = {machine.makers.get(identity) for identity in machine.heap.originals(items)}
    if None in makers or not column_dtypes(element):
        return False
    if any(isinstance(part, Group) and part.members for part in walk(element)):
        return False
    assumed = machine.assumed.indexed_lists
    element = covering([element, *(assumed.get(maker, NOTHING) for maker in makers)])
    if any(assumed.get(maker) != element for maker in makers):
        assumed.update(dict.fromkeys(makers, element))
        raise Reconsider
    machine.shared_writes[id(items)] = items, element
    return True


def confirm_shared_writes(machine: Machine) -> None:
    """At the end: a list may have been merged with more lists since it was written."""
    for items, element in list(machine.shared_writes.values()):
        if not _share_storage(machine, items, element):
            reconsider_with(machine.assumed.distinct, machine.heap.sites_of(items))
            raise CompileError(
                "a list is changed, but which other names refer to it is known only at run time",
                "Use an array.",
            )


def made_by(machine: Machine, items: list[Any], maker: Any) -> None:
    """Note the expression that has just made a list, and index the list if it must be."""
    machine.makers[id(items)] = maker
    if (element := machine.assumed.indexed_lists.get(maker)) is not None:
        element = covering([element, element_of(machine, items)])
        machine.heap.set(items, CONTENTS, (_laid_out(machine, items, element, indexed=True),))


def append(machine: Machine, items: list[Any], item: Any) -> None:
    if (state := grown(items)) is None:
        return machine.change(items, CONTENTS, (*items, item))
    state = roomy = _laid_out(machine, items, element_of(machine, items, item), state.is_indexed)
    if state.is_indexed:
        is_full = state.length >= state.storage[0].shape[0]
        storage = machine.branch(is_full, lambda: records.enlarged(state), lambda: state.storage)
        roomy = state._replace(storage=storage)
    end = extent_of(state.length)
    machine.change(items, CONTENTS, (roomy._replace(length=integer(end + 1)),))
    _write(machine, items, roomy, end, item)


def pop_last(machine: Machine, items: list[Any]) -> Any:
    require(length(items) > 0, IndexError, "pop from empty list", implicit=False)
    item = item_at(machine, items, length(items) - 1)
    if (state := grown(items)) is None:
        machine.change(items, CONTENTS, items[:-1])
    else:
        state = _laid_out(machine, items, state.element, indexed=True)
        shorter = state._replace(length=integer(extent_of(state.length) - 1))
        machine.change(items, CONTENTS, (shorter,))
    return item


def pop_first(machine: Machine, items: list[Any]) -> Any:
    """For a run-time list. The storage loses its first place, so that nothing has to move."""
    require(length(items) > 0, IndexError, "pop from empty list", implicit=False)
    item = item_at(machine, items, 0)
    state = _laid_out(machine, items, element_of(machine, items), indexed=True)
    machine.change(items, CONTENTS, (records.without_first(state),))
    return item


def of_floats(machine: Machine, column: Staged) -> Grown:
    """The content of a list that has the elements of a vector, as Python's floats."""
    merger, count = machine.merger(), column.extents[0]
    state = records.allocated(element_of(machine, [0.0, 1.0]), False, integer(count), count)
    with records.each_position(count) as position:
        item = Staged(copy(column[integer(position)]).operand, Kind.PYTHON)
        records.write(merger, state, position, item)
    return state


def repeated_number(machine: Machine, number: Any, count: Any) -> list[Any]:
    """`[number] * count`, in an array."""
    count = integer(machine.facts.maximum(extent_of(count), 0))
    column = named(full(count, number), "items")
    return machine.heap.fresh([Grown(element_of(machine, [number]), True, count, (column,))])


def stacked(machine: Machine, items: list[Any], as_array: Callable[[Any], Staged]) -> Staged:
    """The items of a run-time list as the rows of a new array. `as_array` converts one item."""
    state, merger = grown(items), machine.merger()
    assert state is not None
    if state.element == NOTHING:
        return full(0, 0.0)
    is_uniform_number = (
        is_number(state.element) and len({c.dtype for c in cases_in(state.element)}) == 1
    )
    if state.is_indexed and is_uniform_number:
        return copy(records.filled_part(state))
    if not is_ragged(items):
        with machine.builder.inside(Block()):
            first = as_array(records.read(merger, state, 0))
    else:
        message = "an empty list cannot become an array here, since its items have no one shape"
        require(state.length > 0, CompileError, message, implicit=False)
        first = as_array(item_at(machine, items, 0))
    count = records.length_of(state)
    result = full((integer(count), *first.shape), 0, first.dtype, max(first.kind, Kind.NDARRAY))
    own = state.storage[0].operand.name if state.storage else "items"  # type: ignore[union-attr]
    named(result, "rows" if own == "items" else f"{own}_array")
    with records.each_position(count) as position:
        row = as_array(records.read(merger, state, position))
        message = "the items of this list have different shapes, {} and {}"
        indexing.setitem(result, integer(position), with_extents(row, first.extents, message))
    return result


def is_ragged(items: list[Any]) -> bool:
    """Whether the items of a run-time list may differ in shape."""
    return any(
        (isinstance(part, Leaf) and None in part.shape)
        or (isinstance(part, Listing) and not isinstance(part.children[0], Same))
        for part in walk(items[0].element)
    )
