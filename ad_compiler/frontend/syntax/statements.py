"""Executing statements. `break`, `continue` and `return` become flags among the variables."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gast

from ad_compiler.frontend.control.loops import Loop, run_loop
from ad_compiler.frontend.control.machine import Liveness, everything, negated
from ad_compiler.frontend.datamodel import (
    attributes,
    catching,
    exceptions,
    iteration,
    operators,
    reshaping,
    subscripts,
    text,
)
from ad_compiler.frontend.datamodel.assignments import set_again, set_attribute
from ad_compiler.frontend.datamodel.imports import imported
from ad_compiler.frontend.outputs.unwinding import on_failure, raising
from ad_compiler.frontend.source import scoping
from ad_compiler.frontend.state import payloads
from ad_compiler.frontend.state.heap import Place
from ad_compiler.frontend.state.values import (
    UNBOUND,
    UNUSED,
    AttributeView,
    Range,
    StagedParameter,
    Text,
    UnknownText,
    Variables,
)
from ad_compiler.frontend.stdlib import exit_stacks, managers
from ad_compiler.frontend.syntax import patterns
from ad_compiler.frontend.syntax.expressions import OPERATOR_NAMES, Evaluator
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import views
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

# No Python name starts with a dollar sign.
LEAVING = "$leaving"  # the rest of the iteration, or of the function, is skipped
RETURNED = "$returned"
RESULT = "$result"


def _nothing() -> None:
    return None


def _is_rebound(value: Any, is_only_updated: bool) -> bool:
    """`+=` changes an ndarray in place, and a Parameter is seldom replaced in any way."""
    is_in_place = is_only_updated and isinstance(value, Staged) and value.kind is Kind.NDARRAY
    return not is_in_place and not isinstance(value, StagedParameter)


class Executor(Evaluator):
    """`consumer` is the loop that a generator yields to: its body, and whether it has stopped."""

    consumer: tuple[Callable[[Any], None], Callable[[], Any]]

    def run(self) -> Any:
        self.variables.update({LEAVING: False, RETURNED: False, RESULT: UNUSED})
        self.breaks: list[Variables] = []  # one for each enclosing loop
        self.handling: list[BaseException] = []
        for part in scoping.in_parts(self.definition.node):
            self.execute(part)
        returned, result = self.variables[RETURNED], self.variables[RESULT]
        return self.machine.branch(returned, lambda: result, _nothing)

    def _set(self, name: str, value: Any) -> None:
        self.machine.heap.set(self.variables, name, value)

    def _liveness(self, names: frozenset[str]) -> Liveness:
        names, own = names | self.analysis.captured, id(self.variables)

        def is_live(place: Place) -> bool:
            if place.container == own:
                return place.key in names or place.key[0] == "$"
            container = self.machine.heap.container(place.container)
            return type(container) is not dict or not self._is_forgotten(container, names)

        return is_live

    def _is_forgotten(self, entries: dict[Any, Any], live: frozenset[str]) -> bool:
        """Whether the only name of a dict is a variable that is not read again."""
        site = self.machine.heap.sites[id(entries)]
        return any(
            name not in live and self.variables.get(name) is entries and site.line in lines
            for name, lines in scoping.private_dicts(self.definition.node).items()
            if site is not None and site.file == self.definition.file
        )

    def _live_after(self, statement: Any) -> Liveness:
        return self._liveness(self.analysis.live_after[statement])

    def execute(self, block: Sequence[Any]) -> None:
        machine = self.machine
        end = next((k for k, each in enumerate(block) if isinstance(each, gast.Raise)), None)
        if end is None or not machine.depth or not scoping.always_raises(block[: end + 1]):
            return self._execute(block)
        # A message that cannot be compiled must not stop the calls that do not fail.
        scopes = len(machine.scopes)
        with contextlib.suppress(UnknownText), machine.transaction():
            return self._execute(block)
        del machine.scopes[scopes:]
        self.at(block[end])
        machine.refuse_if_reached(
            "the message of this error needs the characters of text that depends on the data",
            "Make it with an f-string.",
        )

    def _execute(self, block: Sequence[Any]) -> None:
        for position, statement in enumerate(block):
            if self.variables[LEAVING] is not False:
                self._unless_leaving(block[position:])
                return
            self.at(statement)
            self.machine.effort.count()
            if isinstance(statement, gast.If) and (rest := block[position + 1 :]):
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
        assigned, only_updated = scoping.assigned_in(node)
        hints = {
            "live": self._liveness(self.analysis.live_in_loop[node]),
            "flags": [
                Place(id(state), "$broke"),
                *(Place(id(self.variables), n) for n in (RETURNED, RESULT)),
            ],
            "rebound": [
                Place(id(self.variables), name)
                for name in sorted(assigned)
                if _is_rebound(self.variables.get(name), name in only_updated)
            ],
        }

        def body() -> None:
            self._set(RETURNED, False)
            self.machine.heap.set(state, "$broke", False)
            self.breaks.append(state)
            try:
                for part in scoping.in_parts(node):
                    self.execute(part)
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
                self.at(node)
                self.assign(node.target, item)
                body()

            if isinstance(source, range | Range) and not node.orelse:  # it is one loop
                hints["after"] = self._live_after(node)
            iteration.visit(self.machine, source, step, stopped, **hints)

        source, targets = self.visit(node.iter), getattr(node.target, "elts", [node.target])
        self.indices |= {target.id: None for target in targets if isinstance(target, gast.Name)}
        self._loop(node, run)

    def visit_While(self, node: Any) -> None:
        def run(body: Callable[[], None], stopped: Any, hints: dict[str, Any]) -> None:
            def proceeds() -> Any:
                self.at(node)
                return self.machine.branch(stopped(), lambda: False, lambda: self.test(node.test))

            after = None if node.orelse else self._live_after(node)
            run_loop(self.machine, Loop(None, lambda _: body(), proceeds, after=after, **hints))

        self._loop(node, run)

    def visit_Break(self, node: Any) -> None:
        self.machine.heap.set(self.breaks[-1], "$broke", True)
        self._set(LEAVING, True)

    def visit_Continue(self, node: Any) -> None:
        self._set(LEAVING, True)

    def visit_Return(self, node: Any) -> None:
        self._set(RESULT, node.value and self.visit(node.value))
        if not self.is_internal:
            self.machine.returned_at = self.machine.builder.origin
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
            iteration.visit(self.machine, value, body, stopped)
        self.at(node)
        self._set(RETURNED, stopped())
        self._set(LEAVING, self.variables[RETURNED])

    def _reshaped_variable(self, target: Any) -> str | None:
        """The name in `name.shape`, if that is a local ndarray."""
        is_shape = isinstance(target, gast.Attribute) and target.attr == "shape"
        if not (is_shape and isinstance(target.value, gast.Name)):
            return None
        array = self.variables.get(name := target.value.id)
        return name if type(array) is Staged and array.kind is Kind.NDARRAY else None

    def assign(self, target: Any, value: Any) -> None:
        machine = self.machine
        is_local = isinstance(target, gast.Name) and self._scope_of(target.id)
        if isinstance(value, AttributeView) and not is_local:
            raise CompileError(
                "an object's `__dict__` can be kept only in a variable", "Keep `dict(...)` of it."
            )
        if isinstance(target, gast.Name):
            self.store(target.id, value)
        elif name := self._reshaped_variable(target):
            self.store(name, reshaping.reshaped(machine, self.variables, name, value))
        elif isinstance(target, gast.Attribute):
            self.suggest_name(value, target.attr)
            set_attribute(machine, self.visit(target.value), self.mangled(target.attr), value)
        elif isinstance(target, gast.Subscript):
            self.name_after_key(value, target.slice)
            subscripts.set_item(machine, self.visit(target.value), self.visit(target.slice), value)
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
            old = attributes.get_attribute(machine, owner, name)
            self.suggest_name(new := updated(old), target.attr)
            (set_again if new is old else set_attribute)(machine, owner, name, new)
        else:
            container, key = self.visit(target.value), self.visit(target.slice)
            old = subscripts.get_item(machine, container, key)
            is_item = not isinstance(container, Staged | tuple)
            is_item = is_item and not attributes.special_method(machine, container, "__setitem__")
            source = getattr(getattr(old, "operand", None), "node", None)
            is_view = old is container or (source is not None and source.op is views.index)
            is_view = is_view and isinstance(container, Staged)
            if (new := updated(old)) is not old or not (is_item or is_view):
                subscripts.set_item(machine, container, key, new)

    def visit_Delete(self, node: Any) -> None:
        for target in node.targets:
            if isinstance(target, gast.Name):
                self.load(target.id)
                self.store(target.id, UNBOUND)
            elif isinstance(target, gast.Subscript):
                subscripts.delete_item(
                    self.machine, self.visit(target.value), self.visit(target.slice)
                )
            elif isinstance(target, gast.Attribute):
                self.visit(gast.Attribute(target.value, target.attr, gast.Load()))
                self.assign(target, UNBOUND)
            else:
                self.visit_Delete(gast.Delete(target.elts))

    def _raise(self, error: Any, *cause: Any) -> None:
        machine, error = (
            self.machine,
            self.machine.call(error) if isinstance(error, type) else error,
        )
        if not isinstance(error, BaseException):
            raise TypeError("exceptions must derive from BaseException")

        def fail(*parts: Any) -> None:
            message = text.as_text(text.joined(parts, ", "))
            is_early = self.is_internal and not machine.depth and not message.values
            if is_early or isinstance(error, CompileError) or exceptions.is_awaited(machine, error):
                raise error
            if own is not None and not isinstance(own, Exception):
                machine.refuse_if_reached(
                    f"compiled code can raise a {type(error).__name__} only with a message",
                    "Raise an `Exception`, and turn it into this outside.",
                )
            with raising(machine, own, *cause):
                machine.fail(type(error), message.template, *message.values)

        own = error if not self.is_internal and payloads.has_payload(machine.heap, error) else None
        cause = tuple(machine.call(x) if isinstance(x, type) else x for x in cause)
        parts = [x for x in error.args if own is None or isinstance(x, str | Text)]
        machine.dispatch(fail, *(text.formatted(machine, part) for part in parts))

    def visit_Raise(self, node: Any) -> None:
        if node.exc is None and not self.handling:
            raise RuntimeError("No active exception to reraise")
        error = self.visit(node.exc) if node.exc else self.handling[-1]
        cause = [self.visit(node.cause)] if node.cause else []
        self.machine.dispatch(self._raise, error, *(x for x in cause if x is not None))

    def visit_Assert(self, node: Any) -> None:
        def fail() -> None:
            self._raise(AssertionError(*([self.visit(node.msg)] if node.msg else [])))

        if __debug__:
            self.machine.branch(self.test(node.test), _nothing, fail)

    def visit_Match(self, node: Any) -> None:
        subject, live = self.visit(node.subject), self._live_after(node)

        def from_case(position: int) -> None:
            if position == len(node.cases):
                return
            case = node.cases[position]
            self.at(case.pattern)
            flag = patterns.matches(self, case.pattern, subject)
            if case.guard:
                flag = self.machine.branch(flag, lambda: self.test(case.guard), lambda: False)
            self.machine.branch(
                flag, lambda: self.execute(case.body), lambda: from_case(position + 1), live
            )

        from_case(0)

    def visit_Try(self, node: Any) -> None:
        if scoping.has_jump(node.finalbody):
            raise CompileError(
                "a `finally` that jumps cannot be compiled", "Move the jump after it."
            )

        def attempt() -> None:
            caught = [
                self.visit(each.type) if each.type else BaseException for each in node.handlers
            ]
            pairs = list(zip(node.handlers, caught, strict=True))
            reraises = any(scoping.always_raises(each.body) for each in node.handlers)

            def handler_of(error: type) -> Any:
                return next((each for each, kinds in pairs if issubclass(error, kinds)), None)

            def at_run_time(error: BaseException) -> None:
                """Only a handler that raises in turn can follow a failure."""
                if (handler := handler_of(type(error))) is None or isinstance(error, CompileError):
                    return
                if scoping.always_raises(handler.body):
                    self._set(LEAVING, False)
                    self._handle(handler, error)
                exceptions.refuse_to_catch(machine, type(error))

            def handle(error: BaseException) -> None:
                self._handle(handler_of(type(error)), error)

            def whole() -> None:
                unwinds = bool(pairs) and (reraises or bool(machine.cleanups))
                with on_failure(machine, at_run_time) if unwinds else contextlib.nullcontext():
                    is_guarded = not (unwinds and machine.assumed.careful)
                    error = exceptions.watch(machine, tuple(caught), body, is_guarded)
                return self.execute(node.orelse) if error is None else handle(error)

            body = functools.partial(self.execute, node.body)
            if not machine.assumed.careful or all(scoping.always_raises(x.body) for x, _ in pairs):
                return whole()
            reads = lambda cls: handler_of(cls).name or reraises  # noqa: E731
            live = everything if node.finalbody else self._live_after(node)
            return catching.Attempt(machine, tuple(caught), body, reads).run(whole, handle, live)

        machine = self.machine
        if not node.finalbody:
            return attempt()
        self._ensuring(attempt, lambda _: self.execute(node.finalbody))

    def _handle(self, handler: Any, error: BaseException) -> None:
        if handler.name:
            self.assign(handler.name, error)
        self.handling.append(error)
        try:
            self.execute(handler.body)
        finally:
            self.handling.pop()

    def _ensuring(self, action: Any, cleanup: Callable[[BaseException | None], Any]) -> None:
        """Run `cleanup` after `action`, even if that jumps or fails. It is given the error."""
        machine, scopes = self.machine, len(self.machine.scopes)

        def clean_up(error: BaseException | None) -> None:
            flags = {name: self.variables[name] for name in (LEAVING, RETURNED)}
            self._set(LEAVING, False)
            cleanup(error)
            for name, flag in flags.items():
                self._set(name, flag)

        try:
            with on_failure(machine, clean_up):
                action()
        except Exception as error:
            if machine.is_programs(error):
                origin = machine.builder.origin
                del machine.scopes[scopes:]
                clean_up(error)
                machine.builder.origin = origin
            raise
        clean_up(None)

    def visit_With(self, node: Any, position: int = 0) -> None:
        if position == len(node.items):
            return self.execute(node.body)
        machine, item = self.machine, node.items[position]

        def rest(entered: Any) -> None:
            self.at(node)
            if item.optional_vars:
                self.assign(item.optional_vars, entered)
            self.visit_With(node, position + 1)

        manager = self.visit(item.context_expr)
        if run := managers.runner_of(machine, manager):
            return run(rest)
        enter, leave = managers.methods_of(machine, manager)
        with exit_stacks.opened(machine, manager):
            body = functools.partial(rest, machine.call(enter))
            self._ensuring(
                body, lambda error: machine.call(leave, (error and type(error), error, None))
            )

    def visit_FunctionDef(self, node: Any) -> None:
        decorators = list(map(self.visit, node.decorator_list))
        function: Any = self.closure(node)
        for decorator in reversed(decorators):
            function = self.machine.call(decorator, (function,))
        self.store(node.name, function)

    def visit_Import(self, node: Any) -> None:
        for alias in node.names:
            top = imported(self.machine, alias.name, self.scope.function.__globals__)
            module = sys.modules[alias.name] if alias.asname else top
            self.store(alias.asname or alias.name.partition(".")[0], module)

    def visit_ImportFrom(self, node: Any) -> None:
        namespace, names = self.scope.function.__globals__, [alias.name for alias in node.names]
        module = imported(self.machine, node.module or "", namespace, names, node.level)
        for alias in node.names:
            if not hasattr(module, alias.name):
                raise ImportError(f"cannot import name {alias.name!r} from {module.__name__!r}")
            value = attributes.get_attribute(self.machine, module, alias.name)
            self.store(alias.asname or alias.name, value)

    def visit_Pass(self, node: Any) -> None:
        return None

    visit_Global = visit_Nonlocal = visit_TypeAlias = visit_Pass
