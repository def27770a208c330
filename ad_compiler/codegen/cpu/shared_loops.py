"""A user's loop with independent iterations, dealt to a crew of threads in chunks."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.codegen.cpu.totals import Totals, on_stack, spare_copies, use_own_copies
from ad_compiler.codegen.cpu.tuning import (
    CHUNKS_PER_THREAD,
    FEW_TRIPS,
    FEWEST_BATCHES_PER_THREAD,
    FEWEST_PER_THREAD,
    LEAST_SHARED_WORK,
    SCALAR_SLOWDOWN,
    STRIP,
    UNKNOWN_EXTENT,
)
from ad_compiler.codegen.cpu.work import Guess, is_slight, total_work, work
from ad_compiler.codegen.cpu.writer import Writer
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import nests_in, parts, steps
from ad_compiler.ir import sizes
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.sizes import Extent
from ad_compiler.primitives.core import HostRoutine
from ad_compiler.primitives.elementwise import add


def _reached(inner: Sequence[Any]) -> Iterator[Any]:
    """These steps, and those of the functions that they call."""
    for step in inner:
        yield step
        if isinstance(step, ir.Call):
            yield from _reached(list(steps(step.function.items)))


def is_worth_sharing(writer: Writer, loop: ir.ParallelLoop) -> bool:
    inner, effects = list(steps(loop.body)), ir.effects_of(loop.body)
    # Output keeps its order, and recursion needs more stack than a worker may have.
    recurs = any(isinstance(step, ir.Recursion | ir.Recur) for step in inner)
    if writer.in_shared_loop or Effect.ORDERED in effects or recurs:
        return False
    if any(isinstance(getattr(step, "op", None), HostRoutine) for step in _reached(inner)):
        return False  # the threads would queue for the interpreter
    if Effect.MAY_FAIL in effects and writer.changes_arguments(loop.body):
        return False  # the caller would see what later iterations wrote
    is_few = isinstance(loop.trips, int) and loop.trips < FEW_TRIPS
    if is_few and any(isinstance(step, ir.ParallelLoop) for step in inner):
        return False
    total = loop.trips * _work_of_one(loop, _guess_for(writer, loop))
    return not isinstance(total, int) or total >= LEAST_SHARED_WORK


def _is_regular(loop: ir.Loop) -> bool:
    """Whether all iterations run the same few instructions, as those of a nest do."""
    return is_slight(loop) and not any(isinstance(x, ir.If | ir.Check) for x in steps(loop.body))


def _chunks(loop: ir.Loop) -> int:
    """For each thread. Pieces may run one after another, so with several chunks each, an endless
    iteration could come before an earlier one that fails."""
    has_while = any(isinstance(x, ir.Loop) and x.stop is None for x in steps(loop.body))
    may_hang = has_while and Effect.MAY_FAIL in ir.effects_of(loop.body)
    return 1 if may_hang or _is_regular(loop) else CHUNKS_PER_THREAD


def _work_of_one(loop: ir.Loop, guess: Guess) -> Extent:
    return total_work(loop.body, guess) * (1 if _is_regular(loop) else SCALAR_SLOWDOWN)


def _guess_for(writer: Writer, loop: ir.Loop) -> Guess:
    """Extents as they are in the middle iteration, so far as that is known before the loop."""
    middle = {loop.index: sizes.floor_divide(loop.start + loop.stop, 2)}

    def guess(extent: Any) -> Extent:
        known = (var in middle or var in writer.lines.names for var in sizes.symbols(extent))
        is_known = extent is not None and all(known)
        return sizes.substitute(extent, middle.get) if is_known else UNKNOWN_EXTENT

    return guess


def _count_pieces(writer: Writer, step: ir.ParallelLoop, count: str, summed: Totals) -> str:
    body, lines, guess = step.body, writer.lines, _guess_for(writer, step)
    pieces, each = lines.fresh("pieces"), _work_of_one(step, guess)
    # Either factor is capped, so that the product cannot overflow.
    total = f"minimum({count}, {2**30}) * minimum({lines.extent(each)}, {2**30})"
    overhead = lines.extent(LEAST_SHARED_WORK // 2 + 4 * sum(buffer.size for buffer in summed))
    lines.add(f"{pieces} = minimum(minimum(threads(ctx), {count}), floordiv({total}, {overhead}))")
    large = [*nests_in(body), *(inner for inner in steps(body) if isinstance(inner, ir.Gemm))]
    largest = functools.reduce(sizes.maximum, dict.fromkeys([0, *(work(x, guess) for x in large)]))
    if not isinstance(largest, int) or largest >= LEAST_SHARED_WORK:
        fewest = FEWEST_BATCHES_PER_THREAD if step.is_batched else FEWEST_PER_THREAD
        is_few = f"{count} < {fewest} * {pieces}"
        is_few += (
            f" and mod({count}, maximum({pieces}, 1)) != 0" * step.is_batched
        )  # else all end together
        with lines.under(f"if {is_few} and {lines.extent(largest)} >= {LEAST_SHARED_WORK}:"):
            lines.add(f"{pieces} = 1")
    return pieces


def _range_function(
    writer: Writer, step: ir.Loop, start: Extent, stride: int, free: Sequence[Any], summed: Totals
) -> str:
    """Runs the iterations from number `first` up to `last`."""
    with writer.new_function() as lines:
        header = ["ctx: Ptr[i64]", "first: i64", "last: i64", *lines.declarations(free)]
        strip = STRIP if is_slight(step) else 1
        writer.in_shared_loop = True
        with on_stack(lines, summed), lines.under(f"for strip in range(first, last, {strip}):"):
            writer.poll()
            end = f"strip + minimum({strip}, last - strip)"
            with writer.iterating(step, f"for number in range(strip, {end}):", may_defer=True):
                index = f"{lines.extent(start)} + number * {stride}"
                lines.add(f"{lines.name(step.index)} = {index}")
                writer.block(step.body)
        writer.in_shared_loop = False
        lines.add("return 0")
    return writer.function("iterations", lines.function(header, "i64"))


def _checked(writer: Writer, run: str, free: Sequence[Any]) -> str:
    """A range function for a member's context, which the entry's own memory checks do not see."""
    with writer.new_function() as lines:
        header = ["ctx: Ptr[i64]", "first: i64", "last: i64", *map(lines.declaration, free)]
        with writer.checking_memory():
            writer.call(run, ["ctx", "first", "last", *map(lines.name, free)])
        lines.add("return 0")
    return writer.function("checked_iterations", lines.function(header, "i64"))


def _piece_function(
    writer: Writer, run: str, free: Sequence[Any], summed: Totals, chunks: int
) -> str:
    run = _checked(writer, run, free) if writer.lines.checks_memory else run
    with writer.new_function() as lines:
        header = [f"{name}: i64" for name in ("piece", "_first", "_last", "pieces", "count")]
        header += ["leader: Ptr[i64]", *map(lines.declaration, free)]
        header += use_own_copies(writer, summed)
        lines.add("ctx = crew_member(leader, piece)")
        lines.add(f"size = floordiv(count - 1, {chunks} * pieces) + 1")
        with lines.under("for first in range(piece * size, count, pieces * size):"):
            with lines.under("if not crew_may_begin(ctx, first):"):
                lines.add("break")
            arguments = ["ctx", "first", "minimum(first + size, count)", *map(lines.name, free)]
            lines.add(f"status = {run}({', '.join(arguments)})")
            with lines.under("if status != 0:"):
                lines.add("crew_fail(ctx, status)")
                lines.add("break")
    return writer.function("piece", lines.function(header, "None"))


def write(writer: Writer, step: ir.ParallelLoop) -> None:
    mentioned, (start, stop, stride) = set(parts(step.body)), step.visited_range
    summed = {buffer: add for buffer in step.summed if buffer in mentioned}
    free, lines = writer.free_in(step.blocks, start), writer.lines
    run = _range_function(writer, step, start, stride, free, summed)
    piece, names = (
        _piece_function(writer, run, free, summed, _chunks(step)),
        list(map(lines.name, free)),
    )
    count = lines.fresh("count")
    lines.add(f"{count} = {lines.extent(sizes.trip_count(start, stop, stride))}")
    pieces = _count_pieces(writer, step, count, summed)
    with lines.under(f"if {pieces} > 1:"), spare_copies(writer, summed, pieces) as copies:
        arguments = [piece, pieces, pieces, pieces, count, "ctx", *names, *copies]
        lines.add(f"crew_open(ctx, {pieces})")
        lines.add(f"parallel(ctx, {', '.join(arguments)})")
        writer.call("crew_close", ["ctx"])
    with lines.under("else:"):
        writer.call(run, ["ctx", "0", count, *names])
