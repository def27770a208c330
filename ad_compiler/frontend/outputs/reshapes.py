"""NumPy's `reshape` and `ravel` copy or share memory by the array's layout, which a write can show.

Where the layout is known, such a reshape becomes a copy or a plain view here. Any other reshape of
a view with gaps is left for transforms/memory/references.py to refuse.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ad_compiler.frontend.guards.inputs import Inputs
from ad_compiler.frontend.state.layouts import dense_strides, view_chain, view_strides
from ad_compiler.ir.flow import Partition, transfers
from ad_compiler.ir.nodes import CALL, Block, Node, Var, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.sizes import Extent, Shape
from ad_compiler.primitives import elementwise, memory, reductions, views
from ad_compiler.primitives.core import Role, is_view, role_of

# NumPy orders the axes of their results in memory as those of their operands are.
_FOLLOW_OPERANDS = (memory.copy, elementwise.cast, views.index, views.reshape, views.broadcast)
_MADE_IN_C_ORDER = (memory.constant, memory.arange, reductions.matmul, CALL)


class _Undecided(Exception):
    """The layout depends on the data."""


def settle_reshapes(body: Block, inputs: Inputs) -> None:
    nodes = list(body.walk())
    reshapes = [time for time, node in enumerate(nodes) if node.op is views.reshape]
    writes = [
        time for time, node in enumerate(nodes) if node.op in (memory.write, memory.accumulate)
    ]
    if not (reshapes and writes):
        return
    memories, changes = _shared_memories(body, nodes), defaultdict(list)
    for time in writes:
        changes[memories.find(nodes[time].operands[0])].append(time)
    uses = _Uses(body, nodes)
    for time in reshapes:
        node = nodes[time]
        own = memories.find(node.result)
        if own not in changes or not uses.could_tell(time, changes[own]):
            continue
        if not _settle(body, node, inputs):
            for var in inputs.parameters:
                if memories.find(var) is own and not _require_contiguous(var, inputs):
                    raise CompileError(
                        f"`{var.name}` is reshaped and written to, but is not contiguous in memory",
                        "Pass np.ascontiguousarray of it.",
                        node.origin,
                    )
            if not views.splits_vector(node):
                _require_ordered_axes(body, node, inputs)


def _models(body: Block, root: Any) -> Iterator[Var]:
    """The arrays whose order of axes in memory NumPy may pass on to `root`, itself included."""
    sources = defaultdict(list)
    for source, target, *_ in transfers(body):
        sources[target].append(source)
    listed = [x for node in body.walk() if node.op is memory.append for x in node.operands[1:]]
    pending, seen = [root], set()
    while pending:
        if (var := pending.pop()) in seen or type_of(var).rank < 2:
            continue
        seen.add(var)
        yield var
        op, operands = (var.node.op, var.node.operands) if var.node else (None, [])
        if var in sources:
            pending += sources[var]
        elif op is memory.get:
            pending += listed
        elif op not in _MADE_IN_C_ORDER:
            pending += operands[op is memory.copy :]


def _has_ordered_axes(array: Any) -> bool:
    if array.flags.c_contiguous:
        return True
    strides = [abs(s) for s, n in zip(array.strides, array.shape, strict=True) if s and n > 1]
    return strides == sorted(strides, reverse=True)


def _require_ordered_axes(body: Block, reshape: Node, inputs: Inputs) -> None:
    """`a.T * 2` is in Fortran order, so its reshape is a copy, which compiled code would miss."""
    for var in _models(body, view_chain(reshape.operands[0])[0]):
        is_ordered = not (var.node and var.node.op is views.transpose) or views.keeps_density(
            var.node
        )
        if (entry := inputs.parameters.get(var)) and not entry.stable:
            is_ordered = _has_ordered_axes(getattr(entry.example, "_data", entry.example))
            inputs.require(f"{inputs.constant(_has_ordered_axes)}({entry.text}) == {is_ordered}")
        if not is_ordered:
            raise CompileError(
                "this array is reshaped and written to, but is not contiguous in C order: it "
                "takes its layout from a transposed array, so NumPy may or may not have copied it",
                "Call .copy() before reshaping.",
                reshape.origin,
            )


def _require_contiguous(var: Var, inputs: Inputs) -> bool:
    """The program sees a contiguous array in any case, but NumPy sees the caller's."""
    entry = inputs.parameters[var]
    if not entry.is_array or entry.stable:
        return True
    is_contiguous = bool(getattr(entry.example, "_data", entry.example).flags.c_contiguous)
    inputs.require(f"{entry.text}.flags.c_contiguous == {is_contiguous}")
    return is_contiguous


def _settle(body: Block, node: Node, inputs: Inputs) -> bool:
    """Replace a reshape by what NumPy does for it, if that is known and is not the usual."""
    (source,), shape = node.operands, node.attrs["shape"]
    before = type_of(source).shape
    if before != shape and _without_ones(before) == _without_ones(shape):
        node.op, node.attrs = views.index, {"items": _same_elements(before, shape)}
        return True
    root, chain = view_chain(source)
    if all(map(views.keeps_density, chain)) or not _is_in_c_order(body, root, inputs):
        return False
    try:
        if not _is_copied(_strides(root, chain), before, shape, inputs):
            return False
    except _Undecided:
        return False
    node.operands = [copied := Var(type_of(source))]
    beside = _block_of(body, node).nodes
    beside.insert(beside.index(node), Node(memory.copy, [source], {}, [copied], origin=node.origin))
    return True


