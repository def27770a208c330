"""An optimizer's updates as a few launches, which PyTorch calls a multi-tensor apply.

Each update becomes one loop whose length is an argument, so most have the same kernel. That is
launched once, and the second axis of its grid picks a row of arguments from a table.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ad_compiler.codegen.cuda import teams
from ad_compiler.codegen.cuda.teams import Team
from ad_compiler.codegen.cuda.tuning import FEWEST_UPDATES
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    INDICES,
    Compute,
    Element,
    Item,
    Nest,
    Store,
    accesses,
    parts,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INDEX


class Update(NamedTuple):
    """`team` runs over `length` elements, and takes that number as `stop`."""

    team: Team
    stop: Var
    length: int


class Updates(NamedTuple):
    """They may run in any order."""

    members: Sequence[Update]

    @property
    def body(self) -> list[Item]:
        return [item for member in self.members for item in member.team.body]


def _flattened(thing: Any, position: Extent) -> Any:
    """With the first counter in the place of each offset that is `position`."""
    if isinstance(thing, Store):
        target, value = (_flattened(x, position) for x in (thing.target, thing.value))
        return thing._replace(target=target, value=value)
    if isinstance(thing, Compute):
        return thing._replace(operands=tuple(_flattened(x, position) for x in thing.operands))
    is_moving = isinstance(thing, Element) and thing.offset == position
    return thing._replace(offset=INDICES[0]) if is_moving else thing


def _memory(stores: Sequence[Store]) -> tuple[set[Any], set[Any]]:
    """What they touch, and what they write."""
    touched = {use.element.buffer.memory for store in stores for use in accesses(store)}
    return touched, {store.target.buffer.memory for store in stores}


def _clash(a: tuple[set[Any], set[Any]], b: tuple[set[Any], set[Any]]) -> bool:
    return not (a[0].isdisjoint(b[1]) and a[1].isdisjoint(b[0]))


def _updates(item: Item, arguments: Collection[Any]) -> list[Update]:
    """Those of an element-wise nest over whole arrays, if it writes to the caller's."""
    if not isinstance(item, Nest):
        return []
    (loops, body), position = teams.perfect(item), 0
    for loop in loops:
        position = position * loop.extent + INDICES[loop.depth]  # type: ignore[assignment]
    length = teams.span(loops)
    if not isinstance(length, int) or not all(
        isinstance(x, Store) and not x.collides for x in body
    ):
        return []
    for element, _, store in accesses(item):
        is_fixed = store is None and isinstance(element.offset, int)
        if element.picks or element.margins or not (is_fixed or element.offset == position):
            return []
    counters = (x for x in parts(body) if isinstance(x, Var) and x in COUNTERS)
    moving = sum(use.element.offset == position for use in accesses(item))
    if sum(1 for _ in counters) != moving * len(loops) or _memory(body)[1].isdisjoint(arguments):
        return []
    # Fusion has joined the updates of Parameters that happen to be equally long.
    groups: list[list[int]] = []
    for k, store in enumerate(body):
        own = _memory([store])
        linked = [x for x in groups if _clash(own, _memory([body[j] for j in x]))]
        groups = [*(x for x in groups if x not in linked), sorted([k, *itertools.chain(*linked)])]
    found = []
    for group in groups:
        stores, stop = [_flattened(body[k], position) for k in group], Var(INDEX)
        found.append(Update(Team([Nest(0, sizes.of(stop), stores)], stores), stop, length))
    return found


def gathered(items: Sequence[Item], arguments: Collection[Any]) -> Iterator[Item | Updates]:
    """`arguments` is the caller's memory."""
    run: list[Item] = []
    members: list[Update] = []
    memory: tuple[set[Any], set[Any]] = set(), set()

    def finished() -> list[Any]:
        return [Updates(members)] if len(members) >= FEWEST_UPDATES else run

    for item in items:
        found = _updates(item, arguments)
        own = _memory(Updates(found).body)  # type: ignore[arg-type]
        if not found or _clash(own, memory):
            yield from finished()
            run, members, memory = [], [], (set(), set())
        if not found:
            yield item
            continue
        run.append(item)
        members += found
        memory[0].update(own[0])
        memory[1].update(own[1])
    yield from finished()


def tabulated(text: str, parameters: Sequence[str]) -> str:
    """A kernel that finds its arguments, but for the status, in a row of a table."""
    given = [name for name in parameters if name != "status"]
    place = f"i64(cuda.blockIdx.y) * {len(given)}"
    loads = (f"    {name} = load_i64(table, {place} + {k})" for k, name in enumerate(given))
    return "\n".join(["(status, table):", *loads, text.partition("\n")[2]])
