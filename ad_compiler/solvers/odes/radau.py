"""The three-stage Radau IIA method, for stiff equations.

It is that of Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8, with the
thresholds that make it take SciPy's steps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.runtime.api.vmap_jacobians import jacfwd
from ad_compiler.solvers.equations import refined
from ad_compiler.solvers.odes.paths import (
    Path,
    polynomial,
    rms,
    shortest_step,
    starting_step,
    state_at,
)
from ad_compiler.solvers.steering import frozen, held

_EPS = float(np.finfo(float).eps)
_MOST_ITERATIONS = 6

NODES = np.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1.0])
_POWERS = NODES[:, None] ** np.arange(1, 4)
# From the stages' increments to the terms of their polynomial, and from their slopes to them.
DENSE = np.linalg.inv(_POWERS)
WEIGHTS = _POWERS @ np.linalg.inv(_POWERS / NODES[:, None] * np.arange(1, 4))
# In the basis of their eigenvectors, Newton's equations part into one of size n and one of 2 n.
_values, _vectors = np.linalg.eig(np.linalg.inv(WEIGHTS))
_real, _pair = (_vectors / _vectors[-1]).T[np.argsort(_values.imag)[1:]]
BASIS = np.stack([_real.real, _pair.real, _pair.imag], 1)
COORDINATES = np.linalg.inv(BASIS)
RATES = COORDINATES @ np.linalg.inv(WEIGHTS) @ BASIS
RATES[0, 1:] = RATES[1:, 0] = 0


@parsed
def _differences(f: Any, t: Any, y: Any, slope: Any, atol: Any, shares: Any) -> Any:
    """The Jacobian. Each column's increment is a share of its state, and is adapted in place."""
    jacobian, sizes = np.zeros((len(y), len(y))), np.maximum(atol, np.abs(y))
    for k in range(len(y)):
        for attempt in range(2):
            moved = y.copy()
            moved[k] += shares[k] * (sizes[k] if slope[k] >= 0 else -sizes[k])
            other = f(t, moved)
            jacobian[:, k] = (other - slope) / (moved[k] - y[k])
            row = np.argmax(np.abs(other - slope))
            change, size = abs(other[row] - slope[row]), max(abs(other[row]), abs(slope[row]))
            if attempt or not change < _EPS**0.875 * size:  # else rounding has swallowed it
                factor = (
                    10 if change < _EPS**0.75 * size else 0.1 if change > _EPS**0.25 * size else 1
                )
                shares[k] = min(max(shares[k] * factor, 1e3 * _EPS), 1.0)
                break
            shares[k] *= 10
    return jacobian


@parsed
def _inverses(jacobian: Any, h: Any) -> Any:
    n = len(jacobian)
    pair = np.kron(RATES[1:, 1:] / h, np.eye(n))
    pair[:n, :n] -= jacobian
    pair[n:, n:] -= jacobian
    return np.linalg.inv(RATES[0, 0] / h * np.eye(n) - jacobian), np.linalg.inv(pair)


@parsed
def _slopes(f: Any, t: Any, h: Any, points: Any) -> Any:
    slopes = np.zeros(points.shape)
    for k in range(3):
        slopes[k] = f(t + h * NODES[k], points[k])
    return slopes


@parsed
def _collocated(
    f: Any, t: Any, y: Any, h: Any, increments: Any, inverses: Any, control: Any
) -> Any:
    """By simplified Newton steps. Also how many those were, or 0 if they failed, and their rate."""
    scale, rtol = control.atol + np.abs(y) * control.rtol, np.min(control.rtol)
    tolerance = np.maximum(10 * _EPS / rtol, np.minimum(0.03, np.sqrt(rtol)))
    unknowns, rate, previous = COORDINATES @ increments, np.float64(0), np.float64(np.inf)
    for k in range(_MOST_ITERATIONS):
        defect = COORDINATES @ _slopes(f, t, h, y + increments) - RATES @ unknowns / h
        change = np.concatenate([inverses[0] @ defect[0], inverses[1] @ defect[1:].ravel()])
        size = rms(change.reshape(unknowns.shape) / scale)
        rate, previous = size / previous, size
        if not (rate < 1 and rate ** (_MOST_ITERATIONS - k) / (1 - rate) * size <= tolerance):
            break
        unknowns = unknowns + change.reshape(unknowns.shape)
        increments = BASIS @ unknowns
        if size == 0 or (k > 0 and rate / (1 - rate) * size < tolerance):
            return increments, k + 1, rate
    return increments, 0, rate


