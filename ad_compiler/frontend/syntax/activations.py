"""Notes which calls may become functions of the IR, and what each has called its variables."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import re
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.source.sources import Definition
from ad_compiler.frontend.state.protocols import SHOWN_AS, Versioned
from ad_compiler.ir.nodes import OPTIONAL, Block, Node, Var
from ad_compiler.ir.origin import Activation, Origin
from ad_compiler.ir.types import INDEX
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.elementwise import Elementwise
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

_MOST_NAMED_ITEMS = 16
# What helpers call their results. In a caller, such a name says nothing.
_ANY_RESULT = ("ans", "out", "output", "res", "ret", "retval", "val", "value")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
# The library's other folders only move arrays about, under names that say nothing.
_MATHEMATICS = re.compile(r"library[/\\](numpy|scipy)[/\\]|(losses|activations)\.py")
_FORMULAS = re.compile(r"ops[/\\](losses|activations|scatters|reductions|elementwise|special)\.py")


def begun(
    function: Any, definition: Definition, arguments: Sequence[Any], is_internal: bool
) -> Activation | None:
    """None for most functions of this package, which count as a part of their caller."""
    name, owner = definition.name, type(arguments[0]) if arguments else object
    cell = _WORD_START.sub("_", owner.__name__.strip("_")).lower()
    if name == "construct" and issubclass(owner, Versioned):
        call = Activation(SHOWN_AS.get(function, "{}").format(cell), True, is_internal)
        call.cell = owner.__name__
        return call
    if is_internal and not isinstance(function, FunctionType):
        return None
    if is_internal:
        shown = SHOWN_AS.get(function)
        if (
            shown is None
            and function.__module__.startswith("ad_compiler.library.")
            and _MATHEMATICS.search(function.__code__.co_filename)
        ):
            return Activation(name.strip("_"), False, True)
        return None if shown is None else Activation(shown.format(cell), True, True)
    name = cell if name == "__call__" else name.strip("_")
    return Activation(name if name.isidentifier() else "", False, False)


# These need no adjoint when they give integers or take no floats, and then keep their spelling.
_SPELT = "argmax argmin argsort argwhere diag eye identity linspace tri tril triu"
# These only put their arguments side by side. Their adjoints are slices, which need no function.
_JOINING = "array asarray append block concatenate stack hstack vstack column_stack __getitem__"


@functools.cache
def _parameter_names(implementation: Any) -> list[str]:
    parameters = inspect.signature(implementation).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _argument(value: Any) -> str:
    """As it is written in a call of NumPy, or else an empty field."""
    if type(value) is Staged and isinstance(value.operand, Var):
        is_same = value.kind is Kind.NDARRAY or value.operand.type == INDEX
        return f"{{v{value.operand.ancestor}}}" if is_same else "{}"
    is_plain = (
        value is None
        or type(value) in (bool, int)
        or (type(value) is float and math.isfinite(value))
    )
    return repr(value) if is_plain else "{}"


def is_formula(callee: Any) -> bool:
    """Whether it is an operator that a reader knows by its name, and not by its steps."""
    code = getattr(inspect.unwrap(callee), "__code__", None)
    return code is not None and bool(_FORMULAS.search(code.co_filename))


@contextlib.contextmanager
def library_locals(machine: Machine, is_wanted: bool = True) -> Iterator[dict[int, str]]:
    """Afterwards it gives what the library has called the values that it made, by ancestor."""
    outer, machine.frames = machine.frames, {sys._getframe(2): None} if is_wanted else {}
    try:
        yield (names := dict[int, str]())
        for frame in reversed(machine.frames):  # a caller knows better what a value is for
            if _MATHEMATICS.search(frame.f_code.co_filename):
                names |= {
                    var.ancestor: name
                    for name, value in frame.f_locals.items()
                    if name not in ("result", *frame.f_code.co_varnames[: frame.f_code.co_argcount])
                    for var in (_variables(value) if isinstance(value, Staged) else ())
                }
    finally:
        machine.frames = outer


def library_call(nodes: list[Node], original: Any, names: dict[int, str]) -> Activation | None:
    """Put the nodes that a function of NumPy or SciPy has emitted into a call of their own."""
    name = getattr(original, "__qualname__", getattr(original, "__name__", "")).rpartition(".")[2]
    everything = list(Block(nodes=nodes).walk())
    if (
        not nodes
        or name in _JOINING.split()
        or (len(nodes) == 1 and isinstance(nodes[0].op, Elementwise))
        or (site := nodes[0].origin) is None
        or any(node.origin is not site for node in everything)
    ):
        return None
    call = Activation(name if name.isidentifier() else "", False, True)
    call.start = min((var.serial for node in nodes for var in node.results), default=call.start)
    call.inner_names = names
    origin = Origin(__file__, 0, "", name, True, site, call)
    for node in everything:
        node.origin = origin
    return call


def note_arguments(
    call: Activation, implementation: Any, args: Any, kwargs: Any, result: Any
) -> None:
    note_locals(call, dict(zip(_parameter_names(implementation), args, strict=False)) | kwargs)
    if call.name in _SPELT.split() and type(result) is Staged and result.kind is not Kind.TENSOR:
        texts = [*map(_argument, args), *(f"{key}={_argument(x)}" for key, x in kwargs.items())]
        is_spelt = not any("{}" in text for text in texts)
        call.spelling = f"np.{call.name}({', '.join(texts)})" * is_spelt
        call.result = getattr(result.operand, "ancestor", None)


def _variables(value: Any) -> Iterator[Var]:
    for item in value if type(value) is tuple else [value]:
        if isinstance(item, Staged) and isinstance(item.operand, Var):
            yield item.operand


def note_locals(call: Activation, variables: dict[str, Any]) -> None:
    for name, value in variables.items():
        is_short = type(value) in (list, tuple) and len(value) <= _MOST_NAMED_ITEMS
        is_short = is_short and not any(var.type == INDEX for var in _variables(tuple(value)))
        items = {f"{name}_at_{k}": x for k, x in enumerate(value)} if is_short else {name: value}
        for own, item in items.items():
            if isinstance(item, Staged) and isinstance(item.operand, Var) and own.isidentifier():
                call.names.setdefault(item.operand.ancestor, own)


def name_items(variables: dict[str, Any]) -> None:
    """The numbers and arrays in a short list that a function is given are named after it."""
    for name, value in variables.items():
        is_short = type(value) in (list, tuple) and len(value) <= _MOST_NAMED_ITEMS
        for k, item in enumerate(value if is_short else ()):
            for var in (x for x in _variables(item) if not x.name and x.node is None):
                var.name = f"{name}_at_{k}" * (var.type != INDEX and isinstance(item, Staged))


def name_storage(item: Any, name: str) -> None:
    """A list that is indexed at run time becomes an array, from which `item` has come."""
    source: Any = next(_variables(item), None)
    while getattr(source, "node", None) and source.node.op in (views.index, memory.copy):
        if getattr(source := source.node.operands[0], "name", "") == "items":
            source.name = f"{OPTIONAL}{name}_array"


def note_result(
    machine: Machine, call: Activation, result: Any, start: int, is_helper: bool
) -> None:
    """What the call has made since `start` keeps its name there. The caller may give it another."""
    for var in _variables(result):
        if var.serial > start:
            call.names[var.ancestor] = var.name
            var.name = "" if is_helper and var.name in _ANY_RESULT else var.name
            machine.named_by_user.discard(var)
