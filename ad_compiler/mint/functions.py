"""The functions of `mint`. Most are those of `ops`; the rest differ as PyTorch's do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad_compiler import ops
from ad_compiler.ir.types import is_floating
from ad_compiler.library import shapes
from ad_compiler.library.conversion import cast, copy
from ad_compiler.library.numpy import diagonals, sorting
from ad_compiler.mint.table import Namespace
from ad_compiler.ops.reductions import vector_norm
from ad_compiler.ops.shapes import spread
from ad_compiler.ops.table import Function, check_choice, tensor
from ad_compiler.runtime.objects.dtypes import float64, int64
from ad_compiler.runtime.objects.random import checked_generator
from ad_compiler.runtime.objects.tensor import Tensor

entry = Namespace(globals())
entry.share("""
    abs acos acosh add addcdiv addcmul addmm all amax amin any arange arccos arccosh arcsin arcsinh
    arctan arctan2 arctanh argmax asin asinh atan atan2 atanh baddbmm bitwise_and bitwise_or
    bitwise_xor bmm broadcast_to cat cdist ceil chunk clamp clip clone=deepcopy concat cos cosh
    cumprod diff div divide einsum eq erf erfc erfinv exp exp2 expm1 eye fix=trunc flip floor
    floor_divide fmod frac full full_like gather=gather_elements ge greater greater_equal gt hstack
    index_select isclose isfinite isinf isnan le lerp less less_equal log log10 log1p log2
    logaddexp logical_and logical_not logical_or logical_xor logsumexp lt masked_select matmul
    maximum mean minimum mm mul mv nan_to_num narrow ne neg negative nonzero not_equal ones_like
    outer pow prod ravel reciprocal remainder repeat_interleave reshape roll round rsqrt scatter
    sigmoid sign sin sinc sinh softmax split sqrt square stack sub sum swapaxes t tan tanh tile tril
    triu trunc unbind unsqueeze vstack xlogy zeros_like
    bitwise_not=invert cross cummax histc imag inverse isneginf nansum polar real searchsorted
    unique_consecutive addbmm addmv dstack logaddexp2
