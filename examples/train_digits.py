"""Train a small network on the 8x8 digits that come with scikit-learn, and show its gradient."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

EPOCHS, BATCH = 40, 32


@ad.compile
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Dense(64, 128)
        self.output = nn.Dense(128, 10)

    def construct(self, images):
        features = ops.relu(self.hidden(images))
        return self.output(features)


def main():
    ad.set_seed(0)
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train_x, test_x, train_y, test_y = train_test_split(images, labels, stratify=labels)

    net = Net()
    loss_fn = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = nn.Adam(net.trainable_params(), learning_rate=3e-3)
    grad_fn = ad.value_and_grad(lambda x, y: loss_fn(net(x), y), None, optimizer.parameters)

    @ad.compile  # the forward pass, its adjoint and the update become one native call
    def step(x, y):
        loss, grads = grad_fn(x, y)
        optimizer(grads)
        return loss

    for _ in (bar := trange(EPOCHS, unit="epoch")):
        order = np.random.permutation(len(train_x))
        batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
        losses = [step(Tensor(train_x[rows]), Tensor(train_y[rows])).item() for rows in batches]
        bar.set_postfix(loss=f"{np.mean(losses):.3f}", refresh=False)

    print(ad.source(net, Tensor(test_x)).adjoint)
    guesses = net(Tensor(test_x)).asnumpy().argmax(axis=1)
    print(f"accuracy on {len(test_y)} held-out images: {np.mean(guesses == test_y):.1%}")


if __name__ == "__main__":
    main()
