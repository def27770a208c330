"""The functions from which MindSpore builds its attention layer, and libraries theirs."""

from __future__ import annotations

from typing import Any

from ad_compiler import ops
from ad_compiler.mint.table import Namespace
from ad_compiler.nn.layer.attention import _by_sample, _extended, _heads, _masked
from ad_compiler.ops.table import check_choice

entry = Namespace(globals())


def _require_rank(name: str, rank: int, *allowed: int) -> None:
    if rank not in allowed:
        raise ValueError(f"`{name}` needs {' or '.join(map(str, allowed))} axes, not {rank}")


@entry("_check_qkv_shape")
def _is_batched(query_ndim: int, key_ndim: int, value_ndim: int) -> bool:
    _require_rank("query", query_ndim, 2, 3)
    _require_rank("key", key_ndim, query_ndim)
    _require_rank("value", value_ndim, query_ndim)
    return query_ndim == 3


@entry("_check_kpm_shape")
def _check_padding(query_ndim: int, mask_ndim: int) -> None:
    _require_rank("key_padding_mask", mask_ndim, query_ndim - 1)


@entry("_check_attn_mask_shape")
def _check_mask(
    query_ndim: int, query_shape: Any, key_shape: Any, mask_ndim: int, mask_shape: Any, heads: int
) -> None:
    _require_rank("attn_mask", mask_ndim, 2, 3)
    wanted = (heads, query_shape[0], key_shape[0])
    if (query_ndim, mask_ndim) == (2, 3) and mask_shape != wanted:
        raise ValueError("`attn_mask` needs the shape (heads, queries, keys)")


entry.define("_inner_dropout", lambda x, p, training: ops.dropout(x, p, training and p > 0))
entry.define("_inner_pad", lambda x, padding, value=None: ops.pad(x, padding, value=value))


@entry("_in_projection")
def _project(
    q: Any,
    k: Any,
    v: Any,
    w_q: Any,
    w_k: Any,
    w_v: Any,
    b_q: Any = None,
    b_k: Any = None,
    b_v: Any = None,
) -> Any:
    return tuple(map(ops.dense, (q, k, v), (w_q, w_k, w_v), (b_q, b_k, b_v)))


@entry("_in_projection_packed")
def _project_packed(q: Any, k: Any, v: Any, w: Any, b: Any, k_is_v: bool, q_is_k: bool) -> Any:
    """The flags let one input stand for another."""
    k = q if q_is_k and k_is_v else k
    return _project(q, k, k if k_is_v else v, *w.chunk(3), *(() if b is None else b.chunk(3)))


@entry("multi_head_attention_forward")
def _attend(
    query: Any,
    key: Any,
    value: Any,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Any,
    in_proj_bias: Any,
    bias_k: Any,
    bias_v: Any,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Any,
    out_proj_bias: Any,
    training: bool = True,
    key_padding_mask: Any = None,
    attn_mask: Any = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Any = None,
    k_proj_weight: Any = None,
    v_proj_weight: Any = None,
    static_k: Any = None,
    static_v: Any = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    k_is_v: bool = False,
    q_is_k: bool = False,
    dtype: Any = None,
) -> tuple[Any, Any]:
    """What `nn.MultiheadAttention` gives, from weights that are passed in."""
    check_choice("is_causal", is_causal, (False,))
    if static_k is not None or static_v is not None:
        raise ValueError("`static_k` and `static_v` must be None")
    if use_separate_proj_weight:
        biases = () if in_proj_bias is None else in_proj_bias.chunk(3)
        parts = _project(query, key, value, q_proj_weight, k_proj_weight, v_proj_weight, *biases)
    else:
        parts = _project_packed(query, key, value, in_proj_weight, in_proj_bias, k_is_v, q_is_k)
    q, k, v = (_by_sample("an input", x, query.ndim, embed_dim_to_check, False) for x in parts)
    extras = [(bias_k, bias_v)] * (bias_k is not None) + [(0, 0)] * add_zero_attn
    for extra_key, extra_value in extras:
        k, v = _extended(k, extra_key), _extended(v, extra_value)
    scale = (int(q.shape[-1]) // num_heads) ** -0.5
    scores = _heads(q * scale, num_heads) @ _heads(k, num_heads).mT
    weights = ops.softmax(_masked(scores, attn_mask, key_padding_mask, len(extras)))
    weights = ops.dropout(weights, dropout_p, training)
    mixed = ops.swapaxes(weights @ _heads(v, num_heads), 1, 2).reshape(q.shape)
    output = ops.dense(mixed, out_proj_weight, out_proj_bias)
    weights = weights.mean(1) if average_attn_weights else weights
    return (output[0], weights[0]) if query.ndim == 2 else (ops.swapaxes(output, 0, 1), weights)
