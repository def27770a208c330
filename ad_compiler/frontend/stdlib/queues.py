"""`collections.deque`. In compiled code it is a list, of a subclass that has these methods."""

from __future__ import annotations

import collections
import operator
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Deque


@form(collections.deque)
def _deque(machine: Machine, iterable: Any = (), maxlen: Any = None) -> Any:
    queue = machine.heap.fresh(
        Deque.limited_to(None if maxlen is None else operator.index(maxlen))()
    )
    machine.invoke(_extend, (queue, iterable), {})
    return queue


def _method(*names: str) -> Any:
    def register(function: Any) -> Any:
        for name in names:
            setattr(Deque, name, function)
        return parsed(function)

    return register


@_method("append")
def _append(queue: Any, item: Any) -> None:
    list.append(queue, item)
    if queue.maxlen is not None and len(queue) > queue.maxlen:
        list.pop(queue, 0)


@_method("appendleft")
def _appendleft(queue: Any, item: Any) -> None:
    list.insert(queue, 0, item)
    if queue.maxlen is not None and len(queue) > queue.maxlen:
        list.pop(queue)


@_method("extend")
def _extend(queue: Any, items: Any) -> None:
    for item in items:
        _append(queue, item)


@_method("extendleft")
def _extendleft(queue: Any, items: Any) -> None:
    for item in items:
        _appendleft(queue, item)


@_method("rotate")
def _rotate(queue: Any, steps: int = 1) -> None:
    count = len(queue)
    queue[:] = [queue[(place - steps) % count] for place in range(count)]


@_method("popleft")
def _popleft(queue: Any) -> Any:
    return list.pop(queue, 0)


@_method("copy", "__copy__")
def _copy(queue: Any) -> Any:
    return collections.deque(queue, queue.maxlen)


@_method("__iadd__")
def _extended(queue: Any, items: Any) -> Any:
    _extend(queue, list(items))
    return queue


@_method("__add__")
def _joined(queue: Any, other: Any) -> Any:
    if not isinstance(other, collections.deque):
        raise TypeError("can only concatenate a deque to a deque")
    return _extended(_copy(queue), other)
