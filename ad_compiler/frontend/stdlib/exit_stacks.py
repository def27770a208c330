"""`contextlib.ExitStack`, for managers that suppress nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import Model
from ad_compiler.frontend.stdlib import managers
from ad_compiler.tracer.staging import NeedsConstant


class ExitStack(Model):
    stands_for = contextlib.ExitStack
    _exits: Any  # each takes the arguments of `__exit__`

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._exits:
            *earlier, last = self._exits
            self._exits = tuple(earlier)
            with _then(self, failure):
                last(*failure)

    def callback(self, callback: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._exits = (*self._exits, lambda *_: callback(*args, **kwargs))
        return callback

    def enter_context(self, cm: Any) -> Any:
        entered, leave = _entered(self, cm)
        if leave is not None:
            self._exits = (*self._exits, leave)
        return entered


class _Finally(Model):
    """Goes on with the rest of a stack, which learns of an error that an exit has raised."""

    stands_for = object
    _stack: Any
    _failure: Any

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*(self._failure if failure[0] is None else failure))


@form()
def _then(machine: Any, stack: Any, failure: Any = None) -> Any:
    return machine.merger().new_object(_Finally, {"_stack": stack, "_failure": failure})


@form(contextlib.ExitStack)
def _new(machine: Machine) -> Any:
    return machine.merger().new_object(ExitStack, {"_exits": ()})


@contextlib.contextmanager
def opened(machine: Machine, manager: Any) -> Iterator[None]:
    """Around a `with`. What its stack tells the compiler holds until the statement ends."""
    with contextlib.ExitStack() as scopes:
        if isinstance(manager, ExitStack):
            machine.exit_stacks[id(manager)] = machine.depth, scopes
            scopes.callback(machine.exit_stacks.pop, id(manager), None)
        yield


@form()
def _entered(machine: Any, stack: Any, manager: Any = None) -> tuple[Any, Any]:
    if managers.runner_of(machine, manager) is None:
        enter, leave = managers.methods_of(machine, manager)
        return machine.call(enter), leave
    depth, scopes = machine.exit_stacks.get(id(stack), (None, None))
    if getattr(manager, "scope", None) is None or depth != machine.depth:
        raise NeedsConstant(
            "an ExitStack cannot enter this manager here", "Give the manager a `with` of its own."
        )
    return scopes.enter_context(manager.scope()), None
