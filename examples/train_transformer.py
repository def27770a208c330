"""Train a small Transformer to predict the next character of a text, then let it write.

This downloads nothing. Name any UTF-8 text file; the project's LICENSE will do.
"""

import argparse
from pathlib import Path

import numpy as np
from tqdm import trange

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops
from ad_compiler.initializer import Normal, initializer

CONTEXT, WIDTH, BATCH = 32, 64, 16


@ad.compile
class CharacterModel(nn.Cell):
    def __init__(self, alphabet_size):
        super().__init__()
        self.characters = nn.Embedding(alphabet_size, WIDTH, embedding_table=Normal(0.1))
        self.positions = Parameter(initializer(Normal(0.1), (CONTEXT, WIDTH)))
        layer = nn.TransformerEncoderLayer(
            WIDTH, nhead=4, dim_feedforward=4 * WIDTH, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, num_layers=2, norm=nn.LayerNorm((WIDTH,)))
        self.head = nn.Dense(WIDTH, alphabet_size)
        self.future = Tensor(~np.tri(CONTEXT, dtype=bool))

    def construct(self, ids):
        x = self.characters(ids) + self.positions
        return self.head(self.encoder(x, src_mask=self.future))


def windows(ids, count):
    """Random stretches of the text, and the same ones a character later."""
    places = np.random.randint(len(ids) - CONTEXT, size=(count, 1)) + np.arange(CONTEXT)
    return Tensor(ids[places]), Tensor(ids[places + 1])


def write(net, start, length, temperature=0.7):
    ids = list(start)
    for _ in range(length):
        logits = net(Tensor(np.array([ids[-CONTEXT:]]))).asnumpy()[0, -1]
        ids.append(np.argmax(logits / temperature + np.random.gumbel(size=logits.shape)))
    return ids


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    try:
        text = args.text.read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if len(text) < 20 * CONTEXT:
        parser.error(f"the text needs at least {20 * CONTEXT} characters")
    alphabet, ids = np.unique(list(text), return_inverse=True)
    train, held_out = np.split(ids, [len(ids) * 9 // 10])

    ad.set_seed(0)
    net = CharacterModel(len(alphabet))
    optimizer = nn.Adam(net.trainable_params(), nn.CosineDecayLR(1e-4, 3e-3, args.steps))

    def loss_of(x, y):
        return ops.cross_entropy(net(x).flatten(0, 1), y.flatten())

    grad_fn = ad.value_and_grad(loss_of, None, optimizer.parameters)

    @ad.compile
    def step(x, y):
        loss, grads = grad_fn(x, y)
        optimizer(ops.clip_by_global_norm(grads, 1.0))
        return loss

    net.set_train()
    for _ in (bar := trange(args.steps, unit="step")):
        bar.set_postfix(loss=f"{step(*windows(train, BATCH)):.3f}", refresh=False)

    net.set_train(False)
    print("".join(alphabet[write(net, train[:CONTEXT], 300)]))
    loss, guess = loss_of(*windows(held_out, 256)), np.log(len(alphabet))
    print(f"held-out loss: {loss:.2f} nats a character, against {guess:.2f} for a blind guess")


if __name__ == "__main__":
    main()
