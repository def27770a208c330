"""Gives a recursion with overlapping subproblems a small cache of its latest results.

A function that calls itself several times, on integers that move by small steps, soon repeats its
calls. The cache is ordinary memory of the IR, so the adjoint also visits a repeated call once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad_compiler.ir import sizes
from ad_compiler.ir.builder import Builder, twins
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import Aliases, effects_of, is_memory, open_recursions
from ad_compiler.ir.nodes import (
    IF,
    LOOP,
    RECUR,
    RECURSIVE,
    Block,
    Const,
    Node,
    Operand,
    Var,
    as_extent,
    uses,
)
from ad_compiler.ir.types import BOOL, FLAG, INDEX, INT64, Type
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Term, is_view, zeros
from ad_compiler.transforms.analysis.stacks import row_of
from ad_compiler.transforms.tuning import CACHE_BITS, CACHE_BITS_IN_A_LOOP

_BITS = 31  # of a hash, so that no product overflows
_LOW = (1 << _BITS) - 1


def _multipliers(count: int) -> list[int]:
    """Those of Fibonacci hashing in this many dimensions, which keeps neighbouring keys apart."""
    ratio = 2.0
    for _ in range(_BITS):
        ratio = (1 + ratio) ** (1 / (count + 1))
    return [int(_LOW / ratio ** (k + 1)) for k in range(count)]


def _calls_on_a_path(block: Block) -> int:
    """A loop counts as two iterations."""
    total = 0
    for node in block.nodes:
        inner = max(map(_calls_on_a_path, node.regions), default=0)
        total += (node.op is RECUR) + inner * (2 if node.op is LOOP else 1)
    return total


def _is_step(value: Any, counters: set[Var]) -> bool:
    """Whether it is a sum of counters and constants: no half of a range, and no child in a tree."""
    if isinstance(value, sizes.Size):
        is_linear = all(abs(c) == len(atoms) == 1 for atoms, c in value.terms if atoms)
        atoms = [atom for monomial, _ in value.terms for atom in monomial]
        return is_linear and all(_is_step(atom, counters) for atom in atoms)
    if isinstance(value, Const) or value in counters:
        return True
    node = getattr(value, "node", None)
    is_sum = node is not None and node.op in (ew.add, ew.subtract)
    return is_sum and all(_is_step(x, counters) for x in node.operands)  # type: ignore[union-attr]


def _overlaps(recursion: Node) -> bool:
    (body,), inner = recursion.regions, list(recursion.regions[0].walk())
    indices = (node.regions[0].params[0] for node in inner if node.op is LOOP)
    counters = {*body.params, *indices}
    return (
        all(param.type in (INDEX, FLAG) for param in body.params)
        and all(result.type.is_scalar for result in recursion.results)
        and all(node.op in (IF, LOOP) for node in inner if node.regions)
        and not any(Effect.ORDERED in effects_of(node) for node in inner)
        and not open_recursions(Block(nodes=[recursion]))
        and _calls_on_a_path(body) > 1
        and all(_is_step(x, counters) for node in inner if node.op is RECUR for x in node.operands)
    )


def _changed_flags(recursion: Node, aliases: Aliases) -> list[Var] | None:
    """What it changes outside itself, if that is at most one short mask, as of items in use."""
    changes = aliases.stores(recursion)
    outer = [x for x in uses(recursion) if is_memory(x) and changes & aliases.reachable([x])]
    if len(outer) > 1:
        return None
    for mask in outer:
        length = sizes.static_size(mask.type.shape)
        is_mask = mask.type == Type(BOOL, (length,)).as_reference()  # type: ignore[arg-type]
        if not (is_mask and 0 < (length or 0) <= _BITS) or is_view(mask):
            return None
    return outer


class _Cache:
    """Direct-mapped, with an array for each key and for each result."""

    def __init__(self, builder: Builder, recursion: Node, masks: Sequence[Var], bits: int) -> None:
        def column(dtype: Any) -> Var:
            return memory.empty.emit(builder, type=Type(dtype, (1 << bits,)))

        self.masks, self.bits, count = masks, bits, len(recursion.operands) + len(masks)
        self.is_filled = memory.new.emit(builder, zeros(builder, Type(BOOL, (1 << bits,))))
        self.keys = [column(INT64) for _ in range(count)]
        self.results = [column(result.type.dtype) for result in recursion.results]

    def _states(self, builder: Builder) -> list[Term]:
        """Each mask as the bits of an integer."""
        states = []
        for mask in self.masks:
            places = Term(builder, memory.arange.emit(builder, length=mask.type.shape[0]))
            states.append(ew.left_shift(memory.read(Term(builder, mask)).astype(INT64), places))
        return [bits.sum([0]) for bits in states]

    def around(self, call: Node) -> list[Node]:
        """The nodes that stand for a call."""
        builder = Builder()
        builder.origin, before = call.origin, self._states(builder)
        keys = [*(Term(builder, x).astype(INT64) for x in call.operands), *before]
        mixed = Term(builder, Const(0, INT64))
        for key, multiplier in zip(keys, _multipliers(len(keys)), strict=True):
            mixed = (mixed + (key & _LOW) * multiplier) & _LOW
        slot = ew.right_shift(mixed, _BITS - self.bits)

        def cell(column: Var) -> Term:
            position = as_extent(slot.operand)
            return Term(builder, row_of(builder, column, position, ()))

        with builder.inside(Block()) as filled:
            equal = (memory.read(cell(x)).equals(k) for x, k in zip(self.keys, keys, strict=True))
            filled.results = [_all(builder, list(equal))]
        is_hit, empty = Var(FLAG), Block(results=[Const(False, BOOL)])
        builder.add(IF, [memory.read(cell(self.is_filled)).operand], {}, [is_hit], [filled, empty])
        with builder.inside(Block()) as hit:
            hit.results = [memory.read(cell(column)).operand for column in self.results]
        with builder.inside(Block()) as miss:
            miss.results = [
                *builder.add(RECUR, call.operands, call.attrs, twins(call.results, {})).results
            ]
            values = [*keys, *(Term(builder, x) for x in miss.results)]
            for column, value in zip((*self.keys, *self.results), values, strict=True):
                memory.write(cell(column), value)
            # Only a call that leaves the masks as they were can be skipped.
            kept = [a.equals(b) for a, b in zip(before, self._states(builder), strict=True)]
            memory.write(cell(self.is_filled), Term(builder, _all(builder, kept)))
        builder.add(IF, [is_hit], {}, call.results, [hit, miss])
        return builder.block.nodes


def _all(builder: Builder, flags: Sequence[Term]) -> Operand:
    result = Term(builder, Const(True, BOOL))
    for flag in flags:
        result = result & flag
    return result.operand


def memoise(body: Block) -> Block:
    """In place."""
    found = [(b, x) for b in body.blocks() for x in b.nodes if x.op is RECURSIVE and _overlaps(x)]
    if not found:
        return body
    aliases, loops = Aliases(body), (x for x in body.walk() if x.op in (LOOP, RECURSIVE))
    repeated = {node for loop in loops for node in loop.regions[0].walk()}
    for block, recursion in found:
        if (masks := _changed_flags(recursion, aliases)) is None or not (
            recursion.operands or masks
        ):
            continue
        builder = Builder()
        bits = CACHE_BITS_IN_A_LOOP if recursion in repeated else CACHE_BITS
        builder.origin, cache = recursion.origin, _Cache(builder, recursion, masks, bits)
        for inner in recursion.regions[0].blocks():
            for call in [node for node in inner.nodes if node.op is RECUR]:
                inner.replace(call, cache.around(call))
        block.replace(recursion, [*builder.block.nodes, recursion])
    return body
