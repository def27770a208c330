"""Fluid dynamics: match a density profile with a finite-volume Euler solver."""

import numpy as np
from scipy.optimize import minimize

import ad_compiler as ad

POSITIONS = (0, 1, 2)  # the arguments of `objective` that it can be differentiated by


def primitive_variables(U, gamma):
    rho, momentum, energy = U
    u = momentum / rho
    return rho, u, (gamma - 1) * (energy - 0.5 * rho * u**2)


def minmod(a, b):
    return np.where(a * b > 0, np.where(abs(a) < abs(b), a, b), 0.0)


def flux(U, gamma):
    rho, u, p = primitive_variables(U, gamma)
    return np.stack((rho * u, rho * u**2 + p, u * (U[2] + p))), abs(u) + np.sqrt(gamma * p / rho)


def objective(left, right, gamma, target, t_end=0.1):
    x, dx = np.linspace(0, 1, target.size, retstep=True)
    blend = 0.5 * (1 + np.tanh((x - 0.48) / 0.2))
    rho, u, p = np.outer(left, 1 - blend) + np.outer(right, blend)
    U = np.array([rho, rho * u, p / (gamma - 1) + 0.5 * rho * u**2])
    t = 0
    while t < t_end - 1e-12:
        padded = np.pad(U, ((0, 0), (2, 2)), mode="edge")
        jumps = np.diff(padded, axis=1)
        slope = minmod(jumps[:, :-1], jumps[:, 1:])
        UL, UR = (padded[:, 1:-1] + slope / 2)[:, :-1], (padded[:, 1:-1] - slope / 2)[:, 1:]
        (FL, speed_left), (FR, speed_right) = flux(UL, gamma), flux(UR, gamma)
        speed = np.maximum(speed_left, speed_right)
        F = 0.5 * (FL + FR - speed * (UR - UL))
        dt = min(0.4 * dx / speed.max(), t_end - t)
        U -= dt / dx * (F[..., 1:] - F[..., :-1])
        t += dt
    return np.trapezoid((U[0] - target) ** 2, x)


def inputs():
    return np.array([1.0, 0.1, 1.0]), np.array([0.2, -0.05, 0.15]), 1.4, np.linspace(1, 0.2, 24)


def main():
    """Find the state on the left. The gradient passes through the adaptive time step too."""
    left, *rest = inputs()
    bounds = [(0.5, 2), (-0.5, 0.5), (0.3, 2)]
    fit = minimize(ad.value_and_grad(objective), left, tuple(rest), jac=True, bounds=bounds)
    print(f"misfit: {objective(left, *rest):.5f} -> {fit.fun:.5f}")
    print("density {:.3f}, velocity {:.3f}, pressure {:.3f}".format(*fit.x))


if __name__ == "__main__":
    main()
