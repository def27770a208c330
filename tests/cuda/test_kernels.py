"""Each way of sharing a nest among threads, against NumPy. The third call replays a graph."""

import re

import numpy as np
import pytest
from scipy import special

import ad_compiler as ad
from ad_compiler.codegen.cuda.scalars import Lines
from ad_compiler.codegen.cuda.tuning import BLOCK_THREADS
from ad_compiler.codegen.kernels.nests import Compute
from ad_compiler.ir.nodes import Var
from ad_compiler.ir.types import FLOAT64, Type
from ad_compiler.primitives.core import PRIMITIVES
from ad_compiler.primitives.elementwise import Elementwise
from ad_compiler.runtime.cuda import emulation

generator = np.random.default_rng(0)


def normal(*shape, dtype=np.float64):
    return generator.normal(size=shape).astype(dtype)


@pytest.fixture
def n(device):
    """An odd size that needs several blocks."""
    return 1237 if device.threads == BLOCK_THREADS else 11


def assert_agrees(function, *arguments, calls=1, tolerance=1e-11):
    compiled = ad.compile(function)
    with np.errstate(all="ignore"):
        expected = function(*(np.copy(x) if np.ndim(x) else x for x in arguments))
    for _ in range(calls):
        results = compiled(*(np.copy(x) if np.ndim(x) else x for x in arguments))
        for position, (got, wanted) in enumerate(zip(results, expected, strict=True)):
            assert np.asarray(got).dtype == np.asarray(wanted).dtype, position
            if np.asarray(got).dtype.kind == "f":
                np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=f"{position}")
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=f"{position}")


def test_reductions_over_each_set_of_axes(n):
    def reductions(x):
        sums = [x.sum(axes) for axes in (0, 1, 2, (0, 1), (0, 2), (1, 2), None)]
        return *sums, x.max(0), x.min((1, 2)), (x > 2).any(0), (x > -9).all(), x[:3].prod((0, 1))

    assert_agrees(reductions, normal(n, 3, 9), calls=3)


def test_long_reductions_are_split_among_blocks(n):
    def reductions(x, counts):
        return x.sum(), x.max(), x.sum(0), x.T.min(1), (x > 3).any(), counts.sum(), counts.max()

    x = normal(40 * n, 2)
    assert_agrees(reductions, x, (x * 40).astype(np.int8), calls=3)


def test_many_sums_in_one_kernel_fit_in_shared_memory(n):
    waves = [lambda x, k=k: np.sum(np.sin(k * x)) for k in range(2, 32)]

    def sums(x):
        return [wave(x) for wave in waves]

    x = normal(3 * n)
    kernels = ad.source(sums, x).lowered.split("@cuda.jit")
    assert max(text.count("sin(") for text in kernels) > 24
    assert max(text.count("cuda.shared.array") for text in kernels) * 8 * BLOCK_THREADS <= 48 << 10
    assert_agrees(sums, x)


def test_a_nan_survives_a_maximum(n):
    x = normal(n, 9)
    x[n // 2, 4] = np.nan
    assert_agrees(lambda x: (x.max(), x.min(0), x.max(1)), x)


def test_rows_with_several_passes(n):
    def rows(x, gain):
        centred = x - x.mean(1, keepdims=True)
        scaled = centred / np.sqrt((centred**2).mean(1, keepdims=True)) * gain
        powers = np.exp(scaled - scaled.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True), scaled.sum(0), powers[:, ::-1] * scaled

    assert_agrees(rows, normal(n, 37), normal(37), calls=3)


def test_empty_arrays():
    assert_agrees(
        lambda x, w: (x + 1, x.sum(), x.sum(0), x @ w, x.T @ x), normal(0, 9), normal(9, 9)
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.int32, np.int64])
def test_colliding_additions(n, dtype):
    def scatter(totals, places, values):
        np.add.at(totals, places, values)
        return (totals,)

    places, values = generator.integers(-5, 5, 2 * n), generator.integers(-2, 3, 2 * n)
    assert_agrees(scatter, np.zeros(5, dtype), places, values.astype(dtype))


def test_the_last_of_two_writes_wins(n):
    def scatter(x, places, rows):
        x[places] = rows
        return (x,)

    assert_agrees(scatter, normal(4, 3), generator.integers(4, size=n), normal(n, 3))


