"""A loop in the IR whose iterations give the rows of arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration, lists
from ad_compiler.frontend.state.values import Counted, grown
from ad_compiler.library import shapes
from ad_compiler.library.conversion import asarray, copy
from ad_compiler.tracer.staging import Staged, extent_of, require


def stacked_rows(machine: Machine, count: Any, row: Callable[[Any], Sequence[Any]]) -> list[Staged]:
    """For each item that `row` gives, an array whose first axis runs over `range(count)`."""
    widths = []

    def items(index: Any) -> tuple[Any, ...]:
        widths.append(len(found := row(index)))
        return tuple(asarray(item) for item in found)

    if isinstance(count, int) and count == 1:
        return [copy(shapes.expand_dims(item, 0)) for item in items(0)]
    require(count > 0, ValueError, "there are no rows to map over", implicit=False)
    rows: list[Any] = machine.heap.fresh([])
    iteration.extend(
        machine, rows, iteration.one_shot(machine, Counted(0, extent_of(count), 1, items))
    )
    if not grown(rows):  # it had to be unrolled
        return [shapes.stack(column) for column in zip(*rows, strict=True)]
    return [lists.stacked(machine, rows, operator.itemgetter(k)) for k in range(widths[-1])]
