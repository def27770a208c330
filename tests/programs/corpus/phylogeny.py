"""Evolutionary biology: Felsenstein's pruning likelihood on a tree held in arrays."""

import numpy as np

POSITIONS = (0, 1, 2)


def transition_matrix(length, frequencies):
    """The F81 substitution model."""
    beta = 1 / (1 - frequencies @ frequencies)
    stay = np.exp(-beta * length)
    return stay * np.eye(4) + (1 - stay) * np.tile(frequencies, (4, 1))


def partial_likelihood(node, children, lengths, frequencies, alignment):
    if children[node, 0] < 0:
        return np.eye(4)[alignment[node]]
    result = np.ones((alignment.shape[1], 4))
    for child in children[node]:
        below = partial_likelihood(child, children, lengths, frequencies, alignment)
        result *= below @ transition_matrix(lengths[child], frequencies).T
    return result


def objective(lengths, logits, rates, children, alignment):
    frequencies = np.exp(logits - np.logaddexp.reduce(logits))
    root = len(children) - 1
    per_rate = [
        partial_likelihood(root, children, lengths * rate, frequencies, alignment) @ frequencies
        for rate in rates / rates.mean()
    ]
    return -np.log(np.mean(per_rate, axis=0)).sum()


def inputs():
    rng = np.random.default_rng(8)
    children = np.array([[-1, -1]] * 5 + [[0, 1], [2, 3], [5, 4], [7, 6]])
    alignment = rng.integers(0, 4, (5, 18))
    return (
        rng.uniform(0.1, 0.6, 9),
        rng.normal(0, 0.3, 4),
        np.array([0.4, 1.7]),
        children,
        alignment,
    )
