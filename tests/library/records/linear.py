"""Products and linear algebra."""

import numpy as np
import scipy.linalg

TABLE = {
    "matmul linalg.matmul": lambda f, m, tall, row, cube, stack, i: (
        f(m, tall),
        f(row, tall),
        f(cube, row),
        f(m, stack),
        f(i, i),
    ),
    "dot .dot": lambda f, m, tall, row, stack, s: (f(m, tall), f(row, row), f(m, stack), f(m, s)),
    "vdot inner": lambda f, m, n, v, w: (f(m, n), f(v, w)),
    "outer linalg.outer": lambda f, v, triple: f(v, triple),
    "tensordot linalg.tensordot": lambda f, cube, m, v: (
        f(cube, m),
        f(cube, m, axes=([2], [1])),
        f(v, v, axes=0),
        f(m, m),
    ),
    "vecdot linalg.vecdot": lambda f, m, n, row: (f(m, row), f(m, n, axis=0)),
    "matvec": lambda f, cube, row: f(cube, row),
    "vecmat": lambda f, cube, triple: f(triple, cube),
    "linalg.multi_dot": lambda f, m, square, tall, row: (
        f([m, square, tall]),
        f([m, square, row]),
        f([row, tall, tall.T, row]),
    ),
    "kron": lambda f, m, tall, triple: (f(m, tall), f(triple, tall)),
    "cross linalg.cross": lambda f, triple, m, n: (f(triple, m.T), f(m, n, axis=0)),
    "einsum": [
        lambda f, m, tall, cube, stack: (
            f("ij,jk", m, tall, optimize=True),
            f("bij,bjk->kbi", cube, stack),
            f("...j,jk->...k", cube, tall),
        ),
        lambda f, m, square, stack, row: (
            f("ij->ji", m),
            f("ii", square),
            f("bii->bi", stack),
            f("i,ij,j", row, square, row),
            f("ij,ij->i", m, m[:, :1]),
        ),
    ],
    "scipy.linalg.norm": lambda f, m, v, s: (f(m), f(m, 1, axis=0), f(v), f(m, 1), f(v, s + 1)),
    "linalg.norm": [
        lambda f, m, v, i: (
            f(m),
            f(m, axis=1, keepdims=True),
            f(v, 1),
            f(v, np.inf),
            f(v, 3),
            f(i),
        ),
        lambda f, v, m, s, count: (f(v, s), f(v, s + np.inf), f(v, count), f(m, count - 2)),
        lambda f, m, v: (f(m, "fro"), f(m, 1), f(m, -np.inf), f(m, 2), f(m, "nuc"), f(v, 0)),
    ],
    "linalg.vector_norm linalg.matrix_norm": lambda f, cube: (
        f(cube),
        f(cube, ord=1, keepdims=True),
    ),
    "linalg.cond": lambda f, square, tall: (f(square), f(square, 1), f(tall, -2)),
    "linalg.solve": [
        lambda f, square, row, stack, tall: (f(square, row), f(stack, tall)),
        lambda f, large: f(large, large[::-1, :3] ** 2),
    ],
    "scipy.linalg.solve": lambda f, definite, tall: (
        f(definite, tall),
        f(definite, tall, assume_a="pos"),
        f(definite, tall, True, assume_a="sym"),
    ),
    "scipy.linalg.toeplitz": lambda f, v, triple: (f(v), f(v, triple)),
    "scipy.spatial.distance.cdist": lambda f, m, square: (f(m, square), f(m, square, "cityblock")),
    "scipy.spatial.distance.pdist": lambda f, m: (f(m, "sqeuclidean"), f(m, "chebyshev")),
    "scipy.spatial.distance.squareform": lambda f, triple, square: (
        f(triple),
        f(square, checks=False),
    ),
    "scipy.spatial.KDTree scipy.spatial.cKDTree": lambda f, m, square: f(square).query(m, 2),
    "scipy.stats.multivariate_normal.logpdf scipy.stats.multivariate_normal.pdf": (
        lambda f, m, row, definite, s: (f(m, row, definite), f(row, m[0], s), f(m, cov=definite))
    ),
    "linalg.inv linalg.det linalg.slogdet": [
        lambda f, square, stack, single: (f(square), f(stack[:, :3, :3]), f(np.diag(single))),
        lambda f, large: f(large[::-1] / 2),
    ],
    "scipy.linalg.inv scipy.linalg.det": lambda f, square, single: (
        f(square),
        f(np.diag(single).astype(np.float16)),
    ),
    "linalg.cholesky": [
        lambda f, definite, stack: (f(definite), f(definite, upper=True), f(stack)),
        lambda f, large: f(large),
    ],
    "linalg.eigh linalg.eigvalsh": lambda f, definite, stack: (f(definite, "U"), f(stack)),
    "linalg.svd": [
        lambda f, square, tall: (f(square), f(tall, full_matrices=False)),
        lambda f, cube: (f(cube, False), f(cube, compute_uv=False)),
        lambda f, m, n: (f(m), f(n.T)),
    ],
    "linalg.svdvals linalg.matrix_rank": lambda f, cube, m: (f(cube), f(np.outer(m[0], m[1])[:1])),
    "linalg.qr": [
        lambda f, tall, cube: (f(tall), f(cube), f(tall, "r")),
        lambda f, tall, cube: (f(tall, "complete"), f(cube.mT, "complete")),
    ],
    "linalg.pinv": lambda f, tall, cube, v, triple: (
        f(tall),
        f(cube),
        f(np.outer(v, triple), 1e-9),
    ),
    "linalg.lstsq": lambda f, tall, row, m, n: (f(tall, row, rcond=None), f(m, n)),
    "polyfit": [
        lambda f, rising, v, positive: (f(rising, v, 2), f(rising, v, 1, w=positive)),
        lambda f, rising, v: (f(rising, v, 2, full=True), f(rising, v, 1, cov=True)),
    ],
    "linalg.matrix_power": lambda f, definite: (f(definite, 3), f(definite, 0), f(definite, -2)),
    "scipy.linalg.cholesky": lambda f, definite: (f(definite), f(definite, lower=True)),
    "scipy.linalg.cho_factor": lambda f, definite: f(definite)[0],
    "scipy.linalg.cho_solve": lambda f, definite, row: (
        f(scipy.linalg.cho_factor(definite), row),
        f((definite, True), row),
    ),
    "scipy.linalg.solve_triangular": [
        lambda f, definite, row, tall: (f(definite, row), f(definite, tall, "T", True, True)),
        lambda f, large: f(large, large[:, :2] ** 2, lower=True),
    ],
    "scipy.linalg.expm": lambda f, square, stack: (f(square), f(stack / 20)),
    "scipy.linalg.block_diag": lambda f, m, triple, s: f(m, triple, s),
}
