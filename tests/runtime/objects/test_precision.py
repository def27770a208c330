"""The casts of mixed precision keep the structure of what they cast."""

import collections

import pytest

import ad_compiler as ad
from ad_compiler import Tensor, nn

Pair = collections.namedtuple("Pair", "first second")


class Steps(nn.Cell):
    def construct(self, x, count):
        outputs = []
        for k in range(count):
            outputs.append(x * k)
        return outputs


class Total(nn.Cell):
    def construct(self, steps, extras):
        assert isinstance(steps, list) and extras["name"] == "text"
        return sum(steps), extras["pair"].second, len(steps)


@pytest.mark.parametrize("transform", [lambda f: f, ad.compile])
def test_a_list_that_a_loop_filled_stays_a_list(transform, python_backend):
    total = Total().to_float(ad.float16)

    def run(x, count):
        return total(Steps.construct(None, x, count), {"name": "text", "pair": Pair(None, x)})

    found, second, count = transform(run)(Tensor([1.0]), 5)
    assert (found.item(), found.dtype, second.dtype, count) == (10, ad.float16, ad.float16, 5)
    steps = transform(ad.amp.auto_mixed_precision(Steps(), "O2"))(Tensor([1.0]), 3)
    assert type(steps) is list and [x.item() for x in steps] == [0, 1, 2]
