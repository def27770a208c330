"""Nonlinear least squares."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.numpy.registry import solver
from ad_compiler.runtime.api.vmap_jacobians import jacfwd
from ad_compiler.solvers.callbacks import parameter_count, rounded_as_python
from ad_compiler.solvers.equations import as_tuple, evaluated, regular, slack
from ad_compiler.solvers.host import MATRIX, VECTOR, hosted, other_fields, result
from ad_compiler.solvers.minima import spread
from ad_compiler.solvers.optimality import minimum_of
from ad_compiler.solvers.steering import refuse
from ad_compiler.solvers.systems import COUNTS, for_scipy, in_double, without_callback

_FIT: Any = (("x", VECTOR), ("fun", VECTOR), ("cost", 0.0), ("success", False), ("jac", MATRIX))
_FIT += (("grad", VECTOR), ("optimality", 0.0))
_MINPACK = (("x", VECTOR), ("cov", MATRIX), ("fvec", VECTOR))


@parsed
def _penalty(loss: Any, squares: Any) -> Any:
    if loss == "soft_l1":
        return 2 * (np.sqrt(1 + squares) - 1)
    if loss == "huber":
        return np.where(squares <= 1, squares, 2 * np.sqrt(np.maximum(squares, 1)) - 1)
    if loss == "cauchy":
        return np.log1p(squares)
    return np.arctan(squares) if loss == "arctan" else squares


@parsed
def _cost_of(residual: Any, options: Any) -> Any:
    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1.0)
    if not isinstance(loss, str):
        refuse("a `loss` of one's own cannot be compiled", "Use `minimize`.")
    if loss == "linear":
        return lambda x: np.sum(residual(x) ** 2) / 2
    return lambda x: scale**2 * np.sum(_penalty(loss, (residual(x) / scale) ** 2)) / 2


@parsed
def _limits(bounds: Any, x: Any) -> Any:
    if isinstance(bounds, scipy.optimize.Bounds):
        bounds = bounds.lb, bounds.ub
    return None if bounds is None else (spread(bounds[0], x), spread(bounds[1], x))


@solver("scipy.optimize.least_squares")
def least_squares(
    fun: Any, x0: Any, jac: Any = "2-point", bounds: Any = None, method: Any = "trf", **options: Any
) -> Any:
    without_callback(options.get("callback"))
    start = np.atleast_1d(in_double(x0))
    args, kwargs = options.pop("args", ()), options.pop("kwargs", None) or {}

    def residual(x: Any) -> Any:
        return np.atleast_1d(fun(x, *args, **kwargs))

    slopes = for_scipy((lambda x: jac(x, *args, **kwargs)) if callable(jac) else jac, (), start)
    cost, region = _cost_of(residual, options), (-np.inf, np.inf) if bounds is None else bounds
    given = rounded_as_python(residual, start), start, slopes, region, method
    found, has = hosted("scipy.optimize.least_squares", None, _FIT + COUNTS, *given, **options)
    x = found["x"].reshape(start.shape)
    x = minimum_of(cost, x, _limits(bounds, x), slack(x, found["success"]))
    return result(
        "`least_squares`'s result",
        other_fields(found, has, x, "x", "fun", "cost", "success"),
        x=x,
        fun=evaluated(found["fun"], residual, x),
        cost=evaluated(np.float64(found["cost"]), cost, x),
        success=found["success"],
    )


def _named(found: Any) -> Any:
    x, cov, info, _, status = found
    return {**info, "x": x, "cov": cov, "status": status}


def _leastsq(*args: Any, **options: Any) -> Any:
    found = scipy.optimize.leastsq(*args, **options)
    return _named(found) if len(found) == 5 else {"x": found[0], "status": found[1]}


def _curve_fit(model: Any, slopes: Any, *args: Any, **options: Any) -> Any:
    def unpacked(function: Any) -> Any:
        return (lambda _, *x: function(np.array(x, float))) if callable(function) else function

    options |= {"jac": unpacked(slopes), "full_output": True}
    return _named(scipy.optimize.curve_fit(unpacked(model), *args, **options))


@parsed
def _covariance(residual: Any, x: Any) -> Any:
    slopes = jacfwd(residual)(x)
    information, is_regular = regular(slopes.T @ slopes)
    return np.linalg.inv(information) * (1.0 if is_regular else np.nan)


@parsed
def _details(found: Any, has: Any, residual: Any, x: Any) -> Any:
    others = other_fields(found, has, x, "x", "cov", "fvec", "status")
    info = result("a fit's report", others, fvec=evaluated(found["fvec"], residual, x))
    return info, result("a solver's message"), found["status"]


@solver("scipy.optimize.leastsq")
def leastsq(
    func: Any, x0: Any, args: Any = (), Dfun: Any = None, full_output: Any = False, **options: Any
) -> Any:
    start, args = in_double(x0).ravel(), as_tuple(args)

    def residual(x: Any) -> Any:
        return np.ravel(func(x, *args))

    given = rounded_as_python(residual, start), start, (), for_scipy(Dfun, args, start), full_output
    found, has = hosted("scipy.optimize.leastsq", _leastsq, _MINPACK + COUNTS, *given, **options)
    x = found["x"].reshape(start.shape)
    x = minimum_of(_cost_of(residual, {}), x, None, slack(x, found["status"] <= 4))
    if not full_output:
        return x, found["status"]
    cov = evaluated(found["cov"], _covariance, residual, x) if has["cov"] else None
    return x, cov, *_details(found, has, residual, x)


@solver("scipy.optimize.curve_fit")
def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Any = False,
    check_finite: Any = None,
    bounds: Any = None,
    method: Any = None,
    jac: Any = None,
    *,
    full_output: Any = False,
    **options: Any,
) -> Any:
    if options.get("nan_policy") == "omit":
        refuse("`nan_policy='omit'` cannot be compiled", "Drop the NaNs first.")
    if isinstance(xdata, (list, tuple, np.ndarray)):
        xdata = np.asarray(xdata, np.float64)
    if p0 is None:
        p0 = _inside(bounds, np.ones(parameter_count(f) - 1))
    start, ydata = np.atleast_1d(in_double(p0)), np.asarray(ydata, np.float64)

    def model(x: Any) -> Any:
        return np.asarray(f(xdata, *x))

    def residual(x: Any) -> Any:
        errors = model(x) - ydata
        if sigma is None:
            return errors
        if np.ndim(sigma) == 2:
            return np.linalg.solve(np.linalg.cholesky(sigma), errors)
        return errors / np.asarray(sigma)

    def covariance(x: Any) -> Any:
        variance = 1.0 if absolute_sigma else 2 * cost(x) / np.float64(ydata.size - x.size)
        return _covariance(residual, x) * variance

    slopes = for_scipy((lambda x: jac(xdata, *x)) if callable(jac) else jac, (), start)
    cost, region = _cost_of(residual, options), (-np.inf, np.inf) if bounds is None else bounds
    given: Any = (
        rounded_as_python(model, start),
        slopes,
        xdata if isinstance(xdata, np.ndarray) else None,
        ydata,
    )
    given += start, sigma, absolute_sigma, check_finite, region, method
    found, has = hosted(
        "scipy.optimize.curve_fit", _curve_fit, _MINPACK + COUNTS, *given, **options
    )
    x = found["x"].reshape(start.shape)
    x = minimum_of(cost, x, _limits(bounds, x), slack(x, True))
    if options.get("loss", "linear") == "linear":
        cov = evaluated(found["cov"], covariance, x)
    else:
        cov = other_fields(found, has, x)["cov"][0]
    return (x, cov, *_details(found, has, residual, x)) if full_output else (x, cov)


@parsed
def _inside(bounds: Any, ones: Any) -> Any:
    """Where `curve_fit` starts if it is not told."""
    if bounds is None:
        return ones
    lower, upper = _limits(bounds, ones)
    one_sided = np.where(
        np.isfinite(lower), lower + 1, np.where(np.isfinite(upper), upper - 1, 1.0)
    )
    return np.where(np.isfinite(lower) & np.isfinite(upper), (lower + upper) / 2, one_sided)
