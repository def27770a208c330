"""Long sums of floats, whose error must not grow with their length.

Terms are added in blocks, in their own precision and across vector lanes. The sums of the blocks
are added in a higher precision.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ad_compiler.codegen.kernels.nests import Buffer, Nest, Store
from ad_compiler.codegen.kernels.scalars import Lines, literal, type_name
from ad_compiler.ir.nodes import Op
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives.elementwise import add

BLOCK = 1024  # terms of a sum in a register
STRIP = 1024  # rows that are added to an array of sums

Bounds = tuple[str, str]


def _is_sum(combine: Op | None, buffer: Buffer) -> bool:
    return combine is add and buffer.dtype in (FLOAT32, FLOAT64)


class Total:
    """The register that stands for the target of a store, in the `loops` around that."""

    def __init__(self, lines: Lines, store: Store, loops: Sequence[Nest]) -> None:
        self.lines, self.target, self.dtype = lines, store.target, store.target.buffer.dtype
        self.register = lines.fresh("total")
        self.cut: Nest | None = None  # the loop that runs in blocks
        self.terms = 1  # in one iteration of it
        for loop in reversed(loops) if _is_sum(store.combine, store.target.buffer) else ():
            if not isinstance(loop.extent, int) or self.terms * loop.extent > BLOCK:
                self.cut = loop
                break
            self.terms *= max(loop.extent, 1)
        if self.cut is None:
            lines.add(f"{self.register} = {lines.place(self.target)}")
            return
        self.wide, self.error = lines.fresh("wide"), lines.fresh("error")
        lines.add(f"{self.wide} = f64({lines.place(self.target)})")
        if self.dtype == FLOAT64:
            lines.add(f"{self.error} = 0.0")

    def begin_block(self) -> None:
        self.lines.add(f"{self.register} = {literal(0, self.dtype)}")

    def end_block(self) -> None:
        lines, wide, part = self.lines, self.wide, self.register
        if self.dtype == FLOAT32:
            return lines.add(f"{wide} = {wide} + f64({part})")
        # Knuth's two-sum gives what the addition rounds away.
        taken = lines.fresh("taken")
        lines.add(f"{taken} = ({wide} + {part}) - {wide}")
        lost = f"({wide} - (({wide} + {part}) - {taken})) + ({part} - {taken})"
        lines.add(f"{self.error} = {self.error} + ({lost})")
        lines.add(f"{wide} = {wide} + {part}")

    def finish(self) -> None:
        if self.cut is None:
            value = self.register
        elif self.dtype == FLOAT32:
            value = f"f32({self.wide})"
        else:
            value = f"{self.wide} + select(isfinite({self.error}), {self.error}, 0.0)"
        self.lines.add(f"{self.lines.place(self.target)} = {value}")


@contextmanager
def _stepping(lines: Lines, bounds: Bounds, step: int) -> Iterator[Bounds]:
    (first, last), start = bounds, lines.fresh("start")
    with lines.under(f"for {start} in range({first}, {last}, {step}):"):
        yield start, f"minimum({start} + {step}, {last})"


@contextmanager
def in_blocks(
    lines: Lines, loop: Nest, totals: Iterable[Total], bounds: Bounds
) -> Iterator[Bounds]:
    """Around a loop. Gives the bounds that it is to run between."""
    if not (cut := [total for total in totals if total.cut is loop]):
        yield bounds
        return
    with _stepping(lines, bounds, BLOCK // max(total.terms for total in cut)) as block:
        for total in cut:
            total.begin_block()
        yield block
        for total in cut:
            total.end_block()


def long_array_sums(nest: Nest, totals: Mapping[Buffer, Op]) -> list[Buffer]:
    """Those of the totals of the outer loop that are too large for a register."""
    if isinstance(nest.extent, int) and nest.extent <= 4 * STRIP:
        return []
    return [x for x, combine in totals.items() if _is_sum(combine, x) and x.size != 1]


@contextmanager
def in_strips(
    lines: Lines, sums: Sequence[Buffer], bounds: Bounds, parameters: list[str]
) -> Iterator[Bounds]:
    """Around the outer loop of a `piece`, which moves each of `sums` to a wide copy now and then.

    Adds a parameter for the copies of all pieces. It is not looked at if one strip is enough.
    """
    if not sums:
        yield bounds
        return
    copies = {buffer: lines.fresh("wide") for buffer in sums}
    parameters += (f"{copy}: Unique[f64]" for copy in copies.values())

    def for_each_element(*statements: str) -> None:
        with lines.under(f"if {bounds[1]} - {bounds[0]} > {STRIP}:"):
            for buffer, copy in copies.items():
                size = lines.extent(buffer.size)
                parts = {"own": f"{lines.name(buffer)}[k]", "wide": f"{copy}[piece * ({size}) + k]"}
                with lines.under(f"for k in range({size}):"):
                    for statement in statements:
                        lines.add(statement.format(narrow=type_name(buffer.dtype), **parts))

    for_each_element("{wide} = 0.0")
    with _stepping(lines, bounds, STRIP) as strip:
        yield strip
        for_each_element("{wide} = {wide} + f64({own})", "{own} = {narrow}(0)")
    for_each_element("{own} = {narrow}({wide})")
