"""Lets a loop nest write its result over an operand that it is the last to read."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ad_compiler.codegen.kernels.nests import (
    Access,
    Buffer,
    Item,
    Nest,
    Step,
    by_buffer,
    is_one_to_one,
    parts,
    stores,
)
from ad_compiler.codegen.kernels.steps import Recursion


def _replaced(thing: Any, twins: dict[Buffer, Buffer]) -> Any:
    if isinstance(thing, Buffer):
        return _replaced(twins[thing], twins) if thing in twins else thing
    if isinstance(thing, Nest):
        thing.body = _replaced(thing.body, twins)
    elif isinstance(thing, Step):
        for name in (*thing.argument_fields, *thing.result_fields, *thing.block_fields):
            setattr(thing, name, _replaced(getattr(thing, name), twins))
    elif isinstance(thing, tuple | list):
        items = [_replaced(item, twins) for item in thing]
        return type(thing)(*items) if hasattr(thing, "_fields") else type(thing)(items)
    return thing


def _can_overwrite(nest: Nest, old: Sequence[Access], new: Sequence[Access]) -> bool:
    """Whether each element of `old` is last used no later than the same one of `new` is set."""
    first = new[0]
    if first.store is None or first.store.combine or not is_one_to_one(first):
        return False
    if any(
        (use.element[1:], use.loops) != (first.element[1:], first.loops) for use in (*old, *new)
    ):
        return False
    order = [store for store, _ in stores(nest)]
    later = order[[store is first.store for store in order].index(True) + 1 :]
    return old[0].element.buffer not in set(parts(later))


def reuse_buffers(items: list[Item], outputs: Collection[Buffer]) -> None:
    """In place. Only temporaries that begin and end in this block take part."""
    _reuse(items, outputs, set())


def _reuse(items: list[Item], outputs: Collection[Buffer], outer: set[Buffer]) -> None:
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for position, item in enumerate(items):
        own = [item.arguments, item.results] if isinstance(item, Step) else item
        for buffer in (part for part in parts(own) if isinstance(part, Buffer)):
            first.setdefault(buffer, position)
        last.update({part: position for part in parts(item) if isinstance(part, Buffer)})
        for block in item.blocks if isinstance(item, Step) else ():
            _reuse(block, (), outer.union(first))
    if any(isinstance(part, Recursion) for part in items):
        return  # what a recursive function uses lives until its last call

    def is_free(buffer: Buffer) -> bool:
        is_own = buffer.is_temporary and buffer in first and buffer not in outer
        return is_own and not (buffer.is_tiny or buffer.is_shared)

    twins: dict[Buffer, Buffer] = {}
    for position, nest in enumerate(items):
        uses = by_buffer(nest) if isinstance(nest, Nest) else {}
        dying = [
            b for b in uses if is_free(b) and first[b] < position == last[b] and b not in outputs
        ]
        for new in uses:
            if not (
                is_free(new) and first[new] == position and (last[new] > position or new in outputs)
            ):
                continue
            for old in dying:
                is_alike = (old.dtype, old.size) == (new.dtype, new.size)
                if is_alike and _can_overwrite(nest, uses[old], uses[new]):  # type: ignore[arg-type]
                    twins[old] = new
                    dying.remove(old)
                    break
    if twins:
        items[:] = _replaced(items, twins)
