"""A call of plain Python, made once each time that the program gets there, and in its order."""

from __future__ import annotations

import contextlib
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.effects.exports import Arrival, Exporter, Slot
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.values import NUMBERS, Remote, grown, type_name
from ad_compiler.ir.nodes import Const, type_of
from ad_compiler.ir.origin import CompileError, Origin, explained
from ad_compiler.ir.types import (
    BOOL,
    FLOAT32,
    HALVES,
    INT64,
    DType,
    Type,
    is_differentiable,
    is_inexact,
)
from ad_compiler.library.barriers import differentiating
from ad_compiler.library.conversion import cast
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives import callouts, memory
from ad_compiler.primitives.core import zeros
from ad_compiler.primitives.markers import tripwire
from ad_compiler.tracer.staging import Staged, integer, kind_of

_NO_RULE = (
    "a gradient reaches `{}`, which runs as plain Python and has no derivative\n"
    "Give it one with `ad.custom_vjp` or `ad.custom_jvp`, or use `ops.stop_gradient` on it."
)


def _carried_as(dtype: DType) -> DType:
    return FLOAT32 if dtype in HALVES else dtype if is_inexact(dtype) else INT64


class _Expected:
    """The arrays and numbers of a result. Each has a dtype, and a way to find it in the whole."""

    def __init__(self, machine: Machine, name: str, like: Any) -> None:
        self.machine, self.name = machine, name
        self.leaves: list[Any] = []
        self.places: list[tuple[DType, tuple[Any, ...]]] = []
        self.rebuild = self._visit(like, ())

    def _visit(self, like: Any, path: tuple[Any, ...]) -> Callable[[Iterator[Any]], Any]:
        if isinstance(like, (Staged, *NUMBERS)):
            self.leaves.append(like)
            self.places.append((dtype_of(like), path))
            return next
        if like is None:
            return lambda _: None
        merger = self.machine.merger()
        if grown(like) or isinstance(like, boxes.Box) or (parts := merger.parts(like)) is None:
            raise CompileError(
                f"`like` gives a {type_name(like)}, which cannot come back from plain Python",
                "Give arrays and numbers, in tuples, dicts or lists of a fixed length.",
            )
        count = len(like) if isinstance(like, tuple | list) else None
        getter = operator.getitem if isinstance(like, tuple | list | dict) else getattr
        inner = {key: self._visit(x, (*path, (getter, key, count))) for key, x in parts.items()}
        return lambda items: merger.rebuilt(like, {key: x(items) for key, x in inner.items()})

    @property
    def extents(self) -> tuple[Any, ...]:
        return tuple(tuple(map(integer, getattr(x, "extents", ()))) for x in self.leaves)

    def received(self, sources: Sequence[Staged], no_gradient: str) -> Any:
        """The result. A derivative by one of `sources` raises."""
        builder, found = self.machine.builder, []
        failure = CompileError, no_gradient.format(self.name)
        for position, like in enumerate(self.leaves):
            dtype, shape = dtype_of(like), getattr(like, "extents", ())
            blank = zeros(builder, Type(_carried_as(dtype), shape))
            result = callouts.fetch.emit(builder, blank, position=position)
            for source in sources if is_differentiable(dtype) and differentiating.get() else ():
                operands = result, Const(False, BOOL), source.operand
                result = tripwire.emit(builder, *operands, failure=failure)
            found.append((result, dtype, kind_of(like)))
        results = (cast(Staged(x, kind), dtype) for x, dtype, kind in found)
        pairs = zip(results, found, strict=True)
        return self.rebuild(Staged(x.operand, kind) for x, (_, _, kind) in pairs)