""")


def _creating(names: str) -> Callable[[Function], Function]:
    """Accepts a `generator`, and a `device`, as a Tensor goes to whichever computes with it."""

    def define(definition: Function) -> Function:
        @functools.wraps(definition)
        def create(*args: Any, generator: Any = None, device: Any = None, **named: Any) -> Any:
            if checked_generator(generator) is not None:
                named["seed"] = generator
            return definition(*args, **named)

        create.__module__ = __name__
        return entry.define(names, create)

    return define


_CREATORS: dict[str, Function] = {
    "bernoulli": lambda input, *, seed=None: ops.bernoulli(input, input, seed),
    "empty": lambda *size, dtype=None: ops.zeros(spread(size), dtype),
    "empty_like": ops.zeros_like,
    "multinomial": lambda input, num_samples, replacement=False, *, seed=None: cast(
        ops.multinomial(input, num_samples, replacement, seed), int64
    ),
    "normal": lambda mean=0.0, std=1.0, size=(), *, seed=None: ops.normal(size, mean, std, seed),
    "randint_like": lambda input, *bounds, dtype=None, seed=None: ops.randint_like(
        input, *(0, *bounds)[-2:], seed, dtype=dtype
    ),
    "randperm": lambda n, *, dtype=int64, seed=None: ops.randperm(n, seed, dtype=dtype),
    **{name: getattr(ops, name) for name in ("rand", "rand_like", "randn", "randn_like")},
}
for _name, _definition in _CREATORS.items():
    _creating(_name)(_definition)

_ROWS: dict[str, Function] = {
    "allclose": lambda input, *args, **options: tensor(input).allclose(*args, **options),
    "argmin": lambda input, dim=None, keepdim=False: cast(ops.argmin(input, dim, keepdim), int64),
    "argsort": lambda input, dim=-1, descending=False, stable=False: cast(
        ops.argsort(input, dim, descending), int64
    ),
    "count_nonzero": lambda input, dim=None: ops.count_nonzero(input, dim, dtype=int64),
    "diag": lambda input, diagonal=0: copy(tensor(diagonals.diag(tensor(input), diagonal))),
    "flatten": lambda input, start_dim=0, end_dim=-1: tensor(input).flatten(start_dim, end_dim),
    "index_add": lambda input, *args, **options: tensor(input).index_add(*args, **options),
    "kthvalue": lambda input, *args, **options: tensor(input).kthvalue(*args, **options),
    "ones": lambda size, *, dtype=None: ops.ones(size, dtype),
    "zeros": lambda size, *, dtype=None: ops.zeros(size, dtype),
    "permute": lambda input, dims: ops.permute(input, dims),
    "scatter_add": lambda input, dim, index, src: tensor(input).scatter_add(dim, index, src),
    "select": lambda input, dim, index: tensor(input).select(dim, index),
    "squeeze": lambda input, dim=None: ops.squeeze(input, dim),
    "take": lambda input, index: tensor(input).take(index, None, "raise"),
    "trace": lambda input: tensor(input).trace(),
    "transpose": lambda input, dim0, dim1: ops.swapaxes(input, dim0, dim1),
    "unique": lambda input, *args, **options: tensor(input).unique(*args, **options),
}
for _name, _definition in _ROWS.items():
    entry.define(_name, _definition)


@entry("float_power")
def _float_power(input: Any, exponent: Any) -> Tensor:
    return ops.pow(ops.cast(input, float64), ops.cast(exponent, float64))


@entry("equal")
def _equal(input: Tensor, other: Tensor) -> Any:
    """One bool, for the shapes and all the elements."""
    return input.shape == other.shape and ops.all(input == other).item()


@entry("where")
def _where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return ops.nonzero(condition, as_tuple=True)
    return ops.where(condition, input, other)


@entry("cumsum")
def _cumsum(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return ops.cumsum(
        input, dim, int64 if dtype is None and not is_floating(input.dtype) else dtype
    )


@entry("dot")
def _dot(input: Tensor, other: Tensor) -> Tensor:
    if (input.ndim, other.ndim) != (1, 1):
        raise ValueError(f"dot takes two vectors, not {input.ndim} and {other.ndim} axes")
    return input @ other


@entry("meshgrid")
def _meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    parts = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    return ops.meshgrid(*parts, indexing=indexing or "ij")


def _define_extreme(name: str, of_two: Function) -> None:
    @entry(name)
    def extreme(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        """Of all elements, (values, positions) along `dim`, or of two Tensors."""
        if other is not None or ops.is_tensor(dim):
            return of_two(input, dim if other is None else other)
        return getattr(ops, f"a{name}" if dim is None else name)(input, dim, keepdim)


_define_extreme("max", ops.maximum)
_define_extreme("min", ops.minimum)


@entry("topk")
def _topk(
    input: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    values, positions = ops.topk(input, k, dim, largest)
    return values, cast(positions, int64)


@entry("sort")
def _sort(
    input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    return _topk(input, input.shape[shapes.axis_of(dim, input.ndim)], dim, descending)


@entry("median")
def _median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the two middle values. Along `dim`, also its position."""
    return ops.median(shapes.ravel(input))[0] if dim is None else ops.median(input, dim, keepdim)


@entry("bincount")
def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    counts = tensor(sorting.bincount(input, weights, minlength))
    return counts if weights is None else cast(counts, weights.dtype)


@entry("cummin")
def _cummin(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    values, positions = ops.cummin(input, dim)
    return values, cast(positions, int64)


@entry("linspace")
def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None) -> Tensor:
    if dtype is None:
        return ops.linspace(start, end, steps)
    return ops.cast(ops.linspace(ops.cast(start, float64), ops.cast(end, float64), steps), dtype)


def _define_spread(name: str) -> None:
    @entry(name)
    def measure(
        input: Tensor, dim: Any = None, *, correction: int = 1, keepdim: bool = False
    ) -> Tensor:
        return getattr(ops, name)(input, dim, correction, keepdim)

    @entry(f"{name}_mean")
    def with_mean(
        input: Tensor, dim: Any = None, *, correction: int = 1, keepdim: bool = False
    ) -> tuple[Tensor, Tensor]:
        return getattr(ops, f"{name}_mean")(input, dim, correction, keepdim)


_define_spread("var")
_define_spread("std")


@entry("norm")
def _norm(
    input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """A vector norm, over any number of axes."""
    if isinstance(p, str):
        check_choice("p", p, ("fro",))
    x = input if dtype is None else ops.cast(input, dtype)
    return vector_norm(x, 2 if isinstance(p, str | None) else p, dim, keepdim)


@_creating("randint")
def _randint(*args: Any, dtype: Any = None, **named: Any) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`."""
    missing = [name for name in ("low", "high", "size") if name not in named]
    given = dict(zip(missing[len(missing) - len(args) :], args, strict=True))
    return ops.randint(**{"low": 0, **given, **named}, dtype=dtype)
