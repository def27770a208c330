"""A few batches of records on the native back end, which together use every primitive."""

import numpy as np
import pytest
from library import checks
from library.records import RECORDS
from library.records.samples import SAMPLES

import ad_compiler as ad
from ad_compiler.primitives import (
    determinants,
    elementwise,
    least_squares,
    matrices,
    memory,
    reductions,
    routines,
    spectra,
    views,
)
from ad_compiler.primitives.core import Primitive
from ad_compiler.primitives.markers import Marker


def labels(prefix, names):
    return [prefix + name for name in names.split()]


# Their derivatives are checked too.
DIFFERENTIATED = {
    "scalars": [label for label in RECORDS if label.startswith("math.")],
    "indexing": ["write separated arrays", "write through views", "read mask"],
    "operators": ["operators", "extremes", "run-time broadcast", "numpy.convolve", "numpy.where"],
    "windows": ["numpy.lib.stride_tricks.sliding_window_view"],
    "scans": labels("numpy.", "cumprod maximum.accumulate logaddexp.accumulate"),
    "solvers": labels("numpy.linalg.", "solve cholesky-1 slogdet-1 det-1"),
}
EVALUATED = {
    "integers": ["integer operators", *labels("numpy.", "invert signbit rint all any prod-1")],
    "order": labels("numpy.", "sort searchsorted max min minimum.accumulate cumulative_sum"),
    "special": [*labels("scipy.special.", "ndtri polygamma expit"), "numpy.logaddexp"],
    "shapes": labels("numpy.", "stack clip vectorize"),
    "factors": labels("numpy.linalg.", "inv solve-1 eigh svd svd-2 qr qr-1 pinv lstsq norm"),
    "triangles": labels("scipy.linalg.", "solve_triangular solve_triangular-1"),
    "host routines": ["complex"],
}
COMPLEX_SLOGDET = RECORDS["numpy.linalg.slogdet"]._replace(
    program=lambda a: np.linalg.slogdet(a + 1j * a.T)[:], samples=(SAMPLES["square"],)
)


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


def records(batch):
    return [COMPLEX_SLOGDET if label == "complex" else RECORDS[label] for label in batch]


def differentiable(batch):
    return list(filter(checks.is_differentiable, records(batch)))


@pytest.mark.parametrize("name", DIFFERENTIATED | EVALUATED)
def test_values(name, native):
    checks.check_values(records((DIFFERENTIATED | EVALUATED)[name]))


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_derivatives(name, native):
    checks.check_derivatives(differentiable(DIFFERENTIATED[name]))


def test_the_batches_use_every_primitive_that_has_a_derivative(monkeypatch):
    unused = {
        primitive.name
        for module in (
            determinants,
            elementwise,
            least_squares,
            matrices,
            memory,
            reductions,
            routines,
            spectra,
            views,
        )
        for primitive in vars(module).values()
        if isinstance(primitive, Primitive) and not isinstance(primitive, Marker)  # no native code
        if primitive.vjp or primitive.linear or any(getattr(primitive, "partials", ()))
    }
    emit = Primitive.emit

    def noting(primitive, *args, **attrs):
        unused.discard(primitive.name)
        return emit(primitive, *args, **attrs)

    monkeypatch.setattr(Primitive, "emit", noting)
    for batch in EVALUATED.values():
        checks.check_values(records(batch))
    for batch in DIFFERENTIATED.values():
        checks.check_derivatives(differentiable(batch))
    only_for_tensors = {"relu", "integer_quotient", "integer_mean"}
    only_for_readers = {"alias"}
    # A pass puts these in without emitting them. test_singular_points.py runs them natively.
    assert unused == only_for_tensors | only_for_readers | {"rounded_tanh", "rounded_sigmoid"}


def test_long_sorts_are_stable(native):
    random = np.random.default_rng(0)
    extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, -1e308]
    floats = np.stack(
        [
            random.normal(size=5000),
            random.choice(extremes, 5000),
            1 + random.integers(0, 900, 5000) * 2.0**-52,
            np.ones(5000),
        ]
    )
    integers = random.integers(-(2**63), 2**63, 5000) >> random.integers(0, 64, 5000)
    got = ad.compile(lambda a, b: (np.argsort(a), np.argsort(b)))(floats, integers)
    checks.assert_same(got, (np.argsort(floats, stable=True), np.argsort(integers, stable=True)))
