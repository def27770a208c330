"""Which rows of a source an epoch reads, and in what order."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from ad_compiler.dataset.epochs import Epoch
from ad_compiler.nn import checks


class Sampler:
    """A subclass yields indices from `__iter__`, where it can read `self.dataset_size`."""

    num_samples: int | None = None
    dataset_size = 0

    def __init__(self, num_samples: int | None = None) -> None:
        # To MindSpore, 0 means all.
        self.num_samples = checks.count("num_samples", num_samples or 0, least=0) or None

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} can only be given to a dataset")

    def _all(self, total: int, epoch: Epoch) -> Iterable[Any]:
        self.dataset_size = total
        return self

    def _indices(self, total: int, epoch: Epoch) -> Iterator[int]:
        for each in itertools.islice(self._all(total, epoch), self.num_samples):
            if not 0 <= (index := operator.index(each)) < total:
                raise IndexError(f"the sampler gave the index {index}, but there are {total} rows")
            yield index

    def _count(self, total: int) -> int:
        indices = self._all(total, Epoch.seeded(0))
        if isinstance(indices, Sized):
            return min(len(indices), self.num_samples or len(indices))
        return sum(1 for _ in itertools.islice(indices, self.num_samples))


class SequentialSampler(Sampler):
    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = checks.count("start_index", start_index or 0, least=0)

    def _all(self, total: int, epoch: Epoch) -> Iterable[Any]:
        return range(self.start_index, total)


class RandomSampler(Sampler):
    def __init__(self, replacement: bool = False, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.replacement = checks.flag("replacement", replacement)

    def _all(self, total: int, epoch: Epoch) -> Iterable[Any]:
        return epoch.order.choice(total, total, self.replacement)


class DistributedSampler(Sampler):
    """Every `num_shards`-th row. The first rows are used again to make the shards equally long."""

    def __init__(
        self, num_shards: int, shard_id: int, shuffle: bool = True, num_samples: int | None = None
    ) -> None:
        super().__init__(num_samples)
        self.num_shards = checks.count("num_shards", num_shards)
        self.shard_id = checks.count("shard_id", shard_id, least=0)
        self.shuffle = checks.flag("shuffle", shuffle)
        if shard_id >= num_shards:
            raise ValueError(f"`shard_id` must be below {num_shards}, not {shard_id}")

    def _all(self, total: int, epoch: Epoch) -> Iterable[Any]:
        # Processes must agree on the order, whatever their seeds are.
        shared = np.random.default_rng(epoch.number)
        order = shared.permutation(total) if self.shuffle else np.arange(total)
        return np.resize(order, total + -total % self.num_shards)[self.shard_id :: self.num_shards]


class SubsetSampler(Sampler):
    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.indices = indices

    def _all(self, total: int, epoch: Epoch) -> Iterable[Any]:
        if isinstance(self.indices, Iterator):  # it would last one epoch
            self.indices = list(self.indices)
        return self.indices


class SubsetRandomSampler(SubsetSampler):
    def _all(self, total: int, epoch: Epoch) -> Iterable[Any]:
        return epoch.order.permutation(list(super()._all(total, epoch)))


class WeightedRandomSampler(Sampler):
    def __init__(
        self, weights: Sequence[float], num_samples: int | None = None, replacement: bool = True
    ) -> None:
        super().__init__(num_samples)
        self.weights = np.array([checks.nonnegative("weights", each) for each in weights])
        self.replacement = checks.flag("replacement", replacement)
        checks.positive("the sum of weights", self.weights.sum())

    def _all(self, total: int, epoch: Epoch) -> Iterable[Any]:
        count, shares = min(self.num_samples or total, total), self.weights / self.weights.sum()
        return epoch.order.choice(len(shares), count, self.replacement, shares)


def chosen_sampler(
    num_samples: int | None,
    shuffle: bool | None,
    sampler: Any,
    num_shards: int | None,
    shard_id: int | None,
) -> Sampler:
    """What the arguments that all sources share amount to."""
    if sampler is not None:
        if shuffle is not None or num_shards is not None or shard_id is not None:
            raise ValueError("`sampler` excludes `shuffle`, `num_shards` and `shard_id`")
        if not isinstance(sampler, Sampler):
            return SubsetSampler(checks.instance("sampler", sampler, Iterable), num_samples)
        if num_samples is not None:
            raise ValueError("give `num_samples` to the sampler, not to the dataset")
        return sampler
    shuffle = shuffle is None or checks.flag("shuffle", shuffle)
    if num_shards is not None and shard_id is not None:
        return DistributedSampler(num_shards, shard_id, shuffle, num_samples)
    if num_shards is not None or shard_id is not None:
        raise ValueError("`num_shards` and `shard_id` go together")
    if shuffle:
        return RandomSampler(num_samples is not None, num_samples)
    return SequentialSampler(0, num_samples)
