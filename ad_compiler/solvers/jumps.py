"""A jump of an integrand adds a term to the derivative if it moves, which no formula here has."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.state.protocols import parsed

MOVING_JUMP = (
    "a differentiated value moves a jump of the function that is integrated, or for a second "
    "derivative a kink\n"
    "End one integration at the jump, by a limit or an event, and start another there."
)


@parsed
def jumps_between(f: Any, a: Any, b: Any) -> Any:
    """By bisection towards the larger change, which dwindles if `f` is continuous."""
    f_a, f_b = f(a), f(b)
    scale = np.abs(f_b - f_a) + 1e-5 * (np.abs(f_a) + np.abs(f_b)) + 1e-300
    for _ in range(30):
        middle = (a + b) / 2
        value = f(middle)
        left, right = np.max(np.abs(value - f_a) / scale), np.max(np.abs(f_b - value) / scale)
        if not max(left, right) > 1e-3:
            return False
        if left > right:
            b, f_b = middle, value
        else:
            a, f_a = middle, value
    return True
