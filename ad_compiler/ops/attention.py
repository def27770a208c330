"""MindSpore's fused attention, as its formula."""

from __future__ import annotations

from typing import Any

from ad_compiler.library import arithmetic, reductions, shapes
from ad_compiler.library.conversion import cast, stop_gradient
from ad_compiler.library.neural.activations import softmax
from ad_compiler.library.neural.precision import widen
from ad_compiler.library.numpy.creation import diagonal_offsets
from ad_compiler.ops.random import dropout
from ad_compiler.ops.table import check_choice, operation, tensor
from ad_compiler.runtime.objects.tensor import Tensor

_UNLIMITED = 2**31 - 1
# The order of (batch, heads, sequence, depth) in each layout, once an H is split into N and D.
_AXES = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}


def _hidden(mask: Tensor, rows: Any, columns: Any, mode: int, before: int, after: int) -> Tensor:
    """In the two causal modes, the mask is only a sample of a triangle."""
    offsets = tensor(diagonal_offsets(rows, columns))
    if mode >= 2:
        return offsets > (columns - rows if mode == 3 else 0)
    return mask != 0 if mode == 1 else (mask != 0) | (offsets < -before) | (offsets > after)


@operation("FlashAttentionScore")
def attention_operator(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    real_shift: Tensor | None = None,
    drop_mask: Any = None,
    padding_mask: Any = None,
    attn_mask: Tensor | None = None,
    prefix: Any = None,
    actual_seq_qlen: Any = None,
    actual_seq_kvlen: Any = None,
    *,
    head_num: int,
    keep_prob: float = 1.0,
    scale_value: float = 1.0,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    inner_precise: int = 0,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
) -> tuple[Tensor, ...]:
    """(each row's largest score, its sum of exponentials, a zero, the result)."""
    check_choice("input_layout", input_layout, _AXES)
    check_choice("sparse_mode", sparse_mode, (0, 1, 2, 3))
    refused = ["drop_mask", "padding_mask", "prefix", "actual_seq_qlen", "actual_seq_kvlen"]
    given = drop_mask, padding_mask, prefix, actual_seq_qlen, actual_seq_kvlen
    for name, argument in zip(refused, given, strict=True):
        if argument is not None:
            raise ValueError(f"`{name}` must be None")
    if sparse_mode and attn_mask is None:
        raise ValueError(f"sparse_mode={sparse_mode} needs an `attn_mask`")
    order = _AXES[input_layout]
    depth = query.shape[-1] // head_num if "H" in input_layout else query.shape[-1]

    def by_head(x: Tensor) -> Tensor:
        """Neighbouring heads of the query may share a head of the key and the value."""
        x = shapes.reshape(x, (*x.shape[:2], -1, depth)) if "H" in input_layout else x
        x = shapes.transpose(x, order)
        return widen(
            x if x.shape[1] == head_num else x.repeat_interleave(head_num // x.shape[1], 1)
        )

    scores = by_head(query) @ shapes.swapaxes(by_head(key), -1, -2) * scale_value
    scores = scores if real_shift is None else scores + real_shift
    if attn_mask is not None:
        rows, columns = scores.shape[2:]
        hidden = _hidden(attn_mask, rows, columns, sparse_mode, pre_tokens, next_tokens)
        scores = scores.masked_fill(hidden, -3e38)
    largest = stop_gradient(reductions.max(scores, -1, True))
    total = reductions.sum(arithmetic.exp(scores - largest), -1, True)
    # A fused kernel rounds the weights too, to multiply them on tensor cores.
    weights = cast(dropout(softmax(scores, -1), 1 - keep_prob, keep_prob < 1), query.dtype)
    mixed = cast(widen(weights) @ by_head(value), query.dtype)
    result = shapes.transpose(mixed, [order.index(axis) for axis in range(4)])
    result = shapes.reshape(result, query.shape) if "H" in input_layout else result
    statistics = (stop_gradient(x).tile(8) for x in (largest, total))
    return *statistics, query.new_zeros(()), result


@operation("flash_attention_score")
def flash_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    real_shift: Any = None,
    drop_mask: Any = None,
    padding_mask: Any = None,
    attn_mask: Any = None,
    prefix: Any = None,
    actual_seq_qlen: Any = None,
    actual_seq_kvlen: Any = None,
    keep_prob: float = 1.0,
    scalar_value: float = 1.0,
    pre_tokens: int = _UNLIMITED,
    next_tokens: int = _UNLIMITED,
    inner_precise: int = 0,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
) -> Tensor:
    arguments = dict(locals())
    return attention_operator(scale_value=arguments.pop("scalar_value"), **arguments)[3]
