"""A transform calls its function on containers that are rebuilt around other arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.values import identical
from ad_compiler.ir.origin import CompileError


def call_rebuilt(
    machine: Machine, callee: Any, originals: Sequence[Any], args: Sequence[Any], kwargs: Any
) -> Any:
    """Call `callee` on `args`, which stand for `originals`. Those would miss a change to them."""
    parts = machine.merger().parts
    copies = list(_copies(machine, tuple(originals), tuple(args)))
    before = [tuple((parts(copy) or {}).items()) for copy in copies]
    result = machine.call(callee, args, kwargs)
    if not identical(tuple(before), tuple(tuple((parts(x) or {}).items()) for x in copies)):
        raise CompileError(
            "the function replaces an item or an attribute of an argument that is differentiated "
            "or mapped over",
            "Let it change a copy, or keep what changes in another argument.",
        )
    return result


def _copies(machine: Machine, original: Any, copy: Any) -> Iterator[Any]:
    """The mutable containers in `copy` that are not those of `original`."""
    heap, parts = machine.heap, machine.merger().parts
    if copy is original or (inner := parts(copy)) is None:
        return
    if not isinstance(copy, tuple):
        heap.stand_in(copy, [original], entangle=False)
        heap.provenance.stamps[id(copy)] = heap.stamp(original)
        yield copy
    for key, part in (parts(original) or {}).items():
        yield from _copies(machine, part, inner[key])
