"""Dependence tests between the loads and stores of a loop nest.

An access covers an interval of each axis of its array. Two accesses are independent if, on some
axis, one interval ends before the other begins, whatever the loops' indices are.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.facts import Facts
from ad_compiler.ir.nodes import IF, LOOP, Block, Node, Var, as_extent, defined, type_of
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import INDEX
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import views
from ad_compiler.primitives.core import is_view
from ad_compiler.primitives.views import At, Items
from ad_compiler.transforms.cleanup.algebra import composed

Interval = tuple[Any, Any]  # inclusive; None is no limit


class Access(NamedTuple):
    node: Node
    around: tuple[Node, ...]  # the loops and branches that it is in, outermost first
    time: int  # its position in the program


def accesses_in(block: Block) -> Iterator[Access]:
    """Every node, with its surroundings."""

    def visit(block: Block, around: tuple[Node, ...]) -> Iterator[tuple[Node, tuple[Node, ...]]]:
        for node in block.nodes:
            yield node, around
            for region in node.regions:
                yield from visit(region, (*around, node))

    return (Access(*place, time) for time, place in enumerate(visit(block, ())))


def items_of(reference: Any) -> Items | None:
    """The one subscript of its root that gives a reference, if there is one."""
    if not is_view(reference):
        return tuple(views.whole(reference.type.shape))
    node = reference.node
    outer = items_of(node.operands[0]) if node.op is views.index else None
    return None if outer is None or None in outer else composed(outer, node.attrs["items"])


def _intervals(node: Node) -> list[Interval | None]:
    def interval(item: Any) -> Interval | None:
        if isinstance(item, At):
            return item.position, item.position
        ends = item.start, item.start + (item.length - 1) * item.step
        return (ends if item.step > 0 else ends[::-1]) if isinstance(item.step, int) else None

    reference: Any = node.operands[0]
    while (items := items_of(reference)) is None:  # what it is a view of covers no less
        reference = reference.node.operands[0]
    return [interval(item) for item in items if item is not None]


def index_range(loop: Node) -> Interval:
    start, stop, step = (loop.attrs[key] for key in ("start", "stop", "step"))
    if stop is None:
        return start, None
    return (start, stop - 1) if step > 0 else (stop + 1, start)


def _stride(loop: Node) -> int:
    return loop.attrs["step"] * (-1 if loop.attrs["reverse"] else 1)


def _nonzero_at(access: Access) -> Iterator[Extent]:
    """What branches like `if i != k` around it have shown not to be zero."""
    for node, inner in itertools.pairwise((*access.around, access.node)):
        test = getattr(node.operands[0], "node", None) if node.op is IF else None
        if test is None or test.op not in (ew.equal, ew.not_equal):
            continue
        if type_of(test.operands[0]) == INDEX and inner in node.regions[test.op is ew.equal].nodes:
            yield as_extent(test.operands[0]) - as_extent(test.operands[1])


class _Meeting:
    """An access, and a later one that shares the present iterations of the `common` nodes.

    If it is `carried`, the later one is in a later iteration of the next loop around both.
    """

    def __init__(self, early: Access, late: Access, common: int, carried: bool) -> None:
        self.facts, self.renamed = Facts(), dict[Var, Extent]()
        self.intervals = _intervals(early.node), _intervals(late.node)
        for loop in (node for node in early.around if node.op is LOOP):
            self.facts.bounds[loop.regions[0].params[0]] = index_range(loop)
            self._note_entered(*index_range(loop))
        for depth, node in enumerate(late.around[common:]):
            for var in (x for region in node.regions for x in defined(region) if x.type == INDEX):
                self.renamed[var] = sizes.of(Var(INDEX))
            if node.op is LOOP:
                self._bound(node, carried and depth == 0)
        self.nonzero = {*_nonzero_at(early), *map(self.later, _nonzero_at(late))}

    def _note_entered(self, low: Any, high: Any) -> None:
        """The range is not empty, which gives its sign to the `m` of a flat index `i * m + j`."""
        symbols = list(sizes.symbols(None if high is None else high - low))
        if len(symbols) == 1 and isinstance(least := sizes.of(symbols[0]) - high + low, int):
            self.facts.bounds.setdefault(symbols[0], (least, None))

    def _bound(self, loop: Node, is_later: bool) -> None:
        index, (low, high) = loop.regions[0].params[0], map(self.later, index_range(loop))
        if is_later:
            step = _stride(loop)
            low, high = (
                (sizes.of(index) + step, high) if step > 0 else (low, sizes.of(index) + step)
            )
        self.facts.bounds[self.renamed[index].atom] = low, high  # type: ignore[union-attr, index]

    def hold_back(self, loop: Node, lag: int) -> None:
        """The later access is at least `lag` iterations of `loop` short of the early one."""
        index, step = loop.regions[0].params[0], _stride(loop)
        own, limit = self.renamed[index].atom, sizes.of(index) - lag * step  # type: ignore[union-attr]
        low, high = self.facts.bounds[own]  # type: ignore[index]
        self.facts.bounds[own] = (low, limit) if step > 0 else (limit, high)  # type: ignore[index]

    def later(self, extent: Any) -> Any:
        return sizes.substitute(extent, self.renamed.get)

    def is_possible(self) -> bool:
        return not any(map(self.are_disjoint, *self.intervals))

    def are_disjoint(self, early: Interval | None, late: Interval | None) -> bool:
        if early is None or late is None:
            return False
        gaps = self.later(late[0]) - early[1], early[0] - self.later(late[1])
        if gaps[0] == -gaps[1] and not self.nonzero.isdisjoint(gaps):
            return True
        return any(self.facts.nonnegative(gap - 1, speculate=False) for gap in gaps)


def _meetings(early: Access, late: Access, depth: int) -> Iterator[_Meeting]:
    shared = depth
    for a, b in zip(early.around[depth:], late.around[depth:], strict=False):
        if a is not b:
            break
        if a.op is LOOP:
            yield _Meeting(early, late, shared, carried=True)
        shared += 1
    if late.time > early.time:
        yield _Meeting(early, late, shared, carried=False)


def may_follow(early: Access, late: Access, depth: int) -> bool:
    """Whether `late` may touch an element after `early` has, in one run of `early.around[depth]`.

    Both go through views of one root, and have only loops and branches around them from there on.
    """
    return any(meeting.is_possible() for meeting in _meetings(early, late, depth))


def may_meet_later(early: Access, late: Access) -> bool:
    """The same, for `late` in a later iteration of the outermost loop around both."""
    return _Meeting(early, late, 0, carried=True).is_possible()


def may_meet_in_row(early: Access, late: Access) -> bool:
    """The same, for a later iteration of the second loop within one of the outermost."""
    return _Meeting(early, late, 1, carried=True).is_possible()


def may_meet_behind(early: Access, late: Access, lag: int) -> bool:
    """As `may_meet_later`, with `late` at least `lag` iterations back in the second loop."""
    meeting = _Meeting(early, late, 0, carried=True)
    meeting.hold_back(late.around[1], lag)
    return meeting.is_possible()
