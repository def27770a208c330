"""A user's loop with independent iterations, dealt to the threads in chunks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.codegen.cpu import loops
from ad_compiler.codegen.cpu.outlining import LEAST_SHARED_WORK
from ad_compiler.codegen.cpu.totals import Totals, spare_copies, use_own_copies
from ad_compiler.codegen.cpu.writer import Writer, buffers, is_on_stack
from ad_compiler.codegen.kernels.nests import Access, Item, Step, accesses, parts, steps
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.sizes import Extent
from ad_compiler.primitives.elementwise import add

# Other steps need the context, which belongs to one thread.
_SELF_CONTAINED = ("let", "assign", "declare", "if", "loop", "check")
CHUNKS_PER_THREAD = 8  # evens out triangular loops
# The threads come back after about this much work, so that Ctrl-C is seen.
WORK_PER_ROUND = 1 << 29
# Scalar code does less per cycle than the vector loops that the threshold was set for.
SCALAR_SLOWDOWN = 4
UNKNOWN_TRIPS = 8


def _accesses(body: Sequence[Item]) -> list[Access]:
    blocks = [body, *(block for step in steps(body) for block in step.blocks)]
    nests = (item for block in blocks for item in block if not isinstance(item, Step))
    return [access for nest in nests for access in accesses(nest)]


def is_worth_sharing(writer: Writer, step: Step) -> bool:
    (body,), inner = step.blocks, list(steps(step.blocks[0]))
    if "summed" not in step.attrs or writer.is_shared or writer.lines.checks_memory:
        return False
    if any(
        x.kind not in _SELF_CONTAINED or (x.kind == "loop" and x.attrs["stop"] is None)
        for x in inner
    ):
        return False
    if not all(
        is_on_stack(b) for b in buffers(body) if b.is_temporary and b not in writer.allocated
    ):
        return False
    if any(x.kind == "check" for x in inner):  # after a failure it is run again, alone
        touched = [a for a in _accesses(body) if a.element.buffer in writer.lines.names]
        changed = {access.element.buffer for access in touched if access.store}
        loaded = {a.element.buffer for a in touched if not a.store}.union(
            *(buffers(x.arguments) for x in inner)
        )
        if changed & (loaded | writer.foreign - set(writer.outputs)):
            return False
    start, stop, _ = step.arguments
    total = sizes.trip_count(start, stop, step.attrs["step"]) * _work_per_iteration(writer, step)
    return not isinstance(total, int) or total >= LEAST_SHARED_WORK


def _work(items: Sequence[Item]) -> Extent:
    total: Extent = 0
    for item in items:
        if not isinstance(item, Step):
            total += loops.work(item)
        elif item.kind == "loop":
            start, stop, _ = item.arguments
            total += sizes.trip_count(start, stop, item.attrs["step"]) * _work(item.blocks[0])
        else:
            total += loops.cost(item.arguments) + sum(map(_work, item.blocks))
    return total


def _work_per_iteration(writer: Writer, step: Step) -> Extent:
    middle = sizes.floor_divide(step.arguments[0] + step.arguments[1], 2)

    def typical(var: Var) -> Extent | None:
        return (
            middle
            if var is step.results[0]
            else None
            if var in writer.lines.names
            else UNKNOWN_TRIPS
        )

    return SCALAR_SLOWDOWN * sizes.substitute(_work(step.blocks[0]), typical)


def _range_function(
    writer: Writer, step: Step, start: Extent, stride: int, free: Sequence[Any]
) -> str:
    """Runs the iterations from number `first` up to `last`."""
    with writer.new_function() as lines:
        header = ["ctx: Ptr[i64]", "first: i64", "last: i64", *lines.declarations(free)]
        writer.is_shared = True
        with lines.under("for number in range(first, last):"):
            lines.add(f"{lines.name(step.results[0])} = {lines.extent(start)} + number * {stride}")
            writer.block(step.blocks[0])
        writer.is_shared = False
        lines.add("return 0")
    return writer.function("iterations", lines.function(header, "i64"))


def _piece_function(writer: Writer, run: str, free: Sequence[Any], summed: Totals) -> str:
    with writer.new_function() as lines:
        header = [f"{name}: i64" for name in ("piece", "_first", "_last", "pieces", "begin", "end")]
        header += ["failed: Ptr[i64]", *map(lines.declaration, free)]
        header += use_own_copies(lines, summed)
        lines.add("words = stack(64, i64)")
        lines.add(f"size = maximum(floordiv(end - begin, {CHUNKS_PER_THREAD} * pieces), 1)")
        with lines.under("for first in range(begin + piece * size, end, pieces * size):"):
            arguments = ["words", "first", "minimum(first + size, end)", *map(lines.name, free)]
            with lines.under(f"if {run}({', '.join(arguments)}) != 0:"):
                lines.add("failed[0] = 1")
    return writer.function("piece", lines.function(header, "None"))


def write(writer: Writer, step: Step, start: Extent, stop: Extent, stride: int) -> None:
    mentioned = set(parts(step.blocks))
    summed = {buffer: add for buffer in step.attrs["summed"] if buffer in mentioned}
    free, work = writer.free_in(step.blocks, start), _work_per_iteration(writer, step)
    run = _range_function(writer, step, start, stride, free)
    piece, lines = _piece_function(writer, run, free, summed), writer.lines
    count, each, pieces, begin, end, failed, status = map(
        lines.fresh, ("count", "work", "pieces", "begin", "end", "failed", "status")
    )
    names = list(map(lines.name, free))
    overhead = LEAST_SHARED_WORK // 2 + 4 * sum(buffer.size for buffer in summed)
    lines.add(f"{count} = {lines.extent(sizes.trip_count(start, stop, stride))}")
    lines.add(f"{each} = maximum({lines.extent(work)}, 1)")
    lines.add(f"{failed} = stack(1, i64)")
    per_round = f"maximum(floordiv({WORK_PER_ROUND}, {each}), {CHUNKS_PER_THREAD} * threads(ctx))"
    with lines.under(f"for {begin} in range(0, {count}, {per_round}):"):
        writer.poll()
        lines.add(f"{end} = minimum({begin} + {per_round}, {count})")
        most = f"floordiv(({end} - {begin}) * {each}, {lines.extent(overhead)})"
        lines.add(f"{pieces} = minimum(threads(ctx), minimum({most}, {end} - {begin}))")
        lines.add(f"{failed}[0] = 0")
        with lines.under(f"if {pieces} > 1:"), spare_copies(writer, summed, pieces) as copies:
            arguments = [piece, pieces, pieces, pieces, begin, end, failed, *names, *copies]
            lines.add(f"parallel(ctx, {', '.join(arguments)})")
        # Alone, the first iteration that fails is found, and says why.
        with lines.under(f"if {pieces} <= 1 or {failed}[0] != 0:"):
            lines.add(f"{status} = {run}({', '.join(['ctx', begin, end, *names])})")
            with lines.under(f"if {status} != 0:"):
                lines.add(f"return {status}")
