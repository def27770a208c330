"""Dynamic programming and recurrences."""

import math

import numpy as np
from scipy.special import logsumexp


def soft_dtw(x, y, gamma):
    """The soft dynamic time warping cost between two series."""
    n, m = len(x), len(y)
    r = np.full((n + 1, m + 1), np.inf)
    r[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            a, b, c = r[i - 1, j - 1], r[i - 1, j], r[i, j - 1]
            low = min(a, b, c)
            total = math.exp((low - a) / gamma) + math.exp((low - b) / gamma)
            total += math.exp((low - c) / gamma)
            r[i, j] = (x[i - 1] - y[j - 1]) ** 2 + low - gamma * math.log(total)
    return r[n, m]


def soft_dtw_inputs(random, scale):
    n = round(140 * math.sqrt(scale))
    return random.normal(size=n), random.normal(size=n + 10), 1.0


def viterbi(transition, emission):
    """The score of the best path of states, found by back pointers."""
    steps, states = emission.shape
    back = np.zeros((steps, states), dtype=int)
    score = emission[0]
    for t in range(1, steps):
        candidates = score[:, None] + transition
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emission[t]
    state = score.argmax()
    total = 0.0
    for t in range(steps - 1, 0, -1):
        previous = back[t, state]
        total += emission[t, state] + transition[previous, state]
        state = previous
    return total + emission[0, state]


def viterbi_inputs(random, scale):
    return random.normal(size=(24, 24)), random.normal(size=(500 * scale, 24))


def ctc_forward(logits, labels):
    """The connectionist temporal classification loss, with class 0 as the blank."""
    log_p = logits - logsumexp(logits, axis=1, keepdims=True)
    extended = np.zeros(2 * len(labels) + 1, dtype=int)
    extended[1::2] = labels
    alpha = np.full((len(logits), len(extended)), -1e30)
    alpha[0, :2] = log_p[0, extended[:2]]
    for t in range(1, len(logits)):
        for s in range(len(extended)):
            total = alpha[t - 1, s]
            if s > 0:
                total = np.logaddexp(total, alpha[t - 1, s - 1])
            if s > 1 and extended[s] != extended[s - 2]:
                total = np.logaddexp(total, alpha[t - 1, s - 2])
            alpha[t, s] = total + log_p[t, extended[s]]
    return -np.logaddexp(alpha[-1, -1], alpha[-1, -2])


def ctc_forward_inputs(random, scale):
    n = round(55 * math.sqrt(scale))
    return random.normal(size=(5 * n, 28)), random.integers(1, 28, n)


def needleman_wunsch(substitution, first, second, gap):
    """The score of the best global alignment of two strings of codes."""
    n, m = len(first), len(second)
    table = [[0.0] * (m + 1) for _ in range(n + 1)]
    for i in range(n + 1):
        table[i][0] = -gap * i
    for j in range(m + 1):
        table[0][j] = -gap * j
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            match = table[i - 1][j - 1] + substitution[first[i - 1], second[j - 1]]
            table[i][j] = max(match, table[i - 1][j] - gap, table[i][j - 1] - gap)
    return table[n][m]


def needleman_wunsch_inputs(random, scale):
    n = round(330 * math.sqrt(scale))
    substitution = random.normal(size=(20, 20)) + 4 * np.eye(20)
    return substitution, random.integers(0, 20, n), random.integers(0, 20, n + 15), 1.3


def knapsack(values, weights, capacity):
    """The greatest value that fits in a 0/1 knapsack."""
    best = np.zeros(capacity + 1)
    for value, weight in zip(values, weights, strict=True):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


def knapsack_inputs(random, scale):
    n = round(200 * math.sqrt(scale))
    return random.uniform(1, 10, n), random.integers(1, 40, n), 7 * n


def garch(parameters, returns):
    """The negative log-likelihood per step of a GARCH(1, 1) model."""
    mu, omega, alpha, beta = parameters
    shocks = returns - mu
    variance = np.empty(len(returns))
    variance[0] = np.var(returns)
    for t in range(1, len(returns)):
        variance[t] = omega + alpha * shocks[t - 1] ** 2 + beta * variance[t - 1]
    return 0.5 * np.mean(np.log(2 * np.pi * variance) + shocks**2 / variance)


def garch_inputs(random, scale):
    return np.array([0.02, 0.1, 0.1, 0.8]), random.standard_t(8, 40_000 * scale)


def iir_filter(b, a, x):
    """The output power of a recursive filter in transposed direct form II."""
    order = len(a) - 1
    state = np.zeros(order + 1)
    y = np.empty_like(x)
    for t in range(len(x)):
        y[t] = b[0] * x[t] + state[0]
        for k in range(order):
            state[k] = state[k + 1] + b[k + 1] * x[t] - a[k + 1] * y[t]
    return np.mean(y**2)


def iir_filter_inputs(random, scale):
    a = np.concatenate(([1.0], random.uniform(-0.1, 0.1, 8)))
    return random.normal(size=9), a, random.normal(size=20_000 * scale)


def holt_winters(smoothing, series, period):
    """The mean squared forecast error of additive Holt-Winters smoothing."""
    alpha, beta, gamma = smoothing
    level = np.mean(series[:period])
    trend = (np.mean(series[period : 2 * period]) - level) / period
    season = series[:period] - level
    error = 0.0
    for t in range(period, len(series)):
        k = t % period
        error += (series[t] - level - trend - season[k]) ** 2
        previous = level
        level = alpha * (series[t] - season[k]) + (1 - alpha) * (level + trend)
        trend = beta * (level - previous) + (1 - beta) * trend
        season[k] = gamma * (series[t] - level) + (1 - gamma) * season[k]
    return error / (len(series) - period)


def holt_winters_inputs(random, scale):
    t = np.arange(40_000 * scale)
    series = 1e-4 * t + np.sin(2 * np.pi * t / 12) + random.normal(0, 0.3, len(t))
    return np.array([0.3, 0.05, 0.2]), series, 12


def hmm_forward(transition, emission, observed):
    """The log-likelihood per step of a hidden Markov model, by the scaled forward pass."""
    alpha = np.ones(len(transition)) / len(transition)
    likelihood = 0.0
    for symbol in observed:
        alpha = (alpha @ transition) * emission[:, symbol]
        norm = alpha.sum()
        alpha /= norm
        likelihood += np.log(norm)
    return likelihood / len(observed)


def hmm_forward_inputs(random, scale):
    transition = random.dirichlet(np.full(16, 2.0), 16)
    return transition, random.dirichlet(np.full(10, 2.0), 16), random.integers(0, 10, 2000 * scale)


def kalman_filter(dynamics, sensor, noise, observations):
    """The negative log-likelihood per step of a linear model with scalar observations."""
    mean, cov = np.zeros(len(dynamics)), np.eye(len(dynamics))
    total = 0.0
    for y in observations:
        mean = dynamics @ mean
        cov = dynamics @ cov @ dynamics.T + np.diag(noise)
        innovation = y - sensor @ mean
        variance = sensor @ cov @ sensor + 0.5
        gain = cov @ sensor / variance
        mean = mean + gain * innovation
        cov = cov - variance * np.outer(gain, gain)
        total += 0.5 * (math.log(variance) + innovation**2 / variance)
    return total / len(observations)


def kalman_filter_inputs(random, scale):
    dynamics = 0.9 * np.linalg.qr(random.normal(size=(6, 6)))[0]
    noise = random.uniform(0.1, 0.3, 6)
    return dynamics, random.normal(size=6), noise, random.normal(size=800 * scale)


def american_put(market, strike, steps):
    """The price of an American put on a binomial tree."""
    spot, rate, volatility, maturity = market
    dt = maturity / steps
    up = math.exp(volatility * math.sqrt(dt))
    growth = math.exp(rate * dt)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0.0)
    for _ in range(steps):
        prices = prices[:-1] * up
        values = (p * values[1:] + (1 - p) * values[:-1]) / growth
        values = np.maximum(values, strike - prices)
    return values[0]


