"""Dense linear algebra, written in loops."""

import math

import numpy as np


def side(base, scale, power):
    """The size at which work that grows as size ** power is scale times that at base."""
    return round(base * scale ** (1 / power))


def symmetric_definite(random, n):
    """A symmetric matrix with eigenvalues between about 1 and 3."""
    noise = random.normal(size=(n, n)) / math.sqrt(8 * n)
    return 2 * np.eye(n) + noise + noise.T


def lu_solve(matrix, rhs):
    """The squared norm of a solution by LU with partial pivoting."""
    a = matrix.copy()
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    x = rhs[order]
    for i in range(1, n):
        x[i] -= a[i, :i] @ x[:i]
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x @ x


def lu_solve_inputs(random, scale):
    n = side(110, scale, 3)
    return symmetric_definite(random, n)[random.permutation(n)], random.normal(size=n)


def cholesky(a):
    """The log-determinant from a Cholesky factor built element by element."""
    n = a.shape[0]
    low = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= low[i, k] * low[j, k]
            if i == j:
                low[i, j] = math.sqrt(s)
            else:
                low[i, j] = s / low[j, j]
    return 2.0 * np.sum(np.log(np.diag(low)))


def cholesky_inputs(random, scale):
    return (symmetric_definite(random, side(130, scale, 3)),)


def gram_schmidt(a, b):
    """The squared norm of a projection, by modified Gram-Schmidt."""
    q = a.copy()
    n = q.shape[1]
    for k in range(n):
        q[:, k] /= np.linalg.norm(q[:, k])
        for j in range(k + 1, n):
            q[:, j] -= np.dot(q[:, k], q[:, j]) * q[:, k]
    return np.sum((q.T @ b) ** 2)


def gram_schmidt_inputs(random, scale):
    n = side(60, scale, 3)
    return random.normal(size=(2 * n, n)), random.normal(size=2 * n)


