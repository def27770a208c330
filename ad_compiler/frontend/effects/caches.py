"""A function behind `functools.cache` that is given a float known only at run time.

The cache itself is asked then, since it may hold what the function would no longer give. The
function's source only says what the result is like.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.control.rehearsal import CONSTANTS
from ad_compiler.frontend.datamodel import folding
from ad_compiler.frontend.effects.door import call_out
from ad_compiler.frontend.effects.extensions import number_kind
from ad_compiler.frontend.state.layouts import view_chain
from ad_compiler.ir.nodes import free_variables
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import Staged

_NO_GRADIENT = (
    "a gradient reaches `{}`, which keeps a cache\n"
    "Call the function without its cache: that is its `__wrapped__`."
)


def call(machine: Machine, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    values = [*args, *kwargs.values()]
    kinds = {number_kind(x) for x in values if not isinstance(x, CONSTANTS)}
    is_numerical = "f" in kinds and "O" not in kinds and callee.cache_parameters()["maxsize"] != 0
    if not is_numerical or (like := _like(machine, callee, args, kwargs)) is None:
        return folding.from_cache(machine, callee, args, kwargs)
    name = folding.spelling(callee)
    result = call_out(machine, name, callee, args, kwargs, like, no_gradient=_NO_GRADIENT)
    for part in result if isinstance(result, tuple) else [result]:
        machine.detached[view_chain(part.operand)[0]] = f"an array in the cache of `{name}`"
    return result


def _like(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Its arrays and numbers. None if plain Python could miss a change, or make one unseen."""
    function, origin = callee.__wrapped__, machine.builder.origin
    if machine.heap.initial or any(scope.function is function for scope in machine.scopes):
        return None
    try:
        path = machine.explore(functools.partial(machine.call, function, args, kwargs))
    except CompileError:
        return None
    finally:
        machine.builder.origin = origin
    if path.changes is None or folding.has_effects(path.block, path.changes):
        return None
    parts = path.value if type(path.value) is tuple else [path.value]
    is_fixed = all(type(x) is Staged and all(type(n) is int for n in x.extents) for x in parts)
    arrays = {var for var, entry in machine.inputs.parameters.items() if entry.is_array}
    reads_arrays = any(var.type.shape or var in arrays for var in free_variables(path.block))
    return path.value if is_fixed and not reads_arrays else None
