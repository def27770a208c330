"""Replaces composites by the vendor's routines, before they are inlined and differentiated.

Those have derivative rules of their own, so an operation and its adjoint reach the back end whole.
Programs write attention out, so it is found around a call of `softmax`.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    IF,
    JVP,
    PULLBACK,
    VJP,
    Block,
    Const,
    Node,
    Operand,
    type_of,
)
from ad_compiler.ir.sizes import Shape, static_size
from ad_compiler.ir.types import HALVES, is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import reductions, views
from ad_compiler.primitives.attention import attention
from ad_compiler.primitives.convolutions import CONVOLUTIONS
from ad_compiler.primitives.core import Term
from ad_compiler.transforms.cleanup.algebra import made_by, unstretched
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.gpu.products import widened_half
from ad_compiler.transforms.tuning import FEWEST_REMADE_SCORES, HIGHEST_FILL, typical_size


def _composite(node: Node | None) -> str:
    is_one = node is not None and node.op is CALL and node.attrs["function"].is_composite
    return node.attrs["function"].name if node and is_one else ""


def _is_fixed(extents: Shape) -> bool:
    """cuDNN plans for each shape, which a length that changes in every call cannot wait for."""
    return static_size(extents) is not None


def _convolution(builder: Builder, node: Node) -> Term | None:
    (x, w), shape = (Term(builder, x) for x in node.operands[-2:]), node.result.type.shape
    slides, margins, groups = node.attrs["function"].options
    if x.dtype != w.dtype or not is_floating(x.dtype) or x.rank not in (3, 4, 5):
        return None
    if not _is_fixed(x.shape[1:] + w.shape[1:]):
        return None
    is_transposed = _composite(node) != "convolution"
    for slide, (before, after) in zip(slides, margins, strict=True):
        # A transposed one may end in zeros, as if no whole window fitted there.
        if before < 0 or after < (1 - slide.stride if is_transposed else 0):
            return None
    slides = [(int(slide.stride), int(slide.dilation)) for slide in slides]
    margins = [(int(before), max(int(after), 0)) for before, after in margins]
    if x.rank == 3:  # cuDNN has no such convolution
        x, w, shape = x.reshape((*x.shape, 1)), w.reshape((*w.shape, 1)), (*shape, 1)
        slides, margins = [*slides, (1, 1)], [*margins, (0, 0)]
    op, operands = (CONVOLUTIONS[0], (w, x)) if is_transposed else (CONVOLUTIONS[2], (x, w))
    geometry = {"slides": tuple(slides), "margins": tuple(margins), "groups": int(groups)}
    return op(*operands, shape=shape, **geometry)


@dataclass
class _Scores:
    """A product that is scaled, then added to, and then filled."""

    product: Node
    scales: list[tuple[Any, Operand]] = field(default_factory=list)
    addends: list[Operand] = field(default_factory=list)
    masks: list[tuple[Operand, bool]] = field(default_factory=list)  # and the value that hides
    fill: float | None = None


def _scores(x: Operand, uses: Counter[Operand]) -> _Scores | None:
    node = getattr(x, "node", None)
    if node is None or uses[x] != 1 or not is_floating(type_of(x).dtype):
        return None
    if node.op is reductions.matmul:
        return _Scores(node)
    if node.op not in (ew.cast, ew.multiply, ew.divide, ew.add, ew.where):
        return None
    for position, operand in enumerate(node.operands):
        found = _scores(operand, uses) if type_of(operand).shape == type_of(x).shape else None
        if found:
            return found if node.op is ew.cast or _absorbs(found, node, position) else None
    return None


def _absorbs(scores: _Scores, node: Node, position: int) -> bool:
    other = unstretched(node.operands[(3 if node.op is ew.where else 1) - position])
    if node.op is ew.where:
        fill = other.value if isinstance(other, Const) else math.inf
        is_alike = scores.fill in (None, fill) and (fill == -math.inf or not scores.addends)
        scores.masks.append((unstretched(node.operands[0]), position == 2))
        scores.fill = fill
        return is_alike and fill <= HIGHEST_FILL
    if node.op is ew.add:
        scores.addends.append(other)
        return not scores.masks
    scores.scales.append((node.op, other))
    is_factor = type_of(other).is_scalar and (node.op is ew.multiply or position == 0)
    return is_factor and not (scores.addends or scores.masks)


def _with_four_axes(x: Term) -> Term:
    return x.reshape((1,) * (4 - x.rank) + x.shape)


def _bias(scores: _Scores, like: Term) -> list[Term]:
    if not (scores.addends or scores.masks):
        return []
    addends = [Term(like.builder, x) for x in scores.addends] or [like.constant(0)]
    dtype = max((x.dtype for x in addends), key=lambda dtype: dtype.itemsize)
    bias = sum((x.astype(dtype) for x in addends[1:]), addends[0].astype(dtype))
    for mask, hides in scores.masks:
        hidden = Term(like.builder, mask) if hides else ew.logical_not(Term(like.builder, mask))
        bias = ew.where(hidden, -math.inf, bias)
    bias, shape = _with_four_axes(bias), scores.product.result.type.shape
    pairs = zip(bias.shape[:3], (1, 1, *shape)[-4:-1], strict=True)
    return [bias.broadcast_to((*(1 if own == 1 else full for own, full in pairs), shape[-1]))]


def _attention(
    builder: Builder, node: Node, uses: Counter[Operand], roundings: dict[Any, Any], is_fused: bool
) -> Term | None:
    """`roundings` has the dtype of each value whose only use is a cast."""
    weights, dtypes = node.operands[0], set()
    while uses[weights] == 1 and (cast := made_by(weights, ew.cast)):
        dtypes.add(type_of(weights := cast.operands[0]).dtype)
    softmax, shape = getattr(weights, "node", None), type_of(weights).shape
    if not softmax or _composite(softmax) != "softmax" or uses[weights] != 1:
        return None
    last = len(shape) - 1
    if softmax.attrs["function"].options[0] not in (-1, last, (-1,), (last,)) or last > 3:
        return None
    if not (scores := _scores(softmax.operands[-1], uses)):
        return None
    operands = [*scores.product.operands, node.operands[1]]
    if len({(type_of(x).dtype, type_of(x).rank) for x in operands}) > 1 or last < 1:
        return None
    if not all(_is_fixed(type_of(x).shape[-2:]) for x in operands):
        return None
    # In 16 bits only if the program itself has all that in them, the weights and the result too.
    halves = [widened_half(builder, x) for x in operands]
    half = roundings.get(node.result)
    is_half = half in dtypes & HALVES and all(x and x.dtype == half for x in halves)
    if typical_size(shape[-2:]) < FEWEST_REMADE_SCORES and not (is_half and is_fused):
        return None
    q, keys, v = halves if is_half else [Term(builder, x) for x in operands]
    scale = 1.0
    for op, factor in scores.scales:
        if isinstance(factor, Const) and 1e-6 < factor.value < 1e6:
            scale *= factor.value if op is ew.multiply else 1 / factor.value
        else:
            wide = type_of(factor).dtype
            q = op(q.astype(wide), Term(builder, factor)).astype(q.dtype)
    arrays = map(_with_four_axes, (q, reductions.swap_last(keys), v))
    result = attention(*arrays, *_bias(scores, q), part=0, scale=scale, fill=scores.fill)
    return result.astype(node.result.type.dtype)


def _blocks(block: Block) -> Iterator[Block]:
    """Not those of loops, which other passes merge or give to one kernel."""
    yield block
    for node in block.nodes:
        for region in node.regions if node.op in (VJP, IF, CHECKPOINT) else ():
            yield from _blocks(region)


def _is_first_order(body: Block) -> bool:
    inside = (x for node in body.walk() if node.op is VJP for x in node.regions[0].walk())
    return not any(x.op in (VJP, PULLBACK) for x in inside) and not any(
        node.op is JVP for node in body.walk()
    )


def select_routines(body: Block, offers: Collection[str]) -> Block:
    """In place. `offers` names what the device's libraries can do."""
    if not _is_first_order(body):
        return body
    uses = body.use_counts()
    casts = (node for node in body.walk() if node.op is ew.cast and uses[node.operands[0]] == 1)
    roundings = {node.operands[0]: node.result.type.dtype for node in casts}
    rules: dict[Any, Callable[[Builder, Node], Term | None]] = {
        reductions.matmul: functools.partial(
            _attention, uses=uses, roundings=roundings, is_fused="attention" in offers
        )
    }
    if "convolution" in offers:
        rules |= dict.fromkeys(("convolution", "transposed_convolution"), _convolution)
    for block in list(_blocks(body)):
        for node in [x for x in block.nodes if (_composite(x) or x.op) in rules]:
            builder = Builder()
            builder.origin = node.origin
            if found := rules[_composite(node) or node.op](builder, node):
                attrs = {"shape": node.result.type.shape}
                builder.add(views.reshape, [found.operand], attrs, node.results)
                block.replace(node, builder.block.nodes)
    return remove_dead_code(body)
