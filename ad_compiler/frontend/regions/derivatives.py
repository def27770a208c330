"""Staging a function as the region of a derivative node."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine, Path
from ad_compiler.frontend.datamodel import iteration, unboxing
from ad_compiler.frontend.regions.barriers import WithoutBarriers, refuse_crossings
from ad_compiler.frontend.regions.bisections import refuse_bisections
from ad_compiler.frontend.regions.flatness import note_flat_inputs
from ad_compiler.frontend.regions.rebuilding import call_rebuilt
from ad_compiler.frontend.state import boxes, variants
from ad_compiler.frontend.state.abstract_values import Group, opened
from ad_compiler.frontend.state.merging import collector
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import (
    NUMBERS,
    Choice,
    Lookup,
    Model,
    StagedParameter,
    grown,
    is_special_number,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir import types
from ad_compiler.ir.builder import Rewriter, twins
from ad_compiler.ir.nodes import (
    CHECKPOINT,
    CUSTOM,
    JVP,
    PULLBACK,
    VJP,
    Block,
    Const,
    Node,
    Op,
    Var,
    type_of,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import PULLBACK as PULLBACK_TYPE
from ad_compiler.ir.types import is_floating
from ad_compiler.library import reductions
from ad_compiler.library.barriers import differentiating, marking
from ad_compiler.library.conversion import asarray, cast, copy, with_extents
from ad_compiler.library.promotion import dtype_of
from ad_compiler.primitives import callouts, memory
from ad_compiler.primitives.core import zeros
from ad_compiler.primitives.elementwise import NOT_WHOLE
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, Unreachable, kind_of, require

# Takes a value for each input, and gives what is differentiated and what is not.
Function = Callable[[list[Staged]], tuple[Any, Any]]

DEEPEST_RULE = 4
_rule_depth = ContextVar("rule_depth", default=0)
# How many derivatives are taken of the code at the cursor.
order = ContextVar("order", default=0)


class RunsOnce(CompileError):
    """The function cannot be repeated, because it takes results from plain Python."""


@contextlib.contextmanager
def _setting(variable: ContextVar[int], value: int) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def at_order(count: int) -> contextlib.AbstractContextManager[None]:
    """For a rule, which itself stands for one of the derivatives."""
    return _setting(order, max(count, 0))


def receives(block: Block) -> bool:
    return any(node.op is callouts.fetch for node in block.walk())


def returning(value: Any) -> Any:
    """A function that compiled code can call, which ignores its arguments."""
    return functools.partial(_first, value)


@form()
def _first(machine: Any, value: Any, /, *_: Any) -> Any:
    return value


def map_leaves(
    machine: Machine, function: Callable[[Any], Any], value: Any, shares: bool = False
) -> Any:
    """`value` with `function` applied to all that is not a tuple, list, dict or plain object.

    If the result `shares` with `value`, a container in which nothing changes is not rebuilt.
    """
    merger = machine.merger()
    machine.inputs.require_items(value)
    if isinstance(value, boxes.Box) or boxes.overrides(value):
        raise _loses_class(value)
    parts = None if grown(value) or isinstance(value, Lookup) else merger.parts(value)
    if parts is None:
        return function(value)
    mapped = {key: map_leaves(machine, function, part, shares) for key, part in parts.items()}
    if isinstance(value, Model) and not shares:  # its derivative has the same structure
        mapped = {key: mapped[key] if _is_floating(x) else x for key, x in parts.items()}
    is_same = shares and all(mapped[key] is part for key, part in parts.items())
    return value if is_same else merger.rebuilt(value, mapped)


def _loses_class(number: Any) -> CompileError:
    return CompileError(
        f"a {type(number).__name__} would lose its class in this transform",
        "Convert it with `float` first.",
    )


def _is_floating(value: Any) -> bool:
    return isinstance(value, Staged) and types.is_differentiable(value.dtype)


def is_array(value: Any) -> bool:
    return isinstance(value, (Staged, *NUMBERS))


def is_differentiable(value: Any) -> bool:
    """Integer Tensors are, as in MindSpore."""
    return is_array(value) and (
        types.is_differentiable(dtype_of(value)) or kind_of(value) is Kind.TENSOR
    )


def as_staged(value: Any) -> Staged:
    if isinstance(value, Variant):
        return variants.unrounded(value)
    if isinstance(value, Staged):
        return value
    return Staged(cast(value, dtype_of(value)).operand, kind_of(value))


class Leaves:
    """The leaves of a value that `chosen` accepts, and that value with others in their place."""

    def __init__(self, machine: Machine, value: Any, chosen: Callable[[Any], bool]) -> None:
        self.machine, self.value, self.chosen = machine, value, chosen
        found: list[Any] = []
        map_leaves(machine, found.append, value)
        self.originals = list(filter(chosen, found))  # a constant is still a constant here
        self.items = list(map(as_staged, self.originals))

    def replaced(self, items: Sequence[Any], keep_others: bool = True) -> Any:
        remaining = iter(items)

        def replacement(leaf: Any) -> Any:
            if not self.chosen(leaf):
                return leaf if keep_others else None
            if keep_others and isinstance(leaf, float) and is_special_number(leaf):
                raise _loses_class(leaf)
            return next(remaining)

        return map_leaves(self.machine, replacement, self.value, shares=keep_others)

    def matching(self, other: Any, what: str) -> list[Any]:
        """What stands at the places of the leaves in a value of the same structure."""
        parts, found = self.machine.merger().parts, []

        def visit(own: Any, theirs: Any) -> None:
            if (inner := parts(own)) is None:
                found.extend([theirs] * self.chosen(own))
                return
            others = dict.fromkeys(inner) if theirs is None else parts(theirs)
            if others is None or others.keys() != inner.keys():
                raise TypeError(f"{what} must have the same structure as the value it belongs to")
            for key, part in inner.items():
                visit(part, others[key])

        visit(self.value, other)
        return found


def conformed(machine: Machine, value: Any, like: Staged, what: str) -> Any:
    """A tangent or a cotangent with the type of `like`. None is zero."""
    if value is None:
        return Staged(zeros(machine.builder, type_of(like.operand)), like.kind)
    value = asarray(iteration.for_library(machine, value))
    if not like.ndim and value.extents == (1,) * value.ndim:
        value = value.reshape(())
    message = f"{what} has shape {{}}, but the value it belongs to has shape {{}}"
    return with_extents(cast(value, like.dtype), like.extents, message)


def _seed(machine: Machine, value: Any, like: Staged, what: str) -> Any:
    """A tangent or a cotangent from the caller, which an integer dtype must not truncate."""
    seed = conformed(machine, value, like, what)
    if value is not None and like.dtype.kind in "iu":
        is_exact = reductions.all(seed == asarray(iteration.for_library(machine, value)))
        require(is_exact, TypeError, NOT_WHOLE, implicit=False)
    return seed.operand


def _like(var: Var, value: Staged) -> Staged:
    if isinstance(value, Variant) and all(
        is_floating(c.dtype) and not c.is_array for c in value.cases
    ):
        return Variant(variants.without_constants(value.cases), [var, value.tag.operand])
    return (
        StagedParameter(var, value.original)
        if isinstance(value, StagedParameter)
        else Staged(var, value.kind)
    )


def _single_type(machine: Machine, leaf: Any) -> Any:
    def checked(option: Any) -> Any:
        if not is_array(option):
            raise TypeError(f"a function that returns {type(option).__name__} has no derivative")
        return option

    if isinstance(leaf, Choice):
        leaf = machine.dispatch(checked, leaf)
    if boxes.is_subclassed(leaf):
        return leaf
    try:
        return iteration.for_library(machine, leaf)
    except CompileError as error:  # the function has returned, so the cursor is past its lines
        error.origin = error.origin or machine.returned_at
        raise


def _type_only(output: Staged) -> Variant | None:
    """An output whose dtype varies, without its value. One of a single dtype is left as NumPy's."""
    if not isinstance(output, Variant) or len({case.dtype for case in output.cases}) == 1:
        return None
    return variants.with_value(output, Staged(Const(0, output.dtype), output.kind))


