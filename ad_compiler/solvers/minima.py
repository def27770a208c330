"""Minimisation."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import scipy

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.library.numpy.registry import solver
from ad_compiler.solvers.callbacks import compiled, quietly, rounded_as_python
from ad_compiler.solvers.equations import as_tuple, evaluated, number, slack
from ad_compiler.solvers.host import MATRIX, VECTOR, hosted, other_fields, result
from ad_compiler.solvers.optimality import constrained_minimum_of, minimum_of
from ad_compiler.solvers.steering import from_source, order, refuse
from ad_compiler.solvers.systems import COUNTS, for_scipy, in_double, without_callback

_MINIMUM = (("x", VECTOR), ("fun", 0.0), ("success", False), ("jac", VECTOR), ("hess_inv", MATRIX))
# SciPy warns that these ignore bounds and constraints.
_FREE_METHODS = ("bfgs", "cg", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov")
_CONSTRAINED_METHODS = ("slsqp", "cobyla", "cobyqa", "trust-constr")


@parsed
def spread(limit: Any, like: Any) -> Any:
    return np.broadcast_to(np.asarray(limit, np.float64), like.shape)


@parsed
def _limits(bounds: Any, x: Any) -> Any:
    if isinstance(bounds, scipy.optimize.Bounds):
        return spread(bounds.lb, x), spread(bounds.ub, x)
    lower = [-np.inf if pair[0] is None else pair[0] for pair in bounds]
    upper = [np.inf if pair[1] is None else pair[1] for pair in bounds]
    return spread(lower, x), spread(upper, x)


@solver("scipy.optimize.LinearConstraint")
def linear_constraint(
    A: Any, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False
) -> Any:
    """SciPy's own code turns warnings into errors, which cannot be compiled."""
    made = object.__new__(scipy.optimize.LinearConstraint)
    made.A = np.atleast_2d(A).astype(np.float64)
    made.lb, made.ub = spread(lb, made.A[:, 0]), spread(ub, made.A[:, 0])
    made.keep_feasible = spread(keep_feasible, made.A[:, 0]) != 0
    return made


@parsed
def _values(function: Any, args: Any, x: Any) -> Any:
    return rounded_as_python(lambda x: np.asarray(function(x, *args))[()], x)


@parsed
def _compiled_constraint(constraint: Any, x: Any) -> Any:
    if isinstance(constraint, dict):
        args = constraint.get("args", ())
        made = {"type": constraint["type"], "fun": _values(constraint["fun"], args, x)}
        return made | (
            {"jac": for_scipy(constraint["jac"], args, x)} if "jac" in constraint else {}
        )
    if isinstance(constraint, scipy.optimize.LinearConstraint):
        return constraint
    if callable(constraint.hess):
        refuse("a constraint's `hess` cannot be compiled", "Leave it out.")
    functions = _values(constraint.fun, (), x), for_scipy(constraint.jac, (), x)
    options = constraint.keep_feasible, constraint.finite_diff_rel_step
    return "nonlinear", functions[0], constraint.lb, constraint.ub, functions[1], None, *options


@parsed
def _margins(constraint: Any, x: Any) -> Any:
    """What must not be negative, and which of it must be zero."""
    if isinstance(constraint, dict):
        values = np.ravel(constraint["fun"](x, *constraint.get("args", ())))
        return values, np.full(len(values), constraint["type"].lower() == "eq")
    is_linear = isinstance(constraint, scipy.optimize.LinearConstraint)
    values = np.ravel(constraint.A @ x if is_linear else constraint.fun(x))
    lower, upper = spread(constraint.lb, values), spread(constraint.ub, values)
    margins = np.concatenate([values - lower, np.where(lower == upper, np.inf, upper - values)])
    return margins, np.concatenate([lower == upper, np.full(len(values), False)])


def _minimize(*args: Any, bounds: Any, constraints: Any, **options: Any) -> Any:
    made = [
        scipy.optimize.NonlinearConstraint(*x[1:]) if type(x) is tuple else x for x in constraints
    ]
    # SciPy broadcasts the attributes of a `Bounds` in place.
    return scipy.optimize.minimize(*args, bounds=copy.copy(bounds), constraints=made, **options)


