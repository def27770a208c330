"""Executing statements. `break`, `continue` and `return` become flags among the variables."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import gast
import numpy as np

from ad_compiler.frontend import iteration, objects, operators, scoping, text
from ad_compiler.frontend.expressions import OPERATOR_NAMES, Evaluator
from ad_compiler.frontend.heap import Place
from ad_compiler.frontend.loops import Loop, run_loop, visit_items
from ad_compiler.frontend.machine import Liveness, negated
from ad_compiler.frontend.values import UNBOUND, UNUSED, Text, Variables, grown
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.array import Kind
from ad_compiler.library.staging import Staged
from ad_compiler.primitives import views

# No Python name starts with a dollar sign.
LEAVING = "$leaving"  # the rest of the iteration, or of the function, is skipped
RETURNED = "$returned"
RESULT = "$result"


def _nothing() -> None:
    return None


class Executor(Evaluator):
    """`consumer` is the loop that a generator yields to: its body, and whether it has stopped."""

    consumer: tuple[Callable[[Any], None], Callable[[], Any]]

    def run(self) -> Any:
        self.variables.update({LEAVING: False, RETURNED: False, RESULT: UNUSED})
        self.breaks: list[Variables] = []  # one for each enclosing loop
        self.execute(self.analysis.body)
        returned, result = self.variables[RETURNED], self.variables[RESULT]
        return self.machine.branch(returned, lambda: result, _nothing)

    def _set(self, name: str, value: Any) -> None:
        self.machine.heap.set(self.variables, name, value)

    def _liveness(self, names: frozenset[str]) -> Liveness:
        names, own = names | self.analysis.captured, id(self.variables)
        return lambda place: place.container != own or place.key in names or place.key[0] == "$"

    def _live_after(self, statement: Any) -> Liveness:
        return self._liveness(self.analysis.live_after[statement])

    def execute(self, block: Sequence[Any]) -> None:
        for position, statement in enumerate(block):
            leaving, rest = self.variables[LEAVING], block[position + 1 :]
            if leaving is not False:
                self._unless_leaving(block[position:])
                return
            self.at(statement)
            if isinstance(statement, gast.If) and rest:
                arms = (statement.body, statement.orelse)
                # After an arm that leaves, the rest belongs to the other arm and needs no flag.
                if any(map(scoping.always_leaves, arms)):
                    return self._fork(statement, [[*arm, *rest] for arm in arms], rest[-1])
            self.visit(statement)

    def _unless_leaving(self, block: Sequence[Any]) -> None:
        def stay() -> None:
            self._set(LEAVING, False)
            self._set(RETURNED, False)
            self.execute(block)

        def leave() -> None:
            self._set(LEAVING, True)
            if not self.breaks:
                self._set(RETURNED, True)

        staying = negated(self.variables[LEAVING])
        self.machine.branch(staying, stay, leave, self._live_after(block[-1]))

    def _fork(self, node: Any, arms: Sequence[Sequence[Any]], last: Any) -> None:
        then, otherwise = (functools.partial(self.execute, arm) for arm in arms)
        self.machine.branch(self.test(node.test), then, otherwise, self._live_after(last))

    def visit_If(self, node: Any) -> None:
        self._fork(node, (node.body, node.orelse), node)

    def _loop(self, node: Any, run: Callable[..., None]) -> None:
        state = self.machine.heap.fresh(Variables({"$broke": False}))
        sets = scoping.assigned(node.body, augmented=False)
        hints = {
            "live": self._liveness(self.analysis.live_in_loop[node]),
            "rebound": [
                Place(id(self.variables), name)
                for name in sorted(scoping.assigned(node.body))
                if name in sets
                or getattr(self.variables.get(name), "kind", None) is not Kind.NDARRAY
                if not getattr(type(self.variables.get(name)), "is_parameter", False)
            ],
        }

        def body() -> None:
            self._set(RETURNED, False)
            self.machine.heap.set(state, "$broke", False)
            self.breaks.append(state)
            try:
                self.execute(node.body)
            finally:
                self.breaks.pop()
            self._set(LEAVING, False)

        run(body, lambda: state["$broke"] | self.variables[RETURNED], hints)
        self.at(node)
        is_endless = isinstance(node, gast.While) and getattr(node.test, "value", 0) in (True, 1)
        if is_endless and not scoping.has_break(node.body):
            self._set(RETURNED, True)
        self._set(LEAVING, self.variables[RETURNED])
        if node.orelse:
            otherwise = functools.partial(self.execute, node.orelse)
            self.machine.branch(state["$broke"], _nothing, otherwise, self._live_after(node))

    def visit_For(self, node: Any) -> None:
        def run(body: Callable[[], None], stopped: Any, hints: dict[str, Any]) -> None:
            def step(item: Any) -> None:
                self.assign(node.target, item)
                body()

            items = iteration.items_of(self.machine, source)
            visit_items(self.machine, items, step, stopped, **hints)

        source = self.visit(node.iter)
        self._loop(node, run)

    def visit_While(self, node: Any) -> None:
        def run(body: Callable[[], None], stopped: Any, hints: dict[str, Any]) -> None:
            def proceeds() -> Any:
                self.at(node)
                return self.machine.branch(stopped(), lambda: False, lambda: self.test(node.test))

            run_loop(self.machine, Loop(None, lambda _: body(), proceeds, **hints))

        self._loop(node, run)

    def visit_Break(self, node: Any) -> None:
        self.machine.heap.set(self.breaks[-1], "$broke", True)
        self._set(LEAVING, True)

    def visit_Continue(self, node: Any) -> None:
        self._set(LEAVING, True)

    def visit_Return(self, node: Any) -> None:
        self._set(RESULT, node.value and self.visit(node.value))
        self._set(RETURNED, True)
        self._set(LEAVING, True)

    def visit_Expr(self, node: Any) -> None:
        inner = node.value
        if not isinstance(inner, gast.Yield | gast.YieldFrom):
            self.visit(inner)
            return
        body, stopped = self.consumer
        value = inner.value and self.visit(inner.value)
        if isinstance(inner, gast.Yield):
            body(value)
        else:
            visit_items(self.machine, iteration.items_of(self.machine, value), body, stopped)
        self.at(node)
        self._set(RETURNED, stopped())
        self._set(LEAVING, self.variables[RETURNED])

    def assign(self, target: Any, value: Any) -> None:
        machine = self.machine
        if isinstance(target, gast.Name):
            self.store(target.id, value)
        elif isinstance(target, gast.Attribute):
            self.suggest_name(value, target.attr)
            objects.set_attribute(
                machine, self.visit(target.value), self.mangled(target.attr), value
            )
        elif isinstance(target, gast.Subscript):
            operators.set_item(machine, self.visit(target.value), self.visit(target.slice), value)
        else:
            parts = machine.dispatch(functools.partial(self._parts, target.elts), value)
            for inner, part in zip(target.elts, parts, strict=True):
                self.assign(inner.value if isinstance(inner, gast.Starred) else inner, part)

    def _parts(self, targets: Sequence[Any], value: Any) -> tuple[Any, ...]:
        star = next((k for k, each in enumerate(targets) if isinstance(each, gast.Starred)), None)
        items = iteration.unpacked(self.machine, value, len(targets) if star is None else None)
        if star is not None and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - 1 - star)
            items[star:end] = [self.machine.heap.fresh(items[star:end])]
        if len(items) != len(targets):
            raise ValueError(f"expected {len(targets)} values to unpack, got {len(items)}")
        return tuple(items)

    def visit_Assign(self, node: Any) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def visit_AnnAssign(self, node: Any) -> None:
        if node.value is not None:
            self.assign(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: Any) -> None:
        machine, target = self.machine, node.target

        def updated(old: Any) -> Any:
            other = self.visit(node.value)
            return operators.in_place(machine, OPERATOR_NAMES[type(node.op)], old, other)

        if isinstance(target, gast.Name):
            self.store(target.id, updated(self.load(target.id)))
        elif isinstance(target, gast.Attribute):
            owner, name = self.visit(target.value), self.mangled(target.attr)
            old = objects.get_attribute(machine, owner, name)
            if (new := updated(old)) is not old:
                objects.set_attribute(machine, owner, name, new)
        else:
            container, key = self.visit(target.value), self.visit(target.slice)
            old = operators.get_item(machine, container, key)
            is_item = not isinstance(container, Staged) or grown(container)
            source = getattr(getattr(old, "operand", None), "node", None)
            is_view = old is container or (source is not None and source.op is views.index)
            if (new := updated(old)) is not old or not (is_item or is_view):
                operators.set_item(machine, container, key, new)

    def visit_Delete(self, node: Any) -> None:
        for target in node.targets:
            if isinstance(target, gast.Name):
                self.load(target.id)
                self.store(target.id, UNBOUND)
            elif isinstance(target, gast.Subscript):
                owner, key = self.visit(target.value), self.visit(target.slice)
                self.machine.call(owner.__delitem__, (operators.static_key(key),))
            else:
                raise CompileError("this `del` cannot be compiled", "Assign None instead.")

    def _raise(self, error: Any) -> None:
        error = error() if isinstance(error, type) else error
        if not isinstance(error, BaseException):
            raise TypeError("exceptions must derive from BaseException")
        message = text.joined(map(text.formatted, error.args), ", ")
        if isinstance(message, str):
            message = Text(message.replace("{", "{{").replace("}", "}}"), ())
        if self.is_internal and not self.machine.depth and not message.values:
            raise error
        self.machine.fail(type(error), message.template, *message.values)

    def visit_Raise(self, node: Any) -> None:
        if node.exc is None:
            raise CompileError("a bare `raise` cannot be compiled", "Name the exception.")
        self._raise(self.visit(node.exc))

    def visit_Assert(self, node: Any) -> None:
        def fail() -> None:
            self._raise(AssertionError(*([self.visit(node.msg)] if node.msg else [])))

        if __debug__:
            self.machine.branch(self.test(node.test), _nothing, fail)

    def visit_With(self, node: Any) -> None:
        for item in node.items:
            opener = item.context_expr
            if not isinstance(opener, gast.Call) or self.visit(opener.func) is not np.errstate:
                raise CompileError(
                    "`with` cannot be compiled, except for `np.errstate`",
                    "Put the `with` around the call of the compiled function.",
                )
            if "raise" in [self.visit(keyword.value) for keyword in opener.keywords]:
                raise CompileError("compiled code never raises on inf or NaN", "Test with `if`.")
        self.execute(node.body)

    def visit_FunctionDef(self, node: Any) -> None:
        decorators = list(map(self.visit, node.decorator_list))
        function: Any = self.closure(node)
        for decorator in reversed(decorators):
            function = self.machine.call(decorator, (function,))
        self.store(node.name, function)

    def visit_Import(self, node: Any) -> None:
        for alias in node.names:
            module, top = importlib.import_module(alias.name), alias.name.partition(".")[0]
            self.store(
                alias.asname or top, module if alias.asname else importlib.import_module(top)
            )

    def visit_ImportFrom(self, node: Any) -> None:
        namespace, names = self.scope.function.__globals__, [alias.name for alias in node.names]
        module = __import__(node.module or "", namespace, None, names, node.level)
        for alias in node.names:
            value = objects.get_attribute(self.machine, module, alias.name)
            self.store(alias.asname or alias.name, value)

    def visit_Pass(self, node: Any) -> None:
        return None

    visit_Global = visit_Nonlocal = visit_Pass
