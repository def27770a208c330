"""`Dataset`, and the operations that make one dataset from another."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ad_compiler.dataset import config, prefetch, rows
from ad_compiler.dataset.epochs import Epoch, Row, Rows, with_chance
from ad_compiler.dataset.iterators import EpochIterator, delivered
from ad_compiler.dataset.transforms import Compose
from ad_compiler.nn import checks

Positions = NDArray[np.int64]

_SPLIT_BUFFER = 10_000


def _split_sizes(sizes: Sequence[float], total: int) -> list[int]:
    if all(isinstance(size, int | np.integer) for size in sizes):
        if sum(counts := [checks.count("sizes", size) for size in sizes]) != total:
            raise ValueError(f"`sizes` add up to {sum(counts)}, but there are {total} rows")
        return counts
    if not math.isclose(sum(checks.fraction("sizes", size) for size in sizes), 1, abs_tol=1e-5):
        raise ValueError(f"the shares in `sizes` must add up to 1, unlike {sizes}")
    counts = [round(size * total) for size in sizes]
    left = total - sum(counts)
    counts[next((p for p, count in enumerate(counts) if count + left > 0), 0)] += left
    if min(counts) < 1:
        raise ValueError(f"splitting {total} rows by {sizes} leaves a part empty")
    return counts


class Dataset:
    """Rows of named columns. An operation gives a new dataset, and runs when that is iterated.

    `size` gives the number of rows, which may be infinite. Without it they are counted.
    """

    def __init__(
        self,
        names: list[str],
        make: Rows,
        size: Callable[[], float] | None = None,
        parent: Dataset | None = None,
    ) -> None:
        self._names, self._make, self._parent = names, make, parent
        self._size = size or functools.cache(lambda: sum(1 for _ in self._sample()))
        self._batch_size: int = parent._batch_size if parent is not None else 1
        self._repeat_count: int = parent._repeat_count if parent is not None else 1
        self._is_sized: bool = size is not None and (parent is None or parent._is_sized)
        self._epochs = 0

    def _then(self, make: Rows, size: Callable[[float], float], names: Any = None) -> Dataset:
        return Dataset(names or self._names, make, lambda: size(self._size()), self)

    def map(
        self,
        operations: Any,
        input_columns: Any = None,
        output_columns: Any = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool = False,
        max_rowsize: Any = None,
    ) -> Dataset:
        """Apply a function, or a list of them, to some columns: by default the first."""
        chain = Compose(operations if isinstance(operations, list | tuple) else [operations])
        wiring = rows.Rewiring(self._names, input_columns or self._names[:1], output_columns)
        return _Mapped(self, chain, wiring)

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        *,
        per_batch_map: Callable[..., Any] | None = None,
        input_columns: Any = None,
        output_columns: Any = None,
        python_multiprocessing: bool = False,
        max_rowsize: Any = None,
    ) -> Dataset:
        """Stack rows. `per_batch_map` first gets a list for each input column, and a BatchInfo."""
        size = checks.count("batch_size", batch_size)
        checks.flag("drop_remainder", drop_remainder)
        if per_batch_map is None and (input_columns or output_columns):
            raise ValueError("`input_columns` and `output_columns` need a `per_batch_map`")
        wiring = rows.Rewiring(self._names, input_columns or self._names, output_columns)

        def make(epoch: Epoch) -> Iterator[Row]:
            groups = rows.groups(self._make(epoch), size, drop_remainder)
            if per_batch_map is not None:
                groups = rows.mapped_groups(groups, per_batch_map, wiring, epoch.number[0])
            return (tuple(map(rows.stacked, group, wiring.names)) for group in groups)

        extra = 0 if drop_remainder else size - 1
        result = self._then(
            make, lambda n: n if n == math.inf else (n + extra) // size, wiring.names
        )
        result._batch_size = size
        return result

    def shuffle(self, buffer_size: int) -> Dataset:
        """Give each row at random from a buffer of the next `buffer_size`."""
        size = checks.count("buffer_size", buffer_size)
        return self._then(lambda e: rows.shuffled(self._make(e), size, e.order), lambda n: n)

    def repeat(self, count: int | None = None) -> Dataset:
        """Pass over the rows `count` times, or for ever."""
        times = math.inf if count in (None, -1) else checks.count("count", count)

        def make(epoch: Epoch) -> Iterator[Row]:
            for turn in itertools.takewhile(lambda turn: turn < times, itertools.count()):
                again = self._make(Epoch(epoch.order, (*epoch.number, turn)))
                if (first := next(again, None)) is None:
                    return
                yield first
                yield from again

        result = self._then(make, lambda n: n and n * times)
        result._repeat_count = count or -1
        return result

    def take(self, count: int = -1) -> Dataset:
        if count == -1:
            return self
        checks.count("count", count)

        def make(epoch: Epoch) -> Iterator[Row]:
            return itertools.islice(self._make(epoch), count)

        # Counting all that comes before might never end.
        size = (lambda: min(self._size(), count)) if self._is_sized else None
        return Dataset(self._names, make, size, self)

    def skip(self, count: int) -> Dataset:
        checks.count("count", count, least=0)
        return self._then(
            lambda e: itertools.islice(self._make(e), count, None), lambda n: max(n - count, 0)
        )

    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Any = None,
        num_parallel_workers: int | None = None,
    ) -> Dataset:
        places = rows.places_of("input_columns", input_columns or self._names, self._names)

        def make(epoch: Epoch) -> Iterator[Row]:
            return (row for row in self._make(epoch) if predicate(*[row[p] for p in places]))

        return Dataset(self._names, make, None, self)

    def project(self, columns: Any) -> Dataset:
        """Only these columns, in this order."""
        places = rows.places_of("columns", columns, self._names)

        def make(epoch: Epoch) -> Iterator[Row]:
            return (tuple(row[place] for place in places) for row in self._make(epoch))

        return self._then(make, lambda n: n, [self._names[place] for place in places])

    def rename(self, input_columns: Any, output_columns: Any) -> Dataset:
        wiring = rows.Rewiring(self._names, input_columns, output_columns)
        if len(wiring.reads) != len(wiring.outputs):
            raise ValueError("`rename` needs one new name for each old one")
        return self._then(self._make, lambda n: n, wiring.names)

    def concat(self, datasets: Dataset | Sequence[Dataset]) -> Dataset:
        parts = [self, *([datasets] if isinstance(datasets, Dataset) else datasets)]
        for part in parts:
            if checks.instance("datasets", part, Dataset)._names != self._names:
                raise ValueError(f"cannot join the columns {self._names} and {part._names}")

        def make(epoch: Epoch) -> Iterator[Row]:
            return (row for part in parts for row in part._make(epoch))

        return Dataset(self._names, make, lambda: sum(part._size() for part in parts), self)

    __add__ = concat

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Parts of these lengths or shares. Each keeps its rows from epoch to epoch."""
        total, seed = len(self), config.draw_seed()
        ends = np.cumsum(_split_sizes(sizes, total))
        is_random = checks.flag("randomize", randomize)
        order = np.random.default_rng(seed).permutation(total) if is_random else np.arange(total)
        return tuple(self._part(chosen, seed, is_random) for chosen in np.split(order, ends[:-1]))

    def _part(self, chosen: Positions, seed: int, is_random: bool) -> Dataset:
        """The rows at these positions of the epoch that `seed` gives."""
        is_chosen = np.bincount(chosen).astype(bool)

        def make(_: Epoch) -> Iterator[Row]:
            return itertools.compress(self._make(Epoch.seeded(seed)), is_chosen)

        part = self._then(make, lambda _: len(chosen))
        return part.shuffle(_SPLIT_BUFFER) if is_random else part

    def create_tuple_iterator(
        self,
        columns: Any = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
    ) -> EpochIterator:
        """Each row as a list of Tensors."""
        places = rows.places_of("columns", columns or self._names, self._names)

        def item(row: Row) -> list[Any]:
            return [delivered(row[place], output_numpy) for place in places]

        return EpochIterator(lambda: self._epoch(item), num_epochs)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> EpochIterator:
        """Each row as a dict of Tensors, by column."""

        def item(row: Row) -> Any:
            return delivered(dict(zip(self._names, row, strict=True)), output_numpy)

        return EpochIterator(lambda: self._epoch(item), num_epochs)

    def __iter__(self) -> EpochIterator:
        return self.create_tuple_iterator(num_epochs=1)

    def _epoch(self, item: Callable[[Row], Any]) -> Iterator[Any]:
        prefetch.settle()
        seed = config.draw_seed()
        made = with_chance(self._make, Epoch.seeded(seed, self._epochs), seed)
        for number, row in enumerate(prefetch.prefetched(made)):
            yield item(row)
            # One process may look at the first row alone, and its shard must stay in step.
            self._epochs += number == 0

    def _sample(self) -> Iterator[Row]:
        """A pass that has no effect on the order of later ones."""
        prefetch.settle()
        return with_chance(self._make, Epoch.seeded(0), 0)

    def get_dataset_size(self) -> int:
        """The number of rows in an epoch, which after `batch` are batches."""
        if (size := self._size()) == math.inf:
            raise TypeError("a dataset that repeats for ever has no size")
        return int(size)

    __len__ = get_dataset_size

    def __bool__(self) -> bool:
        return True

    def get_col_names(self) -> list[str]:
        return list(self._names)

    def get_batch_size(self) -> int:
        return self._batch_size

    def get_repeat_count(self) -> int:
        return self._repeat_count

    def get_class_indexing(self) -> dict[str, int]:
        return {} if self._parent is None else self._parent.get_class_indexing()

    def num_classes(self) -> int | None:
        return len(self.get_class_indexing()) or None

    def output_shapes(self) -> list[list[int]]:
        """Those of the first row."""
        return [list(np.shape(value)) for value in next(self._sample(), ())]

    def output_types(self) -> list[np.dtype[Any]]:
        return [np.asarray(value).dtype for value in next(self._sample(), ())]

    def reset(self) -> None:
        """Every iteration starts afresh, so there is nothing to do."""


class _Mapped(Dataset):
    def __init__(self, parent: Dataset, chain: Compose, wiring: rows.Rewiring) -> None:
        def make(epoch: Epoch) -> Iterator[Row]:
            return rows.mapped(parent._make(epoch), chain.on_columns, wiring)

        super().__init__(wiring.names, make, lambda: parent._size(), parent)
        self._recipe = parent, chain, wiring

    def _part(self, chosen: Positions, seed: int, is_random: bool) -> Dataset:
        """Choosing first saves the work on the other parts' rows."""
        parent, chain, wiring = self._recipe
        return _Mapped(parent._part(chosen, seed, is_random), chain, wiring)
