"""Masked arrays, as libraries use them in passing."""

import operator

import numpy as np
import pytest
from frontend.agreement import check_call, check_program

import ad_compiler as ad

POINTS = [np.array([0.5, 1.5, 2.5]), np.array([1.2, 1.7, 1.9])]


def above(x):
    return np.ma.masked_where(x > 2, x * x)


def invalid(x):
    return np.ma.masked_invalid(np.log(x - 1))


def explicit(x):
    return np.ma.array(x, mask=[False, True, False])


def bare(x):
    return np.ma.masked_array(x)


def describe(make, x):
    m = make(x)
    return (
        *(np.ma.isMaskedArray(m), np.ma.is_masked(m), np.ma.getmask(m) is np.ma.nomask),
        *(np.ma.getmaskarray(m), np.ma.getdata(m), np.ma.filled(m, -1), m.shape, len(m)),
    )


def combine(make, x):
    m = 2 - make(x) * x + explicit(x[::-1]) * 0.5
    return m.data, m.mask, m.filled(), (x * make(x)).compressed(), make(x).count()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("make", [above, invalid, explicit, bare, np.sin])
def test_it_agrees_with_numpy(make):
    for use in (describe,) if make is np.sin else (describe, combine):
        compiled = ad.compile(use, backend="python")
        for x in POINTS:
            check_call(compiled, use, make, x)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("make", [above, invalid])
def test_masked_elements_pass_no_gradient(make):
    def loss(x):
        m = make(x)
        return np.sum(m) * m.mean() + m.max() * np.min(m) + m.filled(0.0) @ x

    check_program(loss, POINTS)


REFUSED = {
    "all masked": lambda x: above(x + 5).sum(),
    "a ufunc": lambda x: np.sqrt(above(x)),
    "a function": lambda x: np.cumsum(above(x)),
    "a quotient": lambda x: x / above(x),
    "an update": lambda x: operator.iadd(x, above(x)),
    "an update of it": lambda x: operator.iadd(above(x), 1.0).sum(),
    "its truth": lambda x: 1 if above(x) else 0,
    "an item": lambda x: above(x)[0],
    "a comparison": lambda x: above(x) == x,
    "as a result": above,
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused(name):
    with pytest.raises(ad.CompileError):
        ad.compile(REFUSED[name], backend="python")(POINTS[0].copy())
