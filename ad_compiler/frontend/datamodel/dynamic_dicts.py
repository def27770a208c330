"""Sets and dicts whose keys depend on the data. They keep lists, and search them.

A set or a dict is made so only after an attempt with constant keys has been refused.
"""

from __future__ import annotations

from collections.abc import MappingView
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import adopt
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Lookup
from ad_compiler.ir.origin import CompileError

_NO_DEFAULT: Any = object()


@parsed
def _position(keys: Any, key: Any) -> int:
    for position, each in enumerate(keys):
        if each == key:
            return position
    return -1


class _Keyed(Lookup):
    key_list: Any

    @parsed
    def __len__(self) -> int:
        return len(self.key_list)

    @parsed
    def __contains__(self, key: Any) -> bool:
        return _position(self.key_list, key) >= 0

    @parsed
    def copy(self) -> Any:
        return _with_own_lists(self)

    __copy__ = copy


class Members(_Keyed):
    stands_for = set

    @parsed
    def __iter__(self) -> Any:
        raise CompileError(
            "the members of this set depend on the data, so the order that Python has them in "
            "is not known",
            "Go through `sorted(...)` of it.",
        )

    @parsed
    def add(self, key: Any) -> None:
        if key not in self:
            self.key_list.append(key)

    @parsed
    def update(self, keys: Any) -> None:
        for key in keys:
            self.add(key)

    @parsed
    def discard(self, key: Any) -> None:
        if (position := _position(self.key_list, key)) >= 0:
            self.key_list.pop(position)

    @parsed
    def remove(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self.discard(key)


class View(Lookup):
    """The keys or the values of `Entries`, or with both columns its items."""

    stands_for = MappingView
    columns: Any

    @parsed
    def __len__(self) -> int:
        return len(self.columns[0])

    @parsed
    def __iter__(self) -> Any:
        first, last = self.columns[0], self.columns[-1]
        is_pair = len(self.columns) == 2
        return ((first[k], last[k]) if is_pair else first[k] for k in range(len(first)))


class Entries(_Keyed):
    stands_for = dict
    value_list: Any
    default_factory: Any

    @parsed
    def __iter__(self) -> Any:
        return iter(self.keys())

    @parsed
    def __getitem__(self, key: Any) -> Any:
        if (position := _position(self.key_list, key)) < 0:
            if self.default_factory is None:
                raise KeyError(key)
            position = self._added(key, self.default_factory())
        return self.value_list[position]

    @parsed
    def __setitem__(self, key: Any, value: Any) -> None:
        if (position := _position(self.key_list, key)) < 0:
            self._added(key, value)
        else:
            self.value_list[position] = value

    @parsed
    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    @parsed
    def _added(self, key: Any, value: Any) -> int:
        self.key_list.append(key)
        self.value_list.append(value)
        return len(self.key_list) - 1

    @parsed
    def get(self, key: Any, default: Any = None) -> Any:
        position = _position(self.key_list, key)
        return default if position < 0 else self.value_list[position]

    @parsed
    def setdefault(self, key: Any, default: Any = None) -> Any:
        if (position := _position(self.key_list, key)) < 0:
            position = self._added(key, default)
        return self.value_list[position]

    @parsed
    def pop(self, key: Any, default: Any = _NO_DEFAULT) -> Any:
        if (position := _position(self.key_list, key)) >= 0:
            self.key_list.pop(position)
            return self.value_list.pop(position)
        if default is _NO_DEFAULT:
            raise KeyError(key)
        return default

    @parsed
    def update(self, source: Any) -> None:
        for key, value in source.items() if isinstance(source, dict) else source:
            self[key] = value

    @parsed
    def keys(self) -> Any:
        return _view(self.key_list)

    @parsed
    def values(self) -> Any:
        return _view(self.value_list)

    @parsed
    def items(self) -> Any:
        return _view(self.key_list, self.value_list)


@form()
def _view(machine: Any, *columns: Any) -> Any:
    return machine.merger().new_object(View, {"columns": columns})


@form()
def _with_own_lists(machine: Any, lookup: Any = None) -> Any:
    fields = machine.heap.fields[id(lookup)].items()
    twins = {n: machine.call(list, (x,)) if isinstance(x, list) else x for n, x in fields}
    return machine.merger().new_object(type(lookup), twins)


def is_due(machine: Machine) -> bool:
    """Whether the set or the dict that is about to be made must be one of these."""
    return machine.builder.origin in machine.assumed.lookups


def members(machine: Machine, source: Any) -> Members:
    return _filled(machine, Members, source, key_list=[])


def entries(machine: Machine, source: Any, factory: Any = None) -> Entries:
    return _filled(machine, Entries, source, key_list=[], value_list=[], default_factory=factory)


def _filled(machine: Machine, cls: Any, source: Any, **fields: Any) -> Any:
    lookup = machine.merger().new_object(cls, {n: adopt(machine, x) for n, x in fields.items()})
    machine.invoke(cls.update, (lookup, source), {})
    return lookup
