"""One block as statements: which values get a line of their own, and how memory is spelt."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import gast

from ad_compiler.codegen.readable import syntax
from ad_compiler.codegen.readable.checks import line_of
from ad_compiler.codegen.readable.sharing import SHARING, keeps, shared_results
from ad_compiler.codegen.readable.spelling import Speller
from ad_compiler.codegen.readable.syntax import (
    Tree,
    assign,
    expression,
    name,
    one_or_tuple,
    statement,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.flow import Aliases, effects_of, is_memory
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
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.types import INDEX, SEQUENCE
from ad_compiler.primitives import memory, messages, views
from ad_compiler.primitives.core import Role, role_of

LONGEST_EXPRESSION = 90
_DIRECT = (memory.read, memory.write, memory.accumulate)


class Module(Protocol):
    """What a function's writer needs of the module that it is in."""

    risky: set[Any]

    def signature(self, function: Function) -> Any: ...

    def global_name(self, wanted: str) -> str: ...

    def table(self, literal: memory.Literal) -> str: ...

    def exception(self, error: type) -> str: ...

    def caption(self, origin: Any) -> str: ...


def is_spelt(function: Function) -> bool:
    """Whether a call of it is shown as the call of NumPy that the user wrote."""
    return bool(function.spelling)


class Writer:
    """Writes the body of one function."""

    def __init__(self, body: Block, module: Module, is_apart: bool) -> None:
        """Unless its parameters are known to be apart, they may share memory."""
        self.module, self.params = module, body.params
        self.aliases = Aliases(body, None if is_apart else lambda _: None)
        self.speller = Speller(self.variable, module.table, self._named_extent)
        self.extents: dict[sizes.Apply, Var] = {}  # the long ones that have a name here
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
            if all(user is not None and user.op in _DIRECT for user in self.users[node.result])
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
            text = f"{inner[0].name.lstrip(OPTIONAL)}_clamped" if is_bound else "length"
            self.write(assign(name(var := Var(INDEX, text)), tree()))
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
        if is_single and is_nameless and syntax.width(tree) <= LONGEST_EXPRESSION:
            self.waiting[var] = tree, self.took_memory
        else:
            self.write(assign(name(var), tree))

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

    def _pure(self, node: Node) -> None:
        var, self.took_memory = node.result, role_of(node.op) is Role.LOAD
        if node.op in SHARING and node.operands[0] in self.borrowed:
            self.borrowed.add(var)
        is_view = node.op in (views.index, views.transpose) or var.type.is_reference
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

    def _place(self, node: Node, indices: Sequence[Operand]) -> Tree:
        """The subscript that a load or a store goes through."""
        target: Any = node.operands[0]
        if target in self.repeated and target.node.op is views.index and not indices:
            return self.speller.node(target.node)
        base = self.variable(target)
        if target in self.cells:
            return base
        key = (
            one_or_tuple(map(self.speller.operand, indices))
            if indices or not target.type.shape
            else ...
        )
        return expression("base[key]", base=base, key=key)

    def _read(self, node: Node) -> None:
        var, (target, *indices) = node.result, node.operands
        is_view = not indices and var.type.shape
        tree = self.variable(target) if is_view else self._place(node, indices)  # type: ignore[arg-type]
        if is_view and self._outlives_content(var, target):
            tree = expression("x.copy()", x=tree)
        elif is_view:
            self.borrowed.add(var)
        self.took_memory = True
        self._define(var, tree)

    def _outlives_content(self, value: Var, reference: Any) -> bool:
        """Whether `value` is still needed after the memory that it was read from has changed."""
        group, sharing, is_changed = self.aliases.find(reference), {value}, False
        is_private = reference.node in self.nodes and reference.node.op is memory.new
        is_private &= reference not in self.aliases.crossing
        if is_private and not any(group in self.aliases.stores(node) for node in self.rest):
            return False
        waiting = set(self.users[value])
        for node in self.rest:
            if not waiting:
                return False
            changes = group in self.aliases.stores(node)
            if not sharing.isdisjoint(self.uses(node)):
                if is_changed or (changes and node.op not in _DIRECT) or keeps(node, sharing):
                    return True
                waiting.difference_update(node.walk())
                for result in shared_results(node, sharing):
                    sharing.add(result)
                    waiting.update(self.users[result])
            is_changed |= changes
        return any(None in self.users[var] for var in sharing) and (is_changed or not is_private)

    def _new(self, node: Node) -> None:
        var, (source,) = node.result, node.operands
        maker: Any = source.node if isinstance(source, Var) else None
        is_fresh = source in self.waiting and self._gives_new_array(maker)
        tree = self.speller.operand(source)
        if maker and maker.op is views.broadcast and isinstance(maker.operands[0], Const):
            tree = self.speller.filled(maker.operands[0], var.type.shape)
        elif var not in self.cells and not var.type.shape:
            tree = expression("np.array(x)", x=tree)
        elif var.type.shape and (not is_fresh or self.aliases.find(var) in self.reshaped):
            tree = expression("x.copy()", x=tree)
        self.write(assign(name(var), tree))

    def _gives_new_array(self, node: Node) -> bool:
        """Or one that nothing else will ever look at."""
        if node.op is not memory.read:
            return role_of(node.op) is Role.PURE and node.op not in (*SHARING, memory.constant)
        source: Any = node.operands[0]
        is_private = source.node in self.nodes and source.node.op is memory.new
        group = self.aliases.find(source)
        others = (each for each in Block(nodes=self.nodes).walk() if each is not node)
        observed = [each.operands[0] for each in others if each.op is memory.read]
        observed += [var for each in self.rest for var in self.uses(each) if is_memory(var)]
        return is_private and group not in map(
            self.aliases.find, (*observed, *self.aliases.crossing)
        )

    def _empty(self, node: Node) -> None:
        made = node.result.type
        call = expression("np.empty(shape)", shape=self.speller.shape(made.shape))
        self.write(assign(name(node.result), syntax.with_dtype(call, made.dtype)))

    def _write(self, node: Node) -> None:
        target, source, *indices = node.operands
        value = self.speller.operand(source) if target in self.cells else self.speller.weak(source)
        place = self._place(node, indices)
        self._settle()
        self.write(assign(place, value))

    def _accumulate(self, node: Node) -> None:
        target, source, *indices = node.operands
        value, operator = self.speller.weak(source), gast.Add()
        if indices:
            key = one_or_tuple(map(self.speller.operand, indices))
            line = statement(
                "np.add.at(x, key, value)", x=self.speller.operand(target), key=key, value=value
            )
        else:
            if isinstance(value, gast.UnaryOp) and isinstance(value.op, gast.USub):
                value, operator = value.operand, gast.Sub()
            is_plain = target not in self.repeated and not self.in_recursion
            line = gast.AugAssign(
                self.speller.operand(target) if is_plain else self._place(node, ()), operator, value
            )
        self._settle()
        self.write(line)

    def _sequence(self, node: Node) -> None:
        self.write(assign(name(node.result), syntax.tree_of([])))

    def _bundle(self, node: Node) -> None:
        if adjoint := node.attrs["adjoint"]:
            self.same_as[node.result] = self.saved[adjoint]
        else:
            fields = one_or_tuple(map(self.speller.operand, node.operands))
            self._define(node.result, fields)

    def _unbundle(self, node: Node) -> None:
        extents = {param.ancestor: param for param in self.params if param.type == INDEX}
        fields = (
            name(extents.get(var.ancestor) or (var if self.users[var] else "_"))
            for var in node.results
        )
        self.write(assign(one_or_tuple(fields), self.speller.operand(node.operands[0])))

    def _append(self, node: Node) -> None:
        sequence, *fields = map(self.speller.operand, node.operands)
        self._settle()
        self.write(statement("x.append(record)", x=sequence, record=one_or_tuple(fields)))

    def _get(self, node: Node) -> None:
        if node.result in self.same_as:  # unpacked with an earlier field
            return
        fields: list[Any] = ["_"] * len(node.attrs["layout"])
        for other in (node, *self.rest):
            if other.op is memory.get and other.operands == node.operands:
                if fields[other.attrs["field"]] == "_":
                    fields[other.attrs["field"]] = other.result
                self.same_as[other.result] = fields[other.attrs["field"]]
        sequence, position = map(self.speller.operand, node.operands)
        record = expression("x[k]", x=sequence, k=position)
        self.write(assign(one_or_tuple(map(name, fields)), record))

    def _message(self, template: str, values: Sequence[Operand]) -> Tree:
        if not values:
            return syntax.tree_of(template.format())
        template, conversions = messages.standard(template)
        pairs = zip(conversions, map(self.speller.operand, values), strict=False)
        shown = [x if how == "x" else expression(how, x=x) for how, x in pairs]
        return gast.Call(expression("text.format", text=template), shown, [])

    def _check(self, node: Node) -> None:
        flag, *details = node.operands
        error = name(self.module.exception(node.attrs["error"]))
        test = syntax.negation(self.speller.operand(flag))
        line = statement(
            "raise error(text)", error=error, text=self._message(node.attrs["message"], details)
        )
        self.write(line if isinstance(flag, Const) else gast.If(test, [line], []))

    def _all_reduce(self, node: Node) -> None:
        """In place, on a copy: a statement keeps its turn even if nothing reads the result."""
        total, x = name(node.result), self.speller.operand(node.operands[0])
        self.write(assign(total, expression("np.array(x, order='C')", x=x)))
        self.write(
            statement("all_reduce(x, how)", x=name(node.result), how=node.attrs["operation"])
        )

    def _display(self, node: Node) -> None:
        if memory.is_report(node):
            values = list(map(self.speller.operand, node.operands))
            return self.write(gast.Expr(gast.Call(name("report_state"), values, [])))
        notice, template = messages.split_warning(node.attrs["template"])
        if notice:
            text, kind = self._message(template, node.operands), notice.category
            category = name(self.module.exception(kind))
            return self.write(statement("warnings.warn(text, kind)", text=text, kind=category))
        line = "print(text)" if template.endswith("\n") else "print(text, end='')"
        self.write(statement(line, text=self._message(template.removesuffix("\n"), node.operands)))

    def _nested(self, block: Block, targets: Sequence[Var] | None) -> list[Tree]:
        outer = self.origin, self.waiting, dict(self.extents)
        self.waiting = {}
        lines = self.block(block, targets)
        self.origin, self.waiting, self.extents = outer
        return lines

    def _if(self, node: Node) -> None:
        test = self.speller.operand(node.operands[0])
        self._settle()
        self.write(line := gast.If(test, [], []))
        line.body, line.orelse = (self._nested(region, node.results) for region in node.regions)
        self.commented = None

    def _loop(self, node: Node) -> None:
        (body,), attrs = node.regions, node.attrs
        index, *carried = body.params
        index.name = index.name or f"{OPTIONAL}i"
        self.same_as.update(zip(node.results, carried, strict=True))
        self._move(list(zip(carried, node.operands, strict=True)))
        self._settle()
        if attrs["stop"] is None:
            self.write(line := gast.While(name(carried[0]), [], []))
        else:
            bounds = [attrs["start"], attrs["stop"], attrs["step"]]
            bounds = bounds if bounds[2] != 1 else bounds[:2] if bounds[0] != 0 else bounds[1:2]
            space = gast.Call(name("range"), list(map(self.speller.extent, bounds)), [])
            space = expression("reversed(x)", x=space) if attrs["reverse"] else space
            self.write(
                line := gast.For(name(index if self.users[index] else "_"), space, [], [], None)
            )
        line.body = self._nested(body, carried)
        if attrs["guarded"] and attrs["stop"] is not None:
            leave = gast.If(gast.UnaryOp(gast.Not(), name(carried[0])), [gast.Break()], [])
            line.body.insert(len(line.body) if isinstance(node.operands[0], Const) else 0, leave)
        self.commented = None

    def _invoke(self, callee: str, arguments: Sequence[Tree], targets: Sequence[Any]) -> None:
        call = gast.Call(name(callee), list(arguments), [])
        call.has_effects = True
        self._settle()
        self.write(assign(one_or_tuple(map(name, targets)), call) if targets else gast.Expr(call))

    def _recursive(self, node: Node) -> None:
        (body,) = node.regions
        self._settle(everything=True)
        callee = self.recursions[node.attrs["label"]] = self.module.global_name("recurse")
        was_inside, self.in_recursion = self.in_recursion, True
        lines = self._nested(body, None)
        self.in_recursion = was_inside
        self.write(
            definition(callee, body.params, [*lines, gast.Return(one_or_tuple(self.results))])
        )
        self._recur(node)

    def _recur(self, node: Node) -> None:
        arguments = list(map(self.speller.operand, node.operands))
        self._invoke(self.recursions[node.attrs["label"]], arguments, node.results)

    def _call(self, node: Node) -> None:
        function = node.attrs["function"]
        if is_spelt(function):
            operands = {
                f"a{k}": self.speller.operand(x)
                for k, x in enumerate(node.operands)
                if f"a{k}" in function.spelling
            }
            return self._define(node.result, expression(function.spelling, **operands))
        signature = self.module.signature(function)
        arguments = [self.speller.operand(node.operands[k]) for k in signature.positions]
        targets = node.results
        if function.is_whole and function.adjoint:
            self.saved[function.adjoint] = saved = Var(SEQUENCE, "saved")
            targets = [*targets[: len(targets) - function.saved], saved]
        elif function in self.saved:
            arguments.insert(0, name(self.saved[function]))
        elif (
            function.is_whole and function.is_adjoint
        ):  # it needs nothing that its forward function computes
            saved_values = tuple(self.speller.operand(node.operands[k]) for k in signature.saved)
            arguments.insert(0, syntax.tree_of(saved_values))
        self._invoke(signature.name, arguments, targets)


def definition(function_name: str, parameters: Sequence[Any], body: list[Tree]) -> Tree:
    spec = gast.arguments(list(map(name, parameters)), [], None, [], [], None, [])
    return gast.FunctionDef(function_name, spec, body, [], None, None, [])
