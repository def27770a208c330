"""Filling a namespace of `mint` from the table of `ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad_compiler import ops
from ad_compiler.ops.table import Function, converting


class Namespace:
    """Enters functions in a module, and in its `__all__`."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        variables["__all__"] = []

    def add(self, name: str, value: Any) -> None:
        assert name not in self._variables["__all__"], f"{name} is defined twice"
        self._variables[name] = value
        self._variables["__all__"].append(name)

    def share(self, names: str) -> None:
        """Those of `ops` that mean the same here. `new=old` gives one another name."""
        for entry in names.split():
            name, _, original = entry.partition("=")
            self.add(name, getattr(ops, original or name))

    def define(self, names: str, definition: Function) -> Function:
        """A function whose arguments are converted as those of `ops` are."""
        definition.__name__ = definition.__qualname__ = names.split()[0]
        function = converting(definition)
        function.__module__ = self._variables["__name__"]  # where pickle finds it
        for name in names.split():
            self.add(name, function)
        return function

    def __call__(self, names: str) -> Callable[[Function], Function]:
        """`define`, as a decorator."""
        return lambda definition: self.define(names, definition)
