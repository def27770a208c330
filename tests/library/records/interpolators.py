"""Splines and interpolators. A method or a private step is reached by what calls it."""

import numpy as np
from scipy import interpolate as ip

X = np.array([-2.0, -1.1, -0.7, 0.2, 0.8, 1.9, 2.4])
Y = np.cos(2 * X)
TABLE_2D = np.sin(X[:, None] + 0.7 * X[:5] ** 2)
SITES = np.random.default_rng(0).normal(size=(9, 2))
KNOTS = np.array([-2.0, -2, -2, -1, 0.3, 1, 2.4, 2.4, 2.4])

# These are made outside, and called at differentiated points.
CUBIC, BSPLINE = ip.CubicSpline(X, TABLE_2D.T, axis=1), ip.make_interp_spline(X, Y)
LEGACY, SMOOTH = ip.interp1d(X, Y, "cubic", bounds_error=False), ip.UnivariateSpline(X, Y, s=0.1)
TCK, SURFACE = ip.splrep(X, Y, s=0.1), ip.RectBivariateSpline(X, X[:5], TABLE_2D, s=0.01)
GRID = ip.RegularGridInterpolator((X, X[:5]), TABLE_2D, "cubic", False, None)
RADIAL = ip.RBFInterpolator(SITES, np.sin(SITES), kernel="quintic")
POLYNOMIAL = ip.BarycentricInterpolator(X, Y)


def _names(text):
    return " ".join(f"scipy.interpolate.{name}" for name in text.split())


def _closed(y):
    return np.append(y, y[0])


def _uses(spline, x, s):
    return spline(x), spline(s, 1), spline.derivative(2)(x), spline.antiderivative()(x)


def _cubic(bc_type):
    return lambda f, rising, v, w: ip.CubicSpline(rising, _closed(v[1:]), bc_type=bc_type)(2 * w)


