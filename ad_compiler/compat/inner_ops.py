"""What libraries take from inside MindSpore's `ops`: functions of `mint`, and small helpers."""

from __future__ import annotations

from typing import Any

from ad_compiler import mint, ops
from ad_compiler.mint.nn import functional
from ad_compiler.mint.table import Namespace
from ad_compiler.ops.table import converting, operator_class

entry = Namespace(globals())
entry.add("linear", vars(functional)["linear"])

# `name_ext` is `name` of `mint`.
_EXTENDED = """
    bernoulli diff einsum float_power isnan mse_loss pad
"""
for _name in _EXTENDED.split():
    entry.add(f"{_name}_ext", vars(mint).get(_name) or vars(functional)[_name])

_OPERATORS = {
    "AddExt": lambda input, other, alpha=1: ops.add(input, other, alpha=alpha),
    "SubExt": lambda input, other, alpha=1: ops.sub(input, other, alpha=alpha),
    "Arange": lambda start, end, step, dtype=None: ops.arange(start, end, step, dtype=dtype),
    "BatchMatMulExt": lambda input, mat2: ops.bmm(input, mat2),
    "Chunk": lambda input, chunks, dim=0: ops.chunk(input, chunks, dim),
    "ClampScalar": lambda input, min=None, max=None: ops.clamp(input, min, max),
    "CumsumExt": vars(mint)["cumsum"],
    "FmodScalar": lambda input, other: ops.fmod(input, other),
    "IndexSelect": lambda input, dim, index: ops.index_select(input, dim, index),
    "MeanExt": lambda input, dim=None, keepdim=False, dtype=None: ops.mean(
        input, dim, keepdim, dtype=dtype
    ),
    "Muls": lambda input, other: ops.mul(input, other),
    "Outer": lambda input, vec2: ops.outer(input, vec2),
    "RepeatInterleaveInt": lambda input, repeats, dim=None, output_size=None: ops.repeat_interleave(
        input, repeats, dim
    ),
    "SliceExt": lambda input, dim, start, end, step: input[
        (*[slice(None)] * (dim % input.ndim), slice(start, end, step))
    ],
    "SortExt": vars(mint)["sort"],
    "SplitWithSize": lambda input, split_size, dim=0: ops.split(input, split_size, dim),
    "StackExt": lambda tensors, *, dim=0: ops.stack(tensors, dim),
    "SumExt": lambda input, dim=None, keepdim=False, dtype=None: ops.sum(
        input, dim, keepdim, dtype=dtype
    ),
    "Swiglu": lambda input, dim=-1: ops.swiglu(input, dim),
    "TopkExt": vars(mint)["topk"],
    "TrilExt": lambda input, diagonal=0: ops.tril(input, diagonal),
    "ZerosLikeExt": lambda input, dtype=None: ops.zeros_like(input, dtype=dtype),
}
for _name, _function in _OPERATORS.items():
    entry.add(_name, operator_class(_name, converting(_function)))


@entry("_interploate_ext_make_tuple")
def _for_each_axis(input: Any, value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,) * (input.ndim - 2)


@entry("_interpolate_ext_scale_factor_convert_size")
def _scaled_sizes(input: Any, scale_factor: Any) -> tuple[int, ...]:
    return tuple(
        int(int(n) * float(k)) for n, k in zip(input.shape[2:], scale_factor, strict=False)
    )
