"""Roots of systems of equations."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.numpy.registry import solver
from ad_compiler.runtime.api.gradients import grad
from ad_compiler.solvers.callbacks import compiled, settled
from ad_compiler.solvers.equations import as_tuple, evaluated, root_of, slack
from ad_compiler.solvers.host import MATRIX, VECTOR, hosted, other_fields, result
from ad_compiler.solvers.steering import refuse

COUNTS = (("status", 0), ("nfev", 0), ("njev", 0), ("nit", 0))
_FSOLVE = (("x", VECTOR), ("fvec", VECTOR), ("fjac", MATRIX), ("r", VECTOR), ("qtf", VECTOR))
_ROOT = (("x", VECTOR), ("fun", VECTOR), ("success", False))


@parsed
def in_double(x0: Any) -> Any:
    """A starting point. For narrower floats SciPy's solvers differ in the precision they keep."""
    x0 = np.asarray(x0)
    if x0.dtype.kind not in "biu" and x0.dtype != np.float64:
        refuse(f"a solver cannot start from {x0.dtype}", "Convert the starting point to float64.")
    return x0.astype(np.float64)


@parsed
def dense(matrix: Any) -> Any:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)[()]


@parsed
def for_scipy(function: Any, args: Any, *examples: Any) -> Any:
    """An optional callback with its `args`, compiled. An option in its place stays what it is."""
    if not callable(function):
        return function
    return compiled(lambda *given: dense(function(*given, *args)), *examples)


@parsed
def without_callback(callback: Any) -> None:
    if callback is not None:
        refuse("a solver's `callback` cannot be compiled", "Leave it out.")


def _fsolve(*args: Any, **options: Any) -> Any:
    found = scipy.optimize.fsolve(*args, **options)
    return {"x": found[0], **found[1], "status": found[2]} if type(found) is tuple else {"x": found}


@solver("scipy.optimize.fsolve")
def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    *more: Any,
    **options: Any,
) -> Any:
    start, args = in_double(x0).ravel(), as_tuple(args)

    def residual(x: Any) -> Any:
        return np.ravel(func(x, *args))

    given = settled(residual, start), start, (), for_scipy(fprime, args, start), full_output
    layout = _FSOLVE + COUNTS if full_output else _FSOLVE[:1]
    found, has = hosted("scipy.optimize.fsolve", _fsolve, layout, *given, *more, **options)
    x = found["x"].reshape(start.shape)
    xtol = more[1] if len(more) > 1 else options.get("xtol", 0.0)
    x = root_of(residual, x, slack(x, False) + 10 * xtol * np.max(np.abs(x)))
    if not full_output:
        return x
    others = other_fields(found, has, x, "x", "fvec", "status")
    info = result("`fsolve`'s report", others, fvec=evaluated(found["fvec"], residual, x))
    return x, info, found["status"], result("a solver's message")


def _root(*args: Any) -> Any:
    found = scipy.optimize.root(*args)
    return {**found, "x": np.ravel(found.x), "fun": np.ravel(found.fun)}


@solver("scipy.optimize.root")
def root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    without_callback(callback)
    start, args = in_double(x0), as_tuple(args)
    is_minpack = method.lower() in ("hybr", "lm")
    start = start.ravel() if is_minpack else start
    is_paired = is_minpack and jac is True

    def values(x: Any) -> Any:
        return np.asarray(fun(x, *args)[0] if is_paired else fun(x, *args))

    def residual(flat: Any) -> Any:
        return values(flat.reshape(start.shape)).ravel()

    slopes = for_scipy((lambda *given: fun(*given)[1]) if is_paired else jac, args, start)
    given = settled(values, start), start, (), method, slopes, tol, None, options
    found, has = hosted("scipy.optimize.root", _root, _ROOT + COUNTS, *given)
    x = found["x"].reshape(start.size)
    if method.lower() == "lm":  # it minimises the squares, of any number of equations
        x = root_of(slope_of_squares(residual), x, slack(x, found["success"]))
    else:
        x = root_of(residual, x, slack(x, found["success"]))
    return result(
        "`root`'s result",
        other_fields(found, has, x, "x", "fun", "success"),
        x=x.reshape(start.shape),
        fun=evaluated(found["fun"], residual, x),
        success=found["success"],
    )


@parsed
def slope_of_squares(residual: Any) -> Any:
    return grad(lambda x: np.sum(residual(x) ** 2) / 2)
