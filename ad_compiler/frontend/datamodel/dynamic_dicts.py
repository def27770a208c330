"""Sets and dicts whose keys depend on the data. They are hash tables over lists.

A set or a dict is made so only after an attempt with constant keys has been refused.
"""

from __future__ import annotations

from collections.abc import MappingView
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import adopt
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Lookup
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.conversion import copy, full

_NO_DEFAULT: Any = object()
_NEWEST, _OLDER = range(2)
_GOLDEN, _MIXER, _MODULUS = 0.6180339887498949, 53.14213562373095, 2147483647.0


@parsed
def _spread(key: Any) -> Any:
    """A float that is the same for equal keys."""
    if isinstance(key, tuple):
        total = 0.0
        for part in key:
            total = total * _MIXER + _spread(part)
        return total
    if isinstance(key, int | float | np.integer | np.floating | np.bool_):
        return np.fmod(np.float64(key), _MODULUS)
    return 0.0


@parsed
def _bucket(key: Any, count: int) -> Any:
    """By Knuth's multiplicative method."""
    scaled = np.float64(_spread(key)) * _GOLDEN
    fraction = scaled - np.floor(scaled)
    return np.int64(np.where(fraction < 1, fraction, 0.0) * count)


class _Keyed(Lookup):
    """The keys are in a list. `chains` has a row for each bucket, which is also one for each key.

    A bucket names its newest key, and a key the next older in its bucket, by position, or -1.
    """

    key_list: Any
    chains: Any

    @parsed
    def _position(self, key: Any) -> int:
        position = int(self.chains[_bucket(key, len(self.chains)), _NEWEST])
        while position >= 0 and not self.key_list[position] == key:  # noqa: SIM201
            position = int(self.chains[position, _OLDER])
        return position

    @parsed
    def _link_from(self, first: int) -> None:
        count = len(self.key_list)
        if first == 0 or count > len(self.chains):
            self.chains, first = np.full((2 * count + 1, 2), -1), 0
        for position in range(first, count):
            bucket = _bucket(self.key_list[position], len(self.chains))
            self.chains[position, _OLDER] = self.chains[bucket, _NEWEST]
            self.chains[bucket, _NEWEST] = position

    @parsed
    def _append_key(self, key: Any) -> None:
        self.key_list.append(key)
        self._link_from(len(self.key_list) - 1)

    @parsed
    def _remove_key(self, position: int) -> None:
        self.key_list.pop(position)
        self._link_from(0)

    @parsed
    def __len__(self) -> int:
        return len(self.key_list)

    @parsed
    def __contains__(self, key: Any) -> bool:
        return self._position(key) >= 0

    @parsed
    def copy(self) -> Any:
        return _with_own_lists(self)

    __copy__ = copy


class Members(_Keyed):
    stands_for = set

    @parsed
    def __iter__(self) -> Any:
        if len(self.key_list) <= 1:
            return iter(self.key_list)
        raise CompileError(
            "the members of this set depend on the data, so the order that Python has them in "
            "is not known",
            "Go through `sorted(...)` of it.",
        )

    @parsed
    def add(self, key: Any) -> None:
        if not self.key_list or key not in self:
            self._append_key(key)

    @parsed
    def update(self, keys: Any) -> None:
        for key in keys:
            self.add(key)

    @parsed
    def discard(self, key: Any) -> None:
        if (position := self._position(key)) >= 0:
            self._remove_key(position)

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
        if (position := self._position(key)) < 0:
            if self.default_factory is None:
                raise KeyError(key)
            position = self._added(key, self.default_factory())
        return self.value_list[position]

    @parsed
    def __setitem__(self, key: Any, value: Any) -> None:
        if (position := self._position(key)) < 0:
            self._added(key, value)
        else:
            self.value_list[position] = value

    @parsed
    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    @parsed
    def _added(self, key: Any, value: Any) -> int:
        self._append_key(key)
        self.value_list.append(value)
        return len(self.key_list) - 1

    @parsed
    def get(self, key: Any, default: Any = None) -> Any:
        position = self._position(key)
        return default if position < 0 else self.value_list[position]

    @parsed
    def setdefault(self, key: Any, default: Any = None) -> Any:
        if (position := self._position(key)) < 0:
            position = self._added(key, default)
        return self.value_list[position]

    @parsed
    def pop(self, key: Any, default: Any = _NO_DEFAULT) -> Any:
        if (position := self._position(key)) >= 0:
            self._remove_key(position)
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
    twins["chains"] = copy(twins["chains"])
    return machine.merger().new_object(type(lookup), twins)


def is_due(machine: Machine) -> bool:
    """Whether the set or the dict that is about to be made must be one of these."""
    return machine.builder.origin in machine.assumed.lookups


def members(machine: Machine, source: Any) -> Members:
    return _filled(machine, Members, source, key_list=[])


def entries(machine: Machine, source: Any, factory: Any = None) -> Entries:
    return _filled(machine, Entries, source, key_list=[], value_list=[], default_factory=factory)


def _filled(machine: Machine, cls: Any, source: Any, **fields: Any) -> Any:
    fields["chains"] = full((1, 2), -1)
    lookup = machine.merger().new_object(cls, {n: adopt(machine, x) for n, x in fields.items()})
    machine.invoke(cls.update, (lookup, source), {})
    return lookup