def householder(a, b):
    """The squared residual of least squares by Householder reflections."""
    r, y = a.copy(), b.copy()
    n = r.shape[1]
    for k in range(n):
        v = r[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2.0 * np.outer(v, v @ r[k:, k:])
        y[k:] -= 2.0 * (v @ y[k:]) * v
    return np.sum(y[n:] ** 2)


def householder_inputs(random, scale):
    n = side(64, scale, 3)
    return random.normal(size=(2 * n, n)), random.normal(size=2 * n)


def matrix_product(a, b):
    """The mean square of a product taken in three loops."""
    rows, inner = a.shape
    columns = b.shape[1]
    c = np.zeros((rows, columns))
    for i in range(rows):
        for j in range(columns):
            for k in range(inner):
                c[i, j] += a[i, k] * b[k, j]
    return np.mean(c**2)


def matrix_product_inputs(random, scale):
    n = side(70, scale, 3)
    return random.normal(size=(n, n + 5)), random.normal(size=(n + 5, n - 5))


def triangular_product(low, matrix):
    """The mean square of a lower triangle times a matrix, overwritten row by row."""
    b = matrix.copy()
    for i in range(len(b) - 1, -1, -1):
        b[i] *= low[i, i]
        for k in range(i):
            b[i] += low[i, k] * b[k]
    return np.mean(b * b)


def triangular_product_inputs(random, scale):
    n = side(100, scale, 3)
    return np.tril(random.normal(size=(n, n))), random.normal(size=(n, n))


def covariance(data):
    """The squared distance from the sample covariance to the identity."""
    samples, n = data.shape
    a = data - data.mean(axis=0)
    cov = np.zeros((n, n))
    for i in range(n):
        cov[i, i:] = a[:, i] @ a[:, i:] / (samples - 1)
        cov[i:, i] = cov[i, i:]
    return np.sum((cov - np.eye(n)) ** 2)


def covariance_inputs(random, scale):
    return (random.normal(size=(side(150, scale, 3), side(80, scale, 3))),)


def thomas(lower, diagonal, upper, rhs):
    """The mean square of the solution of a tridiagonal system."""
    n = len(rhs)
    c, d = np.empty(n), np.empty(n)
    c[0] = upper[0] / diagonal[0]
    d[0] = rhs[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        d[i] = (rhs[i] - lower[i] * d[i - 1]) / pivot
    x = np.empty(n)
    x[-1] = d[-1]
    for i in range(n - 2, -1, -1):
        x[i] = d[i] - c[i] * x[i + 1]
    return np.mean(x**2)


def thomas_inputs(random, scale):
    n = 50_000 * scale
    lower, upper = random.uniform(-1, 1, n), random.uniform(-1, 1, n)
    return lower, random.uniform(3, 4, n), upper, random.normal(size=n)


def levinson(r):
    """The prediction error and size of an autoregression fitted by Levinson-Durbin."""
    order = len(r) - 1
    a = np.zeros(order)
    error = r[0]
    for k in range(order):
        reflection = (r[k + 1] - np.dot(a[:k], r[k:0:-1])) / error
        a[:k] = a[:k] - reflection * a[:k][::-1]
        a[k] = reflection
        error *= 1.0 - reflection**2
    return error + np.dot(a, a)


def levinson_inputs(random, scale):
    n = side(600, scale, 2)
    r = random.uniform(-0.4, 0.4, n) / (1 + np.arange(n)) ** 1.5
    r[0] = 2.0
    return (r,)


def gauss_jordan(a):
    """The squared norm of an inverse by Gauss-Jordan elimination."""
    n = len(a)
    work = np.hstack((a, np.eye(n)))
    for k in range(n):
        work[k] = work[k] / work[k, k]
        for i in range(n):
            if i != k:
                work[i] = work[i] - work[i, k] * work[k]
    return np.sum(work[:, n:] ** 2)


def gauss_jordan_inputs(random, scale):
    return (symmetric_definite(random, side(60, scale, 3)),)


def givens(a):
    """The log-volume spanned by the columns, from QR by Givens rotations."""
    r = a.copy()
    m, n = r.shape
    for j in range(n):
        for i in range(j + 1, m):
            length = math.hypot(r[j, j], r[i, j])
            c, s = r[j, j] / length, r[i, j] / length
            for k in range(j, n):
                top, bottom = r[j, k], r[i, k]
                r[j, k] = c * top + s * bottom
                r[i, k] = c * bottom - s * top
    return sum(math.log(r[j, j]) for j in range(n))


def givens_inputs(random, scale):
    n = side(55, scale, 3)
    return (random.normal(size=(2 * n, n)),)


def arnoldi(a, start, steps):
    """The squared norm of the Hessenberg matrix of an Arnoldi iteration."""
    basis = np.zeros((steps + 1, len(start)))
    h = np.zeros((steps + 1, steps))
    basis[0] = start / np.linalg.norm(start)
    for k in range(steps):
        w = a @ basis[k]
        for j in range(k + 1):
            h[j, k] = basis[j] @ w
            w = w - h[j, k] * basis[j]
        h[k + 1, k] = np.linalg.norm(w)
        basis[k + 1] = w / h[k + 1, k]
    return np.sum(h**2)


def arnoldi_inputs(random, scale):
    n = side(140, scale, 3)
    return random.normal(size=(n, n)) / math.sqrt(n), random.normal(size=n), n // 5


PROGRAMS = {
    "lu_solve": (lu_solve, lu_solve_inputs, (0, 1)),
    "cholesky": (cholesky, cholesky_inputs, (0,)),
    "gram_schmidt": (gram_schmidt, gram_schmidt_inputs, (0, 1)),
    "householder": (householder, householder_inputs, (0, 1)),
    "matrix_product": (matrix_product, matrix_product_inputs, (0, 1)),
    "triangular_product": (triangular_product, triangular_product_inputs, (0, 1)),
    "covariance": (covariance, covariance_inputs, (0,)),
    "thomas": (thomas, thomas_inputs, (0, 1, 2, 3)),
    "levinson": (levinson, levinson_inputs, (0,)),
    "gauss_jordan": (gauss_jordan, gauss_jordan_inputs, (0,)),
    "givens": (givens, givens_inputs, (0,)),
    "arnoldi": (arnoldi, arnoldi_inputs, (0, 1)),
}
