"""Ordinary differential equations."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.numpy.registry import solver
from ad_compiler.solvers.callbacks import compiled, effects_of
from ad_compiler.solvers.equations import joined, number, roots_of, split
from ad_compiler.solvers.host import MATRIX, VECTOR, Floats, hosted, result
from ad_compiler.solvers.odes import explicit, radau
from ad_compiler.solvers.odes.paths import Control, Path, state_at, step_at
from ad_compiler.solvers.odes.sensitivities import flow
from ad_compiler.solvers.steering import from_source, frozen, held, linked, order, refuse
from ad_compiler.solvers.systems import dense, for_scipy

_LEAST_RTOL = 100 * float(np.finfo(float).eps)
_ODEINT_TOLERANCE = 1.49012e-8
_HIGHEST_DEGREE = 12  # of an interpolant of SciPy's
_CONTROLS = ("rtol", "atol", "first_step", "max_step")
_DENSE = (("times", VECTOR), ("states", MATRIX), ("terms", Floats(3)))


@parsed
def _start(y0: Any) -> Any:
    return np.array(y0, np.complex128 if np.iscomplexobj(np.asarray(y0)) else np.float64)


@parsed
def _like(state: Any, slope: Any) -> Any:
    return np.broadcast_to(np.asarray(slope, state.dtype), state.shape).copy()


@parsed
def _at_each(state: Any, times: Any, n: Any) -> Any:
    rows = np.zeros((len(times), n))
    for k in range(len(times)):
        rows[k] = state(times[k])
    return rows


@parsed
def _check(span: Any, y0: Any, t_eval: Any, control: Any) -> None:
    if not np.all(np.isfinite(y0)):
        raise ValueError("All components of the initial state `y0` must be finite.")
    if control.max_step <= 0 or np.any(control.atol < 0):
        raise ValueError("`max_step` and `atol` must be positive.")
    if control.first_step is not None and not 0 < control.first_step <= abs(span[1] - span[0]):
        raise ValueError("`first_step` must be positive, and within the bounds.")
    if t_eval is not None and np.any((t_eval < min(span)) | (t_eval > max(span))):
        raise ValueError("Values in `t_eval` are not within `t_span`.")
    if (
        t_eval is not None
        and span[0] != span[1]
        and np.any(np.diff(t_eval) * (span[1] - span[0]) <= 0)
    ):
        raise ValueError("Values in `t_eval` are not properly sorted.")


@parsed
def _natively(f: Any, span: Any, y0: Any, method: Any, t_eval: Any, control: Any, jac: Any) -> Any:
    """The fields that `_solve_ivp` gives."""
    _check(span, y0, t_eval, control)
    if np.any(control.rtol < _LEAST_RTOL):
        warnings.warn("At least one element of `rtol` is too small.", stacklevel=2)
    control = control._replace(rtol=np.maximum(control.rtol, _LEAST_RTOL))
    if method == "Radau":
        path = radau.integrate(f, span, y0, control, jac)
    else:
        path = explicit.integrate(f, span, y0, control, explicit.tableau_of(method))
        path = path._replace(states=split(path.states), terms=split(path.terms))
    if t_eval is None:
        first = int(span[0] != span[1])
        t, y = path.times[first:].copy(), path.states[first:].copy()
    else:
        is_reached = (path.times[-1] - t_eval) * (span[1] - span[0]) >= 0
        t = t_eval[: np.count_nonzero(is_reached) * (len(path.terms) > 1)].copy()
        y = _at_each(lambda t: state_at(path, step_at(path, t), t), t, path.states.shape[1])
    found = {"t": t, "y": y, "status": 0 if path.is_complete else -1}
    return found | {"times": path.times, "states": path.states, "terms": path.terms}


def _solve_ivp(f: Any, span: Any, y0: Any, events: Any, wants_terms: bool, **options: Any) -> Any:
    for function, terminal, direction in events:
        function.terminal, function.direction = terminal, direction
    latest = [span[0], y0]

    def follow(t: Any, y: Any) -> float:
        """An event that never comes. It is asked after each step, and so sees where they end."""
        latest[:] = t, y
        return 1.0

    watched = [function for function, *_ in events] + [follow] * (options["t_eval"] is not None)
    sol = scipy.integrate.solve_ivp(
        f, span, y0, events=watched or None, dense_output=wants_terms, **options
    )
    found = {"t": sol.t, "y": np.reshape(np.transpose(sol.y), (-1, len(y0))), "status": sol.status}
    if options["t_eval"] is None:
        latest[:] = sol.t[-1], sol.y[:, -1]
    ends: list[Any] = []
    for k, times in enumerate(sol.t_events[: len(events)] if events else ()):
        found[f"t{k}"], found[f"y{k}"] = times, np.reshape(sol.y_events[k], (-1, len(y0)))
        ends += zip(times[-1:], sol.y_events[k][-1:], strict=True)
    if sol.status == 1:
        latest[:] = max(ends, key=lambda end: abs(end[0] - span[0]))
    found |= {"times": [latest[0]], "states": [latest[1]]}
    found |= _as_path(sol.sol, y0) if wants_terms else {}
    return {key: split(np.asarray(x)) for key, x in found.items()}


def _as_path(solution: Any, y0: Any) -> Any:
    """The polynomials of SciPy's dense output, found from samples."""
    x = (1 - np.cos(np.linspace(0, np.pi, _HIGHEST_DEGREE + 1))) / 2
    times, powers = np.r_[solution.ts[0], solution.ts], np.vander(x, increasing=True)[1:, 1:]
    states, terms = [y0], [np.zeros((_HIGHEST_DEGREE, len(y0)), y0.dtype)]
    for start, end, piece in zip(times[1:], times[2:], solution.interpolants, strict=False):
        samples = piece(start + x * (end - start)).T
        states.append(samples[0])
        terms.append(np.linalg.solve(powers, samples[1:] - samples[0]))
    return {"times": times, "states": [*states, states[-1] + terms[-1].sum(0)], "terms": terms}