TABLE = {
    _names("_ppoly.evaluate"): [
        *map(_cubic, ("not-a-knot", "natural", "periodic", ((1, 0.5), (2, -1.0)))),
        lambda f, v, s: (CUBIC(v), CUBIC(s, 2), CUBIC(9 * s, extrapolate=False), CUBIC(v, 4)),
        lambda f, long, v: abs(ip.CubicSpline(X, long[:7] + 1j * long[7:14]).antiderivative()(v)),
        lambda f, rising, v, w: ip.PchipInterpolator(rising, v)(w),
        lambda f, rising, v, unit: ip.Akima1DInterpolator(rising, v, method="makima")(unit),
        lambda f, rising, v, w, unit: ip.CubicHermiteSpline(rising, v, w)(unit),
    ],
    _names("PPoly._ensure_c_contiguous"): lambda f, m, rising, v: ip.PPoly(m, rising[::-1])(v),
    _names("_ppoly.fix_continuity"): lambda f, m, rising, v, s: (
        *_uses(ip.PPoly(m, rising), v, s),
        CUBIC.antiderivative(2)(s),
    ),
    _names("_ppoly.integrate"): lambda f, m, rising, s: (
        ip.PPoly(m, rising).integrate(3, -s),
        ip.PPoly(m, rising[::-1]).integrate(-1, s),
        ip.PPoly(m, rising, "periodic").integrate(-s, 9.5),
        CUBIC.integrate(s, 5, extrapolate=False),
    ),
    _names("_ppoly.real_roots"): lambda f, rising, v, w, m, s: (
        ip.CubicHermiteSpline(rising, v, w).solve(s / 9),
        ip.PPoly(m[:2], rising).roots(extrapolate=False),
    ),
    _names("_ppoly.evaluate_bernstein"): lambda f, m, rising, v: [
        ip.BPoly(m, rising)(v, nu) for nu in (0, 1, 3)
    ],
    _names("BSpline.__call__"): [
        lambda f, long, s, v: ip.BSpline(KNOTS + s / 9, long[:6], 2)(2 * v),
        lambda f, m, v, s: (
            f(BSPLINE, m, 1),
            f(BSPLINE, 9 * v, 0, "periodic"),
            f(BSPLINE, 9 * s, 0, False),
        ),
        lambda f, v: LEGACY(v / 2),
    ],
    _names("BSpline.derivative BSpline.antiderivative"): lambda f, long, v: f(
        ip.BSpline(KNOTS, long.reshape(4, 6), 2, axis=1), 2
    )(v),
    _names("BSpline.design_matrix"): lambda f, unit, s: f(unit, KNOTS + s / 9, 2).toarray(),
    _names("BSpline.integrate"): lambda f, s: [
        float(f(BSPLINE, 9, -s, extrapolate)) for extrapolate in (True, False, "periodic")
    ],
    _names("make_interp_spline"): [
        lambda f, rising, v, w: [f(rising, v, k)(w) for k in (0, 1, 3)],
        lambda f, rising, v, s: f(rising, v, bc_type=("natural", [(1, s)])).tck,
        lambda f, rising, v, w: [f(rising, _closed(v[1:]), k, None, "periodic")(w) for k in (2, 3)],
        lambda f, m, s: f(X[:4], m, 2, axis=1)(s),
        lambda f, long, v: abs(f(X, long[:7] + 1j * long[7:14])(v)),
        lambda f, rising, v, unit: ip.interp1d(rising, v, "quadratic")(unit),
    ],
    _names("make_lsq_spline"): lambda f, long, v: f(X, long[:7], KNOTS, 2, 2 + long[7:14] / 9)(v),
    _names("splrep"): [
        lambda f, rising, v: (*f(rising, v), *f(rising, v, k=2, xb=-3.0)),
        lambda f, long: (*f(X, long[:7], t=[0.1]), *f(X, _closed(long[:6]), per=1)),
    ],
    _names("make_smoothing_spline"): lambda f, long, s, v: f(
        X + long[:7] / 50, long[7:14], 3 + long[14:21], s
    )(v),
    _names("splprep"): [
        lambda f, v, w, unit: ip.splev(unit, f([v, w], s=0, k=2)[0]),
        lambda f, v, w, unit: (
            ip.splev(unit, f([_closed(v), _closed(w)], s=0, per=True)[0], 1)[0] / 99
        ),
    ],
    _names("UnivariateSpline.derivatives"): lambda f, s: f(SMOOTH, s),
    _names("splev"): lambda f, v, s: (
        *[f(3 * v, TCK, der, ext) for der in (0, 1) for ext in (0, 1, 3)],
        f(s, BSPLINE),
        f(s, (TCK[0], [TCK[1], s * TCK[1]], 3)),
    ),
    _names("splint"): lambda f, s: f(-9, s, TCK),
    _names("splder splantider"): lambda f, s: f((TCK[0], s * TCK[1], 3), 2),
    _names("UnivariateSpline.__init__"): lambda f, rising, v, w: ip.UnivariateSpline(
        rising, v, s=0, ext="const"
    )(w),
    _names("InterpolatedUnivariateSpline.__init__"): lambda f, rising, v, w, s: _uses(
        ip.InterpolatedUnivariateSpline(rising, v), w, s
    ),
    _names("LSQUnivariateSpline.__init__"): lambda f, long, s: [
        (each.get_coeffs(), each.get_knots(), each.get_residual())
        for each in [ip.LSQUnivariateSpline(X, long[:7], [s], k=2)]
    ],
    _names("UnivariateSpline.__call__"): lambda f, v, s: (f(SMOOTH, v), f(SMOOTH, s, 1, "zeros")),
    _names("UnivariateSpline.derivative UnivariateSpline.antiderivative"): lambda f, v: f(SMOOTH)(
        v
    ),
    _names("UnivariateSpline.integral"): lambda f, s: f(SMOOTH, s, 9),
    _names("RectBivariateSpline.__init__"): lambda f, rising, long, v, w: ip.RectBivariateSpline(
        rising, X[:4], long[:20].reshape(5, 4), ky=2
    ).ev(v, w),
    _names("BivariateSpline.__call__"): lambda f, rising, v, s: (
        f(SURFACE, rising, s),
        f(SURFACE, 2 * v, s, 1, 1, False),
    ),
    _names("BivariateSpline.integral"): lambda f, s: f(SURFACE, -s, 9, 0.5, -s),
    _names("RegularGridInterpolator.__init__"): lambda f, rising, long, tall, s: [
        ip.RegularGridInterpolator((rising, -X[:4]), long[:20].reshape(5, 4), method, False, s)(
            tall + 1
        )
        for method in ("linear", "nearest", "cubic_legacy")
    ],
    _names("RegularGridInterpolator.__call__"): lambda f, v, s, triple: (
        f(GRID, (v, s)),
        f(GRID, triple[:2], nu=(1, 0)),
        f(GRID, (s, s), "linear"),
    ),
    _names("interpn"): lambda f, cube, unit: (
        f((X[:2], X[:3]), cube, np.stack([unit / 2 - 2, unit - 2], -1)),
        abs(f([X[:2]], cube[:, 0, 0] + 1j, unit / 2 - 2)),
    ),
    _names("RBFInterpolator.__init__"): [
        lambda f, long, tall: ip.RBFInterpolator(long[:16].reshape(8, 2), long[16:])(tall),
        lambda f, long, tall, s: [
            ip.RBFInterpolator(SITES, long[:9], None, s, kernel, 3 * s, degree)(tall)
            for kernel, degree in [("gaussian", -1), ("multiquadric", None), ("cubic", 2)]
        ],
    ],
    _names("RBFInterpolator.__call__"): lambda f, tall, s: (
        f(RADIAL, tall),
        f(RADIAL, SITES + (s - 0.37)),
    ),
    # The points are the nodes.
    _names("BarycentricInterpolator._evaluate"): lambda f, v, s: (
        POLYNOMIAL(v),
        POLYNOMIAL(X + (s - 0.37)),
    ),
}
