"""What an integrator is asked, and the piecewise polynomial that it answers with."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.solvers.steering import frozen


class Control(NamedTuple):
    """What the choice of steps must keep to. `first_step` may be None."""

    rtol: Any
    atol: Any
    first_step: Any
    max_step: Any


class Path(NamedTuple):
    """Step `i` goes from `times[i]` to `times[i + 1]`. There is always a step 0, of no length.

    At the fraction `x` of a step, the state is `states[i] + sum(terms[i, k] * x ** (k + 1))`.
    """

    times: Any
    states: Any
    terms: Any
    is_complete: Any


@parsed
def step_at(path: Any, t: Any) -> Any:
    """The step that ends at `t` or after it, or else the nearest."""
    times, low, high = path.times, min(1, len(path.terms) - 1), len(path.terms) - 1
    direction = 1.0 if times[-1] >= times[0] else -1.0
    while low < high:
        middle = (low + high) // 2
        if direction * (t - times[middle + 1]) > 0:
            low = middle + 1
        else:
            high = middle
    return low


@parsed
def polynomial(terms: Any, x: Any) -> Any:
    total = np.zeros(terms.shape[1])
    for k in range(len(terms) - 1, -1, -1):
        total = (total + terms[k]) * x
    return total


@parsed
def state_at(path: Any, i: Any, t: Any) -> Any:
    length = path.times[i + 1] - path.times[i]
    x = (t - path.times[i]) / (length if length != 0 else np.float64(1))
    return path.states[i] + polynomial(path.terms[i], x)


@parsed
def rms(x: Any) -> Any:
    return np.linalg.norm(x) / np.sqrt(x.size)


@parsed
def shortest_step(t: Any, direction: Any) -> Any:
    return 10 * np.abs(np.nextafter(frozen(t), direction * np.inf) - frozen(t))


@parsed
def starting_step(f: Any, span: Any, y: Any, slope: Any, error_order: Any, control: Any) -> Any:
    """Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I, section II.4."""
    if control.first_step is not None:
        return np.float64(control.first_step)
    length, scale = np.abs(span[1] - span[0]), control.atol + np.abs(y) * control.rtol
    if length == 0:
        return length
    size, speed = rms(y / scale), rms(slope / scale)
    trial = np.minimum(np.float64(1e-6) if min(size, speed) < 1e-5 else size / speed / 100, length)
    euler = trial * np.sign(span[1] - span[0])
    change = max(speed, rms((f(span[0] + euler, y + euler * slope) - slope) / scale) / trial)
    if change <= 1e-15:
        accurate = np.maximum(1e-6, trial / 1000)
    else:
        accurate = (0.01 / change) ** (1 / (error_order + 1))
    return min(100 * trial, accurate, length, np.float64(control.max_step))
