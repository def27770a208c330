"""Fused attention against its formula, head by head. MindSpore has no CPU kernel to ask."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Tensor, ops

_generator = np.random.default_rng(0)
QUERY, KEY, VALUE = (_generator.normal(size=(2, *shape, 5)) for shape in [(4, 3), (2, 6), (2, 6)])
SHIFT, MASK = _generator.normal(size=(1, 4, 3, 6)), np.eye(3, 6, 1, dtype=bool)
AHEAD = np.arange(6) - np.arange(3)[:, None]
LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.swapaxes(1, 2),
    "BSH": lambda x: x.swapaxes(1, 2).reshape(2, x.shape[2], -1),
    "SBH": lambda x: x.transpose(2, 0, 1, 3).reshape(x.shape[2], 2, -1),
}


def formula(query, hidden):
    result = np.empty_like(query)
    for batch, head in np.ndindex(2, 4):
        scores = 0.4 * query[batch, head] @ KEY[batch, head // 2].T + SHIFT[0, head]
        weights = np.exp(scores) * ~hidden
        result[batch, head] = weights / weights.sum(1, keepdims=True) @ VALUE[batch, head // 2]
    return result


@pytest.mark.parametrize(
    ("layout", "options", "hidden"),
    [
        ("BNSD", {"pre_tokens": 1, "next_tokens": 2}, MASK | (AHEAD < -1) | (AHEAD > 2)),
        ("BSND", {"sparse_mode": 1}, MASK),
        ("BSH", {"sparse_mode": 2}, AHEAD > 0),
        ("SBH", {"sparse_mode": 3}, AHEAD > 3),
    ],
)
def test_value_and_gradient(layout, options, hidden):
    arrange = LAYOUTS[layout]
    query, key, value = (Tensor(arrange(x)) for x in (QUERY, KEY, VALUE))
    shift, mask = Tensor(SHIFT), Tensor(MASK, ad.uint8)
    attend = ops.FlashAttentionScore(4, 1.0, 0.4, input_layout=layout, **options)
    found = ops.flash_attention_score(
        query,
        key,
        value,
        4,
        shift,
        attn_mask=mask,
        scalar_value=0.4,
        input_layout=layout,
        **options,
    )
    np.testing.assert_allclose(found.asnumpy(), arrange(formula(QUERY, hidden)), atol=1e-12)
    slope = ad.grad(lambda q: attend(q, key, value, shift, None, None, mask)[3].sin().sum())(query)
    above, below = (np.sin(formula(QUERY * (1 + h), hidden)).sum() for h in (1e-6, -1e-6))
    assert (slope * query).sum().item() == pytest.approx((above - below) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("option", [{"input_layout": "TND"}, {"prefix": (1,)}, {"sparse_mode": 2}])
def test_refusals(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        ops.flash_attention_score(QUERY, KEY, VALUE, 4, **option)
