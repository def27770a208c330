"""The implicit function theorem, as Newton steps from a solution.

A step with the Jacobian held constant leaves the solution where it is, and makes one more of its
derivatives right. So one step serves both modes, and one for each order serves that order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.runtime.api.jvp_vjp import jvp
from ad_compiler.runtime.api.vmap_jacobians import jacfwd
from ad_compiler.solvers.callbacks import captured_by, quietly
from ad_compiler.solvers.steering import frozen, held, linked, order, orders, refuse


@parsed
def slack(x: Any, has_converged: Any) -> Any:
    """How long a Newton step from a solution may be.

    A solver may report failure at a solution that it cannot improve, and success at a kink.
    """
    size = np.max(np.abs(x), initial=0.0)
    return 1e-2 * (1 + size) if has_converged else 1e-6 * size + 1e-10


@parsed
def regular(matrix: Any) -> Any:
    """The matrix if systems with it can be solved, and else the identity, and which of the two."""
    is_regular = np.isfinite(np.linalg.slogdet(matrix)[1])
    return np.where(is_regular, matrix, np.eye(len(matrix))), is_regular


@parsed
def refined(found: Any, residual: Any, inverse: Any) -> Any:
    """The constant `found` as a root, where `inverse` applies the inverse of the Jacobian there."""
    x = found
    for _ in orders():
        x = linked(found, x - inverse(residual(x)))
    return x


@parsed
def _spoilt(x: Any, residual: Any, validity: Any) -> Any:
    """At a jump, `x` also moves with values that the residual only compares."""
    if np.any(np.isnan(validity)):
        total = sum([np.sum(np.real(value)) for value in captured_by(residual, x)])
        x = linked(x, x + np.where(np.isnan(validity), total * np.nan, 0.0))
    return x


@parsed
def _linearised(residual: Any, x: Any, longest: Any) -> Any:
    jacobian, is_regular = regular(quietly(jacfwd(residual), x))
    step = np.linalg.solve(jacobian, quietly(residual, x))
    return jacobian, 1.0 if is_regular and np.all(np.abs(step) <= longest) else np.nan


@parsed
def root_of(residual: Any, x: Any, longest: Any) -> Any:
    """The vector `x`, with the derivatives that keep `residual(x)` at zero.

    They are NaN if the Jacobian is singular, or if a Newton step is longer than `longest`.
    """
    if not order():
        return x
    jacobian, validity = held(_linearised, residual, frozen(x), longest)
    x = quietly(refined, frozen(x), residual, lambda r: np.linalg.solve(jacobian, r) * validity)
    return _spoilt(x, residual, validity)


@parsed
def _slopes(residual: Any, x: Any, longest: Any) -> Any:
    value, slope = quietly(jvp, residual, (x,), (np.ones_like(x),))
    is_valid = (np.abs(value / slope) <= longest) & np.isfinite(slope)
    return np.where(is_valid, slope, np.nan)[()]


@parsed
def roots_of(residual: Any, x: Any, longest: Any) -> Any:
    """As `root_of`, for a number, or for an array whose elements have an equation each."""
    if not order():
        return x
    slope = held(_slopes, residual, frozen(x), longest)
    return _spoilt(quietly(refined, frozen(x), residual, lambda r: r / slope), residual, slope)


@parsed
def evaluated(value: Any, function: Any, *args: Any) -> Any:
    """`value`, which a solver got from this call."""
    return linked(value, quietly(function, *args)) if order() else value


@parsed
def as_tuple(args: Any) -> Any:
    return args if isinstance(args, tuple) else (args,)


@parsed
def number(value: Any) -> Any:
    """What a callback gave for a float."""
    if np.iscomplexobj(value):
        refuse("a solver's callback gives a complex number for a float", "Give one of its parts.")
    return np.asarray(value, np.float64).reshape(())[()]


@parsed
def split(x: Any) -> Any:
    """Real parts and then imaginary parts along the last axis, if there are any."""
    return np.concatenate([np.real(x), np.imag(x)], -1) if np.iscomplexobj(x) else x


@parsed
def joined(x: Any, like: Any) -> Any:
    """The inverse of `split`."""
    return x[..., : like.size] + 1j * x[..., like.size :] if np.iscomplexobj(like) else x
