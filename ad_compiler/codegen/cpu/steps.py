"""The steps that need no control flow: scalars, references, sequences and library calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.codegen.cpu.writer import Writer, writes
from ad_compiler.codegen.kernels.lowering import Message
from ad_compiler.codegen.kernels.nests import Address, Buffer, Step
from ad_compiler.codegen.kernels.records import WORD
from ad_compiler.codegen.kernels.scalars import batches
from ad_compiler.ir.nodes import Const, Var

# For matrices with known sides up to this, these routines have a form that is inlined.
_TINY_SIDE = 6
_WITH_TINY_FORM = ("cholesky", "lu_factor", "lu_solve", "solve_triangular")


@writes("let", "assign")
def _let(writer: Writer, step: Step, value: Any) -> None:
    writer.define(step, writer.lines.scalar(value))


@writes("declare", "constant")
def _declare(writer: Writer, step: Step) -> None:
    """Nothing is left to do for a buffer that has been mentioned."""


@writes("share")
def _share(writer: Writer, step: Step, block: Buffer) -> None:
    writer.define(step, writer.counted(block))


@writes("take")
def _take(writer: Writer, step: Step, carrier: Buffer) -> None:
    writer.define(step, writer.lines.name(carrier))


@writes("borrow")
def _borrow(writer: Writer, step: Step, address: Var) -> None:
    slot = writer.lines.fresh("slot")
    writer.lines.add(f"{slot} = stack(1, i64)")
    writer.lines.add(f"{slot}[0] = {writer.lines.name(address)}")
    writer.define(step, f"load_pointer({slot}, 0)")


@writes("point")
def _point(writer: Writer, step: Step, address: Address) -> None:
    writer.define(step, writer.lines.address(address))


@writes("sequence")
def _sequence(writer: Writer, step: Step, expected: Any) -> None:
    name = writer.define(step, f"seq_new(ctx, {writer.lines.scalar(expected)})")
    writer.out_of_memory_if(f"is_null({name})")


@writes("length")
def _length(writer: Writer, step: Step, sequence: Buffer) -> None:
    writer.define(step, f"seq_length({writer.lines.name(sequence)})")


@writes("append")
def _append(writer: Writer, step: Step, sequence: Buffer) -> None:
    record, target = step.attrs["record"], writer.lines.name(sequence)
    if cursor := writer.cursors.get(step):
        writer.define(step, cursor)
        return writer.lines.add(f"{cursor} = {cursor} + {record.size}")
    name = writer.define(step, f"seq_append(ctx, {target}, {record.size}, {record.owned})")
    writer.out_of_memory_if(f"is_null({name})")


@writes("record")
def _record(writer: Writer, step: Step, sequence: Buffer, index: Any) -> None:
    name, position = writer.lines.name(sequence), writer.lines.scalar(index)
    if writer.lines.checks_memory:
        position = f"checked(ctx, {position}, seq_length({name}))"
    writer.define(step, f"seq_record({name}, {position}, {step.attrs['record'].size})")


@writes("field")
def _field(writer: Writer, step: Step, record: Buffer) -> None:
    writer.define(step, f"{writer.lines.name(record)} + {step.attrs['at']}")


@writes("keep")
def _keep(writer: Writer, step: Step, record: Buffer, block: Buffer) -> None:
    pointer, slot = writer.counted(block), step.attrs["at"] // WORD
    writer.lines.add(f"store_pointer({writer.lines.name(record)}, {slot}, {pointer})")


@writes("fetch")
def _fetch(writer: Writer, step: Step, record: Buffer) -> None:
    slot = step.attrs["at"] // WORD
    name = writer.define(step, f"load_pointer({writer.lines.name(record)}, {slot})")
    writer.lines.add(f"retain(ctx, {name})")


@writes("note")
def _note(writer: Writer, step: Step, record: Buffer, address: Address, *strides: Any) -> None:
    lines, slot = writer.lines, step.attrs["at"] // WORD
    lines.add(f"store_pointer({lines.name(record)}, {slot}, {lines.address(address)})")
    for place, stride in enumerate(strides, slot + 1):
        lines.add(f"cast({lines.name(record)}, i64)[{place}] = {lines.extent(stride)}")


@writes("recall")
def _recall(writer: Writer, step: Step, record: Buffer) -> None:
    lines, slot = writer.lines, step.attrs["at"] // WORD
    writer.define(step, f"load_pointer({lines.name(record)}, {slot})")
    for place, stride in enumerate(step.results[1:], slot + 1):
        lines.add(f"{lines.name(stride)} = cast({lines.name(record)}, i64)[{place}]")


@writes("report")
def _report(writer: Writer, step: Step, report: Buffer, block: Buffer, *shape: Any) -> None:
    """The block is kept until the caller has copied it and reset the context."""
    words = [f"address({writer.counted(block)})", *map(writer.lines.extent, shape)]
    for place, word in enumerate(words):
        writer.lines.add(f"{writer.lines.name(report)}[{place}] = {word}")


@writes("gemm", "mask_gemm")
def _gemm(writer: Writer, step: Step, batch: Any, extents: Any, matrices: Any) -> None:
    lines = writer.lines
    with batches(lines, batch, matrices) as (inner, moved):
        arguments = list(map(lines.extent, (*inner, *extents)))
        for address, *strides in moved:
            arguments += [lines.address(address), *map(lines.extent, strides)]
        routine = "gemm_batched" if step.kind == "gemm" else step.kind
        arguments += map(str, step.attrs.values())
        writer.out_of_memory_if(f"{routine}(ctx, {', '.join(arguments)}) < 0")


@writes("nonzero")
def _nonzero(writer: Writer, step: Step, mask: Address, count: Any, found: Address) -> None:
    lines, cursor = writer.lines, writer.lines.fresh("found")
    lines.add(f"{cursor} = {lines.address(found)}")
    header = f"for k in range({lines.extent(count)}):"
    with lines.under(header), lines.under(f"if ({lines.address(mask)})[k]:"):
        lines.add(f"{cursor}[0] = k")
        lines.add(f"{cursor} = {cursor} + 1")


def _is_tiny(routine: str, arguments: Sequence[Any]) -> bool:
    """After the addresses come the number of matrices, their rows, and the result's columns."""
    sides = [x for x in arguments if not isinstance(x, Address)][1:3]
    return routine in _WITH_TINY_FORM and all(isinstance(n, int) and n <= _TINY_SIDE for n in sides)


