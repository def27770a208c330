"""The mutable state of the program being evaluated, with a journal to undo changes.

All of it lives in dicts, lists and sets. Each arm of a run-time branch changes them freely; the
journal then says what changed, and puts the old values back for the other arm.
"""

from __future__ import annotations

import functools
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ad_compiler.frontend.state.provenance import Provenance
from ad_compiler.frontend.state.tensor_attributes import TensorAttributes
from ad_compiler.frontend.state.tuple_attributes import TupleAttributes
from ad_compiler.frontend.state.values import (
    UNBOUND,
    Choice,
    Closure,
    Contents,
    KeptAttributes,
    OneShot,
    Range,
    Scope,
    Text,
    Variables,
    base_of_dict,
    entries_of,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.frontend.state.vast_objects import VastObjects
from ad_compiler.ir import sizes
from ad_compiler.tracer.staging import Staged

T = TypeVar("T")

# The key of the items of a list or a set, which change as a whole.
CONTENTS = object()
# The key of a mark on a container of which a run-time list or a recursive call holds a copy.
COPIED = object()
# The birth time of what existed before the call.
EXTERNAL = -1

_HELD: dict[type, Callable[[Any], Iterable[Any]]] = {
    Choice: lambda choice: (choice.tag, *choice.options),
    Variant: lambda variant: [Staged(field, variant.kind) for field in variant.fields],
    Closure: lambda function: (function.scope, function.defaults, function.keyword_defaults),
    Scope: lambda scope: (scope.variables, scope.parent),
    KeptAttributes: lambda kept: (kept.owner,),
    OneShot: lambda iterator: iterator.sources,
    Text: lambda text: text.values,
    types.MethodType: lambda method: (method.__self__, method.__func__),
    types.BuiltinMethodType: lambda method: (method.__self__,),
    functools.partial: lambda partial: (partial.func, partial.args, partial.keywords),
    **dict.fromkeys((Range, slice), lambda bounds: (bounds.start, bounds.stop, bounds.step)),
}


class Place(NamedTuple):
    container: int  # its id
    key: Any


@dataclass
class Episode:
    """`before` and `after` hold the changes to containers that are older than `start`."""

    start: int = field(default_factory=sizes.now)
    before: dict[Place, Any] = field(default_factory=dict)
    after: dict[Place, Any] = field(default_factory=dict)
    orders: dict[int, list[Any]] = field(default_factory=dict)  # of dicts that lost a key
    has_reordered: bool = False


class Heap:
    def __init__(self, site: Callable[[], Any]) -> None:
        self._site = site
        self._births: dict[int, tuple[Any, int]] = {}  # holds each container, so ids stay unique
        self._episodes: list[Episode] = []
        self._copied: set[int] = set()
        self._stores: dict[int, int] = defaultdict(int)
        self._store_count = 0
        # What each place of the caller's held, if any path has changed it.
        self.initial: dict[Place, Any] = {}
        # The attributes of objects. The objects themselves are never changed.
        self.fields: dict[int, Variables] = {}
        # Containers that may be one and the same at run time, after a merge.
        self.entangled: dict[int, set[int]] = {}
        # Containers that were ever merged, or were items of one run-time list.
        self._kin: dict[int, set[int]] = {}
        self._stand_ins: set[int] = set()
        self.merged_tuples: dict[int, Any] = {}  # each stands for one of several, by its id
        self.on_tuples = TupleAttributes()
        self.on_tensors = TensorAttributes()
        self.vast = VastObjects()
        self.provenance = Provenance()
        self.sites: dict[int, Any] = {}
        self.holders: dict[int, set[Any]] = defaultdict(set)  # sites of the lists that copied each

    def fresh(self, container: T, birth: int | None = None) -> T:
        if id(container) not in self._births:
            self._births[id(container)] = container, birth or sizes.now()
            self.sites[id(container)] = self._site()
        return container

    def fresh_object(self, instance: T, birth: int | None = None) -> T:
        self.fields[id(instance)] = self.fresh(Variables(), birth)
        return self.fresh(instance, birth)

    def birth(self, container: Any) -> int | None:
        return self._births.get(id(container), (None, None))[1]

    def stamp(self, container: Any) -> sizes.Extent:
        return self.provenance.stamp(id(container), self.birth(container) or EXTERNAL)

    def container(self, identity: int) -> Any:
        return self._births[identity][0]

    def containers(self) -> list[Any]:
        return [container for container, _ in self._births.values()]

    def load(self, place: Place) -> Any:
        container = self.container(place.container)
        if place.key is COPIED:
            return place.container in self._copied
        if place.key is not CONTENTS:
            return dict.get(container, place.key, UNBOUND)
        return frozenset(container) if isinstance(container, set) else Contents.of(container)

    def store(self, place: Place, value: Any) -> None:
        self._record(place, old := self.load(place))
        self._stores[place.container] += 1
        self._store_count += 1
        if self._births[place.container][1] == EXTERNAL and place.key is not COPIED:
            self.initial.setdefault(place, old)
        if value is UNBOUND and type(container := self.container(place.container)) is not Variables:
            for episode in filter(
                lambda each: self._births[place.container][1] < each.start, self._episodes
            ):
                episode.orders.setdefault(place.container, list(entries_of(container)))
        self._put(place, value)

    def set(self, container: Any, key: Any, value: Any) -> None:
        self.store(Place(id(container), key), value)

    def count_stores(self, but: Iterable[int]) -> int:
        """So far, without those to the containers with these ids."""
        return self._store_count - sum(self._stores[each] for each in but)

    def is_copied(self, container: Any) -> bool:
        return id(container) in self._copied

    @property
    def marks(self) -> int:
        return len(self._copied)

    def _record(self, place: Place, old: Any) -> None:
        if self._episodes and self._births[place.container][1] < self._episodes[-1].start:
            self._episodes[-1].before.setdefault(place, old)

    def _put(self, place: Place, value: Any) -> None:
        container = self.container(place.container)
        if place.key is COPIED:
            (self._copied.add if value else self._copied.discard)(place.container)
        elif place.key is CONTENTS:
            container.clear()
            container.update(value) if isinstance(container, set) else container.extend(value)
        elif value is UNBOUND:
            base_of_dict(container).pop(container, place.key, None)
        else:
            base_of_dict(container).__setitem__(container, place.key, value)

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
            for identity, keys in episode.orders.items():
                entries = entries_of(self.container(identity))
                kept = [key for key in keys if key in entries]
                episode.has_reordered |= kept != list(entries)[: len(kept)]
            for place, old in episode.before.items():
                (self._record if keep and finished else self._put)(place, old)
            for identity, keys in () if keep and finished else episode.orders.items():
                entries = entries_of(self.container(identity))
                for key in filter(entries.__contains__, keys):
                    self._put(Place(identity, key), UNBOUND)
                    self._put(Place(identity, key), entries[key])

    def changed_since(self, time: int) -> dict[Place, Any]:
        """What open episodes have changed in containers older than `time`, with the old values."""
        episodes = (episode for episode in reversed(self._episodes) if episode.start > time)
        old = {place: value for episode in episodes for place, value in episode.before.items()}
        return {place: v for place, v in old.items() if self._births[place.container][1] < time}

    @contextmanager
    def replayed(self, changes: dict[Place, Any]) -> Iterator[Episode]:
        """The state as an episode left it."""
        with self.episode() as episode:
            for place, value in changes.items():
                self.store(place, value)
            yield episode

    def stand_in(self, merged: Any, members: Iterable[Any], entangle: bool) -> None:
        """Note that `merged` is, at run time, one of `members`."""
        self._stand_ins.add(id(merged))
        self.relate(group := [merged, *members])
        if entangle:
            _unite(self.entangled, group)

    def relate(self, containers: Sequence[Any]) -> None:
        _unite(self._kin, containers)

    def relatives(self, container: Any) -> Set[int]:
        return self._kin.get(id(container), {id(container)})

    def originals(self, container: Any) -> Set[int]:
        """The ids of the containers that the program made and that this one may stand for."""
        return self.relatives(container) - self._stand_ins

    def sites_of(self, container: Any) -> frozenset[Any]:
        return frozenset(map(self.sites.get, self.originals(container)))

    def reachable(self, roots: Iterable[Any], but: Any = None) -> dict[int, Any]:
        """All that `roots` hold, at any depth, by id. The container `but` is not looked into."""
        seen: dict[int, Any] = {}
        pending = list(roots)
        while pending:
            if id(value := pending.pop()) in seen:
                continue
            seen[id(value)] = value
            if value is but:
                continue
            if isinstance(value, dict | list | tuple):
                pending += dict.values(value) if isinstance(value, dict) else value
                pending += self.on_tuples.of(value).values()
            elif type(value) in _HELD:
                pending += _HELD[type(value)](value)
            if id(value) in self.fields:
                pending.append(self.fields[id(value)])
        return seen


def _unite(classes: dict[int, set[int]], containers: Sequence[Any]) -> None:
    groups = [classes.setdefault(id(each), {id(each)}) for each in containers]
    largest = max(groups, key=len, default=set())
    for group in groups:
        if group is not largest:
            largest |= group
            classes.update(dict.fromkeys(group, largest))
