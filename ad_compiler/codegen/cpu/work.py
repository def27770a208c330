"""Estimates of how long code takes, in additions, for deciding what to share among threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.codegen.cpu.tuning import (
    MULTIPLICATIONS_PER_ADDITION,
    STEP_WORK,
)
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import (
    Compute,
    Element,
    Item,
    Nest,
    Step,
    nests_in,
    parts,
    steps,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent

# Gives an extent, or a guess for one that is not known yet. None is the bound of a `while`.
Guess = Callable[[Any], Extent]
_UNBOUNDED = (ir.Loop, ir.Gemm, ir.RoutineCall, ir.Recur, ir.Call)


def _cost(scalars: Any) -> int:
    operations = (part for part in parts(scalars) if isinstance(part, Compute | Element))
    return sum(part.op.cost if isinstance(part, Compute) else 1 for part in operations)


def work(item: Item, guess: Guess = lambda extent: extent) -> Extent:
    if isinstance(item, Nest):
        return guess(item.extent) * total_work(item.body, guess)
    if not isinstance(item, Step):
        return _cost(item)
    if isinstance(item, ir.Loop):
        return guess(item.trips) * total_work(item.body, guess)
    if isinstance(item, ir.Gemm):
        products = sizes.product(map(guess, [*item.extents, *(axis.length for axis in item.batch)]))
        return sizes.floor_divide(products, MULTIPLICATIONS_PER_ADDITION)
    if isinstance(item, ir.RoutineCall):
        return sizes.product(map(guess, item.operands[0].buffer.shape)) * item.op.cost
    if isinstance(item, ir.Call):  # its extents have other names here
        return total_work(item.function.items, lambda n: n if isinstance(n, int) else guess(None))
    own = _cost(item.value) if isinstance(item, ir.Assign) else STEP_WORK
    return own + sum(total_work(block, guess) for block in item.blocks)


def total_work(items: Sequence[Item], guess: Guess) -> Extent:
    return sum(work(item, guess) for item in items)


def is_slight(loop: ir.Loop) -> bool:
    """Whether each iteration of a counted loop does a fixed, small amount of work."""
    has_loops = any(isinstance(inner, _UNBOUNDED) for inner in steps(loop.body))
    nests = (item for item in nests_in(loop.body) if isinstance(item, Nest))
    is_small = all(isinstance(work(nest), int) for nest in nests)
    return loop.stop is not None and is_small and not has_loops


def is_brief(loop: ir.Loop) -> bool:
    """Whether a loop does little for each element of an array that exists, so that it soon ends."""
    offsets = (part.offset for part in parts(loop.blocks) if isinstance(part, Element))
    strides = (sizes.coefficient(offset, loop.index) for offset in offsets)
    return is_slight(loop) and any(stride not in (0, None) for stride in strides)
