"""What the host computes and what the device does, and which small items share one kernel.

The host keeps only integers that follow from the sizes and the integer arguments. Every other
scalar stays on the device, so the host waits for one only to branch on it or to size an array.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.codegen.cuda import library, teams
from ad_compiler.codegen.cuda.teams import Team
from ad_compiler.codegen.cuda.tuning import (
    DEEPEST_MAP,
    LEAST_MAP_SHARE,
    LONGEST_SEQUENTIAL_NEST,
    MOST_REGION_ITEMS,
    WARP,
)
from ad_compiler.codegen.cuda.updates import Updates, gathered
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import (
    Buffer,
    Compute,
    Element,
    Item,
    Nest,
    Step,
    nests_in,
    parts,
    steps,
    stores,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.sizes import Extent
from ad_compiler.ir.types import is_floating

_SEQUENTIAL_STEPS = (
    ir.Assign,
    ir.If,
    ir.Loop,
    ir.Append,
    ir.Check,
    ir.Declare,
    ir.Field,
    ir.Lookup,
)
# These give the device no work, so they need not wait for the kernel that is being collected.
_BOOKKEEPING_STEPS = (
    *(ir.Assign, ir.Borrow, ir.Declare, ir.Field, ir.Length, ir.LoadBlock, ir.LoadView),
    *(ir.Lookup, ir.NewSequence, ir.Point, ir.StoreBlock, ir.StoreView, ir.Take),
)
# What a thread of a map cannot run, because only the host can.
_HOST_STEPS = (ir.Borrow, ir.Call, ir.Display, ir.Recur, ir.Recursion, ir.Report)
ATOMIC_SUMS = ("float32", "float64", "int32", "int64")


def walk(items: Sequence[Item]) -> Iterator[Item]:
    """The items of a block and of all blocks inside it."""
    for item in items:
        yield item
        for block in item.blocks if isinstance(item, Step) else ():
            yield from walk(block)


def variables(thing: Any) -> list[Var]:
    return [part for part in dict.fromkeys(parts(thing)) if isinstance(part, Var)]


def temporaries(thing: Any) -> list[Buffer]:
    return [x for x in dict.fromkeys(parts(thing)) if isinstance(x, Buffer) and x.is_temporary]


def appends(items: Sequence[Item], times: Any = 1) -> Iterator[tuple[ir.Append, Extent | None]]:
    """Each `append`, and how often it runs, if that is known before the items start."""
    for step in items:
        if not isinstance(step, Step):
            continue
        if isinstance(step, ir.Append):
            yield step, times
        count = None
        if isinstance(step, ir.Loop) and step.flag is None and times is not None:
            count = times * sizes.maximum(step.trips, 0)
        for block in step.blocks:
            yield from appends(block, count)


def _is_sequential(control: Step) -> bool:
    """Whether one thread can run a whole branch or loop, with no help from the host."""
    inside = list(steps([control]))
    nests = [item for item in walk([control]) if isinstance(item, Nest)]
    defined = {result for step in inside for result in step.results}
    counts = [count for _, count in appends([control])]
    asked_of_host = [counts, [buffer.shape for buffer in temporaries(control)]]
    return (
        all(map(_needs_no_host, inside))
        and all(
            teams.is_static(x) and teams.iterations(x) <= LONGEST_SEQUENTIAL_NEST for x in nests
        )
        and None not in counts
        and defined.isdisjoint(variables(asked_of_host))
    )


def _needs_no_host(step: Step) -> bool:
    if isinstance(step, ir.Check):
        return not any(kind.shape for kind in step.message.types)
    return isinstance(step, _SEQUENTIAL_STEPS) and not isinstance(step, ir.Constant)


def _depth(item: Item) -> int:
    """Of the loops in it."""
    if isinstance(item, Step):
        inner = (_depth(x) for block in item.blocks for x in block)
        own = 3 + len(item.batch) if isinstance(item, ir.Product) else isinstance(item, ir.Loop)
        return own + max(inner, default=0)
    return max(len(loops) for _, loops in stores(item))


def _suits_a_thread(step: Step) -> bool:
    if isinstance(step, ir.RoutineCall):
        return step.op.name in library.ROUTINES
    return _needs_no_host(step) if isinstance(step, ir.Check) else not isinstance(step, _HOST_STEPS)


def _is_mappable(loop: ir.ParallelLoop, arguments: set[Any]) -> bool:
    """Whether each thread can run iterations by itself. `arguments` is the caller's memory."""
    inside = list(steps(loop.body))
    defined = {x for step in inside for x in step.results}
    # The host keeps the blocks of the sequences around the loop. A kernel sees only their fields.
    lookups = [x for x in inside if isinstance(x, ir.Lookup) and x.sequence not in defined]
    records = {step.target for step in lookups}
    handed = (x for step in inside if step not in lookups for x in step.arguments)
    handles = (x for x in handed if isinstance(x, Buffer) and not x.is_temporary and not x.shape)
    opened = (x.record for x in inside if isinstance(x, ir.LoadBlock | ir.LoadView))
    changed = {x.target.buffer.memory for item in nests_in(loop.body) for x, _ in stores(item)}
    changed.update(*(step.changes for step in inside))
    return (
        all(map(_suits_a_thread, inside))
        and defined.issuperset(handles)
        and records.isdisjoint(opened)
        and all(buffer.dtype.name in ATOMIC_SUMS for buffer in loop.summed)
        # The caller must not see what later iterations wrote before one failed.
        and (Effect.MAY_FAIL not in ir.effects_of(loop.body) or changed.isdisjoint(arguments))
        and _depth(loop) <= DEEPEST_MAP
    )


