"""The mutable state of the program being evaluated, with a journal to undo changes.

All of it lives in dicts and lists. Each arm of a run-time branch changes them freely; the journal
then says what changed, and puts the old values back for the other arm.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ad_compiler.frontend.values import UNBOUND, Choice, Closure, Variables
from ad_compiler.ir import sizes

T = TypeVar("T")

# The key of a list's items, which change as a whole.
CONTENTS = object()
# The birth time of what existed before the call.
EXTERNAL = -1


class Place(NamedTuple):
    container: int  # its id
    key: Any


@dataclass
class Episode:
    """`before` and `after` hold the changes to containers that are older than `start`."""

    start: int = field(default_factory=sizes.now)
    before: dict[Place, Any] = field(default_factory=dict)
    after: dict[Place, Any] = field(default_factory=dict)


class Heap:
    def __init__(self) -> None:
        self._births: dict[int, tuple[Any, int]] = {}  # holds each container, so ids stay unique
        self._episodes: list[Episode] = []
        # The attributes of objects. The objects themselves are never changed.
        self.fields: dict[int, Variables] = {}
        # Containers that may be one and the same at run time, after a merge.
        self.entangled: dict[int, set[int]] = {}

    def fresh(self, container: T, birth: int | None = None) -> T:
        self._births.setdefault(id(container), (container, birth or sizes.now()))
        return container

    def fresh_object(self, instance: T, birth: int | None = None) -> T:
        self.fields[id(instance)] = self.fresh(Variables(), birth)
        return self.fresh(instance, birth)

    def birth(self, container: Any) -> int | None:
        return self._births.get(id(container), (None, None))[1]

    def container(self, identity: int) -> Any:
        return self._births[identity][0]

    def load(self, place: Place) -> Any:
        container = self.container(place.container)
        return tuple(container) if place.key is CONTENTS else container.get(place.key, UNBOUND)

    def store(self, place: Place, value: Any) -> None:
        self._record(place, self.load(place))
        self._put(place, value)

    def set(self, container: Any, key: Any, value: Any) -> None:
        self.store(Place(id(container), key), value)

    def _record(self, place: Place, old: Any) -> None:
        if self._episodes and self._births[place.container][1] < self._episodes[-1].start:
            self._episodes[-1].before.setdefault(place, old)

    def _put(self, place: Place, value: Any) -> None:
        container = self.container(place.container)
        if place.key is CONTENTS:
            container[:] = value
        elif value is UNBOUND:
            container.pop(place.key, None)
        else:
            container[place.key] = value

    @contextmanager
    def episode(self, keep: bool = False) -> Iterator[Episode]:
        """Undo the changes made inside; with `keep`, only if an exception is raised."""
        self._episodes.append(episode := Episode())
        finished = False
        try:
            yield episode
            finished = True
        finally:
            self._episodes.pop()
            episode.after = {place: self.load(place) for place in episode.before}
            for place, old in episode.before.items():
                (self._record if keep and finished else self._put)(place, old)

    @contextmanager
    def replayed(self, changes: dict[Place, Any]) -> Iterator[None]:
        """The state as an episode left it."""
        with self.episode():
            for place, value in changes.items():
                self.store(place, value)
            yield

    def entangle(self, containers: Iterable[Any]) -> None:
        joined = {k for each in containers for k in self.entangled.get(id(each), {id(each)})}
        self.entangled.update(dict.fromkeys(joined, joined))

    def reachable(self, roots: Iterable[Any]) -> frozenset[int]:
        """The ids of all that `roots` hold, at any depth."""
        seen: dict[int, Any] = {}
        pending = list(roots)
        while pending:
            if id(value := pending.pop()) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, dict | list | tuple):
                pending += value.values() if isinstance(value, dict) else value
            elif isinstance(value, Choice):
                pending += value.options
            elif isinstance(value, Closure):
                pending += [value.scope.variables, value.defaults]
            elif id(value) in self.fields:
                pending.append(self.fields[id(value)])
        return frozenset(seen)
