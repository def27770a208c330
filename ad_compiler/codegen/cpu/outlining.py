"""A large loop nest as a function of its own, which the thread pool can run in pieces.

LLVM vectorises it knowing that its pointers do not alias, and equal nests are compiled once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from ad_compiler.codegen.cpu import loops
from ad_compiler.codegen.cpu.scalars import Lines, literal, type_name
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Access,
    Buffer,
    Nest,
    is_one_to_one,
    parts,
    slab,
    stride,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Op, Var
from ad_compiler.primitives import reductions

# Less work than this, in additions, is done before a second thread could start on it.
LEAST_SHARED_WORK = 120_000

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
    for buffer, uses in loops.by_buffer(nest).items():
        writes = [use for use in uses if use.store]
        if buffer in shrunk or all(slab(use.element, (nest,)) is not None for use in writes):
            continue
        if _is_total(uses, nest):
            totals[buffer] = uses[0].store.combine  # type: ignore[union-attr]
        elif not all(map(is_one_to_one, writes)):
            return None
    return totals


def padded(buffer: Buffer) -> sizes.Extent:
    """The distance between two pieces' totals, which keeps them in different cache lines."""
    return buffer.size + 64 // buffer.dtype.itemsize


def outline(nest: Nest, shrunk: dict[Buffer, tuple[int, int]]) -> Kernel:
    work = loops.work(nest)
    totals = None if isinstance(work, int) and work < LEAST_SHARED_WORK else _totals(nest, shrunk)
    lines = Lines()
    measured = loops.by_buffer(nest) if lines.checks_memory else totals or ()
    bounds = nest.extent if totals is None else ()
    mentioned = parts([nest.body, [buffer.size for buffer in measured], bounds])
    arguments = [
        part
        for part in dict.fromkeys(part for part in mentioned if isinstance(part, Var | Buffer))
        if part not in COUNTERS and part not in shrunk
    ]
    sharing = Counter(part.memory for part in arguments if isinstance(part, Buffer))
    header = ["piece: i64", "first: i64", "last: i64"] if totals is not None else []
    header += ["ctx: Ptr[i64]"] * lines.checks_memory
    for part in arguments:
        kind = type_name(part.type.dtype if isinstance(part, Var) else part.dtype)
        if isinstance(part, Buffer):
            kind = f"{'Unique' if sharing[part.memory] == 1 else 'Ptr'}[{kind}]"
        header.append(f"{lines.name(part)}: {kind}")
    for buffer, op in (totals or {}).items():
        lines.names[buffer], shared = lines.fresh("own"), lines.name(buffer)
        lines.add(f"{lines.name(buffer)} = {shared} + piece * ({lines.extent(padded(buffer))})")
        lines.add(f"for k in range({lines.extent(buffer.size)}):")
        lines.add(
            f"    {lines.name(buffer)}[k] = {literal(_IDENTITIES[op](buffer.dtype), buffer.dtype)}"
        )
    loops.declare_shrunk(lines, shrunk)
    loops.write_item(lines, nest, {}, "first, last" if totals is not None else None)
    text = f"({', '.join(header)}) -> None:\n" + "\n".join(lines.text)
    return Kernel(text, arguments, totals is not None, totals or {})
