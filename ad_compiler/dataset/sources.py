"""Datasets whose rows come from Python objects."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ad_compiler.dataset import rows
from ad_compiler.dataset.epochs import Epoch, Row
from ad_compiler.dataset.pipeline import Dataset, Positions
from ad_compiler.dataset.samplers import (
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    SubsetSampler,
    chosen_sampler,
)
from ad_compiler.nn import checks


class IndexedDataset(Dataset):
    """A source that can read any of its rows, in the order that a sampler gives."""

    _read: Callable[[int], Row] | None = None

    def __init__(
        self,
        names: list[str],
        read: Callable[[int], Row],
        total: Callable[[], int],
        sampler: Sampler,
        parent: Dataset | None = None,
    ) -> None:
        def make(epoch: Epoch) -> Iterator[Row]:
            # Unlike `map`, this does not take a StopIteration in `read` for the end.
            return (read(index) for index in sampler._indices(total(), epoch))

        super().__init__(names, make, lambda: sampler._count(total()), parent)
        self._read, self._total, self.sampler = read, total, sampler
        self._indices: list[int] | None = None
        self._seed: int | None = None

    def _part(self, chosen: Positions, seed: int, is_random: bool) -> Dataset:
        if self._read is None:
            return super()._part(chosen, seed, is_random)
        # A sampler of the user's may give another order each time, so all parts share one.
        if self._indices is None or self._seed != seed:
            self._indices = list(self.sampler._indices(self._total(), Epoch.seeded(seed)))
            self._seed = seed
        is_fixed = not is_random and type(self.sampler) in (SequentialSampler, SubsetSampler)
        kind = SubsetSampler if is_fixed else SubsetRandomSampler
        sampler = kind([self._indices[position] for position in chosen])
        return IndexedDataset(self._names, self._read, self._total, sampler, self)


def _repeatable(source: Any, as_row: Callable[[Any], Row]) -> Callable[[], Iterator[Row]]:
    """A function that starts a pass over a source that cannot be indexed."""
    if isinstance(source, Iterator) and type(source).__module__ in ("builtins", "itertools"):
        # A generator runs once, so its rows are kept for later epochs.
        (kept,) = itertools.tee(map(as_row, source), 1)
        return lambda: map(as_row, copy.copy(kept))
    if not (callable(source) or isinstance(source, Iterable)):
        raise TypeError(f"`source` must be indexable, iterable or callable, not {source!r:.60}")
    has_had_rows = False

    def begin() -> Iterator[Row]:
        nonlocal has_had_rows
        is_empty = True
        for item in source() if callable(source) else source:
            is_empty, has_had_rows = False, True
            yield as_row(item)
        if is_empty and has_had_rows:
            raise ValueError("`source` is used up; it must start again for each epoch")

    return begin


class GeneratorDataset(IndexedDataset):
    """Rows from an object with `__getitem__` and `__len__`, an iterable, or a function giving one.

    Only the first kind can be shuffled, sampled or sharded.
    """

    def __init__(
        self,
        source: Any,
        column_names: Any = None,
        column_types: Sequence[Any] | None = None,
        schema: None = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
    ) -> None:
        checks.one_of("schema", schema, None)
        names = rows.name_list("column_names", column_names)
        if column_types is not None and len(column_types) != len(names):
            raise ValueError(f"`column_types` needs one type for each of {names}")

        def as_row(item: Any) -> Row:
            row = rows.as_row(item if isinstance(item, tuple | list) else [item], names, "`source`")
            for name, value, dtype in zip(names, row, column_types or (), strict=False):
                if value.dtype != dtype:
                    raise TypeError(f"`source` gave {value.dtype} for {name!r}, not {dtype}")
            return row

        self.source = source
        order = chosen_sampler(num_samples, shuffle, sampler, num_shards, shard_id)
        if hasattr(source, "__getitem__") and isinstance(source, Sized):
            read = self.source.__getitem__
            super().__init__(names, lambda i: as_row(read(i)), lambda: len(source), order)
            return
        if sampler is not None or num_shards is not None:
            raise ValueError("to be sampled or sharded, `source` needs `__getitem__` and `__len__`")
        begin, limit = _repeatable(source, as_row), order.num_samples
        size = (
            (lambda: min(len(source), limit or len(source))) if isinstance(source, Sized) else None
        )
        Dataset.__init__(self, names, lambda _: itertools.islice(begin(), limit), size)


class NumpySlicesDataset(IndexedDataset):
    """Slices along the first axis of an array, or of each column in a tuple or a dict."""

    def __init__(
        self,
        data: Any,
        column_names: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        if not isinstance(data, Mapping):
            parts = data if isinstance(data, tuple) else (data,)
            data = {f"column_{place}": part for place, part in enumerate(parts)}
        names = rows.name_list("column_names", column_names or list(data))
        # A pandas Series would be indexed by label.
        columns = [np.asarray(c) if hasattr(c, "iloc") else c for c in data.values()]
        if len(names) != len(columns):
            raise ValueError(f"`data` has {len(columns)} columns, but their names are {names}")
        lengths = dict(zip(names, map(len, columns), strict=True))
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns of `data` differ in length: {lengths}")

        def read(index: int) -> Row:
            return rows.as_row([column[index] for column in columns], names, "`data`")

        order = chosen_sampler(num_samples, shuffle, sampler, num_shards, shard_id)
        super().__init__(names, read, lambda: len(columns[0]), order)
