"""Economics: match wealth moments of a savings model solved by endogenous grid points."""

import numpy as np

POSITIONS = (0, 1, 2)


def solve_policy(beta, gamma, R, grid, income, P):
    consumption = 0.1 * grid[None, :] + income[:, None]
    for _ in range(25):
        marginal = beta * R * P @ consumption**-gamma
        chosen = marginal ** (-1 / gamma)
        assets = (chosen + grid - income[:, None]) / R
        savings = np.vstack([np.interp(grid, assets[s], grid) for s in range(len(income))])
        consumption = R * grid + income.reshape(-1, 1) - savings
    return savings


def stationary_distribution(savings, grid, P):
    lower = np.clip(np.searchsorted(grid, savings, side="right") - 1, 0, grid.size - 2)
    weight = (grid[lower + 1] - savings) / (grid[lower + 1] - grid[lower])
    mass = np.full_like(savings, 1 / savings.size)
    for _ in range(30):
        moved = np.zeros_like(mass)
        for s, a in np.ndindex(mass.shape):
            moved[s, lower[s, a]] += weight[s, a] * mass[s, a]
            moved[s, lower[s, a] + 1] += (1 - weight[s, a]) * mass[s, a]
        mass = P.T @ moved
    return mass.sum(0)


def objective(preferences, rate, income, P):
    beta, gamma = preferences
    grid = np.geomspace(1, 11, 12) - 1
    mass = stationary_distribution(solve_policy(beta, gamma, 1 + rate, grid, income, P), grid, P)
    wealth = np.dot(mass, grid)
    lorenz = np.r_[0, np.cumsum(mass * grid)] / wealth
    gini = 1 - np.sum(mass * (lorenz[1:] + lorenz[:-1]))
    return (wealth - 1.5) ** 2 + 10 * (gini - 0.6) ** 2


def inputs():
    return np.array([0.94, 2.0]), 0.03, np.array([0.4, 1.3]), np.array([[0.7, 0.3], [0.15, 0.85]])
