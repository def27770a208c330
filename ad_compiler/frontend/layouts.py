"""Where the memory of the caller's arrays shows: in returned views and in reshapes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.inputs import Inputs
from ad_compiler.ir.builder import substitute
from ad_compiler.ir.flow import Partition, transfers
from ad_compiler.ir.nodes import Block, Const, Node, Operand, Var, mentioned
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import INT64
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import Role, role_of


def _view_node(operand: Any) -> Node | None:
    node = operand.node if isinstance(operand, Var) else None
    return node if node is not None and role_of(node.op) is Role.VIEW else None


def view_chain(operand: Operand) -> tuple[Operand, list[Node]]:
    """The array whose memory `operand` has, and the views that lead from it to `operand`."""
    chain: list[Node] = []
    while (node := _view_node(operand)) is not None:
        chain.insert(0, node)
        operand = node.operands[0]
    return operand, chain


def replay(chain: list[Node]) -> tuple[Callable[..., Any], list[Var]]:
    """A function that takes the same views of an ndarray, and the integers that it needs."""
    integers = list(dict.fromkeys(mentioned([list(node.attrs.values()) for node in chain])))
    steps = [(node.op.evaluate, node.attrs) for node in chain]
    return functools.partial(_take_views, steps, integers), integers


def _take_views(steps: Any, integers: list[Var], array: Any, *values: int) -> Any:
    known = {var: Const(value, INT64) for var, value in zip(integers, values, strict=True)}
    for evaluate, attrs in steps:
        array = evaluate(array, **{name: substitute(item, known) for name, item in attrs.items()})
    return array


def guard_reshapes(body: Block, inputs: Inputs) -> None:
    """The program sees contiguous arguments, but NumPy's reshape copies one that is not."""
    nodes = list(body.walk())
    reshapes = [time for time, node in enumerate(nodes) if node.op is views.reshape]
    writes = [
        time for time, node in enumerate(nodes) if node.op in (memory.write, memory.accumulate)
    ]
    if not (reshapes and writes):
        return
    memories = _shared_memories(body, nodes)
    arrays = {
        var: entry
        for var, entry in inputs.parameters.items()
        if entry.is_array and not entry.stable
    }
    for time in reshapes:
        own = memories.find(nodes[time].result)
        given = [var for var in arrays if memories.find(var) is own]
        changes = [k for k in writes if given and memories.find(nodes[k].operands[0]) is own]
        if not changes or not _could_tell(body, nodes, time, changes):
            continue
        for var in given:
            entry = arrays[var]
            if not getattr(entry.example, "_data", entry.example).flags.c_contiguous:
                raise CompileError(
                    f"`{var.name}` is reshaped and written to, but is not contiguous in memory",
                    "Pass np.ascontiguousarray of it.",
                    nodes[time].origin,
                )
            inputs.require(f"{entry.text}.flags.c_contiguous")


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


def _could_tell(body: Block, nodes: list[Node], time: int, changes: list[int]) -> bool:
    """Whether a reshape is written through, or may be read after a write to what it came from."""
    reshape = nodes[time]

    def is_derived(operand: Any) -> bool:
        return reshape in view_chain(operand)[1]

    if any(is_derived(source) for source, *_ in transfers(body)):
        return True
    blocks = (body, *(region for node in nodes for region in node.regions))
    beside = set(next(block.nodes for block in blocks if reshape in block.nodes))
    first_change = min((k for k in changes if k > time), default=len(nodes))
    for k, node in enumerate(nodes[time + 1 :], time + 1):
        if not any(map(is_derived, node.operands)):
            continue
        if node.op is memory.append or (k in changes and is_derived(node.operands[0])):
            return True
        if first_change < (k if node in beside else len(nodes)):
            return True
    return False
