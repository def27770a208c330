"""A custom rule whose code is not linear in its cotangent serves every mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad

STIFFNESS = np.array([[3.0, 1.0, 0.0], [1.0, 3.0, 0.0], [0.0, 0.0, 4.0]])
COMPLIANCE = np.linalg.inv(STIFFNESS)


def conjugate_gradients(matrix, right):
    x, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    while residual @ residual > 1e-24:
        image = matrix @ direction
        length = (residual @ residual) / (direction @ image)
        x = x + length * direction
        following = residual - length * image
        direction = following + (following @ following) / (residual @ residual) * direction
        residual = following
    return x


def skipping_zero(matrix, right):
    if not np.any(right != 0):
        return np.zeros_like(right)
    return np.linalg.solve(matrix, right)


def normalising(matrix, right):
    size = np.max(np.abs(right))
    return np.linalg.solve(matrix, right / size) * size


def displacement_by(solver):
    @ad.custom_vjp
    def displacement(load):
        return np.linalg.solve(STIFFNESS, load)

    displacement.defvjp(
        lambda load: (displacement(load), None), lambda _, d: (solver(STIFFNESS, d),)
    )
    return displacement


@pytest.mark.parametrize("solver", [conjugate_gradients, skipping_zero, normalising])
def test_forward_mode(solver):
    function = ad.compile(displacement_by(solver), backend="python")
    assert_allclose(ad.jacfwd(function)(np.array([1.0, -2.0, 0.5])), COMPLIANCE, atol=1e-12)


@pytest.mark.parametrize("outer", [ad.jacfwd, ad.jacrev])
@pytest.mark.parametrize("load", [[1.0, -2.0, 0.5], [1.0, 1.0, 0.0], [0.0, 0.0, 0.0]])
def test_the_curvature_even_where_the_solver_stops_early(load, outer):
    displacement = displacement_by(conjugate_gradients)
    energy = ad.compile(lambda load: np.sum(displacement(load) ** 2), backend="python")
    found = outer(ad.grad(energy))(np.array(load))
    assert_allclose(found, 2 * COMPLIANCE @ COMPLIANCE, atol=1e-10)


def test_a_linear_rule_is_transposed_without_a_loop():
    displacement = displacement_by(np.linalg.solve)

    def moved(load, change):
        return ad.jvp(displacement, load, change)[1]

    assert "range(" not in str(ad.source(ad.compile(moved), np.ones(3), np.ones(3)))
    assert_allclose(ad.compile(moved)(np.ones(3), np.ones(3)), COMPLIANCE.sum(axis=1))


def with_rule(function, backward):
    custom = ad.custom_vjp(function)
    custom.defvjp(lambda x: (function(x), x), backward)
    return custom


def skips_by_a_branch(x, g):
    return (np.zeros_like(g) if not np.any(g) else g * np.exp(x),)


def skips_by_a_tolerance(x, g):
    return (np.where(abs(g) < 1e-12, 0.0, g * np.exp(x)),)


@pytest.mark.parametrize("backward", [skips_by_a_branch, skips_by_a_tolerance])
@pytest.mark.parametrize("outer", [ad.jacfwd, ad.jacrev])
def test_a_rule_that_skips_zeros_has_curvature_at_a_perfect_fit(outer, backward):
    exp = with_rule(lambda x: np.exp(x), backward)
    hessian = outer(ad.grad(lambda x: np.sum((exp(x) - 1) ** 2)))(np.zeros(2))
    np.testing.assert_allclose(hessian, 2 * np.eye(2))


def overwrites(x, g):
    g[x <= 0] = 0
    x *= 2
    return (g * x,)


@pytest.mark.parametrize("transform", [ad.grad, ad.jacfwd])
def test_a_rule_may_overwrite_what_it_is_given(transform):
    ramp, x = with_rule(lambda x: np.maximum(x, 0) ** 2, overwrites), np.array([-1.0, 2.0])
    assert transform(lambda x: np.sum(ramp(x)))(x).tolist() == [0, 4]
    assert x.tolist() == [-1, 2]