@parsed
def _by_scipy(f: Any, span: Any, y0: Any, events: Any, wants_terms: Any, options: Any) -> Any:
    layout = (("t", VECTOR), ("y", MATRIX), ("status", 0), *(_DENSE if wants_terms else _DENSE[:2]))
    watched = []
    for k, (event, terminal, direction) in enumerate(events):
        layout += ((f"t{k}", VECTOR), (f"y{k}", MATRIX))
        watched.append((compiled(event, span[0], y0), terminal, direction))
    given = compiled(f, span[0], y0), span, y0, watched, wants_terms
    return hosted("scipy.integrate.solve_ivp", _solve_ivp, layout, *given, **options)[0]


@parsed
def _event(event: Any, args: Any) -> Any:
    settings = getattr(event, "terminal", None), getattr(event, "direction", 0)
    return lambda t, y: number(event(t, y, *args)), *settings


@parsed
def _event_times(event: Any, state: Any, y0: Any, found: Any) -> Any:
    times = np.zeros(len(found))
    for k in range(len(found)):
        times[k] = roots_of(lambda t: event(t, joined(state(t), y0)), found[k], np.inf)
    return times


@solver("scipy.integrate.solve_ivp")
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    **options: Any,
) -> Any:
    as_given = fun, t_span, y0, method, t_eval, dense_output, events, vectorized, args
    if not isinstance(method, str):
        if method is not getattr(scipy.integrate, method.__name__, None):
            refuse("a `method` of one's own cannot be compiled", "Use one of SciPy's.")
        method = method.__name__
    (t0, t1), y0, args = t_span, _start(y0), () if args is None else tuple(args)
    span, n = (np.float64(t0), np.float64(t1)), split(y0.ravel()).size
    t_eval = None if t_eval is None else np.asarray(t_eval, np.float64)
    if y0.ndim != 1 or (t_eval is not None and t_eval.ndim != 1):
        raise ValueError("`y0` and `t_eval` must be 1-dimensional.")

    def f(t: Any, y: Any) -> Any:
        if vectorized:
            return _like(y, np.ravel(fun(t, y[:, None].copy(), *args)))
        return _like(y, fun(t, y.copy(), *args))

    effects = effects_of(f, span[0], y0)
    if effects == "changes" and method in explicit.METHODS:
        return from_source("scipy.integrate.solve_ivp", *as_given, **options)
    watched = () if events is None else (events,) if callable(events) else events
    watched = [_event(event, args) for event in watched]
    tolerances = np.asarray(options.get("rtol", 1e-3)), np.asarray(options.get("atol", 1e-6))
    control = Control(*tolerances, options.get("first_step"), options.get("max_step", np.inf))
    known = (*_CONTROLS, "jac") if method == "Radau" else _CONTROLS
    is_plain = not (effects or watched or [name for name in options if name not in known])
    if is_plain and (method in explicit.METHODS or (method == "Radau" and n == len(y0))):
        jac = options.get("jac")
        matrix = None if jac is None or callable(jac) else dense(jac)
        slopes = (lambda t, y: dense(jac(t, y, *args))) if callable(jac) else matrix
        found = held(_natively, f, span, y0, method, t_eval, control, slopes)
    else:
        options.update(method=method, t_eval=t_eval)
        if "jac" in options:
            options["jac"] = for_scipy(options["jac"], args, span[0], y0)
        found = _by_scipy(f, span, y0, watched, dense_output, options)
    t, y, status = found["t"], found["y"].reshape(len(found["t"]), n), found["status"]
    t_events = [found[f"t{k}"] for k in range(len(watched))]
    y_events = [found[f"y{k}"].reshape(len(t_events[k]), n) for k in range(len(watched))]
    if order():
        end, seen = found["times"][-1], np.concatenate([y, found["states"][-1].reshape(1, n)])
        control = control._replace(atol=np.resize(control.atol, n))
        given = (span[0], end), split(y0), seen, control, method, status >= 0
        state = flow(lambda t, y: split(f(t, joined(y, y0))), *given)
        end = linked(end, np.where(status == 0, span[1], 0.0))
        for k, (event, *_) in enumerate(watched):
            t_events[k] = times = _event_times(event, state, y0, t_events[k])
            y_events[k] = linked(y_events[k], _at_each(state, times, n))
            is_last = (status == 1) & (times == end)
            end = linked(end, np.sum(np.where(is_last, times, 0.0)) if np.any(is_last) else end)
        if t_eval is None:
            place = np.arange(len(t))
            t = linked(t, np.where(place == 0, span[0], np.where(place == len(t) - 1, end, 0.0)))
        else:
            t = linked(t, t_eval[: len(t)])
        y = linked(y, _at_each(state, t, n))

    def sol(times: Any) -> Any:
        path, flat = (
            Path(found["times"], found["states"], found["terms"], True),
            np.ravel(times) * 1.0,
        )
        rows = _at_each(lambda t: state_at(path, step_at(path, t), t), frozen(flat), n)
        rows = linked(rows, _at_each(state, flat, n)) if order() else rows
        return joined(rows, y0).T if np.ndim(times) else joined(rows[0], y0)

    return result(
        "`solve_ivp`'s result",
        t=t,
        y=joined(y, y0).T,
        sol=sol if dense_output else None,
        t_events=None if events is None else t_events,
        y_events=None if events is None else [joined(y, y0) for y in y_events],
        status=status,
        success=status >= 0,
    )


