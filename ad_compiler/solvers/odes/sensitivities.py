"""The derivatives of a solution, from the linearised equation.

The steps that suit a solution may be far too long for its derivatives: a system at rest needs
hardly any. So the equation is integrated once more, together with one derivative in which every
input moves. Those steps are then taken as constants, and differentiated.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.runtime.api.rules import recompute
from ad_compiler.solvers.callbacks import probed, quietly, scattered, switches
from ad_compiler.solvers.jumps import MOVING_JUMP, jumps_between
from ad_compiler.solvers.odes import explicit, radau
from ad_compiler.solvers.odes.paths import Control, Path, state_at, step_at
from ad_compiler.solvers.steering import frozen, held, linked, order, unless

# A gradient gains nothing from a lower rtol. Radau's estimate of its error is far too high there.
_FINEST_EXPLICIT, _FINEST_IMPLICIT = 1e-9, 1e-7
# With more states than this, the adjoint makes a step's matrix again instead of keeping it.
_MOST_KEPT = 16


@parsed
def _resolving_path(f: Any, span: Any, y0: Any, seen: Any, control: Any, tableau: Any) -> Any:
    """`seen` has states of the solution as rows, of which the last is at the end of `span`."""
    n, asked = len(y0), np.min(control.rtol)
    rtol = np.maximum(asked, _FINEST_IMPLICIT if tableau is None else _FINEST_EXPLICIT)
    atol = np.broadcast_to(control.atol * (rtol / np.maximum(asked, 1e-14)), y0.shape)
    reach = np.maximum(np.max(np.abs(seen), 0), np.abs(y0))
    size = np.where(reach > 0, reach, 1.0)

    def both(t: Any, state: Any) -> Any:
        slope, moved = probed(f, (t, state[:n]), (None, state[n:]))
        return np.concatenate([slope, np.where(np.isfinite(moved), moved, 0.0)])

    start = np.concatenate([y0, size * scattered(y0)])
    tolerances = np.concatenate([np.minimum(atol, rtol * size), rtol * size / 10])
    finer = Control(rtol, tolerances, None, control.max_step)
    if tableau is None:
        path = radau.integrate(both, span, start, finer)
    else:
        path = explicit.integrate(both, span, start, finer, tableau)
    # After chaos, or a pulse that only one of them met, it is not the same solution.
    allowed = np.maximum(1e-3, 300 * asked) * size + 300 * control.atol
    is_same = path.is_complete and np.all(np.abs(path.states[-1, :n] - seen[-1]) <= allowed)
    return Path(path.times, path.states[:, :n].copy(), path.terms[:, :, :n].copy(), is_same)


@parsed
def _has_jump(f: Any, path: Any, or_kink: Any) -> Any:
    def slope(i: Any, t: Any) -> Any:
        y = state_at(path, i, t)
        return np.concatenate(probed(f, (t, y), (None, scattered(y)))) if or_kink else f(t, y)

    for i in range(1, len(path.terms)):
        if jumps_between(partial(slope, i), path.times[i], path.times[i + 1]):
            return True
    return False


@parsed
def flow(f: Any, span: Any, y0: Any, seen: Any, control: Any, method: Any, is_valid: Any) -> Any:
    """A function from a time in `span` to the state, which has the solution's derivatives."""
    is_explicit = method in explicit.METHODS
    tableau = explicit.tableau_of("RK45" if method == "RK23" else method) if is_explicit else None
    path = held(_resolving_path, f, frozen(span), frozen(y0), frozen(seen), control, tableau)
    times, n = np.concatenate([np.reshape(span[0], 1), path.times[1:]]), len(y0)

    def advanced(i: Any, y: Any, t: Any) -> Any:
        given = f, times[i], y, t - times[i]
        if is_explicit:
            return quietly(explicit.step, *given, tableau)
        if n > _MOST_KEPT:
            return quietly(recompute, radau.step, *given, path, i)
        return quietly(radau.step, *given, path, i)

    y, states = y0, np.zeros((len(path.terms), n))
    for i in range(len(path.terms)):
        states[i] = y
        y = linked(path.states[i + 1], advanced(i, y, times[i + 1]))
    margin = 1e-9 * np.abs(path.times[-1] - path.times[0])
    movers, is_by_state = switches(f, path.times[0], path.states[0])
    is_smooth = not (movers or is_by_state) or not held(quietly, _has_jump, f, path, order() > 1)

    def state(t: Any) -> Any:
        i = step_at(path, frozen(t))
        is_inside = min(times[0], times[-1]) - margin <= t <= max(times[0], times[-1]) + margin
        y = advanced(i, states[i], t) * (
            1.0 if is_valid and path.is_complete and is_inside else np.nan
        )
        return unless(is_smooth, y, (y,) if is_by_state else movers, MOVING_JUMP)

    return state
