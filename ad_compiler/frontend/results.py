"""Python text that rebuilds a call's result, and its changes to objects, from the outputs."""

from __future__ import annotations

import types
from typing import Any

from ad_compiler.frontend import iteration
from ad_compiler.frontend.heap import EXTERNAL
from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.values import (
    UNBOUND,
    Choice,
    Closure,
    OneShot,
    Range,
    Text,
    grown,
    identical,
    rebuild_tuple,
)
from ad_compiler.ir.nodes import Operand
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.array import Concrete, Kind
from ad_compiler.library.staging import Staged


def _make_object(cls: type, fields: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    for name, value in fields.items():
        if value is not UNBOUND:
            object.__setattr__(instance, name, value)
    return instance


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    container.update(contents) if isinstance(container, dict) else container.extend(contents)


class Results:
    """Output `k` is the ndarray `o<k>`. `statements` run in order, and then `value` is returned."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.inputs = machine, machine.inputs
        self.outputs: dict[Operand, str] = {}
        self.plain: set[str] = set()  # the outputs that are more than a Tensor's storage
        self.statements: list[str] = []
        self.value = "None"
        self._built: dict[Any, str] = {}

    def collect(self, result: Any) -> None:
        heap, inputs = self.machine.heap, self.inputs
        self.value = self._text(result)
        for identity, (before, source) in list(inputs.copies.items()):
            container = heap.container(identity)
            parts = self.machine.merger().parts
            if not identical(tuple(parts(container).items()), tuple(parts(before).items())):  # type: ignore[union-attr]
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
        if isinstance(value, Range):
            return f"range{self._items((value.start, value.stop, value.step))}"
        if isinstance(value, Text):
            return f"{constant(value.template)}.format{self._items(value.values)}"
        if isinstance(value, Closure | OneShot | types.MethodType):
            raise CompileError(
                "compiled code cannot return a function or an iterator that it made",
                "Return arrays, numbers and containers of them.",
            )
        if id(value) in inputs.sources:
            return inputs.sources[id(value)].text
        if id(value) in self._built:
            return self._built[id(value)]
        if isinstance(value, list | dict):
            return self._named(id(value), self._contents(value))
        if (fields := self.machine.heap.fields.get(id(value))) is not None:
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
        kind = getattr(state.element.template, "kind", None)
        if kind is None:
            raise CompileError(
                "a list that grows at run time can be returned only if it holds numbers or arrays",
                "Return one list for each part of its items.",
            )
        rows = self._array(iteration.for_library(self.machine, container))
        return f"{rows}.tolist()" if kind is Kind.PYTHON else f"list({rows})"

    def _array(self, value: Staged) -> str:
        entry = self.inputs.parameters.get(value.operand)
        is_tensor = value.kind is Kind.TENSOR
        if (
            entry
            and value.kind >= Kind.NDARRAY
            and is_tensor == isinstance(entry.example, Concrete)
        ):
            return entry.holder
        output = self.outputs.setdefault(value.operand, f"o{len(self.outputs)}")
        if not is_tensor:
            self.plain.add(output)
            return (f"{output}.item()", f"{output}[()]", output)[value.kind]
        wrapped = f"{self.inputs.constant(Concrete.wrap)}({output})"
        return self._built.get(output) or self._named(output, wrapped)
