"""Turns NumPy's semantics, where any array may be written, into values and references.

An array that nothing writes to, under any name, is a value. The others are references. An array
crosses the border of a region as a value unless some later write could tell the difference, and
after its last write a reference is read once and used as a value.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir.builder import Rewriter, substitute
from ad_compiler.ir.flow import Aliases, Partition, transfers
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    CUSTOM,
    IF,
    JVP,
    LOOP,
    RECUR,
    RECURSIVE,
    VJP,
    Block,
    Function,
    Node,
    Operand,
    Var,
    type_of,
)
from ad_compiler.ir.origin import CompileError, explained
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, role_of
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.names import name_values
from ad_compiler.transforms.cleanup.simplify import simplify

_READ_ONLY_VIEWS = (views.broadcast, views.unfold)
_DERIVATIVES = (VJP, JVP, CUSTOM)


def _is_view(node: Node | None) -> bool:
    return node is not None and (role_of(node.op) is Role.VIEW or node.op in _READ_ONLY_VIEWS)


def _root(operand: Any) -> Any:
    while isinstance(operand, Var) and _is_view(operand.node):
        operand = operand.node.operands[0]  # type: ignore[union-attr]
    return operand


class _Moment(NamedTuple):
    time: int
    loops: tuple[Node, ...]  # around it; a recursive region counts as one


class _Writes(Partition):
    """Which arrays may share memory that is written, and when."""

    def __init__(self, body: Block) -> None:
        super().__init__()
        self.start: dict[Node, _Moment] = {}
        self.end: dict[Node, _Moment] = {}
        self.born: dict[Any, _Moment] = defaultdict(lambda: _Moment(-1, ()))
        self.moments: dict[Any, list[_Moment]] = {}
        self.members: dict[Any, list[Any]] = {}
        self.strided: set[Any] = set()  # variables that may stand for a view with gaps
        self._clock = itertools.count()
        self._number(body, ())
        self._sequences = Aliases(body)
        self._flows: list[tuple[Any, Any]] = []  # the first may become the second
        self._resolve(list(self._crossings(body)))
        while new := {b for a, b in self._flows if b not in self.strided and not self._is_dense(a)}:
            self.strided |= new

    def _number(self, block: Block, loops: tuple[Node, ...]) -> None:
        self.born.update(dict.fromkeys(block.params, _Moment(next(self._clock), loops)))
        for node in block.nodes:
            self.start[node] = now = _Moment(next(self._clock), loops)
            if node.op in (memory.write, memory.accumulate):
                self.moments.setdefault(_root(node.operands[0]), []).append(now)
            for region in node.regions:
                self._number(region, (*loops, node) if node.op in (LOOP, RECURSIVE) else loops)
            self.end[node] = _Moment(next(self._clock), loops)
            self.born.update(dict.fromkeys(node.results, self.end[node]))

    def slot(self, node: Node, field: int) -> Any:
        return self._sequences.slot(node.operands[0], field)

    def _crossings(self, body: Block) -> Iterable[tuple[Any, Any, _Moment, Node | None]]:
        for source, target, node, late in transfers(body):
            if not target.type.is_value or (late and node.op in _DERIVATIVES):
                continue
            self._flows.append((source, target))
            moment = self.end[node] if late else self.start[node]
            if late and node.op in (LOOP, RECURSIVE):
                moment = _Moment(moment.time, (*moment.loops, node))
            if late and (node.op is RECUR or (node.op is LOOP and target in node.results)):
                self.union(source, target)  # one variable under two names
            else:
                yield source, target, moment, node if node.op in _DERIVATIVES else None
        for node in body.walk():
            if node.op is memory.get and node.result.type.is_value:
                self.union(slot := self.slot(node, node.attrs["field"]), node.result)
                self._flows.append((slot, node.result))
            for position, field in enumerate(node.operands[1:] if node.op is memory.append else ()):
                if type_of(field).is_value:
                    self._flows.append((field, slot := self.slot(node, position)))
                    yield field, slot, self.start[node], None

    def union(self, a: Any, b: Any) -> None:
        a, b = self.find(a), self.find(b)
        if a != b:
            super().union(a, b)
            self.members[a] = self.members.get(a, [a]) + self.members.pop(b, [b])
            if b in self.moments:
                self.moments.setdefault(a, []).extend(self.moments.pop(b))

    def _resolve(self, pending: list[tuple[Any, Any, _Moment, Node | None]]) -> None:
        while True:
            for crossing in (waiting := list(pending)):
                source, target, moment, region = crossing
                seen = self.within(source, region) if region else self.after(source, moment)
                if isinstance(_root(source), Var) and (seen or self.is_written(target)):
                    self.union(target, _root(source))
                    pending.remove(crossing)
            if len(pending) == len(waiting):
                break

    def _of(self, operand: Any) -> list[_Moment]:
        return self.moments.get(self.find(_root(operand)), [])

    def is_written(self, operand: Any) -> bool:
        return bool(self._of(operand))

    def within(self, operand: Any, node: Node) -> bool:
        return any(self.start[node].time <= m.time < self.end[node].time for m in self._of(operand))

    def after(self, operand: Any, moment: _Moment) -> bool:
        """Whether the memory that `operand` has at `moment` may be written later."""
        group = self.find(_root(operand))
        members = self.members.get(group, [group])
        repeats = {
            loop
            for loop in moment.loops
            if (loop.op is RECURSIVE and len(members) > 1)
            or any(loop not in self.born[member].loops for member in members)
        }
        return any(
            m.time >= moment.time or repeats.intersection(m.loops) for m in self._of(operand)
        )

    def between(self, operand: Any, first: Node, last: Node) -> bool:
        begin, finish = self.start[first], self.start[last]
        repeats = set(finish.loops) - set(begin.loops)
        moments = self._of(operand)
        return any(
            begin.time < m.time < finish.time or repeats.intersection(m.loops) for m in moments
        )

    def _is_dense(self, operand: Any) -> bool:
        node = operand.node if isinstance(operand, Var) else None
        if node is None or not _is_view(node):
            return operand not in self.strided
        return views.keeps_density(node) and self._is_dense(node.operands[0])

    def is_opaque_view(self, node: Node) -> bool:
        """Whether memory cannot be addressed through this view."""
        if node.op is views.reshape:
            return not (views.splits_vector(node) or self._is_dense(node.operands[0]))
        return node.op in _READ_ONLY_VIEWS


class _Level(NamedTuple):
    """A block that is being rewritten, and the node of it that the cursor is in."""

    target: Block
    current: list[Node]
    frozen: dict[Any, Operand]


class _Resolver(Rewriter):
    def __init__(self, body: Block) -> None:
        super().__init__()
        self.writes = _Writes(body)
        self.levels: list[_Level] = []
        self.recursions: dict[Any, Node] = {}
        self.final_views: dict[Var, Operand] = {}  # those taken after the last write

    @property
    def node(self) -> Node:
        return self.levels[-1].current[0]

    def _declare(self, variables: Sequence[Var], may_be_references: bool = True) -> list[Var]:
        fresh = [var.twin() for var in variables]
        self.bind(variables, fresh)
        for old, var in zip(variables, fresh, strict=True):
            var.type = substitute(var.type, self.mapping)
            if may_be_references and self.writes.is_written(old):
                var.type = var.type.as_reference()
        return fresh

    def block(self, source: Block, owner: Node | None, targets: Sequence[Any] = ()) -> Block:
        """`targets` are the variables that the results become, if they may be references."""
        with self.builder.inside(Block(self._declare(source.params))) as copy:
            self.levels.append(level := _Level(copy, [], {}))
            for node in source.nodes:
                level.current[:] = [node]
                self.builder.origin = node.origin
                self.visit(node)
            level.current[:] = [ending := Node(IF, [], origin=self.builder.origin)]
            last = self.writes.end[owner] if owner else _Moment(2**62, ())
            loops = (*last.loops, owner) if owner and owner.op in (LOOP, RECURSIVE) else last.loops
            self.writes.start[ending] = self.writes.end[ending] = _Moment(last.time, loops)
            copy.results = self._passed(source.results, targets)
            self.levels.pop()
        return copy

    def _passed(self, sources: Sequence[Operand], targets: Sequence[Any]) -> list[Operand]:
        return [
            self.reference(source) if self.writes.is_written(target) else self.value(source)
            for source, target in itertools.zip_longest(sources, targets[: len(sources)])
        ]

    def _view(self, var: Any, base: Operand) -> Var:
        return var.node.op.emit(self.builder, base, **self.attrs(var.node)).standing_for(var)

    def reference(self, operand: Any) -> Operand:
        if not isinstance(operand, Var):
            return memory.new.emit(self.builder, self.operand(operand))
        if not _is_view(operand.node):
            return self.mapping[operand]
        assert operand.node is not None
        if operand.node.op in _READ_ONLY_VIEWS:
            if role_of(self.node.op) is not Role.STORE or self.node.op is memory.append:
                raise CompileError(
                    "a broadcast view of an array that is written later leaves a branch or a loop",
                    "Copy the view.",
                    self.builder.origin,
                )
            raise explained(ValueError, "assignment destination is read-only", self.builder.origin)
        if self.writes.is_opaque_view(operand.node):
            raise self._uncertain_reshape()
        return self._view(operand, self.reference(operand.node.operands[0]))

    def _uncertain_reshape(self) -> CompileError:
        return CompileError(
            "this array is reshaped from a view with gaps, so NumPy may or may not have copied it, "
            "and a write makes the difference matter",
            "Call .copy() before reshaping.",
            self.builder.origin,
        )

    def _is_addressable(self, var: Any) -> bool:
        if not _is_view(var.node):
            return True
        return not self.writes.is_opaque_view(var.node) and self._is_addressable(
            var.node.operands[0]
        )

    def value(self, operand: Any) -> Operand:
        if not self.writes.is_written(operand):
            return self.operand(operand)
        if operand in self.final_views:
            return self.final_views[operand]
        frozen = self._frozen(_root(operand))
        if frozen is None and self._is_addressable(operand):
            return memory.read.emit(self.builder, self.reference(operand)).standing_for(operand)
        if not _is_view(node := operand.node):
            return frozen  # type: ignore[return-value]
        is_uncertain = node.op is views.reshape and self.writes.is_opaque_view(node)
        if is_uncertain and self.writes.between(operand, node, self.node):
            raise self._uncertain_reshape()
        return self._view(operand, self.value(node.operands[0]))

    def _frozen(self, root: Var) -> Operand | None:
        """The whole content of `root`, read where it is known to stay as it is."""
        for level in self.levels:
            (node,) = level.current
            start = self.writes.start[node]
            if self.writes.born[root].time > start.time:
                continue
            is_final = not self.writes.after(root, start)
            if is_final or (node.op in _DERIVATIVES and not self.writes.within(root, node)):
                key = root if is_final else (root, node)
                if key not in level.frozen:
                    with self.builder.inside(level.target):
                        content = memory.read.emit(self.builder, self.mapping[root])
                    level.frozen[key] = content.standing_for(root)
                return level.frozen[key]
        return None

    def visit(self, node: Node) -> None:
        op, writes = node.op, self.writes
        if _is_view(node) and writes.is_written(node.result):
            if not writes.after(node.result, writes.start[node]):
                self.final_views[node.result] = self.value(node.result)
            return  # any other is made where it is used
        if op is memory.copy:
            content = self.value(node.operands[0])
            is_own = isinstance(content, Var) and not content.name and content.node
            if is_own and content.node.origin == node.origin:  # type: ignore[union-attr]
                content.standing_for(node.result)  # type: ignore[union-attr]
            self.mapping[node.result] = content
        elif op in (memory.write, memory.accumulate):
            if not isinstance(_root(node.operands[0]), Var):
                raise CompileError("this constant cannot be written to", "Copy it.", node.origin)
            target, *rest = node.operands
            self.builder.add(op, [self.reference(target), *map(self.value, rest)], node.attrs)
        elif op is memory.gather and self._reads_memory(node.operands[0]):
            target, *indices = node.operands
            operands = [self.reference(target), *map(self.value, indices)]
            self.builder.add(memory.read, operands, {}, self._declare(node.results, False))
        elif op in (memory.append, memory.get):
            return self._record(node)
        elif op is CALL:
            operands, attrs = (
                list(map(self.value, node.operands)),
                _resolved(node.attrs["function"]),
            )
            self.builder.add(op, operands, attrs, self._declare(node.results, False))
        elif node.regions or op is RECUR:
            self._structured(node)
            if op not in _DERIVATIVES:
                return
        else:
            operands, attrs = list(map(self.value, node.operands)), self.attrs(node)
            self.builder.add(op, operands, attrs, self._declare(node.results, False))
        for result in filter(writes.is_written, node.results):
            self.mapping[result] = array = memory.new.emit(self.builder, self.mapping[result])
            array.standing_for(result)

    def _reads_memory(self, operand: Any) -> bool:
        is_live = self.writes.is_written(operand) and self._frozen(_root(operand)) is None
        return is_live and self._is_addressable(operand)

    def _record(self, node: Node) -> None:
        layout = node.attrs["layout"]
        slots = [self.writes.slot(node, position) for position in range(len(layout))]
        pairs = zip(layout, slots, strict=True)
        fields = [t.as_reference() if self.writes.is_written(slot) else t for t, slot in pairs]
        attrs = self.attrs(node) | {"layout": memory.layout_of(fields)}
        results = self._declare(node.results)
        if results:
            attrs["type"] = results[0].type
        rest = self._passed(node.operands[1:], () if results else slots)
        self.builder.add(node.op, [self.operand(node.operands[0]), *rest], attrs, results)

    def _structured(self, node: Node) -> None:
        if node.op is RECURSIVE:
            self.recursions[node.attrs["label"]] = node
        first = (self.recursions[node.attrs["label"]] if node.op is RECUR else node).regions[0]
        params = first.params[1:] if node.op is LOOP else first.params
        if node.op is CUSTOM and any(map(self.writes.is_written, params)):
            raise CompileError(
                "a function with a custom gradient writes to its argument",
                "Let it work on a copy.",
                node.origin,
            )
        operands, attrs = self._passed(node.operands, params), self.attrs(node)
        shares = node.op in (IF, LOOP, RECURSIVE, RECUR, CHECKPOINT)
        regions = [self.block(each, node, node.results if shares else ()) for each in node.regions]
        self.builder.add(node.op, operands, attrs, self._declare(node.results, shares), regions)


def _resolved(composite: Function) -> dict[str, Function]:
    """A composite writes only to arrays of its own."""
    if "resolved" not in composite.derived:
        body = name_values(simplify(resolve_references(remove_dead_code(composite.body))))
        composite.derived["resolved"] = dataclasses.replace(composite, body=body, derived={})
    return {"function": composite.derived["resolved"]}


def resolve_references(body: Block) -> Block:
    """A parameter of the result is a reference if the program may write to it."""
    return _Resolver(body).block(body, None)
