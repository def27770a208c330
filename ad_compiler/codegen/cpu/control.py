"""Branches, loops, calls and recursion."""

from __future__ import annotations

from collections import Counter

from ad_compiler.codegen.cpu import shared_loops
from ad_compiler.codegen.cpu.drivers import Layout
from ad_compiler.codegen.cpu.work import is_brief
from ad_compiler.codegen.cpu.writer import Writer, writes
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.nests import Address, Buffer, steps
from ad_compiler.codegen.kernels.scalars import type_name
from ad_compiler.ir.nodes import Var

DEEPEST_RECURSION = 1000  # as Python's default


@writes(ir.If)
def _if(writer: Writer, step: ir.If) -> None:
    with writer.lines.under(f"if {writer.lines.scalar(step.flag)}:"):
        writer.block(step.then)
    if step.otherwise:
        with writer.lines.under("else:"):
            writer.block(step.otherwise)


def _reserve_records(writer: Writer, loop: ir.Loop) -> None:
    """Grow each tape once, so that the loop only stores, and may be vectorised."""
    inner, lines = list(steps(loop.body)), writer.lines
    if {step for step in inner if isinstance(step, ir.Check)} - writer.deferred_in(loop):
        return  # it may fail long before it needs that much memory
    users = Counter(x.memory for step in inner for x in step.arguments if isinstance(x, Buffer))
    for step in (item for item in loop.body if isinstance(item, ir.Append)):
        sequence, layout = step.sequence, step.layout
        if sequence in lines.names and users[sequence.memory] == 1 and not layout.owned:
            writer.cursors[step] = cursor = lines.fresh("cursor")
            arguments = f"{lines.name(sequence)}, {layout.size}, {lines.extent(loop.trips)}"
            lines.add(f"{cursor} = {writer.present(f'seq_extend(ctx, {arguments})')}")


@writes(ir.Loop, ir.ParallelLoop)
def _loop(writer: Writer, step: ir.Loop) -> None:
    lines, flag, (start, stop, stride) = writer.lines, step.flag, step.visited_range
    if isinstance(step, ir.ParallelLoop) and shared_loops.is_worth_sharing(writer, step):
        return shared_loops.write(writer, step)
    if not step.carries and is_brief(step):
        _reserve_records(writer, step)
    if stop is None:
        header = f"while {lines.scalar(flag)}:"
    else:
        bounds = f"{lines.extent(start)}, {lines.extent(stop)}, {stride}"
        header = f"for {lines.name(step.index)} in range({bounds}):"
    with writer.iterating(step, header, is_brief(step)):
        if flag and stop is not None:
            with lines.under(f"if not {lines.name(flag)}:"):
                lines.add("break")
        if not is_brief(step):
            writer.poll()
        writer.block(step.body)


@writes(Layout)
def _loop_apart(writer: Writer, loop: ir.Loop) -> None:
    """In a function of its own, which leaves what the loop carries in its caller's cells."""
    inner, free, caller = list(steps([loop])), writer.free_in(loop), writer.lines
    assigned = {x.target for x in inner if isinstance(x, ir.Assign | ir.Point | ir.Share)}
    carried = [part for part in free if part in assigned]
    finds_memory = any(isinstance(step, ir.Lookup | ir.Take | ir.Borrow) for step in inner)
    layout, writer.layout = writer.layout, Layout()
    with writer.new_function() as lines:
        header = list(map(lines.declaration, free)) if finds_memory else lines.declarations(free)
        writer.block([loop])
        for k, part in enumerate(carried):
            is_pointer, name = isinstance(part, Buffer), lines.name(part)
            store = f"store_pointer(cells, {k}, {name})"
            lines.add(store if is_pointer else f"{_cell('cells', k, part)} = {name}")
        lines.add("return 0")
    writer.layout, cells = layout, caller.fresh("cells")
    text = lines.function(["ctx: Ptr[i64]", "cells: Ptr[i64]", *header], "i64")
    caller.add(f"{cells} = stack({len(carried) + 1}, i64)")
    writer.call(writer.function("loop", text), ["ctx", cells, *map(caller.name, free)])
    for k, part in enumerate(carried):
        is_pointer = isinstance(part, Buffer)
        writer.define(part, f"load_pointer({cells}, {k})" if is_pointer else _cell(cells, k, part))


def _cell(cells: str, position: int, var: Var) -> str:
    return f"cast({cells} + {position}, {type_name(var.type.dtype)})[0]"


@writes(ir.Call)
def _call(writer: Writer, step: ir.Call) -> None:
    """The function numbers its failures from one. Each call has a range of numbers for them."""
    lines, (name, failures) = writer.lines, writer.callee(step.function)
    operands = (
        lines.address(x) if isinstance(x, Address) else lines.scalar(x) for x in step.operands
    )
    arguments = ", ".join(["ctx", *operands, *map(lines.name, (*step.outputs, *step.literals))])
    lines.add(f"pass_on({name}({arguments}), {len(writer.failures)})")
    writer.failures += (x._replace(call_sites=(*x.call_sites, step.origin)) for x in failures)


@writes(ir.Recursion)
def _recursion(writer: Writer, step: ir.Recursion) -> None:
    body, label, depth = step.body, step.label, writer.depth
    calls = [inner for inner in steps(body) if isinstance(inner, ir.Recur)]
    called = {inner.label for inner in calls} - {label}
    writer.origin = calls[0].origin if calls else writer.origin
    free = writer.free_in(body, [writer.recursions.get(other, ())[1:] for other in called])
    name = f"recursive{next(writer.module.serials)}"
    writer.recursions[label], writer.depth = (name, free), "depth + 1"
    with writer.new_function() as lines:
        header = ["ctx: Ptr[i64]", "depth: i64"]
        header += map(lines.declaration, (*step.frames, *free))
        message = "maximum recursion depth exceeded"
        writer.fail_if(f"depth > {DEEPEST_RECURSION}", RecursionError, message)
        writer.poll()
        writer.block(body)
        lines.add("return 0")
    writer.module.functions[lines.function(header, "i64")], writer.depth = name, depth


@writes(ir.Recur)
def _recur(writer: Writer, step: ir.Recur) -> None:
    name, free = writer.recursions[step.label]
    writer.call(name, ["ctx", writer.depth, *map(writer.lines.name, (*step.frames, *free))])
