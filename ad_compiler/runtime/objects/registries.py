"""`Cell._cells`, `_params` and `_buffers`: one sort of a Cell's members, as a mapping."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.assignments import store_attribute
from ad_compiler.frontend.state.protocols import form, parsed


class Registry(MutableMapping[str, Any]):
    """A change to it changes the Cell, and renames nothing. Compiled code can only read it."""

    def __init__(self, cell: Any, sort: str) -> None:
        self._cell, self._sort = cell, sort

    @parsed
    def copy(self) -> dict[str, Any]:
        if self._sort == "buffers":
            return {name: getattr(self._cell, name, None) for name in self._cell._persistence}
        return dict(self._cell._entries(self._sort))

    @parsed
    def keys(self) -> Any:
        return self.copy().keys()

    @parsed
    def values(self) -> Any:
        return self.copy().values()

    @parsed
    def items(self) -> Any:
        return self.copy().items()

    @parsed
    def get(self, name: str, default: Any = None) -> Any:
        return self.copy().get(name, default)

    @parsed
    def __getitem__(self, name: str) -> Any:
        return self.copy()[name]

    @parsed
    def __contains__(self, name: object) -> bool:
        return name in self.copy()

    @parsed
    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    @parsed
    def __len__(self) -> int:
        return len(self.copy())

    def __setitem__(self, name: str, value: Any) -> None:
        self._cell._enter(self._sort, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._cell._remove(name)

    def __repr__(self) -> str:
        return repr(self.copy())

    def replace(self, entries: Any) -> None:
        entries = dict(entries)
        self.clear()
        self.update(entries)


@form(Registry)
def _make(machine: Machine, cell: Any, sort: str) -> Registry:
    made = machine.heap.fresh_object(object.__new__(Registry))
    store_attribute(machine, made, "_cell", cell)
    store_attribute(machine, made, "_sort", sort)
    return made
