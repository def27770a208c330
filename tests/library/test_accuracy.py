"""Native values and derivatives, each to a few roundings of its own size."""

import math

import numpy as np
import pytest
from scipy import special, stats

import ad_compiler as ad

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = [0.0, -0.0, 0.5, 1, -1, 2, -2, 3, np.inf, -np.inf, np.nan]
SIZES = 10.0 ** np.r_[-300:301:50, -30:31:6, -2:2.9:0.3]
# Beside the roots of logit, ndtri and digamma.
BESIDE = np.add.outer([0.5, 1.4616321449683623], [-1e-9, 1e-13, 1e-5]).ravel()
LINE = np.r_[EDGES, SIZES, -SIZES[SIZES < 1e3], BESIDE]
COARSE = np.r_[EDGES, -2.5, -3, 1e-200, 1e-5, 7.3, 60, 1e200]

UNARY = ["digamma", "entr", "erf", "erfc", "erfcinv", "erfinv", "expit", "expm1", "gamma"]
UNARY += ["gammaln", "log1p", "log_expit", "log_ndtr", "loggamma", "logit", "ndtr", "ndtri"]
UNARY += ["softplus"]
BINARY = ["beta", "betaln", "kl_div", "rel_entr", "xlog1py", "xlogy"]


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    """In place of the folder's fixture: these are about the native functions."""
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


def assert_near(got, want, label, roundings=64):
    """A result as small as `exp(-k)` has `k` times the error of its exponent."""
    info = np.finfo(want.dtype)
    size = np.abs(want.astype(float))
    allowed = roundings * info.eps * size * (1 + abs(np.log(size + 1e-300)) / 16) + 4 * info.tiny
    is_near = (abs(got - want) <= allowed) & np.isfinite(want)
    wrong = ~(is_near | (got == want) | np.isnan(got) & np.isnan(want))
    assert got.dtype == want.dtype, label
    assert not wrong.any(), (label, np.argwhere(wrong), got[wrong], want[wrong])


def together(functions):
    return lambda *x: [function(*x) for function in functions]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_functions_of_one_number(dtype):
    every, x = together([getattr(special, name) for name in UNARY]), LINE.astype(dtype)
    for name, got, want in zip(UNARY, ad.compile(every)(x), every(x), strict=True):
        assert_near(got, want, name)


def test_special_functions_of_two_numbers():
    every, pair = together([getattr(special, name) for name in BINARY]), (COARSE[:, None], COARSE)
    for name, got, want in zip(BINARY, ad.compile(every)(*pair), every(*pair), strict=True):
        # These overflow in SciPy where they need not, or give a pole any sign.
        known = np.isfinite(want) if name in ("beta", "betaln", "kl_div") else ...
        assert_near(got[known], want[known], name)


def test_counts_are_whole():
    def counts(n, k):
        return special.comb(n, k), special.factorial(k)

    n, k = np.arange(51.0)[:, None], np.arange(51.0)
    ways, orders = ad.compile(counts)(n, k)
    assert ways.tolist() == [[math.comb(i, j) for j in range(51)] for i in range(51)]
    assert orders[:23].tolist() == [math.factorial(j) for j in range(23)]


def test_densities_of_large_counts():
    def densities(n, k):
        return stats.binom.pmf(k, n, 0.25), stats.beta.pdf(0.25, k, n - k)

    n = np.array([400.0, 4e4, 4e8])
    k = n / 4 + np.sqrt(n)
    np.testing.assert_allclose(ad.compile(densities)(n, k), densities(n, k), rtol=1e-11)


def test_a_small_term_counts_in_logsumexp():
    def totals(x):
        return special.logsumexp(x), special.logsumexp(x, b=[1, 2]), np.logaddexp.reduce(x)

    x = np.array([0.0, -40.0])
    np.testing.assert_allclose(ad.compile(totals)(x), totals(x), rtol=1e-14)


def logistic_slope(x):
    return special.expit(x) * special.expit(-x)


def mills(x):
    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


# A function, and its derivative in a form that holds in float64 for these points.
SLOPES = {
    "tanh": (np.tanh, lambda x: 4 * logistic_slope(2 * x)),
    "expit": (special.expit, logistic_slope),
    "softplus": (special.softplus, special.expit),
    "log_expit": (special.log_expit, lambda x: special.expit(-x)),
    "log_ndtr": (lambda x: special.log_ndtr(-abs(x)), lambda x: -np.sign(x) * mills(-abs(x))),
    "arctan2": (lambda x: np.arctan2(x, 400), lambda x: 400 / np.hypot(x, 400) ** 2),
    "hypot": (lambda x: np.hypot(x, 300), lambda x: x / np.hypot(x, 300)),
    "arctan": (np.arctan, lambda x: 1 / (1 + x * x)),
    "arcsinh": (np.arcsinh, lambda x: 1 / np.hypot(x, 1)),
    "log10": (lambda x: np.log10(abs(x)), lambda x: 1 / x / np.log(10)),
    "logaddexp2": (lambda x: np.logaddexp2(x, 0), lambda x: special.expit(x * np.log(2))),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_slopes_in_the_tails(dtype):
    functions = [function for function, _ in SLOPES.values()]

    def slopes(x):
        return [ad.grad(lambda x, f=f: f(x))(x) for f in functions]

    x = np.outer([-1, 1], [1e-3, 0.7, 4, 9, 19, 25, 40, 300, 6e4]).ravel().astype(dtype)
    for (name, (_, slope)), got in zip(SLOPES.items(), ad.compile(slopes)(x), strict=True):
        assert_near(
            got, slope(x.astype(float)).astype(dtype), name, 4 if dtype == np.float16 else 64
        )


# A function, a point, and the gradient there.
EXTREMES = {
    "huge angle": (lambda x: np.arctan2(x[0], x[1]), [3e200, 4e200], [16e-202, -12e-202]),
    "tiny angle": (lambda x: np.arctan2(x[0], x[1]), [3e-200, 4e-200], [16e198, -12e198]),
    "arccosh": (lambda x: np.arccosh(x[0]), [1e200], [1e-200]),
    "quotient": (lambda x: x[0] / x[1], [1e-300, 1e-200], [1e200, -1e100]),
    "fmod": (lambda x: np.fmod(x[0], x[1]), [1, 0.1], [1, -9]),
    "product that underflows": (np.prod, [1e-200, 1e-200, 2], [2e-200, 2e-200, 0]),
    "product of unlike sizes": (np.prod, [1e-100, 1e-100, 1e200, 1e200], [1e300, 1e300, 1, 1]),
    "curvature of hypot": (ad.grad(lambda x: np.hypot(x[0], 1)), [1e9], [1e-27]),
    "curvature of softplus": (ad.grad(special.softplus), [-40, 40], [math.exp(-40)] * 2),
    "row of -inf": (lambda x: special.logsumexp(x), [-np.inf, -np.inf], [0, 0]),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_gradients_at_extreme_points(name, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    function, point, expected = EXTREMES[name]
    gradient = ad.grad(lambda x: function(x))(np.array(point, float))
    np.testing.assert_allclose(gradient, expected, rtol=1e-13)
