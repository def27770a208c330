"""Where a Cell keeps its members."""

import ad_compiler as ad
from ad_compiler import nn


def test_a_weight_in_a_slot_is_trained():
    class Slotted:
        __slots__ = ("bias",)

    class Layer(Slotted, nn.Cell):
        __slots__ = ("scale", "unset")

        def __init__(self):
            super().__init__()
            self.scale, self.bias = ad.Parameter(ad.Tensor(2.0)), ad.Parameter(ad.Tensor(1.0))

        def construct(self, x):
            return self.scale * x + self.bias

    weights = (layer := Layer()).trainable_params()
    assert [weight.name for weight in weights] == ["scale", "bias"]
    assert [d.item() for d in ad.grad(layer, None, weights)(ad.Tensor(3.0))] == [3, 1]
    assert not hasattr(layer, "unset")
