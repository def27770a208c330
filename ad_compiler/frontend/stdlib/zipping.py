"""`zip` and `zip_longest`, which take items from several sources in turn."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.iteration import END, ENDLESS, items_of, one_shot
from ad_compiler.frontend.state.forms import present, typed_form
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.frontend.state.values import Counted, OneShot
from ad_compiler.frontend.stdlib.draining import taken_early
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import Staged, integer, require


@typed_form(zip)
def _zip(machine: Machine, *iterables: Any, strict: bool = False) -> Any:
    sources = [items_of(machine, iterable) for iterable in iterables]
    counted = [items for items in sources if isinstance(items, Counted)]
    if len(counted) < len(sources):
        return _zip_with_generator(machine, iterables, sources, strict)
    lengths = [items.length for items in counted if items.length != ENDLESS]
    count = functools.reduce(machine.facts.minimum, lengths) if lengths else ENDLESS * bool(counted)
    unrolled = any(items.unrolled for items in counted) and machine.facts.example(count) is not None
    rows = Counted(0, count, 1, lambda k: tuple(items.at(k) for items in counted), unrolled)
    rows.runs_code = any(items.runs_code for items in counted)
    may_go_on = not strict and any(x.runs_code and x.length != count for x in counted[:-1])
    if may_go_on or any(items.overrun for items in counted):
        rows.overrun = functools.partial(_step_until_ended, machine, counted)
    if strict and not all(
        _is_certain(machine, integer(x.length) == integer(count)) for x in counted
    ):
        rows.overrun, rows.runs_code = functools.partial(_end_strictly, machine, counted), True
    return one_shot(machine, rows, *iterables)


def _is_certain(machine: Machine, flag: Any) -> bool:
    """Whether a flag holds for the sizes of these arguments, which a guard then checks."""
    if not isinstance(flag, Staged):
        return flag
    return bool(machine.decide(flag.operand, speculate=False) and machine.decide(flag.operand))


def _end_strictly(machine: Machine, sources: list[Counted], position: Any) -> None:
    """Lengths that differ are an error only once the shortest source has ended."""
    _step_until_ended(machine, sources, position)
    first, *others = (integer(items.length) for items in sources)
    for number, length in enumerate(others, 2):
        before = "argument 1" if number == 2 else f"arguments 1-{number - 1}"
        for holds, word in (length >= first, "shorter"), (length <= first, "longer"):
            message = f"zip() argument {number} is {word} than {before}"
            require(holds, ValueError, message, implicit=False)


def _step_until_ended(machine: Machine, sources: list[Counted], position: Any) -> None:
    """`zip` takes an item from each source until it comes to one that has none."""
    if not any(items.runs_code for items in sources):
        return
    first, *rest = sources

    def step() -> None:
        if first.runs_code:
            first.at(position)
        _step_until_ended(machine, rest, position)

    has_item = bool(rest) and position < integer(first.length)
    machine.branch(has_item, step, lambda: first.overrun(position) if first.overrun else None)


def _as_iterators(machine: Machine, iterables: Any, sources: list[Any]) -> tuple[Any, list[int]]:
    """An iterator for each source, and the positions of those that `next` cannot advance."""

    def can_be_asked(iterable: Any, items: Any) -> bool:
        is_iterator = isinstance(iterable, OneShot)
        return isinstance(items, Counted) or (is_iterator and isinstance(iterable.items, Counted))

    generators = [
        k for k, pair in enumerate(zip(iterables, sources, strict=True)) if not can_be_asked(*pair)
    ]
    iterators = tuple(
        one_shot(machine, items, iterable)
        if isinstance(items, Counted) or k in generators
        else iterable
        for k, (iterable, items) in enumerate(zip(iterables, sources, strict=True))
    )
    return iterators, generators


def _with_one_generator(machine: Machine, iterators: Any, generators: list[int], taker: str) -> Any:
    """Only one can drive the loop."""
    return tuple(
        one_shot(machine, taken_early(machine, each, taker)) if k in generators[1:] else each
        for k, each in enumerate(iterators)
    )


def _zip_with_generator(machine: Machine, iterables: Any, sources: list[Any], strict: bool) -> Any:
    """One source drives the loop, and the others are asked for their next item."""
    iterators, generators = _as_iterators(machine, iterables, sources)
    iterators = _with_one_generator(machine, iterators, generators, "zip")
    if not generators:
        return machine.invoke(_zip_asking, (iterators, strict), {})
    k = generators[0]
    return machine.invoke(
        _zip_driven, (iterators[:k], iterators[k], iterators[k + 1 :], strict), {}
    )


@parsed
def _next_of_each(iterators: Any) -> Any:
    """A tuple of items, or None as soon as one of the iterators has ended."""
    if not iterators:
        return ()
    first = next(iterators[0], END)
    rest = None if first is END else _next_of_each(iterators[1:])
    return None if rest is None else (present(first, END, StopIteration), *rest)


@parsed
def _zip_asking(iterators: Any, strict: bool) -> Any:
    if strict:
        raise CompileError("`strict=True` cannot be compiled for iterators that are shared")
    while (row := _next_of_each(iterators)) is not None:
        yield row


@parsed
def _zip_driven(before: Any, generator: Any, after: Any, strict: bool) -> Any:
    left = _next_of_each(before)
    if left is None and not strict:
        return
    for item in generator:
        right = _next_of_each(after)
        if left is None or right is None:
            if strict:
                raise ValueError("zip() was given iterables of different lengths")
            return
        yield (*left, item, *right)
        left = _next_of_each(before)
        if left is None and not strict:
            return
    if strict and ((before and left is not None) or (after and _next_of_each(after) is not None)):
        raise ValueError("zip() was given iterables of different lengths")


@typed_form(itertools.zip_longest)
def _zip_longest(machine: Machine, *iterables: Any, fillvalue: Any = None) -> Any:
    sources = [items_of(machine, iterable) for iterable in iterables]
    counted = [items for items in sources if isinstance(items, Counted) and not items.overrun]
    if len(counted) < len(sources):
        return _longest_with_generator(machine, iterables, sources, fillvalue)

    def entry(items: Counted, position: Any) -> Any:
        is_there = items.length == count or position < integer(items.length)
        return machine.branch(is_there, lambda: items.at(position), lambda: fillvalue)

    count = functools.reduce(machine.facts.maximum, [0, *(items.length for items in counted)])
    rows = Counted(0, count, 1, lambda k: tuple(entry(items, k) for items in counted))
    rows.unrolled = any(x.unrolled for x in counted) and machine.facts.example(count) is not None
    rows.runs_code = any(items.runs_code for items in counted)
    return one_shot(machine, rows, *iterables, fillvalue)


def _longest_with_generator(machine: Machine, iterables: Any, sources: list[Any], fill: Any) -> Any:
    iterators, generators = _as_iterators(machine, iterables, sources)
    iterators = _with_one_generator(machine, iterators, generators, "zip_longest")
    if not generators:
        return machine.invoke(_longest_driven, (tuple(iterators), None, (), fill), {})
    before, (generator, *after) = iterators[: generators[0]], iterators[generators[0] :]
    return machine.invoke(_longest_driven, (tuple(before), generator, tuple(after), fill), {})


@parsed
def _next_or_fill(iterators: Any, fill: Any) -> tuple[Any, Any]:
    """An item from each iterator, and whether any had one."""
    if not iterators:
        return (), False
    item = next(iterators[0], END)
    rest, goes_on = _next_or_fill(iterators[1:], fill)
    if item is END:
        return (fill, *rest), goes_on
    return (present(item, END, StopIteration), *rest), True


@parsed
def _longest_driven(before: Any, generator: Any, after: Any, fill: Any) -> Any:
    left, goes_on = _next_or_fill(before, fill)
    for item in () if generator is None else generator:
        yield (*left, item, *_next_or_fill(after, fill)[0])
        left, goes_on = _next_or_fill(before, fill)
    while True:
        right, has_more = _next_or_fill(after, fill)
        if not (goes_on or has_more):
            return
        yield left if generator is None else (*left, fill, *right)
        left, goes_on = _next_or_fill(before, fill)