def _without_ones(shape: Shape) -> list[Extent]:
    return [extent for extent in shape if extent != 1]


def _same_elements(before: Shape, after: Shape) -> views.Items:
    """The index that drops and adds axes of one element."""
    items: list[views.At | views.Span | None] = []
    wanted = list(after)
    for extent in before:
        while extent != 1 and wanted.pop(0) == 1:
            items.append(None)
        items.append(views.At(0) if extent == 1 else views.Span(0, extent))
    return (*items, *[None] * len(wanted))


def _is_in_c_order(body: Block, root: Any, inputs: Inputs) -> bool:
    """Whether NumPy too would have `root` without gaps and with its axes in order."""
    sources = defaultdict(list)
    for source, target, *_ in transfers(body):
        sources[target].append(source)
    # With each array, whether it must be free of gaps too, as what `root` may stand for must.
    pending, seen, given = [(root, True)], set(), []
    while pending:
        var, is_same = entry = pending.pop()
        if entry in seen or not isinstance(var, Var) or var.type.rank < 2 - is_same:
            continue
        seen.add(entry)
        node = var.node
        if var in inputs.parameters:
            given.append(var)
        elif var in sources or node is None:
            pending += [(source, is_same) for source in sources[var]]
        elif is_same and is_view(var):
            if not views.keeps_density(node):
                return False
            pending.append((node.operands[0], True))
        elif node.op in _FOLLOW_OPERANDS or isinstance(node.op, elementwise.Elementwise):
            if is_same and node.op is views.broadcast:
                return False
            pending += [(operand, False) for operand in node.operands]
        elif node.op is memory.get or (var.type.rank > 1 and node.op not in _MADE_IN_C_ORDER):
            return False
    return all(_require_contiguous(var, inputs) for var in given)


def _strides(root: Any, chain: Sequence[Node]) -> list[Extent]:
    """In elements."""
    strides = dense_strides(type_of(root).shape)
    for position, node in enumerate(chain):
        if node.op is not views.reshape:
            strides = view_strides(node, strides)[1]
        elif all(map(views.keeps_density, chain[:position])):
            strides = dense_strides(node.result.type.shape)
        else:
            raise _Undecided
    return strides


def _is_copied(strides: Sequence[Extent], before: Shape, after: Shape, inputs: Inputs) -> bool:
    """A reshape copies if it merges two axes with a gap between them, and `ravel` at any gap."""

    def is_equal(a: Extent, b: Extent) -> bool:
        if (answer := inputs.facts.compare("==", a - b)) is None:
            raise _Undecided
        return answer

    axes = [(n, stride) for n, stride in zip(before, strides, strict=True) if not is_equal(n, 1)]
    is_ravel = before == after
    kept_apart = [] if is_ravel else list(itertools.accumulate(after, operator.mul))
    count: Extent = 1
    for (extent, stride), (inner, step) in itertools.pairwise([*axes, *[(1, 1)] * is_ravel]):
        count = count * extent
        if not is_equal(stride, inner * step) and not any(is_equal(count, n) for n in kept_apart):
            return True
    return False


def _block_of(body: Block, node: Node) -> Block:
    return next(block for block in body.blocks() if node in block.nodes)


def _shared_memories(body: Block, nodes: list[Node]) -> Partition:
    memories = Partition()
    for source, target, *_ in transfers(body):
        if target.type.shape:
            memories.union(source, target)
    for node in nodes:
        if role_of(node.op) is Role.VIEW:
            memories.union(node.operands[0], node.result)
        elif node.op in (memory.append, memory.get):
            for var in (*node.operands[1:], *node.results):
                if isinstance(var, Var) and var.type.shape:
                    memories.union(memory.append, var)
    return memories


class _Uses:
    """Where the result of each reshape is used, also through further views."""

    def __init__(self, body: Block, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.block_of = {node: block for block in body.blocks() for node in block.nodes}
        sources = (source for source, *_ in transfers(body))
        self.handed_on = {view for source in sources for view in view_chain(source)[1]}
        self.times: dict[Node, list[int]] = defaultdict(list)
        for time, node in enumerate(nodes):
            for view in {view for x in node.operands for view in view_chain(x)[1]}:
                self.times[view].append(time)

    def could_tell(self, time: int, changes: list[int]) -> bool:
        """Whether a reshape is written through, or may be read after a write to its source."""
        reshape, end = self.nodes[time], len(self.nodes)
        if reshape in self.handed_on:
            return True
        first_change = min((k for k in changes if k > time), default=end)
        for k in self.times[reshape]:
            node = self.nodes[k]
            is_written = k in changes and reshape in view_chain(node.operands[0])[1]
            if node.op is memory.append or is_written:
                return True
            if first_change < (k if self.block_of[node] is self.block_of[reshape] else end):
                return True
        return False
