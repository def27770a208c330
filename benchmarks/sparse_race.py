"""Sparse solves and Jacobians against SciPy, as ratios in one run. Every result is checked.

    python benchmarks/sparse_race.py [--repeats 5]

Each call gets new values, so no factorisation is left from an earlier one. The exit status is 1 if
a target is missed.
"""

import argparse
import sys
import time

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from scipy.optimize._numdiff import approx_derivative, group_columns

import ad_compiler as ad
from harness import print_table

RANDOM = np.random.default_rng(0)


def race(functions, draw, repeats):
    """Each function's first and best time. They take turns, on the same arguments."""
    times = np.zeros((repeats + 1, len(functions)))
    for row in times:
        argument = draw()
        for k, function in enumerate(functions):
            start = time.perf_counter()
            function(argument)
            row[k] = time.perf_counter() - start
    return times[0], times[1:].min(axis=0)


def solve_race(side, repeats):
    """Diffusion on a square, with a conductivity for each edge."""
    steps, one = (
        sp.eye_array(side + 1, side) - sp.eye_array(side + 1, side, k=-1),
        sp.eye_array(side),
    )
    slopes = sp.vstack([sp.kron(steps, one), sp.kron(one, steps)], format="csr")
    slopes.eliminate_zeros()
    source = RANDOM.random(side * side)

    def assembled(conductivity):
        return (slopes.T @ sp.diags_array(conductivity) @ slopes).tocsc()

    def loss(conductivity):
        return np.sum(spla.spsolve(assembled(conductivity), source) ** 2)

    def draw():
        conductivity = RANDOM.uniform(0.5, 2, slopes.shape[0])
        return conductivity, assembled(conductivity)

    ours = ad.value_and_grad(loss)
    contestants = (lambda x: ours(x[0])), (lambda x: spla.spsolve(x[1], source))
    first, best = race(contestants, draw, repeats)
    conductivity, matrix = draw()
    (value, gradient), u = ours(conductivity), spla.spsolve(matrix, source)
    by_hand = -(slopes @ spla.spsolve(matrix, 2 * u)) * (slopes @ u)
    np.testing.assert_allclose(value, u @ u, rtol=1e-9)
    np.testing.assert_allclose(gradient, by_hand, atol=1e-9 * np.abs(by_hand).max())
    return first[0], *best


def jacobian_race(height, width, repeats):
    """Bratu's problem on a rectangle."""

    def residual(x):
        u = np.zeros((height + 2, width + 2))
        u[1:-1, 1:-1] = x.reshape(height, width)
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return (around - 4 * u[1:-1, 1:-1] + 0.1 * np.exp(u[1:-1, 1:-1])).ravel()

    lines = (
        sp.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(n, n)) for n in (width, height)
    )
    laplacian = sp.kronsum(*lines, format="csr")
    ours, groups = ad.jacfwd(residual, sparse=True), group_columns(laplacian)
    contestants = (
        ours,
        lambda x: approx_derivative(residual, x, "2-point", sparsity=laplacian),
        lambda x: approx_derivative(residual, x, "2-point", sparsity=(laplacian, groups)),
    )
    first, best = race(contestants, lambda: RANDOM.random(height * width), repeats)
    x = RANDOM.random(height * width)
    exact, found = laplacian + sp.diags_array(0.1 * np.exp(x)), ours(x)
    assert found.nnz == exact.nnz and abs(found - exact).max() < 1e-14
    assert abs(contestants[1](x) - exact).max() < 1e-5
    return first[0], *best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    solve = solve_race(200, repeats)
    first, ours, with_pattern, with_groups = jacobian_race(500, 600, repeats)
    # The last item is the lowest speed-up that meets the target.
    rows = [
        ("Assembly, solve and gradient against `spsolve` alone, 40,000 unknowns", *solve, 0.5),
        (
            "Jacobian against differences given the pattern, 300,000 unknowns",
            first,
            ours,
            with_pattern,
            10,
        ),
        ("The same, given the groups of columns too", first, ours, with_groups, None),
    ]
    print_table(
        ["Task", "First call, s", "Ours, ms", "SciPy, ms", "Speed-up", "Target"],
        [(task, s, 1e3 * a, 1e3 * b, b / a, target) for task, s, a, b, target in rows],
    )
    return any(target and b / a < target for _, _, a, b, target in rows)


if __name__ == "__main__":
    sys.exit(int(main()))
