"""Long sums of floats, whose error must not grow with their length.

Terms are added in blocks, in their own precision and across vector lanes. The sums of the blocks
are added in a higher precision.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from ad_compiler.codegen.kernels.nests import Buffer, Nest, Store
from ad_compiler.codegen.kernels.scalars import Lines, literal
from ad_compiler.ir.nodes import Op
from ad_compiler.ir.types import FLOAT32, FLOAT64
from ad_compiler.primitives.elementwise import add

BLOCK = 1024  # terms of a sum in a register
STRIP = 1024  # rows that are added to an array of sums

Bounds = tuple[str, str]


def is_sum(combine: Op | None, buffer: Buffer) -> bool:
    return combine is add and buffer.dtype in (FLOAT32, FLOAT64)


class Total:
    """The register that stands for the target of a store, in the `loops` around that."""

    def __init__(self, lines: Lines, store: Store, loops: Sequence[Nest]) -> None:
        self.lines, self.target, self.dtype = lines, store.target, store.target.buffer.dtype
        self.register = lines.fresh("total")
        self.cut: Nest | None = None  # the loop that runs in blocks
        self.terms = 1  # in one iteration of it
        for loop in reversed(loops) if is_sum(store.combine, store.target.buffer) else ():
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
def stepping(lines: Lines, bounds: Bounds, step: int) -> Iterator[Bounds]:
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
    with stepping(lines, bounds, BLOCK // max(total.terms for total in cut)) as block:
        for total in cut:
            total.begin_block()
        yield block
        for total in cut:
            total.end_block()
