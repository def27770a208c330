"""Keeps each lane's first failed check until its batch ends, and then raises the earliest lane's.

That is the error which the loop would have raised. A lane that has failed goes on with any numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import IF, Block, Const, Node, as_extent, type_of
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import BOOL, INT64, DType, Type, is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Term, zeros


def is_about_floats(flag: Any) -> bool:
    """Whether a check of it guards no memory, so that a lane may go on with inf or NaN."""
    node = getattr(flag, "node", None)
    if node is None or not isinstance(node.op, ew.Elementwise):
        return False
    return all(
        is_about_floats(x) if type_of(x).dtype == BOOL else is_floating(type_of(x).dtype)
        for x in node.operands
    )


class Failures:
    def __init__(self, count: Extent) -> None:
        self.count, self.start = count, Builder()  # whose nodes must begin the batch
        self.checks: list[tuple[Node, list[Any]]] = []
        self.early: list[Block] = []  # where failures are raised
        # Arrays with an element for each lane: the number of its check, and what that shows.
        self.slots: dict[Any, Any] = {}

    def _slot(self, builder: Builder, key: Any, dtype: DType) -> Term:
        if key not in self.slots:
            initial = zeros(self.start, Type(dtype, (self.count,)))
            self.slots[key] = memory.new.emit(self.start, initial)
        return Term(builder, self.slots[key])

    def note(self, check: Node, has_failed: Term, shown: Sequence[Term]) -> None:
        builder, keys = has_failed.builder, [(k, x.dtype) for k, x in enumerate(shown)]
        self.checks.append((check, keys))
        number = Term(builder, Const(len(self.checks), INT64))
        is_first = has_failed & memory.read(self._slot(builder, None, INT64)).equals(0)
        for key, value in zip([None, *keys], [number, *shown], strict=True):
            slot = self._slot(builder, key, value.dtype)
            memory.write(slot, ew.where(is_first, value, memory.read(slot)))

    def report_if(self, flag: Term) -> None:
        self.early.append(arm := Block())
        flag.builder.add(IF, [flag.operand], {}, [], [arm, Block()])

    def finish(self, builder: Builder) -> None:
        if self.checks:
            numbers = memory.read(self._slot(builder, None, INT64))
            self.report_if(reductions.max(numbers, axes=(0,), keepdims=False) > 0)
            for arm in self.early:
                self._report(Builder(arm))

    def _report(self, builder: Builder) -> None:
        slots = {key: memory.read(Term(builder, slot)) for key, slot in self.slots.items()}
        lanes = Term(builder, memory.arange.emit(builder, length=self.count))
        candidates = ew.where(slots[None].equals(0), lanes.constant(self.count - 1), lanes)
        first = views.At(as_extent(reductions.min(candidates, axes=(0,), keepdims=False).operand))
        found = {key: views.index(slot, items=(first,)) for key, slot in slots.items()}
        for number, (check, keys) in enumerate(self.checks, 1):
            builder.origin = check.origin
            attrs = {key: check.attrs[key] for key in ("error", "message")} | {"implicit": False}
            memory.check(ew.not_equal(found[None], number), *(found[key] for key in keys), **attrs)
