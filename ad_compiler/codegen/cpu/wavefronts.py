"""A skewed nest: a band of rows advances together, each a few columns behind the one above."""

from __future__ import annotations

from ad_compiler.codegen.cpu.tuning import BAND, SPREAD
from ad_compiler.codegen.cpu.writer import Writer, writes
from ad_compiler.codegen.kernels import steps as ir
from ad_compiler.ir import sizes


def _set_index(writer: Writer, loop: ir.Loop, number: str) -> None:
    lines, (start, _, stride) = writer.lines, loop.visited_range
    lines.add(f"{lines.name(loop.index)} = {lines.extent(start)} + ({number}) * {stride}")


@writes(ir.Wavefront)
def _wavefront(writer: Writer, step: ir.Wavefront) -> None:
    """A failed check ends its row and those below. The rows above go on, and may fail instead."""
    lines, (*first, inner) = writer.lines, step.body
    assert isinstance(inner, ir.Loop)
    band, rows, row, wave = map(lines.fresh, ("band", "rows", "row", "wave"))
    begun, ended, status = map(lines.fresh, ("begun", "ended", "status"))
    spread = sizes.minimum(sizes.floor_divide(inner.trips, BAND), SPREAD)
    height, width, lag = (
        f"({lines.extent(x)})" for x in (step.trips, inner.trips, sizes.maximum(spread, step.lag))
    )
    writer.leaving = (f"{status} = {{}}", f"{rows} = {row}", "break")
    with lines.under(f"for {band} in range(0, {height}, {BAND}):"):
        writer.poll()
        lines.add(f"{status}, {begun}, {ended} = 0, 0, 0")
        lines.add(f"{rows} = minimum({BAND}, {height} - {band})")
        with lines.under(f"for {row} in range({rows}):"):
            _set_index(writer, step, f"{band} + {row}")
            writer.block(first)
        with lines.under(f"for {wave} in range({width} + {lag} * ({rows} - 1)):"):
            lines.add(f"{begun} = {begun} + i64({wave} >= {lag} * {begun})")
            lines.add(f"{ended} = {ended} + i64({wave} >= {lag} * {ended} + {width})")
            with lines.under(f"for {row} in range({ended}, minimum({begun}, {rows})):"):
                _set_index(writer, step, f"{band} + {row}")
                _set_index(writer, inner, f"{wave} - {lag} * {row}")
                writer.block(inner.body)
        lines.add(f"pass_on({status}, 0)")
    writer.leaving = ()