def _check_barriers(
    machine: Machine, body: Block, inputs: Sequence[Any], outputs: Sequence[Staged]
) -> None:
    """MindSpore has no derivative by an ndarray or a number, so those keep theirs."""
    parameters = {x.operand for x in inputs if isinstance(x, StagedParameter)}
    for var, entry in machine.inputs.parameters.items():
        if getattr(entry.example, "is_parameter", False):
            parameters.add(var)
    tensors = [x.operand for x in inputs if x.kind is Kind.TENSOR]
    refuse_crossings(body, tensors, [x.operand for x in outputs], parameters)


def _enclose(
    machine: Machine,
    op: Op,
    inputs: Sequence[Staged],
    weights: Sequence[Staged],
    function: Function,
    repeated: bool = False,
) -> tuple[Node, Leaves, Any]:
    """Inside the region, every use of one of `weights` is a use of a parameter.

    A `repeated` region runs many times for one call by the user, so it may change no object.
    """
    merger, builder = machine.merger(), machine.builder
    operands = [each.operand for each in (*inputs, *weights)]
    params = [x.twin() if isinstance(x, Var) else Var(type_of(x)) for x in operands]
    for param, operand in zip(params, operands, strict=True):
        machine.enclosed[param] = operand
        if param.type.dtype in machine.assumed.stamped_arrays:
            machine.heap.provenance.addresses[param] = machine.heap.provenance.address(operand)
    path, scopes, origin = Path(Block(), None, None), len(machine.scopes), builder.origin
    # An enclosing derivative has yet to see the barriers.
    copier = Rewriter if differentiating.get() else WithoutBarriers
    marks = marking(differentiating.get() or op in (VJP, JVP))
    deeper = _setting(order, order.get() + (op in (VJP, JVP)))
    try:
        with marks, deeper, machine.heap.episode() as episode, builder.inside(path.block):
            outputs, aux = function(list(map(_like, params, inputs)))
            if op in (VJP, JVP) and isinstance(outputs, boxes.Box):
                outputs = unboxing.number_in(machine, outputs)
            outputs = Leaves(
                machine, map_leaves(machine, lambda x: _single_type(machine, x), outputs), is_array
            )
            values = (Staged(variants.converted(x, x.dtype), x.kind) for x in outputs.items)
            path.value = (*values, (aux, tuple(map(_type_only, outputs.items))))
    except Unreachable:
        path.block.params = params
        with machine.not_unwinding():
            copier(builder).splice(path.block, operands)
        raise
    except Exception as error:
        if machine.is_programs(error):  # what comes before the error has its effects
            del machine.scopes[scopes:]
            builder.origin = origin
            function(list(inputs))
        raise
    if op in (VJP, JVP):
        given = [*map(_like, params, inputs), *weights]
        _check_barriers(machine, path.block, given, outputs.items)
    path.changes = episode.after
    if repeated and path.changes:
        raise CompileError(
            "`jacfwd` runs its function once for each input element, and this one changes "
            "an attribute, a list or a variable outside itself",
            "Use `jacrev`, which runs it once.",
        )
    for operand, param in zip(operands, params, strict=True):
        if isinstance(operand, Var) and not operand.name:
            operand.name = param.name
    places = list(path.changes)
    *templates, value = machine.described(path, places, merger)
    *differentiated, rest = opened(value).children  # type: ignore[union-attr]
    templates.append(
        Group(tuple, tuple(range(len(path.value))), (*map(opened, differentiated), rest))
    )
    machine.finish(path, places, templates, merger)
    results: list[Var] = []
    *items, (aux, types) = machine.resume(places, templates, merger, collector(results))
    rewriter = copier()
    rewriter.bind(operands[len(inputs) :], params[len(inputs) :])  # type: ignore[arg-type]
    region = rewriter.builder.block
    region.params, region.results = params, rewriter.splice(path.block)
    attrs = {"outputs": tuple(results.index(item.operand) for item in items)}
    node = builder.add(op, operands, attrs, results, [region])
    items = [
        x if like is None else variants.with_value(like, x)
        for x, like in zip(items, types, strict=True)
    ]
    return node, Leaves(machine, outputs.replaced(items), is_array), aux


