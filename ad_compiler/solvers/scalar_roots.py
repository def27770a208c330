"""Roots of one equation, and fixed points."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.numpy.registry import solver
from ad_compiler.runtime.api.jvp_vjp import jvp
from ad_compiler.solvers import brackets
from ad_compiler.solvers.callbacks import compiled, quietly, require_pure, scattered
from ad_compiler.solvers.equations import as_tuple, joined, number, root_of, roots_of, slack, split
from ad_compiler.solvers.host import hosted, result
from ad_compiler.solvers.steering import from_source, held, linked, order, refuse

XTOL, RTOL = 2e-12, 4 * float(np.finfo(float).eps)
_REPORT = (("root", 0.0), ("iterations", 0), ("function_calls", 0), ("converged", False))


@parsed
def _report(root: Any, iterations: Any, calls: Any, converged: Any, method: Any) -> Any:
    return result(
        "a root finder's report",
        {"iterations": iterations},
        root=root,
        function_calls=calls,
        converged=converged,
        flag="converged" if converged else "convergence error",
        method=method,
    )


@parsed
def _between(search: Any, f: Any, a: Any, b: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    def checked(x: Any) -> Any:
        value = f(float(x))
        if value != value:
            raise ValueError(f"The function value at x={x} is NaN; solver cannot continue.")
        return value

    f_a, f_b = checked(a), checked(b)
    if np.sign(f_a) * np.sign(f_b) > 0:  # outside any other branch, so that `try` can catch it
        raise ValueError("f(a) and f(b) must have different signs")
    if f_a == 0 or f_b == 0:
        return a if f_a == 0 else b, 0, 0, True
    return search(checked, (a, f_a, b, f_b), xtol, rtol, maxiter)


@parsed
def _bracketed(method: Any, search: Any, f: Any, a: Any, b: Any, args: Any, *options: Any) -> Any:
    xtol, rtol, maxiter, full_output, disp = options
    if xtol <= 0 or rtol < RTOL:
        raise ValueError("xtol or rtol too small")
    if operator.index(maxiter) < 0:
        raise ValueError("maxiter must be >= 0")

    def residual(x: Any) -> Any:
        return number(f(x, *as_tuple(args)))

    a, b = np.float64(float(a)), np.float64(float(b))
    require_pure(residual, float(a))
    x, count, calls, converged = held(_between, search, residual, a, b, xtol, rtol, maxiter)
    if disp and not converged:
        raise RuntimeError(f"Failed to converge after {count} iterations.")
    x = roots_of(residual, float(x), slack(x, False) + converged * 4 * (xtol + rtol * abs(x)))
    # For a root at an end, SciPy's count of iterations is whatever its memory held.
    return (x, _report(x, (count, count > 0), calls + 2, converged, method)) if full_output else x


def _bracketing(method: str, search: Any) -> Any:
    @solver(f"scipy.optimize.{method}")
    def find(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = XTOL,
        rtol: Any = RTOL,
        maxiter: Any = 100,
        full_output: Any = False,
        disp: Any = True,
    ) -> Any:
        return _bracketed(method, search, f, a, b, args, xtol, rtol, maxiter, full_output, disp)

    return find


brentq = _bracketing("brentq", brackets.brent)
brenth = _bracketing("brenth", brackets.bus_and_dekker)
bisect = _bracketing("bisect", brackets.bisection)
ridder = _bracketing("ridder", brackets.ridders)


def _toms748(*args: Any) -> Any:
    return scipy.optimize.toms748(*args)[1]


@solver("scipy.optimize.toms748")
def toms748(
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    k: Any = 1,
    xtol: Any = XTOL,
    rtol: Any = RTOL,
    maxiter: Any = 100,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    def residual(x: Any) -> Any:
        return number(f(x, *as_tuple(args)))

    given = compiled(residual, np.float64(a)), a, b, (), k, xtol, rtol, maxiter, True, disp
    found, _ = hosted("scipy.optimize.toms748", _toms748, _REPORT, *given)
    x, converged = np.float64(found["root"]), found["converged"]
    x = roots_of(residual, x, slack(x, False) + converged * 4 * (xtol + rtol * abs(x)))
    counts = (found["iterations"], True), found["function_calls"]
    return (x, _report(x, *counts, converged, "toms748")) if full_output else x


@parsed
def _is_elementwise(residual: Any, x: Any) -> Any:
    weights = scattered(x)
    slopes, moved = [quietly(jvp, residual, (x,), (v,))[1] for v in (np.ones_like(x), weights)]
    return not np.any(np.abs(moved - slopes * weights) > 1e-6 * np.abs(moved) + 1e-12)


@solver("scipy.optimize.newton")
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    given = "scipy.optimize.newton", func, x0, fprime, args, tol, maxiter, fprime2, x1, rtol
    if not order():
        return from_source(*given, full_output, disp)

    def residual(x: Any) -> Any:
        return np.asarray(func(x, *args))[()]

    for function in (func, fprime, fprime2):
        if function is not None:
            require_pure(lambda x, f=function: f(x, *args), np.asarray(x0)[()] * 1.0)
    found = held(from_source, *given, full_output, disp)
    x = found[0] if full_output else found
    if np.size(x) > 1 and not held(_is_elementwise, residual, x):
        refuse("`newton` has equations that share unknowns", "Use `fsolve` or `root`.")
    x = roots_of(residual, x, 4 * (tol + rtol * np.abs(x)) + 1e-6 * np.abs(x))
    if not full_output:
        return x
    if np.size(x0) > 1:
        return found._replace(root=x)
    found[1].root = x
    return x, found[1]


@parsed
def _difference(f: Any, x: Any, args: Any) -> Any:
    moved = x + (2.0**-26 if x >= 0 else -(2.0**-26)) * max(1.0, abs(x))
    return (f(moved, *args) - f(x, *args)) / (moved - x)


@solver("scipy.optimize.root_scalar")
def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    args = as_tuple(args)
    settings: dict[str, Any] = {"full_output": True, "disp": False}
    for name, value in (("xtol", xtol), ("rtol", rtol), ("maxiter", maxiter)):
        if value is not None:
            settings[name] = value
    settings.update(options or {})
    if not method and bracket is None:
        if x0 is None:
            raise ValueError("Unable to select a solver: there is no bracket or starting point.")
        method = "halley" if fprime and fprime2 else "newton" if fprime or x1 is None else "secant"
    method = (method or "brentq").lower()
    together = fprime is True or fprime2 is True  # `f` then gives its derivatives too

    def part(k: int) -> Any:
        return lambda x, *rest: f(x, *rest)[k]

    function = part(0) if together else f
    searches = {"brentq": brentq, "brenth": brenth, "bisect": bisect, "ridder": ridder}
    if method in searches or method == "toms748":
        if bracket is None:
            raise ValueError(f"Bracket needed for {method}")
        search = searches.get(method, toms748)
        return search(function, bracket[0], bracket[1], args, **settings)[1]
    if method not in ("newton", "secant", "halley"):
        raise ValueError(f"Unknown solver {method}")
    if x0 is None:
        raise ValueError(f"x0 must not be None for {method}")
    if "xtol" in settings:
        settings["tol"] = settings.pop("xtol")
    if method == "secant":
        settings["x1"] = x1
    elif together or fprime:
        settings["fprime"] = part(1) if together else fprime
    else:
        settings["fprime"] = lambda x, *rest: _difference(f, x, rest)
    if method == "halley":
        if not (fprime2 and (together or fprime)):
            raise ValueError("fprime and fprime2 must be specified for halley")
        settings["fprime2"] = part(2) if fprime2 is True else fprime2
    x, report = newton(function, x0, args=args, **settings)
    if not together:
        return report
    fields = {name: getattr(report, name) for name in ("iterations", "converged", "flag", "method")}
    return result("a root finder's report", root=x, **fields)


@solver("scipy.optimize.fixed_point")
def fixed_point(
    func: Any, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: Any = "del2"
) -> Any:
    require_pure(lambda x: func(x, *args), np.asarray(x0) * 1.0)
    given = "scipy.optimize.fixed_point", func, x0, args, xtol, maxiter, method
    if not order():
        return from_source(*given)
    found = np.asarray(held(from_source, *given))

    def residual(flat: Any) -> Any:
        x = joined(flat, found).reshape(found.shape)
        return split(np.ravel(func(x, *args) - x))

    flat = root_of(residual, split(found.ravel()).astype(np.float64), slack(found, True))
    return linked(found[()], joined(flat, found).reshape(found.shape))
