"""A small language model in `mint` and a small U-Net, written as MindSpore's users write them."""

import numpy as np
import pytest


def language_model(ms):
    mint, functional = ms.mint, ms.mint.nn.functional

    class Norm(ms.nn.Cell):
        def __init__(self, width):
            super().__init__()
            self.weight = ms.Parameter(mint.ones(width))

        def construct(self, x):
            wide = x.to(ms.float32)
            scale = mint.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
            return self.weight * (wide * scale).to(x.dtype)

    class Model(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = mint.nn.Embedding(7, 8, 0), Norm(8)
            self.qkv, self.gated = mint.nn.Linear(8, 16, bias=False), mint.nn.Linear(8, 16)
            self.head, self.drop = mint.nn.Linear(8, 7, bias=False), mint.nn.Dropout(0.0)
            self.head.weight = self.embed.weight
            self.register_buffer("rates", 1 / 100 ** (mint.arange(0, 4, 2).float() / 4), False)

        def rotated(self, x):
            with ms._no_grad():
                angles = mint.outer(mint.arange(x.shape[2], dtype=ms.float32), self.rates)
                angles = mint.cat((angles, angles), dim=-1)
            first, second = mint.chunk(x, 2, dim=-1)
            return x * angles.cos() + mint.cat((-second, first), dim=-1) * angles.sin()

        def construct(self, ids):
            x, (batch, length) = self.embed(ids), ids.shape
            parts = mint.split(self.qkv(self.norm(x)), [8, 4, 4], dim=-1)
            q, k, v = [part.view(batch, length, -1, 4).transpose(1, 2) for part in parts]
            k, v = k.expand((batch, 2, -1, -1)), mint.repeat_interleave(v, 2, dim=1)
            mask = mint.triu(mint.full((length, length), -1e9, dtype=x.dtype), diagonal=1)
            scores = mint.matmul(self.rotated(q), self.rotated(k).swapaxes(2, 3)) / 2
            shares = functional.softmax(scores.add_(mask), dim=-1, dtype=ms.float32)
            x = x + (self.drop(shares) @ v).transpose(1, 2).contiguous().view(batch, length, -1)
            gate, value = self.gated(x).chunk(2, dim=-1)
            logits = self.head(x + functional.silu(gate, inplace=True) * value)
            return functional.cross_entropy(logits[:, :-1].reshape(-1, 7), ids[:, 1:].reshape(-1))

    return Model(), ms.Tensor([[1, 4, 2, 6], [3, 3, 5, 1]])


def unet(ms):
    nn, ops = ms.nn, ms.ops

    class Model(nn.Cell):
        def __init__(self):
            super().__init__()
            self.down = nn.SequentialCell(
                nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(2, 4, 3, 2, "valid")
            )
            self.middle = nn.SequentialCell(nn.GroupNorm(2, 4), nn.SiLU())
            self.up, self.out = nn.Conv2dTranspose(4, 2, 4, 2, "pad", 1), nn.Conv2d(10, 2, 1)

        def construct(self, x):
            low = self.middle(self.down(x))
            near = ops.interpolate(low, scale_factor=2.0, recompute_scale_factor=True)
            smooth = ops.interpolate(low, x.shape[2:], mode="bilinear")
            return ops.mse_loss(self.out(ops.cat([self.up(low), near, smooth], 1)), x)

    return Model(), ops.randn(2, 2, 4, 6)


@pytest.mark.parametrize("build", [language_model, unet])
def test_a_compiled_gradient_foretells_the_eager_loss(mindspore, monkeypatch, build):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    mindspore.set_seed(0)
    net, batch = build(mindspore)
    weights = net.set_train().trainable_params()
    loss, gradients = mindspore.value_and_grad(net, None, weights)(batch)
    assert loss.item() == pytest.approx(net(batch).item(), rel=1e-5)
    steepness = sum(np.square(gradient.asnumpy()).sum() for gradient in gradients)
    step, losses = 1e-2 / steepness**0.5, []
    for move in (step, -2 * step):
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.add_(gradient, alpha=float(move))
        losses.append(net(batch).item())
    assert losses[0] - losses[1] == pytest.approx(2 * step * steepness, rel=1e-2)
