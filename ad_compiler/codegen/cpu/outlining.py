"""A large loop nest as a function of its own, which the thread pool can run in pieces.

LLVM vectorises it knowing that its pointers do not alias, and equal nests are compiled once.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from ad_compiler.codegen.cpu import loops
from ad_compiler.codegen.cpu.scalars import Lines, literal
from ad_compiler.codegen.cpu.writer import Writer, writes
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Access,
    Buffer,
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
from ad_compiler.primitives import reductions

# Less work than this, in additions, is done before a second thread could start on it.
LEAST_SHARED_WORK = 60_000
# A nest up to this size stays where it is, so that LLVM can unroll it into registers.
MOST_INLINE_STORES = 160

_IDENTITIES: dict[Op, Any] = {
    op.combine: op.identity
    for op in vars(reductions).values()
    if isinstance(op, reductions.Reduction)
}


class Kernel(NamedTuple):
    """`text` follows the function's name. Each piece has its own copy of the `partial` totals."""

    text: str
    arguments: list[Var | Buffer]
    may_be_shared: bool
    partial: dict[Buffer, Op]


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
        if _is_total(uses, nest):
            totals[buffer] = uses[0].store.combine  # type: ignore[union-attr]
        elif len({use.element for use in uses}) > 1 or not all(map(is_one_to_one, writes)):
            return None
    return totals


def padded(buffer: Buffer) -> sizes.Extent:
    """The distance between two pieces' totals, which keeps them in different cache lines."""
    return buffer.size + 64 // buffer.dtype.itemsize


def _outline(nest: Nest, shrunk: dict[Buffer, tuple[int, int]]) -> Kernel:
    work = loops.work(nest)
    totals = None if isinstance(work, int) and work < LEAST_SHARED_WORK else _totals(nest, shrunk)
    lines = Lines()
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
    for buffer, op in (totals or {}).items():
        lines.names[buffer], shared = lines.fresh("own"), lines.name(buffer)
        lines.add(f"{lines.name(buffer)} = {shared} + piece * ({lines.extent(padded(buffer))})")
        with lines.under(f"for k in range({lines.extent(buffer.size)}):"):
            identity = literal(_IDENTITIES[op](buffer.dtype), buffer.dtype)
            lines.add(f"{lines.name(buffer)}[k] = {identity}")
    loops.declare_shrunk(lines, shrunk)
    loops.write_item(lines, nest, {}, "first, last" if totals is not None else None)
    return Kernel(lines.function(header, "None"), arguments, totals is not None, totals or {})


def _iterations(item: Nest | Store) -> sizes.Extent:
    return item.extent * sum(map(_iterations, item.body)) if isinstance(item, Nest) else 1


@writes("nest")
def _nest(writer: Writer, nest: Nest | Store, shrunk: dict[Buffer, tuple[int, int]]) -> None:
    lines = writer.lines
    if isinstance(nest, Nest):
        nest = loops.collapsed(nest, [buffer for buffer, (_, size) in shrunk.items() if size == 1])
    is_small = isinstance(stores := _iterations(nest), int) and stores <= MOST_INLINE_STORES
    if isinstance(nest, Store) or is_small or writer.is_shared:
        loops.declare_shrunk(lines, shrunk)
        return loops.write_item(lines, nest, {})
    kernel = _outline(nest, shrunk)
    function = writer.function("kernel", kernel.text)
    copies: dict[Any, str] = {buffer: lines.fresh("partial") for buffer in kernel.partial}
    arguments = ["ctx"] * lines.checks_memory
    arguments += [copies.get(part) or lines.name(part) for part in kernel.arguments]
    if not kernel.may_be_shared:
        return lines.add(f"{function}({', '.join(arguments)})")
    pieces, count = lines.fresh("pieces"), lines.extent(nest.extent)
    most = f"floordiv({lines.extent(loops.work(nest))}, {LEAST_SHARED_WORK // 2})"
    lines.add(f"{pieces} = maximum(minimum(minimum(threads(ctx), {count}), {most}), 1)")
    for buffer, copy in copies.items():
        writer.allocate(copy, buffer, f"{pieces} * ({lines.extent(padded(buffer))})")
    lines.add(f"parallel({', '.join(['ctx', function, count, pieces, *arguments])})")
    for buffer, copy in copies.items():
        loops.write_totals(lines, buffer, copy, pieces, padded(buffer), kernel.partial[buffer])
