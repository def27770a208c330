"""Iterative solvers and time steppers."""

import math

import numpy as np


def square(random, base, scale):
    """A square of noise with scale times the points of one whose side is base."""
    n = round(base * math.sqrt(scale))
    return random.normal(size=(n, n))


def jacobi(source, sweeps):
    """The mean square of a Poisson solution after Jacobi sweeps."""
    u = np.zeros_like(source)
    for _ in range(sweeps):
        neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] = 0.25 * (neighbours + source[1:-1, 1:-1])
    return np.mean(u**2)


def jacobi_inputs(random, scale):
    return square(random, 80, scale), 40


def gauss_seidel(a, b, tolerance):
    """The squared norm of the solution of a dense system by Gauss-Seidel sweeps."""
    x = np.zeros_like(b)
    for _ in range(100):
        old = x.copy()
        for i in range(len(b)):
            x[i] = (b[i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
        if np.max(np.abs(x - old)) < tolerance:
            break
    return x @ x


def gauss_seidel_inputs(random, scale):
    noise = square(random, 170, scale)
    n = len(noise)
    return 3 * np.eye(n) + noise / math.sqrt(n), random.normal(size=n), 1e-10


def sor(source, conductivity, omega, sweeps):
    """The mean square of a steady temperature after successive over-relaxation."""
    k = conductivity
    u = np.zeros_like(source)
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                flow = k[i - 1, j] * u[i - 1, j] + k[i, j] * u[i + 1, j]
                flow += k[i, j - 1] * u[i, j - 1] + k[i, j] * u[i, j + 1]
                diagonal = k[i - 1, j] + k[i, j - 1] + 2 * k[i, j]
                u[i, j] += omega * ((flow + source[i, j]) / diagonal - u[i, j])
    return np.mean(u**2)


def sor_inputs(random, scale):
    source = square(random, 50, scale)
    return source, random.uniform(0.5, 1.5, source.shape), 1.5, 20


def conjugate_gradients(absorption, b, iterations):
    """The compliance of a screened Poisson problem, by matrix-free conjugate gradients."""

    def apply(u):
        out = (4.0 + absorption) * u
        out[1:] -= u[:-1]
        out[:-1] -= u[1:]
        out[:, 1:] -= u[:, :-1]
        out[:, :-1] -= u[:, 1:]
        return out

    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    residual = np.sum(r * r)
    for _ in range(iterations):
        q = apply(p)
        step = residual / np.sum(p * q)
        x += step * p
        r -= step * q
        previous, residual = residual, np.sum(r * r)
        p = r + residual / previous * p
    return np.mean(b * x)


def conjugate_gradients_inputs(random, scale):
    b = square(random, 50, scale)
    return random.uniform(0.1, 0.5, b.shape), b, 25


def v_cycle(u, f, h):
    """Improves u in place by one multigrid cycle for -u'' = f."""
    if len(u) <= 3:
        u[1] = 0.5 * h * h * f[1]
        return u
    for _ in range(2):
        u[1:-1] += (u[:-2] + u[2:] - 2 * u[1:-1] + h * h * f[1:-1]) / 3
    r = np.zeros_like(u)
    r[1:-1] = f[1:-1] + (u[:-2] + u[2:] - 2 * u[1:-1]) / (h * h)
    coarse = np.zeros(len(u) // 2 + 1)
    coarse[1:-1] = 0.25 * r[1:-2:2] + 0.5 * r[2:-1:2] + 0.25 * r[3::2]
    correction = v_cycle(np.zeros_like(coarse), coarse, 2 * h)
    u[::2] += correction
    u[1::2] += 0.5 * (correction[:-1] + correction[1:])
    for _ in range(2):
        u[1:-1] += (u[:-2] + u[2:] - 2 * u[1:-1] + h * h * f[1:-1]) / 3
    return u


def multigrid(f, cycles):
    """The mean square of a Poisson solution on a line, by V-cycles."""
    u = np.zeros_like(f)
    for _ in range(cycles):
        u = v_cycle(u, f, 1.0 / (len(f) - 1))
    return np.mean(u**2)


def multigrid_inputs(random, scale):
    # The grid must halve evenly, so the count of cycles makes up the rest of the work.
    levels = int(math.log2(scale))
    return random.normal(10, 1, 2 ** (11 + levels) + 1), round(4 * scale / 2**levels)


def newton_kepler(anomalies, eccentricities):
    """The mean orbital radius, solving Kepler's equation by Newton's method for each body."""
    total = 0.0
    for mean, e in zip(anomalies, eccentricities, strict=True):
        angle = mean
        for _ in range(50):
            step = (angle - e * math.sin(angle) - mean) / (1 - e * math.cos(angle))
            angle -= step
            if abs(step) < 1e-12:
                break
        total += 1 - e * math.cos(angle)
    return total / len(anomalies)


def newton_kepler_inputs(random, scale):
    return random.uniform(0, 2 * np.pi, 8000 * scale), random.uniform(0, 0.7, 8000 * scale)


def newton_system(a, b):
    """The squared norm of the root of a @ x + x ** 3 = b, by Newton's method."""
    x = np.zeros_like(b)
    for _ in range(30):
        residual = a @ x + x**3 - b
        if np.linalg.norm(residual) < 1e-11:
            break
        x = x - np.linalg.solve(a + np.diag(3 * x**2), residual)
    return x @ x


def newton_system_inputs(random, scale):
    n = round(70 * scale ** (1 / 3))
    return 3 * np.eye(n) + random.normal(size=(n, n)) / math.sqrt(n), random.uniform(-3, 3, n)


def acoustic_wave(speed, pulse, dt):
    """The energy recorded along a line of receivers as a wave crosses a medium."""
    previous, current = np.zeros_like(speed), np.zeros_like(speed)
    courant = (speed[1:-1, 1:-1] * dt) ** 2
    middle = len(speed) // 2
    recorded = 0.0
    for amplitude in pulse:
        u = current
        laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        previous[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - previous[1:-1, 1:-1] + courant * laplacian
        previous, current = current, previous
        current[middle, middle] += amplitude
        recorded += np.sum(current[middle - 8] ** 2)
    return recorded


def acoustic_wave_inputs(random, scale):
    n = round(50 * scale ** (1 / 3))
    t = (np.arange(n) - 12) / 4
    return random.uniform(0.9, 1.1, (n, n)), (1 - 2 * t**2) * np.exp(-(t**2)), 0.5


def shallow_water(depth, momentum, ratio, steps):
    """The mean energy of periodic shallow water after finite volume steps with Rusanov fluxes."""
    h, q = depth.copy(), momentum.copy()
    n = len(h)
    mass_flux, momentum_flux = np.empty(n), np.empty(n)
    for _ in range(steps):
        for i in range(n):
            j = (i + 1) % n
            left, right = q[i] / h[i], q[j] / h[j]
            speed = max(abs(left) + math.sqrt(9.81 * h[i]), abs(right) + math.sqrt(9.81 * h[j]))
            pressure = 0.5 * 9.81 * (h[i] ** 2 + h[j] ** 2)
            mass_flux[i] = 0.5 * (q[i] + q[j] - speed * (h[j] - h[i]))
            momentum_flux[i] = 0.5 * (q[i] * left + q[j] * right + pressure - speed * (q[j] - q[i]))
        for i in range(n):
            h[i] -= ratio * (mass_flux[i] - mass_flux[i - 1])
            q[i] -= ratio * (momentum_flux[i] - momentum_flux[i - 1])
    return 0.5 * np.mean(q**2 / h + 9.81 * h**2)


def shallow_water_inputs(random, scale):
    n = round(300 * math.sqrt(scale))
    depth = 1 + 0.3 * np.sin(2 * np.pi * np.arange(n) / n) + random.uniform(0, 0.05, n)
    return depth, random.normal(0, 0.05, n), 0.1, n // 4


def runge_kutta(start, rates, interaction, dt, steps):
    """The mean squared population of competing species, by classical Runge-Kutta steps."""

    def slope(y):
        return y * (rates - interaction @ y)

    y, total = start, 0.0
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + 0.5 * dt * k1)
        k3 = slope(y + 0.5 * dt * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        total += y @ y
    return total / steps


def runge_kutta_inputs(random, scale):
    interaction = np.eye(8) + random.uniform(0, 0.1, (8, 8))
    steps = 1200 * scale
    return random.uniform(0.1, 1, 8), random.uniform(0.8, 1.2, 8), interaction, 10 / steps, steps


def sinkhorn(x, y, epsilon, iterations):
    """The cost of the entropic transport plan between two clouds of points."""
    cost = np.sum((x[:, None] - y[None, :]) ** 2, axis=-1)
    kernel = np.exp(-cost / epsilon)
    v = np.ones(len(y))
    for _ in range(iterations):
        u = 1.0 / (len(x) * (kernel @ v))
        v = 1.0 / (len(y) * (kernel.T @ u))
    return np.sum(u[:, None] * kernel * v * cost)


def sinkhorn_inputs(random, scale):
    n = round(110 * math.sqrt(scale))
    return random.uniform(size=(n, 2)), random.uniform(size=(n, 2)), 0.05, 25


def lasso(a, b, penalty, sweeps):
    """The mean squared residual of a lasso fit by coordinate descent."""
    x = np.zeros(a.shape[1])
    residual = b.copy()
    norms = np.sum(a**2, axis=0)
    for _ in range(sweeps):
        for j in range(len(x)):
            rho = a[:, j] @ residual + norms[j] * x[j]
            new = np.sign(rho) * max(abs(rho) - penalty, 0.0) / norms[j]
            residual -= (new - x[j]) * a[:, j]
            x[j] = new
    return np.mean(residual**2)


def lasso_inputs(random, scale):
    n = round(80 * math.sqrt(scale))
    return random.normal(size=(3 * n, n)) / math.sqrt(3 * n), random.normal(size=3 * n), 0.5, 12


PROGRAMS = {
    "jacobi": (jacobi, jacobi_inputs, (0,)),
    "gauss_seidel": (gauss_seidel, gauss_seidel_inputs, (0, 1)),
    "sor": (sor, sor_inputs, (0, 1)),
    "conjugate_gradients": (conjugate_gradients, conjugate_gradients_inputs, (0, 1)),
    "multigrid": (multigrid, multigrid_inputs, (0,)),
    "newton_kepler": (newton_kepler, newton_kepler_inputs, (0, 1)),
    "newton_system": (newton_system, newton_system_inputs, (0, 1)),
    "acoustic_wave": (acoustic_wave, acoustic_wave_inputs, (0, 1)),
    "shallow_water": (shallow_water, shallow_water_inputs, (0, 1)),
    "runge_kutta": (runge_kutta, runge_kutta_inputs, (0, 1, 2)),
    "sinkhorn": (sinkhorn, sinkhorn_inputs, (0, 1)),
    "lasso": (lasso, lasso_inputs, (0, 1)),
}
