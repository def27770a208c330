"""Making an array of a list that holds `Variant`s. Its dtype depends on the cases that occur."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.abstract_values import Leaf, walk
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import NUMBERS, Choice, grown
from ad_compiler.frontend.state.variants import Cases, Variant
from ad_compiler.ir.types import DType, is_floating
from ad_compiler.library.promotion import dtype_of
from ad_compiler.tracer.staging import Staged


def variant_cases(value: Any) -> Cases:
    """Those of all the variants in a list or a tuple, at any depth."""
    if state := grown(value):
        leaves = (part for part in walk(state.element) if isinstance(part, Leaf))
        return tuple(case for leaf in leaves for case in leaf.cases)
    if isinstance(value, list | tuple):
        return tuple(case for item in value for case in variant_cases(item))
    return value.cases if isinstance(value, Variant) else ()


def with_dtype(machine: Machine, items: Any, action: Callable[[DType], Any]) -> Any:
    """`action(dtype)`, with the dtype that the variants among `items` are promoted to."""
    dtypes = {case.dtype for case in variant_cases(items)}
    ordered = sorted(
        dtypes,
        key=lambda dtype: (dtype.kind == "c", is_floating(dtype), dtype.itemsize, dtype.kind),
    )

    def among(found: list[DType], rest: list[DType]) -> Any:
        dtype = np.result_type(*found, *rest)
        if not rest or (dtype == np.result_type(*found or rest[:1]) and len(found or rest) == 1):
            return action(dtype)
        return machine.branch(
            machine.call(_holds, (items, rest[-1])),
            lambda: among([np.result_type(*found, rest[-1])], rest[:-1]),
            lambda: among(found, rest[:-1]),
        )

    return among([], ordered)


@form()
def _holds(machine: Any, value: Any, dtype: Any) -> Any:
    """Whether there is a number or an array of this dtype in `value`."""
    if isinstance(value, Choice):
        return machine.dispatch(lambda each: machine.call(_holds, (each, dtype)), value)
    if grown(value):
        return machine.invoke(_any_holds, (value, dtype), {})
    if isinstance(value, list | tuple):
        flags = (machine.call(_holds, (item, dtype)) for item in value)
        return functools.reduce(operator.or_, flags, False)
    if isinstance(value, Variant):
        cases = [case for case in value.cases if case.dtype == dtype]
        return len(cases) == len(value.cases) or (bool(cases) and value.is_one_of(cases))
    return isinstance(value, (Staged, *NUMBERS)) and dtype_of(value) == dtype


@parsed
def _any_holds(items: Any, dtype: Any) -> bool:
    return any(_holds(item, dtype) for item in items)  # type: ignore[call-arg]
