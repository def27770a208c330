"""Which functions only launch others, and so are not worth LLVM's time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ad_compiler.codegen.cpu.loops import is_large
from ad_compiler.codegen.cpu.tuning import FEWEST_LAUNCHES, MOST_INLINE_NESTS, MOST_SCALARS_A_LAUNCH
from ad_compiler.codegen.cpu.work import is_slight
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import Item, Nest, Step, Store, nests_in, steps

# These call the allocator, or count a reference.
_BOOKKEEPING = ir.NewSequence, ir.StoreBlock, ir.LoadBlock, ir.Share


class Layout(NamedTuple):
    is_driver: bool = False
    outlines_all: bool = False  # even small nests become kernels
    apart: frozenset[Step] = frozenset()  # the loops that get functions of their own


def _is_launch(item: Item) -> bool:
    return isinstance(item, ir.Gemm | ir.Call) or is_large(item)


def _scalars(items: Sequence[Item]) -> int:
    every = (*steps(items), *nests_in(items))
    return sum(isinstance(x, ir.Assign | Store | Nest) and not is_large(x) for x in every)


def _only_launches(items: Sequence[Item], fewest: int) -> bool:
    """Whether nearly all the time of these items is spent in the functions that they call."""
    launches = sum(map(_is_launch, (*steps(items), *nests_in(items))))
    repeats = not all(
        isinstance(x, ir.Loop) and is_slight(x) and isinstance(x.trips, int) and x.trips <= launches
        for x in steps(items)
        if isinstance(x, ir.Loop | ir.Recursion)
    )
    is_light = _scalars(items) <= MOST_SCALARS_A_LAUNCH * launches
    return launches >= fewest and is_light and not repeats


def _calls(items: Sequence[Item]) -> int:
    every = (*steps(items), *nests_in(items))
    return sum(_is_launch(x) or isinstance(x, _BOOKKEEPING) for x in every)


def _scalar_loops(items: Sequence[Item]) -> Iterator[ir.Loop]:
    """The outermost loops whose time goes into their own arithmetic."""
    for step in (item for item in items if isinstance(item, Step)):
        is_loop = isinstance(step, ir.Loop)
        if is_loop and _scalars([step]) >= MOST_SCALARS_A_LAUNCH * _calls([step]):
            yield step  # type: ignore[misc]
        else:
            for block in step.blocks:
                yield from _scalar_loops(block)


def layout_of(items: Sequence[Item], is_callee: bool) -> Layout:
    """LLVM's time grows faster than a function does, so a long one gives its scalar loops away."""
    if _only_launches(items, 1 if is_callee else FEWEST_LAUNCHES):
        return Layout(is_driver=True, outlines_all=True)
    if sum(isinstance(item, Nest) for item in nests_in(items)) <= MOST_INLINE_NESTS:
        return Layout()
    apart = list(_scalar_loops(items))
    if any(isinstance(step, ir.Recursion) for step in steps(items)):
        return Layout(outlines_all=True)
    scalars, calls = _scalars(items) - _scalars(apart), _calls(items) - _calls(apart)
    return Layout(scalars <= MOST_SCALARS_A_LAUNCH * calls, True, frozenset(apart))
