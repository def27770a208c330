"""What users' `@njit` functions mean in compiled code. Imported once numba has been."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba.core import ir
from numba.core.dispatcher import Dispatcher
from numba.np.numpy_support import as_dtype
from numba.np.ufunc.dufunc import DUFunc

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.forms import typed_form
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import identical
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import Staged


@form(Dispatcher.__call__)
def _call_jitted(machine: Machine, jitted: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The Python function under the decorator, unless numba's code does something else."""
    _require_unfrozen(machine, jitted)
    place = machine.inputs.root(jitted).then(".py_func", jitted.__name__)
    result = machine.call(machine.inputs.take(jitted.py_func, place), args, kwargs)
    declared = [] if jitted._can_compile else jitted.nopython_signatures
    if declared and all(
        any(map(_is_narrowed, (result, *args), (each.return_type, *each.args))) for each in declared
    ):
        raise CompileError(
            f"the signature of `{jitted.__name__}` converts a number to a narrower type",
            f"Convert it yourself, or call `{jitted.__name__}.py_func`.",
        )
    return result


@typed_form(DUFunc.__call__)
def _call_vectorized(machine: Machine, ufunc: Any, /, *args: Any) -> Any:
    """It takes the first of its loops that the arguments fit, or compiles one for their types."""
    arrays = [machine.call(np.asarray, (x,)) for x in args]
    chars = "".join(x.dtype.char for x in arrays)
    own = [] if ufunc._frozen else [f"{chars}->{'d' if 'd' in chars else '?'}"]
    fitting = (
        loop
        for loop in (*ufunc.types, *own)
        if all(np.can_cast(x.dtype, char) for x, char in zip(arrays, loop, strict=False))
    )
    if not (loop := next(fitting, "")).endswith("->d") or set(loop) - set("dl->"):
        raise CompileError(
            f"`{ufunc.__name__}` can be compiled only where numba computes it in float64",
            "Pass float64, and give it no narrower signature.",
        )
    arrays = [machine.call(np.asarray, pair) for pair in zip(arrays, loop, strict=False)]
    inputs, dispatcher = machine.inputs, ufunc._dispatcher
    inputs.require(f"{inputs.constant(ufunc)}.types == {ufunc.types}")
    _require_unfrozen(machine, dispatcher)
    function = inputs.take(
        dispatcher.py_func, inputs.root(dispatcher).then(".py_func", ufunc.__name__)
    )
    if not any(x.ndim for x in arrays):
        return machine.call(np.float64, (machine.call(function, [x[()] for x in arrays]),))
    return machine.call(machine.call(np.vectorize, (function, [float])), arrays)


def _is_narrowed(value: Any, declared: Any) -> bool:
    is_number = isinstance(value, Staged | int | float | np.number)
    if not (is_number and isinstance(declared, numba.types.Number | numba.types.Boolean)):
        return False
    if isinstance(value, int):
        return bool(np.array(value).astype(as_dtype(declared)) != value)
    return not np.can_cast(getattr(value, "dtype", np.float64), as_dtype(declared))


def _require_unfrozen(machine: Machine, jitted: Any) -> None:
    """numba keeps the values that globals and closure cells had when it compiled the function."""
    inputs, function = machine.inputs, jitted.py_func
    inputs.require(f"len({inputs.constant(jitted)}.overloads) == {len(jitted.overloads)}")
    for read in _outside_reads(jitted):
        if isinstance(read, ir.FreeVar):
            position = function.__code__.co_freevars.index(read.name)
            owner, path = function.__closure__[position], ".cell_contents"
            present = owner.cell_contents
        elif read.name in function.__globals__:
            owner, path = function.__globals__, f"[{read.name!r}]"
            present = owner[read.name]
        else:
            continue
        if callable(read.value) and not isinstance(read.value, Dispatcher):
            continue  # numba's own passes put such functions in
        if not identical(present, read.value):
            raise CompileError(
                f"`{read.name}` has changed since numba compiled `{jitted.__name__}`, "
                "which keeps its old value",
                f"Pass it as an argument, or call `{jitted.__name__}.recompile()`.",
            )
        place, frozen = inputs.constant(owner) + path, inputs.constant(present)
        inputs.require(f"{place} is {frozen} or {inputs.constant(identical)}({place}, {frozen})")


def _outside_reads(jitted: Any) -> Iterator[Any]:
    """Code that came from numba's disk cache has no record of them."""
    for compiled in jitted.overloads.values():
        for block in getattr(compiled.type_annotation, "blocks", {}).values():
            for statement in block.find_insts(ir.Assign):
                # An inlined function brings reads of its own.
                read, code = statement.value, jitted.py_func.__code__
                names = {ir.Global: code.co_names, ir.FreeVar: code.co_freevars}.get(type(read))
                if names and read.name in names:
                    yield read


form(numba.prange)(lambda machine, *bounds: machine.call(range, bounds))
