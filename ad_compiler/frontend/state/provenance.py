"""Which object, or which part of which array, a value is after paths have met.

Values are taken apart and rebuilt wherever paths meet. If the caller could tell, the program is
evaluated again, and each object and array then carries a number along: its *stamp*. The launcher
finds the object by its stamp (see finding.py). Stamps that no result needs are dead code.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ad_compiler.frontend.state.layouts import dense_strides, view_chain, view_strides
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Node, Var, type_of
from ad_compiler.ir.sizes import Extent
from ad_compiler.library import arithmetic
from ad_compiler.primitives import complexes, views
from ad_compiler.tracer.staging import extent_of, integer

UNKNOWN = 0  # the stamp of what is taken to be no other object
# A stamp has a number for the place that makes an object and the iterations of two loops around it.
_PLACES = 2**16
_ITERATIONS = 2**24


class Address(NamedTuple):
    """An array within the one that has `stamp`, counted in elements as if that were in C order."""

    stamp: Extent
    view: Extent = 0  # the stamp of the view itself, -1 if that is unknown, and 0 for no view
    offset: Extent = 0
    strides: Sequence[Extent] = ()

    def fields(self, with_views: bool) -> list[Extent]:
        return [self.stamp, self.view, self.offset, *self.strides] if with_views else [self.stamp]


@dataclass
class _Repetition:
    iteration: Extent | None  # None in a recursion
    start: int
    end: float = math.inf


class Provenance:
    def __init__(self) -> None:
        self.addresses: dict[Any, Address] = {}  # of the arrays that stand for others
        self.stamps: dict[int, Extent] = {}  # of the containers that do, by id
        self._numbers: dict[Any, int] = {}
        self._repetitions: list[_Repetition] = []

    @contextlib.contextmanager
    def repeating(self, iteration: Extent | None) -> Iterator[None]:
        """Around the evaluation of code that makes new objects each time it runs."""
        self._repetitions.append(repetition := _Repetition(iteration, sizes.now()))
        try:
            yield
        finally:
            repetition.end = sizes.now()

    def iterations_at(self, time: int) -> list[Any]:
        return [each.iteration for each in self._repetitions if each.start <= time <= each.end]

    def stamp(self, key: Any, birth: int) -> Extent:
        """For a container by its id, or for the variable of an array that is no view."""
        if key in self.stamps:
            return self.stamps[key]
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        iterations = self.iterations_at(birth)
        if number >= _PLACES or len(iterations) > 2 or any(k is None for k in iterations):
            return UNKNOWN
        weighted = (k * _ITERATIONS**level for level, k in enumerate(reversed(iterations)))
        return number + _PLACES * sum(weighted)

    def view_stamp(self, view: Var) -> Extent:
        return -1 if (stamp := self.stamp(view, view.serial)) == UNKNOWN else stamp

    def address(self, operand: Any, with_views: bool = True) -> Address:
        root, chain = view_chain(operand)
        if chain and not with_views:
            return Address(UNKNOWN)
        found = self.addresses.get(root)
        if found is None:
            found = Address(self.stamp(root, root.serial) if isinstance(root, Var) else UNKNOWN)
        if not found.strides:
            found = found._replace(strides=dense_strides(type_of(root).shape))
        for node in chain:
            found = _through(node, found._replace(view=self.view_stamp(node.result)))
        return found


def _through(view: Node, address: Address) -> Address:
    before, after = type_of(view.operands[0]).shape, view.result.type.shape
    if view.op in (complexes.real, complexes.imag):  # its elements are not those of the whole
        return Address(UNKNOWN, strides=dense_strides(after))
    if view.op is not views.reshape:
        offset, strides = view_strides(view, address.strides)
        return address._replace(offset=address.offset + offset, strides=strides)
    if views.splits_vector(view):
        return address._replace(strides=[address.strides[0] * n for n in dense_strides(after)])
    is_dense: Any = True  # otherwise NumPy copies
    for extent, stride, usual in zip(before, address.strides, dense_strides(before), strict=True):
        is_dense &= (integer(stride) == integer(usual)) | (integer(extent) == 1)
    stamp = extent_of(arithmetic.where(is_dense, integer(address.stamp), UNKNOWN))
    return address._replace(stamp=stamp, strides=dense_strides(after))
