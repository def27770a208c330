"""Sharing a loop nest among threads: each row of its outer loops goes to a team of lanes.

Fusion only joins loops that were once apart, so a nest whose shape suits no team is split again.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ad_compiler.codegen.cuda.tuning import (
    LONGEST_ROW,
    LONGEST_SERIAL_LOOP,
    MOST_SPLIT_BLOCKS,
    SECTOR_ELEMENTS,
    TERMS_PER_LANE,
    UNKNOWN_EXTENT,
    WARP,
)
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    INDICES,
    Buffer,
    Element,
    Item,
    Nest,
    Store,
    accesses,
    by_buffer,
    slab,
    stores,
    stride,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import is_floating
from ad_compiler.primitives.elementwise import multiply


class Team(NamedTuple):
    """One kernel. `lanes` threads run `body` for each iteration of `rows`, and share its nests.

    Lanes are neighbouring threads, unless the team is `spread` so that rows are. With `splits`,
    that many teams share each row's one reduction. If that is more than one, they store to
    `parts`, which go by the id of the store.
    """

    rows: Sequence[Nest]
    body: Sequence[Item]
    lanes: int = 1
    spread: bool = False
    splits: Extent = 1
    parts: Mapping[int, Element] = types.MappingProxyType({})
    is_needed: Extent = 1  # zero or one

    @property
    def jobs(self) -> Extent:
        return span(self.rows) * self.splits * self.is_needed


def span(loops: Sequence[Nest]) -> Extent:
    return sizes.product(loop.extent for loop in loops)


def perfect(nest: Nest) -> tuple[list[Nest], list[Any]]:
    """The outer loops that hold nothing but one another, and what is inside them."""
    loops = [nest]
    while len(body := loops[-1].body) == 1 and isinstance(body[0], Nest):
        loops.append(body[0])
    return loops, body


def iterations(item: Nest | Store) -> int:
    """An estimate of how many times its busiest store runs."""
    return max(_estimate(loops) for _, loops in stores(item))


def is_static(item: Nest | Store) -> bool:
    return all(isinstance(span(loops), int) for _, loops in stores(item))


def is_scattered(store: Store) -> bool:
    return store.collides or bool(store.target.picks)


def keeps_order(store: Store) -> bool:
    """In another order, a product of floats may overflow where NumPy's does not."""
    return store.combine is multiply and is_floating(store.target.buffer.dtype)


def ignored(store: Store, loops: Sequence[Nest]) -> list[Nest]:
    """The loops along which a store stays at one place, picks aside."""
    return [loop for loop in loops if stride(store.target, loop) == 0]


def suits_lanes(nest: Nest) -> bool:
    """Whether each store of a perfect nest has an element of its own, or adds to one total."""
    loops, body = perfect(nest)
    return all(
        isinstance(store, Store)
        and not is_scattered(store)
        and len(ignored(store, loops))
        in (0, len(loops) if store.combine and not keeps_order(store) else 0)
        for store in body
    )


