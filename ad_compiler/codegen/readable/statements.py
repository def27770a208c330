"""How memory, effects, control flow and calls are spelt as statements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gast

from ad_compiler.codegen.readable import syntax
from ad_compiler.codegen.readable.lines import DIRECT, Lines
from ad_compiler.codegen.readable.sharing import SHARING, keeps, shared_results
from ad_compiler.codegen.readable.syntax import (
    Tree,
    assign,
    expression,
    name,
    one_or_tuple,
    statement,
)
from ad_compiler.ir.flow import is_memory
from ad_compiler.ir.nodes import (
    OPTIONAL,
    Block,
    Const,
    Function,
    Node,
    Operand,
    Var,
    type_of,
)
from ad_compiler.ir.types import BOOL, INDEX, SEQUENCE, is_floating
from ad_compiler.primitives import callouts, memory, messages, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Role, role_of

_HANDING = {memory.REPORT: "report_state", callouts.HAND_OVER: "hand_over"}


def is_spelt(function: Function) -> bool:
    """Whether a call of it is shown as the call of NumPy that the user wrote."""
    return bool(function.spelling)


def _is_gradient(operand: Operand) -> bool:
    return type_of(operand).is_reference and getattr(operand, "name", "").startswith("d_")


class Writer(Lines):
    """Writes the body of one function."""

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
                if is_changed or (changes and node.op not in DIRECT) or keeps(node, sharing):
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
        is_last_use = maker and len(self.users[source]) == self.local_uses[source] == 1  # type: ignore[index]
        is_computed = source in self.waiting or (is_last_use and self._is_computed(maker))
        is_fresh = is_computed and self._gives_new_array(maker)
        tree = self.speller.operand(source)
        if maker and maker.op is views.broadcast and isinstance(maker.operands[0], Const):
            tree = self.speller.filled(maker.operands[0], var.type.shape)
        elif var not in self.cells and not var.type.shape:
            tree = expression("np.array(x)", x=tree)
        elif var.type.shape and (not is_fresh or self.aliases.find(var) in self.reshaped):
            tree = expression("x.copy()", x=tree)
        self.write(assign(name(var), tree))

    def _is_computed(self, node: Node) -> bool:
        """In this very block, from operands whose memory it does not share."""
        inner = getattr(node.operands[0], "node", None) if node.op is ew.alias else None
        is_arithmetic = isinstance(node.op, ew.Elementwise) and node.op not in SHARING
        return node in self.nodes and (self._is_computed(inner) if inner else is_arithmetic)

    def _gives_new_array(self, node: Node) -> bool:
        """Or one that nothing else will ever look at."""
        if node.op is ew.alias and len(self.users[operand := node.operands[0]]) == 1:  # type: ignore[index]
            return bool(maker := getattr(operand, "node", None)) and self._gives_new_array(maker)  # type: ignore[arg-type]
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
        operator = gast.BitOr() if type_of(target).dtype == BOOL else operator
        if indices and node.attrs.get("distinct"):
            line = gast.AugAssign(self._place(node, indices), operator, value)
        elif indices:
            key = one_or_tuple(map(self.speller.operand, indices))
            call = f"{'add_at' if node.attrs.get('wide') else 'np.add.at'}(x, key, value)"
            line = statement(call, x=self.speller.operand(target), key=key, value=value)
        else:
            if isinstance(value, gast.UnaryOp) and isinstance(value.op, gast.USub):
                value, operator = value.operand, gast.Sub()
            elif is_floating(type_of(target).dtype) and (positive := syntax.without_minus(value)):
                value, operator = positive, gast.Sub()
            is_plain = target not in self.repeated and not self.in_recursion
            line = gast.AugAssign(
                self.speller.operand(target) if is_plain else self._place(node, ()), operator, value
            )
            if target in self.cells and self._may_be_shared(target):
                total = gast.BinOp(self._place(node, ()), operator, value)
                line = assign(self._place(node, ()), total)
        self._settle()
        self.write(line)

    def _may_be_shared(self, cell: Any) -> bool:
        """A number that it is given may be an array without axes, which `+=` would change."""
        writes = (user for user in self.users[cell] if user and user.op is memory.write)
        given = [cell.node.operands[0], *(write.operands[1] for write in writes)]
        return not all(isinstance(value, Const) for value in given)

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

    def _fetch(self, node: Node) -> None:
        """At once, before another call replaces it."""
        result = expression("external_result(k)", k=node.attrs["position"])
        self.write(assign(name(node.result), result))

    def _display(self, node: Node) -> None:
        callee = callouts.callee_of(node.attrs["template"]) or ()
        if function := "call_external" if callee else _HANDING.get(node.attrs["template"]):
            values = [*map(syntax.tree_of, callee), *map(self.speller.operand, node.operands)]
            return self.write(gast.Expr(gast.Call(name(function), values, [])))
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
        self._caption()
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

    def _invoke(
        self,
        callee: str,
        arguments: Sequence[Tree],
        targets: Sequence[Any],
        adds_to: Sequence[Tree] = (),
    ) -> None:
        call = gast.Call(name(callee), list(arguments), [])
        call.has_effects, call.adds_to = True, [x for x in adds_to if isinstance(x, gast.Name)]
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
        pairs = zip(signature.positions, arguments, strict=True)
        places = [x for k, x in pairs if function.is_adjoint and _is_gradient(node.operands[k])]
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
        self._invoke(signature.name, arguments, targets, places)


def definition(function_name: str, parameters: Sequence[Any], body: list[Tree]) -> Tree:
    spec = gast.arguments(list(map(name, parameters)), [], None, [], [], None, [])
    return gast.FunctionDef(function_name, spec, body, [], None, None, [])
