"""Arrays whose dtype depends on the data, such as the eigenvalues of a real matrix.

They are first compiled as complex. Mostly the program cannot tell, since it goes on to take their
real parts or their sizes. If it can, each such call is compiled for a guess, which is checked at
run time. After a wrong one, the call from Python starts over with the other.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ad_compiler.frontend.outputs.sharing import Sharing
from ad_compiler.frontend.state.assumptions import WrongGuess
from ad_compiler.ir.flow import transfers
from ad_compiler.ir.nodes import CUSTOM, JVP, VJP, Block, Var, type_of
from ad_compiler.primitives import complexes, memory
from ad_compiler.primitives.core import Role, role_of, root_of
from ad_compiler.primitives.markers import perhaps_real


def can_start_over(body: Block) -> bool:
    """Whether nothing that the caller could see comes before the check of a guess."""
    checks = (
        k
        for k, top in enumerate(body.nodes)
        for x in top.walk()
        if x.attrs.get("error") is WrongGuess
    )
    return not Sharing(
        Block(body.params, body.nodes[: max(checks, default=-1) + 1])
    ).is_seen_outside()


def can_tell(body: Block) -> bool:
    """Whether anything would change if what is marked `perhaps_real` were real."""
    pending = [node.result for node in body.walk() if node.op is perhaps_real]
    flows: dict[Any, list[Var]] = defaultdict(list)
    telling = set(body.results)
    for source, target, node, is_late in transfers(body) if pending else ():
        flows[source].append(target)
        telling.update([source] * (node.op in (VJP, JVP, CUSTOM) and not is_late))
    for node in body.walk() if pending else ():
        role = role_of(node.op)
        if role in (Role.PURE, Role.VIEW) and not complexes.has_cut(node):
            for operand in node.operands if node.result.type.is_complex else ():
                flows[operand].append(node.result)
        elif node.op in (memory.write, memory.accumulate):  # the target keeps its own dtype
            telling.add(root_of(node.operands[0]))
        elif not node.regions:
            telling.update(node.operands)
    seen: set[Any] = set()
    while pending:
        if (var := pending.pop()) not in seen and type_of(var).is_complex:
            seen.add(var)
            pending += flows[var]
    return not seen.isdisjoint(telling)
