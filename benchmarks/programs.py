"""Eight scalar float64 objectives in plain NumPy, written with no compiler in mind.

Each `<name>_inputs(scale)` returns seeded arguments; the work grows linearly with
`scale`. No objective modifies its arguments.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Args = tuple[Any, ...]

GRAVITY = 9.81


def logsumexp(x: Array) -> float:
    """Stable log of a sum of exponentials."""
    top = np.max(x)
    return top + np.log(np.sum(np.exp(x - top)))


def logsumexp_inputs(scale: int = 1) -> Args:
    """One million elements."""
    return (np.random.default_rng(1).normal(size=1_000_000 * scale),)


def gmm(alphas: Array, means: Array, icf: Array, x: Array, gamma: float, dof: float) -> float:
    """Gaussian mixture log-likelihood with a Wishart prior.

    A row of `icf` holds the log-diagonal, then the strict lower triangle, of one
    component's inverse covariance factor.
    """
    n, d = x.shape
    k = len(alphas)
    rows, cols = np.tril_indices(d, -1)
    logp = np.empty((n, k))
    prior = 0.0
    for c in range(k):
        q = np.diag(np.exp(icf[c, :d]))
        q[rows, cols] = icf[c, d:]
        logdet = icf[c, :d].sum()
        z = (x - means[c]) @ q.T
        logp[:, c] = alphas[c] + logdet - 0.5 * np.sum(z**2, axis=1)
        prior += dof * logdet - 0.5 * gamma**2 * np.sum(q**2)
    top = logp.max(axis=1, keepdims=True)
    loglik = np.sum(top[:, 0] + np.log(np.exp(logp - top).sum(axis=1)))
    return loglik - n * (logsumexp(alphas) + 0.5 * d * np.log(2 * np.pi)) + prior


def gmm_inputs(scale: int = 1) -> Args:
    """2,000 points, 16 dimensions, 10 components."""
    rng = np.random.default_rng(2)
    n, d, k = 2000 * scale, 16, 10
    icf = 0.1 * rng.normal(size=(k, d * (d + 1) // 2))
    means, x = rng.uniform(size=(k, d)), rng.normal(size=(n, d))
    return rng.normal(size=k), means, icf, x, 1.0, 2.0


def rodrigues(rot: Array, point: Array) -> Array:
    """Rotate `point` by the axis-angle vector `rot`."""
    theta2 = np.dot(rot, rot)
    if theta2 < 1e-20:
        return point + np.cross(rot, point)
    theta = np.sqrt(theta2)
    axis = rot / theta
    cos, sin = np.cos(theta), np.sin(theta)
    along = axis * np.dot(axis, point)
    return point * cos + np.cross(axis, point) * sin + along * (1 - cos)


def bundle(cams: Array, points: Array, weights: Array, obs: Indices, pixels: Array) -> float:
    """Weighted squared reprojection error of a bundle adjustment.

    A camera is: rotation (3), centre (3), focal length, principal point (2) and
    radial distortion (2).
    """
    total = 0.0
    for i, (c, p) in enumerate(obs):
        cam = cams[c]
        local = rodrigues(cam[:3], points[p] - cam[3:6])
        uv = local[:2] / local[2]
        r2 = np.sum(uv**2)
        pixel = cam[6] * (1 + cam[9] * r2 + cam[10] * r2**2) * uv + cam[7:9]
        err = weights[i] * (pixel - pixels[i])
        total += err @ err + (1 - weights[i] ** 2) ** 2
    return total


def bundle_inputs(scale: int = 1) -> Args:
    """20,000 observations of 4,000 points by 50 cameras, the first one unrotated."""
    rng = np.random.default_rng(3)
    n_cams, n_points, n = 50 * scale, 4000 * scale, 20_000 * scale
    cams = 0.1 * rng.normal(size=(n_cams, 11))
    cams[:, 6] += 2.0
    cams[0, :3] = 0.0
    points = rng.normal(size=(n_points, 3)) + np.array([0.0, 0.0, 10.0])
    obs = rng.integers((n_cams, n_points), size=(n, 2))
    return cams, points, rng.uniform(0.5, 1.5, n), obs, 0.3 * rng.normal(size=(n, 2))


def pendulum_rhs(y: Array, params: Array) -> Array:
    """Time derivative of a damped double pendulum."""
    a1, a2, w1, w2 = y
    m1, m2, l1, l2, damping = params
    s, c = np.sin(a1 - a2), np.cos(a1 - a2)
    f1 = -m2 * l2 * w2**2 * s - (m1 + m2) * GRAVITY * np.sin(a1)
    f2 = l1 * w1**2 * s - GRAVITY * np.sin(a2)
    det = m1 + m2 * s**2
    dw1 = (f1 - m2 * c * f2) / (l1 * det) - damping * w1
    dw2 = ((m1 + m2) * f2 - c * f1) / (l2 * det) - damping * w2
    return np.array([w1, w2, dw1, dw2])


def pendulum(params: Array, y0: Array, observed: Array, dt: float) -> float:
    """Mean squared misfit of an RK4 trajectory to observed angles."""
    y = y0
    misfit = 0.0
    for target in observed:
        k1 = pendulum_rhs(y, params)
        k2 = pendulum_rhs(y + 0.5 * dt * k1, params)
        k3 = pendulum_rhs(y + 0.5 * dt * k2, params)
        k4 = pendulum_rhs(y + dt * k3, params)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        misfit += np.sum((y[:2] - target) ** 2)
    return misfit / len(observed)


def pendulum_inputs(scale: int = 1) -> Args:
    """2,000 steps over ten seconds, in the non-chaotic regime."""
    steps = 2000 * scale
    observed = 0.1 * np.random.default_rng(4).normal(size=(steps, 2))
    params = np.array([1.0, 0.7, 1.0, 0.8, 0.1])
    return params, np.array([0.5, -0.3, 0.0, 0.2]), observed, 10.0 / steps


def adaptive(rates: Array, coupling: Array, y0: Array, t_end: float, tol: float) -> float:
    """Time-averaged squared population of a Lotka-Volterra food web.

    Integrated by Bogacki-Shampine 3(2), so the data decide the number of steps.
    """

    def rhs(y: Array) -> Array:
        return y * (rates + coupling @ y)

    y = y0.copy()
    t, h, total = 0.0, 0.01, 0.0
    while t < t_end:
        h = min(h, t_end - t)
        k1 = rhs(y)
        k2 = rhs(y + 0.5 * h * k1)
        k3 = rhs(y + 0.75 * h * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        err = h * np.linalg.norm(-5 * k1 + 6 * k2 + 8 * k3 - 9 * rhs(new)) / 72
        if err <= tol:
            total += 0.5 * h * (y @ y + new @ new)
            t += h
            y = new
        h *= min(5.0, max(0.2, 0.9 * (tol / (err + 1e-30)) ** (1 / 3)))
    return total / t_end


def adaptive_inputs(scale: int = 1) -> Args:
    """Six species and about 900 steps; a tighter tolerance adds the work."""
    rng = np.random.default_rng(5)
    a = rng.normal(size=(6, 6))
    coupling = 0.5 * (a - a.T) - 0.01 * np.eye(6)
    y0 = rng.uniform(0.5, 1.5, 6)
    return -coupling.sum(axis=1), coupling, y0, 25.0, 1e-6 / scale**3


def heat(u0: Array, kappa: Array, beta: float, target: Array, steps: int) -> float:
    """Misfit after explicit diffusion whose conductivity depends on temperature."""
    u = u0.copy()
    for _ in range(steps):
        mid = u[1:-1, 1:-1]
        lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * mid
        u[1:-1, 1:-1] += kappa * (1 + beta * mid**2) * lap
    return np.mean((u - target) ** 2)


def heat_inputs(scale: int = 1) -> Args:
    """A 128 x 128 grid and 50 steps; the grid grows with `scale`."""
    rng = np.random.default_rng(6)
    n = round(128 * math.sqrt(scale))
    kappa = rng.uniform(0.05, 0.15, (n - 2, n - 2))
    return rng.uniform(size=(n, n)), kappa, 0.5, rng.uniform(size=(n, n)), 50


def seidel(u0: Array, source: Array, omega: float, sweeps: int) -> float:
    """Squared norm after over-relaxed Gauss-Seidel sweeps of a reaction problem."""
    u = u0.copy()
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                new = (around + source[i, j]) / (4 + 0.1 * u[i, j] ** 2)
                u[i, j] += omega * (new - u[i, j])
    return np.sum(u**2)


def seidel_inputs(scale: int = 1) -> Args:
    """A 64 x 64 grid and 20 sweeps; the grid grows with `scale`."""
    rng = np.random.default_rng(7)
    n = round(62 * math.sqrt(scale)) + 2
    return rng.uniform(size=(n, n)), 0.1 * rng.normal(size=(n, n)), 1.3, 20


def lennard_jones(pos: Array, epsilon: float, sigma: float, box: float, cutoff: float) -> float:
    """Truncated and shifted Lennard-Jones energy in a periodic box."""
    n = len(pos)
    shift = (sigma / cutoff) ** 12 - (sigma / cutoff) ** 6
    energy = 0.0
    for i in range(n):
        for j in range(i + 1, n):
            d = pos[i] - pos[j]
            d -= box * np.round(d / box)
            r2 = np.dot(d, d)
            if r2 > cutoff**2:
                continue
            s6 = (sigma**2 / r2) ** 3
            energy += 4 * epsilon * (s6**2 - s6 - shift)
    return energy


def lennard_jones_inputs(scale: int = 1) -> Args:
    """512 atoms on a jittered lattice; the number of pairs grows with `scale`."""
    rng = np.random.default_rng(8)
    n = round(512 * math.sqrt(scale))
    side = math.ceil(n ** (1 / 3) - 1e-9)
    sites = np.indices((side, side, side)).reshape(3, -1).T[:n]
    pos = np.ascontiguousarray(1.15 * sites + 0.05 * rng.normal(size=(n, 3)))
    return pos, 1.0, 1.0, 1.15 * side, 2.5


# name -> (objective, inputs builder, positions to differentiate)
PROGRAMS: dict[str, tuple[Callable[..., float], Callable[..., Args], tuple[int, ...]]] = {
    "logsumexp": (logsumexp, logsumexp_inputs, (0,)),
    "gmm": (gmm, gmm_inputs, (0, 1, 2)),
    "bundle": (bundle, bundle_inputs, (0, 1, 2)),
    "pendulum": (pendulum, pendulum_inputs, (0, 1)),
    "adaptive": (adaptive, adaptive_inputs, (0, 1, 2)),
    "heat": (heat, heat_inputs, (0, 1, 2)),
    "seidel": (seidel, seidel_inputs, (0, 1, 2)),
    "lennard_jones": (lennard_jones, lennard_jones_inputs, (0, 1, 2)),
}
