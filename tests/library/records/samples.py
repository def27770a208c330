"""The arguments of records, by parameter name. Those of float64 are differentiated."""

import numpy as np

_random = np.random.default_rng(0)


def _normal(*shape):
    return _random.standard_normal(shape)


def _definite(n):
    factor = _normal(n, n)
    return factor @ factor.T / n + np.eye(n)


SAMPLES = {
    "s": 0.37,
    "scalar": np.float64(-1.3),
    "v": _normal(5),
    "w": _normal(5),
    "triple": _normal(3),
    "row": _normal(4),
    "long": _normal(24),  # long enough for its extent to be symbolic
    "positive": _random.uniform(1.1, 3, 5),
    "unit": _random.uniform(0.1, 0.9, 5),
    "rising": np.array([-1.5, -0.4, 0.1, 0.9, 2.0]),
    "with_zeros": np.array([1.5, 0.0, -2.0, 0.0, 0.7]),
    "holes": np.array([[1.0, np.nan, -2.0, 0.3], [0.5, 4.0, np.nan, np.nan], [3.0, 1.5, -1, 2]]),
    "m": _normal(3, 4),
    "n": _normal(3, 4),
    "tall": _normal(4, 2),
    "cube": _normal(2, 3, 4),
    "square": _normal(4, 4) + 2 * np.eye(4)[::-1],
    "definite": _definite(4) + 0.05 * _normal(4, 4),  # each triangle stands for another matrix
    "stack": np.array([_definite(4), _definite(4)]),
    "large": _definite(36) + 0.01 * _normal(36, 36),  # large enough for LAPACK
    # The rest are not differentiated.
    "count": 3,
    "single": _random.uniform(0.1, 0.9, 5).astype(np.float32),
    "edges": np.array([0.0, -0.0, 1, -1, 2.5, -3.5, np.inf, -np.inf, np.nan], np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "i": np.array([3, 0, 3, 1, 4]),
    "j": np.array([2, 1, 1, 3, 2], np.int32),
    "signed": np.array([-7, 4, 0, -1, 12]),
    "places": np.array([[2, 0], [1, 1], [3, 0]]),
    "mask": np.array([True, False, True, True, False]),
    "grid": _normal(3, 4) > 0,
}
