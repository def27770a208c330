"""Each rule that finds a pattern, in both modes."""

import numpy as np
import pytest
from runtime.api.patterns import FUNCTIONS, X, assert_exact

import ad_compiler as ad

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_jacobian_has_just_the_entries_that_can_be_nonzero(name):
    function = FUNCTIONS[name]
    dense = ad.jacrev(function)(X)
    assert_exact(ad.jacfwd(function, sparse=True)(X), dense)
    assert_exact(ad.jacrev(function, sparse=True)(X), dense)


@pytest.mark.parametrize("name", ["stencil", "scalar_loop", "scatter", "convolution"])
def test_a_hessian_natively(name, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    function = FUNCTIONS[name]

    def energy(x):
        return np.sum(np.sin(function(x)))

    assert_exact(ad.hessian(energy, sparse=True)(X), ad.hessian(energy)(X))
