"""Python text that rebuilds a call's result, and its changes to objects, from the outputs."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import types
from collections.abc import MappingView
from typing import Any

import numpy as np

from ad_compiler.frontend import iteration, iterators, layouts, lists, sequences
from ad_compiler.frontend.heap import EXTERNAL
from ad_compiler.frontend.inputs import contents_of
from ad_compiler.frontend.lookups import View
from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.merging import hollow
from ad_compiler.frontend.templates import Group, Leaf, Listing, Same, Union
from ad_compiler.frontend.values import (
    UNBOUND,
    Choice,
    Closure,
    Deque,
    Lookup,
    OneShot,
    Range,
    Text,
    grown,
    identical,
    python_type,
    rebuild_tuple,
)
from ad_compiler.ir.nodes import Operand, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.array import Concrete, Kind
from ad_compiler.library.staging import Staged


def _make_object(cls: type, fields: dict[str, Any]) -> Any:
    instance: Any = hollow(cls)
    for name, value in fields.items():
        if value is not UNBOUND:
            object.__setattr__(instance, name, value)
    return instance


def _maker_of(container: Any) -> Any:
    if isinstance(container, Deque):
        return functools.partial(collections.deque, maxlen=container.maxlen)
    if isinstance(container, collections.defaultdict):
        return functools.partial(collections.defaultdict, container.default_factory)
    return python_type(container)


def _record(cls: type, keys: tuple[Any, ...], *values: Any) -> Any:
    if issubclass(cls, tuple | list):
        return rebuild_tuple(cls, values) if issubclass(cls, tuple) else list(values)
    fields = dict(zip(keys, values, strict=True))
    return fields if issubclass(cls, dict) else _make_object(cls, fields)


def _from_lists(keys: Any, values: Any = None, factory: Any = None) -> Any:
    """The set or the dict that a `Lookup` with these attributes stands for."""
    if values is None:
        return set(keys)
    entries = dict(zip(keys, values, strict=True))
    return entries if factory is None else collections.defaultdict(factory, entries)


def _lists(flat: Any, lengths: Any) -> list[Any]:
    ends = itertools.accumulate(lengths)
    return [flat[end - length : end] for end, length in zip(ends, lengths, strict=True)]


def _arrays(flat: Any, shapes: Any) -> list[Any]:
    return list(map(np.reshape, _lists(flat, list(map(math.prod, shapes))), shapes))


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    container.update(contents) if isinstance(container, dict | set) else container.extend(contents)


class Results:
    """Output `k` is the ndarray `o<k>`. `statements` run in order, and then `value` is returned."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.inputs = machine, machine.inputs
        self.outputs: dict[Operand, str] = {}
        self.plain: set[str] = set()  # the outputs that are more than a Tensor's storage
        self.statements: list[str] = []
        self.value = "None"
        self._returned: set[Operand] = set()
        self._built: dict[Any, str] = {}

    def collect(self, result: Any) -> None:
        heap, inputs = self.machine.heap, self.inputs
        self.machine.builder.origin = self.machine.returned_at
        held = heap.reachable([result]).values()
        self._returned = {part.operand for part in held if isinstance(part, Staged)}
        self.value = self._text(result)
        for identity, (before, source) in list(inputs.copies.items()):
            container = heap.container(identity)
            if not identical(contents_of(container), before):
                inputs.require_distinct(container)
                contents = self._contents(container)
                self.statements.append(f"{inputs.constant(_refill)}({source.text}, {contents})")
        for identity, fields in list(heap.fields.items()):
            if fields and heap.birth(owner := heap.container(identity)) == EXTERNAL:
                inputs.require_distinct(owner)
                for name, value in list(fields.items()):
                    arguments = f"{inputs.sources[identity].text}, {name!r}, {self._text(value)}"
                    self.statements.append(f"setattr({arguments})")

    def _named(self, key: Any, text: str) -> str:
        """Build a mutable object once, however often it is returned."""
        self._built[key] = f"r{len(self._built)}"
        self.statements.append(f"{self._built[key]} = {text}")
        return self._built[key]

    def _text(self, value: Any) -> str:
        inputs, constant = self.inputs, self.inputs.constant
        if isinstance(value, Staged):
            return self._array(value)
        if isinstance(value, Choice):
            return f"{self._items(value.options)}[{self._array(value.tag)}]"
        if isinstance(value, tuple):
            items = self._items(value)
            is_plain = type(value) is tuple
            return (
                items
                if is_plain
                else f"{constant(rebuild_tuple)}({constant(type(value))}, {items})"
            )
        if isinstance(value, Range | slice):
            return (
                f"{python_type(value).__name__}{self._items((value.start, value.stop, value.step))}"
            )
        if isinstance(value, Text):
            return f"{constant(value.template)}.format{self._items(value.values)}"
        if isinstance(value, Closure | OneShot | types.MethodType | MappingView | View) or (
            isinstance(value, functools.partial) and id(value) not in inputs.sources
        ):
            raise CompileError(
                "compiled code cannot return a function or an iterator that it made",
                "Return arrays, numbers and containers of them.",
            )
        if id(value) in inputs.sources:
            return inputs.sources[id(value)].text
        if id(value) in self._built:
            return self._built[id(value)]
        if isinstance(value, list | dict | set):
            return self._named(id(value), f"{constant(_maker_of(value))}({self._contents(value)})")
        if (fields := self.machine.heap.fields.get(id(value))) is not None:
            if isinstance(value, Lookup):
                return self._named(
                    id(value), f"{constant(_from_lists)}{self._items(fields.values())}"
                )
            maker = constant(_make_object)
            return self._named(
                id(value), f"{maker}({constant(type(value))}, {self._contents(fields)})"
            )
        return constant(value)

    def _items(self, values: Any) -> str:
        return f"({''.join(self._text(value) + ', ' for value in values)})"

    def _contents(self, container: Any) -> str:
        if isinstance(container, dict):
            entries = (f"{self.inputs.constant(k)}: {self._text(v)}" for k, v in container.items())
            return f"{{{', '.join(entries)}}}"
        if not (state := grown(container)):
            return f"list({self._items(container)})"
        machine, element, constant = self.machine, state.element, self.inputs.constant

        def column(function: Any) -> str:
            return self._contents(
                iteration.to_list(machine, iterators.mapped(machine, function, container))
            )

        if isinstance(element, Same):
            return f"[{self._text(element.value)}] * {self._text(state.length)}"
        if isinstance(element, Union) and all(isinstance(each, Same) for each in element.options):
            options = self._items(each.value for each in element.options)  # type: ignore[union-attr]
            return f"list(map({options}.__getitem__, {column(lambda x: x.tag)}))"
        if isinstance(element, Leaf) and not lists.is_ragged(container):
            rows = self._array(iteration.for_library(machine, container))
            return f"{rows}.tolist()" if element.kind is Kind.PYTHON else f"list({rows})"
        if isinstance(element, Leaf) and element.kind is Kind.NDARRAY:
            flat = machine.invoke(sequences.all_elements, (container, element.dtype), {})
            return f"{constant(_arrays)}({self._text(flat)}, {column(lambda x: x.shape)})"
        if isinstance(element, Listing):
            flat = iteration.to_list(
                machine, machine.call(itertools.chain.from_iterable, (container,))
            )
            rows = f"{constant(_lists)}({self._contents(flat)}, {column(lists.length)})"
            return f"list(map({constant(_maker_of(hollow(element.type)))}, {rows}))"
        is_record = isinstance(element, Group) and (
            element.members or issubclass(element.type, tuple)
        )
        if is_record and element.keys and not issubclass(element.type, Lookup):
            parts: Any = machine.merger().parts
            columns = (column(lambda x, key=key: parts(x)[key]) for key in element.keys)
            maker = constant(functools.partial(_record, element.type, element.keys))
            return f"list(map({maker}, {', '.join(columns)}))"
        raise CompileError(
            "a list of run-time length can be returned only if its items have one type",
            "Give each item the same structure, dtypes and number of dimensions.",
        )

    def _array(self, value: Staged) -> str:
        entry = self.inputs.parameters.get(value.operand)
        is_tensor = value.kind is Kind.TENSOR
        if (
            entry
            and value.kind >= Kind.NDARRAY
            and is_tensor == isinstance(entry.example, Concrete)
        ):
            return entry.holder
        base, chain = layouts.view_chain(value.operand)
        is_seen = base in self._returned or isinstance(
            getattr(self.inputs.parameters.get(base), "example", None), np.ndarray
        )
        if chain and is_seen and value.kind is Kind.NDARRAY and type_of(base).shape:
            function, integers = layouts.replay(chain)
            arguments = (Staged(base, Kind.NDARRAY), *(Staged(x, Kind.PYTHON) for x in integers))
            return f"{self.inputs.constant(function)}{self._items(arguments)}"
        output = self.outputs.setdefault(value.operand, f"o{len(self.outputs)}")
        if not is_tensor:
            self.plain.add(output)
            return (f"{output}.item()", f"{output}[()]", output)[value.kind]
        wrapped = f"{self.inputs.constant(Concrete.wrap)}({output})"
        return self._built.get(output) or self._named(output, wrapped)
