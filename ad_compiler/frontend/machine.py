"""The state of one partial evaluation, and its run-time branches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ad_compiler.frontend import lists
from ad_compiler.frontend.heap import CONTENTS, EXTERNAL, Heap, Place
from ad_compiler.frontend.inputs import Assumptions, History, Inputs
from ad_compiler.frontend.merging import Merger, Template, collector, is_mixed, join
from ad_compiler.frontend.values import UNBOUND, Choice, Scope, Variables, grown
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import IF, Block, Const, Var
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import BOOL
from ad_compiler.library import arithmetic
from ad_compiler.library.array import Concrete
from ad_compiler.library.facts import Facts
from ad_compiler.library.staging import NeedsConstant, Stage, Staged, Unreachable, require
from ad_compiler.primitives import memory

Action = Callable[[], Any]
# Whether what a place holds may still be read.
Liveness = Callable[[Place], bool]

# These describe the compiler's own state, and so never become run-time errors.
_NEVER_DEFERRED = (CompileError, AssertionError, RecursionError, MemoryError)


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


class Machine(Stage):
    def __init__(self, history: History, assumed: Assumptions) -> None:
        super().__init__(Facts())
        self.heap = Heap()
        self.inputs = Inputs(self.heap, self.facts, history, assumed)
        self.scopes: list[Scope] = []  # of the calls in progress
        self.named_by_user: set[Var] = set()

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

    def merger(self) -> Merger:
        """For a region that starts now."""
        return Merger(self.heap, self.attributes, sizes.now())

    def change(self, container: Any, key: Any, value: Any, owner: Any = None) -> None:
        """Change a user's list or dict, or the attributes of `owner`."""
        owner = container if owner is None else owner
        if self.heap.birth(container) is None:
            raise CompileError(f"this {type(owner).__name__} cannot be changed in compiled code")
        if others := self.heap.entangled.get(id(owner), set()) - {id(owner)}:
            visible = self.heap.reachable(scope.variables for scope in self.scopes)
            outside = (self.heap.birth(self.heap.container(k)) == EXTERNAL for k in others)
            if others & visible or any(outside):
                raise NeedsConstant(
                    f"this {type(owner).__name__} is changed, but whether another name refers to "
                    "the same one is known only at run time",
                    "Change a copy of it, or use an array.",
                )
        self.heap.set(container, key, value)

    def fail(self, error: type[BaseException], template: str, *details: Staged) -> NoReturn:
        """Raise `error` when the program gets here."""
        operands = [Const(False, BOOL), *(detail.operand for detail in details)]
        memory.check.emit(self.builder, *operands, error=error, message=template, implicit=False)
        raise Unreachable

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Leave no trace if an exception is raised."""
        nodes, count = self.builder.block.nodes, len(self.builder.block.nodes)
        try:
            with self.heap.episode(keep=True):
                yield
        except Unreachable:
            raise
        except BaseException as error:
            if isinstance(error, CompileError) and error.origin is None:
                error.origin = self.builder.origin
            del nodes[count:]
            raise

    def explore(self, action: Action, block: Block | None = None) -> Path:
        """Run code that the program may or may not reach, and undo its changes."""
        path, scopes = Path(block or Block(), None, None), len(self.scopes)
        self.depth += 1
        try:
            with self.heap.episode() as episode, self.builder.inside(path.block):
                try:
                    path.value = self._deferring_errors(action)
                except Unreachable:
                    return path
        finally:
            self.depth -= 1
            del self.scopes[scopes:]
        path.changes = episode.after
        return path

    def _deferring_errors(self, action: Action) -> Any:
        try:
            return action()
        except _NEVER_DEFERRED:
            raise
        except Exception as error:
            self.fail(type(error), escaped(str(error)))

    def branch(
        self, flag: Any, then: Action, otherwise: Action, live: Liveness = everything
    ) -> Any:
        """`then() if flag else otherwise()`, for a flag that may be known only at run time."""
        if not isinstance(flag, Staged):
            return then() if flag else otherwise()
        origin = self.builder.origin
        from_sizes = self.decide(flag.operand, speculate=False) is not None
        # A guard costs a compile for each outcome, so users' conditions get one only if they must.
        if not (from_sizes and (isinstance(flag.operand, Const) or (origin and origin.internal))):
            try:
                with self.transaction():
                    return self._fork(flag, (then, otherwise), live, from_sizes)
            except CompileError:
                if not from_sizes:
                    raise
                self.builder.origin = origin
        return then() if flag else otherwise()

    def _fork(self, flag: Staged, actions: Sequence[Action], live: Liveness, strict: bool) -> Any:
        merger = self.merger()
        paths = [self.explore(action) for action in actions]
        if any(path.changes is None for path in paths):
            return self._continue_on_one(flag, paths)
        places = [
            p for p in dict.fromkeys(p for path in paths for p in path.changes or ()) if live(p)
        ]
        if uneven := self.uneven_lists(places, paths, merger):
            for items, element in uneven:
                lists.make_growing(self, items, element)
            return self._fork(flag, actions, live, strict)
        templates = functools.reduce(
            lambda a, b: list(map(join, a, b)), (self.described(p, places, merger) for p in paths)
        )
        if strict and any(map(is_mixed, templates)):
            raise CompileError("the branches give different types")
        for path in paths:
            self.finish(path, places, templates, merger)
        results: list[Var] = []
        value = self.resume(places, templates, merger, collector(results))
        self.builder.add(IF, [flag.operand], {}, results, [path.block for path in paths])
        return value

    def _continue_on_one(self, flag: Staged, paths: Sequence[Path]) -> Any:
        """With an arm that always raises there is nothing to merge: the other simply follows."""
        raising = paths[0].changes is not None
        failing, going = paths[raising], paths[not raising]
        if len(failing.block.nodes) == 1:
            (check,) = failing.block.nodes
            check.operands[0] = (flag if raising else negated(flag)).operand
            self.builder.block.nodes.append(check)
        else:
            blocks = [Block(), failing.block] if raising else [failing.block, Block()]
            self.builder.add(IF, [flag.operand], {}, [], blocks)
        self.builder.block.nodes += going.block.nodes
        if going.changes is None:
            raise Unreachable
        for place, value in going.changes.items():
            self.heap.store(place, value)
        return going.value

    def uneven_lists(
        self, places: Sequence[Place], paths: Sequence[Path], merger: Merger
    ) -> list[tuple[list[Any], Template]]:
        """The lists whose length depends on the path, each with a template for its items."""
        found = []
        for place in places:
            container = self.heap.container(place.container)
            before = self.heap.load(place)
            after = [(path.changes or {}).get(place, before) for path in paths]
            if place.key is CONTENTS:
                if grown(container) is None and len({lists.extent(items) for items in after}) > 1:
                    found.append((container, lists.element_template([before, *after], merger)))
            elif type(container) is not Variables and len({v is UNBOUND for v in after}) > 1:
                raise NeedsConstant(
                    f"whether this dict has the key {place.key!r} is known only at run time",
                    "Give it all its keys before the branch or loop.",
                )
        return found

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
        """`function(*values)`, with a run-time branch for each option of any `Choice`."""
        position = next((k for k, value in enumerate(values) if type(value) is Choice), None)
        if position is None:
            return function(*values)
        choice = values[position]

        def option(k: int) -> Any:
            rest = values[position + 1 :]
            return self.dispatch(function, *values[:position], choice.options[k], *rest)

        def from_option(k: int) -> Any:
            if k == len(choice.options) - 1:
                return option(k)
            return self.branch(choice.tag == k, lambda: option(k), lambda: from_option(k + 1))

        return from_option(0)

    def bound(self, value: Any, error: type[Exception], message: str) -> Any:
        """`value`, checked not to be `UNBOUND`."""
        if value is UNBOUND:
            raise error(message)
        if type(value) is not Choice or not any(option is UNBOUND for option in value.options):
            return value
        missing = [option is UNBOUND for option in value.options].index(True)
        require(value.tag != missing, error, escaped(message), implicit=False)
        options = value.options[:missing] + value.options[missing + 1 :]
        return (
            options[0] if len(options) == 1 else Choice(value.tag - (value.tag > missing), options)
        )
