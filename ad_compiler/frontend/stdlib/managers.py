"""Context managers that run the body of their `with` themselves."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.datamodel.attributes import get_attribute, special_method
from ad_compiler.frontend.effects.door import call_out, method_of
from ad_compiler.frontend.guards import error_state
from ad_compiler.frontend.source import scoping
from ad_compiler.frontend.source.sources import definition_of
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Variables
from ad_compiler.frontend.stdlib import notices
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import require

# Is given the body, and calls it with what `as` binds.
Run = Callable[[Callable[[Any], None]], None]
_FROM_GENERATOR = contextlib._GeneratorContextManager
_LOCKS = type(threading.Lock()), type(threading.RLock())


@dataclass(eq=False)
class Manager:
    run: Run
    # If it only tells the compiler something: what does that for as long as it is open.
    scope: Callable[[], contextlib.AbstractContextManager[Any]] | None = None


def _scoped(scope: Callable[[], Iterator[Any]]) -> Manager:
    opened = contextlib.contextmanager(scope)

    def run(body: Callable[[Any], None]) -> None:
        with opened() as entered:
            body(entered)

    return Manager(run, opened)


def runner_of(machine: Machine, manager: Any) -> Run | None:
    if isinstance(manager, _LOCKS):
        return _around(machine, machine.invoke(_holding, (manager,), {}))
    return manager.run if isinstance(manager, Manager) else None


def methods_of(machine: Machine, manager: Any) -> tuple[Any, Any]:
    """`__enter__` and `__exit__`, which must suppress nothing."""
    enter, leave = (special_method(machine, manager, f"__{n}__") for n in ("enter", "exit"))
    if not (enter and leave) or scoping.may_return_true(definition_of(leave.__func__).node):
        raise CompileError(
            f"`with` cannot be compiled for a {type(manager).__name__}",
            "Put the `with` around the call of the compiled function.",
        )
    return enter, leave


def _around(machine: Machine, generator: Any) -> Run:
    """The body runs where the generator yields, so its errors meet the generator's handlers."""

    def run(body: Callable[[Any], None]) -> None:
        state = machine.heap.fresh(Variables({"$yields": 0}))

        def step(value: Any) -> None:
            require(state["$yields"] == 0, RuntimeError, "generator didn't stop", implicit=False)
            machine.heap.set(state, "$yields", 1)
            body(value)

        iteration.visit(machine, generator, step, lambda: False)
        require(state["$yields"] == 1, RuntimeError, "generator didn't yield", implicit=False)

    return run


@form(_FROM_GENERATOR)
def _from_generator(machine: Machine, function: Any, args: Any, kwargs: Any) -> Manager:
    return Manager(_around(machine, machine.call(function, args, dict(kwargs))))


@form(_FROM_GENERATOR._recreate_cm)
def _as_decorator(machine: Machine, manager: Any) -> Manager:
    parts = (get_attribute(machine, manager, name) for name in ("func", "args", "kwds"))
    return _from_generator(machine, *parts)


@parsed
def _suppressing(kinds: Any) -> Iterator[None]:
    try:  # noqa: SIM105
        yield
    except kinds:
        pass


@form(contextlib.suppress)
def _suppress(machine: Machine, *kinds: Any) -> Manager:
    return Manager(_around(machine, machine.invoke(_suppressing, (kinds,), {})))


@form()
def _on_lock(machine: Any, lock: Any, name: Any = "") -> None:
    call_out(machine, name, method_of(lock, name))


@parsed
def _holding(lock: Any) -> Iterator[bool]:
    _on_lock(lock, "acquire")
    try:
        yield True
    finally:
        _on_lock(lock, "release")


@form(np.errstate)
def _errstate(machine: Machine, **modes: Any) -> Manager:
    error_state.require_quiet(modes.values())

    def scope() -> Iterator[None]:
        machine.open_errstates += 1
        try:
            yield
        finally:
            machine.open_errstates -= 1

    return _scoped(scope)


@form(np.geterr)
def _geterr(machine: Machine) -> dict[str, Any]:
    if machine.open_errstates:
        raise CompileError(
            "NumPy's error state cannot be read or set inside `np.errstate`",
            "Use another `np.errstate`.",
        )
    constant = machine.inputs.constant
    machine.inputs.require(f"{constant(np.geterr)}() == {constant(machine.callers_modes)}")
    return machine.heap.fresh(dict(machine.error_modes))


@form(np.seterr)
def _seterr(
    machine: Machine,
    all: Any = None,
    divide: Any = None,
    over: Any = None,
    under: Any = None,
    invalid: Any = None,
) -> dict[str, Any]:
    """Compiled code is silent in any case. The launcher passes on what the call leaves."""
    modes = {"all": all, "divide": divide, "over": over, "under": under, "invalid": invalid}
    error_state.require_quiet(modes.values())
    before = _geterr(machine)
    for kind, old in before.items():
        if (new := modes[kind] or all or old) is not old:
            machine.change(machine.error_modes, kind, new)
    return before


class _Recorded:
    """What `catch_warnings(record=True)` binds. Nothing can be asked of it."""

    @parsed
    def __getattr__(self, name: str) -> Any:
        raise CompileError("compiled code cannot record warnings", "Record them outside.")

    @parsed
    def __len__(self) -> int:
        return self.length


@form(warnings.catch_warnings)
def _catch_warnings(machine: Machine, **options: Any) -> Manager:
    def scope() -> Iterator[Any]:
        with notices.catching(machine, **options):
            yield _Recorded() if options.get("record") else None

    return _scoped(scope)
