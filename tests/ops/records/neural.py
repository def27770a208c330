"""Convolution, pooling, normalisation and losses, against plain loops and formulas."""

import numpy as np
from ops.records.record import CUBE, VECTOR, P, Q, X, Y, fractions, int32, normal, row
from scipy import special

IMAGES, KERNELS, GROUPED, BIAS = (
    normal(2, 4, 7, 6),
    normal(6, 4, 3, 2),
    normal(6, 2, 3, 2),
    normal(6),
)
LINES = normal(2, 3, 2)


def slid(x, size, reduce, stride=(1, 1), margins=((0, 0), (0, 0)), dilation=(1, 1), fill=0):
    """`reduce` of each window of shape (batch, channels, *size)."""
    x = np.pad(x, ((0, 0), (0, 0), *margins), constant_values=fill)
    spans = [(n - 1) * gap + 1 for n, gap in zip(size, dilation, strict=True)]
    tops, lefts = (range(0, x.shape[2 + k] - spans[k] + 1, stride[k]) for k in range(2))
    windows = [
        [
            reduce(x[..., top : top + spans[0] : dilation[0], left : left + spans[1] : dilation[1]])
            for left in lefts
        ]
        for top in tops
    ]
    return np.transpose(windows, (2, 3, 0, 1))


def correlated(x, kernels, **options):
    return slid(x, kernels.shape[2:], lambda w: np.einsum("nchw,fchw->nf", w, kernels), **options)


def pooled(x, size, reduce, **options):
    return slid(x, size, lambda w: reduce(w, axis=(2, 3)), fill=np.nan, **options)


def adapted(x, reduce, *spans):
    return np.stack([reduce(x[..., start:stop], axis=-1) for start, stop in spans], -1)


