"""How the values that an adjoint keeps get from the primal block to the adjoint block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ad_compiler.ir import switches
from ad_compiler.ir.builder import Builder, Rewriter, substitute, twins
from ad_compiler.ir.nodes import (
    Block,
    Const,
    Node,
    Operand,
    Var,
    defined,
    free_variables,
    label,
    mentioned,
)
from ad_compiler.ir.types import INT64
from ad_compiler.primitives import elementwise, memory
from ad_compiler.primitives.core import zeros
from ad_compiler.transforms.autodiff.residuals import Plan, plan
from ad_compiler.transforms.autodiff.snapshots import plan_with_snapshots
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.tuning import KEEP_LARGE

# Gives a kept value inside the adjoint, emitting with the rewriter that is closing it.
Fetch = Callable[[Var, Rewriter], Operand]


# Each is nearly free beside the other, of the same operand.
_COMPANIONS = {elementwise.sin: elementwise.cos, elementwise.cos: elementwise.sin}


def _share_work(primal: Block, adjoint: Block) -> None:
    """Move to the primal what it can give cheaply, so that keeping that becomes an option."""
    computed: dict[Any, Node] = {
        (n.op, n.operands[0]): n for n in primal.nodes if n.op in _COMPANIONS
    }
    if not computed:
        return
    rewriter = Rewriter()
    for node in adjoint.nodes:
        key = (node.op, *node.operands[:1])
        companion = computed.get((_COMPANIONS.get(node.op), *node.operands[:1]))
        if companion and node.result.type.is_tiny:
            if key not in computed:
                computed[key] = Node(
                    node.op, node.operands, {}, [Var(node.result.type)], [], node.origin
                )
                primal.nodes.insert(primal.nodes.index(companion) + 1, computed[key])
            rewriter.mapping[node.result] = computed[key].result
        else:
            rewriter.builder.origin = node.origin
            rewriter.copy(node)
    adjoint.nodes, adjoint.results = (
        rewriter.builder.block.nodes,
        rewriter.operands(adjoint.results),
    )


def needs_of_region(
    primal: Block, adjoint: Block, stable_reads: Mapping[Node, Node], given: Collection[Var] = ()
) -> Plan:
    """For a block that may run many times, and so keeps as little as pays."""
    _share_work(primal, adjoint)
    needed = list(free_variables(remove_dead_code(adjoint)))
    make_plan = functools.partial(plan, primal, needed, given, KEEP_LARGE)
    return (
        plan_with_snapshots(primal, make_plan, stable_reads)
        if switches.optimizes()
        else make_plan()
    )


def needs_of(
    primal: Block, adjoint: Block, given: Collection[Var] = (), keep_large: float = 0
) -> Plan:
    """For a function's own block. Its adjoint begins with what was kept, extents included."""
    extents = set(mentioned([var.type.shape for var in defined(primal)]))
    needed = list(free_variables(remove_dead_code(adjoint)))
    return plan(primal, needed, given, keep_large, extents)


def close_adjoint(
    adjoint: Block,
    needs: Plan,
    fetch: Fetch | None,
    same: dict[Var, Var] | None = None,
    known: dict[Var, Operand] | None = None,
) -> Block:
    """A copy of `adjoint` that mentions nothing of its primal block.

    `same` maps primal variables to the parameters of the adjoint that equal them.
    """
    rewriter = Rewriter()
    block, builder = rewriter.builder.block, rewriter.builder
    block.params = twins(adjoint.params, rewriter.mapping)
    rewriter.mapping |= {var: rewriter.mapping[param] for var, param in (same or {}).items()}
    rewriter.mapping |= known or {}
    for step in needs.steps:
        if isinstance(step, Node):
            builder.origin = step.origin
            rewriter.copy(step)
        else:
            assert fetch is not None
            builder.origin = None
            rewriter.mapping[step] = fetch(step, rewriter)
    for param in block.params:  # their extents may be the primal's
        param.type = substitute(param.type, rewriter.mapping)
    block.results = rewriter.splice(adjoint)
    return block


class Tape:
    """A sequence to which `block` appends one record of `kept` each time it runs."""

    def __init__(
        self, sequence: Var, kept: Sequence[Var], block: Block, is_last: bool = False
    ) -> None:
        self.sequence, self.kept = sequence, list(kept)
        self.layout = memory.layout_of([var.type for var in kept])
        # As early as it can be, so that a variable is free for its next value.
        makers = {var.node for var in (sequence, *kept)}
        ready = max((k + 1 for k, node in enumerate(block.nodes) if node in makers), default=0)
        ready = len(block.nodes) if is_last else ready
        block.nodes.insert(ready, Node(memory.append, [sequence, *kept], {"layout": self.layout}))

    def reader(self, position: Callable[[Rewriter], Operand]) -> Fetch:
        def fetch(var: Var, rewriter: Rewriter) -> Operand:
            operands = rewriter.operand(self.sequence), position(rewriter)
            attrs = {"field": self.kept.index(var), "layout": self.layout}
            attrs["type"] = substitute(var.type, rewriter.mapping)
            value = memory.get.emit(rewriter.builder, *operands, **attrs)
            value.name, value.ancestor = label(var), var.ancestor
            return value

        return fetch


class Stacks:
    """The tapes of one recursion. All its activations push records, which the adjoint pops.

    A block pushes as it ends, after the calls that it made, so its adjoint begins with that record.
    """

    def __init__(self, primal: Builder, adjoint: Builder) -> None:
        """Each is just before its recursion."""
        self.primal, self.adjoint = primal, adjoint

    def tape(self, kept: Sequence[Var], block: Block, name: str) -> Fetch:
        sequence = memory.sequence.emit(self.primal, Const(0, INT64))
        top = memory.new.emit(self.adjoint, memory.length.emit(self.adjoint, sequence))
        sequence.name, top.name = name, f"{name}_top"

        @functools.cache
        def pop(rewriter: Rewriter) -> Operand:
            memory.accumulate.emit(rewriter.builder, top, Const(-1, INT64))
            return memory.read.emit(rewriter.builder, top)

        return Tape(sequence, kept, block, is_last=True).reader(pop)


def return_kept(branch: Node, region: Block, kept: Sequence[Var]) -> Fetch:
    """Make one arm of a branch give small values as extra results. The other arm gives zeros."""
    known: dict[Any, Var] = dict(zip(region.results, branch.results, strict=True))
    known = {var: known[var] for var in kept if var in known and known[var].type == var.type}
    others = [var for var in kept if var not in known]
    results = dict(zip(others, twins(others, {}), strict=True))
    for var, result in results.items():
        result.node, result.name = branch, label(var)
        branch.results.append(result)
        for arm in branch.regions:
            arm.results.append(var if arm is region else zeros(Builder(arm), var.type))
    return lambda var, _: known.get(var) or results[var]
