"""Tensor methods that end in an underscore. Each writes its result in place, and returns it."""

from __future__ import annotations

from typing import Any

from ad_compiler.ir.types import is_floating
from ad_compiler.library import indexing
from ad_compiler.library.conversion import cast
from ad_compiler.ops.state import store
from ad_compiler.ops.table import Function, Variable, define, operation
from ad_compiler.runtime.objects.random import Stream, checked_generator, stream
from ad_compiler.runtime.objects.tensor import Tensor

# `x.name_(...)` stores `x.name(...)`.
_METHODS = """
    abs add addcdiv addcmul addmm ceil clamp clip cos div erfinv exp floor floor_divide
    fill_diagonal index_add index_fill index_put lerp log masked_fill masked_scatter mul neg pow
    reciprocal remainder round rsqrt scatter scatter_add sigmoid sign sin sqrt sub tanh tril triu
"""


def _storing(name: str) -> Function:
    def method(input: Variable, *args: Any, **options: Any) -> Tensor:
        return indexing.assign(input, getattr(input, name)(*args, **options))

    return method


for _name in _METHODS.split():
    define(f".{_name}_", _storing(_name))


@operation(".copy_")
def copy_(input: Variable, src: Tensor | float, non_blocking: bool = False) -> Tensor:
    return store(input, cast(src, input.dtype))


@operation(".fill_")
def fill_(input: Variable, value: Any) -> Tensor:
    return store(input, input.fill(value))


@operation(".zero_")
def zero_(input: Variable) -> Tensor:
    return store(input, 0)


@operation(".normal_")
def normal_(input: Variable, mean: Any = 0, std: Any = 1, *, generator: Any = None) -> Tensor:
    return store(input, mean + std * _stream(generator).normal(input.shape, _float_dtype(input)))


@operation(".uniform_")
def uniform_(input: Variable, from_: Any = 0, to: Any = 1, *, generator: Any = None) -> Tensor:
    return store(
        input, from_ + (to - from_) * _stream(generator).uniform(input.shape, _float_dtype(input))
    )


@operation(".random_")
def random_(input: Variable, from_: int, to: int | None = None, *, generator: Any = None) -> Tensor:
    """Whole numbers from `from_` up to `to`."""
    if to is None:
        raise ValueError("random_ needs both bounds")
    return store(input, cast(_stream(generator).integers(input.shape, from_, to), input.dtype))


@operation(".exponential_")
def exponential_(input: Variable, lambd: Any = 1, *, generator: Any = None) -> Tensor:
    return store(
        input, -(-_stream(generator).uniform(input.shape, _float_dtype(input))).log1p() / lambd
    )


@operation(".bernoulli_")
def bernoulli_(input: Variable, p: Any = 0.5, seed: Any = None, *, generator: Any = None) -> Tensor:
    return store(input, input.bernoulli(p, checked_generator(generator) or seed))


def _stream(generator: Any) -> Stream:
    return stream(checked_generator(generator))


def _float_dtype(x: Tensor) -> Any:
    if not is_floating(x.dtype):
        raise TypeError(f"only floats can be drawn in place, not {x.dtype}")
    return x.dtype
