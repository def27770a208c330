"""Passes an array through a loop or a branch by value, if nothing else can see it afterwards.

A variable that is both assigned and changed in place, as by `p = a @ p` and `p /= p.sum()`, stands
for other memory in each iteration. Each such array would need a shadow, made in the forward pass
and kept on the tape.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ad_compiler.ir.builder import Rewriter, twins
from ad_compiler.ir.flow import Aliases
from ad_compiler.ir.nodes import IF, LOOP, Block, Node, Operand, Var, type_of
from ad_compiler.primitives import elementwise, memory
from ad_compiler.primitives.core import Role, Term, is_view, role_of, root_of
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code

_STORES = (memory.write, memory.accumulate)


def _references(operands: Iterable[Operand]) -> list[Any]:
    return [x for x in operands if isinstance(x, Var) and x.type.is_reference]


class _Ownership:
    """Finds the classes of references in which no two live variables share memory."""

    def __init__(self, body: Block) -> None:
        self.find = Aliases(body).find
        self.crossing: set[Any] = set()
        self.shared: set[Any] = set()
        self.written_in_part: set[Any] = set()
        self.handed_on: set[Any] = set()  # some region gives an array that it has not made
        self._home: dict[Var, tuple[Node | None, Node | None]] = {}
        self._share([*body.params, *body.results])
        self._visit(body, None, None, set())

    def _share(self, operands: Iterable[Operand]) -> None:
        self.shared.update(map(self.find, _references(operands)))

    def _move(self, operands: Sequence[Operand], loop: Node | None, gone: set[Var]) -> None:
        for var in _references(operands):
            self.crossing.add(self.find(var))
            if var in gone or var not in self._home or self._home[var][0] is not loop:
                self._share([var])
            gone.add(var)

    def _visit(self, block: Block, loop: Node | None, fence: Node | None, gone: set[Var]) -> None:
        """`loop` is the innermost region that is not a branch, and `fence` that is not a loop."""
        self._home.update(dict.fromkeys(_references(block.params), (loop, fence)))
        for node in block.nodes:
            for root in map(root_of, _references(node.operands)):
                if root in gone or self._home.get(root, (None, node))[1] is not fence:
                    self._share([root])
            if node.op in _STORES and (is_view(node.operands[0]) or node.operands[2:]):
                self.written_in_part.add(self.find(node.operands[0]))
            if node.op in (IF, LOOP):
                self._structured(node, loop, fence, gone)
            elif node.op not in (memory.new, memory.read, *_STORES):
                if role_of(node.op) is Role.VIEW:
                    continue
                self._share([*node.operands, *node.results])
                for region in node.regions:
                    self._share([*region.params, *region.results])
                    self._visit(region, node, node, set(gone))
            self._home.update(dict.fromkeys(_references(node.results), (loop, fence)))

    def _structured(
        self, node: Node, loop: Node | None, fence: Node | None, gone: set[Var]
    ) -> None:
        self._move(node.operands, loop, gone)
        inner, before = node if node.op is LOOP else loop, set(gone)
        for region in node.regions:
            self._visit(region, inner, fence, ended := set(before))
            self._move(region.results, inner, ended)
            gone |= ended
            old = (x for x in _references(region.results) if x.node not in region.nodes)
            self.handed_on.update(map(self.find, old))


class _Mover(Rewriter):
    """An array that is only written whole becomes a series of values. Any other is copied at each
    border, which costs no more than making it did."""

    def __init__(self, body: Block, is_for_reader: bool) -> None:
        super().__init__()
        found = _Ownership(body)
        self.find, owned = found.find, found.crossing - found.shared
        made = {self.find(x.result) for x in body.walk() if x.op is memory.new and is_for_reader}
        self.dissolved = (owned | made) - found.shared - found.written_in_part
        self.moved = self.dissolved | (owned - found.handed_on)
        self.contents: dict[Var, Operand] = {}

    def _is_in(self, operand: Operand, classes: set[Any]) -> bool:
        return type_of(operand).is_reference and self.find(operand) in classes

    def _content(self, var: Any) -> Operand:
        if not is_view(var):
            return self.contents[var]
        base = self._content(var.node.operands[0])
        return var.node.op.emit(self.builder, base, **self.attrs(var.node)).standing_for(var)

    def _sent(self, operand: Any) -> Operand:
        if self._is_in(operand, self.dissolved):
            return self._content(operand)
        if self._is_in(operand, self.moved):
            return memory.read.emit(self.builder, self.mapping[operand]).standing_for(operand)
        return self.operand(operand)

    def _declared(self, variables: Sequence[Var]) -> list[Var]:
        fresh = twins(variables, self.mapping)
        for old, var in zip(variables, fresh, strict=True):
            var.type = var.type.as_value() if self._is_in(old, self.moved) else var.type
        return fresh

    def _receive(self, variables: Sequence[Var], values: Sequence[Var]) -> None:
        for old, value in zip(variables, values, strict=True):
            if self._is_in(old, self.dissolved):
                self.contents[old] = value
            elif self._is_in(old, self.moved):
                self.mapping[old] = memory.new.emit(self.builder, value).standing_for(old)

    def _structured(self, node: Node) -> None:
        targets = (x.operands[0] for x in node.walk() if x.op in _STORES)
        changed: list[Any] = [x for x in dict.fromkeys(targets) if x in self.contents]
        extra, regions, before = changed * (node.op is LOOP), [], self.contents
        operands, attrs = list(map(self._sent, [*node.operands, *extra])), self.attrs(node)
        for region in node.regions:
            self.contents, params = dict(before), [*region.params, *extra]
            with self.builder.inside(Block(self._declared(params))) as copy:
                self._receive(params, copy.params)
                self.splice(region)
                copy.results = list(map(self._sent, [*region.results, *changed]))
            regions.append(copy)
        self.contents, results = before, self._declared([*node.results, *changed])
        self.builder.add(node.op, operands, attrs, results, regions)
        self._receive([*node.results, *changed], results)

    def visit(self, node: Node) -> None:
        if node.op in (IF, LOOP):
            self._structured(node)
        elif node.op is memory.new and self._is_in(node.result, self.dissolved):
            self.contents[node.result] = self.operand(node.operands[0])
        elif not (node.operands and self._is_in(node.operands[0], self.dissolved)):
            self.copy(node)
        elif node.op is memory.read:
            content, indices = self._content(node.operands[0]), self.operands(node.operands[1:])
            picked = indices and memory.gather.emit(self.builder, content, *indices)
            self.mapping[node.result] = picked.standing_for(node.result) if picked else content
        elif node.op in _STORES:
            target: Any = node.operands[0]
            old = Term(self.builder, self.contents[target])
            new = Term(self.builder, self.operand(node.operands[1]))
            new = elementwise.add(old, new) if node.op is memory.accumulate else new
            self.contents[target] = content = new.broadcast_to(old.shape).operand
            if isinstance(content, Var) and content.node and not content.name:
                content.name = target.name


def move_arrays(body: Block, is_for_reader: bool = False) -> Block:
    """For a reader, `x *= y` makes a new value even of an array that stays in one block."""
    makers = (IF, LOOP, *[memory.new] * is_for_reader)
    if not any(node.op in makers and _references(node.results) for node in body.walk()):
        return body
    mover = _Mover(body, is_for_reader)
    return remove_dead_code(mover.region(body)) if mover.moved else body
