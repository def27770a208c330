"""Random Tensors and dropout. Each call draws anew, in compiled code too."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad_compiler.ir.types import is_floating
from ad_compiler.library import arithmetic, reductions
from ad_compiler.library.broadcasting import joint_shape
from ad_compiler.library.conversion import arange, as_integers, cast, copy, full
from ad_compiler.library.numpy.basics import is_zero
from ad_compiler.ops.ordering import argsort, cumsum, searchsorted, topk
from ad_compiler.ops.shapes import spread
from ad_compiler.ops.table import Function, check_choice, define, operation, require_fraction
from ad_compiler.runtime.objects.dtypes import float32, float64, float_type, int32, int64
from ad_compiler.runtime.objects.random import Stream, stream
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import checked_dtype, extent_of, integer, named, require


def _floats(dtype: Any, default: Any = float32) -> Any:
    dtype = default if dtype is None else checked_dtype(dtype)
    check_choice("dtype", dtype, float_type)
    return dtype


def _define_sampler(name: str, draw: Function) -> None:
    @operation(name)
    def sample(*size: Any, dtype: Any = None, seed: int | None = None) -> Tensor:
        return draw(stream(seed), spread(size), _floats(dtype))

    @operation(f"{name}_like")
    def sample_like(input: Tensor, seed: int | None = None, *, dtype: Any = None) -> Tensor:
        return draw(stream(seed), input.shape, _floats(dtype, input.dtype))


_define_sampler("rand", Stream.uniform)
_define_sampler("randn", Stream.normal)


@operation("randint")
def randint(
    low: Any, high: Any, size: Any, seed: int | None = None, *, dtype: Any = None
) -> Tensor:
    dtype = int64 if dtype is None else checked_dtype(dtype)
    if dtype.kind not in "iu":
        raise ValueError(f"the dtype of randint is an integer type, not {dtype}")
    fits = (low >= np.iinfo(dtype).min) & (high - 1 <= np.iinfo(dtype).max)
    require(fits, ValueError, f"`low` and `high` must lie in the range of {dtype}", implicit=False)
    return cast(stream(seed).integers(as_integers(size), low, high), dtype)


@operation("randint_like")
def randint_like(
    input: Tensor, low: Any, high: Any, seed: int | None = None, *, dtype: Any = None
) -> Tensor:
    return cast(randint(low, high, input.shape, seed), dtype or input.dtype)


def _joint(shape: Any, *parameters: Any) -> tuple[Any, ...]:
    """`shape`, broadcast with the parameters of a distribution."""
    own = tuple(map(extent_of, as_integers(shape)))
    return tuple(map(integer, joint_shape(own, *(getattr(p, "extents", ()) for p in parameters))))


@operation("standard_normal")
def standard_normal(shape: Any, seed: int | None = None) -> Tensor:
    return stream(seed).normal(as_integers(shape), float32)


@operation("normal")
def normal(
    shape: Any, mean: Tensor | float, stddev: Tensor | float, seed: int | None = None
) -> Tensor:
    return mean + stddev * standard_normal(_joint(shape, mean, stddev), seed)


@operation("uniform")
def uniform(
    shape: Any,
    minval: Tensor | float,
    maxval: Tensor | float,
    seed: int | None = None,
    dtype: Any = float32,
) -> Tensor:
    """From `minval` up to but not including `maxval`."""
    check_choice("dtype", dtype, (float32, int32))
    shape = _joint(shape, minval, maxval)
    if dtype == int32:
        return randint(minval, maxval, shape, seed, dtype=int32)
    return cast(minval + (maxval - minval) * stream(seed).uniform(shape, float32), float32)


@operation("[.]bernoulli")
def bernoulli(input: Tensor, p: Tensor | float = 0.5, seed: int | None = None) -> Tensor:
    """Ones with probability `p` and zeros elsewhere, with the shape and dtype of `input`."""
    return cast(stream(seed).uniform(input.shape, float32) < p, input.dtype)


@operation("[.]multinomial")
def multinomial(
    input: Tensor, num_samples: Any, replacement: bool = True, seed: int | None = None
) -> Tensor:
    """Positions along the last axis, drawn in proportion to the weights there."""
    if input.ndim not in (1, 2):
        raise ValueError(f"the weights of multinomial have 1 or 2 axes, not {input.ndim}")
    weights = cast(input, float64)
    enough = reductions.sum(weights > 0, -1) >= (1 if replacement else num_samples)
    valid = reductions.all((weights >= 0) & arithmetic.isfinite(weights)) & reductions.all(enough)
    message = "multinomial needs finite weights, none negative and enough of them positive"
    require(valid, ValueError, message, implicit=False)
    if not replacement:  # the first to arrive in a race of exponential waiting times
        waits = -arithmetic.log1p(-stream(seed).uniform(weights.shape, float64))
        return topk(arithmetic.where(weights > 0, weights / waits, 0), num_samples)[1]
    ends = cumsum(weights, -1)
    points = stream(seed).uniform((*weights.shape[:-1], num_samples), float64) * ends[..., -1:]
    if input.ndim == 1:
        return searchsorted(ends[:-1], points, out_int32=True, right=True)
    return reductions.sum(ends[..., None, :-1] <= points[..., None], -1, dtype=int32)


@operation("shuffle")
def shuffle(x: Tensor, seed: int | None = None) -> Tensor:
    """A copy, with the first axis in random order."""
    return x[argsort(stream(seed).uniform(x.shape[:1], float64))]


@operation("randperm")
def randperm(n: Any, seed: int | None = None, offset: int = 0, dtype: Any = int64) -> Tensor:
    check_choice("offset", offset, (0,))
    return cast(argsort(stream(seed).uniform((n,), float64)), checked_dtype(dtype))


def _operator_stream(seed: int, seed2: int) -> int | None:
    """Operators take two seeds, and zeros to mean none."""
    return (seed * 2**31 + seed2) % 2**63 if seed or seed2 else None


define(
    "StandardNormal",
    lambda shape, *, seed=0, seed2=0: standard_normal(shape, _operator_stream(seed, seed2)),
)
define(
    "UniformReal",
    lambda shape, *, seed=0, seed2=0: uniform(shape, 0, 1, _operator_stream(seed, seed2)),
)


define(
    "UniformInt",
    lambda shape, minval, maxval, *, seed=0, seed2=0: uniform(
        shape, minval, maxval, _operator_stream(seed, seed2), int32
    ),
)


def _drop(x: Tensor, p: Any, shape: tuple[Any, ...], seed: int | None) -> tuple[Tensor, Tensor]:
    """Zero `x` where a mask of `shape` says so, and scale the rest to keep the mean."""
    if not is_floating(x.dtype):
        raise TypeError(f"dropout takes floats, not {x.dtype}")
    require_fraction("a dropout rate", p)
    kept = named(stream(seed).uniform(shape, float32) >= p, "kept")
    if is_zero(p):  # the stream has moved on as for any rate, but compiled code drops the draw
        return copy(x), full(shape, True, kind=x.kind)
    # At a rate of 1 nothing is kept, so any finite scale will do.
    return arithmetic.where(kept, x * (1 / (1 - p + (p == 1))), 0), kept


@operation("dropout")
def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, seed: int | None = None
) -> Tensor:
    return _drop(input, p, input.shape, seed)[0] if training else input


@operation("Dropout")
def dropout_operator(
    x: Tensor, *, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0
) -> tuple[Tensor, Tensor]:
    """(output, mask). The mask is boolean, and true for what was kept."""
    return _drop(x, 1 - keep_prob, x.shape, _operator_stream(Seed0, Seed1))


def _channel_dropout(rank: int) -> Function:
    def channel_dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
        """Drop whole channels."""
        if input.ndim not in (rank + 1, rank + 2):
            raise ValueError(f"the input needs {rank + 1} or {rank + 2} axes, not {input.ndim}")
        shape = (*input.shape[:-rank], *[1] * rank)
        return _drop(input, p, shape, None)[0] if training else input

    return channel_dropout


define("dropout1d", _channel_dropout(1))
define("dropout2d", _channel_dropout(2))
define("dropout3d", _channel_dropout(3))


def _channel_operator(x: Tensor, *, keep_prob: float = 0.5) -> tuple[Tensor, Tensor]:
    output, kept = _drop(x, 1 - keep_prob, (*x.shape[:2], *[1] * (x.ndim - 2)), None)
    return output, kept.broadcast_to(x.shape)


define("Dropout2D Dropout3D", _channel_operator)


@operation("rrelu")
def rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3) -> Tensor:
    slopes = lower + (upper - lower) * stream(None).uniform(input.shape, float32)
    return arithmetic.where(input < 0, cast(slopes, input.dtype) * input, input)


@operation(".uniform")
def uniform_like(input: Tensor, from_: Any = 0.0, to: Any = 1.0, generator: Any = None) -> Tensor:
    return copy(input).uniform_(from_, to, generator=generator)


@operation("Randperm")
def padded_permutation(
    n: Tensor, *, max_length: int = 1, pad: int = -1, dtype: Any = int32
) -> Tensor:
    """The numbers below `n` in random order, and then `pad`."""
    count, places = n.reshape(()), arange(max_length, n.kind)
    require(count <= max_length, ValueError, "`n` must be at most `max_length`", implicit=False)
    order = argsort(stream(None).uniform((max_length,), float64) + (places >= count))
    return cast(arithmetic.where(places < count, order, pad), checked_dtype(dtype))


@operation("random_categorical")
def random_categorical(
    logits: Tensor, num_sample: Any, seed: int = 0, dtype: Any = int64
) -> Tensor:
    return cast(multinomial(logits.softmax(-1), num_sample, True, seed or None), dtype)


@operation("standard_laplace")
def standard_laplace(shape: Any, seed: int | None = None) -> Tensor:
    """The difference of two exponential waiting times."""
    waits = arithmetic.log1p(-stream(seed).uniform((2, *as_integers(shape)), float32))
    return waits[0] - waits[1]


@operation("TruncatedNormal")
def truncated_normal(shape: Any, *, dtype: Any = float32, seed: int = 0, seed2: int = 0) -> Tensor:
    """Within two standard deviations."""
    shares = stream(_operator_stream(seed, seed2)).uniform(tuple(map(int, shape)), float64)
    return cast(math.sqrt(2) * ((2 * shares - 1) * math.erf(math.sqrt(2))).erfinv(), dtype)


_SAMPLERS: dict[str, Function] = {
    "laplace": lambda shape, mean, lambda_param, seed=None: (
        mean + lambda_param * standard_laplace(_joint(shape, mean, lambda_param), seed)
    ),
    "Multinomial": lambda x, num_samples, *, seed=0, seed2=0, dtype=int32: cast(
        multinomial(x, num_samples, True, _operator_stream(seed, seed2)), dtype
    ),
    "RandomCategorical": lambda logits, num_sample, seed=0, *, dtype=int64: random_categorical(
        logits, num_sample, seed, dtype
    ),
    "RandomShuffle": lambda x, *, seed=0, seed2=0: shuffle(x, _operator_stream(seed, seed2)),
    "RandpermV2": lambda n, *, seed=0, offset=0, dtype=int64: randperm(
        int(n), seed if seed > 0 else None, offset, dtype
    ),
}
for _name, _sampler in _SAMPLERS.items():
    define(_name, _sampler)
