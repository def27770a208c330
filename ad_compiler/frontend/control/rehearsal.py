"""Finding out whether plain Python fails too, by making a call with examples of its arguments.

An error that is met while compiling does not depend on the content of any array.
"""

from __future__ import annotations

import enum
import math
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state import failures, purity
from ad_compiler.frontend.state.values import (
    IMMUTABLE,
    NUMBERS,
    Text,
    grown,
    is_tuple,
    rebuild_tuple,
)
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import INT64
from ad_compiler.primitives.messages import render
from ad_compiler.tracer.array import Concrete, Kind
from ad_compiler.tracer.staging import Staged, staging

# The classes whose instances are their own examples.
CONSTANTS = (
    *NUMBERS,
    *IMMUTABLE,
    *(type, np.finfo, np.iinfo, enum.Enum, types.NoneType, types.EllipsisType, types.ModuleType),
    np.ndarray,  # of labels, since any other is staged
    np.datetime64,
    np.timedelta64,
)
_LARGEST_EXAMPLE = 1 << 22
_ANY_SIZE = 2
# The library raises these on purpose, for the shapes and values that NumPy rejects.
_ABOUT_VALUES = (ValueError, IndexError, ArithmeticError)


class NoExample(Exception):
    """Nothing that Python's own code may be given is sure to behave as this value does."""


def example(machine: Machine, value: Any, fill: int) -> Any:
    """A real value with the class, dtype and shape of the one that `value` stands for."""
    if isinstance(value, Staged):
        return _array(machine, value, fill)
    if isinstance(value, CONSTANTS) or (callable(value) and purity.is_pure(value)):
        return value
    if isinstance(value, Text):
        return render(value.template, example(machine, value.values, fill))
    if is_tuple(value):
        return rebuild_tuple(value, [example(machine, item, fill) for item in value])
    if type(value) in (list, set, frozenset) and not grown(value):
        return type(value)(example(machine, item, fill) for item in value)
    if type(value) is dict:
        return dict(example(machine, tuple(value.items()), fill))
    if isinstance(value, slice):
        return slice(*example(machine, (value.start, value.stop, value.step), fill))
    raise NoExample


def _array(machine: Machine, value: Staged, fill: int) -> Any:
    def known(extent: sizes.Extent, default: int = _ANY_SIZE) -> int:
        found = machine.facts.example(extent)
        return default if found is None else found

    shape = tuple(map(known, value.extents))
    if math.prod(shape) > _LARGEST_EXAMPLE:
        raise NoExample
    number = value.operand.value if isinstance(value.operand, Const) else fill
    if not shape and value.dtype == INT64:
        number = known(machine.form(value.operand), fill)
    data = np.full(shape, number, value.dtype)
    if value.kind is Kind.TENSOR:
        return Concrete.wrap(data)
    return data if value.kind is Kind.NDARRAY else data[()] if value.kind else data.item()


def rehearsed(
    machine: Machine, function: Any, args: Sequence[Any], kwargs: dict[str, Any], fill: int = 1
) -> Any:
    """What a pure function gives for examples of its arguments."""
    args, kwargs = example(machine, (tuple(args), dict(kwargs)), fill)
    try:
        with staging(None), warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        raise failures.vouched(error) from None


def checked(
    machine: Machine,
    stage: Callable[[], Any],
    original: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    otherwise: Callable[[Exception], Any],
) -> Any:
    """`stage()`, which stands for a call of `original`. It raises only what that call raises.

    Where `original` might succeed instead, `otherwise` is given the error.
    """
    try:
        return stage()
    except (CompileError, AssertionError, RecursionError, MemoryError):
        raise
    except Exception as error:
        ours = error
    if isinstance(ours, OverflowError) and not machine.catching:  # an int has only 64 bits
        raise ours
    if ours.args == (failures.READ_ONLY,):  # an example can always be written to
        raise ours
    is_meant = isinstance(ours, _ABOUT_VALUES) and not failures.may_be_accident(ours)
    try:
        theirs = _certain_error(machine, original, args, kwargs)
    except NoExample:
        if is_meant:
            raise ours from None
        return otherwise(ours)
    if theirs is None:
        return otherwise(ours)
    is_alike = isinstance(ours, type(theirs)) and not failures.may_be_accident(ours)
    # A handler may read the message. Without one, ours says more.
    if (is_alike and not machine.catching) or (is_meant and not is_alike):
        raise ours
    if isinstance(theirs, np.linalg.LinAlgError) and not is_alike:  # the examples are singular
        return otherwise(ours)
    raise failures.vouched(theirs)


def _certain_error(machine: Machine, function: Any, args: Any, kwargs: Any) -> Exception | None:
    """What a call raises both for ones and for zeros, and so hardly because of either."""
    errors = []
    for fill in (1, 0):
        try:
            rehearsed(machine, function, args, kwargs, fill)
        except NoExample:
            raise
        except Exception as error:
            errors.append(error)
        else:
            return None
    return errors[0]
