"""Reverse mode: from a block to a forward function and its adjoint, and so for each call in it.

A call's forward function gives its results and then one bundle of what it has saved. Its adjoint
takes that bundle and the cotangents of the results, and gives those of the parameters.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ad_compiler.ir.builder import Builder, substitute, twins
from ad_compiler.ir.flow import Aliases, is_memory
from ad_compiler.ir.nodes import (
    CALL,
    OPTIONAL,
    Block,
    Function,
    Node,
    Operand,
    Var,
    free_variables,
    label,
    mentioned,
    type_of,
)
from ad_compiler.ir.sizes import Size
from ad_compiler.ir.types import BOOL, SEQUENCE, Type
from ad_compiler.primitives import memory, views
from ad_compiler.primitives.core import root_of, zeros
from ad_compiler.transforms.analysis.activity import Activity
from ad_compiler.transforms.analysis.apartness import Apartness
from ad_compiler.transforms.analysis.discards import Discards, find_discards
from ad_compiler.transforms.autodiff.checkpoints import Checkpoints
from ad_compiler.transforms.autodiff.closure_conversion import Closed, refuse_shared_memory
from ad_compiler.transforms.autodiff.contexts import Context, judged
from ad_compiler.transforms.autodiff.cotangents import accumulator_type, cotangent_name
from ad_compiler.transforms.autodiff.pairing import derived_name
from ad_compiler.transforms.autodiff.shadows import Shadows
from ad_compiler.transforms.autodiff.sweep import Sweep
from ad_compiler.transforms.autodiff.tapes import close_adjoint, needs_of
from ad_compiler.transforms.autodiff.usage import Usage
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.names import bundle_names, name_values
from ad_compiler.transforms.cleanup.simplify import simplify
from ad_compiler.transforms.tuning import KEEP_LARGE_IN_CALL


class Options(NamedTuple):
    is_nested: bool = False  # another derivative is taken of the result
    is_open: bool = False  # the program hands a pullback to its caller
    # A call's bundle then has its operands too. In native code, that would copy them.
    is_for_reader: bool = False


class _Form(NamedTuple):
    """A `Usage` across the border of a call. Its flags, if it has any, are an operand."""

    has_flags: bool
    is_exact: bool
    is_scaled: bool

    @classmethod
    def of(cls, usage: Usage) -> _Form:
        return cls(usage.flags is not None, usage.is_exact, usage.is_scaled)


class _Request(NamedTuple):
    """What a caller gives an adjoint beside the cotangents."""

    usages: tuple[tuple[int, _Form], ...]  # by the position of a result
    in_place: tuple[int, ...]  # the parameters whose cotangents go into its own accumulators
    options: Options


class _Pair(NamedTuple):
    forward: Function
    needs: list[int]  # what the adjoint takes first, among the forward's parameters and results
    gradients: list[int]  # the parameters whose cotangents it gives
    usages: list[tuple[int, _Form]]  # and then their flags


class _Reverse(Sweep):
    def __init__(
        self, discards: Discards, shadows: dict[Any, Operand], classes: Any, options: Options
    ) -> None:
        activity = discards.activity
        checkpoints = Checkpoints(
            activity, shadows, Apartness(activity.body, activity.aliases, classes)
        )
        super().__init__(discards, checkpoints, options.is_nested, options.is_for_reader)
        self.options = options
        self.bundles = bundle_names(discards.activity.body)

    def _adds_in_place(self, operand: Any, param: Var, body: Block) -> bool:
        """A reference always does. So does a part of an array that many calls take parts of."""
        if is_memory(param) or not self.options.is_for_reader or param.type.is_tiny:
            return is_memory(param)
        is_shared = root_of(operand) not in self.cotangents.variables or operand in self.shadows
        users = (node.op for node in body.walk() if param in node.operands)
        takes_part = any(op in (views.index, memory.gather, CALL) for op in users)
        return is_shared and takes_part and self.cotangents.is_dense(operand)

    def call(self, node: Node) -> None:
        context, cotangents = node.attrs["context"], self.cotangents
        outputs = {k: node.results[k] for k in context.outputs}
        seeds = list(map(cotangents.total_or_zeros, outputs.values()))
        self.uses.cotangents |= zip(outputs.values(), map(self.term, seeds), strict=True)
        traced = {k: self.uses.of(x) for k, x in outputs.items() if x in self.discards.traced}
        usages = {k: usage for k, usage in traced.items() if usage}
        in_place = tuple(
            k
            for k in context.inputs
            if self._adds_in_place(node.operands[k], context.body.params[k], context.body)
        )
        request = _Request(
            tuple((k, _Form.of(x)) for k, x in usages.items()), in_place, self.options
        )
        if request not in context.pairs:
            context.pairs[request] = _differentiated(context, request)
        pair = context.pairs[request]
        if len(pair.forward.body.results) > len(node.results):
            node.results.append(Var(SEQUENCE, self.bundles[node]))
            node.results[-1].node = node
        node.attrs = {"function": pair.forward}
        ends = [*node.operands, *node.results]
        arguments = [*(ends[k] for k in pair.needs), *seeds]
        arguments += (usage.flags.operand for usage in usages.values() if usage.flags)
        arguments += (cotangents.place(node.operands[k]) for k in in_place)
        adjoint = pair.forward.adjoint
        results = iter(self.builder.call(adjoint, self._fitted(arguments, adjoint.body.params)))
        for k, share in zip(pair.gradients, results, strict=False):
            share.name = ""  # type: ignore[union-attr]
            self.give(node.operands[k], self.term(share))
        for k, (has_flags, *others) in pair.usages:
            flags = self.term(next(results)) if has_flags else None
            if flags and isinstance(flags.operand, Var):
                flags.operand.name = f"{label(node.operands[k]).lstrip(OPTIONAL)}_is_used"
            self.uses.in_calls[node, k] = Usage(flags, *others)

    def _fitted(self, arguments: Sequence[Operand], params: Sequence[Var]) -> list[Operand]:
        """Across a border, the same extent may have two names."""
        mapping = dict(zip(params, arguments, strict=True))
        return [
            x
            if is_memory(x)
            else self.term(x).broadcast_to(substitute(p.type.shape, mapping)).operand
            for p, x in mapping.items()
        ]


def _seeds(results: Sequence[Operand]) -> list[Var]:
    """The only result needs no better name than `d_result`."""
    described = (
        cotangent_name(x) if isinstance(x, Var) and len(results) > 1 else "d" for x in results
    )
    names = [
        derived_name(x, "d") or (name if name != "d" else "d_result")
        for x, name in zip(results, described, strict=True)
    ]
    return [
        Var(type_of(x), f"{name}_at_{k}" if name == "d_result" and names[1:] else name)
        for k, (x, name) in enumerate(zip(results, names, strict=True))
    ]


def _differentiated(context: Context, request: _Request) -> _Pair:
    pairing = Shadows(context.activity)
    body, shadows = pairing.rewrite(context.body)
    sources, sinks = pairing.operands(context.sources), pairing.operands(context.sinks)
    discards = context.discards(Activity(body, Aliases(body), sources, sinks), pairing.mapping)
    params, results = body.params, body.results
    places = [Var(accumulator_type(params[k]), cotangent_name(params[k])) for k in request.in_place]
    shadows |= zip((params[k] for k in request.in_place), places, strict=True)
    reverse = _Reverse(discards, shadows, {param: param for param in params}, request.options)
    outputs = [results[k] for k in context.outputs]
    seeds = list(zip(outputs, _seeds(outputs), strict=True))
    adjoint = Block([seed for _, seed in seeds])
    given: dict[Operand, list[Usage | None]] = {results[k]: [] for k in context.outputs}
    for k, (has_flags, *others) in request.usages:
        flags = Var(
            Type(BOOL, type_of(results[k]).shape), f"{dict(seeds)[results[k]].name[2:]}_is_used"
        )
        adjoint.params += [flags] * has_flags
        given[results[k]].append(Usage(reverse.term(flags) if has_flags else None, *others))
    adjoint.params += places
    gradients = [k for k in context.inputs if k not in request.in_place]
    usages: list[tuple[int, _Form]] = []

    def ending() -> list[Operand]:
        cotangents, uses = reverse.cotangents, reverse.uses
        for param in (params[k] for k in request.in_place if params[k].type.is_value):
            if (rest := cotangents.total(param)) is not None:
                cotangents.accumulate(param, rest)
        totals = [cotangents.total_or_zeros(params[k]) for k in gradients]
        uses.cotangents |= {
            params[k]: reverse.term(x) for k, x in zip(gradients, totals, strict=True)
        }
        for k in (k for k in context.inputs if params[k] in discards.traced):
            if params[k].type.is_value and (usage := uses.of(params[k])):
                usages.append((k, _Form.of(usage)))
                totals += [usage.flags.operand] if usage.flags else []
        return totals

    reverse.sweep(body, adjoint, seeds, ending, given)
    needs = _close_pair(body, adjoint, request.options.is_for_reader)
    name = context.function.name
    backward = Function(f"{name}_adjoint", _simplified(adjoint, request.options), is_adjoint=True)
    names = [cotangent_name(params[k]) for k in gradients]
    flagged = (label(params[k]).lstrip(OPTIONAL) for k, form in usages if form.has_flags)
    backward.result_names = [*names, *(f"{own}_is_used" for own in flagged)]
    forward = Function(f"{name}_forward", remove_dead_code(body), adjoint=backward)
    return _Pair(forward, needs, gradients, usages)


def _close_pair(primal: Block, adjoint: Block, bundles_operands: bool) -> list[int]:
    """In place. Gives the positions of the parameters and results that the adjoint now takes."""
    ends = [*primal.params, *primal.results]
    extents = set(mentioned([type_of(end).shape for end in ends]))
    given = {
        end: ends.index(end)
        for end in ends
        if isinstance(end, Var) and (end in extents or not bundles_operands)
    }
    plan = needs_of(primal, adjoint, given, 0 if bundles_operands else KEEP_LARGE_IN_CALL)
    if bundles_operands and plan.kept:  # else each caller would spell out its own sizes
        seeds = {
            x.atom for param in adjoint.params for x in param.type.shape if isinstance(x, Size)
        }
        spelt = free_variables(
            Block([], [*(x for x in plan.steps if isinstance(x, Node)), *adjoint.nodes]),
            extents=False,
        )
        extra = [var for var in given if var in spelt and var not in seeds]
    else:
        extra = []
    known: dict[Var, Operand] = {}
    taken = dict(zip(given.values(), twins(list(given), known), strict=True))
    unpacking = Builder()
    if plan.kept:
        taken[len(ends)] = Var(
            SEQUENCE, bundle := OPTIONAL * (len([*plan.kept, *extra]) == 1) + "saved"
        )
        unpacking.add(
            memory.unbundle,
            [taken[len(ends)]],
            {},
            [*_kept_twins(plan.kept, known), *twins(extra, {})],
        )
        primal.results.append(memory.bundle.emit(Builder(primal), *plan.kept, *extra, adjoint=None))
        primal.results[-1].name = bundle  # type: ignore[union-attr]
    closed = close_adjoint(adjoint, plan, lambda var, _: known[var], known=known)
    closed.nodes[:0] = unpacking.block.nodes
    used = {*free_variables(closed)}
    used.update(mentioned([var.type.shape for var in used]))
    taken = {k: var for k, var in taken.items() if var in used}
    order = sorted(taken, key=lambda k: ends[k] not in extents if k < len(ends) else True)
    adjoint.params = [*(taken[k] for k in order), *closed.params]
    adjoint.nodes, adjoint.results = closed.nodes, closed.results
    return order


def _kept_twins(kept: Sequence[Var], mapping: dict[Var, Operand]) -> list[Var]:
    fresh = twins(kept, mapping)
    for var, twin in zip(kept, fresh, strict=True):
        twin.name = label(var)
    return fresh


def _simplified(adjoint: Block, options: Options) -> Block:
    """Any two parameters of an adjoint may alias."""
    for _ in range(2):
        adjoint = simplify(adjoint, lambda _: None, options.is_for_reader)
    return name_values(adjoint, is_adjoint=True) if options.is_for_reader else adjoint


def reverse_mode(closed: Closed, attrs: dict[str, Any], options: Options) -> Function:
    """The forward function takes the parameters, and gives the results and then what it saved.

    The adjoint takes what was saved and a cotangent for each output, and gives a gradient
    for each input. `attrs` are those of the `vjp` node.
    """
    outputs, name = attrs["outputs"], attrs["name"]
    classes: list[Hashable] = list(map(closed.classes.get, closed.body.params))

    def analyse(body: Block, inputs: Sequence[Operand]) -> Activity:
        aliases = Aliases(body, dict(zip(body.params, classes, strict=True)).__getitem__)
        return Activity(body, aliases, inputs, [body.results[k] for k in outputs])

    body, verdicts = closed.body, None
    inputs: Any = closed.inputs
    if any(node.op is CALL for node in body.walk()):
        verdicts = judged(body, classes, inputs, attrs, options.is_open)
        body, inputs = verdicts.body, verdicts.copier.operands(inputs)
    pairing = Shadows(activity := analyse(body, inputs))
    refuse_shared_memory(activity, classes, closed.origin)
    body, shadows = pairing.rewrite(body)
    activity = analyse(body, inputs := pairing.operands(inputs))
    if verdicts:
        discards = verdicts.discards(activity, pairing.mapping)
    else:
        discards = find_discards(activity, attrs.get("selective", False))
    reverse = _Reverse(discards, shadows, dict(zip(body.params, classes, strict=True)), options)
    results = [body.results[k] for k in outputs]
    adjoint = Block(_seeds(results))

    def gradients() -> list[Operand]:
        cotangents, builder = reverse.cotangents, reverse.builder
        found = [
            reverse.content(cotangents.place(var)).astype(var.type.dtype).operand
            if is_memory(var) and var in reverse.activity
            else cotangents.total_or_zeros(var)
            if var.type.is_value
            else zeros(builder, var.type)
            for var in inputs
        ]
        for param in filter(shadows.__contains__, body.params):
            reverse.clear(shadows[param])
        return found

    reverse.sweep(body, adjoint, list(zip(results, adjoint.params, strict=True)), gradients)
    plan = needs_of(body, adjoint)
    saved: dict[Var, Operand] = {}
    parameters, count = _kept_twins(plan.kept, saved), len(plan.kept)
    adjoint = close_adjoint(adjoint, plan, lambda var, *_: saved[var], known=saved)
    adjoint.params[:0] = parameters
    body.results += plan.kept
    backward = Function(
        f"{name}_adjoint", _simplified(adjoint, options), count, None, True, is_whole=True
    )
    backward.result_names = list(map(cotangent_name, inputs))
    return Function(f"{name}_forward", remove_dead_code(body), count, backward, is_whole=True)
