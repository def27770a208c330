"""Astronomy: fit the radial velocities of a star with several planets."""

from typing import NamedTuple

import numpy as np

POSITIONS = (0, 1)


class Planet(NamedTuple):
    period: float
    amplitude: float
    eccentricity: float
    periastron: float
    epoch: float


def solve_kepler(M, e, tol=1e-13, max_iter=50):
    E = M + e * np.sin(M)
    for _ in range(max_iter):
        step = (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
        E -= step
        if np.max(np.abs(step)) < tol:
            break
    else:
        raise RuntimeError("Kepler's equation did not converge")
    return E


def radial_velocity(t, planet):
    e, omega = planet.eccentricity, np.deg2rad(planet.periastron)
    assert 0 <= e < 1, "the orbit must be bound"
    M = np.mod(2 * np.pi * (t - planet.epoch) / planet.period, 2 * np.pi)
    E = solve_kepler(M, e)
    nu = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(E / 2), np.sqrt(1 - e) * np.cos(E / 2))
    return planet.amplitude * (np.cos(nu + omega) + e * np.cos(omega))


def objective(planets, jitter, t, observed, errors):
    residual = observed - sum(radial_velocity(t, planet) for planet in planets)
    variance = np.hypot(errors, jitter) ** 2
    residual -= np.average(residual, weights=1 / variance)
    return 0.5 * np.sum(residual**2 / variance + np.log(variance))


def inputs():
    rng = np.random.default_rng(6)
    planets = [Planet(12.3, 8.0, 0.3, 40.0, 1.0), Planet(47.0, 3.0, 0.6, 200.0, 9.0)]
    t = np.sort(rng.uniform(0, 100, 25))
    return planets, 1.2, t, rng.normal(0, 6, 25), rng.uniform(0.5, 1.5, 25)
