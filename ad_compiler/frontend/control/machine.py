"""The state of one partial evaluation, and its run-time branches."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control import lockstep
from ad_compiler.frontend.control.effort import Effort
from ad_compiler.frontend.control.narrowing import Findings, Narrowing
from ad_compiler.frontend.guards.inputs import Inputs
from ad_compiler.frontend.state.abstract_values import (
    Listing,
    Template,
    is_mixed,
    join,
    opened,
    walk,
)
from ad_compiler.frontend.state.assumptions import Assumptions, History, WrongGuess, reconsider_with
from ad_compiler.frontend.state.failures import screened
from ad_compiler.frontend.state.heap import CONTENTS, COPIED, EXTERNAL, Heap, Place
from ad_compiler.frontend.state.known_arrays import KnownArrays
from ad_compiler.frontend.state.limits import DEEPEST_BRANCHES, TooLarge
from ad_compiler.frontend.state.merging import Merger, collector
from ad_compiler.frontend.state.values import (
    UNBOUND,
    AttributeView,
    Choice,
    Grown,
    Scope,
    Variables,
    store_in_dict,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir import sizes
from ad_compiler.ir.facts import Facts
from ad_compiler.ir.nodes import IF, Block, Const, Node, Operand, Var, mentioned
from ad_compiler.ir.origin import CompileError, Origin
from ad_compiler.ir.types import BOOL
from ad_compiler.library import arithmetic
from ad_compiler.primitives import callouts, memory
from ad_compiler.tracer.array import Concrete
from ad_compiler.tracer.staging import NeedsConstant, Stage, Staged, Unreachable, require

Action = Callable[[], Any]
# Whether what a place holds may still be read.
Liveness = Callable[[Place], bool]

# These describe the compiler's own state, and so never become run-time errors.
_NEVER_DEFERRED = (CompileError, AssertionError, RecursionError, MemoryError)
_UNKNOWN_ORDER = (
    "the order of this dict's keys is known only at run time",
    "Give it all its keys before the branch or loop, and only assign to them.",
)


def everything(place: Place) -> bool:
    return True


def negated(flag: Any) -> Any:
    return (
        arithmetic.as_python(arithmetic.logical_not(flag)) if isinstance(flag, Staged) else not flag
    )


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


@dataclass
class Path:
    """What running some code in a block of its own gave. `changes` is None if it always raises."""

    block: Block
    value: Any
    changes: dict[Place, Any] | None
    known: Findings = frozenset()


class Machine(Stage):
    def __init__(self, history: History, assumed: Assumptions) -> None:
        super().__init__(Facts())
        self.assumed = assumed
        self.heap = Heap(lambda: self.builder.origin)
        self.arrays = KnownArrays()
        self.inputs = Inputs(self.heap, self.facts, history, assumed, self.arrays)
        self.scopes: list[Scope] = []  # of the calls in progress
        self.named_by_user: set[Var] = set()
        self.plain_reads: dict[tuple[int, str], Any] = {}  # of outside Cells, until assigned
        self.constant_names: dict[float, str] = {}  # the user's text for a folded number
        self.namespaces: dict[int, Any] = {}  # see `objects.globals_of`
        self.class_variables: dict[Any, Any] = {}  # by class and name: see class_variables.py
        self.narrowing = Narrowing()
        self.effort = Effort()
        self.returned_at: Origin | None = None  # the user's latest `return`
        # For each open branch or loop: its block, the one around it, and when it began.
        self._regions: list[tuple[Block, Block, int]] = []
        self.unrolled = 1  # copies of the code at the cursor
        self.unrollable: set[Var] = set()  # the indices of loops that could be unrolled
        self.kept_short_loop = False
        self.data_decides_keys: NeedsConstant | None = None  # the latest refusal for that reason
        self.split_tags: set[Any] = set()  # of the variants whose cases have needed different code
        self.numpy_used_at: Origin | None = None  # the user's first line that has NumPy's values
        self.constants: dict[Any, Const] = {}  # the fields of variants that are known at the cursor
        self.has_whole_views = False  # such as `a[:]`
        self.loop_memory: Any = None
        # The expression that made each list, and the lists written while others had a copy.
        self.makers: dict[int, Any] = {}
        self.shared_writes: dict[int, tuple[list[Any], Template]] = {}
        self.tables: dict[int, Any] = {}  # by the id of a list: see datamodel/lists.py
        # For each open `try`: the exceptions that it catches, and the depth at which it stands.
        self.catching: list[tuple[Any, int]] = []
        # For each open `catch_warnings`: its depth, and its filters. See notices.py.
        self.warning_filters: list[tuple[int, list[Any]]] = []
        self.awaited: dict[int, BaseException] = {}  # what `raise` has sent to a handler, by id
        # What a failure at the cursor must run before the call ends, outermost first.
        self.cleanups: list[Callable[[BaseException], None]] = []
        self.unwinds = True
        self.read_only: set[Any] = set()  # the arrays that the program has made so
        self.detached: dict[Any, str] = {}  # copies of what plain Python shares, and their names
        self.function_attributes: dict[Any, Variables] = {}  # by closure
        self.enclosed: dict[Any, Any] = {}  # what each parameter of a derivative's region is
        self.calls_python = False
        # NumPy's error state: the caller's, and as `np.seterr` has left it at the cursor.
        self.callers_modes = np.geterr()
        self.error_modes = self.heap.fresh(dict(self.callers_modes))
        self.open_errstates = 0
        self.exit_stacks: dict[int, Any] = {}  # those that a `with` has open: see exit_stacks.py
        self.is_in_doubt = False  # whether some complex array may have been real
        self.guesses: dict[Any, tuple[bool, str]] = {}  # by site, with the message of its failure
        self.slots: list[Any] = []  # the objects that calls of plain Python are given
        self.is_in_rule = False  # a custom gradient, which may run after the call has returned
        # Is told of each node that raises unless a flag holds. See datamodel/exceptions.py.
        self.on_failure_point: Callable[[Node], None] = lambda _: None
        self.notices: dict[tuple[str, Origin | None], None] = {}  # warnings about the program

    @property
    def is_in_recursion(self) -> bool:
        """Whether the cursor is in a function that calls itself at run time."""
        raise NotImplementedError

    def call(self, callee: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        raise NotImplementedError

    def invoke(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Evaluate the source of a function or a closure."""
        raise NotImplementedError

    def attributes(self, value: Any) -> Variables | None:
        """All the attributes of a plain object."""
        raise NotImplementedError

    def capture(self, tensor: Concrete) -> Staged:
        return self.inputs.capture(tensor)

    def known(self, operand: Operand) -> Any:
        return self.arrays.of(operand)

    def tells_views_apart(self) -> bool:
        self.has_whole_views = True
        return self.assumed.views_apart

    def merger(self) -> Merger:
        """For a region that starts now."""
        return Merger(self.heap, self.attributes, self.assumed)

    def twins(self, container: Any) -> list[Any]:
        """The containers still in use that a merge may have made one with this one."""
        if not (others := self.heap.entangled.get(id(container), set()) - {id(container)}):
            return []
        visible = self.heap.reachable(self.scopes)
        found = map(self.heap.container, others)
        return [c for c in found if id(c) in visible or self.heap.birth(c) == EXTERNAL]

    def change(self, container: Any, key: Any, value: Any, owner: Any = None) -> None:
        """Change a user's list, dict or set, or the attributes of `owner`."""
        if isinstance(container, AttributeView):
            self.call(store_in_dict, (container.owner, key, value))
            return
        owner, heap = container if owner is None else owner, self.heap
        if heap.birth(container) is None:
            raise CompileError(
                f"this {type(owner).__name__} cannot be changed in compiled code",
                "Change a copy of it.",
            )
        if heap.is_copied(owner):
            holders = (site for each in heap.relatives(owner) for site in heap.holders[each])
            reconsider_with(self.assumed.fixed_lists, holders)
        elif self.twins(owner):
            reconsider_with(self.assumed.distinct, heap.sites_of(owner))
        else:
            heap.set(container, key, value)
            return
        raise NeedsConstant(
            f"this {type(owner).__name__} is changed, but which other names refer to the same one "
            "is known only at run time",
            "Change a copy of it, or use an array.",
        )

    @contextlib.contextmanager
    def keying(self, container: Any) -> Iterator[None]:
        """If the code needs a constant, the keys of `container` may be to blame."""
        try:
            yield
        except NeedsConstant as error:
            if isinstance(container, dict | set) and self.heap.birth(container) != EXTERNAL:
                error.keyed = error.keyed or self.heap.sites_of(container)
            raise

    def mark_copies(self, merger: Merger, template: Template, value: Any, holders: Any) -> None:
        """Forbid changes to what a record is about to be made of, under any of its names."""
        with self.heap.episode(keep=True) as episode:
            merger.mark_copies(template, value, holders)
        for place in episode.before:
            for twin in self.twins(self.heap.container(place.container)):
                self.heap.set(twin, COPIED, True)

    def fail(self, error: type[BaseException], template: str, *details: Staged) -> NoReturn:
        """Raise `error` when the program gets here."""
        operands = [Const(False, BOOL), *(detail.operand for detail in details)]
        memory.check.emit(self.builder, *operands, error=error, message=template, implicit=False)
        raise Unreachable

    @contextlib.contextmanager
    def not_unwinding(self) -> Iterator[None]:
        """For nodes that are not the program's, or that have been emitted before."""
        outer, self.unwinds = self.unwinds, False
        try:
            yield
        finally:
            self.unwinds = outer

    def is_programs(self, error: Exception) -> bool:
        """Whether plain Python raises this error too."""
        is_ours = isinstance(error, _NEVER_DEFERRED) or screened(error) is not error
        return id(error) in self.awaited or not is_ours

    def guess(self, is_real: Any, exactly: bool = False) -> bool | None:
        """Whether to compile for real arrays, or None for complex ones that may stand for them."""
        if not (exactly or self.assumed.guesses_dtypes):
            self.is_in_doubt = True
            return None
        lines = tuple(each.frame for each in self.builder.origin.chain())  # type: ignore[union-attr]
        earlier = (
            node for node in self.builder.block.nodes if node.attrs.get("error") is WrongGuess
        )
        site = lines, sum(1 for _ in earlier)
        message = (
            f"whether array {len(self.guesses) + 1} is real or complex depends on the data, and "
            "changes within this call or after an effect\nUse only its real part, its imaginary "
            "part or its absolute value."
        )
        chosen = self.inputs.history.guesses.get(site, True)
        chosen, message = self.guesses.setdefault(site, (chosen, message))
        require(is_real == chosen, WrongGuess, message, implicit=False)
        return chosen

    def refuse_if_reached(self, cause: str, remedy: str) -> NoReturn:
        """For what programs mostly do when things go wrong, such as writing to a log."""
        if not self.depth:
            raise CompileError(cause, remedy)
        self.fail(CompileError, escaped(f"{cause}\n{remedy}"))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Leave no trace unless the code ends, or ends in an error of the program."""
        nodes, count = self.builder.block.nodes, len(self.builder.block.nodes)
        raised: BaseException | None = None
        known = self.narrowing.known
        try:
            with self.arrays.attempt(), self.heap.episode(keep=True):
                try:
                    yield
                except _NEVER_DEFERRED:
                    raise
                except (Exception, Unreachable) as error:
                    raised = error
        except BaseException as error:
            if isinstance(error, CompileError) and error.origin is None:
                error.origin = self.builder.origin
            del nodes[count:]
            self.narrowing.known = known
            raise
        if raised is not None:
            raise raised

    @contextlib.contextmanager
    def hoisted(self, value: Any) -> Iterator[None]:
        """Emit before all the loops and branches in which `value` does not change."""
        held, block = self.heap.reachable([value]).values(), self.builder.block
        operands = [part.operand for part in held if isinstance(part, Staged)]
        newest = max((var.serial for var in mentioned(operands)), default=-1)
        if self.assumed.has_stamps:  # stamps are as new as objects
            newest = max([newest, *(self.heap.birth(part) or -1 for part in held)])
        for inner, outer, start in () if Grown in map(type, held) else self._regions[::-1]:
            if inner is not block or newest >= start:
                break
            block = outer
        with self.builder.inside(block):
            yield

    def explore(
        self, action: Action, block: Block | None = None, given: Findings = frozenset()
    ) -> Path:
        """Run code that the program may or may not reach, and undo its changes."""
        path, scopes = Path(block or Block(), None, None), len(self.scopes)
        self.effort.count()
        if self.depth >= DEEPEST_BRANCHES:
            raise self.too_nested()
        start = min((var.serial for var in path.block.params), default=sizes.now())
        self._regions.append((path.block, self.builder.block, start))
        known = self.narrowing.known
        self.narrowing.known |= given
        self.depth += 1
        try:
            with self.heap.episode() as episode, self.builder.inside(path.block):
                try:
                    path.value = self._deferring_errors(action)
                except Unreachable:
                    return path
        finally:
            self.depth -= 1
            self._regions.pop()
            path.known, self.narrowing.known = self.narrowing.known, known
            del self.scopes[scopes:]
        if episode.has_reordered:
            raise NeedsConstant(*_UNKNOWN_ORDER)
        path.changes = episode.after
        return path

    def too_nested(self) -> BaseException:
        return TooLarge(
            f"branches and loops are nested more than {DEEPEST_BRANCHES} deep here",
            "Replace long chains of conditions with a table or a loop.",
        )

    def _deferring_errors(self, action: Action) -> Any:
        try:
            return action()
        except _NEVER_DEFERRED:
            raise
        except Exception as error:
            error = screened(error)
            self.fail(type(error), escaped(str(error)))

    def branch(
        self, flag: Any, then: Action, otherwise: Action, live: Liveness = everything
    ) -> Any:
        """`then() if flag else otherwise()`, for a flag that may be known only at run time."""
        if not isinstance(flag, Staged):
            return then() if flag else otherwise()
        if (known := self.known(flag.operand)) is not None:
            return then() if known else otherwise()
        origin = self.builder.origin
        from_sizes = self.decide(flag.operand, speculate=False) is not None
        # A guard costs a compile for each outcome, so users' conditions get one only if they must.
        if not (from_sizes and origin and origin.internal):
            try:
                with self.transaction():
                    return self._fork(flag, (then, otherwise), live, from_sizes)
            except CompileError:
                if not from_sizes:
                    raise
                self.builder.origin = origin
        return then() if flag else otherwise()

    def _arm(self, action: Action) -> Any:
        """What an earlier attempt could not compile here is refused only if it is reached."""
        try:
            return action()
        except CompileError as error:
            error.origin, error.is_conditional = error.origin or self.builder.origin, True
            if error.origin is None or error.origin.frame not in self.assumed.deferred:
                raise
            self.builder.origin = error.origin
            self.refuse_if_reached(error.cause, error.remedy)

    def _fork(self, flag: Staged, actions: Sequence[Action], live: Liveness, strict: bool) -> Any:
        merger = self.merger()
        implied = (self.narrowing.implied(flag, outcome) for outcome in (True, False))
        arms = (functools.partial(self._arm, action) for action in actions)
        paths = [self.explore(arm, self.arrays.arm(), next(implied)) for arm in arms]
        if any(path.changes is None for path in paths):
            return self._continue_on_one(flag, paths)
        try:
            places = self.changed_places(paths, live)
        except NeedsConstant as error:
            self.data_decides_keys = error if self._follows_data(flag.operand) else None
            raise
        templates = self.joined(paths, places, merger)
        if strict and (any(map(is_mixed, templates)) or self._loses_length(paths, places, merger)):
            raise CompileError("the branches give different types")
        for path in paths:
            self.finish(path, places, templates, merger)
        self.keep_marks(paths)
        results: list[Var] = []
        value = self.resume(places, templates, merger, collector(results))
        self.builder.add(IF, [flag.operand], {}, results, [path.block for path in paths])
        self.narrowing.note_merge(value, flag, [path.value for path in paths])
        return value

    def _follows_data(self, operand: Operand) -> bool:
        """Whether it is seen to be computed from a derivative's input or by plain Python."""
        seen: set[Var] = set()
        pending: list[Any] = [operand]
        while pending:
            for var in set(mentioned([pending.pop()])) - seen:
                seen.add(var)
                node = var.node
                if var in self.enclosed or (node and node.op is callouts.fetch):
                    return True
                if node:
                    pending += (*node.operands, *(x for each in node.regions for x in each.results))
        return False

    def _continue_on_one(self, flag: Staged, paths: Sequence[Path]) -> Any:
        """With an arm that always raises there is nothing to merge: the other simply follows."""
        raising = paths[0].changes is not None
        failing, going = paths[raising], paths[not raising]
        if [node.op for node in failing.block.nodes] == [memory.check]:
            (check,) = failing.block.nodes
            check.operands[0] = (flag if raising else negated(flag)).operand
            self.builder.block.nodes.append(check)
        else:
            blocks = [Block(), failing.block] if raising else [failing.block, Block()]
            self.builder.add(IF, [flag.operand], {}, [], blocks)
        self.on_failure_point(self.builder.block.nodes[-1])
        self.builder.block.nodes += going.block.nodes
        if going.changes is None:
            raise Unreachable
        for place, value in going.changes.items():
            self.heap.store(place, value)
        self.narrowing.known = going.known
        return going.value

    def changed_places(self, paths: Sequence[Path], live: Liveness) -> list[Place]:
        """What must be merged. The keys of a dict and the items of a set must agree already."""
        changed = dict.fromkeys(place for path in paths for place in path.changes or ())
        places = [place for place in changed if place.key is not COPIED and live(place)]
        for place in places:
            container, before = self.heap.container(place.container), self.heap.load(place)
            if isinstance(container, Variables | list):
                continue
            after = [(path.changes or {}).get(place, before) for path in paths]
            if len({v if place.key is CONTENTS else v is UNBOUND for v in after}) > 1:
                with self.keying(container):
                    raise NeedsConstant(
                        f"which keys this {type(container).__name__} has is known only at run time",
                        "Give it all its keys before the branch or loop, or use an array.",
                    )
        if len({self._added_keys(path, live) for path in paths if path.changes}) > 1:
            raise NeedsConstant(*_UNKNOWN_ORDER)
        return places

    def _added_keys(self, path: Path, live: Liveness) -> frozenset[tuple[Place, ...]]:
        """For each of the user's dicts, the keys that a path gave it, in their order."""
        added: dict[int, tuple[Place, ...]] = {}
        for place, value in (path.changes or {}).items():
            is_users = not isinstance(self.heap.container(place.container), Variables)
            is_new = value is not UNBOUND and self.heap.load(place) is UNBOUND
            if is_users and is_new and live(place):
                added[place.container] = (*added.get(place.container, ()), place)
        return frozenset(added.values())

    def joined(
        self, paths: Sequence[Path], places: Sequence[Place], merger: Merger
    ) -> list[Template]:
        """A template for each place and for the value that covers all the paths."""
        descriptions = (self.described(path, places, merger) for path in paths)
        templates = [functools.reduce(join, each) for each in zip(*descriptions, strict=True)]
        marked = [self.mark_path(path, places, templates, merger) for path in paths]
        return self.joined(paths, places, merger) if any(marked) else templates

    def mark_path(
        self, path: Path, places: Sequence[Place], templates: Sequence[Template], merger: Merger
    ) -> bool:
        """Mark what `finish` will copy into records, and say whether any of it is new."""
        if path.changes is None or not _count_listings(templates):
            return False
        with self.heap.replayed(path.changes) as episode:
            before = self.heap.marks
            values = (*map(self.heap.load, places), path.value)
            for template, value in zip(templates, values, strict=True):
                self.mark_copies(merger, template, value, None)
            is_new = self.heap.marks > before
        path.changes = episode.after | path.changes
        return is_new

    def keep_marks(self, paths: Sequence[Path]) -> bool:
        """What one path has copied counts as copied after all. Says whether any of it is new."""
        before = self.heap.marks
        for place in (place for path in paths for place in path.changes or ()):
            if place.key is COPIED:
                self.heap.store(place, True)
        return self.heap.marks > before

    def _loses_length(self, paths: Sequence[Path], places: Sequence[Place], merger: Merger) -> bool:
        """Whether a list has a constant length on each path, but not on all together."""
        each = (map(opened, self.described(path, places, merger)) for path in paths)
        return _count_listings(self.joined(paths, places, merger)) > max(map(_count_listings, each))

    def described(self, path: Path, places: Sequence[Place], merger: Merger) -> list[Template]:
        """A template for each place and for the value, as the path left them."""
        with self.heap.replayed(path.changes or {}):
            return [merger.describe(v) for v in (*map(self.heap.load, places), path.value)]

    def finish(
        self, path: Path, places: Sequence[Place], templates: Sequence[Template], merger: Merger
    ) -> None:
        """End the block of a path with what `templates` leave open."""
        with self.heap.replayed(path.changes or {}), self.builder.inside(path.block):
            for template, value in zip(
                templates, (*map(self.heap.load, places), path.value), strict=True
            ):
                path.block.results += merger.flatten(template, value)

    def resume(
        self, places: Sequence[Place], templates: Sequence[Template], merger: Merger, make: Any
    ) -> Any:
        """Go on with fresh variables for what `finish` gave, and return the value."""
        for place, template in zip(places, templates, strict=False):
            name = place.key if isinstance(place.key, str) else ""
            self.heap.store(place, merger.build(template, make, name))
        return merger.build(templates[-1], make)

    def dispatch(self, function: Callable[..., Any], *values: Any) -> Any:
        """`function(*values)`, evaluated for each option of any `Choice` or `Variant`."""
        for choice in values:
            if type(choice) is Choice or type(choice) is Variant:
                break
        else:
            return function(*values)

        def with_option(known: Any) -> Any:
            return self.dispatch(function, *(known if x is choice else x for x in values))

        if isinstance(choice, Variant):
            return lockstep.dispatch(self, choice, with_option)

        def option(k: int) -> Any:
            return with_option(choice.options[k])

        def one_of(k: int, *others: int) -> Any:
            if not others:
                return option(k)
            return self.branch(choice.tag == k, lambda: option(k), lambda: one_of(*others))

        possible = self.narrowing.possible(choice)
        others = (value for value in values if value is not choice)
        is_text = all(isinstance(x, str | None) for x in (*choice.options, *others))
        flag = self._which(choice, possible, option) if is_text and len(possible) > 2 else None
        return one_of(*possible) if flag is None else flag

    def _which(self, choice: Choice, possible: list[int], test: Callable[[int], Any]) -> Any:
        """One flag for a question that each option answers with a constant, or else None.

        A chain of comparisons with strings would otherwise be a chain of branches for each.
        """
        paths = {k: self.explore(functools.partial(test, k)) for k in possible}
        if any(x.block.nodes or x.changes or type(x.value) is not bool for x in paths.values()):
            return None
        passing, failing = ([k for k, x in paths.items() if x.value is b] for b in (True, False))
        if not (passing and failing):
            return bool(passing)
        if len(passing) <= len(failing):
            return functools.reduce(operator.or_, (choice.tag == k for k in passing))
        return negated(functools.reduce(operator.or_, (choice.tag == k for k in failing)))

    def without(self, value: Any, absent: Any, error: type[Exception], message: str) -> Any:
        """`value`, checked not to be `absent`."""
        if value is absent:
            raise error(message)
        if type(value) is not Choice or not any(option is absent for option in value.options):
            return value
        missing = [option is absent for option in value.options].index(True)
        require(value.tag != missing, error, escaped(message), implicit=False)
        options = value.options[:missing] + value.options[missing + 1 :]
        return (
            options[0] if len(options) == 1 else Choice(value.tag - (value.tag > missing), options)
        )


def _count_listings(templates: Iterable[Template]) -> int:
    return sum(isinstance(part, Listing) for template in templates for part in walk(template))
