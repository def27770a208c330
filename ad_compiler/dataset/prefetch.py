"""Making the next items in a thread while the loop's step runs, without losing repeatability."""

from __future__ import annotations

import pickle
import queue
import random
import threading
import weakref
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from ad_compiler.dataset import config
from ad_compiler.runtime.objects.random import stream

_END = object()
# A source may block for ever, as on a queue that nobody fills. Leaving a loop must not.
_PATIENCE_SECONDS = 30.0


class _Worker(threading.Thread):
    """Makes exactly the items that were asked for, so how far it gets never depends on timing."""

    def __init__(self, items: Iterator[Any]) -> None:
        super().__init__(name="ad_compiler.dataset", daemon=True)
        self._items = items
        self._requests: queue.SimpleQueue[threading.Event | bool] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.is_wanted = True

    def run(self) -> None:
        while request := self._requests.get():
            if isinstance(request, threading.Event):
                request.set()
            elif self.is_wanted:
                try:
                    self._results.put(next(self._items, _END))
                except BaseException as error:
                    self._results.put(error)

    def ask(self, count: int) -> None:
        for _ in range(count):
            self._requests.put(True)

    def take(self) -> Any:
        if isinstance(result := self._results.get(), BaseException):
            raise result
        return result

    def settle(self) -> None:
        """Wait until it has nothing left to do."""
        if self.is_alive() and self is not threading.current_thread():
            self._requests.put(idle := threading.Event())
            idle.wait(_PATIENCE_SECONDS)

    def finish(self) -> None:
        self._requests.put(False)


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()


def settle() -> None:
    """Let earlier passes come to rest: they may share a source's state with the one to begin."""
    if not isinstance(threading.current_thread(), _Worker):
        for worker in list(_workers):
            worker.settle()


def _shared_generators() -> tuple[Any, ...]:
    """The states of the random generators that any code can reach."""
    return random.getstate(), pickle.dumps(np.random.get_state(False)), stream().counter.item()


def prefetched(items: Iterator[Any]) -> Generator[Any]:
    depth = config.get_prefetch_size()
    if not depth or isinstance(threading.current_thread(), _Worker):
        yield from items
        return
    worker, drawn = _Worker(items), []
    worker.start()
    _workers.add(worker)
    try:
        # The first item and the first step run in turn, which shows who draws from what.
        before = _shared_generators()
        worker.ask(1)
        if (item := worker.take()) is _END:
            return
        between = _shared_generators()
        drawn = [place for place, state in enumerate(before) if state != between[place]]
        yield item
        after = _shared_generators()
        if config.get_seed() is not None and any(between[p] != after[p] for p in drawn):
            depth = 0  # two threads would draw from one generator in no fixed order
        worker.ask(depth + 1)
        while (item := worker.take()) is not _END:
            yield item
            worker.ask(1)
    finally:
        worker.is_wanted = bool(drawn)
        _workers.discard(worker)
        # At exit the thread can no longer run.
        if threading.main_thread().is_alive():
            worker.settle()
        worker.finish()
