"""Padded, rolled and shifted arrays are read from their parts, and their adjoints gather."""

import re

import numpy as np
import pytest

import ad_compiler as ad

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _native(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


def padded(u):
    p = np.pad(u, 1)
    return p[2:, 1:-1] + 2 * p[:-2, 1:-1] + 3 * p[1:-1, 2:] + 4 * p[1:-1, :-2]


def rolled(u):
    return np.roll(u, 1, 0) + 2 * np.roll(u, -1, 0) + 3 * np.roll(u, 2, 1) - u


def edged(u):
    p = np.pad(u, ((1, 1), (0, 0)), "edge")
    return p[2:] * p[:-2] + np.pad(u, ((0, 0), (2, 0)), constant_values=7.0)[:, :-2]


def in_place(u):
    v = u.copy()
    v[1:] += np.sin(u[:-1])
    v[:-1, 1:] += v[1:, :-1]  # sees the addition before it
    v[:, :-1] += u[:, 1:]
    v[1:, :] += 2.0
    v[0, 1:] += u[-1, 1:]
    return v


STENCILS = [padded, rolled, edged, in_place]


def all_of_them(u):
    return sum(np.sum(np.sin(stencil(u))) * k for k, stencil in enumerate(STENCILS, 1))


@pytest.mark.parametrize("stencil", [padded, rolled])
def test_a_stencil_is_one_pass_with_no_temporary(stencil):
    text = ad.source(stencil, RANDOM.normal(size=(50, 40))).lowered
    assert len(re.findall("^def kernel", text, re.MULTILINE)) == 1 and "alloc" not in text


def test_the_adjoint_of_a_stencil_is_one_pass():
    u = RANDOM.normal(size=(50, 40))
    text = ad.source(ad.grad(lambda u: np.sum(np.sin(padded(u)))), u).lowered
    assert len(re.findall("^def kernel", text, re.MULTILINE)) == 2


def test_values_and_gradients_stay_within_their_buffers_at_every_size(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_CHECK_MEMORY", "1")
    native, readable = ad.value_and_grad(all_of_them), ad.compile(all_of_them, backend="python")
    for shape in [(50, 40), (31, 19), (2, 3), (3, 2)]:
        value, gradient = native(u := RANDOM.normal(size=shape))
        assert value == pytest.approx(all_of_them(u), rel=1e-12)
        np.testing.assert_allclose(gradient, ad.grad(readable)(u), rtol=1e-10, atol=1e-13)


def test_a_rolled_array_keeps_its_bits_and_is_not_changed_by_a_later_write():
    def inverse(u):
        moved = np.roll(u, 1)
        u[:] = 5.0
        return 1 / moved

    u = np.tile([-0.0, np.inf, np.nan, 2.0], 30)
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(ad.compile(inverse)(u.copy()), inverse(u.copy()))


@pytest.mark.parametrize(
    "fail", [lambda x, k: x[k], lambda x, k: np.linalg.inv(x[:4].reshape(2, 2))[0, 0]]
)
def test_additions_to_an_argument_are_made_before_a_failure(fail):
    def spread(u, x, k):
        u[1:] += x[1:]
        picked = fail(x, k)
        u[:-1] += x[:-1] * picked

    u = np.zeros(100)
    with pytest.raises((IndexError, np.linalg.LinAlgError)):
        ad.compile(spread)(u, np.ones(100), np.array(100))
    assert u.sum() == 99
