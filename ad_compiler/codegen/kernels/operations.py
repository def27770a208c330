"""Lowering each primitive on arrays to lazy elements, loop nests or a library call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ad_compiler.codegen.kernels import arrays, steps
from ad_compiler.codegen.kernels.arrays import Array, Indices, Lazy, Strided
from ad_compiler.codegen.kernels.emitter import Emitter
from ad_compiler.codegen.kernels.nests import Buffer, Compute, Element, Pick, Store
from ad_compiler.codegen.kernels.steps import BatchAxis, Matrix
from ad_compiler.codegen.kernels.tuning import LARGEST_LOOPED_PRODUCT, MOST_PIECES
from ad_compiler.ir import sizes, switches
from ad_compiler.ir.nodes import Const, Node, Operand, as_operand, type_of
from ad_compiler.ir.sizes import Shape
from ad_compiler.ir.types import INT64, DType, is_floating
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import HostRoutine, Routine
from ad_compiler.primitives.vendors import VendorRoutine, half_matmul

RULES: dict[Any, Callable[..., Any]] = {}


def _lowers(*keys: Any) -> Callable[[Any], Any]:
    def register(rule: Any) -> Any:
        RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


def lower_primitive(emitter: Emitter, node: Node) -> None:
    rule = RULES.get(node.op) or RULES[type(node.op)]
    if (array := rule(emitter, node)) is not None:
        emitter.define(node.result, array)


def _uniform(dtype: DType, value: Any) -> Lazy:
    return Lazy(dtype, (), lambda _: Const(value, dtype))


@_lowers(ew.Elementwise, ew.cast)
def _elementwise(emitter: Emitter, node: Node) -> Array:
    op, (dtype, shape, _) = node.op, node.result.type
    operands = [emitter.stretched(emitter.array(x), shape) for x in node.operands]
    if op is ew.stop_gradient:
        return operands[0]
    source = operands[-1].dtype
    return Lazy(
        dtype,
        shape,
        lambda indices: Compute(op, source, dtype, tuple(x.at(indices) for x in operands), node),
        frozenset().union(*(x.reads for x in operands)),
        op.cost + sum(x.cost for x in operands),
    )


@_lowers(views.index)
def _index(emitter: Emitter, node: Node) -> Array:
    source = emitter.array(node.operands[0])
    return arrays.viewed(source, node.result.type.shape, arrays.indexing(node.attrs["items"]))


@_lowers(views.transpose)
def _transpose(emitter: Emitter, node: Node) -> Array:
    source, axes = emitter.array(node.operands[0]), node.attrs["axes"]
    if source.cost and axes[-1] != len(axes) - 1:  # compute along the rows that it is stored in
        source = emitter.copied(source)
    return arrays.viewed(source, node.result.type.shape, arrays.transposing(axes))


@_lowers(views.reshape)
def _reshape(emitter: Emitter, node: Node) -> Array:
    source, shape = emitter.array(node.operands[0]), node.result.type.shape
    if (
        isinstance(source, Strided)
        and node.result.type.is_reference
        and not views.splits_vector(node)
    ):
        return source._replace(shape=shape, strides=arrays.dense_strides(shape))
    return arrays.reshaped(source, shape) or arrays.reshaped(emitter.copied(source), shape)  # type: ignore[return-value]


@_lowers(views.broadcast)
def _broadcast(emitter: Emitter, node: Node) -> Array:
    return emitter.stretched(emitter.array(node.operands[0]), node.result.type.shape)


@_lowers(views.unfold)
def _unfold(emitter: Emitter, node: Node) -> Array:
    source = emitter.in_memory(emitter.array(node.operands[0]))
    index_map = arrays.unfolding(node.attrs["windows"], len(source.shape))
    return arrays.viewed(source, node.result.type.shape, index_map)


@_lowers(views.fold, views.unbroadcast)
def _scatter_sum(emitter: Emitter, node: Node) -> Array:
    source, (dtype, shape, _) = emitter.array(node.operands[0]), node.result.type
    emitter.fill(total := emitter.temporary(dtype, shape), _uniform(dtype, 0))
    if node.op is views.fold:
        index_map = arrays.unfolding(node.attrs["windows"], len(shape))
    else:
        index_map = arrays.stretching(shape, source.shape)
    emitter.loops(
        source.shape, lambda i: Store(total.at(index_map(i)), source.at(i), ew.add, collides=True)
    )
    return total


@_lowers(views.pad)
def _pad(emitter: Emitter, node: Node) -> Array:
    starts = tuple(before for before, _ in node.attrs["widths"])
    return arrays.pieced(node.result.type.shape, [(emitter.array(node.operands[0]), starts)])


def _stays_in_pieces(emitter: Emitter, node: Node, parts: Sequence[Array]) -> bool:
    """Whether a padded or rolled array is best read from its parts, and never stored."""
    var = node.result
    is_padded_again = (user := emitter.sole_user(var)) and user.op is views.concatenate
    return (
        node.op is views.concatenate
        and switches.optimizes()
        and (var not in emitter.needs_memory or bool(is_padded_again))
        and not var.type.is_tiny
        and len(parts) <= MOST_PIECES
        and sum(part.cost for part in parts) <= 1
    )


@_lowers(views.concatenate, views.stack)
def _join(emitter: Emitter, node: Node) -> Array:
    parts, (dtype, shape, _) = [emitter.array(x) for x in node.operands], node.result.type
    places: Any = views.part_items(shape, [part.shape for part in parts], node.attrs["axis"])
    if _stays_in_pieces(emitter, node, parts):
        starts = (tuple(span.start for span in items) for items in places)
        return arrays.pieced(shape, list(zip(parts, starts, strict=True)))
    joined = emitter.temporary(dtype, shape)
    for part, items in zip(parts, places, strict=True):
        emitter.fill(arrays.viewed(joined, part.shape, arrays.indexing(items)), part)  # type: ignore[arg-type]
    return joined


@_lowers(memory.constant)
def _constant(emitter: Emitter, node: Node) -> Array:
    buffer = Buffer(*node.result.type[:2], is_temporary=False)
    emitter.add(steps.Constant(buffer, node.attrs["literal"]))
    return Strided.of(buffer)


@_lowers(memory.arange)
def _arange(emitter: Emitter, node: Node) -> Array:
    return Lazy(INT64, node.result.type.shape, lambda indices: as_operand(indices[0]))


@_lowers(memory.nonzero)
def _nonzero(emitter: Emitter, node: Node) -> Array:
    mask = emitter.dense(emitter.array(node.operands[0]))
    found = emitter.temporary(INT64, node.result.type.shape)
    emitter.add(steps.Nonzero(mask.address, mask.shape[0], found.address, changes=found.reads))
    return found


@_lowers(Routine, HostRoutine)
def _routine(emitter: Emitter, node: Node) -> Array:
    op: Any = node.op
    operands = [emitter.dense(emitter.array(x)).address for x in node.operands]
    result = emitter.temporary(*node.result.type[:2])
    types = list(map(type_of, node.operands))
    extents = op.extents(*types, **node.attrs)
    # The caller sees its arrays after a failure, so no store to them may pass one.
    visible = emitter.aliases.reachable(emitter.aliases.outer) if op.effects else ()
    changes = result.reads.union(visible)
    fields = op, operands, [result.address], extents, [*types, node.result.type], node.attrs
    emitter.add(steps.RoutineCall(*fields, changes=changes))
    return result


@_lowers(VendorRoutine)
def _vendor_routine(emitter: Emitter, node: Node) -> Array:
    op, attrs = node.op, {key: x for key, x in node.attrs.items() if key != "part"}
    if (call := op.call_of(node)) not in emitter.shared_calls:
        operands = [emitter.dense(emitter.array(x)).address for x in node.operands]
        types = list(map(type_of, node.operands))
        kinds = op.results(*types, **attrs)
        emitter.shared_calls[call] = results = [emitter.temporary(*kind[:2]) for kind in kinds]
        attrs.pop("shape", None)  # the result has it
        fields = op, operands, [x.address for x in results], (), [*types, *kinds], attrs
        emitter.add(steps.RoutineCall(*fields, changes=frozenset(x.buffer for x in results)))
    return emitter.shared_calls[call][node.attrs.get("part", 0)]


@_lowers(half_matmul)
def _half_matmul(emitter: Emitter, node: Node) -> Array:
    _gemm(emitter, node, result := emitter.temporary(*node.result.type[:2]), accumulate=False)
    return result


@_lowers(reductions.Reduction)
def _reduction(emitter: Emitter, node: Node) -> Array:
    op: Any = node.op
    source, axes = emitter.array(node.operands[0]), node.attrs["axes"]
    total = emitter.temporary(*node.result.type[:2])

    def target(indices: Indices) -> Element:
        kept = [
            0 if k in axes else index
            for k, index in enumerate(indices)
            if node.attrs["keepdims"] or k not in axes
        ]
        return total.at(kept)

    identity = Const(op.identity(total.dtype), total.dtype)
    emitter.reduce(source.shape, axes, target, source.at, op.combine, identity)
    return total


def _is_looped(node: Node) -> bool:
    a, b = map(type_of, node.operands)
    work = sizes.static_size(node.result.type.shape + a.shape[-1:])
    is_small = work is not None and work <= LARGEST_LOOPED_PRODUCT
    return is_small or not is_floating(a.dtype) or min(a.rank, b.rank) == 1


@_lowers(reductions.matmul)
def _matmul(emitter: Emitter, node: Node) -> Array | None:
    if _is_looped(node):
        return _looped_product(emitter, node)
    user = emitter.sole_user(node.result)
    following = emitter.block.nodes[emitter.position + 1 : emitter.position + 2]
    is_added = user and user.op is memory.accumulate and len(user.operands) == 2
    if user and is_added and [user] == following and "masked" not in node.attrs:
        target = emitter.lookup(user.operands[0])
        is_apart = all(target.reads.isdisjoint(emitter.array(x).reads) for x in node.operands)
        if target.shape == node.result.type.shape and is_apart:
            emitter.before_changing(target.reads)
            _gemm(emitter, node, target, accumulate=True)
            emitter.values[node.result] = None  # tells the accumulation that it is done
            return None
    _gemm(emitter, node, result := emitter.temporary(*node.result.type[:2]), accumulate=False)
    return result


def _gemm(emitter: Emitter, node: Node, c: Strided, accumulate: bool) -> None:
    a, b = (emitter.in_memory(emitter.array(x)) for x in node.operands)
    batch: list[BatchAxis] = []
    for k, length in enumerate(c.shape[:-2]):
        strides = a.strides[k], b.strides[k], c.strides[k]
        if length != 1:
            batch.append(BatchAxis(length, *strides))
    while len(batch) > 1 and batch[-2][1:] == tuple(x * batch[-1].length for x in batch[-1][1:]):
        batch[-2:] = [batch[-1]._replace(length=batch[-2].length * batch[-1].length)]
    matrices = [Matrix(x.address, *x.strides[-2:]) for x in (a, b, c)]
    extents = (*c.shape[-2:], a.shape[-1])
    emitter.add(steps.Gemm(batch, extents, matrices, accumulate, changes=c.reads))
    if node.attrs.get("masked") == 1:  # the same, for the transposes in the other order
        batch = [BatchAxis(n, b_step, a_step, c_step) for n, a_step, b_step, c_step in batch]
        matrices = [Matrix(x.address, *x.strides[:-3:-1]) for x in (b, a, c)]
        extents = (extents[1], extents[0], extents[2])
    if "masked" in node.attrs:
        emitter.add(steps.MaskGemm(batch, extents, matrices, changes=c.reads))


def _looped_product(emitter: Emitter, node: Node) -> Array:
    a, b = (emitter.array(x) for x in node.operands)
    result, dtype = emitter.temporary(*node.result.type[:2]), a.dtype
    has_columns, has_rows = len(b.shape) > 1, len(a.shape) > 1
    a = emitter.copied(a) if a.cost and has_columns else a
    b = emitter.copied(b) if b.cost and has_rows else b
    batch = max(len(a.shape) - 2, 0)

    def product(indices: Indices) -> Compute:
        *kept, inner = indices
        left = a.at([*kept[: len(a.shape) - 1], inner])
        right = b.at([*kept[:batch], inner, *kept[-1:] * has_columns])
        if "masked" not in node.attrs:
            return Compute(ew.multiply, dtype, dtype, (left, right))
        return Compute(ew.times, dtype, dtype, (left, right)[:: 1 - 2 * node.attrs["masked"]])

    shape = (*result.shape, a.shape[-1])
    emitter.reduce(
        shape, [len(shape) - 1], lambda i: result.at(i[:-1]), product, ew.add, Const(0, dtype)
    )
    return result


def _picking(
    emitter: Emitter, base: Strided, operands: Sequence[Operand]
) -> tuple[Shape, Any, list[Array]]:
    """The shape of `base[*operands]`, the element at each of its indices, and the index arrays."""
    rest = base.shape[len(operands) :]
    keys = [emitter.array(x) for x in operands]
    keys = [emitter.copied(key) if key.cost and rest else key for key in keys]
    rank = len(keys[0].shape)

    def element(indices: Indices) -> Element:
        axes = zip(keys, base.shape, base.strides, strict=False)
        picks = tuple(Pick(key.at(indices[:rank]), extent, stride) for key, extent, stride in axes)
        return base.at([*[0] * len(keys), *indices[rank:]])._replace(picks=picks)

    return keys[0].shape + rest, element, keys


@_lowers(memory.gather, memory.read)
def _load(emitter: Emitter, node: Node) -> Array:
    first, *indices = node.operands
    source = emitter.array(first)
    if not indices:
        return source
    base = emitter.in_memory(source)
    shape, element, keys = _picking(emitter, base, indices)
    reads = base.reads.union(*(key.reads for key in keys))
    return Lazy(base.dtype, shape, element, reads, 2 + sum(key.cost for key in keys))


@_lowers(memory.new, memory.empty)
def _allocate(emitter: Emitter, node: Node) -> Array:
    var = node.result
    array = emitter.temporary(*var.type[:2], memory=emitter.aliases.find(var))
    if not node.operands:  # else a loop that fills it would seem to own it
        emitter.add(steps.Declare(array.buffer))
    for initial in node.operands:
        emitter.fill(array, emitter.array(initial))
    return array


@_lowers(memory.write, memory.accumulate)
def _store(emitter: Emitter, node: Node) -> None:
    first, value, *indices = node.operands
    target, combine = emitter.lookup(first), ew.add if node.op is memory.accumulate else None
    emitter.before_changing(target.reads, own_use=bool(indices))
    if (source := emitter.array(value)) is None:
        return
    if indices:
        shape, element, _ = _picking(emitter, target, indices)
        source = emitter.stretched(source, shape)
        emitter.loops(shape, lambda i: Store(element(i), source.at(i), combine), keep_order=True)
        return
    source = emitter.stretched(source, target.shape)
    emitter.fill(
        target, emitter.copied(source) if emitter.overlaps(target, source) else source, combine
    )