def _extend_results(node: Node, extra: Sequence[Var]) -> None:
    node.results += extra
    for var in extra:
        var.node = node


class Pullback:
    def __init__(
        self, machine: Machine, link: Var, inputs: Sequence[Staged], outputs: Sequence[Staged]
    ) -> None:
        self.machine, self.link, self.inputs, self.outputs = machine, link, inputs, outputs

    def gradients(self, cotangents: Sequence[Any]) -> list[Staged]:
        """From a cotangent for each output to a gradient for each input and each weight."""
        pairs = zip(cotangents, self.outputs, strict=True)
        seeds = [_seed(self.machine, *pair, "a cotangent") for pair in pairs]
        names = (getattr(x.operand, "name", "") for x in self.inputs)
        results = [
            Var(type_of(x.operand), n and f"d_{n}") for x, n in zip(self.inputs, names, strict=True)
        ]
        self.machine.builder.add(PULLBACK, [self.link, *seeds], {}, results)
        return [Staged(var, x.kind) for var, x in zip(results, self.inputs, strict=True)]


def vjp(
    machine: Machine,
    function: Function,
    inputs: Sequence[Staged],
    weights: Sequence[Staged],
    name: str,
) -> tuple[Leaves, Any, Pullback]:
    node, outputs, aux = _enclose(machine, VJP, inputs, weights, function)
    node.attrs["name"] = name
    if not machine.is_in_rule and order.get() == 0:
        note_flat_inputs(machine, node.regions[0], len(inputs), node.attrs["outputs"])
        refuse_bisections(node.regions[0], node.attrs["outputs"])
    _extend_results(node, [link := Var(PULLBACK_TYPE)])
    if not outputs.items:
        raise TypeError("the function returns no array or number, so it has no derivative")
    return outputs, aux, Pullback(machine, link, [*inputs, *weights], outputs.items)


