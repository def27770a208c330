"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.ir.types import category
from ad_compiler.library.conversion import cast, with_extents
from ad_compiler.nn import checks
from ad_compiler.nn.layer.basic import Dense
from ad_compiler.nn.layer.weights import weight
from ad_compiler.ops.table import tensor
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.dtypes import float32
from ad_compiler.runtime.objects.tensor import Tensor
from ad_compiler.tracer.staging import extent_of, named, require


def _by_sample(name: str, x: Tensor, rank: int, width: int, batch_first: bool) -> Tensor:
    """`x` as (batch, length, width)."""
    x = tensor(x)
    message = f"`{name}` needs 3 axes (2 without a batch) and {width} features, not shape {{}}"
    fits = x.ndim == rank and rank in (2, 3) and x.shape[-1] == width
    require(fits, ValueError, message, x.extents, implicit=False)
    if rank == 2:
        return x[None]
    return x if batch_first else ops.swapaxes(x, 0, 1)


def _extended(x: Tensor, extra: Any) -> Tensor:
    """Keys or values, with one more at the end of each sample."""
    return ops.cat((x, ops.broadcast_to(ops.cast(extra, x.dtype), (x.shape[0], 1, x.shape[2]))), 1)


def _heads(x: Tensor, count: int) -> Tensor:
    """(batch, length, width) as (batch, head, length, width of a head)."""
    return ops.swapaxes(x.reshape(x.shape[0], x.shape[1], count, x.shape[2] // count), 1, 2)


def _shaped(name: str, mask: Tensor, *shape: Any) -> Any:
    message = f"`{name}` has shape {{}}, not {{}}"
    return with_extents(tensor(mask), tuple(map(extent_of, shape)), message)


def _masked(scores: Tensor, attn_mask: Any, key_padding_mask: Any, added: int) -> Tensor:
    """True hides a key, and a float is added to its score. The last `added` keys have no mask."""
    batch, heads, queries, keys = scores.shape
    keys, masks = keys - added, []
    if attn_mask is not None and attn_mask.ndim == 3:
        by_head = _shaped("attn_mask", attn_mask, batch * heads, queries, keys)
        masks.append(by_head.reshape(batch, heads, queries, keys))
    elif attn_mask is not None:
        masks.append(_shaped("attn_mask", attn_mask, queries, keys))
    if key_padding_mask is not None:
        by_sample = key_padding_mask[None] if key_padding_mask.ndim == 1 else key_padding_mask
        masks.append(_shaped("key_padding_mask", by_sample, batch, keys)[:, None, None])
    for mask in masks:
        if category(mask.dtype) not in "bf":
            raise TypeError(f"a mask holds booleans or floats, not {mask.dtype}")
        if added:
            mask = ops.cat((mask, ops.zeros((*mask.shape[:-1], added), mask.dtype)), -1)
        if mask.dtype.kind == "b":
            scores = ops.masked_fill(scores, mask, float("-inf"))
        else:
            scores = scores + cast(mask, scores.dtype)
    return named(scores, "scores")


class MultiheadAttention(Cell):
    """Gives `(output, attention weights)`, or `(output,)` without `need_weights`.

    Inputs are (length, batch, features) unless `batch_first`, or (length, features).
    """

    # Each is replaced where the options call for it.
    in_proj_weight: Any = None
    in_proj_bias: Any = None
    q_proj_weight: Any = None
    k_proj_weight: Any = None
    v_proj_weight: Any = None
    bias_k = bias_v = None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        has_bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = float32,
    ) -> None:
        super().__init__()
        self.embed_dim = width = checks.count("embed_dim", embed_dim)
        self.num_heads = checks.count("num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"`num_heads` ({num_heads}) must divide `embed_dim` ({embed_dim})")
        self.head_dim = embed_dim // num_heads
        self.dropout = checks.proper_fraction("dropout", dropout)
        self.has_bias = checks.flag("has_bias", has_bias)
        self.add_bias_kv = checks.flag("add_bias_kv", add_bias_kv)
        self.add_zero_attn = checks.flag("add_zero_attn", add_zero_attn)
        self.kdim = width if kdim is None else checks.count("kdim", kdim)
        self.vdim = width if vdim is None else checks.count("vdim", vdim)
        self.batch_first = checks.flag("batch_first", batch_first)
        self._is_packed = self.kdim == self.vdim == width
        init = "xavier_uniform"
        if self._is_packed:
            self.in_proj_weight = weight("in_proj_weight", (3 * width, width), dtype, init)
        else:
            self.q_proj_weight = weight("q_proj_weight", (width, width), dtype, init)
            self.k_proj_weight = weight("k_proj_weight", (width, self.kdim), dtype, init)
            self.v_proj_weight = weight("v_proj_weight", (width, self.vdim), dtype, init)
        if has_bias:
            self.in_proj_bias = weight("in_proj_bias", (3 * width,), dtype, 0)
        if add_bias_kv:
            self.bias_k = weight("bias_k", (1, 1, width), dtype, "xavier_normal")
            self.bias_v = weight("bias_v", (1, 1, width), dtype, "xavier_normal")
        self.out_proj = Dense(width, width, has_bias=has_bias, dtype=dtype)

    @property
    def _qkv_same_embed_dim(self) -> bool:
        return self._is_packed

    def _project(self, x: Tensor, part: int) -> Tensor:
        """`part` is 0 for queries, 1 for keys and 2 for values."""
        start, stop = part * self.embed_dim, (part + 1) * self.embed_dim
        if self._is_packed:
            matrix = self.in_proj_weight[start:stop]
        else:
            matrix = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)[part]
        bias = self.in_proj_bias[start:stop] if self.has_bias else None
        return ops.dense(x, self._cast(matrix), self._cast(bias))

    def construct(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
    ) -> tuple[Tensor, ...]:
        rank, heads = query.ndim, self.num_heads
        q = self._project(_by_sample("query", query, rank, self.embed_dim, self.batch_first), 0)
        k = self._project(_by_sample("key", key, rank, self.kdim, self.batch_first), 1)
        v = self._project(_by_sample("value", value, rank, self.vdim, self.batch_first), 2)
        if self.add_bias_kv:
            k, v = _extended(k, self.bias_k), _extended(v, self.bias_v)
        if self.add_zero_attn:
            k, v = _extended(k, 0), _extended(v, 0)
        scores = _heads(q * self.head_dim**-0.5, heads) @ _heads(k, heads).mT
        scores = _masked(scores, attn_mask, key_padding_mask, self.add_bias_kv + self.add_zero_attn)
        weights = ops.dropout(ops.softmax(scores), self.dropout, self.training)
        output = self.out_proj(ops.swapaxes(weights @ _heads(v, heads), 1, 2).reshape(q.shape))
        if rank == 2:
            output, weights = output[0], weights[0]
        elif not self.batch_first:
            output = ops.swapaxes(output, 0, 1)
        if not need_weights:
            return (output,)
        return output, ops.mean(weights, -3) if average_attn_weights else weights
