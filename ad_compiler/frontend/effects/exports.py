"""From the values of partial evaluation to real ones, at run time."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import threading
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gast
import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.datamodel.attributes import exported, get_attribute
from ad_compiler.frontend.datamodel.instances import keep_inside
from ad_compiler.frontend.source.bytecode import nested
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.frontend.state.values import (
    UNBOUND,
    Closure,
    Model,
    Range,
    Remote,
    Scope,
    StagedParameter,
    Text,
    grown,
    is_stand_in,
    is_tuple,
    python_type,
    rebuild_tuple,
    store_in_dict,
    type_name,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives.messages import render
from ad_compiler.tracer.array import Concrete, Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged


class Slot(threading.local):
    """Holds an object for the calls that one run of a program makes."""

    value: Any = None


class Arrival(contextlib.ExitStack):
    """One call's values. Objects get their changed attributes for as long as it lasts."""

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__()
        self.values = values
        self.given: list[tuple[Any, Any]] = []  # each copy, and what it held

    def lend(self, owner: Any, name: str, value: Any) -> None:
        if (before := getattr(owner, name, UNBOUND)) is UNBOUND:
            self.callback(object.__delattr__, owner, name)
        else:
            self.callback(object.__setattr__, owner, name, before)
        object.__setattr__(owner, name, value)

    def watched(self, made: Any, before: Any) -> Any:
        self.given.append((made, before))
        return made

    def has_changed(self) -> bool:
        """Whether a copy was written to, which compiled code would not see."""

        def is_same(made: Any, before: Any) -> bool:
            if isinstance(made, np.ndarray):
                return np.array_equal(made, before, equal_nan=True)
            return list(map(id, _contents(made))) == list(map(id, before))

        return not all(is_same(*pair) for pair in self.given)


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


Build = Callable[[Arrival], Any]


