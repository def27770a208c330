"""Objects that give NumPy's functions meanings of their own, as quantities with units do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import special_method
from ad_compiler.frontend.state.values import grown, python_type

_DISPATCHER = type(np.concatenate)


def dispatches(function: Any) -> bool:
    return isinstance(function, _DISPATCHER)


def _objects(machine: Machine, values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        is_sequence = type(value) in (list, tuple) and not grown(value)
        yield from (x for x in (value if is_sequence else [value]) if id(x) in machine.heap.fields)


def applied(machine: Machine, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What `__array_ufunc__` or `__array_function__` gives, or NotImplemented if none is asked."""
    ufunc = getattr(function, "__self__", function)
    if not (isinstance(ufunc, np.ufunc) or dispatches(function)):
        return NotImplemented
    name = "__array_function__" if dispatches(function) else "__array_ufunc__"
    found = {python_type(x): x for x in _objects(machine, [*args, *kwargs.values()])}
    asked = {cls: x for cls, x in found.items() if special_method(machine, x, name)}
    # A subclass has its turn before its base.
    for cls in sorted(asked, key=lambda cls: sum(issubclass(other, cls) for other in asked)):
        hook = special_method(machine, asked[cls], name)
        if dispatches(function):
            given = function, tuple(asked), tuple(args), machine.heap.fresh(dict(kwargs))
            result = machine.call(hook, given)
        else:
            method = "__call__" if ufunc is function else function.__name__
            result = machine.call(hook, (ufunc, method, *args), kwargs)
        if result is not NotImplemented:
            return result
    if asked:
        raise TypeError(f"no implementation found for {function.__name__!r} on {list(asked)}")
    return NotImplemented
