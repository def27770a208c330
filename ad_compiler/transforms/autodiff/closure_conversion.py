"""Makes the region of a derivative into a block with no free variables, ready to differentiate."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ad_compiler.ir.builder import Builder, Rewriter, substitute
from ad_compiler.ir.flow import is_memory, open_recursions
from ad_compiler.ir.nodes import Block, Operand, Var, free_variables, mentioned
from ad_compiler.ir.origin import CompileError, Origin
from ad_compiler.ir.types import Storage
from ad_compiler.primitives.core import Role, is_view, role_of
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.cleanup.inline import Inliner, is_whole_call
from ad_compiler.transforms.cleanup.simplify import simplify


@dataclass
class Closed:
    """`body` applied to `arguments` does what the region did.

    An input that the region writes to is a reference: a parameter, or a view of one.
    """

    body: Block
    arguments: list[Operand]
    inputs: list[Any]
    classes: dict[Var, Hashable]  # of the parameters that are memory
    origin: Origin | None

    def outside(self, var: Var) -> Hashable:
        return self.classes[var]

    def mirrored(
        self,
        var: Any,
        of_root: Callable[[Var], Operand],
        builder: Builder,
        mapping: Mapping[Var, Operand],
    ) -> Operand:
        """The same view as `var` is of its root, of something else."""
        if var.node is None:
            return of_root(var)
        base = self.mirrored(var.node.operands[0], of_root, builder, mapping)
        attrs = {key: substitute(value, mapping) for key, value in var.node.attrs.items()}
        return var.node.op.emit(builder, base, **attrs)


def _classes(
    body: Block,
    arguments: Sequence[Any],
    class_of: Callable[[Any], Hashable],
    distinct: Container[Any],
) -> dict[Var, Hashable]:
    """Arrays that were allocated apart are apart on entry, whatever they are swapped with later."""
    memory = {p: x for p, x in zip(body.params, arguments, strict=True) if is_memory(p)}
    unsure = {class_of(x) for x in memory.values() if x not in distinct and not _is_allocated(x)}
    return {p: class_of(x) if class_of(x) in unsure else x for p, x in memory.items()}


def _is_allocated(var: Var) -> bool:
    return var.type.is_reference and var.node is not None and role_of(var.node.op) is Role.ALLOCATE


def close(
    region: Block,
    operands: Sequence[Operand],
    class_of: Callable[[Any], Hashable],
    distinct: Container[Any],
    origin: Origin | None,
    is_for_reader: bool,
) -> Closed:
    """`class_of` gives the alias class of outside memory. The `distinct` never alias."""
    if open_recursions(region):
        raise CompileError(
            "a recursive function takes a derivative of a call of itself",
            "Take the derivative outside the recursion.",
            origin,
        )
    rewriter = Rewriter()

    def sink(var: Any) -> Operand:
        """Views move inside, so that a shadow of their root serves them all."""
        if is_memory(var) and is_view(var) and var not in rewriter.mapping:
            sink(var.node.operands[0])
            rewriter.copy(var.node)
        return rewriter.operand(var)

    pairs = list(zip(region.params, operands, strict=True))
    values = {param: operand for param, operand in pairs if param.type.is_value}
    for var in free_variables(region):
        sink(var)
    rewriter.mapping.update({param: sink(x) for param, x in pairs if param not in values})
    block = rewriter.builder.block
    block.params = list(values)
    # As results, the inputs survive simplification and can be found again.
    block.results = [*rewriter.splice(region), *rewriter.operands(region.params)]
    captured = list(free_variables(block))
    in_types = set(mentioned([var.type.shape for var in (*values, *captured)]))
    extents = [var for var in captured if var in in_types]
    others = [var for var in captured if var not in in_types]
    block.params = [*extents, *values, *others]
    arguments = [*extents, *values.values(), *others]
    body = Inliner(is_whole_call).region(block)
    for _ in range(2):
        classes = _classes(body, arguments, class_of, distinct)
        body = simplify(body, classes.__getitem__, is_for_reader)
    classes = _classes(body, arguments, class_of, distinct)
    count = len(region.results)
    inputs, body.results = body.results[count:], body.results[:count]
    return Closed(body, arguments, inputs, classes, origin)


def refuse_shared_memory(
    activity: Activity, classes: Sequence[Hashable], origin: Origin | None
) -> None:
    """Memory from outside gets one partner for each parameter, so those must not alias."""
    pairs = zip(activity.body.params, classes, strict=True)
    active = {param: key for param, key in pairs if is_memory(param) and param in activity}
    if len(set(active.values())) < len(active) or any(
        p.type.storage is Storage.SEQUENCE for p in active
    ):
        raise CompileError(
            "differentiated values pass through a list or through arrays from outside the "
            "differentiated function, and these may share memory",
            "Make them inside the function, or pass it copies.",
            origin,
        )
