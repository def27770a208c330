"""The conditions of Karush, Kuhn and Tucker, as the equation of a minimum.

The bounds and constraints that hold the minimum in place become equations, and the others are left
out. Which do is a constant to derivatives.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import parsed
from ad_compiler.runtime.api.gradients import grad
from ad_compiler.runtime.api.vmap_jacobians import jacfwd
from ad_compiler.solvers.callbacks import quietly
from ad_compiler.solvers.equations import root_of
from ad_compiler.solvers.steering import frozen, held, order

# Interior-point methods stop about so far from the limit that holds them, relative to its size.
_NEAR = 1e-3


@parsed
def _held_at(x: Any, limits: Any, slope: Any, curvature: Any) -> Any:
    """Which elements are near their lower, and their upper bound, and would step over it."""
    (lower, upper), near = limits, _NEAR * (1 + np.abs(x))
    reach = slope / np.maximum(np.abs(curvature), 1e-300)
    at_lower = (x - lower <= np.minimum(near, reach)) | (lower == upper)
    return at_lower, ~at_lower & (upper - x <= np.minimum(near, -reach))


@parsed
def _active_bounds(cost: Any, x: Any, limits: Any) -> Any:
    curvature = np.diagonal(quietly(jacfwd(grad(cost)), x))
    return _held_at(x, limits, quietly(grad(cost), x), curvature)


@parsed
def _stationarity(slope: Any, x: Any, limits: Any, at_lower: Any, at_upper: Any) -> Any:
    return np.where(at_lower, x - limits[0], np.where(at_upper, x - limits[1], slope))


@parsed
def minimum_of(cost: Any, x: Any, limits: Any, longest: Any) -> Any:
    """The vector `x`, with the derivatives of a minimum between `limits`, which may be None."""
    if not order():
        return x
    if limits is None:
        return root_of(grad(cost), x, longest)
    active = held(_active_bounds, cost, frozen(x), limits)
    return root_of(lambda x: _stationarity(grad(cost)(x), x, limits, *active), x, longest)


@parsed
def _active_set(cost: Any, margins: Any, is_equality: Any, x: Any, limits: Any) -> Any:
    """Also the multipliers, which SciPy's methods do not all report."""
    slope, normals, gaps = quietly(grad(cost), x), quietly(jacfwd(margins), x), quietly(margins, x)
    curvature = np.diagonal(quietly(jacfwd(grad(cost)), x))
    near, lengths = _NEAR * (1 + np.abs(x)), np.sum(normals**2, 1)
    is_active = is_equality | (gaps <= np.abs(normals) @ near)
    is_free = (x - limits[0] > near) & (limits[1] - x > near)
    at_lower = at_upper = ~is_free
    multipliers = np.zeros(len(gaps))
    for _ in range(3):  # what is near but does not push is dropped, and the rest fitted again
        pushing = np.where(is_active[:, None] & is_free, normals, 0.0)
        multipliers = np.linalg.lstsq(pushing.T, np.where(is_free, slope, 0.0))[0]
        at_lower, at_upper = _held_at(x, limits, slope - multipliers @ normals, curvature)
        is_free = ~(at_lower | at_upper)
        pushes = multipliers * lengths >= np.maximum(gaps, 0.0) * np.max(np.abs(curvature))
        is_active = is_equality | (is_active & pushes)
    return at_lower, at_upper, is_active, np.where(is_active, multipliers, 0.0)


@parsed
def constrained_minimum_of(
    cost: Any, margins: Any, is_equality: Any, x: Any, limits: Any, longest: Any
) -> Any:
    """As `minimum_of`, where `margins(x)` is zero if `is_equality`, and else not negative."""
    x, count = frozen(x), len(x)
    at_lower, at_upper, is_active, found = held(_active_set, cost, margins, is_equality, x, limits)

    def conditions(unknowns: Any) -> Any:
        x, multipliers = unknowns[:count], unknowns[count:]
        slope = grad(lambda x: cost(x) - np.sum(multipliers * np.where(is_active, margins(x), 0)))(
            x
        )
        stationarity = _stationarity(slope, x, limits, at_lower, at_upper)
        return np.concatenate([stationarity, np.where(is_active, margins(x), multipliers)])

    longest = np.concatenate([np.full(count, longest), np.full(len(found), np.inf)])
    return root_of(conditions, np.concatenate([x, found]), longest)[:count]
