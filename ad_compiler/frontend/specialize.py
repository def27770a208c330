"""From a callable and example arguments to a program: IR, guards, and how to give its result."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_compiler.frontend.datamodel import lists
from ad_compiler.frontend.guards.error_state import CallersState
from ad_compiler.frontend.guards.inputs import Inputs
from ad_compiler.frontend.outputs.guesses import can_start_over, can_tell
from ad_compiler.frontend.outputs.reshapes import settle_reshapes
from ad_compiler.frontend.outputs.results import Results
from ad_compiler.frontend.outputs.sharing import Sharing
from ad_compiler.frontend.outputs.stamping import needs_more_stamps
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.frontend.state.assumptions import Assumptions, History, Reconsider, reconsider_with
from ad_compiler.frontend.state.failures import screened
from ad_compiler.frontend.state.known_arrays import NeedsKnownArray
from ad_compiler.frontend.state.limits import MOST_ATTEMPTS, MOST_DEFERRED, TooLarge
from ad_compiler.frontend.syntax.interpreter import Interpreter
from ad_compiler.ir import sizes
from ad_compiler.ir.facts import Respecialize
from ad_compiler.ir.nodes import Block, free_variables
from ad_compiler.ir.origin import CompileError, Origin, explained
from ad_compiler.ir.types import category
from ad_compiler.primitives import memory
from ad_compiler.tracer.staging import NeedsConstant, Unreachable, staging

# The evaluator takes many Python frames for each of the program's.
_FRAMES = 12_000


@dataclass
class Program:
    """`body` still has NumPy's semantics: any array may be a view, and may be written."""

    body: Block
    inputs: Inputs
    results: Results
    # The error that ends every call, after the body has run. No guard covers its cause.
    failure: BaseException | None
    # What a failure at run time has to do: see unwinding.py.
    is_exposed: bool
    is_careful: bool
    reports: dict[int, Results]
    unreported: tuple[type[BaseException], ...]
    notices: tuple[tuple[str, Origin | None], ...]  # warnings, each with its line
    guesses: dict[Any, tuple[bool, str]]  # those after whose failure the call may start over
    constant_names: dict[float, str]


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def specialize(
    callee: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    careful: bool = False,
) -> Program:
    """The guards call the arguments `a0`, `a1`, ... and the keyword arguments `kwargs`."""
    assumed = Assumptions(careful=careful, is_rerun=careful)
    first_error: BaseException | None = None
    refusal: BaseException | None = None  # the first that was put off
    error_state = CallersState()
    for _ in range(MOST_ATTEMPTS):
        machine = Interpreter(history, assumed)
        try:
            with staging(machine), np.errstate(all="ignore"):
                program = _evaluate(machine, callee, args, kwargs)
            if machine.numpy_used_at is not None:
                error_state.guard(machine.inputs, machine.numpy_used_at)
            return program
        except Reconsider:
            continue
        except Respecialize as finding:
            _learn(finding, machine.inputs, assumed)
        except TooLarge as limit:
            raise (
                refusal or first_error or CompileError(limit.cause, limit.remedy, _origin(machine))
            ) from None
        except AssertionError:  # a fault of the compiler
            raise
        except Exception as raised:
            error = screened(raised)
            if machine.is_in_doubt:
                assumed.guesses_dtypes = True
            elif machine.inputs.columns:
                assumed.separate_floats = True
            elif isinstance(error, CompileError) and machine.inputs.made_floats_vary:
                assumed.constant_floats = True  # the program may need them as constants
            elif _unrolling_may_cure(error, machine) and not first_error:
                first_error = _located(error, machine)
                assumed = assumed.about_inputs(unroll_short_loops=True, lookups=assumed.lookups)
            elif isinstance(error, NeedsConstant) and error.keyed - assumed.lookups:
                first_error, assumed = (
                    None,
                    assumed.about_inputs(lookups=assumed.lookups | error.keyed),
                )
            elif line := _deferrable(error, assumed):
                refusal, first_error = refusal or _located(error, machine), None
                assumed.deferred.add(line)
                assumed = assumed.about_inputs(lookups=assumed.lookups)
            elif kinds := _more_tables(error, machine.inputs):
                assumed = Assumptions(careful=careful, is_rerun=careful, constant_tables=kinds)
                first_error = refusal = None
            else:
                raise _obstacle(refusal, _located(error, machine), error) from None
    raise CompileError(
        f"the program was not compiled within {MOST_ATTEMPTS} attempts",
        "Use arrays in place of lists that are changed, or compile parts of it separately.",
        _origin(machine),
    )


def _obstacle(deferred: Any, located: BaseException, last: Exception) -> BaseException:
    """What to report. A refusal in the program's own branch does not stop every call."""
    stops_all = isinstance(last, CompileError) and not last.is_conditional
    is_aside = deferred is None or (stops_all and not deferred.origin.internal)
    return (located if is_aside else deferred).with_traceback(None)


