"""Embedded Runge-Kutta pairs, with SciPy's coefficients and its choice of steps."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.polynomial import polynomial

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import adopt
from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.solvers.odes.paths import Path, rms, shortest_step, starting_step
from ad_compiler.solvers.steering import intrinsic

METHODS = ("RK23", "RK45", "DOP853")


class Tableau(NamedTuple):
    """Stage `last` is at the end of the step. Those after it serve only the interpolant."""

    weights: Any
    nodes: Any
    last: int
    errors: Any  # a row of weights for each estimate
    error_order: int
    dense: Any  # from the stages to the terms of a `Path`


@functools.cache
def _tableau(name: str) -> Tableau:
    method = getattr(scipy.integrate, name)
    last, nodes = method.n_stages, np.r_[method.C, 1, getattr(method, "C_EXTRA", ())]
    weights = np.zeros((len(nodes), len(nodes)))
    weights[:last, : method.A.shape[1]], weights[last, :last] = method.A, method.B
    if name != "DOP853":
        return Tableau(
            weights, nodes, last, method.E[None], method.error_estimator_order, method.P.T
        )
    weights[last + 1 :] = method.A_EXTRA
    # Its interpolant is in the basis x, x (1 - x), x**2 (1 - x), and so on.
    whole, first, final = weights[last], *np.eye(len(nodes))[[0, last]]
    rows = np.vstack([whole, first - whole, 2 * whole - first - final, method.D])
    basis = np.zeros((len(rows), len(rows)))
    product: Any = [1.0]
    for k in range(len(rows)):
        product = polynomial.polymul(product, [1, -1] if k % 2 else [0, 1])
        basis[: k + 1, k] = product[1:]
    errors = np.pad([method.E5, method.E3], [(0, 0), (0, len(method.C_EXTRA))])
    return Tableau(weights, nodes, last, errors, method.error_estimator_order, basis @ rows)


@intrinsic
def tableau_of(machine: Machine, name: str) -> Tableau:
    return adopt(machine, _tableau(name))


@parsed
def _combined(weights: Any, stages: Any, count: Any) -> Any:
    total = np.zeros(stages.shape[1], stages.dtype)
    for k in range(count):
        total = total + weights[k] * stages[k]
    return total


@parsed
def _error(tableau: Any, stages: Any, h: Any, scale: Any) -> Any:
    estimates = [_combined(row, stages, tableau.last + 1) / scale for row in tuple(tableau.errors)]
    if len(estimates) == 1:
        return np.abs(h) * rms(estimates[0])
    fifth, third = rms(estimates[0]) ** 2, rms(estimates[1]) ** 2
    return fifth if fifth + third == 0 else np.abs(h) * fifth / np.sqrt(fifth + third / 100)


@parsed
def integrate(f: Any, span: Any, y: Any, control: Any, tableau: Any) -> Any:
    t, end = span
    direction, slope = np.sign(end - t), f(t, y)
    length = starting_step(f, span, y, slope, tableau.error_order, control)
    times, states, terms = [t, t], [y, y], [np.zeros((len(tableau.dense), len(y)), y.dtype)]
    is_retry = False
    while t != end:
        shortest = shortest_step(t, direction)
        if not is_retry:
            length = min(max(length, shortest), np.float64(control.max_step))
        if not length >= shortest:
            break
        t_new = end if direction * (t + direction * length - end) > 0 else t + direction * length
        h, y_new = t_new - t, y
        stages = np.zeros((len(tableau.nodes), len(y)), y.dtype)
        stages[0] = slope
        for k in range(1, len(tableau.nodes)):
            point = y + _combined(tableau.weights[k], stages, k) * h
            stages[k] = f(t + tableau.nodes[k] * h, point)
            if k == tableau.last:
                y_new = point
        scale = control.atol + np.maximum(np.abs(y), np.abs(y_new)) * control.rtol
        error = _error(tableau, stages, h, scale)
        growth = np.float64(10) if error == 0 else 0.9 * error ** (-1 / (tableau.error_order + 1))
        if error < 1:
            length = np.abs(h) * min(growth, np.float64(1 if is_retry else 10))
            t, y, slope, is_retry = t_new, y_new, stages[tableau.last].copy(), False
            times.append(t)
            states.append(y)
            terms.append(tableau.dense @ stages * h)
        else:
            length, is_retry = np.abs(h) * max(np.float64(0.2), growth), True
    return Path(np.array(times), np.array(states), np.array(terms), t == end)


@parsed
def step(f: Any, t: Any, y: Any, h: Any, tableau: Any) -> Any:
    stages = np.zeros((tableau.last, len(y)))
    for k in range(tableau.last):
        stages[k] = f(t + tableau.nodes[k] * h, y + _combined(tableau.weights[k], stages, k) * h)
    return y + _combined(tableau.weights[tableau.last], stages, tableau.last) * h
