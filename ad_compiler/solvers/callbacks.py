"""What a solver needs to know of a user's callback, and other ways to run one.

A callback is usually a closure. Staged in a block of its own, it shows what it has captured: the
block's free variables.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Sequence
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration
from ad_compiler.frontend.effects.exports import Exporter
from ad_compiler.frontend.regions import derivatives
from ad_compiler.frontend.regions.barriers import WithoutBarriers
from ad_compiler.frontend.regions.flatness import dependences, has_slope, reached
from ad_compiler.frontend.state import layouts
from ad_compiler.frontend.state.heap import COPIED
from ad_compiler.frontend.state.values import Closure
from ad_compiler.ir.builder import substitute, with_extents
from ad_compiler.ir.nodes import (
    JVP,
    LOOP,
    RECURSIVE,
    VJP,
    Block,
    Const,
    Node,
    Var,
    as_operand,
    free_variables,
    type_of,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import INDEX, is_differentiable
from ad_compiler.library import arithmetic, conversion, shapes
from ad_compiler.primitives import callouts, memory, routines
from ad_compiler.primitives import elementwise as ew
from ad_compiler.runtime.api.gradients import staged_form
from ad_compiler.runtime.jit.compiled import Compiled
from ad_compiler.solvers.steering import intrinsic
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, Unreachable, extent_of, require

# The calls of plain Python that solvers make have names that begin so. They have no effects.
SCIPY = "scipy."
_KEEPS_CHANGING = (
    "a solver's callback changes an array outside itself in every call\nLet it change a copy."
)
_LONGEST_LIGHT_LOOP = 32
_GOLDEN = 0.6180339887498949
# These are constant between the places where they jump.
_STEPS = {"less", "less_equal", "greater", "greater_equal", "floor", "ceil", "rint", "trunc"}
_STEPS |= {"sign", "copysign", "floor_divide", "remainder", "fmod", "argmax", "argmin"}
# The slopes of these are.
_KINKS = {"absolute", "maximum", "minimum", "max", "min", "relu"}


class Callback:
    """A function of arrays and numbers, staged once. Its results are as flat as a tuple."""

    def __init__(self, machine: Machine, function: Any, args: Sequence[Any], order: int) -> None:
        self.args = [derivatives.as_staged(iteration.for_library(machine, x)) for x in args]
        self.block = Block([Var(type_of(x.operand)) for x in self.args])
        self.outputs: Any = None

        def run() -> None:
            given = [Staged(*pair) for pair in zip(self.block.params, self.kinds, strict=True)]
            result = machine.call(function, list(map(derivatives.writable, given)))
            result = derivatives.map_leaves(machine, functools.partial(_array, machine), result)
            self.outputs = derivatives.Leaves(machine, result, derivatives.is_array)
            self.block.results = [x.operand for x in self.outputs.items]

        origin = machine.builder.origin
        with derivatives.at_order(order), machine.not_unwinding():
            path = machine.explore(run, self.block)
        machine.builder.origin = origin
        if path.changes is None:  # it always raises
            machine.call(function, args)
            raise Unreachable
        free = free_variables(self.block)
        self.free = with_extents(list(free), set(free))
        self.changes_objects = any(place.key is not COPIED for place in path.changes)
        self.calls_python = any(map(_calls_python, self.block.walk()))

    @property
    def changes(self) -> bool:
        free = set(self.free)
        return self.changes_objects or any(_stores_into(x, free) for x in self.block.walk())

    @property
    def kinds(self) -> list[Kind]:
        return [x.kind for x in self.args]

    @property
    def floats(self) -> list[Var]:
        """What it has captured that a derivative could be by."""
        return [x for x in self.free if x.type.is_value and is_differentiable(x.type.dtype)]


def _array(machine: Machine, value: Any) -> Any:
    return value if value is None else iteration.for_library(machine, value)


def _stores_into(node: Node, outside: Any) -> bool:
    if node.op not in (memory.write, memory.accumulate, memory.append):
        return False
    return node.operands[0] in outside or layouts.view_chain(node.operands[0])[0] in outside


def _calls_python(node: Node) -> bool:
    callee = node.op is memory.display and callouts.callee_of(node.attrs["template"])
    return bool(callee and not callee[0].startswith(SCIPY))


@intrinsic
def effects_of(machine: Machine, function: Any, *args: Any) -> str:
    """It "changes" something, or only "shows" text, or else has none."""
    callback = Callback(machine, function, args, 0)
    if callback.changes or callback.calls_python:
        return "changes"
    return "shows" if any(map(_shows, callback.block.walk())) else ""


@intrinsic
def captured_by(machine: Machine, function: Any, *args: Any) -> tuple[Staged, ...]:
    return tuple(Staged(x, Kind.NDARRAY) for x in Callback(machine, function, args, 0).floats)


@intrinsic
def parameter_count(machine: Machine, function: Any) -> int:
    """Of those that can be given by position."""
    if isinstance(function, Closure):
        declared = function.definition.node.args
        return len(declared.posonlyargs) + len(declared.args)
    parameters = inspect.signature(function).parameters.values()
    return sum(x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters)


def _refuse_effects(callback: Callback) -> None:
    if callback.changes or callback.calls_python:
        deed = "changes something outside itself" if callback.changes else "calls plain Python"
        raise CompileError(
            f"a solver's callback {deed}, and its derivative would run it again",
            "Let it only compute its result.",
        )


@intrinsic
def require_pure(machine: Machine, function: Any, *args: Any) -> None:
    """Before a search in compiled code. What a callback leaves behind would have no derivative."""
    if derivatives.order.get():
        _refuse_effects(Callback(machine, function, args, 0))


@intrinsic
def quietly(machine: Machine, function: Any, *args: Any) -> Any:
    """A call that plain Python does not make, so it neither prints nor warns."""
    nodes = machine.builder.block.nodes
    start = len(nodes)
    result = machine.call(function, args)
    added = Block(nodes=nodes[start:])
    _silence(added)
    nodes[start:] = added.nodes
    return result


def _shows(node: Node) -> bool:
    if node.op is not memory.display or memory.is_report(node):
        return False
    template = node.attrs["template"]
    return template != callouts.HAND_OVER and not callouts.callee_of(template)


def _silence(block: Block) -> None:
    block.nodes[:] = [node for node in block.nodes if not _shows(node)]
    for node in block.nodes:
        for region in node.regions:
            _silence(region)


def _spliced(machine: Machine, callback: Callback, variables: Any, values: Any) -> list[Staged]:
    """The callback's code at the cursor, with `values` for these of its variables."""
    rewriter = WithoutBarriers(machine.builder)
    for var, value in zip(variables, values, strict=True):
        if var.type == INDEX:
            rewriter.mapping[var] = as_operand(extent_of(value))
        else:
            shape = substitute(var.type.shape, rewriter.mapping)
            value = conversion.cast(value, var.type.dtype)
            message = "a solver gave its callback the shape {} in place of {}"
            rewriter.mapping[var] = conversion.with_extents(value, shape, message).operand
    origin = machine.builder.origin
    with machine.not_unwinding():
        results = rewriter.splice(callback.block)
    machine.builder.origin = origin
    return [Staged(x, like.kind) for x, like in zip(results, callback.outputs.items, strict=True)]


