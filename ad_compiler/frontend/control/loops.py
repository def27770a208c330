"""Run-time loops: finding what they carry, and types for it that every iteration keeps."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ad_compiler.frontend.control import phases, tags
from ad_compiler.frontend.control.machine import Liveness, Machine, Path, everything, negated
from ad_compiler.frontend.state import variants
from ad_compiler.frontend.state.abstract_values import (
    NOTHING,
    Leaf,
    Listing,
    Same,
    Template,
    Union,
    cases_in,
    is_mixed,
    is_number,
    join,
    number_of,
    opened,
)
from ad_compiler.frontend.state.heap import Place
from ad_compiler.frontend.state.limits import (
    MOST_PASSES,
    MOST_UNROLLED,
    MOST_UNROLLED_IN_VAIN,
    SHORT,
    SHOWS_PACE,
)
from ad_compiler.frontend.state.merging import Merger, collector
from ad_compiler.frontend.state.values import UNBOUND, Choice, Counted, Variables, Visit
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import LOOP, Block, Var, as_extent, as_operand
from ad_compiler.ir.types import BOOL, INDEX
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged, Unreachable, extent_of, integer


@dataclass
class Loop:
    """`body` takes an item of `space`, and `proceeds` says whether there is another iteration.

    `rebound` are the places that the body is known to change, and `flags` those that a jump may.
    """

    space: Counted | None
    body: Callable[[Any], None]
    proceeds: Callable[[], Any]
    live: Liveness = everything
    rebound: Sequence[Place] = ()
    flags: Sequence[Place] = ()
    after: Liveness | None = None  # once it has ended, if that is known to be less than `live`


@dataclass
class _Memory:
    """What a loop came to in the last pass over the loop around it.

    Starting from there, a nest of loops needs a few passes in all, not a few for each level.
    """

    by_name: dict[Any, Template] = field(default_factory=dict)  # of `rebound` and `flags`
    by_place: dict[Place, Template] = field(default_factory=dict)
    is_guarded: bool = False
    began: int = field(default_factory=sizes.now)  # what is older is there in every pass
    inner: dict[Any, _Memory] = field(default_factory=dict)
    visits: Counter[Any] = field(default_factory=Counter)

    def of_inner(self, origin: Any) -> _Memory:
        self.visits[origin] += 1
        return self.inner.setdefault((origin, self.visits[origin]), _Memory(began=self.began))


class _TypeChanges(BaseException):
    """The first iteration starts from other types than the rest."""


class _Narrows(BaseException):
    """These places may hold Python's floats at first, and then hold NumPy's narrower ones."""

    def __init__(self, places: dict[Place, variants.Case]) -> None:
        self.places = places


class _NoCure(BaseException):
    """Unrolling is not possible."""


def run_loop(machine: Machine, loop: Loop) -> None:
    origin, space = machine.builder.origin, loop.space
    if space is None and _is_bookkeeping(machine) and _evaluate(machine, loop):
        return
    if space is None or (machine.facts.example(space.length) or 0) <= SHORT:
        machine.kept_short_loop = True
        if machine.assumed.unroll_short_loops and _unroll(machine, loop, 4 * SHORT):
            return
    try:
        with machine.transaction():
            _run(machine, loop, loop.proceeds(), may_peel=True)
    except NeedsConstant as error:
        machine.builder.origin = origin
        try:
            if error.survived < MOST_UNROLLED_IN_VAIN and _unroll(machine, loop, MOST_UNROLLED):
                return
        except NeedsConstant as again:
            again.survived = error.survived + 1
            raise
        raise


def _is_bookkeeping(machine: Machine) -> bool:
    """Whether the function has no run-time value in hand, as a parser of units has none."""
    held = machine.scopes[-1].variables.values() if machine.scopes else ()
    return not any(isinstance(value, Staged | Choice) for value in held)


def _evaluate(machine: Machine, loop: Loop) -> bool:
    """Run a `while` loop now, or leave no trace if it is long or meets a run-time value."""
    origin, nodes = machine.builder.origin, machine.builder.block.nodes
    count, start = len(nodes), machine.effort.statements
    try:
        with machine.transaction():
            for position in itertools.count():
                flag = loop.proceeds()
                is_long = position > 4 * SHORT or machine.effort.statements - start > SHOWS_PACE
                if isinstance(flag, Staged) or len(nodes) > count or (flag and is_long):
                    raise _NoCure
                if not flag:
                    break
                loop.body(None)
    except _NoCure:
        machine.builder.origin = origin
        return False
    return True


@contextlib.contextmanager
def _copies(machine: Machine, count: int) -> Iterator[None]:
    outer, machine.unrolled = machine.unrolled, machine.unrolled * max(count, 1)
    try:
        yield
    finally:
        machine.unrolled = outer


def _paced(machine: Machine, count: int) -> contextlib.AbstractContextManager[Callable[[], None]]:
    return machine.effort.unrolling(count, len(machine.scopes))


def _unroll(machine: Machine, loop: Loop, most: int) -> bool:
    """Evaluate each iteration in turn, or leave no trace if there may be more than `most`."""
    space, most = loop.space, min(most, MOST_UNROLLED // machine.unrolled)
    count = 1 if space is None else machine.facts.example(space.length)
    if count is None or count > most:
        return False
    if space is not None:
        machine.facts.pin(space.length)
    origin = machine.builder.origin
    try:
        with machine.transaction(), _copies(machine, count), _paced(machine, count) as begin:
            for position in itertools.count() if space is None else range(count):
                flag = loop.proceeds()
                if space is None and isinstance(flag, Staged):
                    flag = machine.decide(flag.operand)
                if flag is False:
                    break
                if flag is None or position > most:
                    raise _NoCure
                begin()
                _step(machine, loop, flag, position)
    except _NoCure:
        machine.builder.origin = origin
        return False
    return True


def _could_unroll(machine: Machine, space: Counted) -> bool:
    """Whether the range is constant, or would be if the loops around it were unrolled."""
    symbols = {*sizes.symbols(space.start), *sizes.symbols(space.length)}
    is_known = all(s in machine.unrollable or s in machine.facts.examples for s in symbols)
    return (
        is_known and (machine.facts.example(space.length) or 0) * machine.unrolled <= MOST_UNROLLED
    )


def _step(machine: Machine, loop: Loop, flag: Any, position: int) -> None:
    space = loop.space
    machine.branch(flag, lambda: loop.body(space and space.at(position)), lambda: None, loop.live)


def _run(machine: Machine, loop: Loop, flag: Any, may_peel: bool) -> None:
    space = loop.space
    trips = sizes.trip_count(space.start, space.stop, space.step) if space else 1
    if flag is False or (isinstance(trips, int) and trips <= 0):
        return
    nonempty = flag is True and machine.facts.nonnegative(trips - 1)
    origin, outer = machine.builder.origin, machine.loop_memory
    machine.loop_memory = outer.of_inner((origin, may_peel)) if outer else _Memory()
    try:
        with machine.transaction():
            _Solver(machine, loop, flag, nonempty).solve(may_peel)
            return
    except (_TypeChanges, _Narrows) as change:
        machine.builder.origin = origin
        places = change.places if isinstance(change, _Narrows) else {}
    finally:
        machine.loop_memory = outer
    if places:
        return phases.run(
            machine, loop, places, lambda part: _run(machine, part, part.proceeds(), False)
        )

    def first_then_rest() -> None:
        loop.body(space and space.at(0))
        machine.builder.origin = origin
        rest = space and replace(space, start=space.start + space.step)
        _run(machine, replace(loop, space=rest), loop.proceeds(), may_peel=False)

    entered = nonempty or flag & (integer(trips) > 0)
    if isinstance(entered, Staged) and machine.decide(entered.operand, speculate=False) is False:
        entered = bool(entered)
    machine.branch(entered, first_then_rest, lambda: None, loop.after or loop.live)


def _settled(entry: Template, last: Template) -> Template:
    """A number that starts as `entry`, and takes on the strongest types in `last`.

    The weaker ones may only stem from `entry`, whose constant would then be forgotten.
    """
    cases = cases_in(last)
    strongest = [case for case in cases if case.kind > Kind.PYTHON] or [cases[-1]]
    guess = opened(join(entry, number_of(variants.without_constants(strongest))))
    return guess if isinstance(guess, Leaf) else opened(entry)


def _widened_like(entry: Template, last: Template) -> Template | None:
    """A first guess for a place that starts as `entry`, and came to `last` in an earlier pass."""
    if cases_in(entry) and cases_in(last):
        return _settled(entry, last)
    entry = opened(entry)
    if isinstance(entry, Listing) and isinstance(last, Listing):
        pairs = zip(entry.children, last.children, strict=False)
        children = [old if isinstance(new, Same) else _widened_like(old, new) for old, new in pairs]
        fits = entry.element == last.element and entry.is_indexed == last.is_indexed
        return replace(entry, children=tuple(children)) if fits else None  # type: ignore[arg-type]
    if entry == NOTHING and is_number(last):
        return last
    if not isinstance(entry, Leaf):
        return None
    if not isinstance(last, Leaf) or len(last.shape) != len(entry.shape):
        return entry
    shape = tuple(None if n is None else m for n, m in zip(last.shape, entry.shape, strict=True))
    return guess if isinstance(guess := join(entry, replace(last, shape=shape)), Leaf) else entry


class _Solver:
    """Evaluates the body until the templates of what it changes stop widening."""

    def __init__(self, machine: Machine, loop: Loop, flag: Any, nonempty: bool) -> None:
        self.machine, self.loop, self.nonempty = machine, loop, nonempty
        self.heap = machine.heap
        self.memory: _Memory = machine.loop_memory
        self.control = self.heap.fresh(Variables(running=flag, count=0))
        self.flag = Place(id(self.control), "running")
        self.templates: dict[Place, Template] = {}
        self.entry = Path(Block(), None, {})
        self.starts: dict[Place, Any] = {}  # what the last pass began with

    def solve(self, may_peel: bool) -> None:
        self._guess(self.machine.merger())
        for _ in range(MOST_PASSES):
            merger = self.machine.merger()
            path = self._pass(merger)
            if may_peel and self._adds_a_key(path):
                raise _TypeChanges
            if not self._widen(path, merger):
                if may_peel and self._only_starts_differently(path):
                    raise _TypeChanges
                if may_peel and self.loop.space and (places := self._narrowing()):
                    raise _Narrows(places)
                self._remember()
                return self._emit(path, merger)
            if may_peel and any(map(is_mixed, self.templates.values())):
                raise _TypeChanges
        raise NeedsConstant(
            "the types or the structure of this loop's variables change with every iteration",
            "Keep each variable's dtype, number of dimensions and length of tuple fixed.",
        )

    def _adds_a_key(self, path: Path) -> bool:
        """Whether the body gives a dict a key, which later iterations will find."""
        return any(
            type(container := self.heap.container(place.container)) is not Variables
            and isinstance(container, dict)
            and self.heap.load(place) is UNBOUND
            and self.loop.live(place)
            for place in path.changes or ()
        )

    def _only_starts_differently(self, path: Path) -> bool:
        """Whether the body tells the types of a number apart, but always leaves it with one."""
        return any(
            isinstance(start, Variant)
            and start.tag.operand in self.machine.split_tags
            and not isinstance((path.changes or {}).get(place, start), Variant)
            for place, start in self.starts.items()
        )

    def _narrowing(self) -> dict[Place, variants.Case]:
        return {
            place: start.cases[-1]
            for place, start in self.starts.items()
            if phases.narrows(start) and start.tag.operand in self.machine.split_tags
        }

    def _guess(self, merger: Merger) -> None:
        memory = self.memory
        if self.loop.space is None or self.control["running"] is not True or memory.is_guarded:
            self.templates[self.flag] = Leaf(BOOL, Kind.PYTHON)
        known: dict[Place, Template] = dict.fromkeys(self.loop.rebound, NOTHING) | memory.by_place
        for place in (*self.loop.rebound, *self.loop.flags):
            if place.key in memory.by_name:
                known[place] = memory.by_name[place.key]
        for place in filter(self.loop.live, known):
            if guess := _widened_like(merger.describe(self.heap.load(place)), known[place]):
                self.templates[place] = guess

    def _remember(self) -> None:
        memory, heap = self.memory, self.heap
        memory.is_guarded = self.flag in self.templates
        for place, template in self.templates.items():
            if place in self.loop.rebound or place in self.loop.flags:
                memory.by_name[place.key] = template
            elif (heap.birth(heap.container(place.container)) or 0) < memory.began:
                memory.by_place[place] = template

    def _places(self) -> list[Place]:
        return sorted(self.templates, key=lambda place: place != self.flag)

    def _templates(self) -> list[Template]:
        return [*(self.templates[place] for place in self._places()), Same(None)]

    def _pass(self, merger: Merger) -> Path:
        machine, space = self.machine, self.loop.space
        block = Block([index := Var(INDEX)])
        self.memory.visits.clear()
        if space is not None:
            ends = (
                (space.start, space.stop - 1) if space.step > 0 else (space.stop + 1, space.start)
            )
            machine.facts.bounds[index] = ends
            if _could_unroll(machine, space):
                machine.unrollable.add(index)

        def iteration() -> None:
            machine.resume(self._places(), self._templates(), merger, collector(block.params))
            self.starts = {place: self.heap.load(place) for place in self.templates}
            origin = machine.builder.origin
            with self.heap.provenance.repeating(self._iterations_before(index)):
                self.loop.body(space and space.item(Staged(index, Kind.PYTHON)))
                machine.builder.origin = origin
                self.heap.store(self.flag, self.loop.proceeds())

        return machine.explore(iteration, block)

    def _iterations_before(self, index: Var) -> sizes.Extent:
        """A `while` loop has no index, so it counts them if something needs that."""
        if (space := self.loop.space) is not None:
            return sizes.floor_divide(sizes.of(index) - space.start, space.step)
        count = extent_of(self.control["count"])
        if self.machine.assumed.has_stamps:
            self.heap.set(self.control, "count", integer(count + 1))
        return count

    def _widen(self, path: Path, merger: Merger) -> bool:
        machine, widened = self.machine, False
        places = machine.changed_places([self.entry, path], self.loop.live)
        for place, new in zip(places, machine.described(path, places, merger), strict=False):
            old = self.templates.get(place) or merger.describe(self.heap.load(place))
            if len(cases_in(old)) == 1 < len(cases_in(join(old, new))):
                guess = _settled(merger.describe(self.heap.load(place)), new)
                old, new = (old, new) if len(cases_in(guess)) == 1 else (guess, guess)
                widened, self.templates[place] = True, old
            if (joined := join(old, new)) != old or place in self.templates:
                self.templates[place], widened = joined, widened or joined != old
        if widened:
            return True
        places, templates = self._places(), self._templates()
        marked = [machine.mark_path(each, places, templates, merger) for each in (self.entry, path)]
        if not ((is_entry_marked := machine.keep_marks([self.entry, path])) or any(marked)):
            return False
        for place, new in zip(
            places, machine.joined([self.entry, path], places, merger), strict=False
        ):
            self.templates[place] = join(self.templates[place], new)
        return self._templates() != templates or is_entry_marked

    def _emit(self, path: Path, merger: Merger) -> None:
        machine, space, body, entry = self.machine, self.loop.space, path.block, self.entry
        places, templates = self._places(), self._templates()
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
        make, initial = collector(results), entry.block.results
        promotions = {} if guarded else self._promotions(body)
        counts = [n for each, n in promotions.items() if each.result != each.strong]

        def result(*description: Any) -> Any:
            var = make(*description)
            return closed.get(len(results) - 1, var)

        with machine.builder.inside(Block()) as after:
            for each, count in promotions.items():
                closed[each.position] = each.final(count, initial[each.position])
            machine.resume(places, templates, merger, result)
        machine.builder.add(
            LOOP, initial + [tags.NONE] * len(counts), attrs, results + counts, [body]
        )
        machine.builder.block.nodes += after.nodes
        if self.nonempty and path.changes is None:
            raise Unreachable
        if self.nonempty:
            self._narrow(path, merger)

    def _promotions(self, body: Block) -> dict[tags.Promotion, Any]:
        """The tags that need not be carried, each with the number of iterations that change it."""
        starts = (x for x in self.starts.values() if isinstance(x, Variant) and len(x.cases) == 2)
        found = [
            tags.Promotion(start, body) for start in starts if start.tag.operand in body.params
        ]
        assert self.loop.space is not None
        trips = as_operand(1 if self.nonempty else self.loop.space.length)
        return {
            each: trips if each.result == each.strong else each.count()
            for each in found
            if each.is_for_good()
        }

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
            now = self.heap.load(place)
            if isinstance(now, Variant) and cases_in(merger.describe(last)):
                self.heap.store(place, variants.narrowed(now, variants.cases_of(last)))


def visit_items(
    machine: Machine,
    items: Counted | Visit,
    body: Callable[[Any], None],
    stopped: Callable[[], Any],
    **hints: Any,
) -> None:
    """Call `body` with each item until `stopped()`."""
    if not isinstance(items, Counted):
        return items(body, stopped)
    loop = Loop(items, body, lambda: negated(stopped()), **hints)
    if items.unrolled:
        _run_listed(machine, loop, range(integer(items.length)))
    else:
        run_loop(machine, loop)
    if overrun := items.overrun:
        machine.branch(stopped(), lambda: None, lambda: overrun(integer(items.length)))


def _run_listed(machine: Machine, loop: Loop, positions: range) -> None:
    with _paced(machine, len(positions)) as begin:
        for position in positions:
            if (flag := loop.proceeds()) is False:
                break
            begin()
            _step(machine, loop, flag, position)
