"""Settings of all pipelines."""

from __future__ import annotations

import random
from dataclasses import dataclass

import numpy as np

from ad_compiler.nn import checks
from ad_compiler.runtime.objects import random as streams

__all__ = [
    "get_num_parallel_workers",
    "get_prefetch_size",
    "get_seed",
    "set_enable_shared_mem",
    "set_num_parallel_workers",
    "set_prefetch_size",
    "set_seed",
]


@dataclass
class _Settings:
    prefetch_size: int = 4
    seed: int | None = None
    seeds: np.random.Generator | None = None


_settings = _Settings()


def set_seed(seed: int) -> None:
    """Give pipelines random numbers of their own. It also seeds `random` and `numpy.random`."""
    _settings.seed = seed = checks.count("seed", seed, least=0)
    _settings.seeds = np.random.default_rng(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def get_seed() -> int | None:
    return streams.get_seed() if _settings.seed is None else _settings.seed


def draw_seed() -> int:
    """It comes from the default stream, so that `set_rng_state` also restores the data's order."""
    return int((_settings.seeds or streams.stream().generator()).integers(2**63))


def set_prefetch_size(size: int) -> None:
    """How many items are made ahead of the loop. With 0 they are made in the loop's own thread."""
    _settings.prefetch_size = checks.count("size", size, least=0)


def get_prefetch_size() -> int:
    return _settings.prefetch_size


def set_num_parallel_workers(num: int) -> None:
    """Only tunes MindSpore's own execution."""
    checks.count("num", num)


def get_num_parallel_workers() -> int:
    return 1


def set_enable_shared_mem(enable: bool) -> None:
    """Only tunes MindSpore's own execution."""
    checks.flag("enable", enable)
