"""`enumerate`, `map` and `itertools`. They are lazy, and keep counted loops counted."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import iteration, lists
from ad_compiler.frontend.datamodel.attributes import special_method
from ad_compiler.frontend.datamodel.iteration import ENDLESS, items_of, one_shot
from ad_compiler.frontend.state.abstract_values import Group
from ad_compiler.frontend.state.forms import ABSENT, typed_form, written_in_python
from ad_compiler.frontend.state.limits import SHORT
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Counted, OneShot, grown, type_name
from ad_compiler.frontend.stdlib.draining import taken_early
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import extent_of, integer, require


def mapped(machine: Machine, function: Callable[[Any], Any], source: Any, *held: Any) -> OneShot:
    items = items_of(machine, source)
    if isinstance(items, Counted):
        each = dataclasses.replace(items, item=lambda k: function(items.item(k)), runs_code=True)
        return one_shot(machine, each, source, *held)
    return one_shot(
        machine, lambda body, stopped: items(lambda x: body(function(x)), stopped), source, *held
    )


@typed_form(iter)
def _iter(machine: Machine, source: Any, *sentinel: Any) -> Any:
    if sentinel:
        return machine.invoke(_results_until, (source, *sentinel), {})
    is_iterator = isinstance(source, OneShot)
    return source if is_iterator else one_shot(machine, items_of(machine, source), source)


@parsed
def _results_until(function: Any, sentinel: Any) -> Any:
    while (item := function()) != sentinel:
        yield item


@typed_form(next)
def _next(machine: Machine, iterator: Any, default: Any = ABSENT) -> Any:
    def at_end() -> Any:
        return machine.fail(StopIteration, "") if default is ABSENT else default

    if isinstance(iterator, OneShot) and isinstance(iterator.items, Counted):
        return iteration.advanced(machine, iterator, at_end)
    if isinstance(iterator, OneShot):
        return machine.invoke(_first, (iterator, default), {})
    if default is ABSENT and (method := special_method(machine, iterator, "__next__")):
        return machine.call(method)
    if hasattr(iterator, "__next__"):
        raise CompileError("this iterator cannot be advanced in compiled code", "Pass a list.")
    raise TypeError(f"{type_name(iterator)!r} object is not an iterator")


@parsed
def _first(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    if default is ABSENT:
        raise StopIteration
    return default


@typed_form(enumerate)
def _enumerate(machine: Machine, iterable: Any, start: Any = 0) -> Any:
    items = items_of(machine, iterable)
    if not isinstance(items, Counted):
        return machine.invoke(_numbered, (one_shot(machine, items, iterable), start), {})
    pairs = items.renumbered(item=lambda k: (start + k, items.at(k)))
    return one_shot(machine, pairs, iterable)


@parsed
def _numbered(iterable: Any, number: Any) -> Any:
    for item in iterable:
        yield number, item
        number = number + 1


@form()
def zip_starred(machine: Machine, rows: Any, **options: Any) -> Any:
    """`zip(*rows)`. The columns of a long run-time list of tuples are made without unpacking it."""
    row: Any = rows[0].element if grown(rows) else None
    count = machine.facts.example(extent_of(lists.length(rows))) if row else 0
    is_record = isinstance(row, Group) and issubclass(row.type, tuple | list)
    if not is_record or (count is not None and count <= 4 * SHORT):
        return machine.call(zip, iteration.unpacked(machine, rows), options)
    message = "`zip(*rows)` cannot be compiled for no rows\nTest for an empty list with `if`."
    require(lists.length(rows) > 0, CompileError, message, implicit=False)
    columns = tuple(
        iteration.long_tuple(machine, mapped(machine, operator.itemgetter(k), rows))
        for k in row.keys
    )
    return _iter(machine, columns)


@typed_form(reversed)
def _reversed(machine: Machine, iterable: Any) -> Any:
    if method := special_method(machine, iterable, "__reversed__"):
        return machine.call(method)
    if isinstance(iterable, OneShot):
        raise TypeError("an iterator is not reversible")
    items = iteration.indexable(machine, iterable)
    last = items.start + (items.length - 1) * items.step
    backward = Counted(last, items.start - items.step, -items.step, items.item, items.unrolled)
    return one_shot(machine, backward, iterable)


@form(map)
def _map(machine: Machine, function: Any, *iterables: Any) -> Any:
    return _starmap(machine, function, machine.call(zip, iterables))


@form(itertools.starmap)
def _starmap(machine: Machine, function: Any, rows: Any) -> Any:
    return mapped(
        machine,
        lambda row: machine.call(function, iteration.unpacked(machine, row)),
        rows,
        function,
    )


@form(itertools.count)
def _count(machine: Machine, start: Any = 0, step: Any = 1) -> Any:
    return one_shot(machine, Counted(0, ENDLESS, 1, lambda k: start + k * step))


@form(itertools.repeat)
def _repeat(machine: Machine, value: Any, times: Any = ENDLESS) -> Any:
    return mapped(machine, lambda _: value, machine.call(range, (times,)), value)


@form(itertools.cycle)
def _cycle(machine: Machine, iterable: Any) -> Any:
    items = taken_early(machine, iterable, "cycle")
    count = integer(items.length)
    return one_shot(
        machine, Counted(0, ENDLESS * bool(count), 1, lambda k: items.at(k % count)), iterable
    )


@written_in_python(filter)
def _filter(function: Any, iterable: Any) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


@written_in_python(itertools.chain)
def _chain(*iterables: Any) -> Any:
    return _flattened(iterables)


@written_in_python(itertools.chain.from_iterable)
def _flattened(iterables: Any) -> Any:
    for iterable in iterables:
        yield from iterable


@written_in_python(itertools.islice)
def _islice(iterable: Any, *bounds: Any) -> Any:
    part = slice(*bounds)
    start, step = part.start or 0, part.step or 1
    stop = None if part.stop is None else max(start, part.stop)
    if stop is not None and stop <= 0:
        return
    for position, item in enumerate(iterable):
        if position >= start and (position - start) % step == 0:
            yield item
        if stop is not None and position + 1 >= stop:
            return


@written_in_python(itertools.takewhile)
def _takewhile(predicate: Any, iterable: Any) -> Any:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@written_in_python(itertools.dropwhile)
def _dropwhile(predicate: Any, iterable: Any) -> Any:
    is_dropping = True
    for item in iterable:
        is_dropping = is_dropping and bool(predicate(item))
        if not is_dropping:
            yield item


@written_in_python(itertools.filterfalse)
def _filterfalse(predicate: Any, iterable: Any) -> Any:
    return (item for item in iterable if not (item if predicate is None else predicate(item)))


@written_in_python(itertools.compress)
def _compress(data: Any, selectors: Any) -> Any:
    return (item for item, is_kept in zip(data, selectors, strict=False) if is_kept)


@form(itertools.tee)
def _tee(machine: Machine, iterable: Any, count: int = 2) -> Any:
    items = taken_early(machine, iterable, "tee")
    return tuple(one_shot(machine, items, iterable) for _ in range(count))


@typed_form(itertools.permutations)
def _permutations(machine: Machine, iterable: Any, r: Any = None) -> Any:
    pool, count = iteration.unpacked(machine, iterable), r if r is None else operator.index(r)
    return iteration.drained(machine, itertools.permutations(pool, count))


@written_in_python(itertools.pairwise)
def _pairwise(iterable: Any) -> Any:
    previous = ABSENT
    for item in iterable:
        if previous is not ABSENT:
            yield previous, item
        previous = item


@written_in_python(itertools.accumulate)
def _accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total = initial
    if initial is not None:
        yield initial
    for item in iterable:
        total = item if total is None else (func or operator.add)(total, item)
        yield total


@parsed
def _pool(iterable: Any) -> Any:
    return iterable if isinstance(iterable, range | tuple) else list(iterable)


@written_in_python(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    return _tuples(tuple([_pool(iterable) for iterable in iterables]) * repeat)


@parsed
def _tuples(pools: Any) -> Any:
    if not pools:
        yield ()
    else:
        for first in pools[0]:
            for rest in _tuples(pools[1:]):
                yield (first, *rest)


@written_in_python(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _tuples(tuple([range(extent) for extent in extents]))


@written_in_python(itertools.combinations)
def _combinations(iterable: Any, r: int) -> Any:
    return _ascending(_pool(iterable), 0, r, 1)


@written_in_python(itertools.combinations_with_replacement)
def _combinations_with_replacement(iterable: Any, r: int) -> Any:
    return _ascending(_pool(iterable), 0, r, 0)


@parsed
def _ascending(pool: Any, start: int, count: int, gap: int) -> Any:
    if count == 0:
        yield ()
    else:
        for position in range(start, len(pool)):
            for rest in _ascending(pool, position + gap, count - 1, gap):
                yield (pool[position], *rest)
