"""Arrays that several threads combine values into.

The first piece of the work uses the array itself, and each other a copy of its own. The copies are
combined in a fixed order, so a thread count always gives the same bits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ad_compiler.codegen.cpu.loops import combined
from ad_compiler.codegen.cpu.summation import STRIP, Bounds, is_sum, stepping
from ad_compiler.codegen.cpu.writer import Writer
from ad_compiler.codegen.kernels.nests import Buffer, Nest
from ad_compiler.codegen.kernels.scalars import Lines, literal, type_name
from ad_compiler.ir.types import FLOAT64
from ad_compiler.primitives import reductions

# The operation that combines into each buffer.
Totals = dict[Buffer, Any]


def _distance(lines: Lines, buffer: Buffer) -> str:
    """Between two copies, which keeps them in different cache lines."""
    return f"({lines.extent(buffer.size + 64 // buffer.dtype.itemsize)})"


def use_own_copies(writer: Writer, totals: Totals) -> list[str]:
    """Begin a function that runs one `piece`. Gives the parameters through which copies arrive."""
    parameters, lines = [], writer.lines
    for buffer, op in totals.items():
        spare, own = lines.fresh("spare"), lines.fresh("own")
        parameters.append(f"{spare}: Unique[{type_name(buffer.dtype)}]")
        place = f"{spare} + (piece - 1) * {_distance(lines, buffer)}"
        lines.add(f"{own} = select(piece == 0, {lines.name(buffer)}, {place})")
        identity = literal(reductions.IDENTITIES[op](buffer.dtype), buffer.dtype)
        with lines.under("if piece != 0:"):
            arrays = [(own, buffer.dtype)]
            writer.for_each_element(lines.extent(buffer.size), arrays, f"a[k] = {identity}")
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
        share, dtype = f"{copy} + piece * {_distance(lines, buffer)}", buffer.dtype
        statement = f"a[k] = {combined(totals[buffer], 'a[k]', 'b[k]', dtype, False)}"
        with lines.under(f"if {pieces} > 1:"):
            with lines.under(f"for piece in range({pieces} - 1):"):
                arrays = [(lines.name(buffer), dtype), (share, dtype)]
                writer.for_each_element(lines.extent(buffer.size), arrays, statement)
            lines.add(f"release_all(ctx, {copy})")


def long_array_sums(nest: Nest, totals: Totals) -> list[Buffer]:
    """Those of the totals of the outer loop that are too large for a register."""
    if isinstance(nest.extent, int) and nest.extent <= 4 * STRIP:
        return []
    return [x for x, combine in totals.items() if is_sum(combine, x) and x.size != 1]


@contextmanager
def in_strips(
    writer: Writer, sums: Sequence[Buffer], bounds: Bounds, parameters: list[str]
) -> Iterator[Bounds]:
    """Around the outer loop of a `piece`, which moves each of `sums` to a wide copy now and then.

    Adds a parameter for the copies of all pieces. It is not looked at if one strip is enough.
    """
    if not sums:
        yield bounds
        return
    lines = writer.lines
    copies = {buffer: lines.fresh("wide") for buffer in sums}
    parameters += (f"{copy}: Unique[f64]" for copy in copies.values())

    def for_each_element(*statements: str) -> None:
        with lines.under(f"if {bounds[1]} - {bounds[0]} > {STRIP}:"):
            for buffer, copy in copies.items():
                size, narrow = lines.extent(buffer.size), type_name(buffer.dtype)
                arrays = [
                    (lines.name(buffer), buffer.dtype),
                    (f"{copy} + piece * ({size})", FLOAT64),
                ]
                writer.for_each_element(size, arrays, *(x.format(narrow) for x in statements))

    for_each_element("b[k] = 0.0")
    with stepping(lines, bounds, STRIP) as strip:
        yield strip
        for_each_element("b[k] = b[k] + f64(a[k])", "a[k] = {}(0)")
    for_each_element("a[k] = {}(b[k])")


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
