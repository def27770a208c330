"""Which sequences can become arrays, how long those are, and where each record goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir import sizes
from ad_compiler.ir.flow import Aliases, is_memory
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    Block,
    Node,
    Operand,
    Var,
    is_counted,
    mentioned,
    progress,
    type_of,
    uses,
)
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import Storage, Type
from ad_compiler.primitives import memory
from ad_compiler.transforms.analysis.sequences import Sequences
from ad_compiler.transforms.analysis.stacks import extents_of

# A loop with a constant bound beyond this is likely to be ended by an error.
MOST_ITEMS = 1 << 27


class _Count(NamedTuple):
    """How many records a block appends, and how many of those precede each access."""

    total: Extent
    before: dict[Node, Extent]


class Plan(NamedTuple):
    records: _Count
    fields: Sequence[Type]
    valid: set[Extent]
    first: Node  # of its block's nodes, to use it
    last: Node  # to append to it


def _is_large(item: Operand) -> bool:
    return type_of(item).is_value and not type_of(item).is_tiny


def _count(block: Block, involved: set[Node], valid: set[Extent]) -> _Count | None:
    """`involved` are the accesses and the nodes around them."""
    total: Extent = 0
    before: dict[Node, Extent] = {}
    for node in filter(involved.__contains__, block.nodes):
        before[node] = total
        total += int(node.op is memory.append)
        for region in node.regions:
            inner = _count(region, involved, valid) if node.op in (IF, LOOP) else None
            if inner is None or (inner.total != 0 and not is_counted(node)):
                return None
            trips, done = progress(node.attrs, region.params[0]) if inner.total != 0 else (0, 0)
            before |= {x: total + done * inner.total + n for x, n in inner.before.items()}
            total += (trips if trips in valid else sizes.maximum(trips, 0)) * inner.total
    return _Count(total, before)


class Planner(Sequences):
    def __init__(self, body: Block, suits: Callable[[Node], bool]) -> None:
        super().__init__(body)
        self.given, self.suits = extents_of(body.params), suits
        self.plans = {
            x: plan for x in self.homes if not self.handovers(x) and (plan := self._plan(x))
        }
        # The array that stands for each name of a list that is only read once it is handed on.
        self.arrays: dict[Var, Type] = {}
        if any(map(self.handovers, self.homes)):
            self.aliases = Aliases(body)
            self._plan_handovers(body)

    def _is_known(self, sequence: Var, extents: Any) -> bool:
        """Whether these can be computed before the sequence is first used."""
        first = self.order[self.path(sequence, self.accesses[sequence][0])[0]]
        return all(self.order.get(var, -1) < first for var in mentioned(extents))

    def _plan(self, sequence: Var) -> Plan | None:
        accesses, appends = self.accesses[sequence], self.of_kind(memory.append, sequence)
        loops = [loop for node in appends for loop in self.path(sequence, node)[:-1]]
        if not loops or not all(map(self.suits, loops)):
            return None
        fields: Any = [self.field_type(sequence, k) for k in range(len(appends[0].operands) - 1)]
        kept = [(x, node) for node in appends for x in node.operands[1:] if is_memory(x)]
        if not all(fields) or not all(self.is_handed_over(*each) for each in kept):
            return None
        involved = {node for access in accesses for node in self.path(sequence, access)}
        arrays = (var for node in involved for var in uses(node) if self._is_known(sequence, var))
        valid = self.given | extents_of(arrays)
        count = _count(self.homes[sequence], involved, valid)
        if count is None or not self._is_known(sequence, [count.total, *fields]):
            return None
        first, last = (self.path(sequence, node)[0] for node in (accesses[0], appends[-1]))
        is_huge = isinstance(count.total, int) and count.total > MOST_ITEMS
        if is_huge or sizes.may_divide_by_zero(count.total) or self._would_cost(sequence, last):
            return None
        return Plan(count, fields, valid, first, last)

    def _would_cost(self, sequence: Var, last: Node) -> bool:
        """Whether large items would be copied, where a list only points to them.

        One from outside the loop would be once for each iteration. And the adjoint of one that
        is read before the array is full would pass over all of it, if only for one element.
        """
        for node in self.accesses[sequence]:
            is_early = self.order[self.path(sequence, node)[0]] <= self.order[last]
            if node.op is memory.get and is_early and _is_large(node.result):
                return True
            items = filter(_is_large, node.operands[1:])
            depth = len(self.around[node])
            is_repeated = depth > len(self.around[sequence])
            if is_repeated and any(len(self.around[item]) < depth for item in items):
                return True
        return False

    def _plan_handovers(self, body: Block) -> None:
        classes = defaultdict(list)
        for var in self.order:
            if isinstance(var, Var) and var.type.storage is Storage.SEQUENCE:
                classes[self.aliases.find(var)].append(var)
        held = {group: self.aliases.reachable([group]) for group in classes}
        public = self.aliases.reachable([*body.params, *body.results])
        for group, names in classes.items():
            plans = self._common_plans(names) if len(names) > 1 and group not in public else {}
            for plan in list(plans.values())[:1]:
                (item,) = plan.fields
                array = item.with_shape((plan.records.total, *item.shape))
                holders = (x for other in classes if group in held[other] for x in classes[other])
                if all(self._outlives(x, name) for name in holders for x in mentioned(array.shape)):
                    self.plans |= plans
                    self.arrays |= dict.fromkeys(names, array)

    def _outlives(self, extent: Var, name: Var) -> bool:
        """Whether an extent is defined before a variable, and is the same as long as that lives."""
        around = self.around[extent]
        return self.order[extent] < self.order[name] and self.around[name][: len(around)] == around

    def _common_plans(self, names: Sequence[Var]) -> dict[Var, Plan]:
        """One for each list that these variables may stand for, if all give the same array."""
        plans: dict[Var, Any] = {x: self._plan(x) for x in names if x in self.homes}
        others = [name for name in names if name not in plans]
        makers = (name.node or self.around[name][-1] for name in others)
        if not all(plans.values()) or any(x.op not in (IF, LOOP, memory.get) for x in makers):
            return {}
        kinds = {(plan.records.total, *plan.fields) for plan in plans.values()}
        if len(kinds) != 1 or any(self.of_kind(memory.append, name) for name in others):
            return {}
        _, *fields = kinds.pop()
        if len(fields) != 1 or not (item := fields[0]).is_value:
            return {}
        fetched = {x.result.type for name in others for x in self.of_kind(memory.get, name)}
        is_plain = fetched <= {item} and all(
            self._is_full_when_handed_on(x, plan.last)
            and all(isinstance(extent, int) or extent in plan.valid for extent in item.shape)
            for x, plan in plans.items()
        )
        return plans if is_plain else {}

    def _is_full_when_handed_on(self, sequence: Var, last: Node) -> bool:
        nodes = self.homes[sequence].nodes
        filling = Block(nodes=nodes[: nodes.index(last) + 1])
        accesses = set(self.accesses[sequence]).intersection(filling.walk())
        return filling.use_counts()[sequence] == len(accesses)
