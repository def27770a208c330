"""Which values the program may discard, and which derivatives must allow for that.

A discarded value has a cotangent of zero, which must win over inf and NaN in its partials.
Anywhere else they propagate.
"""

from __future__ import annotations

import enum
import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import IF, LOOP, Block, Const, Node, Var, as_extent, defined, type_of
from ad_compiler.ir.types import BOOL, INDEX
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, routines, views
from ad_compiler.primitives.attention import attention
from ad_compiler.primitives.convolutions import CONVOLUTIONS
from ad_compiler.primitives.core import is_view
from ad_compiler.primitives.views import At, Span
from ad_compiler.transforms.analysis.activity import Activity, Graph, reachable
from ad_compiler.transforms.cleanup.algebra import made_by


class Discard(enum.IntEnum):
    """The worst value that a use can drop without a trace."""

    NOTHING = 0
    FINITE = 1  # as a factor of zero does
    INFINITE = 2  # as a maximum does
    NAN = 3  # as `where`, an index and a branch do


_DISCARDING = dict.fromkeys(
    (ew.where, ew.larger, ew.smaller, memory.write, memory.new, memory.gather, memory.get),
    Discard.NAN,
) | dict.fromkeys(
    (ew.maximum, ew.minimum, ew.relu, reductions.max, reductions.min),
    Discard.INFINITE,
)
_DISCARDING |= dict.fromkeys((routines.cummax, routines.cummin), Discard.INFINITE)
_PRODUCTS = {reductions.matmul, attention, *CONVOLUTIONS}

# These have an infinite slope at a finite value.
_STEEP = {ew.sqrt, ew.cbrt, ew.arcsin, ew.arccos, ew.arccosh, ew.power, ew.lower_power}
# These are infinite at a finite operand.
_POLES = {ew.divide, ew.over, ew.log, ew.log2, ew.log10, ew.log1p, ew.arctanh}
_POLES |= {routines.ndtri, routines.gamma, routines.gammaln, routines.polygamma}
# These are finite at an infinite operand, and flat there.
_SATURATING: set[Any] = {ew.exp, ew.exp2, ew.expm1, ew.sigmoid, ew.tanh, ew.tanh_slope, ew.erf}
_SATURATING |= {ew.rounded_tanh, ew.rounded_sigmoid}
_SATURATING |= {ew.arctan, ew.arctan2, routines.erfc, routines.logaddexp, routines.cumlogsumexp}
# These have finite partials unless an operand is NaN.
_BOUNDED = _SATURATING - {ew.exp, ew.exp2, ew.expm1}
_BOUNDED |= {ew.sin, ew.cos, ew.absolute, ew.copysign, ew.arcsinh, *_DISCARDING}


def is_steep(node: Node) -> bool:
    exponent = node.operands[1] if node.op is ew.power else None
    return node.op in _STEEP and not (isinstance(exponent, Const) and exponent.value.real >= 1)


def is_mean(node: Node) -> bool:
    """Whether it divides a sum by the number of its terms."""
    if node.op is not ew.divide:
        return False
    total, count = made_by(node.operands[0], reductions.sum), made_by(node.operands[1], ew.cast)
    if not (total and count and type_of(count.operands[0]) == INDEX):
        return False
    shape = type_of(total.operands[0]).shape
    return as_extent(count.operands[0]) == sizes.product(shape[k] for k in total.attrs["axes"])


def has_pole(node: Node) -> bool:
    """A mean of nothing is NaN, but has no element to pass a derivative to."""
    return node.op in _POLES and not (isinstance(node.operands[-1], Const) or is_mean(node))


def is_bounded(node: Node) -> bool:
    if type_of(node.operands[-1]).is_complex:
        return node.op in _DISCARDING
    return node.op in _BOUNDED or not isinstance(node.op, ew.Elementwise)


def _saturates(source: Any, node: Node) -> bool:
    if node.op in (ew.divide, ew.over):
        return source is node.operands[1]
    if node.op is ew.power:
        return not isinstance(exponent := node.operands[1], Const) or exponent.value.real < 0
    return node.op in _SATURATING


def mask_of(node: Node, position: int, activity: Activity) -> Any:
    """The other factor of a product, if it is a mask or weights that are not differentiated."""
    is_masking = node.op is ew.times and position == 1
    other = node.operands[1 - position] if is_masking or node.op is ew.multiply else None
    if not isinstance(other, Var) or other in activity.varied:
        return None
    is_flag = (cast := made_by(other, ew.cast)) and type_of(cast.operands[0]).dtype == BOOL
    return other if is_masking or is_flag or other.type.shape else None


def _covers(shape: sizes.Shape, parts: Sequence[views.Items]) -> bool:
    """Whether views that differ along one axis leave no element out."""
    rows = [[item for item in items if item is not None] for items in parts]
    for axis, extent in enumerate(shape):
        others = views.whole(shape[:axis] + shape[axis + 1 :])
        cuts = (row[axis] for row in rows if row[:axis] + row[axis + 1 :] == others)
        spans = [Span(cut.position, 1) if isinstance(cut, At) else cut for cut in cuts]
        end: Any = 0
        for _ in spans:
            ends = [
                start + length
                for start, length, step in spans
                if step == 1 and _is_at_most(start, end) and not _is_at_most(start + length, end)
            ]
            end = ends[0] if ends else end
        if end == extent:
            return True
    return False


def _is_at_most(a: Any, b: Any) -> bool:
    return isinstance(gap := b - a, int) and gap >= 0


