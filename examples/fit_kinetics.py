"""Chemistry: the rates of Robertson's stiff reactions, fitted to noisy measurements.

The rates span nine orders of magnitude, and the measurements eight decades of time.
With matplotlib, from the extra `plots`, the fit is drawn to `kinetics.png`.
"""

import importlib.util

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import ad_compiler as ad

RATES = np.array([0.04, 3e7, 1e4])
GUESS = np.array([0.2, 4e6, 5e4])
TIMES = np.logspace(-4, 4, 40)
START = np.array([1.0, 0.0, 0.0])
UNITS = np.array([1.0, 4e-5, 1.0])  # B is never more than a trace
RTOL, ATOL = 1e-6, 1e-10


def reactions(t, y, rates):
    a, b, c = y
    decay, pairing, catalysis = rates[0] * a, rates[1] * b**2, rates[2] * b * c
    return [catalysis - decay, decay - catalysis - pairing, pairing]


def concentrations(rates, times=TIMES):
    found = solve_ivp(
        reactions, (0, times[-1]), START, "Radau", times, args=(rates,), rtol=RTOL, atol=ATOL
    )
    return found.y.T / UNITS


def misfit(log_rates, measured):
    return np.sum((concentrations(np.exp(log_rates)) - measured) ** 2)


def measurements():
    return concentrations(RATES) + 0.01 * np.random.default_rng(0).standard_normal((len(TIMES), 3))


def fit(measured):
    found = minimize(ad.value_and_grad(misfit), np.log(GUESS), (measured,), "L-BFGS-B", jac=True)
    return np.exp(found.x)


def draw(measured, rates, path="kinetics.png"):
    from matplotlib.figure import Figure

    figure, times = Figure(figsize=(7, 4), layout="constrained"), np.logspace(-4, 4, 300)
    axes, guessed, fitted = figure.subplots(), *(concentrations(x, times) for x in (GUESS, rates))
    for k, name in enumerate(("A", f"B / {UNITS[1]:g}", "C")):
        axes.semilogx(TIMES, measured[:, k], f"C{k}.")
        axes.semilogx(times, guessed[:, k], f"C{k}:")
        axes.semilogx(times, fitted[:, k], f"C{k}", label=name)
    axes.set(title="Measurements, first guess (dotted) and fit", xlabel="Time")
    axes.legend()
    figure.savefig(path)
    print(f"wrote {path}")


if __name__ == "__main__":
    data = measurements()
    found = fit(data)
    for label, rates in (("true", RATES), ("guessed", GUESS), ("fitted", found)):
        print(f"{label:8}", *(f"{rate:9.3g}" for rate in rates))
    if importlib.util.find_spec("matplotlib"):
        draw(data, found)
