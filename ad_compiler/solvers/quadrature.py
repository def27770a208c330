"""Integrals."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.numpy.registry import solver
from ad_compiler.solvers import kronrod
from ad_compiler.solvers.callbacks import compiled, effects_of, probed, quietly, switches
from ad_compiler.solvers.equations import as_tuple, number
from ad_compiler.solvers.host import hosted, other_fields, result
from ad_compiler.solvers.jumps import MOVING_JUMP, jumps_between
from ad_compiler.solvers.steering import frozen, held, linked, order, refuse, unless

_nodes, _weights = np.polynomial.legendre.leggauss(15)
NODES, WEIGHTS = (_nodes + 1) / 2, _weights / 2
_TOLERANCE = 1e-10
_MOST_PANELS = 2000
_CONTROLS = ("epsabs", "epsrel", "limit")
_LAYOUT = (("value", 0.0), ("error", 0.0), ("neval", 0), ("last", 0))


@parsed
def _substituted(f: Any, a: Any, b: Any, u: Any) -> Any:
    """The integrand over 0 < u < 1, for `a < b`. Dwelling at an end smooths a pole there."""
    if np.isfinite(a) and np.isfinite(b):
        rest = 1 - u
        x = a + (b - a) * u**2 * (3 - 2 * u) if u < 0.5 else b - (b - a) * rest**2 * (3 - 2 * rest)
        stretch = 6 * (b - a) * u * rest
    else:
        distance, stretch = u**2 / (1 - u**2), 2 * u / (1 - u**2) ** 2
        x = a + distance if np.isfinite(a) else b - distance
    return f(float(x)) * stretch if a < x < b else np.float64(0)


@parsed
def _panel(g: Any, start: Any, width: Any) -> Any:
    """The integrals of `g` and of its probe, and of their magnitudes."""
    totals = np.zeros(4)
    for k in range(len(NODES)):
        value, moved = probed(g, (start + width * NODES[k],), (None,))
        moved = moved if np.isfinite(moved) else np.float64(0)
        totals += WEIGHTS[k] * width * np.array([value, moved, abs(value), abs(moved)])
    return totals


@parsed
def _mesh(g: Any) -> Any:
    """Panels on which Gauss's rule integrates `g` and its derivatives, and whether it does."""
    starts, widths = np.zeros(_MOST_PANELS), np.zeros(_MOST_PANELS)
    totals, errors = np.zeros((_MOST_PANELS, 4)), np.zeros((_MOST_PANELS, 2))
    widths[0], count, worst, shares = 1.0, 1, 0, np.ones(1)
    while (
        count < _MOST_PANELS
        and np.sum(shares) > _TOLERANCE
        and widths[worst] > 1e-14 * starts[worst]
    ):
        whole = totals[worst].copy()
        widths[worst] /= 2
        starts[count], widths[count] = starts[worst] + widths[worst], widths[worst]
        for half in range(2):
            k = count if half else worst
            totals[k] = _panel(g, starts[k], widths[k])
        # At first nothing is known of the whole, so both halves are split again.
        change = np.abs(totals[worst, :2] + totals[count, :2] - whole[:2]) + (count == 1)
        # The probe may move a pole off its end of the interval, as no real derivative does.
        is_at_end = starts[worst] == 0 or starts[count] + widths[count] == 1
        if (
            is_at_end
            and widths[count] < 1 / 64
            and max(totals[worst, 3], totals[count, 3]) > 0.99 * whole[3]
        ):
            change[1] = 0
        errors[worst] = errors[count] = change / 2
        count += 1
        shares = np.sum(errors[:count] / (np.sum(totals[:count, 2:], 0) + 1e-300), 1)
        worst = int(np.argmax(shares))
    return starts[:count], widths[:count], np.sum(shares) < 1e-6


@parsed
def _is_harmless(g: Any, u: Any) -> Any:
    """Far out in a tail, an overflow may leave the value at zero and spoil only its derivative."""
    value, moved = probed(g, (u,), (None,))
    return np.isfinite(moved) or abs(value) > 1e-100


@parsed
def _has_jump(g: Any, starts: Any, widths: Any, or_kink: Any) -> Any:
    watched = (lambda u: np.array(probed(g, (u,), (None,)))) if or_kink else g
    for k in range(len(starts)):
        first, last = starts[k], starts[k] + widths[k]
        # The ends of the whole are left out: the limits move a jump there along.
        ends = first or widths[k] * NODES[0], last if last < 1 else 1 - widths[k] * NODES[0]
        if jumps_between(watched, *ends):
            return True
    return False


@parsed
def _piece(f: Any, a: Any, b: Any) -> Any:
    def g(u: Any) -> Any:
        return _substituted(f, a, b, u)

    starts, widths, is_resolved = held(_mesh, g)
    total = np.float64(0)
    for i in range(len(starts)):
        for k in range(len(NODES)):
            u = starts[i] + widths[i] * NODES[k]
            if np.isfinite(b - a) or held(_is_harmless, g, u):
                total += WEIGHTS[k] * widths[i] * g(u)
    if movers := switches(f, 0.0)[0]:
        is_smooth = not held(_has_jump, g, starts, widths, order() > 1)
        total = unless(is_smooth, total, movers, MOVING_JUMP)
    return linked(total, total * (1.0 if is_resolved else np.nan))