def lanes_for(count: int, threads: int) -> int:
    return min(_power_of_two(count if count <= WARP else max(count // 2, WARP)), threads)


def teams(nest: Nest, threads: int) -> Iterator[Team]:
    """Kernels that together do what `nest` does, for blocks of `threads` threads."""
    loops, body = perfect(nest)
    every = [store for store, _ in stores(nest)]
    crossing = [store for store in every if ignored(store, loops) or is_scattered(store)]
    is_flat = all(isinstance(item, Store) for item in body)
    if _sums_overlap(nest):
        for item in body:
            yield from teams(_nested(loops, [item]), threads)
        return
    if is_flat and len({tuple(ignored(store, loops)) for store in crossing}) <= 1:
        if len(every) == 1 or not any(map(is_scattered, every)):
            yield from _in_stages(_flat_team(loops, body, crossing, threads), threads)
            return
    elif not crossing and (team := _row_team(loops, body, threads)):
        yield team
        return
    for part in _parted(nest, crossing, threads):
        yield from teams(part, threads)


def _sums_overlap(nest: Nest) -> bool:
    """Whether different rows may add to one element, each by a store of its own."""
    loops, body = perfect(nest)
    for uses in by_buffer(nest).values():
        sums = {use.element for use in uses if use.store and use.store.combine}
        if len(sums) > 1 and any(slab(element, tuple(loops)) is None for element in sums):
            return len(body) > 1
    return False


def _estimate(loops: Sequence[Nest]) -> int:
    extents = (x.extent if isinstance(x.extent, int) else UNKNOWN_EXTENT for x in loops)
    return sizes.static_size(tuple(extents)) or 0


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _nested(loops: Sequence[Nest], body: list[Any]) -> Any:
    for loop in reversed(loops):
        body = [Nest(loop.depth, loop.extent, body, loop.origin)]
    return body[0]


def _flat_team(loops: list[Nest], body: list[Store], crossing: list[Store], threads: int) -> Team:
    if not crossing or (is_scattered(crossing[0]) and crossing[0].combine):
        return Team(loops, body)
    reduced = ignored(crossing[0], loops)
    rows = [loop for loop in loops if loop not in reduced]
    inner, terms = [_nested(reduced, body)] if reduced else body, _estimate(reduced)
    is_ordered = not crossing[0].combine or any(map(keeps_order, crossing))
    if is_ordered or terms <= min(LONGEST_SERIAL_LOOP, threads):
        return Team(rows, inner)  # in order, so that the last of two writes to one place wins
    spread = loops[-1] in rows
    side = min(_power_of_two(_estimate(rows)), SECTOR_ELEMENTS, threads // 2) if spread else 1
    lanes = lanes_for(terms, threads // side)
    wanted = sizes.floor_divide(span(reduced), lanes * TERMS_PER_LANE)
    room = sizes.floor_divide(MOST_SPLIT_BLOCKS * threads // lanes, span(rows))
    splits = 1 if wanted in (0, 1) else sizes.maximum(sizes.minimum(wanted, room), 1)
    return Team(rows, inner, lanes, spread, splits)


def _in_stages(team: Team, threads: int) -> list[Team]:
    """The teams that split a sum leave their parts to a second kernel, which adds them in order."""
    if team.splits == 1:
        return [team]
    loops, body = perfect(team.body[0])  # type: ignore[arg-type]
    position: Extent = 0
    for loop in [*team.rows, adding := Nest(len(COUNTERS) - 1, team.splits, [])]:
        position = position * loop.extent + INDICES[loop.depth]
    parts = {}
    for store in (x for x in body if x.combine and len(ignored(x, loops)) == len(loops)):
        parts[id(store)] = Element(Buffer(store.target.buffer.dtype, (team.jobs,)), position)
        adding.body.append(store._replace(value=parts[id(store)]))
    lanes, is_needed = lanes_for(_estimate([adding]), threads), sizes.minimum(team.splits - 1, 1)
    return [team._replace(parts=parts), Team(team.rows, [adding], lanes, is_needed=is_needed)]


def _row_team(loops: list[Nest], body: list[Any], threads: int) -> Team | None:
    longest = max(map(iterations, body))
    if longest <= min(LONGEST_SERIAL_LOOP, threads):
        return Team(loops, body)
    if all(_fits_row(item, loops, threads) for item in body):
        return Team(loops, body, lanes_for(longest, threads))
    return None


def _fits_row(item: Nest | Store, loops: Sequence[Nest], threads: int) -> bool:
    if isinstance(item, Store):
        return True
    # The estimate is no proof: a very long row is more likely one sample of a small batch.
    rows_fill_device = _estimate(loops) >= threads and (
        isinstance(span(loops), int) or not is_static(item) or iterations(item) <= LONGEST_ROW
    )
    return suits_lanes(item) and (iterations(item) <= 4 * threads or rows_fill_device)


def _only(item: Any, keep: Sequence[Store]) -> Any:
    """A copy of `item` with no other stores than `keep`, or None if that leaves nothing."""
    if isinstance(item, Store):
        return item if any(item is store for store in keep) else None
    body = [part for inner in item.body if (part := _only(inner, keep)) is not None]
    return Nest(item.depth, item.extent, body, item.origin) if body else None


def _parted(nest: Nest, crossing: list[Store], threads: int) -> list[Nest]:
    """At least two nests. A store that rows share goes last, if nothing needs it sooner."""
    every = [store for store, _ in stores(nest)]
    if crossing:
        last = crossing[-1]
        position = next(k for k, store in enumerate(every) if store is last)
        before, after = every[:position], every[position + 1 :]
        needed = {access.element.buffer.memory for access in accesses(last)}
        can_wait = all(store.target.buffer.memory not in needed for store in after)
        groups = [before + after, [last]] if can_wait else [before, [last], after]
        return [_only(nest, group) for group in groups if group]
    loops, body = perfect(nest)
    runs = itertools.groupby(body, lambda item: _fits_row(item, loops, threads))
    parts = [part for fits, run in runs for part in ([list(run)] if fits else [[x] for x in run])]
    return [_nested(loops, part) for part in parts]