def _is_control(item: Item) -> bool:
    return isinstance(item, ir.If | ir.Loop)


class Placement:
    def __init__(self, kernels: ir.Kernels, threads: int) -> None:
        self.threads = threads
        self.on_device: set[Var] = set()
        self._slots: dict[Var, Buffer] = {}
        every = list(steps(kernels.items))
        self.sequential = {step for step in every if _is_control(step) and _is_sequential(step)}
        self._arguments = {x.memory for x in kernels.inputs.values() if isinstance(x, Buffer)}
        self.maps = set(self._maps(kernels.items, set()))
        self.sequential -= {
            step for step in every if any(x in self.maps and x is not step for x in steps([step]))
        }
        self._definitions = Counter(result for step in every for result in step.results)
        shapes = [buffer.shape for buffer in temporaries(kernels.items)]
        self._mentions = Counter(parts([kernels.items, list(kernels.outputs), shapes]))
        settled = -1
        while settled < len(self.on_device):
            settled = len(self.on_device)
            for step in filter(self._runs_on_device, every):
                results = (result for inner in steps([step]) for result in inner.results)
                self.on_device.update(x for x in results if isinstance(x, Var))

    def _maps(self, items: Sequence[Item], varying: set[Any]) -> Iterator[ir.ParallelLoop]:
        """`varying` is what the enclosing kernel would define, if one thread ran it."""
        for step in (item for item in items if isinstance(item, Step)):
            is_alone = step in self.sequential
            if isinstance(step, ir.ParallelLoop) and _is_mappable(step, self._arguments):
                if isinstance(step.trips, int):
                    is_wide = step.trips >= max(2, is_alone * LEAST_MAP_SHARE * self.threads)
                else:
                    is_wide = varying.isdisjoint(variables(step.trips))
                yield from [step] * is_wide
            inner = varying
            if is_alone and not varying:
                inner = {x for each in steps([step]) for x in each.results}
            for block in step.blocks:
                yield from self._maps(block, inner)

    def slot(self, var: Var) -> Buffer:
        """Where a scalar of the device waits between two kernels."""
        return self._slots.setdefault(var, Buffer(var.type.dtype, (), is_temporary=False))

    def is_reassigned(self, var: Var) -> bool:
        return self._definitions[var] > 1

    def private(self, body: Sequence[Item]) -> set[Var | Buffer]:
        """The variables and buffers that nothing outside `body` mentions."""
        counts = Counter(x for x in parts(list(body)) if isinstance(x, Var | Buffer))
        return {part for part, count in counts.items() if count == self._mentions[part]}

    def _needs_device(self, scalar: Any) -> bool:
        return any(
            isinstance(part, Element)
            or (isinstance(part, Compute) and is_floating(part.source))
            or (isinstance(part, Var) and (part in self.on_device or is_floating(part.type.dtype)))
            for part in parts(scalar)
        )

    def _runs_on_device(self, step: Step) -> bool:
        if isinstance(step, ir.Assign):
            return self._needs_device([step.results, step.arguments])
        if isinstance(step, ir.Check):
            return _needs_no_host(step) and self._needs_device(step.flag)
        return step in self.sequential and (
            not isinstance(step, ir.If) or self._needs_device(step.flag)
        )

    def _is_small(self, item: Item) -> bool:
        if isinstance(item, Nest):
            is_short = teams.is_static(item) and teams.iterations(item) <= 2 * self.threads
            return is_short and teams.suits_lanes(item)
        return not isinstance(item, Step) or (self._runs_on_device(item) and item not in self.maps)

    def _may_join(self, region: list[Item], item: Item) -> bool:
        """The host must know all that it needs for a kernel before the kernel starts."""
        shapes = [buffer.shape for buffer in temporaries(item)]
        mixes = any(map(_is_control, [*region, item])) and any(
            isinstance(x, Nest) and teams.iterations(x) > WARP for x in [*region, item]
        )
        return not (
            mixes
            or len(region) >= MOST_REGION_ITEMS
            or self._needs_device(shapes)
            or any(appends([item]))
        )

    def _region(self, items: list[Item]) -> Iterator[Team]:
        longest = max((teams.iterations(x) for x in items if isinstance(x, Nest)), default=1)
        lanes = (
            1 if any(map(_is_control, items)) else teams.lanes_for(2 * longest - 1, self.threads)
        )
        if items:
            yield Team((), items, lanes)

    def grouped(self, items: Sequence[Item]) -> Iterator[Team | Updates | Step]:
        """A block as kernels, and as steps for the host."""
        region: list[Item] = []
        for item in gathered(items, self._arguments):
            if isinstance(item, Updates):
                yield from self._region(region)
                yield item
                region = []
                continue
            if self._is_small(item):
                if not self._may_join(region, item):
                    yield from self._region(region)
                    region = []
                region.append(item)
                continue
            is_bookkeeping = isinstance(item, _BOOKKEEPING_STEPS)
            if not is_bookkeeping or self._needs_device(
                [item, [x.shape for x in temporaries(item)]]
            ):
                yield from self._region(region)
                region = []
            if isinstance(item, Nest):
                yield from teams.teams(item, self.threads)
            elif isinstance(item, Step):
                yield item
        yield from self._region(region)
