"""Statistics: negative log marginal likelihood of a Gaussian process."""

import numpy as np

POSITIONS = (0, 1)


def squared_distances(A, B):
    return np.sum(A**2, 1).reshape(-1, 1) + np.sum(B**2, 1) - 2 * np.dot(A, B.T)


def kernel(X, params):
    scaled = X / np.exp(params["log_lengths"])
    smooth = np.exp(2 * params["log_amplitude"] - 0.5 * squared_distances(scaled, scaled))
    trend = params["slope"] ** 2 * np.einsum("id,jd->ij", X, X)
    return smooth + trend


def objective(params, X, y):
    n = X.shape[0]
    K = kernel(X, params)
    K[np.diag_indices_from(K)] += np.exp(2 * params["log_noise"]) + 1e-8
    L = np.linalg.cholesky(K)
    centred = (y - y.mean()) / y.std()
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, centred))
    fit = 0.5 * centred.dot(alpha)
    complexity = np.log(np.diagonal(L)).sum()
    prior = sum(np.sum(np.square(value)) for value in params.values()) / 200
    return fit + complexity + 0.5 * n * np.log(2 * np.pi) + prior


def inputs():
    rng = np.random.default_rng(2)
    X = rng.uniform(-2, 2, (20, 3))
    y = np.sin(X[:, 0]) + 0.3 * X[:, 1] + 0.1 * rng.standard_normal(20)
    params = {
        "log_lengths": np.array([0.1, 0.4, 0.9]),
        "log_amplitude": 0.2,
        "log_noise": -1.5,
        "slope": 0.3,
    }
    return params, X, y
