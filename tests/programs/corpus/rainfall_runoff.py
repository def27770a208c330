"""Hydrology: Kling-Gupta efficiency of a snow, soil and routing model."""

import numpy as np

POSITIONS = (0, 1)


def unit_hydrograph(base, length=6):
    ordinates = np.diff(np.minimum(np.arange(length + 1) / base, 1.0) ** 2.5)
    return ordinates / ordinates.sum()


def simulate(params, rain, temperature):
    melt_factor, capacity, shape, recession, base = params
    stores = {"snow": 0.0, "soil": 0.4 * capacity, "ground": 5.0}
    runoff = np.zeros_like(rain)
    for day, (p, t) in enumerate(zip(rain, temperature, strict=True)):
        if t < 0:
            stores["snow"] += p
            water = 0
        else:
            melt = min(stores["snow"], melt_factor * t)
            stores["snow"] -= melt
            water = p + melt
        recharge = water * (stores["soil"] / capacity) ** shape
        evaporation = max(0.0, 0.2 * t) * min(1.0, stores["soil"] / (0.7 * capacity))
        stores["soil"] += water - recharge - evaporation
        stores["ground"] += recharge
        runoff[day] = recession * stores["ground"]
        stores["ground"] -= runoff[day]
    return np.convolve(runoff, unit_hydrograph(base))[: len(rain)]


def objective(params, rain, temperature, gauged):
    simulated = simulate(params, rain, temperature)
    valid = ~np.isnan(gauged)
    sim, obs = simulated[valid], gauged[valid]
    r = np.corrcoef(sim, obs)[0, 1]
    spread, bias = np.std(sim) / np.std(obs), np.mean(sim) / np.mean(obs)
    low_flow = np.percentile(sim, 20) - np.percentile(obs, 20)
    return np.sqrt((r - 1) ** 2 + (spread - 1) ** 2 + (bias - 1) ** 2) + 0.1 * abs(low_flow)


def inputs():
    rng = np.random.default_rng(12)
    gauged = rng.gamma(4, 0.4, 40)
    gauged[[5, 6, 22]] = np.nan
    params = np.array([2.5, 120.0, 1.8, 0.15, 3.4])
    return params, rng.gamma(1, 5, 40), np.linspace(-5, 12, 40) + rng.normal(0, 3, 40), gauged
