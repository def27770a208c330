"""How parsed code says what is differentiated, and by which formula."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.state import forms
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Choice, grown
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, is_differentiable
from ad_compiler.library.conversion import asarray, cast, stop_gradient, with_extents
from ad_compiler.primitives import markers
from ad_compiler.tracer.staging import Staged, apply, extent_of


def intrinsic(handler: Callable[..., Any]) -> Callable[..., Any]:
    """A form that parsed code calls by its own name, and without the machine."""
    return form()(handler)


def refuse(cause: str, remedy: str) -> None:
    """In parsed code, a refusal of the calls that get here."""
    raise CompileError(cause, remedy)


form(refuse)(forms.refuse)


@intrinsic
def order(machine: Machine) -> int:
    """How many derivatives are taken of the code at the cursor."""
    return derivatives.order.get()


@intrinsic
def orders(machine: Machine) -> tuple[str, ...]:
    """An item for each derivative. A loop over them is unrolled."""
    return tuple(map(str, range(derivatives.order.get())))


@intrinsic
def frozen(machine: Machine, value: Any) -> Any:
    """`value` with a `stop_gradient` on each of its arrays and numbers."""

    def leaf(x: Any) -> Any:
        if isinstance(x, Variant | Choice):
            return machine.dispatch(lambda option: frozen(machine, option), x)
        if grown(x):
            raise CompileError("a solution is a list of run-time length", "Make it an array.")
        return stop_gradient(x) if isinstance(x, Staged) and is_differentiable(x.dtype) else x

    return derivatives.map_leaves(machine, leaf, value, shares=True)


@intrinsic
def held(machine: Machine, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call whose result is a constant to every derivative. It must change nothing else."""
    with derivatives.at_order(0):
        return frozen(machine, machine.call(function, args, kwargs))


def _staged(machine: Machine, value: Any) -> Any:
    value = iteration.for_library(machine, value)
    return derivatives.as_staged(value if derivatives.is_array(value) else asarray(value))


@intrinsic
def linked(machine: Machine, value: Any, formula: Any) -> Any:
    """`value`, differentiated as if `formula` had computed it."""
    value, formula = _staged(machine, value), _staged(machine, formula)
    message = "a solver's result has the shape {}, and its formula {}"
    own = with_extents(stop_gradient(value), formula.extents, message)
    result = apply(markers.linked, own, cast(formula, value.dtype))
    return Staged(result.operand, value.kind)


@intrinsic
def unless(machine: Machine, is_safe: Any, value: Any, sources: Any, message: str) -> Any:
    """`value`. Unless `is_safe`, its derivative by any of `sources` is refused."""
    value, flag = _staged(machine, value), cast(is_safe, BOOL)
    for source in sources if derivatives.order.get() and is_differentiable(value.dtype) else ():
        operands = value, flag, _staged(machine, source)
        result = apply(markers.tripwire, *operands, failure=(CompileError, message))
        value = Staged(result.operand, value.kind)
    return value


@intrinsic
def primitive(machine: Machine, op: Any, /, *arrays: Any, **attrs: Any) -> Any:
    """One node. An integer attribute may be known only at run time."""
    sized: dict[str, Any] = {key: extent_of(x) for key, x in attrs.items() if isinstance(x, Staged)}
    return apply(op, *(_staged(machine, x) for x in arrays), **attrs | sized)


@intrinsic
def from_source(machine: Machine, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A call of the function with this full name, compiled from its source and not by its rule."""
    return machine.invoke(pkgutil.resolve_name(name), args, kwargs)
