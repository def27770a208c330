"""One loop nest as pointer loops: accumulators in registers, and inner loops made long."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

from ad_compiler.codegen.cpu.summation import Bounds, Total, in_blocks
from ad_compiler.codegen.cpu.tuning import LARGEST_STACK_BYTES, MOST_INLINE_STORES
from ad_compiler.codegen.kernels.nests import (
    COUNTERS,
    Buffer,
    Compute,
    Element,
    Item,
    Nest,
    Scalar,
    Store,
    accesses,
    by_buffer,
    parts,
    slab,
    stores,
    stride,
)
from ad_compiler.codegen.kernels.scalars import Lines, filled, rounded, type_name
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const, Op, Var, as_operand
from ad_compiler.ir.sizes import Extent, Size
from ad_compiler.ir.types import BOOL, FORMATS, DType
from ad_compiler.primitives import elementwise as ew

_ALWAYS = Const(True, BOOL)


def _iterations(item: Nest | Store) -> Extent:
    return item.extent * sum(map(_iterations, item.body)) if isinstance(item, Nest) else 1


def is_large(item: Item) -> bool:
    """Whether it is a nest that is worth a function of its own."""
    if not isinstance(item, Nest):
        return False
    return not isinstance(stores := _iterations(item), int) or stores > MOST_INLINE_STORES


def combined(op: Op, a: str, b: str, dtype: DType, in_register: bool) -> str:
    """A sum in a register may be split over vector lanes. A product might then leave the range."""
    assert isinstance(op, ew.Elementwise)
    if in_register and op is ew.add and not FORMATS[dtype].is_narrow_float:
        return rounded(f"radd({a}, {b})", dtype)
    return rounded(filled(op.native, {"a": a, "b": b}), dtype)


def shrinkable(nest: Nest, private: Collection[Buffer]) -> dict[Buffer, tuple[int, int]]:
    """For each private buffer that can shrink: the loops it need not span, and its new size."""
    found = {}
    for buffer, uses in by_buffer(nest).items():
        for depth in range(len(uses[0].loops), 0, -1) if buffer in private else ():
            loops = uses[0].loops[:depth]
            shares = {
                slab(use.element, loops) if use.loops[:depth] == loops else None for use in uses
            }
            if len(shares) == 1 and isinstance(size := shares.pop(), int):
                if size * buffer.dtype.itemsize <= LARGEST_STACK_BYTES:
                    found[buffer] = depth, size
                break
    return found


def substituted(thing: Any, values: dict[Any, Extent]) -> Any:
    if isinstance(thing, Size):
        return sizes.substitute(thing, values.get)
    if isinstance(thing, Compute):
        operands = (substituted(x, values) for x in thing.operands)
        return thing._replace(
            operands=tuple(as_operand(x) if isinstance(x, int) else x for x in operands)
        )
    if isinstance(thing, tuple):
        items = [substituted(item, values) for item in thing]
        return type(thing)(*items) if hasattr(thing, "_fields") else tuple(items)
    if isinstance(thing, Nest):
        return Nest(
            thing.depth, thing.extent, [substituted(x, values) for x in thing.body], thing.origin
        )
    return values.get(thing, thing) if isinstance(thing, Var) else thing


def collapsed(nest: Nest, registers: Collection[Buffer]) -> Nest:
    """Two loops that walk memory as one become one."""
    nest.body = [collapsed(x, registers) if isinstance(x, Nest) else x for x in nest.body]
    inner = nest.body[0]
    if (
        len(nest.body) > 1
        or not isinstance(inner, Nest)
        or any(isinstance(x, Nest) for x in inner.body)
    ):
        return nest
    counters = (COUNTERS[nest.depth], COUNTERS[inner.depth])
    elements = [access.element for access in accesses(inner)]
    in_offsets = sum(symbol in counters for e in elements for symbol in sizes.symbols(e.offset))
    if sum(part in counters for part in parts(inner.body) if isinstance(part, Var)) > in_offsets:
        return nest  # an index is used as a number
    walked = (e for e in elements if e.buffer not in registers)
    if any(
        None in (a := stride(e, nest), b := stride(e, inner)) or a != b * inner.extent
        for e in walked
    ):
        return nest
    body = substituted(inner, {counters[0]: 0}).body
    return Nest(inner.depth, nest.extent * inner.extent, body, nest.origin)


def declare_shrunk(lines: Lines, shrunk: dict[Buffer, tuple[int, int]]) -> None:
    for buffer, (depth, size) in shrunk.items():
        lines.shrunk[buffer] = dict.fromkeys(COUNTERS[:depth], 0)
        lines.shrunk_sizes[buffer] = size
        if size == 1:
            lines.registers.add(buffer)
        else:
            lines.add(f"{lines.name(buffer)} = stack({size}, {type_name(buffer.dtype)})")


def write_item(
    lines: Lines, item: Nest | Store, held: dict[int, Total], bounds: Bounds | None = None
) -> None:
    """`held` has the total of each store whose target an enclosing loop keeps in a register."""
    if isinstance(item, Nest):
        return _write_nest(lines, item, held, bounds or ("0", lines.extent(item.extent)))
    value, target = lines.scalar(item.value), item.target
    place = held[id(item)].register if id(item) in held else lines.place(target)
    if item.combine is not None:
        in_register = id(item) in held or target.buffer.is_tiny
        value = combined(item.combine, place, value, target.buffer.dtype, in_register)
    elif _is_given(target.buffer) and (changes := _changes(item.value, target)) != _ALWAYS:
        # Another thread may own the elements that a mask leaves out.
        with lines.under(f"if {lines.scalar(changes)}:"):
            lines.add(f"{place} = {value}")
        return lines.known.clear()
    lines.add(f"{place} = {value}")
    lines.known.clear()


def _is_given(buffer: Buffer) -> bool:
    return not (buffer.is_temporary or buffer.counted or buffer.owner)


def _changes(value: Scalar, target: Element) -> Scalar:
    """A flag that is false where `value` selects what `target` holds already."""
    if isinstance(value, Compute) and value.op is ew.where:
        flag, *options = value.operands
        flags = [_changes(option, target) for option in options]
        return _ALWAYS if flags == [_ALWAYS] * 2 else Compute(ew.where, BOOL, BOOL, (flag, *flags))
    return Const(not (isinstance(value, Element) and value == target), BOOL)


def _write_nest(lines: Lines, nest: Nest, held: dict[int, Total], bounds: Bounds) -> None:
    touching = Counter(access.element.buffer.memory for access in accesses(nest))
    kept = {
        id(store): Total(lines, store, loops)
        for store, loops in stores(nest)
        if store.combine and id(store) not in held and touching[store.target.buffer.memory] == 1
        if not store.target.picks and all(stride(store.target, loop) == 0 for loop in loops)
    }
    counter = lines.names.setdefault(COUNTERS[nest.depth], COUNTERS[nest.depth].name)
    held = held | kept
    with (
        in_blocks(lines, nest, held.values(), bounds) as (first, last),
        lines.under(f"for {counter} in range({last if first == '0' else f'{first}, {last}'}):"),
    ):
        lines.extents[COUNTERS[nest.depth]] = nest.extent
        for inner in nest.body:
            write_item(lines, inner, held)
        del lines.extents[COUNTERS[nest.depth]]
    for total in kept.values():
        total.finish()