def _part(whole: Any, dtype: DType, path: Any, shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    """One result as compiled code takes it. A `TypeError` says how it differs from `like`."""
    for getter, key, count in path:
        try:
            is_alike = count is None or len(whole) == count
            whole = getter(whole, key)
        except (LookupError, TypeError, AttributeError):
            is_alike = False
        if not is_alike:
            raise TypeError("another structure")
    array = np.asarray(whole)
    casting: Any = "same_kind" if type(whole) in (int, float, complex) else "safe"
    if not np.can_cast(array.dtype, dtype, casting):
        raise TypeError(f"the dtype {array.dtype} in place of {dtype}")
    if array.shape != shape:
        raise TypeError(f"the shape {array.shape} in place of {shape}")
    return np.array(array.astype(dtype), _carried_as(dtype), order="C")


def _caller_at(origin: Origin, namespace: dict[str, Any]) -> Callable[..., Any]:
    """Calls from a frame that has the user's line, which logs, tracebacks and debuggers show."""
    text = "\n" * (origin.line - 1) + "__function__(*__args__, **__named__)"
    code = compile(text, origin.file, "eval").replace(co_name=origin.function)
    names = "__function__", "__args__", "__named__"
    return lambda call, shown: eval(code, namespace, dict([*shown, *zip(names, call, strict=True)]))


def _send(machine: Machine, values: Sequence[Staged], callout: callouts.Callout) -> None:
    machine.inputs.constant(callout)
    machine.calls_python = True
    operands: list[Any] = []
    for value in values:
        if sum(memory.words_of(type_of(x)) for x in (*operands, value.operand)) > memory.MOST_WORDS:
            memory.display.emit(machine.builder, *operands, template=callouts.HAND_OVER)
            operands = []
        operands.append(value.operand)
    memory.display.emit(machine.builder, *operands, template=callout.template)


def call_out(
    machine: Machine,
    name: str,
    function: Any,
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
    like: Any = None,
    variables: dict[str, Any] | None = None,
    no_gradient: str = _NO_RULE,
) -> Any:
    """`function(*args, **kwargs)` at run time. The result is as `like`, and None has no value.

    If `like` is a `Remote`, it holds the result. The calling frame shows `variables` as its own.
    """
    kwargs = kwargs or {}

    def known(*values: Any) -> Any:
        named = tuple(zip(kwargs, values[len(args) :], strict=True))
        call = function, values[: len(args)], named
        return _call_out(machine, name, call, like, variables, no_gradient)

    return iteration.with_known_types(machine, known, *args, *kwargs.values())


def _call_out(
    machine: Machine, name: str, call: Any, like: Any, variables: Any, no_gradient: str
) -> Any:
    home = like.slot if isinstance(like, Remote) else None
    export, expected = Exporter(machine), _Expected(machine, name, None if home else like)
    build_call = export(call)
    sources = [x for x in export.staged if is_differentiable(x.dtype)]
    build_rest = export((expected.extents, tuple((variables or {}).items())))
    origin = machine.builder.origin or caller_origin() or Origin("<unknown>", 1, "", name)
    slots, places = machine.slots, expected.places
    here = origin.visible()[0]
    users = (x for x in reversed(machine.scopes) if x.function.__code__.co_filename == here.file)
    caller = _caller_at(here, next((x.function.__globals__ for x in users), {}))
    caught = tuple(kinds for kinds, _ in machine.catching)

    def run(values: Sequence[Any]) -> list[Any]:
        with _restoring(slots), Arrival(values) as arrival:
            (function, args, named), (shapes, shown) = build_call(arrival), build_rest(arrival)
            try:
                result = caller((function, args, dict(named)), shown)
            except BaseException as error:
                if not isinstance(error, caught):
                    raise
                cause = (
                    f"compiled code cannot catch the {type(error).__name__} that `{name}` raises"
                )
                raise CompileError(cause, "Catch it inside that function.", origin) from error
        if arrival.has_changed():
            cause = f"`{name}` has changed an argument, of which compiled code gave it a copy"
            raise CompileError(cause, "Let it change a copy of its own, and return that.", origin)
        if home:
            home.value = result
        try:
            return [_part(result, *x, shape) for x, shape in zip(places, shapes, strict=True)]
        except TypeError as difference:
            kind = ValueError if "shape" in str(difference) else TypeError
            raise explained(kind, f"the result of `{name}` has {difference}", origin) from None

    _send(machine, export.staged, callouts.Callout(name, run))
    return like if home else expected.received(sources, no_gradient)


@contextlib.contextmanager
def _restoring(slots: Sequence[Slot]) -> Iterator[None]:
    """The function may call this very program, with other objects."""
    held = [slot.value for slot in slots]
    try:
        yield
    finally:
        for slot, value in zip(slots, held, strict=True):
            slot.value = value


def remote(machine: Machine, stands_for: type, kind: type[Remote] = Remote) -> Any:
    """A place for an object that plain Python makes at run time."""
    if machine.is_in_recursion:
        raise CompileError(
            f"a {stands_for.__name__} cannot be made in a recursion that data ends",
            "Make it outside, and pass it in.",
        )
    machine.slots.append(slot := Slot())
    return kind(stands_for, slot)


def method_of(owner: Any, name: str) -> Any:
    """What `call_out` takes for a method, which is looked up at run time."""

    def method(receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, name)(*args, **kwargs)

    return types.MethodType(method, owner)
