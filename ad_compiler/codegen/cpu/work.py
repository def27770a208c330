"""Estimates of how long code takes, in additions, for deciding what to share among threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.codegen.kernels.nests import Compute, Element, Item, Nest, Step, parts
from ad_compiler.ir import sizes
from ad_compiler.ir.sizes import Extent

# Less work than this is done before a second thread could start on it.
LEAST_SHARED_WORK = 60_000
MULTIPLICATIONS_PER_ADDITION = 4  # of a matrix product, in the time of an addition elsewhere
STEP_WORK = 2

# Gives an extent, or a guess for one that is not known yet. None is the bound of a `while`.
Guess = Callable[[Any], Extent]


def _cost(scalars: Any) -> int:
    operations = (part for part in parts(scalars) if isinstance(part, Compute | Element))
    return sum(part.op.cost if isinstance(part, Compute) else 1 for part in operations)


def trips(loop: Step) -> Any:
    start, stop, _ = loop.arguments
    return None if stop is None else sizes.trip_count(start, stop, loop.attrs["step"])


def work(item: Item, guess: Guess = lambda extent: extent) -> Extent:
    if isinstance(item, Nest):
        return guess(item.extent) * total_work(item.body, guess)
    if not isinstance(item, Step):
        return _cost(item)
    if item.kind == "loop":
        return guess(trips(item)) * total_work(item.blocks[0], guess)
    if item.kind == "gemm":
        batch, extents, _ = item.arguments
        products = sizes.product(map(guess, [*extents, *(count for count, *_ in batch)]))
        return sizes.floor_divide(products, MULTIPLICATIONS_PER_ADDITION)
    if item.kind == "routine":
        return sizes.product(map(guess, item.arguments[0].buffer.shape)) * item.attrs["op"].cost
    own = _cost(item.arguments) if item.kind in ("let", "assign") else STEP_WORK
    return own + sum(total_work(block, guess) for block in item.blocks)


def total_work(items: Sequence[Item], guess: Guess) -> Extent:
    return sum(work(item, guess) for item in items)
