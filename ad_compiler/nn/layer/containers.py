"""Cells that hold other Cells."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ad_compiler.frontend.state.protocols import structural
from ad_compiler.nn import checks
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.names import Names
from ad_compiler.tracer.staging import active


class _Container(Cell):
    """The children are one tuple, replaced on each change, so that one guard covers them all."""

    _children: tuple[Cell, ...] = ()
    _keys: tuple[str, ...] = ()
    _stored_as = {**Cell._stored_as, "_cells": "_children"}  # noqa: RUF012

    # The keys that release 0.1.0 had in place of these. Only a slice of a CellList has any.
    _released_keys: Mapping[str, str] = {}

    def _hold(self, children: Mapping[str, Cell], keeps_numbers: bool = False) -> None:
        for key, cell in children.items():
            checks.instance(f"{self.cls_name}[{key}]", cell, Cell)
        self._prefixes = self._prefixes_on_change()
        pairs = zip(self._keys, self._children, strict=True)
        before = {(key, cell): self._prefixes_below(key) for key, cell in pairs}
        self._keep(children)
        if not keeps_numbers:
            self._released_keys = {}
        for key, cell in children.items():
            if self._auto_prefix and before.get((key, cell)) != self._prefixes_below(key):
                cell._rename(self._prefixes_below(key), set())

    def _prefixes_on_change(self) -> Names:
        """MindSpore knows a container's own name only from the Parameters that it holds."""
        if any(cell.get_parameters() for cell in self._children):
            return self._prefixes
        return self._prefixes._replace(mindspore="", sliced="")

    def _prefixes_below(self, key: str) -> Names:
        return self._prefixes.then(f"{key}.", f"{self._released_keys.get(key, key)}.")

    def _members(self) -> Iterator[tuple[str, Any]]:
        yield from zip(self._keys, self._children, strict=True)
        children = dict(zip(self._keys, self._children, strict=True))
        yield from (pair for pair in super()._members() if children.get(pair[0]) is not pair[1])

    def _adopt(self, name: str, value: Any) -> None:
        """A Cell that is assigned to a key takes that child's place."""
        if name in self._keys and isinstance(value, Cell):
            children = dict(zip(self._keys, self._children, strict=True))
            return self._hold(children | {name: value}, keeps_numbers=True)
        super()._adopt(name, value)

    def _enter(self, sort: str, name: str, value: Any) -> None:
        if sort != "cells" or (name in vars(self) and name not in self._keys):
            return super()._enter(sort, name, value)
        checks.instance(f"{self.cls_name}[{name}]", value, Cell)
        self._keep(dict(zip(self._keys, self._children, strict=True)) | {name: value})

    def _remove(self, name: str) -> None:
        if name not in self._keys:
            return super()._remove(name)
        pairs = zip(self._keys, self._children, strict=True)
        self._keep({key: cell for key, cell in pairs if key != name})

    def _keep(self, children: Mapping[str, Cell]) -> None:
        """Each child is also the attribute of its key, unless that name is taken."""
        for key, cell in zip(self._keys, self._children, strict=True):
            if vars(self).get(key) is cell:
                del vars(self)[key]
        self._keys, self._children = tuple(children), tuple(children.values())
        vars(self).update({key: cell for key, cell in children.items() if not hasattr(self, key)})

    def __len__(self) -> int:
        return len(self._children)


def _guessed_prefix(firsts: list[tuple[str, str]]) -> str:
    """What MindSpore takes for a list's name, from two children's keys and first Parameters.

    It is what precedes both keys in the names, or else the last place where the first key occurs.
    """
    places = [[k for k, part in enumerate(name.split(".")) if part == key] for key, name in firsts]
    if not places or not places[0]:
        return ""
    shared = [k for k in places[0] if len(places) > 1 and k in places[1]]
    parts = firsts[0][1].split(".")[: shared[0] if shared else places[0][-1]]
    return "".join(f"{part}." for part in parts)


