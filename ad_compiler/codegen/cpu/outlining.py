"""A large loop nest as a function of its own, which the thread pool can run in pieces.

LLVM vectorises it knowing that its pointers do not alias, and equal nests are compiled once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ad_compiler.codegen.cpu import loops, summation
from ad_compiler.codegen.cpu.any_size import KernelLines
from ad_compiler.codegen.cpu.totals import in_strips, long_array_sums, spare_copies, use_own_copies
from ad_compiler.codegen.cpu.tuning import LEAST_SHARED_WORK
from ad_compiler.codegen.cpu.work import work
from ad_compiler.codegen.cpu.writer import Writer, writes
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Access,
    Buffer,
    Item,
    Nest,
    Store,
    by_buffer,
    is_one_to_one,
    parts,
    slab,
    stride,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Op, Var
from ad_compiler.ir.types import FLOAT64
from ad_compiler.primitives.elementwise import multiply


class Kernel(NamedTuple):
    """`text` follows the function's name. Each piece has its own copy of the `partial` totals."""

    text: str
    arguments: list[Var | Buffer]
    may_be_shared: bool
    partial: dict[Buffer, Op]
    long_sums: list[Buffer]
    sizes: list[int]  # its last arguments


def _is_total(uses: list[Access], outer: Nest) -> bool:
    """Whether every iteration of `outer` only combines into the whole buffer."""
    (use, *others), element = uses, uses[0].element
    if (
        others
        or use.store is None
        or use.store.combine is None
        or use.store.collides
        or element.picks
    ):
        return False
    moving = (loop.extent for loop in use.loops if stride(element, loop) != 0)
    return stride(element, outer) == 0 and sizes.product(moving) == element.buffer.size


def _totals(nest: Nest, shrunk: Collection[Buffer]) -> dict[Buffer, Op] | None:
    """The buffers that pieces need copies of, or None if the outer loop cannot be split."""
    totals: dict[Buffer, Op] = {}
    for buffer, uses in by_buffer(nest).items():
        writes = [use for use in uses if use.store]
        if buffer in shrunk or all(slab(use.element, (nest,)) is not None for use in writes):
            continue
        if _is_total(uses, nest) and uses[0].store.combine is not multiply:  # type: ignore[union-attr]
            totals[buffer] = uses[0].store.combine  # type: ignore[union-attr]
        elif len({use.element for use in uses}) > 1 or not all(map(is_one_to_one, writes)):
            return None
    return totals


def _outline(
    writer: Writer, nest: Nest, shrunk: dict[Buffer, tuple[int, int]], lines: KernelLines
) -> Kernel:
    is_slight = isinstance(amount := work(nest), int) and amount < LEAST_SHARED_WORK
    totals = None if is_slight else _totals(nest, shrunk)
    measured = by_buffer(nest) if lines.checks_memory else totals or ()
    bounds = nest.extent if totals is None else ()
    mentioned = parts([nest.body, [buffer.size for buffer in measured], bounds])
    arguments = [
        part
        for part in dict.fromkeys(part for part in mentioned if isinstance(part, Var | Buffer))
        if part not in COUNTERS and part not in shrunk
    ]
    header = ["piece: i64", "first: i64", "last: i64"] if totals is not None else []
    header += ["ctx: Ptr[i64]"] * lines.checks_memory + lines.declarations(arguments)
    header += use_own_copies(writer, totals or {})
    loops.declare_shrunk(lines, shrunk)
    sums = long_array_sums(nest, totals or {})
    span = ("0", lines.extent(nest.extent)) if totals is None else ("first", "last")
    with in_strips(writer, sums, span, header) as strip:
        loops.write_item(lines, nest, {}, strip)
    text = lines.function([*header, *lines.size_parameters()], "None")
    return Kernel(text, arguments, totals is not None, totals or {}, sums, lines.size_arguments())


def _worthwhile_pieces(nest: Nest, neighbours: Sequence[Item]) -> sizes.Extent:
    """Nests over the same data had better agree, or it moves between the cores' caches."""
    own = work(nest)
    known = set(sizes.symbols(own))
    others = (work(item) for item in neighbours if isinstance(item, Nest))
    alike = [amount for amount in others if known and set(sizes.symbols(amount)) == known] or [own]
    return sizes.floor_divide(own * len(alike) + sum(alike), len(alike) * LEAST_SHARED_WORK)


def _launcher(writer: Writer, kernel: Kernel, function: str, lines: KernelLines) -> str:
    """A function that gives each piece of a kernel its own totals, and then combines them."""
    failures, writer.failures = writer.failures, []
    with writer.new_function(lines):
        header = ["ctx: Ptr[i64]", "count: i64", "pieces: i64"]
        header += map(lines.declaration, kernel.arguments)
        given = [lines.fresh("size") for _ in kernel.sizes]
        header += (f"{name}: i64" for name in given)
        arguments = ["ctx"] * lines.checks_memory + list(map(lines.name, kernel.arguments))
        wide = [lines.fresh("wide") for _ in kernel.long_sums]
        for name, buffer in zip(wide, kernel.long_sums, strict=True):
            lines.add(f"{name} = cast(null(), f64)")
            with lines.under(f"if count > {summation.STRIP}:"):
                writer.allocate(
                    name, Buffer(FLOAT64, ()), f"pieces * ({lines.extent(buffer.size)})"
                )
        with spare_copies(writer, kernel.partial, "pieces") as copies:
            arguments = ["ctx", function, "count", "pieces", *arguments, *copies, *wide]
            arguments += given
            lines.add(f"parallel({', '.join(arguments)})")
        if wide:
            lines.add(f"release_all(ctx, {', '.join(wide)})")
        lines.add("return 0")
    writer.failures = failures
    name = writer.function("launch", lines.function([*header, *lines.size_parameters()], "i64"))
    writer.module.drivers |= {name} if writer.layout.is_driver else set()
    return name


@writes(Nest)
def _nest(
    writer: Writer,
    nest: Nest | Store,
    shrunk: dict[Buffer, tuple[int, int]],
    neighbours: Sequence[Item],
) -> None:
    lines = writer.lines
    if isinstance(nest, Nest):
        nest = loops.collapsed(nest, [buffer for buffer, (_, size) in shrunk.items() if size == 1])
    if isinstance(nest, Store) or not (writer.layout.outlines_all or loops.is_large(nest)):
        loops.declare_shrunk(lines, shrunk)
        return loops.write_item(lines, nest, {})
    lifts = writer.module.has_calls and writer.layout.is_driver
    with writer.new_function(own := KernelLines(nest, lifts)):
        kernel = _outline(writer, nest, shrunk, own)
    function = writer.function("kernel", kernel.text)
    names = [*map(lines.name, kernel.arguments), *map(str, kernel.sizes)]
    context = ["ctx"] * lines.checks_memory
    if not kernel.may_be_shared:
        return lines.add(f"{function}({', '.join([*context, *names])})")
    count, most = lines.extent(nest.extent), _worthwhile_pieces(nest, neighbours)
    pieces = f"pieces_for(ctx, {lines.extent(sizes.minimum(nest.extent, most))})"
    if not kernel.partial:
        arguments = ["ctx", function, count, pieces, *context, *names]
        return lines.add(f"parallel({', '.join(arguments)})")
    launcher = _launcher(writer, kernel, function, own := KernelLines(nest, lifts))
    arguments = ["ctx", count, pieces, *names, *map(str, own.size_arguments())]
    writer.out_of_memory_if(f"{launcher}({', '.join(arguments)}) != 0")
