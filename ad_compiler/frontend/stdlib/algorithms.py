"""Folding, searching and sorting, written in the Python that the compiler accepts."""

from __future__ import annotations

import bisect
import functools
import heapq
import math
import operator
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import operators, subscripts
from ad_compiler.frontend.datamodel.dynamic_dicts import Members
from ad_compiler.frontend.datamodel.unboxing import require_inherited
from ad_compiler.frontend.state import boxes, variants
from ad_compiler.frontend.state.forms import (
    ABSENT,
    dispatched,
    present,
    refuse,
    typed_form,
    written_in_python,
)
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import NUMBERS, UNUSED
from ad_compiler.library.promotion import dtype_of, result_dtype
from ad_compiler.primitives import elementwise as ew
from ad_compiler.tracer.array import OPERATORS
from ad_compiler.tracer.staging import Staged, kind_of


@written_in_python(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    total = start
    for item in iterable:
        total = total + item
    return total


@written_in_python(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    product = start
    for item in iterable:
        product = product * item
    return product


@written_in_python(any)
def _any(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@written_in_python(all)
def _all(iterable: Any) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@written_in_python(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = ABSENT) -> Any:
    result, is_empty = UNUSED if initial is ABSENT else initial, initial is ABSENT
    for item in iterable:
        result, is_empty = item if is_empty else function(result, item), False
    if is_empty:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


@parsed
def _extreme(pick: Any, beats: Any, items: Any, key: Any = None, default: Any = ABSENT) -> Any:
    best = best_score = ABSENT
    for item in items:
        score = item if key is None else key(item)
        if best is ABSENT:
            best, best_score = item, score
        elif key is None:
            best = pick(best, item)
        elif beats(score, best_score):
            best, best_score = item, score
    if best is ABSENT and default is not ABSENT:
        return default
    return present(best, ABSENT, ValueError, "min() or max() of an empty sequence")


def _is_real_number(x: Any) -> bool:
    is_number = isinstance(x, NUMBERS) or (isinstance(x, Staged) and not x.ndim)
    return is_number and dtype_of(x).kind != "c" and not boxes.is_subclassed(x)


def _extremum(builtin: Any, beats: str, primitive: ew.Elementwise) -> None:
    @dispatched
    def of_two(machine: Machine, a: Any, b: Any) -> Any:
        if (
            isinstance(a, NUMBERS)
            and isinstance(b, NUMBERS)
            and operators.is_constant(machine, (a, b))
        ):
            return builtin(a, b)
        cases: variants.Cases = ()
        if all(_is_real_number(x) for x in (a, b)):
            if (dtype_of(a), kind_of(a)) == (dtype_of(b), kind_of(b)):
                return OPERATORS[builtin.__name__](a, b)
            if not any(type(x) is int and abs(x) >= 2**63 for x in (a, b)):
                cases = variants.joined(variants.cases_of(a) + variants.cases_of(b))
        flag = operators.truth(machine, operators.binary(machine, beats, b, a))
        if cases and variants.can_join(cases) and isinstance(flag, Staged):
            return variants.extremum(primitive, a, b, flag, result_dtype([a, b]))
        return machine.branch(flag, lambda: b, lambda: a)

    @form(builtin)
    def handler(machine: Machine, *values: Any, **options: Any) -> Any:
        if len(values) > 1 and not options:
            return functools.reduce(functools.partial(of_two, machine), values)
        arguments = (builtin, getattr(operator, beats), values[0] if len(values) == 1 else values)
        return machine.invoke(_extreme, arguments, options)


_extremum(max, "gt", ew.larger)
_extremum(min, "lt", ew.smaller)


@typed_form(sorted)
def _sorted(machine: Machine, iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    if isinstance(iterable, Members) and key is None:  # no two are equal, so any order will do
        iterable = machine.heap.fields[id(iterable)]["key_list"]
    items = machine.call(list, (iterable,))
    keys = items if key is None else machine.call(list, (machine.call(map, (key, items)),))
    if not operators.is_constant(machine, (keys, reverse)):
        return machine.invoke(_sorted_at_run_time, (items, keys, reverse), {})
    order = sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
    return machine.heap.fresh([subscripts.get_item(machine, items, k) for k in order])


@parsed
def _sorted_at_run_time(items: Any, keys: Any, reverse: Any) -> Any:
    count = len(items)
    if count == 0:
        return items
    if count > 1 and isinstance(keys[0], int | float | np.floating | tuple):
        for key in keys:
            require_inherited(key)
            _refuse_nan(key)
    # Sorting the reversed list and reversing the result keeps equal items in their order.
    order = _stable_order(keys[::-1] if reverse else keys)
    return [items[count - 1 - order[count - 1 - k] if reverse else order[k]] for k in range(count)]


@parsed
def _refuse_nan(key: Any) -> None:
    """Where Python leaves a NaN, and the items round it, depends on the steps of its algorithm."""
    if isinstance(key, tuple):
        for part in key:
            _refuse_nan(part)
    elif isinstance(key, float | np.floating) and key != key:
        refuse(
            "a NaN is among the keys that are sorted, so they have no order",
            "Leave it out, or use `np.sort` or `np.argsort`, which put it last.",
        )


@parsed
def _stable_order(keys: Any) -> Any:
    """A merge sort, which compares with `<` alone."""
    if isinstance(keys[0], int | float | np.generic):
        return np.argsort(keys, kind="stable")
    count, width = len(keys), 1
    order, merged = np.arange(count), np.arange(count)
    while width < count:
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for place in range(start, end):
                if left == middle or (right < end and keys[order[right]] < keys[order[left]]):
                    merged[place], right = order[right], right + 1
                else:
                    merged[place], left = order[left], left + 1
        order[:], width = merged, 2 * width
    return order


@written_in_python(bisect.bisect_left)
def _bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None) -> int:
    return _first_position(lambda k: not a[k] < x, lo, len(a) if hi is None else hi)


@written_in_python(bisect.bisect_right)
def _bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None) -> int:
    return _first_position(lambda k: x < a[k], lo, len(a) if hi is None else hi)


@written_in_python(bisect.insort_left)
def _insort_left(a: Any, x: Any) -> None:
    a.insert(bisect.bisect_left(a, x), x)


@written_in_python(bisect.insort_right)
def _insort_right(a: Any, x: Any) -> None:
    a.insert(bisect.bisect_right(a, x), x)


@parsed
def _first_position(holds: Any, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


@written_in_python(heapq.nsmallest)
def _nsmallest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


@written_in_python(heapq.nlargest)
def _nlargest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


@written_in_python(heapq.heappush)
def _heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


@written_in_python(heapq.heappop)
def _heappop(heap: Any) -> Any:
    smallest, last = heap[0], heap.pop()
    if heap:
        _sink(heap, last, 0)
    return smallest


@written_in_python(heapq.heapify)
def _heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, heap[top], top)


@parsed
def _rise(heap: Any, item: Any, hole: int, top: int) -> None:
    while hole > top and item < heap[(hole - 1) // 2]:
        heap[hole], hole = heap[(hole - 1) // 2], (hole - 1) // 2
    heap[hole] = item


@parsed
def _sink(heap: Any, item: Any, top: int) -> None:
    """Go down to a leaf and rise from there, which settles ties as `heapq` does."""
    hole = top
    while (child := 2 * hole + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole], hole = heap[child], child
    _rise(heap, item, hole, top)