class _Sequence(_Container):
    # A slice leaves the names of its Cells alone until it is assigned to a Cell.
    _is_loose = False

    @property
    def _names_children(self) -> bool:
        return self._auto_prefix and not (self._is_loose and not self._prefixes.own)

    def _keep(self, children: Mapping[str, Cell]) -> None:
        super()._keep(children)
        self._parts: dict[tuple[int | None, ...], _Sequence] = {}

    def _prefixes_on_change(self) -> Names:
        holders = (
            (key, cell.get_parameters())
            for key, cell in zip(self._keys, self._children, strict=True)
        )
        firsts = list(itertools.islice(((key, held[0]) for key, held in holders if held), 2))

        def guess(writer: str) -> str:
            return _guessed_prefix([(key, getattr(p._names, writer, p.name)) for key, p in firsts])

        return self._prefixes._replace(mindspore=guess("mindspore"), sliced=guess("sliced"))

    def _hold_numbered(self, cells: Iterable[Cell]) -> None:
        """Hold `cells` by position, keeping any names that they were given."""
        named = zip(self._children, self._keys, strict=True)
        names = {cell: key for cell, key in named if not key.isdigit()}
        self._hold({names.pop(cell, str(place)): cell for place, cell in enumerate(cells)})

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._children)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self._children[index]
        if active() is not None:
            return self._lasting_part(index.start, index.stop, index.step)
        part = self._part(index.start, index.stop, index.step)
        part._note_slicing()
        return part

    def _note_slicing(self) -> None:
        """MindSpore would rename the Parameters now, and save them under those names."""
        for path, parameter in self.parameters_and_names():
            if parameter._names:  # not by `setattr`, which makes compiled code check its guards
                vars(parameter)["_names"] = parameter._names._replace(sliced=path)

    def _part(self, *bounds: int | None) -> _Sequence:
        """A container of the same sort over some of the children. A CellList counts from 0."""
        part = (SequentialCell if isinstance(self, SequentialCell) else CellList)()
        span = slice(*bounds)
        part._keys, part._children = self._keys[span], self._children[span]
        part._is_loose = True
        if isinstance(part, CellList):
            former = [self._released_keys.get(key, key) for key in part._keys]
            part._keys = tuple(map(str, range(len(part))))
            part._released_keys = dict(zip(part._keys, former, strict=True))
        return part

    @structural
    def _lasting_part(self, *bounds: int | None) -> _Sequence:
        """The same object until the children change, so that compiled code can guard on it."""
        if bounds not in self._parts:
            self._parts[bounds] = self._part(*bounds)
        return self._parts[bounds]

    def __setitem__(self, index: int, cell: Cell) -> None:
        children = dict(zip(self._keys, self._children, strict=True))
        self._hold(children | {self._keys[index]: cell}, keeps_numbers=True)

    def __delitem__(self, index: int | slice) -> None:
        cells = list(self._children)
        del cells[index]
        self._hold_numbered(cells)

    def insert(self, index: int, cell: Cell) -> None:
        self._hold_numbered([*self._children[:index], cell, *self._children[index:]])

    def append(self, cell: Cell) -> None:
        self.extend([cell])

    def extend(self, cells: Iterable[Cell]) -> Self:
        self._hold_numbered([*self._children, *cells])
        return self


class SequentialCell(_Sequence):
    """Calls its Cells one after another. Takes them spread, as a list, or as a dict by name."""

    # As in MindSpore, `construct` goes on with these after `setattr` has replaced a child.
    _outdated: tuple[Cell, ...] = ()

    def __init__(self, *args: Any) -> None:
        super().__init__()
        cells = args[0] if len(args) == 1 and isinstance(args[0], list | tuple | dict) else args
        if isinstance(cells, dict):
            self._hold(cells)
        else:
            self.extend(cells)

    def _adopt(self, name: str, value: Any) -> None:
        running = self.cell_list
        super()._adopt(name, value)
        if name in self._keys and isinstance(value, Cell):
            self._outdated = running

    def _keep(self, children: Mapping[str, Cell]) -> None:
        super()._keep(children)
        vars(self).pop("_outdated", None)

    @property
    def cell_list(self) -> tuple[Cell, ...]:
        return self._outdated or self._children

    @cell_list.setter
    def cell_list(self, cells: Iterable[Cell]) -> None:
        if (cells := tuple(cells)) != self._children or self._outdated:
            self._hold_numbered(cells)

    def construct(self, input_data: Any) -> Any:
        x = input_data
        for cell in self._outdated or self._children:
            x = cell(x)
        return x


class CellList(_Sequence):
    """A list of Cells whose Parameters belong to the Cell that holds it."""

    def __init__(self, cells: Iterable[Cell] | None = None, *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.extend(() if cells is None else cells)

    def __iadd__(self, cells: Iterable[Cell]) -> CellList:
        self.extend(cells)
        return self


class CellDict(_Container):
    """A dict of Cells whose Parameters belong to the Cell that holds it."""

    def __init__(self, cells: Any = (), *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.update(cells)

    def update(self, cells: Any) -> None:
        added = dict(cells)
        if bad := [key for key in added if not isinstance(key, str) or not key or "." in key]:
            raise KeyError(f"the keys of a CellDict are names without dots, not {bad[0]!r}")
        self._hold(dict(self.items()) | added)

    def keys(self) -> tuple[str, ...]:
        return self._keys

    def values(self) -> tuple[Cell, ...]:
        return self._children

    def items(self) -> tuple[tuple[str, Cell], ...]:
        return tuple(zip(self._keys, self._children, strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Cell:
        return dict(self.items())[key]

    def __setitem__(self, key: str, cell: Cell) -> None:
        self.update({key: cell})

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def pop(self, key: str) -> Cell:
        children = dict(self.items())
        cell = children.pop(key)
        self._hold(children)
        return cell

    def clear(self) -> None:
        self._hold({})
