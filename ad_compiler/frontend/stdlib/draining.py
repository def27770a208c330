"""Taking all the items of an iterable before Python would, where nobody can tell."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NoReturn

import gast

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import folding, iteration
from ad_compiler.frontend.guards.containers import contents_of
from ad_compiler.frontend.source import scoping
from ad_compiler.frontend.state import layouts
from ad_compiler.frontend.state.values import Closure, Counted, OneShot, Scope, identical
from ad_compiler.ir.nodes import Block, free_variables
from ad_compiler.ir.origin import CompileError
from ad_compiler.primitives import memory


def taken_early(machine: Machine, source: Any, taker: str) -> Counted:
    """The items of `source`. Making them must neither change nor read what changes."""

    def refuse() -> NoReturn:
        raise CompileError(
            f"`{taker}` would take these items earlier than Python does, and that could show",
            "Make a list of them first.",
        )

    own = source.items if isinstance(source, OneShot) else None
    if isinstance(own, Counted) and own.length == iteration.ENDLESS:
        if own.runs_code or source.state["used"] is not False:
            refuse()
        skipped = source.state["position"]
        return own.renumbered(item=lambda k: own.at(skipped + k))
    items = iteration.items_of(machine, source)
    block, start = machine.builder.block, len(machine.builder.block.nodes)
    with machine.heap.episode(keep=True) as episode:
        pool = iteration.to_list(machine, iteration.one_shot(machine, items, source))
    end, taking = len(block.nodes), Block(nodes=block.nodes[start:])
    held = machine.heap.reachable([source]).values()
    states = {id(each.state) for each in held if isinstance(each, OneShot)}
    if folding.has_effects(
        taking, [place for place in episode.before if place.container not in states]
    ):
        refuse()
    read = {layouts.view_chain(var)[0] for var in free_variables(taking)}
    before = tuple(_visible_state(machine, source))
    listed = iteration.indexable(machine, pool)

    def confirm(_: Any = None) -> None:
        nonlocal end
        since = Block(nodes=block.nodes[end:])
        inner = () if machine.builder.block is block else machine.builder.block.walk()
        stores = (n for n in (*since.walk(), *inner) if n.op in (memory.write, memory.accumulate))
        if any(layouts.view_chain(node.operands[0])[0] in read for node in stores):
            refuse()
        if not identical(before, tuple(_visible_state(machine, source))):
            refuse()
        end = len(block.nodes)

    def item(index: Any) -> Any:
        confirm()
        return listed.item(index)

    return dataclasses.replace(listed, item=item, overrun=confirm)


def _visible_state(machine: Machine, source: Any) -> Iterator[Any]:
    """The variables, attributes and items that making the items of `source` may read."""
    pending, seen = [source, *machine.namespaces.values()], set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Closure):
            parts = tuple(_captured(value))
        elif isinstance(value, OneShot):
            parts = value.sources
        elif isinstance(value, list | tuple | dict | set):
            yield contents_of(value)
            parts = tuple(value.values() if isinstance(value, dict) else value)
        else:
            parts = tuple(machine.heap.fields.get(id(value), {}).values())
        if parts:
            yield parts
            pending += parts


def _captured(function: Closure) -> Iterator[Any]:
    names = {node.id for node in gast.walk(function.definition.node) if isinstance(node, gast.Name)}
    names -= scoping.analyse(function.definition.node).local_names
    scope: Scope | None = function.scope
    while scope is not None:
        yield from (scope.variables.get(name) for name in sorted(names & scope.local_names))
        names, scope = names - scope.local_names, scope.parent
