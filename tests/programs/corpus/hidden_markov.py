"""Speech recognition: likelihood of utterances under a Gaussian hidden Markov model."""

import numpy as np
from scipy.special import logsumexp

POSITIONS = (0, 1, 2)


def log_gaussian(frames, mean, factor):
    covariance = np.tril(factor) @ np.tril(factor).T + 0.1 * np.eye(mean.size)
    centred = frames - mean
    mahalanobis = np.einsum("ti,ij,tj->t", centred, np.linalg.inv(covariance), centred)
    return -0.5 * (mahalanobis + np.log(np.linalg.det(2 * np.pi * covariance)))


def forward(log_start, log_transition, log_emission):
    T, K = log_emission.shape
    alpha = np.full((T, K), -np.inf)
    alpha[0] = log_start + log_emission[0]
    for t in range(1, T):
        for k in range(K):
            alpha[t, k] = logsumexp(alpha[t - 1] + log_transition[:, k]) + log_emission[t, k]
    return logsumexp(alpha[-1])


def objective(transition_logits, means, factors, frames, lengths):
    K = len(means)
    log_transition = transition_logits - logsumexp(transition_logits, axis=1, keepdims=True)
    log_emission = np.column_stack([log_gaussian(frames, means[k], factors[k]) for k in range(K)])
    ends = np.cumsum(lengths)
    total = 0
    for start, end in zip(ends - lengths, ends, strict=True):
        total += forward(np.log(np.ones(K) / K), log_transition, log_emission[start:end])
    return -total / lengths.sum()


def inputs():
    rng = np.random.default_rng(11)
    factors = np.eye(2) + rng.normal(0, 0.2, (3, 2, 2))
    frames = rng.normal(size=(21, 2))
    return rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), factors, frames, np.array([6, 10, 5])
