"""The inner loop of a nest walks along rows, wherever that changes no result."""

import numpy as np
import pytest
from codegen.flattening import assert_right, loops_in, run_flattened

import ad_compiler as ad
from ad_compiler.ir.nodes import mentioned
from ad_compiler.primitives import views

A = np.cos(np.arange(18.0 * 18)).reshape(18, 18)


@pytest.fixture(autouse=True)
def _verified(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")


def crosses_rows(body):
    innermost = [x.regions[0] for x in loops_in(body) if not loops_in(x.regions[0])]
    return any(
        block.params[0] in mentioned(node.attrs["items"][:-1])
        for block in innermost
        for node in block.walk()
        if node.op is views.index
    )


def product(a):
    c = np.zeros(a.shape)
    for i in range(len(a)):
        for j in range(len(a)):
            for k in range(len(a)):
                c[i, j] += a[i, k] * a[k, j]
    return np.sum(c**2)


def dot_products(a):
    c = np.ones(a.shape)
    for j in range(len(a)):
        total = 0.0
        for k in range(1, len(a)):
            total += a[k, j] * a[k - 1, j]
        c[0, j] = total
    return np.sum(c**2)


def down_the_columns(a):
    y = np.zeros(a.shape)
    for j in range(len(a)):
        for i in range(1, len(a)):
            y[i, j] = 0.5 * y[i - 1, j] + a[i, j] * a[0, j]
    return np.sum(y**2)


def by_columns(a):
    total = 0.0
    for j in range(len(a)):
        for i in range(len(a)):
            total += a[i, j] ** 3
    return total


def along_the_antidiagonals(a):
    y = a.copy()
    for j in range(1, len(a)):
        for i in range(len(a) - 1):
            y[i, j] += 0.5 * y[i + 1, j - 1]
    return np.sum(y**2)


def into_its_own_terms(a):
    y = a.copy()
    for j in range(len(a)):
        total = 0.0
        for i in range(len(a)):
            total += y[i, j] ** 2
        y[3, j] = total
    return np.sum(y**2)


@pytest.mark.parametrize("function", [product, dot_products, down_the_columns, by_columns])
def test_function_and_gradient_walk_along_rows(function):
    assert not crosses_rows(run_flattened(function, A)[1])
    assert not crosses_rows(assert_right(function, A))


@pytest.mark.parametrize("function", [along_the_antidiagonals, into_its_own_terms])
def test_a_dependence_keeps_the_order(function):
    assert crosses_rows(assert_right(function, A))


def test_a_jacobian_picks_from_its_first_matrix():
    matrix = np.cos(np.arange(40.0 * 30)).reshape(40, 30)
    for jacobian in ad.jacfwd, ad.jacrev:
        found, body = run_flattened(jacobian(lambda x: matrix @ x), np.ones(30))
        np.testing.assert_array_equal(found, matrix)
        assert not any(node.op.name == "matmul" for node in body.walk())
