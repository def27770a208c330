"""Branches, loops and recursion."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ad_compiler.codegen.cpu import shared_loops
from ad_compiler.codegen.cpu.writer import Writer, is_brief, writes
from ad_compiler.codegen.kernels.nests import Buffer, Step, steps, visited_range
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Var

DEEPEST_RECURSION = 1000  # as Python's default


@writes("if")
def _if(writer: Writer, step: Step, flag: Any) -> None:
    with writer.lines.under(f"if {writer.lines.scalar(flag)}:"):
        writer.block(step.blocks[0])
    if step.blocks[1]:
        with writer.lines.under("else:"):
            writer.block(step.blocks[1])


def _reserve_records(writer: Writer, loop: Step, count: sizes.Extent) -> None:
    """Grow each tape once, so that the loop only stores, and may be vectorised."""
    (body,), lines = loop.blocks, writer.lines
    if {step for step in steps(body) if step.kind == "check"} - writer.deferred_in(loop):
        return  # it may fail long before it needs that much memory
    users = Counter(
        part.memory for step in steps(body) for part in step.arguments if isinstance(part, Buffer)
    )
    for step in (item for item in body if isinstance(item, Step) and item.kind == "append"):
        (sequence,), record = step.arguments, step.attrs["record"]
        if sequence in lines.names and users[sequence.memory] == 1 and not record.owned:
            writer.cursors[step] = cursor = lines.fresh("cursor")
            arguments = f"{lines.name(sequence)}, {record.size}, {lines.extent(count)}"
            lines.add(f"{cursor} = seq_extend(ctx, {arguments})")
            writer.out_of_memory_if(f"is_null({cursor})")


@writes("loop")
def _loop(writer: Writer, step: Step, _start: Any, _stop: Any, flag: Var | None) -> None:
    lines, (start, stop, stride) = writer.lines, visited_range(step)
    if shared_loops.is_worth_sharing(writer, step):
        return shared_loops.write(writer, step, start, stop, stride)
    if not step.attrs["carries"] and is_brief(step):
        _reserve_records(writer, step, sizes.trip_count(start, stop, stride))
    if stop is None:
        header = f"while {lines.scalar(flag)}:"
    else:
        bounds = f"{lines.extent(start)}, {lines.extent(stop)}, {stride}"
        header = f"for {lines.name(step.results[0])} in range({bounds}):"
    with writer.iterating(step, header, is_brief(step)):
        if flag and stop is not None:
            with lines.under(f"if not {lines.name(flag)}:"):
                lines.add("break")
        if not is_brief(step):
            writer.poll()
        writer.block(step.blocks[0])


@writes("function")
def _function(writer: Writer, step: Step) -> None:
    (body,), label, depth = step.blocks, step.attrs["label"], writer.depth
    calls = [inner for inner in steps(body) if inner.kind == "recur"]
    called = {inner.attrs["label"] for inner in calls} - {label}
    writer.origin = calls[0].origin if calls else writer.origin
    free = writer.free_in(body, [writer.recursions.get(other, ())[1:] for other in called])
    name = f"recursive{next(writer.serials)}"
    writer.recursions[label], writer.depth = (name, free), "depth + 1"
    with writer.new_function() as lines:
        header = ["ctx: Ptr[i64]", "depth: i64", "result: Ptr[i64]"]
        header += map(lines.declaration, (step.results[0], *free))
        message = "maximum recursion depth exceeded"
        writer.fail_if(f"depth > {DEEPEST_RECURSION}", RecursionError, message)
        writer.poll()
        writer.block(body)
        lines.add("return 0")
    writer.functions[lines.function(header, "i64")], writer.depth = name, depth


@writes("return")
def _return(writer: Writer, step: Step, results: Buffer) -> None:
    writer.lines.add(f"store_pointer(result, 0, {writer.counted(results)})")


@writes("recur")
def _recur(writer: Writer, step: Step, arguments: Buffer) -> None:
    lines, (name, free) = writer.lines, writer.recursions[step.attrs["label"]]
    slot = lines.fresh("slot")
    lines.add(f"{slot} = stack(1, i64)")
    writer.call(name, ["ctx", writer.depth, slot, *map(lines.name, (arguments, *free))])
    writer.define(step, f"load_pointer({slot}, 0)")
