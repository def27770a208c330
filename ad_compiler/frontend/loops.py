"""Run-time loops: finding what they carry, and types for it that every iteration keeps."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ad_compiler.frontend import lists
from ad_compiler.frontend.heap import CONTENTS, Place
from ad_compiler.frontend.machine import Liveness, Machine, Path, everything, negated
from ad_compiler.frontend.merging import (
    Leaf,
    Merger,
    Same,
    Template,
    Union,
    collector,
    is_mixed,
    join,
    opened,
)
from ad_compiler.frontend.values import Choice, Counted, Variables, grown
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import LOOP, Block, Var, as_extent, as_operand
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL, INDEX
from ad_compiler.library.array import Kind
from ad_compiler.library.staging import NeedsConstant, Staged, Unreachable, integer

MOST_PASSES = 12
# A loop is unrolled only if its body needs constants, such as a position in a list of layers.
MOST_UNROLLED = 1000


@dataclass
class Loop:
    """`body` takes an item of `space`, and `proceeds` says whether there is another iteration.

    `rebound` are the places that the body is known to change.
    """

    space: Counted | None
    body: Callable[[Any], None]
    proceeds: Callable[[], Any]
    live: Liveness = everything
    rebound: Sequence[Place] = ()
    name: str = ""


class _TypeChanges(BaseException):
    """The first iteration starts from other types than the rest."""


def run_loop(machine: Machine, loop: Loop) -> None:
    origin = machine.builder.origin
    try:
        with machine.transaction():
            _run(machine, loop, loop.proceeds(), may_peel=True)
    except NeedsConstant as error:
        machine.builder.origin = origin
        _unroll(machine, loop, error)


def _unroll(machine: Machine, loop: Loop, reason: CompileError) -> None:
    space = loop.space
    if space is not None:
        count = machine.facts.example(space.length)
        if count is None or count > MOST_UNROLLED:
            raise reason
        machine.facts.pin(space.length)
    for position in itertools.count() if space is None else range(count or 0):
        flag = loop.proceeds()
        if space is None and isinstance(flag, Staged):
            flag = machine.decide(flag.operand)
        if flag is None or position > MOST_UNROLLED:
            raise reason
        if flag is False:
            break
        step = lambda: loop.body(space and space.at(position))  # noqa: B023, E731
        machine.branch(flag, step, lambda: None, loop.live)


def _run(machine: Machine, loop: Loop, flag: Any, may_peel: bool) -> None:
    space = loop.space
    trips = sizes.trip_count(space.start, space.stop, space.step) if space else 1
    if flag is False or (isinstance(trips, int) and trips <= 0):
        return
    nonempty = flag is True and machine.facts.nonnegative(trips - 1)
    origin = machine.builder.origin
    try:
        with machine.transaction():
            _Solver(machine, loop, flag, nonempty).solve(may_peel)
            return
    except _TypeChanges:
        machine.builder.origin = origin

    def first_then_rest() -> None:
        loop.body(space and space.at(0))
        machine.builder.origin = origin
        rest = space and Counted(space.start + space.step, space.stop, space.step, space.item)
        _run(machine, replace(loop, space=rest), loop.proceeds(), may_peel=False)

    entered = nonempty or flag & (integer(trips) > 0)
    if isinstance(entered, Staged) and machine.decide(entered.operand, speculate=False) is False:
        entered = bool(entered)
    machine.branch(entered, first_then_rest, lambda: None, loop.live)


class _Solver:
    """Evaluates the body until the templates of what it changes stop widening."""

    def __init__(self, machine: Machine, loop: Loop, flag: Any, nonempty: bool) -> None:
        self.machine, self.loop, self.nonempty = machine, loop, nonempty
        self.heap = machine.heap
        self.control = self.heap.fresh(Variables(running=flag))
        self.flag = Place(id(self.control), "running")
        self.templates: dict[Place, Template] = {}
        # The lists that this loop makes grow, by id, with the items that they started from.
        self.growing: dict[int, tuple[Any, ...]] = {}

    def solve(self, may_peel: bool) -> None:
        merger = self.machine.merger()
        if self.loop.space is None or self.control["running"] is not True:
            self.templates[self.flag] = Leaf(BOOL, Kind.PYTHON)
        for place in filter(self.loop.live, self.loop.rebound):
            if isinstance(leaf := opened(merger.describe(self.heap.load(place))), Leaf):
                self.templates[place] = leaf
        for _ in range(MOST_PASSES):
            merger = self.machine.merger()
            try:
                path = self._pass(merger)
            except lists.ElementMismatch as error:
                self._widen_list(error)
                continue
            if not self._widen(path, merger):
                return self._emit(path, merger)
            if may_peel and any(map(is_mixed, self.templates.values())):
                raise _TypeChanges
        raise NeedsConstant(
            "the types or the structure of this loop's variables change with every iteration",
            "Keep each variable's dtype, number of dimensions and length of tuple fixed.",
        )

    def _places(self) -> list[Place]:
        return sorted(self.templates, key=lambda place: place != self.flag)

    def _templates(self) -> list[Template]:
        return [*(self.templates[place] for place in self._places()), Same(None)]

    def _pass(self, merger: Merger) -> Path:
        machine, space = self.machine, self.loop.space
        block = Block([index := Var(INDEX, self.loop.name)])
        if space is not None:
            ends = (
                (space.start, space.stop - 1) if space.step > 0 else (space.stop + 1, space.start)
            )
            machine.facts.bounds[index] = ends

        def iteration() -> None:
            machine.resume(self._places(), self._templates(), merger, collector(block.params))
            origin = machine.builder.origin
            self.loop.body(space and space.item(Staged(index, Kind.PYTHON)))
            machine.builder.origin = origin
            self.heap.store(self.flag, self.loop.proceeds())

        return machine.explore(iteration, block)

    def _widen(self, path: Path, merger: Merger) -> bool:
        places = list(filter(self.loop.live, path.changes or ()))
        unentered = Path(Block(), None, {})
        if uneven := self.machine.uneven_lists(places, [unentered, path], merger):
            for items, element in uneven:
                self.growing[id(items)] = tuple(items)
                lists.make_growing(self.machine, items, element)
                self.templates.pop(Place(id(items), CONTENTS), None)
            return True
        widened = False
        for place, new in zip(places, self.machine.described(path, places, merger), strict=False):
            old = self.templates.get(place) or merger.describe(self.heap.load(place))
            if (joined := join(old, new)) != old or place in self.templates:
                self.templates[place], widened = joined, widened or joined != old
        return widened

    def _widen_list(self, error: lists.ElementMismatch) -> None:
        for identity, first_items in self.growing.items():
            state = grown(items := self.heap.container(identity))
            if state is not None and state.sequence is error.sequence:
                self.heap.set(items, CONTENTS, first_items)
                lists.make_growing(self.machine, items, error.element)
                self.templates.pop(Place(identity, CONTENTS), None)
                return
        raise error

    def _emit(self, path: Path, merger: Merger) -> None:
        machine, space, body = self.machine, self.loop.space, path.block
        places, templates = self._places(), self._templates()
        entry = Path(Block(), None, {})
        machine.finish(entry, places, templates, merger)
        machine.builder.block.nodes += entry.block.nodes
        if path.changes is None:
            body.results = list(body.params[1:])
        else:
            machine.finish(path, places, templates, merger)
        guarded = self.flag in self.templates
        attrs: dict[str, Any] = {"start": 0, "stop": None, "step": 1, "reverse": False}
        attrs |= {"start": space.start, "stop": space.stop, "step": space.step} if space else {}
        attrs |= {"guarded": guarded, "nonempty": self.nonempty}
        results: list[Var] = []
        closed = {} if guarded else self._closed_forms(body, entry.block.results)
        make = collector(results)

        def result(*description: Any) -> Any:
            var = make(*description)
            return closed.get(len(results) - 1, var)

        machine.resume(places, templates, merger, result)
        machine.builder.add(LOOP, entry.block.results, attrs, results, [body])
        if self.nonempty and path.changes is None:
            raise Unreachable
        if self.nonempty:
            self._narrow(path, merger)

    def _closed_forms(self, body: Block, initial: Sequence[Any]) -> dict[int, Any]:
        """The final value of each counter, such as the length of a list, by its position."""
        assert self.loop.space is not None
        closed = {}
        for position, param in enumerate(body.params[1:]):
            if param.type == INDEX and param.name != "size":
                step = self.machine.form(body.results[position]) - sizes.of(param)
                if isinstance(step, int) and step:
                    final = as_extent(initial[position]) + step * self.loop.space.length
                    if self.machine.facts.magnitude(final) < 2**62:
                        closed[position] = as_operand(final)
        return closed

    def _narrow(self, path: Path, merger: Merger) -> None:
        """After at least one iteration, a variable has the type that the body leaves it with."""
        for place, template in self.templates.items():
            last = (path.changes or {})[place]
            if isinstance(template, Union) and not isinstance(last, Choice):
                options = self.heap.load(place).options
                self.heap.store(place, options[merger.option_of(template, last)])


def visit_items(
    machine: Machine,
    items: Any,
    body: Callable[[Any], None],
    stopped: Callable[[], Any],
    **hints: Any,
) -> None:
    """Call `body` with each item of a list, a `Counted` or a generator, until `stopped()`."""
    if isinstance(items, Counted):
        run_loop(machine, Loop(items, body, lambda: negated(stopped()), **hints))
    elif callable(items):
        items(body, stopped)
    else:
        live = hints.get("live", everything)
        for item in items:
            if (flag := negated(stopped())) is False:
                break
            machine.branch(flag, lambda: body(item), lambda: None, live)  # noqa: B023
            if grown(items):
                raise CompileError("this list grows at run time while a loop goes through it")
