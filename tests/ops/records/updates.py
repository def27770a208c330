"""The optimizers' operators, against their formulas."""

import numpy as np
from ops.records.record import fractions, normal, row

W, M, V, G = normal(5), normal(5) / 4, fractions(5), normal(5)
RATE, BETA1, BETA2, EPSILON, DECAY = 0.1, 0.8, 0.9, 0.01, 0.3
NEXT_M, NEXT_V, SQUARES = BETA1 * M + (1 - BETA1) * G, BETA2 * V + (1 - BETA2) * G**2, V + G**2


def returning_all(name, state, *arguments, **options):
    return row(name, state, *arguments, **options).changing(*state)


def returning_weight(name, state, *arguments, **options):
    return row(name, state[0], *arguments, **options).changing(*state)


def momentum():
    yield returning_weight("ApplyGradientDescent", (W - RATE * G,), W, RATE, G)
    moved = 0.9 * M + G
    yield returning_weight(
        "ApplyMomentum", (W - RATE * moved, moved), W, M, np.array([RATE]), G, 0.9
    )
    moved = 0.9 * M + 2 * G
    state, options = (
        (W - RATE * (2 * G + 0.9 * moved), moved),
        {"use_nesterov": True, "gradient_scale": 2.0},
    )
    yield returning_weight("ApplyMomentum", state, W, M, RATE, G, 0.9, **options)
    is_first, decayed = np.array([1.0, 0, 1, 0, 0]), G + DECAY * W
    moved = np.where(is_first, decayed, 0.9 * M + 0.8 * decayed)
    state, options = (
        (W - RATE * moved, G, moved, 0 * is_first),
        {"dampening": 0.2, "weight_decay": DECAY},
    )
    yield returning_weight("SGD", state, W, G, RATE, M, 0.9, is_first, **options)
    yield returning_weight("SGD", (W - RATE * G,), W, G, RATE, M, 0.0, is_first)
    agreement = np.sign(G * NEXT_M)
    for name, scale in (
        ("ApplyAddSign", 1.2 + 0.7 * agreement),
        ("ApplyPowerSign", np.exp(0.84 * agreement)),
    ):
        yield returning_all(name, (W - RATE * scale * G, NEXT_M), W, M, RATE, 1.2, 0.7, BETA1, G)


def adam():
    rates, root = (RATE, BETA1, BETA2, EPSILON), np.sqrt(NEXT_V) + EPSILON
    for nesterov, direction in ((False, NEXT_M), (True, BETA1 * NEXT_M + (1 - BETA1) * G)):
        state = W - RATE * np.sqrt(1 - 0.81) / (1 - 0.64) * direction / root, NEXT_M, NEXT_V
        yield returning_all("Adam", state, W, M, V, 0.64, 0.81, *rates, G, use_nesterov=nesterov)
    state = W - RATE * (NEXT_M / root + DECAY * W), NEXT_M, NEXT_V
    yield returning_all("AdamWeightDecay", state, W, M, V, *rates, DECAY, G)
    peak = np.maximum(BETA2 * V, abs(G))
    state = W - RATE / (1 - 0.64) * NEXT_M / (peak + EPSILON), NEXT_M, peak
    yield returning_all("ApplyAdaMax", state, W, M, V, 0.64, *rates, G)

    update = NEXT_M / (1 - 0.64) / (np.sqrt(NEXT_V / (1 - 0.81)) + EPSILON) + DECAY * W
    moved = W - RATE * np.linalg.norm(W) / np.linalg.norm(update) * update
    yield returning_weight(
        "Lamb", (moved, NEXT_M, NEXT_V), W, M, V, *rates, DECAY, np.int32([2]), G
    )
    betas = BETA1, 1 - BETA1, BETA2, 1 - BETA2
    yield row(
        "LambApplyOptimizerAssign",
        (update, NEXT_V, NEXT_M),
        G,
        V,
        M,
        W,
        *betas,
        EPSILON,
        2,
        1,
        DECAY,
    ).changing(G, NEXT_V, NEXT_M)
    for norm, ratio in ((3.0, 1.5), (0.0, 1)):
        moved = W - RATE * ratio * G
        yield row("LambApplyWeightAssign", moved, np.array(norm), 2.0, RATE, G, W).changing(
            np.array(norm), G, moved
        )


def adaptive():
    yield returning_all("ApplyAdagrad", (W - RATE * G / np.sqrt(SQUARES), SQUARES), W, V, RATE, G)
    yield returning_all(
        "ApplyAdagrad", (W - RATE * G / np.sqrt(V), V), W, V, RATE, G, update_slots=False
    )
    state = W - RATE * G / (np.sqrt(SQUARES) + EPSILON), SQUARES
    yield returning_all("ApplyAdagradV2", state, W, V, RATE, G, epsilon=EPSILON)
    update = G * np.sqrt((M**2 + EPSILON) / (NEXT_V + EPSILON))
    state = W - RATE * update, NEXT_V, BETA2 * M**2 + (1 - BETA2) * update**2
    yield returning_all("ApplyAdadelta", state, W, V, M**2, RATE, BETA2, EPSILON, G)
    moment = 0.7 * M + RATE * G / np.sqrt(NEXT_V + EPSILON)
    yield returning_weight(
        "ApplyRMSProp", (W - moment, NEXT_V, moment), W, V, M, RATE, G, BETA2, 0.7, EPSILON
    )
    mean = BETA2 * V / 9 + (1 - BETA2) * G
    moment = 0.7 * M + RATE * G / np.sqrt(NEXT_V - mean**2 + EPSILON)
    state = W - moment, mean, NEXT_V, moment
    yield returning_weight(
        "ApplyCenteredRMSProp", state, W, V / 9, V, M, G, RATE, BETA2, 0.7, EPSILON
    )


def regularized(l1=0.8, l2=0.3):
    def proximal(rate):
        moved = W - rate * G
        return (moved - np.clip(moved, -rate * l1, rate * l1)) / (1 + rate * l2)

    yield returning_weight("ApplyProximalGradientDescent", (proximal(0.5),), W, 0.5, l1, l2, G)
    state = proximal(0.5 / np.sqrt(SQUARES)), SQUARES
    yield returning_all("ApplyProximalAdagrad", state, W, V, 0.5, l1, l2, G)
    linear = M + G - (np.sqrt(SQUARES) - np.sqrt(V)) / 0.5 * W
    moved = (np.clip(linear, -l1, l1) - linear) / (np.sqrt(SQUARES) / 0.5 + 2 * l2)
    yield returning_weight("ApplyFtrl", (moved, SQUARES, linear), W, V, M, G, 0.5, l1, l2, -0.5)


RECORDS = [*momentum(), *adam(), *adaptive(), *regularized()]