@solver("scipy.optimize.minimize")
def minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    without_callback(callback)
    if not (method is None or isinstance(method, str)):
        refuse("a `method` of one's own cannot be compiled", "Call it under `ad.implicit`.")
    start, args = np.atleast_1d(in_double(x0)), as_tuple(args)
    if not isinstance(constraints, (list, tuple)):
        constraints = () if constraints is None else (constraints,)

    def cost(x: Any) -> Any:
        return number(fun(x, *args)[0] if jac is True else fun(x, *args))

    def cost_and_slope(x: Any) -> Any:
        value, slope = fun(x, *args)
        return number(value), np.asarray(slope)

    found, has = hosted(
        "scipy.optimize.minimize",
        _minimize,
        _MINIMUM + COUNTS,
        compiled(cost_and_slope, start) if jac is True else rounded_as_python(cost, start),
        start,
        method=method,
        jac=for_scipy(jac, args, start),
        hess=for_scipy(hess, args, start),
        hessp=for_scipy(hessp, args, start, start),
        bounds=bounds,
        constraints=[_compiled_constraint(each, start) for each in constraints],
        tol=tol,
        options=options,
    )
    x, name = found["x"].reshape(start.shape), (method or "slsqp").lower()
    longest = slack(x, found["success"])
    limits = None if bounds is None or name in _FREE_METHODS else _limits(bounds, x)
    if order() and constraints and name in _CONSTRAINED_METHODS:

        def margins(x: Any, part: int = 0) -> Any:
            return np.concatenate([_margins(each, x)[part] for each in constraints])

        limits = limits or (spread(-np.inf, x), spread(np.inf, x))
        x = constrained_minimum_of(cost, margins, quietly(margins, x, 1), x, limits, longest)
    else:
        x = minimum_of(cost, x, limits, longest)
    return _minimum("`minimize`'s result", found, has, cost, x)


@parsed
def _minimum(what: Any, found: Any, has: Any, cost: Any, x: Any) -> Any:
    others, fun = other_fields(found, has, x, "x", "fun", "success"), np.float64(found["fun"])
    return result(what, others, x=x, fun=evaluated(fun, cost, x), success=found["success"])


@solver("scipy.optimize.minimize_scalar")
def minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    name = "scipy.optimize.minimize_scalar"
    if not order():
        return from_source(name, fun, bracket, bounds, args, method, tol, options)

    def cost(x: Any) -> Any:
        return number(fun(x, *as_tuple(args)))

    given = rounded_as_python(cost, np.float64(0)), bracket, bounds, (), method, tol, options
    found, has = hosted(name, None, (("x", 0.0), *_MINIMUM[1:3], *COUNTS), *given)
    x = _scalar_minimum(cost, found["x"], bounds, found["success"])
    return _minimum("`minimize_scalar`'s result", found, has, cost, x)


@parsed
def _scalar_minimum(cost: Any, found: Any, bounds: Any, has_converged: Any) -> Any:
    x = np.array([found])
    limits = None if bounds is None else (spread(bounds[0], x), spread(bounds[1], x))
    return minimum_of(lambda x: cost(x[0]), x, limits, slack(x, has_converged))[0]


def _fminbound(*args: Any) -> Any:
    return dict(zip(("x", "fun", "status", "nfev"), scipy.optimize.fminbound(*args), strict=True))


@solver("scipy.optimize.fminbound")
def fminbound(
    func: Any,
    x1: Any,
    x2: Any,
    args: Any = (),
    xtol: Any = 1e-5,
    maxfun: Any = 500,
    full_output: Any = False,
    disp: Any = 1,
) -> Any:
    def cost(x: Any) -> Any:
        return number(func(x, *args))

    given = rounded_as_python(cost, np.float64(0)), x1, x2, (), xtol, maxfun, True, disp
    layout = ("x", 0.0), ("fun", 0.0), *COUNTS[:2]
    found, _ = hosted("scipy.optimize.fminbound", _fminbound, layout, *given)
    x = _scalar_minimum(cost, found["x"], (x1, x2), found["status"] == 0)
    fun = evaluated(np.float64(found["fun"]), cost, x)
    return (x, fun, found["status"], found["nfev"]) if full_output else x


def _only_x(name: str, *args: Any, **options: Any) -> Any:
    return {"x": np.ravel(getattr(scipy.optimize, name)(*args, **options))}


@parsed
def _by_old_name(name: Any, given: Any, options: Any) -> Any:
    without_callback(options.get("callback"))
    if options.get("full_output") or options.get("retall"):
        refuse(f"`{name}` can be compiled only for the minimum", "Use `minimize` for the rest.")
    layout = _MINIMUM[:1]
    return hosted(f"scipy.optimize.{name}", _only_x, layout, name, *given, **options)[0]["x"]


def _register_scalar(name: str) -> None:
    @solver(f"scipy.optimize.{name}")
    def search(func: Any, args: Any = (), brack: Any = None, **options: Any) -> Any:
        def cost(x: Any) -> Any:
            return number(func(x, *args))

        found = _by_old_name(name, (rounded_as_python(cost, np.float64(0)), (), brack), options)
        return _scalar_minimum(cost, found[0], None, True)


def _register_unbounded(name: str) -> None:
    @solver(f"scipy.optimize.{name}")
    def search(func: Any, x0: Any, *, args: Any = (), **options: Any) -> Any:
        def cost(x: Any) -> Any:
            return number(func(x, *args))

        start = in_double(x0).ravel()
        if "fprime" in options:
            options["fprime"] = for_scipy(options["fprime"], args, start)
        x = _by_old_name(name, (rounded_as_python(cost, start), start), options).reshape(
            start.shape
        )
        return minimum_of(cost, x, None, slack(x, True))


for _name in ("brent", "golden"):
    _register_scalar(_name)
for _name in ("fmin", "fmin_bfgs", "fmin_cg", "fmin_powell"):
    _register_unbounded(_name)