def test_bfloat16_is_rounded_after_each_operation(n):
    def chain(x, y):
        return x * y + x, (y.double() / 3).bfloat16()

    x, y = (ad.Tensor(normal(n), ad.bfloat16) for _ in "xy")
    for got, wanted in zip(ad.compile(chain)(x, y), chain(x, y), strict=True):
        assert (got.dtype, got.tolist()) == (ad.bfloat16, wanted.tolist())


def test_float16_is_rounded_after_each_operation(n):
    def chain(x, y):
        return (
            x * y + x,
            x * 300 * 300,
            y.astype(np.float64) / 3,
            (y.astype(float) / 3).astype(x.dtype),
        )

    assert_agrees(chain, normal(n, dtype=np.float16), normal(n, dtype=np.float16), tolerance=0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64])
def test_integer_edges(dtype):
    def edges(a, b):
        return (
            a + b,
            a - b,
            a * b,
            a // b,
            a % b,
            a << b,
            a >> b,
            -a,
            abs(a),
            a ** (b & 7),
        )

    limits = np.iinfo(dtype)
    values = np.array([limits.min, -3, -1, 0, 1, 2, 7, 64, limits.max]).astype(dtype)
    assert_agrees(edges, *(x.ravel() for x in np.meshgrid(values, values)))


def test_float_edges():
    def edges(a, b):
        tests = np.isnan(a), np.isinf(a), np.isfinite(a), np.signbit(a), a < b
        return a // b, a % b, np.fmod(a, b), a**b, np.maximum(a, b), np.nextafter(a, b), *tests

    values = np.array([-np.inf, -7.5, -2, -0.0, 0, 0.1, 3, np.inf, np.nan])
    assert_agrees(edges, *(x.ravel() for x in np.meshgrid(values, values)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_functions(dtype, tolerance):
    functions = [getattr(special, name) for name in ("erf", "erfc", "gamma", "gammaln")]
    names = """arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh exp exp2 expm1 floor
        log log10 log1p log2 rint sin sinh sqrt tan tanh trunc"""
    functions += [getattr(np, name) for name in names.split()]

    def every(x):
        return *[function(x) for function in functions], np.arctan2(x, 2), np.hypot(x, 2)

    assert_agrees(every, np.array([-2.5, -0.3, 0.6, 1.5], dtype), tolerance=tolerance)


def test_products_of_any_layout(n):
    def products(a, b, stack):
        rows = a[:5]
        mixed = stack.transpose(1, 0, 2, 3) @ stack.transpose(1, 0, 3, 2)
        return (
            a @ b,
            b.T @ rows.T,
            rows[::-1, ::2] @ b[::2],
            a.T[:3] @ a[:, :4],
            mixed,
            a @ b[:, :1],
        )

    assert_agrees(products, normal(n, 35), normal(35, 6), normal(2, 3, 4, 5), calls=3)


def test_scans_and_sorting(n):
    def routines(x, ties):
        scans = np.cumsum(x, 0), np.cumprod(x, 1), np.maximum.accumulate(x, 0)
        found = np.searchsorted(np.sort(ties), ties), np.searchsorted(np.sort(ties), ties, "right")
        return *scans, np.argsort(ties, kind="stable"), np.sort(x, 0), *found, x[x > 0]

    ties = generator.integers(5, size=n).astype(float)
    ties[3] = np.nan
    assert_agrees(routines, normal(n, 5), ties)


def test_every_primitive_on_floats_is_spelled_in_words_that_kernels_have():
    x, missing = Var(Type(FLOAT64)), {}
    for name, op in PRIMITIVES.items():
        if isinstance(op, Elementwise) and not re.search(
            "shift|ndtri|polygamma|scipy.special", name
        ):
            text = Lines().scalar(Compute(op, FLOAT64, FLOAT64, (x, x, x)))
            missing[name] = set(re.findall(r"(\w+)\(", text)) - emulation.WORDS.keys()
    assert len(missing) > 60 and not any(missing.values())


@pytest.mark.parametrize("repeats", [1, 40])
def test_a_product_keeps_numpys_order(repeats):
    """Any two large factors overflow together."""
    x = np.tile([1e200, 1e-200, 2e200, 1e-200], (3, repeats))

    def products(x):
        return np.prod(x[0]), np.prod(x, 1), np.prod(np.array([x[0, k] for k in range(4)]))

    for found, expected in zip(ad.compile(products)(x), products(x), strict=True):
        np.testing.assert_allclose(found, expected)
