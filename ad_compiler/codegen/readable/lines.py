"""Which values get a line of their own, and which wait to be part of a longer expression."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import gast

from ad_compiler.codegen.readable import syntax
from ad_compiler.codegen.readable.idioms import IDIOM, gives_two
from ad_compiler.codegen.readable.sharing import SHARING
from ad_compiler.codegen.readable.spelling import Speller
from ad_compiler.codegen.readable.syntax import (
    Tree,
    assign,
    name,
    one_or_tuple,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.flow import Aliases, effects_of
from ad_compiler.ir.nodes import (
    OPTIONAL,
    RECURSIVE,
    Block,
    Const,
    Function,
    Node,
    Operand,
    Var,
    defined,
    direct_uses,
    mentioned,
    uses,
)
from ad_compiler.ir.origin import Origin, line_of
from ad_compiler.ir.types import INDEX
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, role_of
from ad_compiler.primitives.elementwise import Elementwise, alias, negative

LONGEST_EXPRESSION = 90
SHORT = 16
DIRECT = (memory.read, memory.write, memory.accumulate)


class Module(Protocol):
    """What a function's writer needs of the module that it is in."""

    risky: set[Any]

    def signature(self, function: Function) -> Any: ...

    def global_name(self, wanted: str) -> str: ...

    def table(self, literal: memory.Literal) -> str: ...

    def exception(self, error: type) -> str: ...

    def caption(self, origin: Any) -> str: ...


