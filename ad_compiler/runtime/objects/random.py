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

from ad_compiler.frontend.state.protocols import Versioned, form
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import FLOAT64, INT64, DType, accumulator_dtype
from ad_compiler.library import arithmetic, shapes
from ad_compiler.library.composites import composite
from ad_compiler.library.conversion import arange, asarray, cast
from ad_compiler.runtime.objects.tensor import Parameter, Tensor
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import named, require, staging

__all__ = ["Generator", "get_seed", "set_seed"]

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


def _start(seed: Tensor) -> Tensor:
    return _hash(-1 - seed[None])[0]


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
            self.counter[...] = _start(Tensor(int(seed)))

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


def _checked_seed(seed: Any) -> Tensor:
    value = asarray(seed, Kind.TENSOR)
    if value.dtype.kind != "i" or value.ndim:
        raise TypeError("a seed is an int below 2**63")
    require(value >= 0, ValueError, "a seed cannot be negative", implicit=False)
    return cast(value, INT64)


class Generator(Versioned):
    """Random numbers of its own, for the functions that take `generator=`. It starts at seed 0."""

    def __init__(self) -> None:
        self._stream = Stream(0)
        self._seed = Parameter(np.int64(0), "random_seed", requires_grad=False)

    def manual_seed(self, seed: Any) -> Generator:
        self._seed[...] = _checked_seed(seed)
        self._stream.counter[...] = _start(self._seed)
        return self

    def seed(self) -> int:
        """Start from a seed that the system chooses."""
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        return self._seed.item()

    def get_state(self) -> Tensor:
        return shapes.stack([self._seed, self._stream.counter])

    def set_state(self, state: Tensor) -> None:
        if not isinstance(state, Tensor) or state.shape != (2,) or state.dtype != INT64:
            raise ValueError("`state` must be a Tensor that get_state gave")
        self._seed[...], self._stream.counter[...] = state[0], state[1]


@form(Generator)
def _make_generator(machine: Any) -> Any:
    raise CompileError(
        "compiled code cannot make a Generator", "Make it outside, and call `manual_seed` here."
    )


default_generator = Generator()
default_generator._stream = _streams[None]
default_generator.seed()


def stream(seed: int | Generator | None = None) -> Stream:
    """The default stream, a Generator's, or the one that all calls with this `seed` share."""
    if isinstance(seed, Generator):
        return seed._stream
    seed = None if seed is None else operator.index(seed)
    if seed is not None and seed not in _streams:
        _streams[seed] = Stream(seed)
    return _streams[seed]


def checked_generator(generator: Any) -> Generator | None:
    if not isinstance(generator, Generator | None):
        raise TypeError(f"`generator` is a Generator or None, not {type(generator).__name__}")
    return generator


def set_seed(seed: int) -> None:
    """Make all random numbers from here on repeatable, those of `random` and NumPy too."""
    global _seed
    for own_seed, existing in _streams.items():
        existing.restart(seed if own_seed is None else own_seed)
    default_generator._seed[...] = seed
    np.random.seed(seed % 2**32)
    random.seed(seed)
    _seed = seed


def get_seed() -> int | None:
    """What `set_seed` was last given."""
    return _seed
