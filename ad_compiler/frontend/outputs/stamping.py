"""Deciding, once a program has been evaluated, which of its arrays must carry their addresses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.outputs.results import Results
from ad_compiler.frontend.outputs.sharing import Sharing
from ad_compiler.frontend.state.layouts import view_chain
from ad_compiler.ir.nodes import Var
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import is_view


def needs_more_stamps(machine: Machine, results: Results, sharing: Sharing) -> bool:
    """Widen the assumptions if the caller could tell a copy from the array itself."""
    assumed, parameters = machine.assumed, machine.inputs.parameters
    before = dict(assumed.stamped_arrays), assumed.views_apart, assumed.checks_writes
    callers = {var for var, entry in parameters.items() if entry.is_array}
    reports = filter(memory.is_report, sharing.body.walk())
    given = [*results.arrays, *(x for node in reports for x in node.operands)]
    families: dict[Any, set[Var]] = {x: sharing.ancestors([x]) for x in given if isinstance(x, Var)}
    # Tensors that a call makes are values to most programs, and finding them would slow a step.
    counts = Counter[Any](var for x in results.ndarrays for var in families.get(x, ()))
    once = {var for node in sharing.body.nodes for var in node.results}
    for array, family in families.items():
        is_callers = not callers.isdisjoint(family)
        assumed.views_apart |= is_callers and machine.has_whole_views and array in results.ndarrays
        root = view_chain(array)[0]
        if not sharing.sources(root):
            continue
        made = [var for var in family if not (is_view(var) or sharing.sources(var))]
        is_repeated = array in results.listed and not once.isdisjoint(made)
        if is_callers or is_repeated or any(counts[var] > counts[root] for var in made):
            _stamp(machine, array, family)
    if read_only := {var for var in callers if parameters[var].is_read_only}:
        for var in read_only & (written := sharing.written()):
            assumed.checks_writes = True
            _stamp(machine, var, written)
    return before != (assumed.stamped_arrays, assumed.views_apart, assumed.checks_writes)


def _stamp(machine: Machine, array: Any, family: Iterable[Var]) -> None:
    stamped, dtype = machine.assumed.stamped_arrays, array.type.dtype
    stamped[dtype] = stamped.get(dtype, False) or any(map(is_view, family))
