"""Schedules the items of a block, merging each loop nest as deeply as it can into another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ad_compiler.codegen.kernels.nests import (
    Access,
    Buffer,
    Item,
    Nest,
    Step,
    Store,
    accesses,
    is_one_to_one,
    parts,
    slab,
    stores,
)
from ad_compiler.codegen.kernels.steps import Let
from ad_compiler.codegen.kernels.tuning import MOST_STORES, WINDOW
from ad_compiler.ir import switches
from ad_compiler.ir.nodes import Var


class Schedule:
    def __init__(self) -> None:
        self.items: list[Item] = []
        self._effects: dict[int, tuple[Item, set[Any], set[Any]]] = {}

    def add(self, item: Item, setup: Sequence[Item] = ()) -> None:
        """`setup` fills new memory that only `item` uses so far, so it may go before any host."""
        if not switches.optimizes():
            return self.items.extend((*setup, item))
        host = self._host(self.items, item, ()) if setup and isinstance(item, Nest) else None
        if host is not None:
            position = self.items.index(host)
            self.items[position:position] = setup
            return self._join(host, item, ())  # type: ignore[arg-type]
        for each in (*setup, item):
            self._place(self.items, each, ())

    def _uses(self, item: Item) -> tuple[set[Any], set[Any]]:
        """The memory and variables that an item mentions, and those that it changes."""
        if id(item) not in self._effects:
            mentioned = (part for part in parts(item) if isinstance(part, Buffer | Var))
            used = {x for part in mentioned for x in (part, getattr(part, "memory", part))}
            used.update(parts([part.shape for part in used if isinstance(part, Buffer)]))
            if isinstance(item, Step):
                changed = {*item.changes, *item.results}
            else:
                changed = {store.target.buffer.memory for store, _ in stores(item)}
            self._effects[id(item)] = item, used, changed
        return self._effects[id(item)][1:]

    def _depends(self, later: Item, earlier: Item) -> bool:
        if isinstance(earlier, Step) and earlier.is_barrier:
            return True
        (used, changed), (used_before, changed_before) = self._uses(later), self._uses(earlier)
        return not (used.isdisjoint(changed_before) and changed.isdisjoint(used_before))

    def _last_needed(self, body: list[Any], item: Item) -> int:
        first = max(len(body) - WINDOW, 0)
        earlier = range(len(body) - 1, first - 1, -1)
        return next((k for k in earlier if self._depends(item, body[k])), first - 1)

    def _host(self, body: list[Any], nest: Nest, loops: tuple[Nest, ...]) -> Nest | None:
        first = max(self._last_needed(body, nest), len(body) - WINDOW, 0)
        hosts = (host for host in body[first:] if isinstance(host, Nest))
        fits = (x for x in hosts if self._gains(x, nest, loops, x is body[-1]))
        return next((host for host in fits if _may_fuse(host, nest, loops)), None)

    def _join(self, host: Nest, nest: Nest, loops: tuple[Nest, ...]) -> None:
        for own, new in zip(self._uses(host), self._uses(nest), strict=True):
            own |= new
        for inner in nest.body:
            self._place(host.body, inner, (*loops, host))

    def _place(self, body: list[Any], item: Item, loops: tuple[Nest, ...]) -> None:
        if isinstance(item, Nest) and (host := self._host(body, item, loops)):
            self._join(host, item, loops)
        elif isinstance(item, Let | Store):
            # A scalar goes before the nests that it does not need, so that it never parts two.
            free = range(self._last_needed(body, item) + 1, len(body))
            body.insert(next((k for k in free if isinstance(body[k], Nest)), len(body)), item)
        else:
            body.append(item)

    def _gains(self, host: Nest, nest: Nest, loops: tuple[Nest, ...], is_last: bool) -> bool:
        if host.extent != nest.extent or (not loops and len(list(stores(host))) >= MOST_STORES):
            return False
        (made, space), (_, host_space) = next(stores(nest)), next(stores(host))
        is_alike = [loop.extent for loop in space] == [loop.extent for loop in host_space]
        if is_last and is_alike and made.target.buffer.memory is made.target.buffer:
            return True  # a value that a later nest will probably combine with the host's
        shared = self._uses(host)[0] & self._uses(nest)[0]
        return any(isinstance(part, Buffer) for part in shared)


def _is_irregular(store: Store) -> bool:
    return store.collides or bool(store.target.picks)


def _may_fuse(host: Nest, nest: Nest, loops: tuple[Nest, ...]) -> bool:
    if any(_is_irregular(store) for each in (host, nest) for store, _ in stores(each)):
        return False  # it would keep the other from being vectorised or shared among threads
    before: dict[Any, list[Access]] = defaultdict(list)
    for access in accesses(host, loops):
        before[access.element.buffer.memory].append(access)
    shared = (*loops, host)
    return all(
        _same_iteration(old, new, shared)
        for new in accesses(nest, loops)
        for old in before[new.element.buffer.memory]
        if old.store or new.store
    )


def _in_rows(a: Access, b: Access, shared: tuple[Nest, ...]) -> bool:
    """Sums commute, so shifted ones may take turns row by row. Their inner loops stay apart."""
    return min(len(a.loops), len(b.loops)) > len(shared)


def _same_iteration(a: Access, b: Access, shared: tuple[Nest, ...]) -> bool:
    """Whether the order of two accesses matters only within one iteration of the `shared` loops."""
    if a.element.buffer is not b.element.buffer:
        return False
    if slab(a.element, shared) is not None and slab(b.element, shared) is not None:
        return True
    if (
        a.store
        and b.store
        and a.store.combine is b.store.combine is not None
        and _in_rows(a, b, shared)
    ):
        return True
    same_space = [loop.extent for loop in a.loops] == [loop.extent for loop in b.loops]
    return a.element == b.element and same_space and is_one_to_one(a if a.store else b)
