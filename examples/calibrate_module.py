"""Calibrates pvlib's single-diode model of a solar module to measured I-V curves.

pvlib's code is differentiated as it is, and SciPy's `least_squares` gets the exact Jacobian. The
measurements are simulated from a known module, with noise. It needs `pip install pvlib`.
"""

import importlib.util

import numpy as np
import pandas as pd
from pvlib import pvsystem
from scipy.optimize import least_squares

import ad_compiler as ad

NAMES = ("a_ref", "I_L_ref", "I_o_ref", "R_sh_ref", "R_s")
# The optimizer works on logarithms, since these span twelve orders of magnitude.
TRUE = np.log([1.6, 8.9, 3e-10, 320.0, 0.35])
START = np.log([1.9, 8.0, 1e-8, 150.0, 0.2])
CONDITIONS = [(1000.0, 25.0), (800.0, 50.0), (500.0, 35.0), (200.0, 15.0)]  # W/m², °C
NOISE = 0.02  # amperes


def current(log_parameters, curves):
    module = dict(zip(NAMES, np.exp(log_parameters), strict=True))
    irradiance, temperature = curves["irradiance"].to_numpy(), curves["temperature"].to_numpy()
    diode = pvsystem.calcparams_desoto(irradiance, temperature, alpha_sc=0.004, **module)
    return pvsystem.i_from_v(curves["voltage"].to_numpy(), *diode)


def residuals(log_parameters, curves):
    return current(log_parameters, curves) - curves["current"].to_numpy()


def measure(seed=0):
    rows = [(*each, volts) for each in CONDITIONS for volts in np.linspace(0, 39, 60)]
    curves = pd.DataFrame(rows, columns=["irradiance", "temperature", "voltage"])
    noise = np.random.default_rng(seed).normal(0, NOISE, len(curves))
    curves["current"] = current(TRUE, curves) + noise
    return curves[curves["current"] > 0]


def calibrate(curves):
    fit = least_squares(residuals, START, ad.jacfwd(residuals), args=(curves,))
    variance = 2 * fit.cost / (len(curves) - len(NAMES))
    errors = np.sqrt(variance * np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    print(f"{fit.njev} Jacobians, and a residual of {np.sqrt(variance):.4f} A")
    for name, value, error, true in zip(NAMES, np.exp(fit.x), errors, np.exp(TRUE), strict=True):
        print(f"{name:9} {value:10.4g} ± {error:5.1%}   true {true:.4g}")
    return fit.x


def draw(curves, fitted, path="module.png"):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for (irradiance, temperature), curve in curves.groupby(["irradiance", "temperature"]):
        label = f"{irradiance:.0f} W/m², {temperature:.0f} °C"
        (line,) = axes.plot(curve["voltage"], current(fitted, curve), label=label)
        axes.plot(curve["voltage"], curve["current"], ".", color=line.get_color())
        axes.plot(curve["voltage"], current(START, curve), ":", color=line.get_color())
    axes.set(title="Measured (dots), first guess (dotted) and fit", ylim=(0, None))
    axes.set(xlabel="Voltage (V)", ylabel="Current (A)")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path)
    print(f"wrote {path}")


if __name__ == "__main__":
    measured = measure()
    result = calibrate(measured)
    if importlib.util.find_spec("matplotlib"):
        draw(measured, result)
