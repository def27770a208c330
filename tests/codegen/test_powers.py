"""Powers that native code computes without `pow` still have its values at the edges."""

import numpy as np
import pytest

import ad_compiler as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BASES = [0.0, -0.0, 1.0, -2.0, 0.3, 7.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_halves_and_the_slope_of_any_power(dtype):
    def powers(x, exponent):
        halves = [x**1.5, x**2.5, x**-0.5, x**-2.5]
        return halves, ad.grad(lambda x: np.sum(x**exponent))(x)

    x, compiled = np.array(BASES, dtype), ad.compile(powers, backend="numba")
    tolerance = 8 * np.finfo(dtype).eps
    for exponent in np.array([1.0, 1.25, 2.0, -3.0, 11.0], dtype):
        halves, slope = compiled(x, exponent)
        for ours, half in zip(halves, [1.5, 2.5, -0.5, -2.5], strict=True):
            np.testing.assert_allclose(ours, np.float_power(x, half).astype(dtype), tolerance)
        expected = exponent * np.float_power(x, exponent - 1).astype(dtype)
        np.testing.assert_allclose(slope, expected, tolerance)


def test_second_derivatives_by_the_base_and_the_exponent():
    a, b = 1.7, 2.3
    hessian = ad.hessian(ad.compile(lambda p: p[0] ** p[1], backend="python"))(np.array([a, b]))
    mixed = a ** (b - 1) * (1 + b * np.log(a))
    expected = [[b * (b - 1) * a ** (b - 2), mixed], [mixed, a**b * np.log(a) ** 2]]
    np.testing.assert_allclose(hessian, expected, rtol=1e-12)
