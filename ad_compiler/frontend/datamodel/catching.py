"""Catching an error that depends on data.

A *failure point* is a node that raises unless a flag holds. For those that stand in a `try` itself,
and not in a branch or a loop inside it, a copy of the body finds out which one fails first. The
body then runs up to that point, and the handler goes on from there. Only careful programs pay.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ad_compiler.frontend.control.machine import Liveness, Machine
from ad_compiler.frontend.datamodel import exceptions, folding
from ad_compiler.frontend.state.values import Text
from ad_compiler.ir.flow import effects_of
from ad_compiler.ir.nodes import IF, Block, Const, Node, Operand, Var
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import INDEX, INT64
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Role, role_of
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, Unreachable

# Each nests the code after it in a branch.
MOST_POINTS = 40


class _Point(NamedTuple):
    """Points with an equal `state` leave the same behind, so one stands for all."""

    number: int
    check: Node
    state: Any


class _Reached(Unreachable):
    pass


def _check_of(node: Node) -> Node | None:
    """The check itself, or that which ends the one arm of a branch."""
    if node.op is memory.check:
        return node
    *before, last = (inner for region in node.regions for inner in region.nodes)
    is_plain = all(role_of(x.op) in (Role.PURE, Role.VIEW) and not effects_of(x) for x in before)
    return last if is_plain and last.op is memory.check else None


@contextlib.contextmanager
def _numbering(machine: Machine, see: Callable[[int, Node], None]) -> Iterator[None]:
    """The same code gives its points the same numbers."""
    outer, numbers = machine.on_failure_point, itertools.count()
    machine.on_failure_point = lambda node: see(next(numbers), node)
    try:
        with machine.not_unwinding():
            yield
    finally:
        machine.on_failure_point = outer


class Attempt:
    """One `try`. `reads(error)` says whether the handler of a class looks at its exception."""

    def __init__(
        self, machine: Machine, kinds: Any, body: Callable[[], None], reads: Callable[[type], bool]
    ) -> None:
        self.machine, self.kinds, self.reads = machine, kinds, reads
        self.body = functools.partial(exceptions.watch, machine, kinds, body, True)
        self.probe = functools.partial(exceptions.watch, machine, kinds, body, False)

    def _state(self, check: Node, number: int, changes: Any) -> Any:
        error = check.attrs["error"]
        if error is CompileError or not issubclass(error, self.kinds):
            return None
        if not self.reads(error):
            return error, changes
        is_message = error.__module__.partition(".")[0] in ("builtins", "numpy")
        return number if is_message else None  # a class of the program's may carry more

    def _explored(self) -> tuple[Block, dict[Node, _Point]]:
        machine, block, points = self.machine, Block(), {}
        scopes, cleanups, origin = (
            len(machine.scopes),
            len(machine.cleanups),
            machine.builder.origin,
        )

        def see(number: int, node: Node) -> None:
            if machine.builder.block is block and (check := _check_of(node)):
                inner = {id(scope.variables) for scope in machine.scopes[scopes:]}
                stores = sum(role_of(x.op) is Role.STORE for x in block.walk())
                changes = machine.heap.count_stores(but=inner), stores
                state = self._state(check, number, changes)
                is_direct = len(machine.cleanups) == cleanups
                points[node] = _Point(number, check, state if is_direct else None)

        with _numbering(machine, see):
            machine.explore(self.probe, block)
        machine.builder.origin = origin
        return block, {node: points[node] for node in block.nodes if node in points}

    def _first_failure(self, nodes: list[Node], codes: dict[Node, int]) -> Staged:
        """Emits `nodes`, with a branch for each point. Gives its code, or zero if none fails."""
        rest: list[Node] = []
        code: Operand = Const(0, INT64)
        for node in reversed(nodes):
            if node not in codes:
                rest.insert(0, node)
                continue
            arms = [Block([], rest, [code]), Block([], [], [Const(codes[node], INT64)])]
            fails_if_set = node.op is IF and node.regions[0].nodes
            code = Var(INDEX, "failure")
            rest = [
                Node(
                    IF,
                    node.operands[:1],
                    {},
                    [code],
                    arms[:: -1 if fails_if_set else 1],
                    node.origin,
                )
            ]
        self.machine.builder.block.nodes += rest
        return Staged(code, Kind.PYTHON)

    def _up_to(self, point: _Point) -> BaseException:
        """Runs the body until it would fail there, and gives the error."""
        machine, block, scopes = self.machine, self.machine.builder.block, len(self.machine.scopes)

        def see(number: int, node: Node) -> None:
            if number == point.number and machine.builder.block is block:
                block.nodes.remove(node)
                block.nodes += [x for region in node.regions for x in region.nodes][:-1]
                raise _Reached(_check_of(node))

        try:
            with _numbering(machine, see):
                self.body()
        except _Reached as reached:
            check = reached.args[0]
            del machine.scopes[scopes:]
            cls, template = point.check.attrs["error"], point.check.attrs["message"]
            if check and (check.attrs["error"], check.attrs["message"]) == (cls, template):
                details = tuple(Staged(x, Kind.SCALAR) for x in check.operands[1:])
                return cls.__new__(cls, Text(template, details) if details else template.format())
        exceptions.refuse_to_catch(machine, point.check.attrs["error"])

    def run(self, whole: Callable[[], None], handle: Callable[[Any], None], live: Liveness) -> None:
        """`whole` is the statement for a body that fails at none of its points."""
        machine = self.machine
        block, points = self._explored()
        caught = [node for node, point in points.items() if point.state is not None]
        nodes = block.nodes[: block.nodes.index(caught[-1]) + 1] if caught else []
        others = Block(nodes=[node for node in nodes if node not in points])
        loses_state = (machine.cleanups or machine.heap.initial) and any(
            map(effects_of, others.walk())
        )
        if (
            not caught
            or len(points) > MOST_POINTS
            or loses_state
            or folding.acts(Block(nodes=nodes))
        ):
            return whole()
        exceptions.guard(machine, others, self.kinds)
        first = list({points[x].state: points[x] for x in reversed(caught)}.values())
        codes = {point.state: code for code, point in enumerate(first, 1)}
        failure = self._first_failure(nodes, {x: codes.get(p.state, 0) for x, p in points.items()})

        def handled(code: int) -> None:
            def own() -> None:
                handle(self._up_to(first[code - 1]))

            if code == len(first):
                return own()
            return machine.branch(failure == code, own, lambda: handled(code + 1), live)

        return machine.branch(failure == 0, whole, lambda: handled(1), live)