@parsed
def integrate(f: Any, span: Any, y: Any, control: Any, jac: Any = None) -> Any:
    """`jac` is a function, a constant matrix or None."""
    t, end = span
    direction, slope, n = np.sign(end - t), f(t, y), len(y)
    proposed = length = starting_step(f, span, y, slope, 3, control)
    times, states, terms = [t, t], [y, y], [np.zeros((3, n))]
    is_constant, shares = not (jac is None or callable(jac)), np.full(n, _EPS**0.5)
    jacobian, inverses = np.zeros((n, n)), (np.zeros((n, n)), np.zeros((2 * n, 2 * n)))
    last_h, last_length, last_error = np.float64(1), np.float64(0), np.float64(0)
    needs_jacobian, is_fresh, is_factorised = True, True, False
    is_first_try, has_history, was_too_long = True, False, False
    while t != end:
        shortest = shortest_step(t, direction)
        if is_first_try:
            length = min(max(proposed, shortest), np.float64(control.max_step))
            has_history, is_first_try = has_history and length == proposed, False
        if not length >= shortest:
            break
        if needs_jacobian:
            if jac is None:
                jacobian = _differences(f, t, y, slope, control.atol, shares)
            else:
                jacobian = np.asarray(jac if is_constant else jac(t, y), np.float64).reshape(n, n)
            needs_jacobian, is_fresh, is_factorised = False, True, False
        t_new = end if direction * (t + direction * length - end) > 0 else t + direction * length
        h = t_new - t
        if not is_factorised:
            inverses, is_factorised = _inverses(jacobian, h), True
        guess, curve = np.zeros((3, n)), terms[-1]
        for k in range(3):
            guess[k] = polynomial(curve, 1 + NODES[k] * h / last_h) + states[-2] - y
        increments, count, rate = _collocated(f, t, y, h, guess, inverses, control)
        if count == 0:
            length, needs_jacobian = np.abs(h) / 2 if is_fresh else length, not is_fresh
            is_factorised = False
            continue
        curve, y_new = DENSE @ increments, y + increments[2]
        scale = control.atol + np.maximum(np.abs(y), np.abs(y_new)) * control.rtol
        estimate = inverses[0] @ (slope - curve[0] / h)
        if was_too_long and rms(estimate / scale) > 1:  # a second filtering of the stiff part
            estimate = inverses[0] @ (f(t, y + estimate) - curve[0] / h)
        error = rms(estimate / scale)
        growth = 0.9 * (2 * _MOST_ITERATIONS + 1) / (2 * _MOST_ITERATIONS + count) * error**-0.25
        if has_history and error != 0:  # Gustafsson's prediction
            growth *= np.minimum(1, np.abs(h) / last_length * (last_error / error) ** 0.25)
        if error > 1:
            length, is_factorised, was_too_long = np.abs(h) * np.maximum(0.2, growth), False, True
            continue
        needs_jacobian = not is_constant and count > 2 and rate > 1e-3
        is_factorised = not needs_jacobian and growth < 1.2
        last_h, last_length, last_error = h, proposed, error
        proposed = np.abs(h) if is_factorised else np.abs(h) * np.minimum(growth, 10)
        is_fresh, is_first_try, has_history, was_too_long = is_constant, True, True, False
        t, y, slope = t_new, y_new, f(t_new, y_new)
        times.append(t)
        states.append(y)
        terms.append(curve)
    return Path(np.array(times), np.array(states), np.array(terms), t == end)


@parsed
def _linearised(f: Any, path: Any, i: Any, t: Any, h: Any) -> Any:
    """The stages as `path` has them, and the Jacobian of their equations there."""
    n = path.states.shape[1]
    points, matrix = np.zeros((3, n)), np.eye(3 * n)
    for k in range(3):
        time = t + h * NODES[k]
        point = state_at(path, i, time)
        jacobian, points[k] = jacfwd(f, 1)(time, point), point
        for row in range(3):
            matrix[row * n : (row + 1) * n, k * n : (k + 1) * n] -= h * WEIGHTS[row, k] * jacobian
    return points, matrix


@parsed
def step(f: Any, t: Any, y: Any, h: Any, path: Any, i: Any) -> Any:
    """A part of step `i` of `path`, with the derivatives of the collocation equations."""
    found, matrix = held(_linearised, f, path, i, frozen(t), frozen(h))
    return refined(
        found,
        lambda points: points - y - h * (WEIGHTS @ _slopes(f, t, h, points)),
        lambda defect: np.linalg.solve(matrix, defect.ravel()).reshape(found.shape),
    )[2]