class Exporter:
    """Gives for each value a function that makes it from `staged`, as those arrive."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.staged: list[Staged] = []
        self._open: set[int] = set()

    def __call__(self, value: Any) -> Build:
        if id(value) in self._open:
            raise CompileError(
                f"this {type_name(value)} holds itself, so it cannot be handed to plain Python",
                "Define it outside the compiled function.",
            )
        with self._opened(value):
            return self._export(value)

    @contextlib.contextmanager
    def _opened(self, value: Any) -> Iterator[None]:
        self._open.add(id(value))
        try:
            yield
        finally:
            self._open.remove(id(value))

    def _made(self, make: Callable[..., Any], *parts: Any) -> Build:
        builds = list(map(self, parts))
        return lambda arrival: make(*(build(arrival) for build in builds))

    def _export(self, value: Any) -> Build:
        heap = self.machine.heap
        if isinstance(value, Staged):
            return self._array(value)
        if isinstance(value, Remote):
            return lambda _: value.slot.value
        if isinstance(value, Text):
            return self._made(lambda *parts: render(value.template, parts), *value.values)
        if isinstance(value, Range | slice):
            return self._made(python_type(value), value.start, value.stop, value.step)
        if isinstance(value, Closure):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return self._made(types.MethodType, value.__func__, value.__self__)
        if isinstance(owner := getattr(value, "__self__", None), list | dict | set):
            return self._made(getattr, owner, value.__name__)
        if is_tuple(value):
            heap.on_tuples.require_none(value)
            return self._made(lambda *items: rebuild_tuple(value, items), *value)
        if isinstance(value, Model) and hasattr(type(value), "_exported"):
            function, arguments = exported(self.machine, value)
            return self._made(function, *arguments)
        if heap.birth(value) == EXTERNAL and not self._has_changed(value):
            return self._from_outside(value)
        if isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
            return self._made(lambda f, args, named: functools.partial(f, *args, **named), *parts)
        if isinstance(value, list | dict | set):
            return self._container(value)
        if is_stand_in(value):
            raise NeedsConstant(
                f"this {type_name(value)} cannot be handed to plain Python",
                "Make it a list or an array, with one type on every path.",
            )
        return self._instance(value) if id(value) in heap.fields else lambda _: value

    def _array(self, value: Staged) -> Build:
        position, dtype, kind = len(self.staged), value.dtype, value.kind
        original = value.original if isinstance(value, StagedParameter) else None
        self.staged.append(value)

        def build(arrival: Arrival) -> Any:
            data = np.array(sent := arrival.values[position], dtype)
            if kind <= Kind.SCALAR:
                return data[()] if kind else data.item()
            arrival.watched(data, sent)
            if original is None:
                return data if kind is Kind.NDARRAY else Concrete.wrap(data)
            arrival.lend(original, "_data", data)
            return original

        return build

    def _has_changed(self, value: Any) -> bool:
        """For a list, a dict or a set from outside."""
        is_container = isinstance(value, list | dict | set)
        return is_container and any(x.container == id(value) for x in self.machine.heap.initial)

    def _container(self, value: Any) -> Build:
        cls = python_type(value)
        if grown(value):
            has_numbers = self.machine.call(type, (self._first(value),)) in (bool, int, float)
            stacked = iteration.for_library(self.machine, value)
            made = self._made(lambda x: cls(x.tolist() if has_numbers else x), stacked)
        elif isinstance(value, dict):
            made = self._made(functools.partial(_filled, copy.copy(value)), *value.items())
        else:
            made = self._made(lambda *items: cls(items), *value)
        return lambda arrival: arrival.watched(x := made(arrival), _contents(x))

    def _first(self, items: Any) -> Any:
        """An item of a run-time list, for its type alone."""
        return self.machine.explore(lambda: iteration.indexable(self.machine, items).at(0)).value

    def _from_outside(self, value: Any) -> Build:
        """The caller's own object, with the attributes and the weights that it has by now."""
        machine, slot = self.machine, Slot()
        machine.inputs.pass_on(value, slot, is_pinned=machine.is_in_rule)
        machine.slots.append(slot)
        changed: dict[str, Any] = machine.heap.fields.get(id(value)) or {}
        changed = {} if changed is value else changed
        attributes = self(tuple(changed.items()))
        has_weights = isinstance(value, Versioned) and hasattr(value, "get_parameters")
        found = machine.call(get_attribute(machine, value, "get_parameters")) if has_weights else ()
        weights = self(tuple(iteration.unpacked(machine, found)))

        def build(arrival: Arrival) -> Any:
            weights(arrival)
            for name, item in attributes(arrival):
                arrival.lend(slot.value, name, item)
            return slot.value

        return build

    def _instance(self, value: Any) -> Build:
        """A copy of an object that compiled code has made."""
        keep_inside(self.machine, value)
        cls, fields = type(value), self(tuple(self.machine.heap.fields[id(value)].items()))

        def build(arrival: Arrival) -> Any:
            made = types.SimpleNamespace() if cls is types.SimpleNamespace else object.__new__(cls)
            for name, item in fields(arrival):
                store_in_dict(made, name, item)
            if hasattr(made, "__dict__"):
                arrival.watched(vars(made), _contents(vars(made)))
            return made

        return build

    def _function(self, closure: Closure) -> Build:
        """A real function, with the present values of the variables that it uses."""
        node = gast.gast_to_ast(closure.definition.node)
        name, owner = getattr(node, "name", "made"), closure.scope.function
        if isinstance(node, ast.FunctionDef):
            node.decorator_list, node.returns = [], None
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        if any(isinstance(inner, ast.Nonlocal) for inner in ast.walk(node)):
            raise CompileError(
                f"`{name}` assigns to a variable of compiled code, so plain Python cannot run it",
                "Return the value instead.",
            )
        if isinstance(node, ast.Lambda):
            node = ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], node), node)
        module = ast.fix_missing_locations(ast.Module([node], []))
        code = compile(module, closure.definition.file, "exec", dont_inherit=True)
        used = dict.fromkeys(word for inner in nested(code) for word in inner.co_names)
        found = {x: self._variable(closure.scope, x) for x in used}
        captured = {
            x: value for x, value in found.items() if not (value is UNBOUND or value is closure)
        }

        def make(variables: Any, defaults: Any, keywords: Any) -> Any:
            exec(code, namespace := owner.__globals__ | dict(variables))
            function = namespace[name]
            function.__defaults__, function.__kwdefaults__ = defaults, dict(keywords)
            return function

        keywords = tuple(closure.keyword_defaults.items())
        return self._made(make, tuple(captured.items()), closure.defaults, keywords)

    def _variable(self, scope: Scope, name: str) -> Any:
        """One of an enclosing function, or UNBOUND."""
        while name not in scope.local_names and scope.parent:
            scope = scope.parent
        if name in scope.local_names:
            return scope.variables.get(name, UNBOUND)
        if name not in scope.function.__code__.co_freevars:
            return UNBOUND
        cell = self.machine.inputs.cell_of(scope.function, name)
        return get_attribute(self.machine, cell, "cell_contents")


def _filled(like: dict[Any, Any], *items: Any) -> dict[Any, Any]:
    (made := copy.copy(like)).clear()
    made.update(items)
    return made
