"""Arrays that several threads combine values into.

The first piece of the work uses the array itself, and each other a copy of its own. The copies are
combined in a fixed order, so a thread count always gives the same bits.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ad_compiler.codegen.cpu.loops import combined
from ad_compiler.codegen.cpu.writer import Writer
from ad_compiler.codegen.kernels.nests import Buffer
from ad_compiler.codegen.kernels.scalars import Lines, literal, type_name
from ad_compiler.primitives import reductions

# The operation that combines into each buffer.
Totals = dict[Buffer, Any]


def _distance(lines: Lines, buffer: Buffer) -> str:
    """Between two copies, which keeps them in different cache lines."""
    return f"({lines.extent(buffer.size + 64 // buffer.dtype.itemsize)})"


def use_own_copies(lines: Lines, totals: Totals) -> list[str]:
    """Begin a function that runs one `piece`. Gives the parameters through which copies arrive."""
    parameters = []
    for buffer, op in totals.items():
        spare, own = lines.fresh("spare"), lines.fresh("own")
        parameters.append(f"{spare}: Unique[{type_name(buffer.dtype)}]")
        place = f"{spare} + (piece - 1) * {_distance(lines, buffer)}"
        lines.add(f"{own} = select(piece == 0, {lines.name(buffer)}, {place})")
        with lines.under(f"for k in range(select(piece == 0, 0, {lines.extent(buffer.size)})):"):
            lines.add(
                f"{own}[k] = {literal(reductions.IDENTITIES[op](buffer.dtype), buffer.dtype)}"
            )
        lines.names[buffer] = own
    return parameters


@contextmanager
def spare_copies(writer: Writer, totals: Totals, pieces: str) -> Iterator[list[str]]:
    """Around the call of such a function. Gives its last arguments."""
    lines = writer.lines
    copies = {buffer: lines.fresh("spare") for buffer in totals}
    for buffer, copy in copies.items():
        lines.add(f"{copy} = cast(null(), {type_name(buffer.dtype)})")
        with lines.under(f"if {pieces} > 1:"):
            writer.allocate(copy, buffer, f"({pieces} - 1) * {_distance(lines, buffer)}")
    yield list(copies.values())
    for buffer, copy in copies.items():
        total, share = f"{lines.name(buffer)}[k]", f"{copy}[piece * {_distance(lines, buffer)} + k]"
        with lines.under(f"if {pieces} > 1:"):
            inner = f"for k in range({lines.extent(buffer.size)}):"
            with lines.under(f"for piece in range({pieces} - 1):"), lines.under(inner):
                lines.add(
                    f"{total} = {combined(totals[buffer], total, share, buffer.dtype, False)}"
                )
            lines.add(f"release_all(ctx, {copy})")


@contextmanager
def on_stack(lines: Lines, totals: Totals) -> Iterator[None]:
    """Around a loop: tiny totals are on the stack meanwhile, and so can be in registers."""
    homes = {buffer: lines.name(buffer) for buffer in totals if buffer.is_tiny}
    for buffer, home in homes.items():
        lines.names[buffer] = own = lines.fresh("own")
        lines.add(f"{own} = stack({buffer.size}, {type_name(buffer.dtype)})")
        with lines.under(f"for k in range({buffer.size}):"):
            lines.add(f"{own}[k] = {home}[k]")
    yield
    for buffer, home in homes.items():
        with lines.under(f"for k in range({buffer.size}):"):
            lines.add(f"{home}[k] = {lines.name(buffer)}[k]")