class Lines:
    """The lines of one function. A subclass has a method `_<name>` for each impure primitive."""

    def __init__(self, body: Block, module: Module, is_apart: bool) -> None:
        """Unless its parameters are known to be apart, they may share memory."""
        self.module, self.params = module, body.params
        self.aliases = Aliases(body, None if is_apart else lambda _: None)
        self.speller = Speller(self.variable, module.table, self._named_extent)
        self.extents: dict[sizes.Apply, Var] = {}  # the long ones that have a name here
        arrays = (x for node in body.walk() for x in node.results if x.name[:1] not in OPTIONAL)
        self.lengths = {
            getattr(x.type.shape[0], "atom", None): f"len_{x.name}"
            for x in reversed([*arrays])
            if x.type.shape and not x.name.startswith("d_")
        }
        self.lines: list[Tree] = []
        self.origin: Origin | None = None
        self.commented: Any = None
        self.recursions: dict[Any, str] = {}
        self.in_recursion = False
        self.saved: dict[Function, Var] = {}  # by the adjoint that takes it
        self.users: dict[Var, list[Node | None]] = defaultdict(list)  # None: it leaves its block
        self.local_uses: Counter[Operand] = Counter()
        self.waiting: dict[Var, tuple[Tree, bool]] = {}  # and whether the expression reads memory
        self.repeated: dict[Var, Node] = {}  # views, spelt out at each use
        self.borrowed: set[Var] = set()  # values that are still in the memory they were read from
        self.same_as: dict[Var, Var] = {}
        self.took_memory = False
        self.uses = functools.cache(lambda node: uses(node, extents=False))
        self._count(body)
        captured = {var for node in body.walk() if node.op is RECURSIVE for var in uses(node)}
        self.reshaped = {self.aliases.find(n.result) for n in body.walk() if n.op is views.reshape}
        # A rank-0 reference that is only ever used directly is just a Python variable.
        self.cells = {
            node.result
            for node in body.walk()
            if node.op is memory.new and not node.result.type.shape and node.result not in captured
            if all(user is not None and user.op in DIRECT for user in self.users[node.result])
        }

    def _count(self, block: Block) -> None:
        own = set(defined(block))
        for node in block.nodes:
            for var in direct_uses(node, extents=False):
                self.users[var].append(node)
            self.local_uses.update(x for x in node.operands if x in own)
            for var in mentioned([result.type.shape for result in node.results]):
                self.users[var] += [node, node]  # an extent always has a name
            for region in node.regions:
                self._count(region)
        for var in mentioned(block.results):
            self.users[var].append(None)
        self.local_uses.update(x for x in block.results if x in own)

    def variable(self, var: Var) -> Tree:
        if var in self.waiting:
            tree, reads_memory = self.waiting.pop(var)
            self.took_memory |= reads_memory
            return tree
        self.took_memory |= var in self.borrowed
        if var in self.repeated:
            tree = self.speller.node(self.repeated[var])
            if var.type.is_reference and not var.type.shape and isinstance(tree, gast.Subscript):
                keys = tree.slice.elts if isinstance(tree.slice, gast.Tuple) else [tree.slice]
                tree.slice = syntax.tree_of((*keys, ...))
            return tree
        return name(self.same_as.get(var, var))

    def _named_extent(self, atom: sizes.Apply, tree: Callable[[], Tree]) -> Tree:
        if atom not in self.extents:
            inner = [x for x in sizes.of(atom).symbols if x.name]
            is_bound = atom.function == "min" and inner
            text = f"{inner[0].name.lstrip(OPTIONAL)}_clamped" if is_bound else "extent"
            text = self.lengths.get(atom, text)
            self.write(assign(name(var := Var(INDEX, OPTIONAL + text)), tree()))
            self.extents[atom] = var
        return name(self.extents[atom])

    def write(self, line: Tree) -> None:
        self._caption()
        self.lines.append(line)

    def _caption(self) -> None:
        is_users = self.origin and not self.origin.visible()[0].internal
        if is_users and line_of(self.origin) != self.commented:
            self.commented = line_of(self.origin)
            self.lines.append(syntax.comment(self.module.caption(self.origin)))

    def _cite(self) -> None:
        """A line that only passes a gradient on joins the caption of the next."""
        count = len(self.lines)
        self._caption()
        for caption in self.lines[count:]:
            caption.is_cited = True

    def block(self, block: Block, targets: Sequence[Var] | None) -> list[Tree]:
        """Statements that end by assigning the results to `targets`, or by returning them."""
        outer, self.lines = self.lines, []
        latest = None
        for position, node in enumerate(block.nodes):
            if node.origin and line_of(node.origin) != line_of(latest):
                self.origin = latest
                self._end_line()
            self.origin, self.took_memory, latest = node.origin, False, node.origin or latest
            self.nodes, self.rest = block.nodes, block.nodes[position + 1 :]
            getattr(self, f"_{node.op.name}", self._pure)(node)
        pairs = [(t, r) for t, r in zip(targets or (), block.results, strict=False) if t is not r]
        if targets is None:
            self._caption_for(block.results)
            self.results = list(map(self.speller.operand, block.results))
        else:
            self._move(pairs)
        lines, self.lines = self.lines, outer
        return lines

    def _caption_for(self, operands: Sequence[Operand]) -> None:
        """Name the line of what is still to be computed as these leave their block."""
        for operand in operands:
            tree, _ = self.waiting.get(operand, (None, False))  # type: ignore[arg-type]
            if tree is not None and not isinstance(tree, gast.Name):
                self.origin = operand.node.origin  # type: ignore[union-attr]
                return self._caption()

    def _move(self, pairs: Sequence[tuple[Var, Operand]]) -> None:
        """A parallel assignment, on one line only where the order would matter."""
        self._caption_for([source for _, source in pairs])
        moves = [(target, self.speller.operand(source)) for target, source in pairs]
        while moves:
            read = [
                {n.id for n in gast.walk(tree) if isinstance(n, gast.Name)} for _, tree in moves
            ]
            free = [
                k
                for k, (t, _) in enumerate(moves)
                if not any(t in r for j, r in enumerate(read) if j != k)
            ]
            chosen = [moves.pop(free[0])] if free else [moves.pop() for _ in list(moves)][::-1]
            targets, values = zip(*chosen, strict=True)
            self.lines.append(assign(one_or_tuple(map(name, targets)), one_or_tuple(values)))

    def _define(self, var: Var, tree: Tree) -> None:
        is_single = len(self.users[var]) == 1 and self.local_uses[var] == 1
        is_nameless = var.name[:1] in OPTIONAL or (is_single and self._only_becomes_memory(var))
        is_single = is_single and not self._meets_idiom(var, tree)
        if is_single and is_nameless and syntax.width(tree) <= LONGEST_EXPRESSION:
            self.waiting[var] = tree, self.took_memory
        else:
            self.write(assign(name(var), tree))

    def _meets_idiom(self, var: Var, tree: Tree) -> bool:
        """A helper's call stands on a line of its own, with short arguments."""
        user = self.users[var][0]
        is_argument = user is not None and IDIOM in user.attrs and syntax.width(tree) > SHORT
        return is_argument or (var.node is not None and gives_two(var.node))

    def _only_becomes_memory(self, var: Var) -> bool:
        user = self.users[var][0]
        return user is not None and user.op is memory.new and user.result.name == var.name

    def _settle(self, everything: bool = False) -> None:
        """Evaluate what is waiting, before memory changes or a region begins."""
        for var, (tree, reads_memory) in list(self.waiting.items()):
            if reads_memory or everything:
                del self.waiting[var]
                self.write(assign(name(var), tree))

    def _end_line(self) -> None:
        """What may fail, and each share of a gradient, stands under its own line's caption."""
        is_risky = line_of(self.origin) in self.module.risky
        for var in [x for x in self.waiting if is_risky or x.name.startswith(f"{OPTIONAL}d_")]:
            self.write(assign(name(var), self.waiting.pop(var)[0]))

    def _is_idle_copy(self, node: Node) -> bool:
        """Whether it would only give an invented name to a value that has a name already."""
        if node.op is not alias or node.result.name[:1] not in OPTIONAL:
            return False
        (source,) = node.operands
        return isinstance(source, Var) and source not in self.waiting

    def _only_negates_gradient(self, node: Node) -> bool:
        """Each use can say `-d_x` itself, which spares the reader a name."""
        if node.op is not negative or not node.result.name.startswith(f"{OPTIONAL}d_"):
            return False
        source: Any = node.operands[0]
        users = self.users[node.result]
        is_arithmetic = all(user and isinstance(user.op, Elementwise) for user in users)
        return is_arithmetic and source not in self.borrowed and source not in self.repeated

    def _pure(self, node: Node) -> None:
        var, self.took_memory = node.result, role_of(node.op) is Role.LOAD
        if node.op in SHARING and node.operands[0] in self.borrowed:
            self.borrowed.add(var)
        if self._is_idle_copy(node):
            source: Any = node.operands[0]
            self._cite()
            if source in self.repeated:
                self.repeated[var] = self.repeated[source]
            else:
                self.same_as[var] = self.same_as.get(source, source)
            return
        is_view = node.op in (views.index, views.transpose) or var.type.is_reference
        is_fill = node.op is views.broadcast and isinstance(node.operands[0], Const)
        is_view |= is_fill or self._only_negates_gradient(node)
        is_safe = line_of(node.origin) not in self.module.risky or var.type.is_reference
        is_brief = is_safe and all(
            x not in self.waiting for x in mentioned([*node.operands, *node.attrs.values()])
        )
        is_extent = any(user is not None and var not in user.operands for user in self.users[var])
        if (
            is_view
            and is_brief
            and not is_extent
            and (var.name[:1] in OPTIONAL or var.type.is_reference)
        ):
            self.repeated[var] = node
        elif effects_of(node):  # it may fail, so it keeps its turn even if nothing reads it
            call = self.speller.node(node)
            call.has_effects = True
            self.write(assign(name(var if self.users[var] else "_"), call))
        else:
            self._define(var, self.speller.node(node))
