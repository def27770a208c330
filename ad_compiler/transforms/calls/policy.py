"""Which calls stay calls. Each back end has its own reasons, and the differentiator a few more."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator

from ad_compiler.ir.builder import Rewriter, flagged
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.flow import is_memory, summary
from ad_compiler.ir.nodes import (
    CALL,
    CHECKPOINT,
    CUSTOM,
    JVP,
    LOOP,
    PULLBACK,
    RECURSIVE,
    VJP,
    Block,
    Function,
    Node,
    direct_uses,
    mentioned,
    type_of,
)
from ad_compiler.primitives import memory, spectra
from ad_compiler.transforms.autodiff.kinks import has_sided_kinks
from ad_compiler.transforms.calls.outline import outline
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.inline import Inliner, inline
from ad_compiler.transforms.cleanup.simplify import simplify
from ad_compiler.transforms.tuning import (
    LEAST_SAVING,
    LEAST_SAVING_BY_LOOPS,
    SMALLEST_IN_A_LOOP,
    SMALLEST_PROGRAM,
)


class Calls(enum.Enum):
    ALL = "every Cell and sizeable helper, for a reader"
    REPEATED = "only what a large program repeats, for a short compile"
    NONE = "none, so that every fusion is possible"


def _callees(block: Block) -> Iterator[Function]:
    return (node.attrs["function"] for node in block.walk() if node.op is CALL)


def _reached(block: Block, found: dict[Function, None]) -> dict[Function, None]:
    """The functions that a block may run, each after all that it calls."""
    for function in _callees(block):
        if function not in found:
            _reached(function.body, found)[function] = None
    return found


def _size(block: Block) -> int:
    calls = (summary(function).size for function in _callees(block))
    return sum(1 for _ in block.walk()) + sum(calls)


def _can_be_native(function: Function) -> bool:
    """Its caller allocates its results."""
    body, about = function.body, summary(function)
    shapes = [type_of(result).shape for result in body.results]
    return (
        RECURSIVE not in about.ops
        and Effect.ORDERED not in about.effects
        and set(mentioned(shapes)) <= set(body.params)
    )


def _in_loops(block: Block) -> set[Function]:
    loops = (node for node in block.walk() if node.op in (LOOP, RECURSIVE))
    return {function for loop in loops for function in _reached(loop.regions[0], {})}


def _repeated(body: Block) -> set[Function]:
    counts, kept, functions = Counter(_callees(body)), set(), _reached(body, {})
    in_loops = _in_loops(body).union(*(_in_loops(function.body) for function in functions))
    for function in reversed(functions):
        size, is_in_loop = summary(function).size, function in in_loops
        least = (
            LEAST_SAVING_BY_LOOPS if is_in_loop or LOOP in summary(function).ops else LEAST_SAVING
        )
        pays = (counts[function] - 1) * size >= least
        pays &= not is_in_loop or (
            size >= SMALLEST_IN_A_LOOP and not any(map(is_memory, function.body.params))
        )
        if pays and not function.is_composite and _can_be_native(function):
            kept.add(function)
        for callee in _callees(function.body):
            counts[callee] += 1 if function in kept else counts[function]
    return kept


def _needs_one_block(derivative: Node) -> bool:
    """Higher orders, forward mode and the rules at singular points follow values everywhere."""
    region = derivative.regions[0]
    ops = {node.op for node in region.walk()}.union(*(summary(f).ops for f in _callees(region)))
    is_first_order = derivative.op is VJP and ops.isdisjoint((VJP, JVP, PULLBACK))
    return not is_first_order or spectra.spectrum in ops or has_sided_kinks(region, ops)


def _dissolved(body: Block) -> Block:
    """In place, without the calls that the differentiator cannot keep."""
    inside = (x for node in body.walk() if node.op in (VJP, JVP) for x in node.regions[0].walk())
    differentiated_again = {node.operands[0] for node in inside if node.op is PULLBACK}
    for node in body.walk():
        if any(True for region in node.regions for _ in _callees(region)):
            is_linked = not differentiated_again.isdisjoint(node.results)
            if node.op is CUSTOM or is_linked or (node.op in (VJP, JVP) and _needs_one_block(node)):
                node.regions = [inline(region, CALL) for region in node.regions]
            elif node.op is CHECKPOINT:  # its second run must print nothing
                node.regions = [Inliner(_is_ordered).region(node.regions[0])]
    return body


def _is_ordered(node: Node) -> bool:
    return node.op is CALL and memory.display in summary(node.attrs["function"]).ops


def _drop_unused_results(body: Block) -> None:
    """Of composites, whose adjoints would otherwise be given cotangents of zero."""
    used = {var for node in body.walk() for var in direct_uses(node)}
    used.update(var for block in body.blocks() for var in mentioned(block.results))
    for node in (node for node in body.walk() if node.op is CALL):
        function, wanted = node.attrs["function"], tuple(x in used for x in node.results)
        if all(wanted):
            continue
        if wanted not in function.derived:
            block = Rewriter().region(function.body)
            block.results = flagged(block.results, wanted)
            remove_dead_code(block)
            function.derived[wanted] = Function(
                function.name, block, is_composite=True, is_layer=True
            )
        node.attrs, node.results = (
            {"function": function.derived[wanted]},
            flagged(node.results, wanted),
        )


def choose_calls(body: Block, wanted: Calls) -> Block:
    """From the frontend's IR, whose only calls are of composites, to the calls that are wanted."""
    _drop_unused_results(body)
    if wanted is Calls.ALL:
        return _dissolved(outline(body, is_for_reader=True))
    if wanted is Calls.NONE or _size(body) < SMALLEST_PROGRAM:
        return inline(body, CALL) if any(_callees(body)) else body
    body = outline(body, is_for_reader=False)
    return _dissolved(_inlined_but(body, _repeated(body)))


def _inlined_but(body: Block, kept: set[Function]) -> Block:
    """Also in the functions that are kept."""
    body = Inliner(lambda node: node.op is CALL and node.attrs["function"] not in kept).region(body)
    versions: dict[Function, Function] = {}
    for node in (node for node in body.walk() if node.op is CALL):
        if (function := node.attrs["function"]) not in versions:
            key = "inlined", frozenset(kept.intersection(_reached(function.body, {})))
            if key not in function.derived:
                inlined = simplify(_inlined_but(function.body, kept))
                function.derived[key] = Function(function.name, inlined)
            versions[function] = function.derived[key]
        node.attrs = {"function": versions[function]}
    return body