@staged_form
def _as_program(machine: Machine, _: Any, callback: Callback, /, *values: Any) -> Any:
    results = _spliced(machine, callback, [*callback.free, *callback.block.params], values)
    results = [conversion.copy(x) if x.kind is Kind.NDARRAY else x for x in results]
    return tuple(results) if isinstance(callback.outputs.value, tuple) else results[0]


def _program(callback: Callback) -> Any:
    _refuse_effects(callback)
    if not all(x.type.is_value for x in callback.free):
        raise CompileError(
            "a solver's callback uses a list of run-time length", "Make that an array first."
        )
    captured = (Staged(x, Kind.NDARRAY if x.type.shape else Kind.SCALAR) for x in callback.free)
    return functools.partial(Compiled(_as_program, ((_as_program, callback),)), *captured)


@intrinsic
def compiled(machine: Machine, function: Any, *args: Any) -> Any:
    """For SciPy to call: `function` as a program of its own, for arguments like these."""
    return _program(Callback(machine, function, args, 0))


def _is_clamp(store: Node, steady: Any) -> bool:
    """Whether it replaces some elements by constants, whatever the callback's arguments are."""
    target, value = store.operands[:2]

    def is_plain(x: Any) -> bool:
        if x is target or isinstance(x, Const):
            return True
        op = x.node and x.node.op
        return op in (ew.where, ew.maximum, ew.minimum) and all(map(is_plain, x.node.operands[-2:]))

    return store.op is memory.write and is_plain(value) and steady(value) and steady(target)


def _clamps(callback: Callback) -> list[Node]:
    """Its writes to what it has captured, if they are all clamps that every call makes."""
    block = callback.block
    stores = [node for node in block.walk() if _stores_into(node, set(callback.free))]
    varied = reached(dependences(block), block.params) if stores else set()
    if all(node in block.nodes and _is_clamp(node, lambda x: x not in varied) for node in stores):
        return stores
    return []


