"""The steps that need no control flow: scalars, references, sequences and library calls."""

from __future__ import annotations

from ad_compiler.codegen.cpu.tuning import TINY_SIDE
from ad_compiler.codegen.cpu.writer import HostCall, Writer, writes
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.codegen.kernels.records import SEQUENCE_WORDS, WORD
from ad_compiler.codegen.kernels.scalars import batches
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.sizes import Size
from ad_compiler.primitives.core import HostRoutine

_WITH_TINY_FORM = ("cholesky", "lu_factor", "lu_solve", "solve_triangular")


@writes(ir.Assign, ir.Let)
def _assign(writer: Writer, step: ir.Assign) -> None:
    writer.define(step.target, writer.lines.scalar(step.value))


@writes(ir.Declare, ir.Constant)
def _declare(writer: Writer, step: ir.Declare) -> None:
    """Nothing is left to do for a buffer that has been mentioned."""


@writes(ir.Share)
def _share(writer: Writer, step: ir.Share) -> None:
    writer.define(step.target, writer.counted(step.source))


@writes(ir.Take)
def _take(writer: Writer, step: ir.Take) -> None:
    writer.define(step.target, writer.lines.name(step.source))


@writes(ir.Borrow)
def _borrow(writer: Writer, step: ir.Borrow) -> None:
    slot = writer.lines.fresh("slot")
    writer.lines.add(f"{slot} = stack(1, i64)")
    writer.lines.add(f"{slot}[0] = {writer.lines.name(step.source)}")
    writer.define(step.target, f"load_pointer({slot}, 0)")


@writes(ir.Point)
def _point(writer: Writer, step: ir.Point) -> None:
    writer.define(step.target, writer.lines.address(step.source))


@writes(ir.NewSequence)
def _new_sequence(writer: Writer, step: ir.NewSequence) -> None:
    writer.define(
        step.target, writer.present(f"seq_new(ctx, {writer.lines.scalar(step.expected)})")
    )


@writes(ir.NewFrame)
def _new_frame(writer: Writer, step: ir.NewFrame) -> None:
    words = SEQUENCE_WORDS + step.layout.size // WORD
    writer.define(step.target, f"seq_frame(stack({words}, i64))")


@writes(ir.Length)
def _length(writer: Writer, step: ir.Length) -> None:
    writer.define(step.target, f"seq_length({writer.lines.name(step.sequence)})")


@writes(ir.Append)
def _append(writer: Writer, step: ir.Append) -> None:
    layout, sequence = step.layout, writer.lines.name(step.sequence)
    if cursor := writer.cursors.get(step):
        writer.define(step.target, cursor)
        return writer.lines.add(f"{cursor} = {cursor} + {layout.size}")
    call = f"seq_append(ctx, {sequence}, {layout.size}, {layout.owned})"
    writer.define(step.target, writer.present(call))


@writes(ir.Lookup)
def _lookup(writer: Writer, step: ir.Lookup) -> None:
    name, position = writer.lines.name(step.sequence), writer.lines.scalar(step.index)
    if writer.lines.checks_memory:
        position = f"checked(ctx, {position}, seq_length({name}))"
    writer.define(step.target, f"seq_record({name}, {position}, {step.layout.size})")


@writes(ir.Field)
def _field(writer: Writer, step: ir.Field) -> None:
    writer.define(step.target, f"{writer.lines.name(step.record)} + {step.at}")


@writes(ir.StoreBlock)
def _store_block(writer: Writer, step: ir.StoreBlock) -> None:
    pointer, record = writer.counted(step.source), writer.lines.name(step.record)
    writer.lines.add(f"store_pointer({record}, {step.at // WORD}, {pointer})")


@writes(ir.LoadBlock)
def _load_block(writer: Writer, step: ir.LoadBlock) -> None:
    writer.define(step.target, f"load_pointer({writer.lines.name(step.record)}, {step.at // WORD})")
    writer.lines.add(f"retain(ctx, {writer.lines.name(step.target)})")


@writes(ir.StoreView)
def _store_view(writer: Writer, step: ir.StoreView) -> None:
    lines, slot, record = writer.lines, step.at // WORD, writer.lines.name(step.record)
    lines.add(f"store_pointer({record}, {slot}, {lines.address(step.first)})")
    for place, stride in enumerate(step.strides, slot + 1):
        lines.add(f"cast({record}, i64)[{place}] = {lines.extent(stride)}")


@writes(ir.LoadView)
def _load_view(writer: Writer, step: ir.LoadView) -> None:
    lines, slot, record = writer.lines, step.at // WORD, writer.lines.name(step.record)
    writer.define(step.target, f"load_pointer({record}, {slot})")
    for place, stride in enumerate(step.strides, slot + 1):
        lines.add(f"{lines.name(stride)} = cast({record}, i64)[{place}]")


