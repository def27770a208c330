"""How values cross the borders of regions, and which variables may share mutable memory."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import (
    CALL,
    IF,
    LOOP,
    RECUR,
    RECURSIVE,
    Block,
    Function,
    Node,
    Op,
    Operand,
    Var,
    type_of,
)
from ad_compiler.ir.types import Storage


class Transfer(NamedTuple):
    """`source` becomes `target`, on entering `node` or, if `late`, at the end of a region of it."""

    source: Operand
    target: Var
    node: Node
    late: bool


def transfers(block: Block, recursions: tuple[Node, ...] = ()) -> Iterator[Transfer]:
    def pairs(sources: Sequence[Operand], targets: Sequence[Var], late: bool) -> Iterator[Transfer]:
        return (Transfer(*pair, node, late) for pair in zip(sources, targets, strict=False))

    for node in (node for node in block.nodes if node.regions or node.op is RECUR):
        if node.op is LOOP:
            carried = node.regions[0].params[1:]
            yield from pairs(node.operands, carried, False)
            yield from pairs(node.regions[0].results, carried, True)
            yield from pairs(carried, node.results, True)
        elif node.op is RECUR:
            # A block may be looked at without the recursive region around it.
            for target in [r for r in recursions if r.attrs["label"] == node.attrs["label"]][-1:]:
                yield from pairs(node.operands, target.regions[0].params, False)
                yield from pairs(target.results, node.results, True)
                yield from pairs(node.results, target.results, True)
        elif node.regions:
            for region in node.regions if node.op is IF else node.regions[:1]:
                yield from pairs(() if node.op is IF else node.operands, region.params, False)
                yield from pairs(region.results, node.results, True)
        for region in node.regions:
            yield from transfers(
                region, (*recursions, node) if node.op is RECURSIVE else recursions
            )


def open_recursions(block: Block) -> list[Node]:
    """The `recur` nodes whose recursive region is outside the block."""
    labels = {node.attrs["label"] for node in block.walk() if node.op is RECURSIVE}
    return [node for node in block.walk() if node.op is RECUR and node.attrs["label"] not in labels]


class Partition:
    """Union-find."""

    def __init__(self) -> None:
        self._parents: dict[Any, Any] = {}

    def find(self, item: Any) -> Any:
        root = item
        while root in self._parents:
            root = self._parents[root]
        while item is not root and item in self._parents:
            self._parents[item], item = root, self._parents[item]
        return root

    def union(self, a: Any, b: Any) -> None:
        a, b = self.find(a), self.find(b)
        if a != b:
            self._parents[b] = a


def is_memory(operand: Operand) -> bool:
    return type(operand) is Var and operand.type.storage is not Storage.VALUE


class Aliases(Partition):
    """Classes of references and of sequences. Two variables in different classes never alias.

    `outside` gives a key to each variable from outside the block; equal keys may alias. Without
    it they are all distinct, as the parameters of a whole program are.
    """

    def __init__(self, block: Block, outside: Callable[[Var], Hashable] | None = None) -> None:
        super().__init__()
        self._slots: dict[Any, dict[int, Var]] = {}
        self._stores: dict[Node, frozenset[Any]] = {}
        self._recursions: dict[Any, list[Node]] = {}
        self.crossing: list[Var] = []  # what crosses a border or is kept in a sequence
        inner: set[Var] = set()
        used: list[Any] = list(filter(is_memory, (*block.params, *block.results)))
        for node in block.walk():
            inner.update(node.results)
            for region in node.regions:
                inner.update(region.params)
            given = [*filter(is_memory, node.operands)]
            if given or node.regions or any(map(is_memory, node.results)):
                used += given
                self._visit(node)
        for source, target, _, _ in transfers(block):
            if is_memory(target) and isinstance(source, Var):
                self.union(source, target)
                self.crossing.append(source)
        self.outer = [var for var in dict.fromkeys(used) if var not in inner]
        first: dict[Hashable, Any] = {}
        for var in self.outer if outside else ():
            self.union(first.setdefault(outside(var), var), var)  # type: ignore[misc]
        for var in self.outer:
            self._absorb_slots(var)

    def _visit(self, node: Node) -> None:
        name = node.op.name
        if name == "append":
            for position, field in enumerate(node.operands[1:]):
                if isinstance(field, Var) and is_memory(field):
                    self.union(self.slot(node.operands[0], position), field)
                    self.crossing.append(field)
        elif name == "get" and is_memory(node.result):
            self.union(self.slot(node.operands[0], node.attrs["field"]), node.result)
        elif node.op is RECURSIVE:
            self._recursions.setdefault(node.attrs["label"], []).append(node)
        elif node.op is CALL:
            ends = (*node.operands, *node.results)
            for a, b in summary(node.attrs["function"]).aliases:
                self.union(ends[a], ends[b])
        elif not node.regions and node.op is not RECUR:
            shared = [x for x in (*node.operands, *node.results) if is_memory(x)]
            for other in shared[1:]:  # a view, or a bundle and what it holds
                self.union(shared[0], other)

    def _absorb_slots(self, sequence: Any) -> None:
        """What an outside sequence holds may be anything from outside."""
        for node_slot in list(self._slots.get(self.find(sequence), {}).values()):
            if self.find(node_slot) != self.find(sequence):
                self.union(sequence, node_slot)
                self._absorb_slots(sequence)

    def slot(self, sequence: Any, position: int) -> Any:
        """What stands for one field of every record of a class of sequences."""
        slots = self._slots.setdefault(self.find(sequence), {})
        return self.find(slots.setdefault(position, Var(type_of(sequence))))

    def slots(self, sequence: Any) -> dict[int, Any]:
        return {k: self.find(s) for k, s in self._slots.get(self.find(sequence), {}).items()}

    @functools.cached_property
    def travelling(self) -> set[Any]:
        """The classes whose variables may stand for different memory from one time to the next."""
        return {*map(self.find, self.crossing), *self.borrowed}

    @functools.cached_property
    def borrowed(self) -> set[Any]:
        """The classes of the sequences from outside, which may hold any view of anything."""
        return {self.find(var) for var in self.outer if not type_of(var).is_reference}

    def reachable(self, variables: Iterable[Operand]) -> set[Any]:
        """The classes of these variables, and of all that their sequences may hold."""
        found, pending = set(), [self.find(var) for var in variables if is_memory(var)]
        while pending:
            if (group := pending.pop()) not in found:
                found.add(group)
                pending += self.slots(group).values()
        return found

    def union(self, a: Any, b: Any) -> None:
        a, b = self.find(a), self.find(b)
        if a != b:
            super().union(a, b)
            for position, slot in self._slots.pop(b, {}).items():
                self.union(
                    self._slots.setdefault(self.find(a), {}).setdefault(position, slot), slot
                )

    def stores(self, node: Node) -> frozenset[Any]:
        """The classes that a node may change, at any depth."""
        if node not in self._stores:
            nodes = list(node.walk())
            labels = {inner.attrs["label"] for inner in nodes if inner.op is RECUR}
            again = [each for label in labels for each in self._recursions[label]]
            changed = set()
            for inner in (*nodes, *Block(nodes=again).walk()) if again else nodes:
                if inner.op is CALL:
                    positions = summary(inner.attrs["function"]).changes
                    changed |= self.reachable(inner.operands[k] for k in positions)
                elif inner.op.name in ("write", "accumulate", "append"):
                    changed.add(self.find(inner.operands[0]))
            self._stores[node] = frozenset(changed)
        return self._stores[node]


class Summary(NamedTuple):
    """What a caller needs to know of a function, including what that calls in turn."""

    effects: Effect
    changes: tuple[int, ...]  # the parameters whose memory it may change
    aliases: tuple[tuple[int, int], ...]  # positions among its parameters, then its results
    ops: frozenset[Op]
    size: int  # in nodes


def summary(function: Function) -> Summary:
    if "summary" not in function.derived:
        function.derived["summary"] = _summarised(function.body)
    return function.derived["summary"]


def _summarised(body: Block) -> Summary:
    nodes, aliases = list(body.walk()), Aliases(body)
    callees = [summary(node.attrs["function"]) for node in nodes if node.op is CALL]
    changed = aliases.stores(Node(IF, [], regions=[body]))
    holders: dict[Any, int] = {}
    pairs = [
        (holders.setdefault(group, position), position)
        for position, end in enumerate((*body.params, *body.results))
        for group in aliases.reachable([end])
    ]
    return Summary(
        functools.reduce(operator.or_, set(map(effects_of, nodes)), Effect.NONE),
        tuple(k for k, param in enumerate(body.params) if aliases.reachable([param]) & changed),
        tuple({(first, other): None for first, other in pairs if first != other}),
        frozenset(node.op for node in nodes).union(*(callee.ops for callee in callees)),
        len(nodes) + sum(callee.size for callee in callees),
    )


def effects_of(node: Node) -> Effect:
    """Of the node itself, or of the function that it calls. Those of its regions do not count."""
    return summary(node.attrs["function"]).effects if node.op is CALL else node.op.effects
