"""Refuses a derivative by a Tensor that would pass where MindSpore lets none through.

There `x.item()` and the content of an assigned Parameter count as constants, although they depend
on `x`. Either answer would surprise someone, so the program has to say which it means.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir.builder import Rewriter
from ad_compiler.ir.flow import Aliases, transfers
from ad_compiler.ir.nodes import CALL, CUSTOM, JVP, LOOP, PULLBACK, RECURSIVE, VJP, Block, Node, Var
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import is_differentiable
from ad_compiler.library.barriers import barrier
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Primitive, Role, root_of

_STORES = (memory.write, memory.accumulate)
_BEFORE = -1


class Crossing(CompileError):
    """A gradient would pass a barrier."""


class WithoutBarriers(Rewriter):
    def visit(self, node: Node) -> None:
        if node.op is barrier:
            self.mapping[node.result] = self.operand(node.operands[0])
        else:
            self.copy(node)


class _Mark(NamedTuple):
    """A variable's memory holds something from `cause`, for any node later than `time`."""

    time: int
    cause: Any = None


class _Flow:
    """What depends differentiably on what, in IR that still has NumPy's aliasing."""

    def __init__(self, body: Block) -> None:
        self.time: dict[Node, int] = {}
        # A write is seen by all of the outermost loop around it.
        self.seen_after: dict[Node, int] = {}
        self._number(body, None)
        self._aliases: dict[Any, list[Any]] = defaultdict(list)
        self._owners: dict[Any, list[Any]] = defaultdict(list)
        self._uses: dict[Any, list[tuple[Node, Any]]] = defaultdict(list)
        for owner, alias in self._sharing(body):
            self._aliases[owner].append(alias)
            self._owners[alias].append(owner)
        for node in body.walk():
            targets = self.owners(node.operands[0]) if node.op in _STORES else None
            for source, target in _dependences(node, targets):
                self._uses[source].append((node, target))

    def _number(self, block: Block, loop: int | None) -> None:
        for node in block.nodes:
            now = self.time[node] = len(self.time)
            self.seen_after[node] = now if loop is None else loop
            repeats = node.op in (LOOP, RECURSIVE)
            for region in node.regions:
                self._number(region, now if repeats and loop is None else loop)

    @staticmethod
    def _sharing(body: Block) -> Iterator[tuple[Any, Any]]:
        slot = Aliases(body).slot
        for source, target, node, _ in transfers(body):
            if node.op is not CUSTOM and target.type.is_value:
                yield source, target
        for node in body.walk():
            if _is_view(node):
                yield node.operands[0], node.result
            elif node.op is memory.append:
                sequence, *fields = node.operands
                yield from ((field, slot(sequence, k)) for k, field in enumerate(fields))
            elif node.op is memory.get:
                yield slot(node.operands[0], node.attrs["field"]), node.result

    def owners(self, var: Any) -> set[Any]:
        """Every variable whose memory `var` may show."""
        found, pending = set(), [var, root_of(var)]
        while pending:
            if isinstance(each := pending.pop(), Var) and each not in found:
                found.add(each)
                pending += self._owners.get(each, ())
        return found

    def spread(self, starts: Iterable[tuple[Any, _Mark]]) -> dict[Any, _Mark]:
        marks: dict[Any, _Mark] = {}
        pending = list(starts)
        while pending:
            var, mark = pending.pop()
            if var in marks and marks[var].time <= mark.time:
                continue
            marks[var] = mark
            pending += [(alias, mark) for alias in self._aliases.get(var, ())]
            for node, target in self._uses.get(var, ()):
                if mark.time < self.time[node]:
                    since = self.seen_after[node] if node.op in _STORES else _BEFORE
                    pending.append((target, mark._replace(time=since)))
        return marks


def _is_view(node: Node) -> bool:
    is_window = node.op in (views.broadcast, views.unfold)
    return is_window or (isinstance(node.op, Primitive) and node.op.role is Role.VIEW)