@parsed
def integral(f: Any, a: Any, b: Any, points: Any = None) -> Any:
    """A formula with the derivatives of the integral, by Leibniz's rule on each piece."""
    a, b = np.float64(a), np.float64(b)
    sign, low, high = (1.0, a, b) if a <= b else (-1.0, b, a)
    inner = np.zeros(0) if points is None else np.sort(np.ravel(points).astype(np.float64))
    if np.isinf(a) and np.isinf(b):
        inner = np.zeros(1)
    edges = np.concatenate([[low], inner[(low < inner) & (inner < high)], [high]])
    total = np.float64(0)
    if a != b:
        for k in range(len(edges) - 1):
            total += _piece(f, edges[k], edges[k + 1])
    elif np.isfinite(a):  # no node lies between them, but they may part
        total = (b - a) * f(float((a + b) / 2))
    return sign * total


@parsed
def _with_formula(found: Any, has: Any, formula: Any) -> Any:
    """The value and the estimate of its error. Two integrals that disagree give no derivative."""
    value = found["value"]
    if order():
        own = quietly(formula)
        agrees = np.abs(frozen(own) - value) <= 10 * found["error"] + 1e-7 * abs(value) + 1e-300
        value = linked(value, own * (1.0 if agrees else np.nan))
    return value, other_fields(found, has, value)["error"][0]


@parsed
def _if_easy(f: Any, a: Any, b: Any, options: Any) -> Any:
    a, b = np.float64(a), np.float64(b)
    controls = options.get("epsabs", 1.49e-8), options.get("epsrel", 1.49e-8)
    limits = np.minimum(a, b), np.maximum(a, b)
    value, error, is_done = kronrod.integrate(f, *limits, *controls, options.get("limit", 50))
    return float(value if a < b else -value), float(error), is_done


def _quad(*args: Any, **options: Any) -> Any:
    value, error, *rest = scipy.integrate.quad(*args, **options)
    return {"value": value, "error": error, "parts": 2 + len(rest), **(rest[0] if rest else {})}


@parsed
def _weight(name: Any, parameters: Any, a: Any, b: Any, x: Any) -> Any:
    if name in ("cos", "sin"):
        return np.cos(parameters * x) if name == "cos" else np.sin(parameters * x)
    if name == "cauchy":
        refuse("a principal value has no derivative in compiled code", "Subtract the pole.")
    logarithms = (np.log(x - a) if name in ("alg-loga", "alg-log") else 1.0) * (
        np.log(b - x) if name in ("alg-logb", "alg-log") else 1.0
    )
    return (x - a) ** parameters[0] * (b - x) ** parameters[1] * logarithms


@solver("scipy.integrate.quad")
def quad(
    func: Any, a: Any, b: Any, args: Any = (), full_output: Any = 0, *more: Any, **options: Any
) -> Any:
    options.update(dict(zip((*_CONTROLS, "points"), more, strict=False)))
    if len(more) > 4 or (options.get("complex_func") and full_output):
        refuse("this call of `quad` cannot be compiled", "Use keywords, and no `full_output`.")
    if options.pop("complex_func", False):
        real, imag = [
            quad(lambda x, part=part: part(func(x, *as_tuple(args))), a, b, **options)
            for part in (np.real, np.imag)
        ]
        return real[0] + 1j * imag[0], real[1] + 1j * imag[1]

    def f(x: Any) -> Any:
        return number(func(x, *as_tuple(args)))

    def weighted(x: Any) -> Any:
        name = options.get("weight")
        return f(x) if name is None else f(x) * _weight(name, options.get("wvar"), a, b, x)

    def by_scipy(layout: Any) -> Any:
        given = compiled(f, 0.0), a, b, (), full_output
        return hosted("scipy.integrate.quad", _quad, layout, *given, **options)

    others = [name for name in options if name not in _CONTROLS and options[name] is not None]
    if full_output or others or effects_of(f, 0.0):
        found, has = by_scipy((*_LAYOUT, ("parts", 0)))
    else:
        value, error, is_done = held(_if_easy, f, a, b, options)
        if not is_done:
            found, _ = by_scipy(_LAYOUT[:2])
            value, error = found["value"], found["error"]
        found, has = {"value": value, "error": error}, {"value": True, "error": True}
    pair = _with_formula(found, has, lambda: integral(weighted, a, b, options.get("points")))
    if not full_output:
        return pair
    if found["parts"] > 3:
        refuse("`quad` has a message to report", "Leave out `full_output`, and it is a warning.")
    return *pair, result(
        "`quad`'s report", other_fields(found, has, pair[0], "value", "error", "parts")
    )


def _dblquad(*args: Any) -> Any:
    return dict(zip(("value", "error"), scipy.integrate.dblquad(*args), strict=True))


@solver("scipy.integrate.dblquad")
def dblquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
) -> Any:
    def f(y: Any, x: Any) -> Any:
        return number(func(y, x, *args))

    def inner(x: Any) -> Any:
        limits = [limit(x) if callable(limit) else limit for limit in (gfun, hfun)]
        return integral(lambda y: f(y, x), *limits)

    limits = [compiled(limit, 0.0) if callable(limit) else limit for limit in (gfun, hfun)]
    given = compiled(f, 0.0, 0.0), a, b, *limits, (), epsabs, epsrel
    found, has = hosted("scipy.integrate.dblquad", _dblquad, _LAYOUT[:2], *given)
    return _with_formula(found, has, lambda: integral(inner, a, b))