def windows():
    same = {"stride": (2, 2), "margins": ((1, 1), (0, 0))}
    halves = [correlated(IMAGES[:, 2 * k :][:, :2], GROUPED[3 * k :][:3], **same) for k in (0, 1)]
    yield row(
        "conv2d",
        np.hstack(halves) + BIAS[:, None, None],
        IMAGES,
        GROUPED,
        BIAS,
        2,
        "same",
        groups=2,
    )
    yield row("conv2d", correlated(IMAGES, KERNELS), IMAGES, KERNELS)
    spread = correlated(IMAGES, KERNELS, stride=(1, 2), margins=((1, 1), (2, 2)), dilation=(2, 1))
    yield row("conv2d", spread, IMAGES, KERNELS, None, (1, 2), "pad", (1, 2), (2, 1))
    uneven, sizes = (
        correlated(IMAGES, KERNELS, margins=((1, 2), (0, 1))),
        {"out_channel": 6, "kernel_size": (3, 2)},
    )
    yield row("Conv2D", uneven, IMAGES, KERNELS, **sizes, pad_mode="pad", pad=(1, 2, 0, 1))
    line = correlated(CUBE[:, :, None], LINES[:, :, None], margins=((0, 0), (0, 1)))[:, :, 0]
    yield row("conv1d", line, CUBE, LINES, pad_mode="same")

    same = {"stride": (2, 2), "margins": ((1, 1), (0, 1))}
    for name, reduce in (("MaxPool", np.nanmax), ("AvgPool", np.nanmean)):
        yield row(
            name,
            pooled(IMAGES, (3, 3), reduce, **same),
            IMAGES,
            kernel_size=3,
            strides=2,
            pad_mode="same",
        )
    yield row("max_pool2d", pooled(IMAGES, (2, 2), np.max, stride=(2, 2)), IMAGES, 2)
    rounded_up = pooled(IMAGES, (2, 2), np.nanmax, stride=(2, 2), margins=((0, 1), (0, 0)))
    yield row("max_pool2d", rounded_up, IMAGES, 2, ceil_mode=True)
    yield row("max_pool2d", pooled(IMAGES, (2, 2), np.max, dilation=(2, 2)), IMAGES, 2, 1, 0, 2)
    grid, located = np.array([[[[-5.0, -1, -7], [-2, -9, -3]]]]), np.array([[[[0, 1], [3, 5]]]])
    expected = grid.ravel()[located], located
    yield row("max_pool2d", expected, grid, 2, 2, 1, return_indices=True)
    padded = {"stride": (2, 2), "margins": ((1, 1), (1, 1))}
    sums = pooled(IMAGES, (3, 3), np.nansum, **padded)
    yield row("avg_pool2d", sums / 9, IMAGES, 3, 2, 1)
    yield row("avg_pool2d", sums / 5, IMAGES, 3, 2, 1, divisor_override=5)
    yield row(
        "avg_pool2d",
        pooled(IMAGES, (3, 3), np.nanmean, **padded),
        IMAGES,
        3,
        2,
        1,
        count_include_pad=False,
    )
    for name, reduce in (("max", np.max), ("avg", np.mean)):
        yield row(f"{name}_pool1d", adapted(CUBE, reduce, (0, 2), (2, 4)), CUBE, 2, 2)
        yield row(f"adaptive_{name}_pool1d", adapted(CUBE, reduce, (0, 2), (1, 3), (2, 4)), CUBE, 3)
        yield row(
            f"adaptive_{name}_pool2d", adapted(IMAGES, reduce, (0, 3), (3, 6)), IMAGES, (None, 2)
        )


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def normalizations():
    mean, variance, scale, shift = normal(3), fractions(3), normal(3), normal(3)
    inferred = (X - mean) / np.sqrt(variance + 1e-5) * scale + shift
    yield row("batch_norm", inferred, X, mean, variance, scale, shift)
    yield row(
        "BatchNorm", (inferred, scale, shift, mean, variance), X, scale, shift, mean, variance
    )
    trained = standardized(CUBE, (0, 2)) * scale[:, None] + shift[:, None]
    yield row("batch_norm", trained, CUBE, None, None, scale, shift, True)
    moved = 0.7 * mean + 0.3 * CUBE.mean((0, 2)), 0.7 * variance + 0.3 * CUBE.var((0, 2), ddof=1)
    yield row("batch_norm", trained, CUBE, mean, variance, scale, shift, True, 0.3).changing(
        CUBE, *moved
    )
    gamma, beta = normal(4), normal(4)
    yield row("layer_norm", standardized(CUBE, 2) * gamma + beta, CUBE, (4,), gamma, beta)
    moments = CUBE.mean((1, 2), keepdims=True), CUBE.var((1, 2), keepdims=True)
    output = standardized(CUBE, (1, 2), 1e-7) * gamma + beta
    yield row(
        "LayerNorm", (output, *moments), CUBE, gamma, beta, begin_params_axis=2
    ).with_own_dtype()
    groups = standardized(IMAGES.reshape(2, 2, -1), 2).reshape(IMAGES.shape)
    yield row(
        "group_norm", groups * gamma[:, None, None] + beta[:, None, None], IMAGES, 2, gamma, beta
    )
    inverse = (np.mean(CUBE**2, 2, keepdims=True) + 1e-6) ** -0.5
    yield row("rms_norm", (CUBE * inverse * gamma, inverse), CUBE, gamma).with_own_dtype()


def pointwise_losses():
    error = abs(X - Y)
    huber = special.huber(0.8, error)
    yield row("mse_loss", np.mean(error**2), X, Y)
    yield row("l1_loss", error.sum(), X, Y, "sum")
    yield row("huber_loss", huber.mean(), X, Y, delta=0.8)
    yield row("smooth_l1_loss SmoothL1Loss", huber / 0.8, X, Y, beta=0.8)
    yield row("kl_div", np.sum(P * (np.log(P) - X)) / 2, X, P, "batchmean")
    surprise = -(Q * np.log(P) + (1 - Q) * np.log(1 - P))
    yield row("binary_cross_entropy BinaryCrossEntropy", np.mean(surprise * P**2), P, Q, P**2)
    yield row("SigmoidCrossEntropyWithLogits", surprise, special.logit(P), Q)
    weighted = -P[0] * (P[1] * Q * special.log_expit(X) + (1 - Q) * special.log_expit(-X))
    yield row(
        "binary_cross_entropy_with_logits BCEWithLogitsLoss", weighted.mean(), X, Q, P[0], P[1]
    )


