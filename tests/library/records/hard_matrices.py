"""Matrices that are ill conditioned, badly scaled, singular, huge, tiny or not finite."""

import numpy as np
import scipy.linalg
from numpy import linalg


def _with(matrix, value):
    changed = matrix.copy()
    changed[-1, 0] = value
    return changed


def matrices(n):
    random = np.random.default_rng(n)
    general, whole = random.normal(size=(n, n)), random.integers(-4, 5, (n, n - 1))
    definite, grades = general @ general.T + np.eye(n), np.logspace(-60, 60, n)
    return {
        "general": general,
        "Hilbert": scipy.linalg.hilbert(n),
        "Vandermonde": np.vander(np.linspace(1, 2, n)),
        "common offset": 1e8 + np.eye(n),
        "graded rows": grades[:, None] * general,
        "graded": grades[:, None] * definite * grades,
        "diagonal": np.diag(grades[::-1] ** 3),
        "huge": 1e200 * definite,
        "tiny": 1e-200 * definite,
        "zero": np.zeros((n, n)),
        "rank one": np.ones((n, n)),
        "counting": np.arange(1.0, n * n + 1).reshape(n, n),
        "singular": (whole @ whole.T).astype(float),
        "indefinite": -definite,
        "NaN": _with(definite, np.nan),
    }


# Each takes one of the matrices. Vectors that are not unique are left out.
CALLS = {
    "det": lambda a: (linalg.det(a), *linalg.det(np.stack([a, -a]))),
    "solve": lambda a: (linalg.solve(a, np.ones(len(a))), linalg.inv(a)),
    "cholesky": lambda a: scipy.linalg.cho_factor(a)[:1],
    "eigvalsh": lambda a: (linalg.eigvalsh(a),),
    "svdvals": lambda a: (*linalg.svdvals(a), linalg.cond(a), linalg.cond(a, -2)),
    "cond": lambda a: (1 / linalg.cond(a, 1),),
    "pinv": lambda a: (linalg.pinv(a[:, 1:], 1e-9), linalg.matrix_rank(a)),
    "lstsq": lambda a: (a[:, 1:] @ linalg.lstsq(a[:, 1:], a[:, 0])[0],),
    "norm": lambda a: (scipy.linalg.norm(a[0]),),
    "expm": lambda a: (scipy.linalg.expm(-np.tril(np.where(abs(a) < 1e15, abs(a), 1e15))),),
}