def _unrolling_may_cure(error: Exception, machine: Interpreter) -> bool:
    """Not if it is a branch on the data that decides which keys a dict has."""
    if not (isinstance(error, NeedsConstant) and machine.kept_short_loop):
        return False
    return not (error is machine.data_decides_keys and error.keyed)


def _more_tables(error: Exception, inputs: Inputs) -> str:
    """Integers and flags are tried as constants first, since floats are more likely to change."""
    if not isinstance(error, NeedsConstant | NeedsKnownArray):
        return ""
    untried = {category(x.type.dtype) for x in inputs.tables} - set(inputs.assumed.constant_tables)
    return next((kinds for kinds in ("biu", "biufc") if untried & set(kinds)), "")


def _deferrable(error: Exception, assumed: Assumptions) -> Origin | None:
    """The line of a refusal that may wait until the data takes its branch."""
    if not (isinstance(error, CompileError) and error.is_conditional and error.origin):
        return None
    is_new = error.origin.frame not in assumed.deferred and len(assumed.deferred) < MOST_DEFERRED
    return error.origin.frame if is_new else None


def _located(error: Exception, machine: Interpreter) -> BaseException:
    if not isinstance(error, CompileError):
        located = explained(type(error), str(error), _origin(machine))
        for note in getattr(error, "__notes__", ()):
            located.add_note(note)
        return located
    return CompileError(error.cause, error.remedy, error.origin or _origin(machine))


def _origin(machine: Interpreter) -> Origin | None:
    origin = machine.builder.origin
    is_users = origin is not None and not origin.visible()[0].internal
    return origin if is_users else caller_origin() or origin


def _learn(finding: Respecialize, inputs: Inputs, assumed: Assumptions) -> None:
    first, *sharing = inputs.symbol_keys[finding.symbol]  # type: ignore[index]
    if sharing:  # the other extents need not follow
        assumed.unshared.add(inputs.facts.examples[finding.symbol])
        return
    keys = {symbol: inputs.symbol_keys[symbol][0] for symbol in sizes.symbols(finding.value)}
    example = inputs.facts.examples[finding.symbol]

    def value(known: dict[Any, sizes.Extent]) -> sizes.Extent:
        if not known.keys() >= set(keys.values()):
            return example
        return sizes.substitute(finding.value, lambda symbol: known[keys[symbol]])

    assumed.bindings[first] = value


def _evaluate(machine: Interpreter, callee: Any, args: Any, kwargs: dict[str, Any]) -> Program:
    inputs, results = machine.inputs, Results(machine)
    function = inputs.take(callee, inputs.root(callee))
    values = inputs.arguments(args)
    for items, column in inputs.columns.values():
        items[:] = [lists.of_floats(machine, column)]
    named = inputs.argument(kwargs, "kwargs") if kwargs else {}
    builder, assumed, failure = machine.builder, machine.assumed, None
    body = builder.block
    with contextlib.suppress(Unreachable):
        try:
            value = machine.call(function, values, dict(named))
        except Exception as error:
            if not machine.is_programs(error) or not _must_run(machine, error):
                raise
            value, failure = None, _located(error, machine)
        with machine.not_unwinding():
            builder.origin = machine.returned_at
            results.collect(value)
    lists.confirm_shared_writes(machine)
    body.params, body.results = list(inputs.parameters), list(results.outputs)
    if machine.is_in_doubt and (machine.reads_complex_dtype or failure or can_tell(body)):
        assumed.guesses_dtypes = True
        raise Reconsider
    sharing = Sharing(body)
    for var in sharing.written() & inputs.tables.keys() if assumed.constant_tables else ():
        if category(var.type.dtype) in assumed.constant_tables:
            reconsider_with(assumed.written_tables, [inputs.tables[var]])
    if is_careless := builder.is_exposed and not assumed.careful and sharing.is_seen_outside():
        assumed.careful = True  # it cannot be run again after a failure
    if needs_more_stamps(machine, results, sharing) or is_careless:
        raise Reconsider
    if stray := free_variables(body):
        raise CompileError(
            "a function or an iterator that was made in a run-time branch or loop is used after it",
            "Define it outside, and pass it what it needs as arguments.",
            next((var.node.origin for var in stray if var.node), None),
        )
    settle_reshapes(body, inputs)
    for size, relation in machine.facts.conditions:
        inputs.require(f"{inputs.spell(size)} {relation} 0")
    unwinding = builder.reports_in(body), tuple(builder.unreported), tuple(machine.notices)
    guesses = machine.guesses if machine.guesses and can_start_over(body) else {}
    caring = builder.is_exposed, assumed.careful, *unwinding
    return Program(body, inputs, results, failure, *caring, guesses, machine.constant_names)


def _must_run(machine: Interpreter, error: Exception) -> bool:
    """Whether what has been evaluated has effects, or may fail in another way, before `error`."""
    body = Block(list(machine.inputs.parameters), machine.builder.block.nodes)
    earlier = {node.attrs["error"] for node in body.walk() if node.op is memory.check}
    has_rival = bool(earlier - {type(error), CompileError})
    return has_rival or bool(machine.heap.initial) or Sharing(body).is_seen_outside()
