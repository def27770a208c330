"""Epidemiology: Poisson likelihood of an age-structured SEIR model with a lockdown."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln

POSITIONS = (0, 1)


@dataclass
class Disease:
    transmission: float
    incubation_days: float
    infectious_days: float
    susceptibility: np.ndarray

    @property
    def recovery_rate(self):
        return 1.0 / self.infectious_days


def rk4(f, t, y, h):
    k1 = f(t, y)
    k2 = f(t + h / 2, y + h / 2 * k1)
    k3 = f(t + h / 2, y + h / 2 * k2)
    k4 = f(t + h, y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def objective(disease, contacts, population, reported):
    def rates(t, state):
        S, E, infectious, _ = state
        mixing = contacts * (1 - 0.6 * expit(t - 8))
        force = disease.transmission * disease.susceptibility * (mixing @ (infectious / population))
        onset = E / disease.incubation_days
        recovery = disease.recovery_rate * infectious
        return np.array([-force * S, force * S - onset, onset - recovery, recovery])

    state = np.zeros((4, len(population)))
    state[2] = 10
    state[0] = population - state[2]
    susceptible = [state[0].sum()]
    for day in range(len(reported)):
        state = rk4(rates, day, state, 1.0)
        susceptible.append(state[0].sum())
    expected = np.clip(-np.diff(susceptible), 1e-9, None)
    return -np.sum(reported * np.log(expected) - expected - gammaln(reported + 1))


def inputs():
    rng = np.random.default_rng(4)
    disease = Disease(0.08, 3.0, 5.0, np.array([0.6, 1.0, 1.3]))
    return disease, rng.uniform(1, 4, (3, 3)), np.array([3e3, 5e3, 2e3]), rng.poisson(20, 14)
