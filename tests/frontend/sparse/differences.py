"""An objective against plain Python and central differences."""

import warnings

import numpy as np

import ad_compiler as ad

POINT = np.array([1.2, 0.7, 1.9, 0.5, 1.4, 0.9])
DIRECTION = np.random.default_rng(0).standard_normal(6)
STEP = 1e-6


def slope(function):
    above, below = (function(POINT + h * DIRECTION) for h in (STEP, -STEP))
    return (above - below) / (2 * STEP)


def check_gradient(objective):
    with warnings.catch_warnings(action="ignore"):  # SciPy's advice on formats
        expected = objective(POINT), slope(objective)
    value, gradient = ad.value_and_grad(objective)(POINT)
    np.testing.assert_allclose(value, expected[0], rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(gradient @ DIRECTION, expected[1], rtol=1e-6, atol=1e-6)


def check_second_order(objective):
    """Forward over reverse, and reverse over forward."""
    expected = slope(ad.grad(objective))
    forward = ad.hvp(objective)(POINT, DIRECTION)
    reverse = ad.grad(lambda x: ad.jvp(objective, x, DIRECTION)[1])(POINT)
    scale = 1 + np.abs(expected).max()
    np.testing.assert_allclose(forward, expected, rtol=0, atol=1e-5 * scale)
    np.testing.assert_allclose(reverse, forward, rtol=0, atol=1e-9 * scale)
