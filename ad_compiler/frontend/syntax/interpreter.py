"""Calling a function from its source, and turning data-dependent recursion into IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import gast

from ad_compiler.frontend import models, sparse
from ad_compiler.frontend.control.machine import Machine, Path, everything
from ad_compiler.frontend.datamodel import attributes
from ad_compiler.frontend.datamodel.iteration import one_shot
from ad_compiler.frontend.guards.inputs import is_package_object
from ad_compiler.frontend.outputs.unwinding import Unwinder
from ad_compiler.frontend.source import scoping
from ad_compiler.frontend.source.sources import Definition, definition_of
from ad_compiler.frontend.state.abstract_values import NOTHING, Template, is_mixed, join
from ad_compiler.frontend.state.assumptions import Assumptions, History
from ad_compiler.frontend.state.heap import COPIED, Place
from ad_compiler.frontend.state.limits import DEEPEST_CALLS, MOST_PASSES, TooLarge
from ad_compiler.frontend.state.merging import Merger, collector
from ad_compiler.frontend.state.values import Closure, Scope, Variables
from ad_compiler.frontend.stdlib import (
    algorithms,
    builtins,
    memory_layout,
    queues,
    reflection,
    streams,
    utilities,
)
from ad_compiler.frontend.syntax import activations, calls
from ad_compiler.frontend.syntax.binding import bind
from ad_compiler.frontend.syntax.statements import Executor
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import RECUR, RECURSIVE, Block, Var
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import Staged

# Importing the modules registers their forms.
__all__ = [
    "Interpreter",
    "algorithms",
    "builtins",
    "memory_layout",
    "models",
    "queues",
    "reflection",
    "sparse",
    "streams",
    "utilities",
]

# A function that is this deep inside itself is compiled once and called, even if it would end.
DEEPEST_INLINED_RECURSION = 4
_UNSTEADY = "the arguments of this recursive function change type with every call"
_STEADY = "Keep each dtype, number of dimensions and length of tuple fixed."


@dataclass(eq=False)
class _Activation:
    function: Any
    definition: Definition
    arguments: tuple[Any, ...]
    depth: int
    merger: Merger
    # Set while the function is being compiled as a recursive one.
    signature: Template | None = None
    result: Template = field(default_factory=lambda: NOTHING)
    # What the function changes outside itself, which each call is given and gives back.
    state: dict[Place, Template] = field(default_factory=dict)
    refusal: CompileError | None = None  # why it may not be outlined

    def can_be_outlined(self) -> bool:
        function = self.function
        owner = function.scope.function if isinstance(function, Closure) else function
        return not is_package_object(owner) and self.definition.name != scoping.COMPREHENSION


class _Recursion(BaseException):
    """Unwinds to `activation`, which must take arguments that fit `signature`."""

    def __init__(self, activation: _Activation, signature: Template) -> None:
        self.activation, self.signature = activation, signature


class Interpreter(Machine):
    def __init__(self, history: History, assumed: Assumptions) -> None:
        super().__init__(history, assumed)
        self.builder: Unwinder = Unwinder(self)
        self._activations: list[_Activation] = []

    def call(self, callee: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return calls.call(self, callee, args, kwargs or {})

    @property
    def is_in_recursion(self) -> bool:
        return any(each.signature is not None for each in self._activations)

    def attributes(self, value: Any) -> Variables | None:
        return attributes.plain_attributes(self, value)

    def invoke(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_closure = isinstance(function, Closure)
        definition = function.definition if is_closure else definition_of(function)
        if isinstance(definition.node, gast.AsyncFunctionDef):
            raise CompileError(
                f"`{definition.name}` is an `async def`, which cannot be compiled",
                "Use a plain function.",
            )
        arguments = bind(self, function, definition, args, kwargs)
        if scoping.analyse(definition.node).is_generator:
            return one_shot(
                self,
                lambda *loop: self._run(function, definition, arguments, loop),
                function,
                arguments,
            )
        if len(self._activations) > DEEPEST_CALLS:
            raise self._too_deep()
        earlier = [each for each in self._activations if each.function is function]
        if (
            earlier
            and earlier[0].can_be_outlined()
            and (target := self._recursion_target(earlier, arguments))
        ):
            return self._recur(target, arguments)
        activation = _Activation(function, definition, arguments, self.depth, self.merger())
        activation.refusal = earlier[-1].refusal if earlier else None
        level = sum(each.definition.node is definition.node for each in self._activations)
        start = self.effort.statements
        self._activations.append(activation)
        try:
            result = self._run_or_outline(activation)
        finally:
            del self._activations[self._activations.index(activation) :]
        self.effort.note_call(definition.node, level, start)
        return result

    def _refusal(self) -> CompileError | None:
        """Why a recursion in progress is being inlined. It is to blame if that does not end."""
        return next((each.refusal for each in self._activations if each.refusal), None)

    def too_nested(self) -> BaseException:
        return self._refusal() or super().too_nested()

    def _too_deep(self) -> BaseException:
        """What to raise when inlining has not come to an end."""
        if refusal := self._refusal():
            return refusal
        outermost: dict[int, _Activation] = {}
        for each in self._activations:
            first = outermost.setdefault(id(each.function), each)
            if each.depth > first.depth and first.signature is None and first.can_be_outlined():
                # The data stops it, so outline it even if its arguments need tags for their types.
                return _Recursion(first, NOTHING)
        return RecursionError(f"calls are nested more than {DEEPEST_CALLS} deep")

    def _run(
        self, function: Any, definition: Definition, arguments: Any, consumer: Any = None
    ) -> Any:
        local_names = scoping.analyse(definition.node).local_names
        parent = function.scope if isinstance(function, Closure) else None
        variables = self.heap.fresh(Variables())
        scope = Scope(variables, local_names, parent, parent.function if parent else function)
        caller = self.builder.origin
        executor = Executor(self, definition, scope, caller)
        executor.consumer = consumer
        if consumer and len(self.scopes) > 2 * DEEPEST_CALLS:
            raise TooLarge(
                "a generator cannot call itself until the data says stop",
                "Append to a list instead.",
            )
        for name, value in zip(scoping.parameters(definition.node), arguments, strict=True):
            # A parameter would be a poor name for what its caller has computed.
            operand = value.operand if isinstance(value, Staged) else None
            is_computed = isinstance(operand, Var) and (operand.node or not operand.is_input)
            if executor.is_internal or (
                is_computed and caller and not caller.visible()[0].internal
            ):
                self.heap.set(variables, name.id, value)
            else:
                executor.store(name.id, value)
        call, start = None, sizes.now()
        if not consumer and definition.name != scoping.COMPREHENSION:
            call = activations.begun(function, definition, arguments, executor.is_internal)
        if call:
            executor.activation = call
            activations.name_items({} if executor.is_internal else variables)
            activations.note_locals(call, variables)
        self.scopes.append(scope)
        result = executor.run()
        if call:
            activations.note_locals(call, variables)
            is_helper = caller is not None and not caller.visible()[0].internal
            activations.note_result(self, call, result, start, is_helper)
        self.scopes.pop()
        self.builder.origin = caller
        return result

    def _recursion_target(self, earlier: list[_Activation], arguments: Any) -> _Activation | None:
        """The call in progress that this one repeats, unless this one should be inlined."""
        for age, each in enumerate(reversed(earlier)):
            if each.signature is None and age >= DEEPEST_INLINED_RECURSION:
                continue
            is_deep = self.depth > each.depth or len(earlier) >= DEEPEST_INLINED_RECURSION
            if each.signature is None and not (is_deep and each.refusal is None):
                continue
            known = each.signature or each.merger.describe(each.arguments)
            signature = join(known, each.merger.describe(arguments))
            if is_mixed(signature) and each.signature is None:
                continue
            if signature != each.signature:
                raise _Recursion(each if self.depth > each.depth else earlier[0], signature)
            return each
        return None

    def _recur(self, target: _Activation, arguments: tuple[Any, ...]) -> Any:
        assert target.signature is not None
        # The callee sees even a change that is undone before this call returns.
        before = self.heap.changed_since(target.merger.horizon)
        here = Path(Block(), None, {place: self.heap.load(place) for place in before})
        with self.heap.replayed({p: old for p, old in before.items() if p.key is not COPIED}):
            is_wider = self._widen_state(target, here)
        if is_wider:
            raise _Recursion(target, target.signature)
        return self._emit_call(RECUR, target, arguments, [])

    def _emit_call(self, op: Any, target: _Activation, arguments: Any, regions: list[Block]) -> Any:
        merger, places, state = target.merger, list(target.state), list(target.state.values())
        assert target.signature is not None
        given = Path(Block(), arguments, {})
        self.finish(given, places, [*state, target.signature], merger)
        self.builder.block.nodes += given.block.nodes
        results: list[Var] = []
        attrs = {"label": merger.horizon}
        if target.result == NOTHING:  # every way out of it that is known so far raises
            self.builder.add(op, given.block.results, attrs, results, regions)
            self.fail(RecursionError, "this recursion never ends")
        value = self.resume(places, [*state, target.result], merger, collector(results))
        self.builder.add(op, given.block.results, attrs, results, regions)
        return value

    def _widen_state(self, activation: _Activation, path: Path) -> bool:
        places = self.changed_places([Path(Block(), None, {}), path], everything)
        merger, before = activation.merger, dict(activation.state)
        for place, new in zip(places, self.described(path, places, merger), strict=False):
            old = before.get(place) or merger.describe(self.heap.load(place))
            if (joined := join(old, new)) != old or place in before:
                activation.state[place] = joined
        return activation.state != before

    def _run_or_outline(self, activation: _Activation) -> Any:
        origin, scopes = self.builder.origin, len(self.scopes)
        for attempt in range(MOST_PASSES):
            try:
                with self.transaction():
                    if activation.signature is None:
                        return self._run(
                            activation.function, activation.definition, activation.arguments
                        )
                    return self._outline(activation)
            except _Recursion as recursion:
                if recursion.activation is not activation:
                    raise
                own = activation.merger.describe(activation.arguments)
                activation.signature = join(own, recursion.signature)
                if attempt == MOST_PASSES - 2:  # as a last resort, inline it
                    self._give_up_outlining(activation, CompileError(_UNSTEADY, _STEADY))
            except CompileError as error:
                if activation.signature is None:
                    raise
                self._give_up_outlining(activation, error)
            self.builder.origin = origin
            del self.scopes[scopes:]
        raise CompileError(_UNSTEADY, _STEADY)

    def _give_up_outlining(self, activation: _Activation, reason: CompileError) -> None:
        """The function may need its arguments as constants, and end by itself."""
        activation.signature = None
        for each in self._activations:
            each.refusal = reason

    def _outline(self, activation: _Activation) -> Any:
        merger, signature = activation.merger, activation.signature
        assert signature is not None
        activation.result = NOTHING
        for _ in range(MOST_PASSES):
            path = self._recursive_body(activation, signature)
            if path.changes is None:
                if activation.result != NOTHING:
                    raise CompileError(_UNSTEADY, _STEADY)
                return self._emit_call(RECURSIVE, activation, activation.arguments, [path.block])
            is_wider = self._widen_state(activation, path)
            result = join(activation.result, self.described(path, [], merger)[0])
            is_wider, activation.result = is_wider or result != activation.result, result
            places, templates = list(activation.state), [*activation.state.values(), result]
            self.mark_path(path, places, templates, merger)
            if not (self.keep_marks([path]) or is_wider):
                self.finish(path, places, templates, merger)
                return self._emit_call(RECURSIVE, activation, activation.arguments, [path.block])
        raise CompileError(
            "the result of this recursive function changes type with every call", _STEADY
        )

    def _recursive_body(self, activation: _Activation, signature: Template) -> Path:
        block = Block()

        def body() -> Any:
            merger, state = activation.merger, activation.state
            arguments = self.resume(
                list(state), [*state.values(), signature], merger, collector(block.params)
            )
            merger.mark_copies(signature, arguments, frozenset())  # the caller would miss a change
            return self._run(activation.function, activation.definition, arguments)

        with self.heap.provenance.repeating(None):
            return self.explore(body, block)