def jvp(
    machine: Machine,
    function: Function,
    inputs: Sequence[Staged],
    tangents: Sequence[Any],
    name: str,
    repeated: bool = False,
) -> tuple[Leaves, Any, list[Staged]]:
    seeds = [_seed(machine, *pair, "a tangent") for pair in zip(tangents, inputs, strict=True)]
    node, outputs, aux = _enclose(machine, JVP, inputs, (), function, repeated)
    if not machine.is_in_rule and order.get() == 0:
        refuse_bisections(node.regions[0], node.attrs["outputs"])
    if repeated and receives(node.regions[0]):
        raise RunsOnce("forward mode would run this function again for each input element")
    if repeated:
        _silence(node.regions[0])
    node.operands += seeds
    node.attrs |= {"name": name, "repeated": repeated}
    _extend_results(node, results := [Var(type_of(x.operand)) for x in outputs.items])
    return (
        outputs,
        aux,
        [Staged(var, x.kind) for var, x in zip(results, outputs.items, strict=True)],
    )


def _silence(block: Block) -> None:
    block.nodes = [x for x in block.nodes if x.op is not memory.display or memory.is_report(x)]
    for node in block.nodes:
        for region in node.regions:
            _silence(region)


def checkpoint(machine: Machine, action: Callable[[], Any]) -> Any:
    node, _, value = _enclose(machine, CHECKPOINT, (), (), lambda _: ((), action()))
    node.attrs = {}
    return value