@intrinsic
def settled(machine: Machine, function: Any, *args: Any) -> Any:
    """As `compiled`, for a solver that is sure to make this very call.

    A callback may clamp an array that it has captured. One call here does that for good, and the
    program only checks that there is nothing left to change.
    """
    callback = Callback(machine, function, args, 0)
    if callback.changes_objects or callback.calls_python or not _clamps(callback):
        return _program(callback)
    machine.call(quietly, (function, *args))
    callback = Callback(machine, function, args, 0)
    for store in _clamps(callback):
        with machine.builder.inside(Block()) as checks, machine.not_unwinding():
            old, new = (Staged(x, Kind.NDARRAY) for x in store.operands[:2])
            is_same = ((old == new) | ((old != old) & (new != new))).all()
            require(is_same, CompileError, _KEEPS_CHANGING, implicit=False)
        position = callback.block.nodes.index(store)
        callback.block.nodes[position : position + 1] = checks.nodes
    return _program(callback)


def _is_light(node: Node) -> bool:
    """Whether plain Python runs it about as fast as SciPy's own code runs between two calls."""
    if node.op is LOOP:
        return isinstance(stop := node.attrs["stop"], int) and stop <= _LONGEST_LIGHT_LOOP
    return node.op not in (RECURSIVE, memory.display, VJP, JVP)


def _rounded_as(plain: Any, program: Any, *args: Any) -> Any:
    """Plain Python may read something that compiled code has changed, so the program decides."""
    value = program(*args)
    with contextlib.suppress(Exception):
        own = plain(*copy.deepcopy(args))
        if own.shape == value.shape and abs(own - value).max() <= 1e-13 * (1 + abs(value).max()):
            return own
    return value


@intrinsic
def rounded_as_python(machine: Machine, function: Any, *args: Any) -> Any:
    """As `compiled`, for a search that takes differences of one array, or compares its values.

    Those magnify the last bit 10**8 times. So that comes from plain Python, where this is cheap.
    """
    program = _program(callback := Callback(machine, function, args, 0))
    if all(map(_is_light, callback.block.walk())):
        with contextlib.suppress(CompileError), machine.transaction():
            Exporter(machine)(function)
            return functools.partial(_rounded_as, function, program)
    return program


@intrinsic
def scattered(machine: Machine, like: Any, seed: int = 0) -> Any:
    """Numbers between 1/2 and 3/2 that follow no pattern which a model is likely to share."""
    count = conversion.arange(like.size) + (1 + 97 * seed)
    return conversion.cast(
        shapes.reshape(count * count * _GOLDEN % 1 + 0.5, like.shape), like.dtype
    )


@intrinsic
def probed(machine: Machine, function: Any, args: Any, tangents: Any) -> Any:
    """`function(*args)`, and its derivative along `tangents` as all that it has captured moves too.

    An integrator that controls the error of both resolves what any derivative will depend on.
    """
    callback = Callback(machine, function, args, derivatives.order.get() + 1)
    _silence(callback.block)
    captured = [Staged(x, Kind.NDARRAY) for x in callback.floats]
    moves = [
        scattered(machine, x, k + 1) * arithmetic.where((x == 0) | ~arithmetic.isfinite(x), 1, x)
        for k, x in enumerate(captured)
    ]

    def run(given: list[Staged]) -> tuple[Any, None]:
        return _spliced(machine, callback, [*callback.block.params, *callback.floats], given)[
            0
        ], None

    inputs = [*callback.args, *captured]
    outputs, _, moved = derivatives.jvp(machine, run, inputs, [*tangents, *moves], "probe")
    return outputs.value, moved[0]


def _is_step(node: Node) -> bool:
    if node.op is ew.cast:
        return node.result.type.dtype.kind in "iu"
    is_kink = node.op.name in _KINKS and derivatives.order.get() > 1
    return is_kink or node.op.name in _STEPS or node.op is routines.searchsorted


@intrinsic
def switches(machine: Machine, function: Any, *args: Any) -> tuple[tuple[Staged, ...], bool]:
    """What decides for which first argument `function`, or beyond first order its slope, may jump.

    It is these captured values, and perhaps the other arguments.
    """
    callback = Callback(machine, function, args, 0)
    graph, results = dependences(callback.block), set(callback.block.results)
    varied = reached(graph, callback.block.params, has_slope)
    tested = {
        x
        for node in callback.block.walk()
        if _is_step(node)
        and any(x in varied and has_slope(x) for x in node.operands if isinstance(x, Var))
        and results & reached(graph, node.results)
        for x in node.operands
    }

    def is_tested(var: Var) -> bool:
        return not tested.isdisjoint(reached(graph, [var], has_slope))

    captured = tuple(Staged(x, Kind.NDARRAY) for x in callback.floats if is_tested(x))
    return captured, any(map(is_tested, callback.block.params[1:]))
