"""Functions whose Jacobians are sparse, each for another reason."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import ad_compiler as ad

N = 12
X = np.random.default_rng(0).uniform(0.5, 1.5, N)
BANDED = np.eye(N) - 2 * np.eye(N, k=2)
SECOND = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(N, N), format="csr")
LEFT, RIGHT = np.array([0, 3, 3, 7]), np.array([1, 2, 9, 0])


def stencil(x):
    u = np.pad(x.reshape(3, 4), 1)
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] ** 2 + u[1:-1, :-2] - np.exp(u[1:-1, 1:-1])


def scalar_loop(x):
    out = np.zeros(N)
    for i in range(1, N - 1):
        out[i] = x[i - 1] * x[i] if x[i] > 1 else np.sin(x[i + 1])
        out[i - 1] += x[i]
    return out


def scatter(x):
    out = np.zeros(N)
    np.add.at(out, LEFT, x[LEFT] * x[RIGHT])
    return np.concatenate([out, np.bincount(RIGHT, x[LEFT])[RIGHT]])


def listed(x):
    terms = [(a * b, a) for a, b in zip(x[:-3], x[3:], strict=True) if a > 0.7]
    return np.array([a + b for a, b in terms])


def steps(x):
    for _ in range(2):
        x = x + 0.1 * np.roll(x, 1) ** 2
    return x


def recursive(x, k=0):
    return x[k] if x[k] > 1.3 else x[k] * recursive(x, k + 2)


def overwrites(x):
    y = x.copy()
    y[1:] = y[:-1] * y[1:]
    y[3] = 0
    return y


def complex_parts(x):
    z = x[:4] * np.exp(1j * x[4:8])
    z.imag = z.imag + x[8:]
    z.imag *= 2
    return np.append(np.abs(z), np.fft.fft(x[:3] * x[3])[1].real)


@ad.custom_vjp
def rounded(x):
    return np.round(x)


rounded.defvjp(lambda x: (rounded(x), None), lambda _, d: (d[::-1],))

FUNCTIONS = {
    **{f.__name__: f for f in (stencil, scalar_loop, scatter, listed, steps, overwrites)},
    "recursive": recursive,
    "complex parts": complex_parts,
    "rule": lambda x: rounded(x) * x,
    "reductions": lambda x: x.reshape(3, 4).sum(1) * np.prod(x.reshape(4, 3), axis=0),
    "scan": lambda x: np.cumsum(x.reshape(3, 4) ** 2, axis=1),
    "constant matrix": lambda x: BANDED @ x**2 + x @ BANDED,
    "matrices": lambda x: x[:6].reshape(2, 3) @ x[6:].reshape(3, 2) @ BANDED[:2, :3],
    "constant mask": lambda x: np.triu(np.outer(x[:3], x[3:6])),
    "convolution": lambda x: np.convolve(x**2, [1.0, 2.0, 3.0], "valid"),
    "stack of solves": lambda x: np.linalg.inv(x.reshape(3, 2, 2) + np.eye(2)),
    "sparse matrix": lambda x: SECOND @ np.exp(x),
    "sparse solve": lambda x: spla.spsolve(SECOND + sp.diags(x), x),
    "sorted": lambda x: np.diff(np.sort(x)),
    "constant": lambda x: np.ones(3),
}


def assert_exact(found, dense, size=N):
    """The values are the dense ones, and at a generic point no entry is zero."""
    dense = np.reshape(dense, (-1, size))
    assert type(found) is sp.csr_array and found.has_canonical_format
    np.testing.assert_allclose(found.toarray(), dense, rtol=1e-12, atol=1e-14, strict=True)
    assert found.nnz == np.count_nonzero(dense)
