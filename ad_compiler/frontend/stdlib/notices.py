"""The `warnings` module. A warning is given at run time, under the caller's filters."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Iterator
from typing import Any

from numpy.exceptions import ComplexWarning, VisibleDeprecationWarning

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import text
from ad_compiler.frontend.datamodel.members import FIXED_PACKAGES, package_of
from ad_compiler.frontend.state.protocols import form
from ad_compiler.ir.nodes import Block, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import memory, messages

# `catching` looks for what may give the first, and no function with a rule gives the second.
_FORESEEN = (ComplexWarning, VisibleDeprecationWarning)
_NO_ERRORS = "compiled code cannot turn warnings into errors", "Test with `if`."
_OUTSIDE = "Set the filter around the call of the compiled function."


@form(warnings.warn)
def _warn(
    machine: Machine, message: Any, category: Any = None, stacklevel: Any = 1, source: Any = None
) -> None:
    if isinstance(message, Warning):
        category = type(message)
    category = UserWarning if category is None else category
    if not (isinstance(category, type) and issubclass(category, Warning)):
        raise TypeError("category must be a Warning subclass")
    show = functools.partial(_emit, machine, category, max(int(stacklevel), 1))
    machine.dispatch(show, text.formatted(machine, message, "", "s"))


def _emit(machine: Machine, category: type[Warning], level: int, message: Any) -> None:
    filters = [each for _, own in machine.warning_filters for each in own]
    for ignores, kind, pattern in reversed(filters):
        if not issubclass(category, kind):
            continue
        if pattern and isinstance(message, str) and not re.match(pattern, message, re.IGNORECASE):
            continue
        if ignores and (not pattern or isinstance(message, str)):
            return
        machine.refuse_if_reached("this warning's filter cannot be compiled", _OUTSIDE)
    assert machine.builder.origin is not None
    callers = machine.builder.origin.visible()
    named = callers[min(level, len(callers)) - 1]
    is_caught = any(issubclass(category, kinds) for kinds, _ in machine.catching)
    notice = messages.Notice(category, named.file, named.line, level - len(callers), is_caught)
    line = text.as_text(message)
    template = messages.as_warning(notice, line.template)
    memory.display.emit(machine.builder, *(x.operand for x in line.values), template=template)


@contextlib.contextmanager
def catching(
    machine: Machine, *, record: bool = False, action: Any = None, category: Any = Warning, **_: Any
) -> Iterator[None]:
    """`with warnings.catch_warnings()`."""
    outer, filters = machine.warning_filters, list[Any]()
    machine.warning_filters = [*outer, (machine.depth, filters)]
    nodes, start = machine.builder.block.nodes, len(machine.builder.block.nodes)
    try:
        if record or action is not None:  # what is recorded under no name is lost
            _filter(machine, action or "ignore", category=category)
        yield
        if any(kind is ComplexWarning and not ignores for ignores, kind, _ in filters):
            operands = (x for node in Block(nodes=nodes[start:]).walk() for x in node.operands)
            if any(type_of(x).is_complex for x in operands):  # a cast would drop a part in silence
                raise CompileError(*_NO_ERRORS)
    finally:
        machine.warning_filters = outer


@form(warnings.filterwarnings)
def _filter(
    machine: Machine,
    action: str,
    message: str = "",
    category: Any = Warning,
    module: str = "",
    lineno: int = 0,
    append: bool = False,
) -> None:
    # Compiled code gives none of NumPy's and SciPy's warnings, and so would miss their errors.
    if action == "error" and package_of(category) in FIXED_PACKAGES and category not in _FORESEEN:
        raise CompileError(*_NO_ERRORS)
    if not machine.warning_filters:
        machine.refuse_if_reached(
            "compiled code cannot change the filters of the process",
            "Put the filter under `with warnings.catch_warnings():`, or set it outside.",
        )
    depth, filters = machine.warning_filters[-1]
    is_certain = depth == machine.depth and not (module or lineno or append)
    filters.append((action == "ignore" and is_certain, category, message))


@form(warnings.simplefilter)
def _simple_filter(
    machine: Machine, action: str, category: Any = Warning, lineno: int = 0, append: bool = False
) -> None:
    _filter(machine, action, "", category, "", lineno, append)
