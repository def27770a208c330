"""The tag that a loop leaves a `Variant` with, found without carrying it.

In `total = 0.0; for ...: if ...: total += x[i]` the tag only ever changes to one constant. Counting
those changes is a sum, which leaves the iterations independent.
"""

from __future__ import annotations

from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import IF, Block, Const, Operand, Var
from ad_compiler.ir.types import FLOAT64, Type
from ad_compiler.primitives import elementwise as ew

# Only sums of floats become accumulators.
NONE, ONE = Const(0, FLOAT64), Const(1, FLOAT64)


def only_constant(result: Operand, param: Var) -> Const | None:
    """The one constant that `result` may be, if otherwise it is `param`."""
    seen: set[Operand] = set()
    pending, found = [result], set()
    while pending:
        if (operand := pending.pop()) in seen or operand is param:
            continue
        seen.add(operand)
        sources = (
            _sources(operand) if isinstance(operand, Var) and operand.serial > param.serial else []
        )
        pending += sources
        found |= set() if sources else {operand}
    constant = found.pop() if len(found) == 1 else None
    return constant if isinstance(constant, Const) else None


def _sources(var: Var) -> list[Operand]:
    if var.node is not None and var.node.op is IF:
        return [region.results[var.node.results.index(var)] for region in var.node.regions]
    return var.node.operands[1:] if var.node is not None and var.node.op is ew.where else []


def count_changes(builder: Builder, body: Block, result: Operand, param: Var) -> None:
    """Make a loop's body also carry how many iterations have given `result` its constant."""
    changes: dict[Operand, Operand] = {param: NONE}

    def changed(operand: Operand) -> Operand:
        if operand in changes or not isinstance(operand, Var):
            return changes.get(operand, ONE)
        node = operand.node
        assert node is not None
        options, new = list(map(changed, _sources(operand))), Var(Type(FLOAT64), "changed")
        if node.op is IF:
            for region, option in zip(node.regions, options, strict=True):
                region.results.append(option)
            node.results.append(new)
            new.node = node
        else:
            nodes = _block_of(node, body).nodes
            with builder.inside(Block()) as block:
                new = ew.where.emit(builder, node.operands[0], *options)
            nodes[nodes.index(node) : nodes.index(node)] = block.nodes
        changes[operand] = new
        return new

    step = changed(result)
    body.params.append(count := Var(Type(FLOAT64), "updates"))
    with builder.inside(body):
        body.results.append(ew.add.emit(builder, count, step))


def _block_of(node: object, body: Block) -> Block:
    blocks = (body, *(region for each in body.walk() for region in each.regions))
    return next(block for block in blocks if node in block.nodes)
