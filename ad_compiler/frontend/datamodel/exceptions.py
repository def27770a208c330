"""`try`: an error that is certain at compile time reaches its handler. catching.py has others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state import failures
from ad_compiler.ir.nodes import IF, Block
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import memory
from ad_compiler.primitives.matrices import FORESEEN

_CAUSE = "compiled code cannot catch the {} that is raised here at run time"
_REMEDY = "Test for the condition with `if`."


def is_awaited(machine: Machine, error: BaseException) -> bool:
    """Whether a `raise` statement leads straight to a handler."""
    depths = [depth for kinds, depth in machine.catching if isinstance(error, kinds)]
    if is_next := bool(depths) and depths[-1] == machine.depth:
        machine.awaited[id(error)] = error
    return is_next


def refuse_to_catch(machine: Machine, error: type) -> NoReturn:
    machine.fail(CompileError, f"{_CAUSE.format(error.__name__)}\n{_REMEDY}")


def watch(machine: Machine, kinds: tuple[Any, ...], body: Callable[[], None], guards: bool) -> Any:
    """Run the body of a `try` whose handlers catch `kinds`, and return what they must handle.

    With `guards`, a check that they would catch fails as a refusal.
    """
    block, scopes = machine.builder.block, len(machine.scopes)
    count, outer = len(block.nodes), machine.catching
    machine.catching = [*outer, (kinds, machine.depth)]
    try:
        body()
    except Exception as error:
        is_raised = id(error) in machine.awaited
        is_ours = (
            isinstance(error, CompileError | AssertionError | RecursionError) and not is_raised
        )
        if is_ours or not isinstance(error, kinds):
            raise
        if not is_raised and (refusal := failures.screened(error)) is not error:
            raise refusal from None
        # A handler of everything would also swallow a fault of the compiler.
        is_doubtful = issubclass(Exception, kinds) and failures.may_be_accident(error)
        if is_doubtful and not is_raised:
            raise CompileError(
                f"this {type(error).__name__} cannot be caught in compiled code: {error}", _REMEDY
            ) from None
        del machine.scopes[scopes:]
        return error
    finally:
        machine.catching = outer
        guard(machine, Block(nodes=block.nodes[count:]), kinds, guards)
    return None


def guard(machine: Any, block: Block, kinds: Any, checks: bool = True) -> None:
    """A failure that a handler waits for is a refusal, or has the call made again with care."""
    builder = machine.builder
    arms = (arm for x in block.nodes if x.op is IF and not x.results for arm in x.regions)
    direct = {node for each in (block, *arms) for node in each.nodes}
    for node in block.walk():
        if node.op is memory.check and checks and issubclass(error := node.attrs["error"], kinds):
            builder.is_exposed |= node in direct
            parts = _CAUSE.format(error.__name__), node.attrs["message"]
            message = f"{': '.join(filter(None, parts))}\n{_REMEDY}"
            node.attrs |= {"error": CompileError, "message": message, "implicit": False, "of": None}
        elif (failure := getattr(node.op, "failure", None)) and issubclass(failure[0], kinds):
            builder.is_exposed = True
            if node.op not in FORESEEN:
                builder.unreported.add(failure[0])
