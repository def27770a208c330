"""`array.shape = ...`, which changes the array for all who hold it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.state.values import Variables
from ad_compiler.ir.nodes import uses
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Primitive, is_view
from ad_compiler.tracer.staging import Staged, require


def _is_only_holder(machine: Machine, variables: Variables, name: str) -> bool:
    """Whether this call has just computed the array, and has done nothing else with it."""
    var, nodes, here = variables[name].operand, machine.builder.block.nodes, machine.builder.origin
    node = getattr(var, "node", None)
    if node is None or not any(each is node for each in nodes) or not (node.origin and here):
        return False
    is_new = isinstance(node.op, Primitive) and node.op is not memory.get and not is_view(var)
    if not is_new or node.origin.activation is not here.activation:
        return False
    # A branch, a loop or a list may have given it another name.
    if any(var in uses(each) for each in nodes):
        return False
    others = [x for key, x in variables.items() if key != name]
    others += [x for x in machine.heap.containers() if x is not variables]
    held = machine.heap.reachable(others, but=variables).values()
    return not any(isinstance(x, Staged) and x.operand == var for x in held)


def reshaped(machine: Machine, variables: Variables, name: str, shape: Any) -> Any:
    """What the variable holds after the assignment."""
    if not _is_only_holder(machine, variables, name):
        raise CompileError(
            "`shape` can be assigned only to an array that was just computed and has one name",
            "Use `reshape`.",
        )
    array = variables[name]
    result = machine.call(np.reshape, (array, shape))
    before, after = ([n for n in x.extents if n != 1] for x in (array, result))
    if before != after and len(before) > 1:  # NumPy refuses where it would have to copy
        flag = get_attribute(machine, get_attribute(machine, array, "flags"), "c_contiguous")
        require(flag, CompileError, "`shape` can be assigned only to an array in C order")
    return result
