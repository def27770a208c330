"""Splines and filters: objects that change, bad input, and one record of each kind natively."""

import numpy as np
import pytest
from library import checks
from library.records import THOROUGH
from scipy import interpolate as ip
from scipy import ndimage, signal

import ad_compiler as ad

X = np.linspace(0, 3, 7)
Y = np.sin(X)


def _scale_coefficients(spline):
    spline.c = 2 * spline.c


def _scale_values(grid):
    grid.values[...] *= 2


@pytest.mark.parametrize(
    ("made", "change"),
    [
        (lambda: ip.CubicSpline(X, Y), _scale_coefficients),
        (lambda: ip.CubicSpline(X, Y), lambda spline: spline.extend(np.ones((5, 1)), [9.0])),
        (lambda: ip.make_interp_spline(X, Y), _scale_coefficients),
        (lambda: ip.UnivariateSpline(X, Y, s=1), lambda spline: spline.set_smoothing_factor(0)),
        (lambda: ip.RegularGridInterpolator([X], Y.copy(), "linear", False, None), _scale_values),
    ],
)
def test_an_interpolator_from_outside_is_never_stale(made, change):
    interpolator, x = made(), np.array([0.2, 1.1, 3.4])
    compiled = ad.compile(lambda x: interpolator(x))
    before = compiled(x)
    change(interpolator)
    assert not np.allclose(interpolator(x), before)
    np.testing.assert_allclose(compiled(x), interpolator(x), 1e-12)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: ip.PchipInterpolator(-x, Y)(1.0),
        lambda x: ip.make_interp_spline(x * (x < 2), Y).c,
        lambda x: ip.splev(x + 1, ip.splrep(x, Y), ext=2),
        lambda x: ip.interpn([X], Y, x + 1),
        lambda x: signal.lfilter([1.0], x, Y),
        lambda x: signal.sosfilt(x[:6], Y),
    ],
)
def test_bad_data_raises_as_in_scipy(program):
    for function in (program, ad.compile(program)):
        with pytest.raises(ValueError):
            function(X)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lambda y: ip.UnivariateSpline(X, y)(1.0), "a smoothing spline"),
        (lambda y: ip.RBFInterpolator(X[:, None], y, 3)([[1.0]]), "neighbors=3"),
        (lambda y: ndimage.gaussian_filter(y.astype(int), 1.0), "ndimage` in int64"),
    ],
)
def test_refusals(program, cause):
    with pytest.raises(ad.CompileError, match=cause):
        ad.compile(program)(Y)


def test_a_refusal_beside_a_global_nan_keeps_its_cause():
    with pytest.raises(ad.CompileError, match="a smoothing spline"):
        missing = np.nan
        ad.compile(lambda y: missing + ip.UnivariateSpline(X, y)(1.0))(Y)


@pytest.mark.parametrize(
    "label",
    [
        "scipy.interpolate.make_interp_spline-1",
        "scipy.ndimage.gaussian_filter",
        "scipy.signal.lfilter",
        "scipy.stats.rv_continuous.cdf",
    ],
)
def test_natively(label, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    checks.check_values([THOROUGH[label]])
