"""Every objective to second order, a sample as machine code, and the example."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from frontend.sparse.differences import check_gradient, check_second_order
from frontend.sparse.objectives import OBJECTIVES
from scipy.sparse.linalg import spsolve

import ad_compiler as ad

pytestmark = pytest.mark.thorough


NATIVE = "finite_elements lil_blocks growing_sum krylov fits helmholtz page_rank"


@pytest.mark.parametrize("name", NATIVE.split())
def test_native_gradient(name, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
    check_gradient(OBJECTIVES[name])


@pytest.mark.parametrize("name", OBJECTIVES)
def test_both_orders(name, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    check_gradient(OBJECTIVES[name])
    check_second_order(OBJECTIVES[name])


def test_the_topology_example():
    example = runpy.run_path(Path(__file__).parents[3] / "examples" / "optimise_topology.py")
    ad.check_grad(example["Cantilever"](6, 4).compliance, np.linspace(0.3, 0.9, 24))
    image, history = example["optimise"](steps=12)
    assert image.shape == (50, 100) and np.isclose(image.mean(), example["VOLUME"])
    assert history[-1] < history[0] / 4


def test_a_solve_with_a_matrix_that_a_loop_carries():
    def settled(weights):
        matrix, x = sp.eye_array(len(weights), format="csc"), np.ones(len(weights))
        while x[0] > 0.1:
            x = spsolve(matrix, x)
            matrix = (sp.diags_array(2 + weights**2) + sp.diags_array(x[1:], offsets=1)).tocsc()
        return x @ x

    ad.check_grad(settled, np.linspace(0, 1, 20))