@contextlib.contextmanager
def _inside_rule(machine: Machine) -> Iterator[None]:
    """A rule may call its own function, whose rule then serves the next order, and so on."""
    if (depth := _rule_depth.get()) == DEEPEST_RULE:
        machine.fail(NotImplementedError, f"custom gradients nest to order {depth}, but no higher")
    outer, machine.is_in_rule = machine.is_in_rule, True
    try:
        with _setting(_rule_depth, depth + 1), at_order(order.get() - 1):
            yield
    finally:
        machine.is_in_rule = outer


def writable(value: Staged) -> Staged:
    """A rule may overwrite what it is given. The copy costs nothing unless it does."""
    return copy(value, value) if type(value) is Staged else value


def with_custom_rule(
    machine: Machine, primal: Any, rule: Any, args: tuple[Any, ...], closed: bool
) -> Any:
    """`rule(args, output, cotangent)` gives a gradient for each of `args`.

    Unless `closed`, the function may use other differentiated values, which then get nothing.
    """
    inputs = Leaves(
        machine, args, lambda leaf: isinstance(leaf, Staged) and is_differentiable(leaf)
    )
    node, outputs, _ = _enclose(
        machine,
        CUSTOM,
        inputs.items,
        (),
        lambda given: (machine.call(primal, inputs.replaced(given)), None),
    )
    node.attrs["closed"] = closed
    mapping: dict[Var, Any] = {}
    params, results = twins(node.regions[0].params, mapping), twins(node.results, mapping)
    own = [Staged(mapping[x.operand], x.kind) for x in outputs.items]  # type: ignore[index]
    seeds = [Var(type_of(x.operand), "dout") for x in own]
    with (
        machine.heap.episode(),
        machine.builder.inside(Block([*params, *results, *seeds])) as region,
    ):
        # The node is whole from here on, since what precedes an error in the rule may be run.
        node.regions.append(region)
        region.results = [zeros(machine.builder, param.type) for param in params]
        given = list(map(writable, map(_like, params, inputs.items)))
        cotangent = outputs.replaced(list(map(writable, map(_like, seeds, own))))

        def shares() -> list[Any]:
            with _inside_rule(machine):
                gradients = rule(inputs.replaced(given), outputs.replaced(own), cotangent)
            if not isinstance(gradients, tuple | list) and len(args) == 1:
                gradients = (gradients,)
            if not isinstance(gradients, tuple | list) or len(gradients) != len(args):
                raise TypeError(f"a custom gradient needs a value for each of {len(args)} inputs")
            return inputs.matching(tuple(gradients), "a custom gradient")

        found: list[Any] = [None] * len(given)
        with contextlib.suppress(Unreachable):  # a rule that raises does so only if it is used
            found = shares()
        pairs = zip(found, given, strict=True)
        region.results = [conformed(machine, *pair, "a custom gradient").operand for pair in pairs]
    return outputs.value


def differentiable_arguments(
    machine: Machine, args: Sequence[Any], positions: Sequence[int]
) -> Leaves:
    for position in positions:
        if position >= len(args):
            given = f"{len(args)} positional arguments"
            raise IndexError(f"grad_position {position} is out of range for {given}")
        value = args[position]
        if grown(value) or isinstance(value, Choice):
            raise CompileError(f"argument {position} has no fixed structure", "Make it an array.")
        is_empty = isinstance(value, tuple | list | dict) and not value
        if not Leaves(machine, value, is_differentiable).items and not is_empty:
            kind = np.dtype(dtype_of(value)).name if is_array(value) else type(value).__name__
            raise TypeError(
                f"argument {position} is of type {kind}, which has no gradient; pass floats"
            )
    return Leaves(machine, tuple(args[position] for position in positions), is_differentiable)


def call_with(
    machine: Machine,
    callee: Any,
    args: Sequence[Any],
    kwargs: Any,
    positions: Sequence[int],
    values: Sequence[Any],
) -> Any:
    """Call `callee` with `values` in place of the arguments at `positions`."""
    replaced = dict(zip(positions, values, strict=True))
    given = [replaced.get(k, value) for k, value in enumerate(args)]
    return call_rebuilt(machine, callee, args, given, kwargs)