def _dependences(node: Node, written: Collection[Any] | None) -> list[tuple[Any, Any]]:
    op, operands, results = node.op, node.operands, node.results
    sources: Sequence[Any] = ()
    if written is not None:
        return [(operands[1], target) for target in written]
    if op in (VJP, JVP):  # a derivative may depend on whatever the function does
        (region,) = node.regions
        outputs = [results[k] for k in node.attrs["outputs"]]
        sources, results = outputs + operands[len(region.params) :], results[len(region.results) :]
        return [(source, target) for source in sources for target in results]
    if op in (PULLBACK, CUSTOM, CALL):
        sources = operands
    elif isinstance(op, ew.Elementwise):
        sources = [x for x, partial in zip(operands, op.partials, strict=False) if partial]
    elif isinstance(op, Primitive) and not _is_view(node):
        sources = operands[:1] if op.linear else operands if op.vjp else ()
    return [(x, y) for x in sources for y in results if is_differentiable(y.type.dtype)]


def _increment(node: Node) -> Any:
    """What a store adds to its target, if that is all it does."""
    target, value = node.operands[:2]
    if node.op is memory.accumulate:
        return value
    made = getattr(value, "node", None)
    if made is None or made.op not in (ew.add, ew.subtract):
        return None
    return made.operands[1] if made.operands[0] is target else None


def _taken(node: Node) -> Crossing:
    is_operand = node.attrs.get("is_operand")
    other = "write the operation out as a formula" if is_operand else "go on with the Tensor itself"
    return Crossing(
        f"a gradient would pass through {node.attrs['what']}, where MindSpore lets none through",
        "To hold the value constant, as MindSpore does, apply ops.stop_gradient to the Tensor "
        f"first. To differentiate it, {other}.",
        node.origin,
    )


def _read_back(node: Node) -> Crossing:
    return Crossing(
        "a gradient would pass through this assignment to a Parameter, which is read afterwards; "
        "MindSpore lets none through",
        "To hold the Parameter constant, as MindSpore does, assign ops.stop_gradient(value). "
        "To differentiate the value, keep it in a variable and go on computing with that.",
        node.origin,
    )


def _replaced(node: Node) -> Crossing:
    return Crossing(
        "this replaces a Parameter that is differentiated and then read, so its gradient could be "
        "the one by the old value or, as in MindSpore, by the new",
        "For the new value, assign it before the differentiated function is called. "
        "For the old, keep the new one in a variable and go on computing with that.",
        node.origin,
    )


def refuse_crossings(
    body: Block, inputs: Sequence[Var], outputs: Sequence[Any], parameters: set[Any]
) -> None:
    """`inputs` are the Tensors that `outputs` are differentiated by."""
    suspects = [node for node in body.walk() if node.op is barrier or node.op in _STORES]
    if not suspects or not inputs:
        return
    flow = _Flow(body)
    varied = flow.spread((var, _Mark(_BEFORE)) for var in inputs)
    asked_for = set(inputs) - parameters
    starts: list[tuple[Any, _Mark]] = []
    for node in suspects:
        if node.op is barrier:
            is_wanted = node.attrs.get("is_operand") and asked_for & flow.owners(node.operands[0])
            if not is_wanted and (mark := varied.get(node.operands[0])):
                starts.append((node.result, _Mark(mark.time, (_taken, node))))
            continue
        increment = _increment(node)
        stored = varied.get(node.operands[1] if increment is None else increment)
        for owner in parameters & flow.owners(node.operands[0]):
            if owner in inputs and increment is None:
                starts.append((owner, _Mark(flow.seen_after[node], (_replaced, node))))
            elif stored and stored.time < flow.time[node]:
                starts.append((owner, _Mark(flow.seen_after[node], (_read_back, node))))
    crossed = flow.spread(starts)
    for output in outputs:
        if output in crossed:
            refusal, node = crossed[output].cause
            raise refusal(node)