def class_losses():
    labels, weight, log_probs = int32([2, 0]), fractions(3), special.log_softmax(X, 1)
    picked, own = -log_probs[[0, 1], labels], weight[labels]
    yield row("cross_entropy SparseSoftmaxCrossEntropyWithLogits", picked.mean(), X, labels)
    slopes = np.exp(log_probs) - np.eye(3)[labels]
    yield row("SparseSoftmaxCrossEntropyWithLogits", slopes / 2, X, labels, is_grad=True)
    yield row("SoftmaxCrossEntropyWithLogits", (picked, slopes), X, np.eye(3)[labels])
    yield row("cross_entropy", picked * [1, 0], X, labels, None, 0, "none")
    yield row("cross_entropy", picked[0], X[0], int32(2))
    smoothed = np.sum(0.8 * picked * own - 0.2 * np.mean(log_probs * weight, 1)) / own.sum()
    yield row("cross_entropy", smoothed, X, labels, weight, label_smoothing=0.2)
    yield row("nll_loss", smoothed, log_probs, labels, weight, label_smoothing=0.2)
    yield row("cross_entropy", -np.sum(log_probs * P * weight) / 2, X, P, weight)
    grid = int32([[0, 2, 1, 1], [0, 0, 1, 2]])
    yield row("nll_loss", -np.take_along_axis(CUBE, grid[:, None], 1).mean(), CUBE, grid)
    total = own.sum()
    yield row(
        "NLLLoss", (picked @ own / total, total), log_probs, labels, weight
    ).without_gradient()
    d_logits = -np.eye(3)[labels] * (own * VECTOR[:2])[:, None]
    yield row(
        "NLLLossGrad", d_logits, X, VECTOR[:2], labels, weight, np.array(total), reduction="none"
    )


def lstm(layers, directions, has_bias):
    x, hidden, passes = normal(4, 2, 3), 2, layers * directions
    h0, c0 = normal(passes, 2, hidden), normal(passes, 2, hidden)
    w_x = [normal(8, 3 if k < directions else hidden * directions) for k in range(passes)]
    w_h, bias = normal(passes, 8, hidden), normal(passes, 8) * has_bias
    flat = np.concatenate([*w_x, w_h, *bias[: passes * has_bias]], None)
    h, c, output = h0.copy(), c0.copy(), x
    for layer in range(layers):
        below, output = output, np.zeros((4, 2, directions, hidden))
        for direction in range(directions):
            k = layer * directions + direction
            for t in reversed(range(4)) if direction else range(4):
                i, f, g, o = np.split(below[t] @ w_x[k].T + h[k] @ w_h[k].T + bias[k], 4, 1)
                c[k] = special.expit(f) * c[k] + special.expit(i) * np.tanh(g)
                output[t, :, direction] = h[k] = special.expit(o) * np.tanh(c[k])
        output = output.reshape(4, 2, -1)
    sizes = {"input_size": 3, "hidden_size": hidden, "num_layers": layers}
    options = {"has_bias": has_bias, "bidirectional": directions == 2, "dropout": 0.0}
    expected = output, h, c, np.zeros(0), np.zeros(0)
    return row("LSTM", expected, x, h0, c0, flat.reshape(-1, 1, 1), **sizes, **options)


RECORDS = [
    *windows(),
    *normalizations(),
    *pointwise_losses(),
    *class_losses(),
    lstm(1, 2, has_bias=True),
    lstm(2, 1, has_bias=False),
]
