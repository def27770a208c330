"""Which values of readable source may have the memory of others. A store would change those."""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.nodes import CALL, Function, Node, Var
from ad_compiler.ir.sizes import Size
from ad_compiler.primitives import complexes, memory, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import Role, role_of

# Their NumPy spelling may share the memory of the operand.
SHARING = (
    views.index,
    views.transpose,
    views.reshape,
    views.broadcast,
    views.unfold,
    complexes.real,
    complexes.imag,
    ew.stop_gradient,
    ew.alias,
)


def _is_new(value: Any) -> bool:
    """Whether it has memory of its own, or that of another such value."""
    if not isinstance(value, Var) or value.type.is_scalar:
        return True
    if (node := value.node) is None:
        return False
    if node.op in SHARING or node.op is memory.read:
        return _is_new(node.operands[0])
    if node.op is CALL:
        return _new_results(node.attrs["function"])[node.results.index(value)]
    return node.op is memory.new or role_of(node.op) is Role.PURE


def _new_results(function: Function) -> list[bool]:
    if "new results" not in function.derived:
        function.derived["new results"] = list(map(_is_new, function.body.results))
    return function.derived["new results"]


def shared_results(node: Node, sharing: set[Var]) -> list[Var]:
    """The results of a node that may have the memory of one of these."""
    if node.op is CALL:
        pairs = zip(node.results, _new_results(node.attrs["function"]), strict=True)
        return [result for result, is_new in pairs if not is_new]
    return node.results if node.op in SHARING and node.operands[0] in sharing else []


def keeps(node: Node, sharing: set[Var]) -> bool:
    """Whether a node may hold on to one of these arrays."""
    inner = list(node.walk())
    if node.regions and any(each.op in SHARING and each.operands[0] in sharing for each in inner):
        return True
    holders = [
        x
        for each in inner
        if each.op in (memory.append, memory.bundle) or role_of(each.op) is None
        if each.op is not CALL or node.regions
        for x in each.operands
    ]
    results = [x for each in inner for region in each.regions for x in region.results]
    return any(x in sharing for x in (*holders, *results) if not isinstance(x, Size))
