"""Train in float16 on scikit-learn's bundled digits, from a loss scale that is far too high.

The first steps overflow. Each is skipped inside the compiled step, and halves the scale.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ad_compiler as ad
from ad_compiler import Tensor, amp, nn

STEPS, BATCH = 1000, 32


def main():
    ad.set_seed(0)
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    train_x, test_x, train_y, test_y = train_test_split(images, labels, stratify=labels)

    net = nn.SequentialCell(nn.Dense(64, 64), nn.ReLU(), nn.Dense(64, 10))
    net = amp.auto_mixed_precision(net, "O2")  # float16 arithmetic over float32 weights
    loss_fn = nn.CrossEntropyLoss()
    optimizer = nn.Adam(net.trainable_params(), learning_rate=3e-3)
    scaler = amp.DynamicLossScaler(2**24, scale_factor=2, scale_window=200)

    def scaled_loss(x, y):
        return scaler.scale(loss_fn(net(x), y))

    grad_fn = ad.grad(scaled_loss, None, optimizer.parameters)

    @ad.compile
    def step(x, y):
        grads = scaler.unscale(grad_fn(x, y))
        is_finite = amp.all_finite(grads)
        if is_finite:
            optimizer(grads)
        scaler.adjust(is_finite)
        return is_finite

    for number in range(1, STEPS + 1):
        rows = np.random.randint(len(train_x), size=BATCH)
        if not step(Tensor(train_x[rows]), Tensor(train_y[rows])):
            print(f"step {number} overflowed; the scale is now {scaler.scale_value:.0f}")

    print(f"{optimizer.global_step.item()} of {STEPS} steps updated the weights")
    guesses = net(Tensor(test_x)).asnumpy().argmax(axis=1)
    print(f"accuracy on {len(test_y)} held-out images: {np.mean(guesses == test_y):.1%}")


if __name__ == "__main__":
    main()
