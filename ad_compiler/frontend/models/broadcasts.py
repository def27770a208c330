"""`np.broadcast`, which libraries use to find the shape of a result."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler.frontend.state.forms import written_in_python
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Model


class Broadcast(Model):
    stands_for = np.broadcast
    _shape: Any
    _items: Any  # an iterator, since the real object is used up by a loop

    @property
    def shape(self) -> Any:
        return self._shape

    @property
    def ndim(self) -> Any:
        return len(self._shape)

    nd = ndim

    @property
    def size(self) -> Any:
        return math.prod(self._shape)

    def __iter__(self) -> Any:
        return self._items


@form()
def _new(machine: Any = None, /, **fields: Any) -> Any:
    return machine.merger().new_object(Broadcast, fields)


@written_in_python(np.broadcast)
def _broadcast(first: Any, /, *others: Any) -> Any:
    arrays = np.broadcast_arrays(first, *others)
    items = (tuple([array.flat[k] for array in arrays]) for k in range(arrays[0].size))
    return _new(_shape=arrays[0].shape, _items=items)