_SUCCESSES = "Integration successful.", "Nothing was done; the integration time was 0."


def _odeint(*args: Any, **options: Any) -> Any:
    y, report = scipy.integrate.odeint(*args, full_output=True, **options)
    message = report["message"]
    return {"y": y, "outcome": _SUCCESSES.index(message) if message in _SUCCESSES else -1}


@parsed
def _report(outcome: Any) -> Any:
    """Programs test for success by the message. That of a failure is refused when it is read."""
    message = _SUCCESSES[1] if outcome == 1 else _SUCCESSES[0]
    return result("`odeint`'s report", {"message": (message, outcome >= 0)})


@solver("scipy.integrate.odeint")
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    *,
    full_output: Any = False,
    tfirst: Any = False,
    **options: Any,
) -> Any:
    if not isinstance(args, tuple):
        raise TypeError("Extra arguments must be in a tuple.")
    y0, t = np.atleast_1d(_start(y0)), np.asarray(t, np.float64)
    if np.iscomplexobj(y0):
        raise TypeError("`odeint` cannot take a complex `y0`")

    def ordered(function: Any, time: Any, y: Any) -> Any:
        return function(time, y, *args) if tfirst else function(y, time, *args)

    def f(time: Any, y: Any) -> Any:
        return np.array(ordered(func, float(time), y.copy()), np.float64).reshape(y0.shape)

    jac = None if Dfun is None else for_scipy(lambda time, y: ordered(Dfun, time, y), (), 0.0, y0)
    given, layout = (compiled(f, 0.0, y0), y0, t, (), jac), (("y", MATRIX), ("outcome", 0))
    found, _ = hosted("scipy.integrate.odeint", _odeint, layout, *given, tfirst=True, **options)
    y = found["y"].reshape(len(t), len(y0))
    if order():
        asked = [options.get(name) for name in ("rtol", "atol")]
        rtol, atol = [np.asarray(_ODEINT_TOLERANCE if x is None else x) for x in asked]
        control = Control(rtol, atol, None, options.get("hmax", 0.0) or np.inf)
        state = flow(f, (t[0], t[-1]), y0, y, control, "LSODA", found["outcome"] >= 0)
        y = linked(y, _at_each(state, t, len(y0)))
    return (y, _report(found["outcome"])) if full_output else y
