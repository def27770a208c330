"""The accuracy of the elementary functions."""

import math

import numpy as np
import pytest
import scipy.special

from ad_compiler.runtime.native.prelude.scalars import LIBM

FLOATS = {"f32": np.float32, "f64": np.float64}
POLYNOMIALS = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf"]
ULP_BOUND = 4
REFERENCES = {
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "erfc": scipy.special.erfc,
    "lgamma": scipy.special.gammaln,
    "tgamma": scipy.special.gamma,
}


def reference(name):
    return REFERENCES.get(name) or getattr(np, name)


def samples(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(random.bytes(40_000 * limits.bits // 8), dtype)
    edges = [0, np.inf, np.nan, 1, limits.max, limits.tiny, limits.smallest_subnormal, 2**20]
    edges += [np.log(limits.max), np.log(limits.smallest_subnormal)]
    half_turns = np.pi / 2 * np.concatenate([np.arange(2000), random.integers(0, 10**6, 20_000)])
    spreads = [random.uniform(0, top, 20_000) for top in (0.5, 2, 8, 110, 750)]
    x = np.concatenate([edges, half_turns, *spreads]).astype(dtype)
    with np.errstate(over="ignore"):
        x = np.concatenate([x, np.nextafter(x[:10], 0), np.nextafter(x[:10], np.inf)])
    return random.permutation(np.concatenate([x, -x, any_bits]))


@pytest.fixture(scope="module")
def polynomials(elementwise):
    return elementwise({(f, t): (t, t, f"{f}(x)") for f in POLYNOMIALS for t in FLOATS})


@pytest.mark.parametrize("element", FLOATS)
@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_are_within_the_ulp_bound(polynomials, name, element):
    dtype = FLOATS[element]
    x = samples(dtype)
    actual = polynomials((name, element), dtype, x)
    with np.errstate(all="ignore"):
        exact = reference(name)(x.astype(np.float64 if name == "erf" else np.longdouble))
        rounded = exact.astype(dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[special], rounded[special])
    numbers = ~np.isnan(rounded)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(rounded[numbers]))
    ulp = np.spacing(np.nextafter(abs(rounded[~special]), 0))
    assert np.max(abs(actual[~special] - exact[~special]) / ulp) <= ULP_BOUND
    # A loop's scalar remainder agrees with its vector body.
    alone = [polynomials((name, element), dtype, x[i : i + 1])[0] for i in range(200)]
    np.testing.assert_array_equal(alone, actual[:200])


@pytest.mark.parametrize("element", FLOATS)
def test_libm_functions(elementwise, element):
    dtype, binary = FLOATS[element], {"atan2", "hypot", "pow", "fmod", "nextafter"}
    run = elementwise(
        {f: (element, element, element, f"{f}(x, y)" if f in binary else f"{f}(x)") for f in LIBM}
    )
    x, y = np.array([[0.25, 0.75, 1.5, 3.25], [2.0, -1.5, 0.625, 3.0]], dtype)
    for name in LIBM:
        with np.errstate(invalid="ignore"):
            expected = reference(name)(x, y) if name in binary else reference(name)(x)
        tolerance = 0 if name == "nextafter" else 16 * np.finfo(dtype).eps
        np.testing.assert_allclose(run(name, dtype, x, y), expected, tolerance, err_msg=name)


@pytest.mark.parametrize("element", FLOATS)
def test_the_vector_power_is_within_an_ulp_and_has_the_special_cases_of_c(elementwise, element):
    dtype, random = FLOATS[element], np.random.default_rng(0)
    limits = np.finfo(dtype)
    edges = [0, 0.5, 1, 2, 3, 2.5, 2.0**60, np.inf, np.nan, limits.max, limits.smallest_subnormal]
    edges = np.array([*edges, *(-x for x in edges), -0.0], dtype)
    bases = np.concatenate(
        [np.exp(random.uniform(-80, 80, 50_000)), random.normal(1, 0.01, 50_000)]
    )
    logarithms = random.uniform(-1.05, 1.05, bases.size) * np.log(limits.max)
    x = np.concatenate([np.repeat(edges, edges.size), bases]).astype(dtype)
    y = np.concatenate([np.tile(edges, edges.size), logarithms / np.log(bases)]).astype(dtype)
    actual = elementwise({"pow": (element,) * 3 + ("vector_pow(x, y)",)})("pow", dtype, x, y)
    with np.errstate(all="ignore"):
        exact = np.power(x.astype(np.longdouble), y.astype(np.longdouble))
        rounded = exact.astype(dtype)
        is_near = np.abs(actual - rounded) <= np.spacing(np.abs(rounded))
    is_same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    assert np.all(is_near | is_same)
    assert np.all(np.isnan(rounded) | (np.signbit(actual) == np.signbit(rounded)))