@dataclass
class Discards:
    activity: Activity
    levels: dict[Any, Discard]  # of the variables whose every use may discard them
    absorbed: set[Any]  # their infinities may leave no trace
    saturated: set[Any]  # they lead to a function that is finite at infinity
    # These two are known only where a block has calls, since they depend on what is beyond those.
    lengths: set[Any] = field(default_factory=set)  # see `usage.is_length`
    traced: set[Any] = field(default_factory=set)  # see `usage.traced_values`

    def needs_mask(self, node: Node) -> bool:
        level = self.levels.get(node.result, Discard.NOTHING)
        if is_steep(node):
            return level >= Discard.FINITE
        return level >= (Discard.NAN if is_bounded(node) else Discard.INFINITE)


def find_discards(activity: Activity, selective: bool = False) -> Discards:
    """With `selective`, the caller may discard any part of the outputs."""
    found = _Analysis(activity, selective)
    return Discards(activity, found.levels, found.absorbed, found.saturated)


class _Analysis:
    def __init__(self, activity: Activity, selective: bool) -> None:
        self.activity, self.selective = activity, selective
        self._depths = _conditional_depths(activity.body)
        self._edges = [edge for edge in activity.dependences if edge[1] in activity.active]
        parts = defaultdict(list)
        for source, _, node in self._edges:
            if node.op is views.index:
                parts[source].append(node.attrs["items"])
        self._covered = {x for x, items in parts.items() if _covers(x.type.shape, items)}
        self._uses = [self._discard(*edge) for edge in self._edges]
        self.levels: dict[Any, Discard] = {}
        for level in (Discard.FINITE, Discard.INFINITE, Discard.NAN):
            self.levels |= dict.fromkeys(self._doubted(level), level)
        self.absorbed = self._doubted(Discard.INFINITE, saturating=True)
        backward: Graph = defaultdict(list)
        for source, target, node in self._edges:
            backward[target] += [source] * (node.op not in _PRODUCTS)
        self.saturated = reachable(backward, (x for x, _, n in self._edges if _saturates(x, n)))

    def _discard(self, source: Any, target: Any, node: Node) -> Discard:
        op = node.op
        is_outer = self._depths.get(source, 0) < self._depths[node] + (op is IF)
        winner = 0 if op in (ew.times, ew.over) else node.attrs.get("masked")
        is_factor = winner is not None and source is not node.operands[winner]
        if op is memory.read:
            is_part = is_view(node.operands[0]) or len(node.operands) > 1
        else:
            is_part = op is views.index and source not in self._covered
        if is_outer or is_factor or is_part or self._is_carried_on(source, target, node):
            return Discard.NAN
        if op is attention and node.attrs["fill"] is not None and source is not node.operands[2]:
            return Discard.NAN
        if op is ew.multiply and mask_of(node, node.operands.index(source), self.activity):
            return Discard.FINITE
        return _DISCARDING.get(op, Discard.NOTHING)

    @staticmethod
    def _is_carried_on(source: Any, target: Any, node: Node) -> bool:
        return node.op is LOOP and target.node is None and source not in node.operands

    def _doubted(self, level: Discard, saturating: bool = False) -> set[Any]:
        """The variables of which every whole use may drop a value of this level."""
        # From a value to its sources. One that is only partly read is not proved to be used.
        plain: Graph = defaultdict(list)
        partial: Graph = defaultdict(list)
        outputs = list(map(self.activity.key, self.activity.outputs))
        doubtful, certain = (outputs, []) if self.selective else ([], outputs)
        for (source, target, node), use in zip(self._edges, self._uses, strict=True):
            if use >= level or (saturating and _saturates(source, node)):
                doubtful.append(source)
                if self._is_carried_on(source, target, node):
                    # What the last iteration carries on is used if the loop's result is.
                    plain[node.results[node.regions[0].params.index(target) - 1]].append(source)
            elif node.op in _PRODUCTS and level is not Discard.NAN:
                certain.append(source)  # an infinity would seldom get through
            else:
                is_part = node.op in (views.index, memory.read) and node not in self._final_reads
                (partial if is_part and not saturating else plain)[target].append(source)
        both = {key: plain[key] + partial[key] for key in {*plain, *partial}}
        doubted = reachable(both, doubtful)
        certain += self.activity.active - doubted
        used: set[Any] = set()
        missing = Counter(x for sources in partial.values() for x in sources if x in self._covered)
        while certain:
            if (key := certain.pop()) not in used:
                used.add(key)
                missing.subtract(partial[key])
                # An array is used if all the parts that cover it are.
                certain += [*plain[key], *(x for x in partial[key] if missing[x] == 0)]
        return doubted - used

    @functools.cached_property
    def _final_reads(self) -> set[Node]:
        """Those that see all that was ever added to an array."""
        body, key = self.activity.body, self.activity.key
        spoilt = {key(node.operands[0]) for node in body.walk() if node.op is memory.write}
        spoilt |= self.activity.aliases.travelling
        found = set()
        for node in reversed(body.nodes):
            if node.op is memory.read and key(node.operands[0]) not in spoilt:
                found.add(node)
            spoilt |= self.activity.aliases.stores(node)
        return found


def _conditional_depths(block: Block, depth: int = 0) -> dict[Any, int]:
    """For each variable and node, how many regions that may be skipped lie around it."""
    depths: dict[Any, int] = dict.fromkeys((*defined(block), *block.nodes), depth)
    for node in block.nodes:
        may_skip = node.op is IF or (node.op is LOOP and not node.attrs["nonempty"])
        for region in node.regions:
            depths |= _conditional_depths(region, depth + may_skip)
    return depths