@writes("routine")
def _routine(writer: Writer, step: Step, *arguments: Any) -> None:
    lines, op, status = writer.lines, step.attrs["op"], writer.lines.fresh("status")
    texts = [lines.address(x) if isinstance(x, Address) else lines.extent(x) for x in arguments]
    native = f"tiny_{op.native}" if _is_tiny(op.native, arguments) else op.native
    lines.add(f"{status} = {native}(ctx, {', '.join(texts)})")
    writer.out_of_memory_if(f"{status} < 0")
    if op.failure:
        writer.fail_if(f"{status} > 0", *op.failure)


@writes("check")
def _check(writer: Writer, step: Step, flag: Any, *shown: Any) -> None:
    # Never a literal, which would make Python's compiler drop the code that follows.
    holds = (
        "is_null(ctx)" if isinstance(flag, Const) and not flag.value else writer.lines.scalar(flag)
    )
    error, message, types = (step.attrs[key] for key in ("error", "message", "types"))
    if writer.deferral and step in writer.deferral.checks:
        return writer.deferral.note(writer.lines, holds, writer.status_for(error, message))
    writer.fail_if(f"not {holds}", error, message, types, shown)


@writes("display")
def _display(writer: Writer, step: Step, *shown: Any) -> None:
    displays, attrs = writer.lowered.displays, step.attrs
    writer.show(shown, attrs["types"])
    with writer.lines.under(f"if call_python(ctx, {len(displays)}) != 0:"):
        writer.lines.add("return -1")
    displays.append(Message(None, attrs["template"], attrs["types"], step.origin))
