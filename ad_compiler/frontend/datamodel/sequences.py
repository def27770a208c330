"""The operations of lists and tuples for when Python's own would need constants."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.datamodel.identity import is_itself
from ad_compiler.frontend.state.forms import refuse
from ad_compiler.frontend.state.protocols import parsed


@parsed
def _matches(item: Any, value: Any) -> bool:
    """Python's searches try identity before equality."""
    if is_itself(item, value):
        return True
    are_floats = isinstance(item, float | np.floating) and isinstance(value, float | np.floating)
    if are_floats and value != value and item != item:
        refuse(
            "a NaN is found only if it is the same object, and that is not known here",
            "Search with `math.isnan`.",
        )
    return bool(item == value)


@parsed
def index(items: Any, value: Any) -> int:
    for position, item in enumerate(items):
        if _matches(item, value):
            return position
    raise ValueError("the value is not in the sequence")


@parsed
def count(items: Any, value: Any) -> int:
    return sum(1 for item in items if _matches(item, value))


@parsed
def contains(items: Any, value: Any) -> bool:
    return any(_matches(item, value) for item in items)


@parsed
def compare(relation: Any, a: Any, b: Any) -> Any:
    for left, right in zip(a, b, strict=False):
        if not (is_itself(left, right) or left == right):
            return bool(relation(left, right))
    return relation(len(a), len(b))


@parsed
def compare_as_sets(relation: str, a: Any, b: Any) -> Any:
    """For distinct items that cannot be hashed, as their values are known only at run time."""
    if relation in ("gt", "ge"):
        a, b = b, a
    is_within = len(a) <= len(b) and all(item in b for item in a)
    if relation in ("eq", "ne"):
        return (len(a) == len(b) and is_within) == (relation == "eq")
    return is_within and (relation in ("le", "ge") or len(a) < len(b))


@parsed
def pop(items: Any, position: int) -> Any:
    item = items[position]
    for place in range(position % len(items), len(items) - 1):
        items[place] = items[place + 1]
    items.pop()
    return item


@parsed
def delete_slice(items: Any, part: slice) -> None:
    """In place, so that it takes as long as what follows the part."""
    places = range(len(items))[part]
    for place in range(places.start, len(items) - len(places)):
        items[place] = items[place + len(places)]
    for _ in places:
        list.pop(items)


@parsed
def insert(items: Any, position: int, item: Any) -> None:
    position = max(position + len(items), 0) if position < 0 else min(position, len(items))
    list.append(items, item)  # a deque's own might drop one
    for place in range(len(items) - 1, position, -1):
        items[place] = items[place - 1]
    items[position] = item


@parsed
def remove(items: Any, value: Any) -> None:
    items.pop(items.index(value))


@parsed
def reverse(items: Any) -> None:
    items[:] = items[::-1]


@parsed
def sort(items: Any, *, key: Any = None, reverse: Any = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


@parsed
def with_slice(items: Any, part: slice, values: Any) -> Any:
    """A new list, as `items` is after `items[part] = values`."""
    places, values = range(len(items))[part], list(values)
    if part.step is None:
        return items[: places.start] + values + items[max(places.start, places.stop) :]
    if len(places) != len(values):
        raise ValueError("an extended slice must be assigned as many items as it has")
    result = list(items)
    for place, value in zip(places, values, strict=True):
        result[place] = value
    return result


@parsed
def repeated(items: Any, times: int) -> Any:
    return [item for _ in range(times) for item in items]


@parsed
def joined(function: Any, pieces: Any, axis: Any = 0) -> Any:
    """What NumPy's joining functions do with a run-time list, whose arrays may differ in length."""
    if function is np.vstack:
        return _concatenated([np.atleast_2d(piece) for piece in pieces], 0)
    if function is np.hstack:
        pieces = [np.atleast_1d(piece) for piece in pieces]
        return _concatenated(pieces, min(pieces[0].ndim - 1, 1))
    if axis is None:
        return _concatenated([np.ravel(piece) for piece in pieces], 0)
    return _concatenated(pieces, axis)


@parsed
def _concatenated(pieces: Any, axis: int) -> Any:
    if len(pieces) == 0:
        raise ValueError("need at least one array to concatenate")
    first = np.moveaxis(pieces[0], axis, 0)
    total, end = sum(np.shape(piece)[axis] for piece in pieces), 0
    result = np.zeros((total, *first.shape[1:]), first.dtype)
    for piece in pieces:
        part = np.moveaxis(piece, axis, 0)
        if part.shape[1:] != first.shape[1:]:
            raise ValueError("the arrays must have one shape, but for the axis that they join on")
        result[end : end + len(part)] = part
        end += len(part)
    return np.moveaxis(result, 0, axis).copy()


@parsed
def all_elements(arrays: Any, dtype: Any) -> Any:
    return joined(np.concatenate, arrays, None) if arrays else np.zeros(0, dtype)
