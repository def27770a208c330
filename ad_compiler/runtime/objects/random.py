"""Random numbers as a hash of a counter, which is a Parameter that each draw advances in place.

A draw is ordinary integer arithmetic and one write. So compiled code gets fresh numbers on each
call, the same ones as eager code, and an adjoint sees the numbers that its forward pass drew.
"""

from __future__ import annotations

import math
import operator
import random
import secrets
from typing import Any

import numpy as np

from ad_compiler.ir.types import FLOAT64, DType, accumulator_dtype
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.composites import composite
from ad_compiler.library.conversion import arange, asarray, cast
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import named, require, staging

__all__ = ["get_seed", "set_seed"]

# SplitMix64's constants (Steele, Lea and Flood; Stafford's mixer), as signed integers.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def _high_bits(bits: Any, count: int) -> Any:
    """A logical shift, which signed integers lack."""
    return (bits >> (64 - count)) & (2**count - 1)


@composite("hash_bits")
def _hash(counters: Any) -> Any:
    bits = counters * _STEP
    for shift, multiplier in _ROUNDS:
        bits = (bits ^ _high_bits(bits, 64 - shift)) * multiplier
    return bits ^ _high_bits(bits, 33)


class Stream:
    """One sequence of random numbers. A seed chooses where in the hash's cycle it starts."""

    def __init__(self, seed: int) -> None:
        self.counter = Parameter(np.int64(0), "random_counter", requires_grad=False)
        self.restart(seed)

    def restart(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer) or isinstance(seed, bool):
            raise TypeError(f"a seed is an int, not {type(seed).__name__}")
        if not 0 <= seed < 2**63:
            raise ValueError(f"a seed lies between 0 and 2**63 - 1, and {seed} does not")
        with staging(None):
            self.counter[...] = _hash(Tensor(~int(seed)))

    def bits(self, shape: tuple[Any, ...], count: int) -> Any:
        """Integers of `count` random bits."""
        for extent in shape:
            require(extent >= 0, ValueError, "negative dimensions are not allowed", implicit=False)
        counter, size = asarray(self.counter), math.prod(shape)
        counters = counter + shapes.reshape(arange(size, Kind.TENSOR), shape)
        counter[...] = counter + size
        return named(_high_bits(_hash(counters), count), "random_bits")

    def uniform(self, shape: tuple[Any, ...], dtype: DType) -> Any:
        """In [0, 1): only as many bits as `dtype` holds, so that nothing rounds up to 1."""
        digits = np.finfo(dtype).nmant + 1
        return named(cast(self.bits(shape, digits), dtype) * 2.0**-digits, "uniform")

    def normal(self, shape: tuple[Any, ...], dtype: DType) -> Any:
        """Standard normal, by the Box-Muller transform."""
        wide = accumulator_dtype(dtype)
        radius = arithmetic.sqrt(-2 * arithmetic.log(1 - self.uniform(shape, wide)))
        angle = 2 * math.pi * self.uniform(shape, wide)
        return named(cast(radius * arithmetic.cos(angle), dtype), "normal")

    def integers(self, shape: tuple[Any, ...], low: Any, high: Any) -> Any:
        """From `low` up to but not including `high`, as int64."""
        require(low < high, ValueError, "low ({}) must be below high ({})", low, high)
        return low + self.bits(shape, 62) % (high - low)

    def generator(self) -> np.random.Generator:
        """A NumPy generator seeded by one draw, for work outside compiled code."""
        with staging(None):
            return np.random.default_rng(int(self.uniform((), FLOAT64) * 2.0**53))


# By the `seed` argument of a random function. None is the default stream.
_streams: dict[int | None, Stream] = {None: Stream(secrets.randbits(63))}
_seed: int | None = None


def stream(seed: int | None = None) -> Stream:
    """The default stream, or the one that all calls with this `seed` share."""
    seed = None if seed is None else operator.index(seed)
    if seed is not None and seed not in _streams:
        _streams[seed] = Stream(seed)
    return _streams[seed]


def set_seed(seed: int) -> None:
    """Make all random numbers from here on repeatable, those of `random` and NumPy too."""
    global _seed
    for own_seed, existing in _streams.items():
        existing.restart(seed if own_seed is None else own_seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    _seed = seed


def get_seed() -> int | None:
    """What `set_seed` was last given."""
    return _seed