@writes(ir.Report)
def _report(writer: Writer, step: ir.Report) -> None:
    """The block is kept until the caller has copied it and reset the context."""
    words = [f"address({writer.counted(step.source)})", *map(writer.lines.extent, step.shape)]
    for place, word in enumerate(words):
        writer.lines.add(f"{writer.lines.name(step.report)}[{place}] = {word}")


@writes(ir.Gemm, ir.MaskGemm)
def _product(writer: Writer, step: ir.Product) -> None:
    lines = writer.lines
    with batches(lines, step.batch, step.matrices) as (inner, moved):
        arguments = list(map(lines.extent, (*inner, *step.extents)))
        for address, *strides in moved:
            arguments += [lines.address(address), *map(lines.extent, strides)]
        routine = "gemm_batched" if isinstance(step, ir.Gemm) else "mask_gemm"
        arguments += [str(step.accumulates)] if isinstance(step, ir.Gemm) else []
        writer.out_of_memory_if(f"{routine}(ctx, {', '.join(arguments)}) < 0")


@writes(ir.Nonzero)
def _nonzero(writer: Writer, step: ir.Nonzero) -> None:
    lines, cursor = writer.lines, writer.lines.fresh("found")
    lines.add(f"{cursor} = {lines.address(step.found)}")
    header = f"for k in range({lines.extent(step.count)}):"
    with lines.under(header), lines.under(f"if ({lines.address(step.mask)})[k]:"):
        lines.add(f"{cursor}[0] = k")
        lines.add(f"{cursor} = {cursor} + 1")


def _is_tiny(step: ir.RoutineCall) -> bool:
    """The extents are the number of matrices, their rows, and the result's columns."""
    is_small = all(isinstance(n, int) and n <= TINY_SIDE for n in step.extents[1:3])
    return step.op.native in _WITH_TINY_FORM and is_small


def _host_table(writer: Writer, step: ir.RoutineCall) -> str:
    """Its first word is the number of the call, and then the status."""
    lines, calls, table = writer.lines, writer.lowered.host_calls, writer.lines.fresh("arrays")
    sized = [key for key, value in step.attrs.items() if isinstance(value, Size)]
    fixed = {key: value for key, value in step.attrs.items() if key not in sized}
    words = [str(len(calls))]
    calls.append(HostCall(step.op.name, [(t.dtype, t.rank) for t in step.types], fixed, sized))
    for address, kind in zip((*step.operands, *step.outputs), step.types, strict=True):
        words += [f"address({lines.address(address)})", *map(lines.extent, kind.shape)]
    words += map(lines.extent, step.extents)
    lines.add(f"{table} = stack({len(words)}, i64)")
    for place, word in enumerate(words):
        lines.add(f"{table}[{place}] = {word}")
    return table


@writes(ir.RoutineCall)
def _routine(writer: Writer, step: ir.RoutineCall) -> None:
    lines, op, status = writer.lines, step.op, writer.lines.fresh("status")
    texts = [*map(lines.address, (*step.operands, *step.outputs)), *map(lines.extent, step.extents)]
    if isinstance(op, HostRoutine):
        texts, writer.lowered.calls_python = [_host_table(writer, step)], True
    native = f"tiny_{op.native}" if _is_tiny(step) else op.native
    lines.add(f"{status} = {native}(ctx, {', '.join(texts)})")
    writer.lowered.calls_python |= Effect.ORDERED in op.effects
    writer.out_of_memory_if(f"{status} < 0")
    if op.failure:
        writer.fail_if(f"{status} > 0", *op.failure)


@writes(ir.Check)
def _check(writer: Writer, step: ir.Check) -> None:
    flag, (error, template, types, *_) = step.flag, step.message
    # Never a literal, which would make Python's compiler drop the code that follows.
    is_false = isinstance(flag, Const) and not flag.value
    holds = "is_null(ctx)" if is_false else writer.lines.scalar(flag)
    if writer.deferral and step in writer.deferral.checks:
        return writer.deferral.note(writer.lines, holds, writer.status_for(error, template))
    writer.fail_if(f"not {holds}", error, template, types, step.shown)


@writes(ir.Display)
def _display(writer: Writer, step: ir.Display) -> None:
    lowered = writer.lowered
    writer.show(step.shown, step.message.types)
    writer.lines.add(f"return_if(call_python(ctx, {len(lowered.displays)}) != 0, -1)")
    lowered.displays.append(step.message)
    lowered.calls_python = True
