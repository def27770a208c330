"""Which variables need a derivative."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ad_compiler.ir.flow import Aliases, is_memory, transfers
from ad_compiler.ir.nodes import (
    CALL,
    CUSTOM,
    Block,
    Node,
    Operand,
    Var,
    free_variables,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, is_differentiable
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Primitive, Role

Graph = dict[Any, list[Any]]


def reachable(graph: Graph, starts: Iterable[Any]) -> set[Any]:
    seen, pending = set(), list(starts)
    while pending:
        if (item := pending.pop()) not in seen:
            seen.add(item)
            pending += graph.get(item, ())
    return seen


def differentiable_positions(node: Node) -> Sequence[int]:
    """The operands of a pure primitive that its result has a derivative by."""
    op = node.op
    assert isinstance(op, Primitive)
    is_truncation = op is ew.cast and not is_differentiable(node.result.type.dtype)
    if node.result.type.dtype == BOOL or (is_truncation and _is_float(node.operands[0])):
        return ()
    if isinstance(op, ew.Elementwise):
        return [position for position, partial in enumerate(op.partials) if partial]
    return [0] if op.linear else range(len(node.operands) if op.vjp else 0)


def _is_float(operand: Any) -> bool:
    return isinstance(operand, Var) and is_differentiable(operand.type.dtype)


class Activity:
    """Active is what depends on an input and influences an output. Memory counts by class."""

    def __init__(
        self, body: Block, aliases: Aliases, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> None:
        self.body, self.aliases, self.outputs = body, aliases, outputs
        self._forward: Graph = defaultdict(list)
        backward: Graph = defaultdict(list)
        self.dependences = list(self._dependences())
        for source, target, _ in self.dependences:
            self._forward[source].append(target)
            backward[target].append(source)
        self.varied = varied = self.influenced(inputs)
        self.active = varied & reachable(backward, map(self.key, outputs))
        holders: Graph = defaultdict(list)  # a sequence is active if something in it is
        for sequence in {aliases.find(n.operands[0]) for n in body.walk() if n.op is memory.append}:
            for slot in aliases.slots(sequence).values():
                holders[slot].append(sequence)
        self.active = reachable(holders, self.active)
        for node in body.walk():
            if node.op is CUSTOM and node.attrs["closed"]:
                self._refuse_hidden_inputs(node, varied)

    def _refuse_hidden_inputs(self, node: Node, varied: set[Any]) -> None:
        hidden = free_variables(node.regions[0], extents=False)
        if any(self.key(var) in varied for var in hidden):
            raise CompileError(
                "a function with a custom gradient uses a differentiated value that is not "
                "among its arguments",
                "Pass the value as an argument, or apply `stop_gradient` to it.",
                node.origin,
            )

    def influenced(self, sources: Iterable[Operand]) -> set[Any]:
        return reachable(self._forward, map(self.key, sources))

    def key(self, operand: Operand) -> Any:
        return self.aliases.find(operand) if is_memory(operand) else operand

    def __contains__(self, operand: Any) -> bool:
        return isinstance(operand, Var) and self.key(operand) in self.active

    def active_fields(self, sequence: Any) -> list[int]:
        return sorted(k for k, slot in self.aliases.slots(sequence).items() if slot in self.active)

    def _dependences(self) -> Iterator[tuple[Any, Any, Node]]:
        for source, target, node, _ in transfers(self.body):
            if isinstance(source, Var) and target.type.is_value and node.op is not CUSTOM:
                yield source, target, node
        for node in self.body.walk():
            for source, target in self._edges(node):
                yield source, target, node

    def _edges(self, node: Node) -> Iterable[tuple[Any, Any]]:
        op, operands, key, slot = node.op, node.operands, self.key, self.aliases.slot
        if op is CUSTOM:
            return [(x, node.results[k]) for x in operands for k in node.attrs["outputs"]]
        if op is CALL:  # it is opaque until it has a context: see autodiff/contexts.py
            if (context := node.attrs.get("context")) is None:
                return ()
            targets = [node.results[k] for k in context.outputs]
            targets += (key(operands[k]) for k in context.changed)
            return [
                *((key(operands[k]), node) for k in context.inputs),
                *((node, x) for x in targets),
            ]
        if op in (memory.read, memory.new):
            return [(key(operands[0]), key(node.result))]
        if op in (memory.write, memory.accumulate):
            return [(operands[1], key(operands[0]))]
        if op is memory.append:
            return [(key(x), slot(operands[0], k)) for k, x in enumerate(operands[1:])]
        if op is memory.get:
            return [(slot(operands[0], node.attrs["field"]), key(node.result))]
        if (
            isinstance(op, Primitive)
            and (op.role in (Role.PURE, Role.VIEW) or op.vjp is not None)
            and node.result.type.is_value
        ):
            return [(operands[k], node.result) for k in differentiable_positions(node)]
        return ()
