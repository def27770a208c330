"""What users' `@njit` functions mean in compiled code. Imported once numba has been."""

from __future__ import annotations

from typing import Any

import numba
from numba.core.dispatcher import Dispatcher

from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.protocols import form


@form(Dispatcher.__call__)
def _call_jitted(machine: Machine, jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The Python function under the decorator."""
    place = machine.inputs.root(jitted).then(".py_func", jitted.__name__)
    return machine.call(machine.inputs.take(jitted.py_func, place), args, kwargs)


form(numba.prange)(lambda machine, *bounds: machine.call(range, bounds))