def american_put_inputs(random, scale):
    market = np.array([random.uniform(95, 99), 0.04, 0.25, 1.0])
    return market, 100.0, round(550 * math.sqrt(scale))


def segmentation(x, penalty):
    """The cost of the best piecewise constant fit, by optimal partitioning."""
    n = len(x)
    sums = np.concatenate(([0.0], np.cumsum(x)))
    squares = np.concatenate(([0.0], np.cumsum(x**2)))
    best = np.zeros(n + 1)
    for t in range(1, n + 1):
        cost = squares[t] - squares[:t] - (sums[t] - sums[:t]) ** 2 / np.arange(t, 0, -1)
        best[t] = np.min(best[:t] + cost) + penalty
    return best[n]


def segmentation_inputs(random, scale):
    pieces = round(20 * math.sqrt(scale))
    return np.repeat(random.normal(0, 2, pieces), 25) + random.normal(size=25 * pieces), 8.0


PROGRAMS = {
    "soft_dtw": (soft_dtw, soft_dtw_inputs, (0, 1)),
    "viterbi": (viterbi, viterbi_inputs, (0, 1)),
    "ctc_forward": (ctc_forward, ctc_forward_inputs, (0,)),
    "needleman_wunsch": (needleman_wunsch, needleman_wunsch_inputs, (0,)),
    "knapsack": (knapsack, knapsack_inputs, (0,)),
    "garch": (garch, garch_inputs, (0,)),
    "iir_filter": (iir_filter, iir_filter_inputs, (0, 1, 2)),
    "holt_winters": (holt_winters, holt_winters_inputs, (0,)),
    "hmm_forward": (hmm_forward, hmm_forward_inputs, (0, 1)),
    "kalman_filter": (kalman_filter, kalman_filter_inputs, (0, 1, 2)),
    "american_put": (american_put, american_put_inputs, (0,)),
    "segmentation": (segmentation, segmentation_inputs, (0,)),
}
