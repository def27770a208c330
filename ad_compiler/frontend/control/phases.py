"""Splitting a loop where its Python floats turn into NumPy's narrower ones.

After `total += min(1.0, x[i])` the total is a float64 until it first meets a float32 element. One
loop would convert it back and forth in every iteration. Split, all but the start has one type.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.state import variants
from ad_compiler.frontend.state.heap import Place
from ad_compiler.frontend.state.values import Variables
from ad_compiler.frontend.state.variants import Case, Variant
from ad_compiler.ir import sizes
from ad_compiler.ir.types import is_floating
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import extent_of


def narrows(number: Any) -> bool:
    """Whether the strongest case of a variant is a float that is narrower than the others."""
    if not isinstance(number, Variant):
        return False
    last = number.cases[-1]
    return last.kind is Kind.SCALAR and is_floating(last.dtype) and last.dtype != number.dtype


def run(machine: Machine, loop: Any, goals: dict[Place, Case], emit: Callable[[Any], None]) -> None:
    """Have `emit` make a loop that runs until each place has its case, and one for the rest."""
    heap, space, origin = machine.heap, loop.space.renumbered(), machine.builder.origin
    progress = heap.fresh(Variables(done=0))

    def is_settled() -> Any:
        flags = (_has_case(heap.load(place), case) for place, case in goals.items())
        return functools.reduce(operator.and_, flags)

    def counting(position: Any) -> None:
        loop.body(space.item(position))
        heap.set(progress, "done", position + 1)

    def rest() -> None:
        for place, case in goals.items():
            if isinstance(number := heap.load(place), Variant):
                heap.store(place, variants.narrowed(number, variants.without_constants([case])))
        start = extent_of(progress["done"])
        for symbol in sizes.symbols(start):
            machine.facts.bounds.setdefault(symbol, (0, space.stop))
        machine.builder.origin = origin
        emit(replace(loop, space=replace(space, start=start)))

    positions = replace(space, item=lambda position: position)
    emit(
        replace(
            loop,
            space=positions,
            body=counting,
            proceeds=lambda: loop.proceeds() & negated(is_settled()),
        )
    )
    machine.branch(is_settled(), rest, lambda: None, loop.live)


def _has_case(number: Any, case: Case) -> Any:
    own = [each for each in variants.cases_of(number) if each.code == case.code]
    return bool(own) and (not isinstance(number, Variant) or number.is_one_of(own))
