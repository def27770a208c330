"""Topology optimisation: the stiffest cantilever that a given amount of material can make.

The objective assembles a finite-element matrix of 10,200 unknowns and solves with it, in SciPy's
own spelling. Its gradient by the 5,000 densities costs one more solve with the same factors.
With matplotlib, from the extra `plots`, the design is drawn to `topology.png`.
"""

import importlib.util

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from scipy.optimize import brentq
from scipy.spatial import KDTree

import ad_compiler as ad

VOLUME, PENALTY, POISSON, RADIUS, MOVE = 0.4, 3, 0.3, 2.4, 0.2


def element_stiffness():
    """A unit square in plane stress, by Gauss's rule with four points."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    x, y = np.array([-1, 1, 1, -1]), np.array([-1, -1, 1, 1])
    total = np.zeros((8, 8))
    for s, t in np.column_stack([x, y]) / np.sqrt(3):
        strain = np.zeros((3, 8))
        strain[0, ::2] = strain[2, 1::2] = x * (1 + y * t) / 2
        strain[1, 1::2] = strain[2, ::2] = y * (1 + x * s) / 2
        total += strain.T @ law @ strain / 4
    return total


class Cantilever:
    """Clamped along its left side, and pulled down at the middle of its right side."""

    def __init__(self, width, height):
        nodes = np.arange((width + 1) * (height + 1)).reshape(width + 1, height + 1)
        corners = np.stack([nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]], -1)
        unknowns = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
        self.rows, self.columns = np.repeat(unknowns, 8, 1).ravel(), np.tile(unknowns, 8).ravel()
        self.element = element_stiffness()
        self.load = np.zeros(2 * nodes.size)
        self.load[2 * nodes[-1, height // 2] + 1] = -1
        self.free = np.arange(2 * (height + 1), 2 * nodes.size)
        # A density is a weighted mean of the design around it, which rules out checkerboards.
        centres = KDTree(np.indices((width, height)).reshape(2, -1).T)
        weights = sp.csr_array(
            centres.sparse_distance_matrix(centres, RADIUS, output_type="coo_matrix")
        )
        weights.data = RADIUS - weights.data
        self.smoothing = sp.diags_array(1 / weights.sum(axis=1)) @ weights

    def volume(self, design):
        return np.mean(self.smoothing @ design)

    def compliance(self, design):
        modulus = 1e-9 + (self.smoothing @ design) ** PENALTY
        values = np.outer(modulus, self.element).ravel()
        stiffness = sp.coo_array((values, (self.rows, self.columns))).tocsc()
        load = self.load[self.free]
        return load @ spla.spsolve(stiffness[self.free, :][:, self.free], load)


def improved(design, benefit, cost):
    """The optimality criteria: material moves to where it gains most, and its total stays."""

    def candidate(log_price):
        wanted = design * np.sqrt(np.maximum(benefit, 0) / (np.exp(log_price) * cost))
        return np.clip(wanted, np.maximum(design - MOVE, 1e-3), np.minimum(design + MOVE, 1))

    return candidate(brentq(lambda log_price: cost @ candidate(log_price) - VOLUME, -50, 50))


def optimise(width=100, height=50, steps=60):
    """The densities as an image, and the compliance before each step."""
    beam, design, history = Cantilever(width, height), np.full(width * height, VOLUME), []
    compliance_and_gradient = ad.value_and_grad(beam.compliance)
    cost = ad.grad(beam.volume)(design)
    for step in range(steps):
        compliance, gradient = compliance_and_gradient(design)
        design = improved(design, -gradient, cost)
        history.append(compliance)
        if step % 10 == 0:
            print(f"step {step}: compliance {compliance:.2f} with {len(beam.free):,} unknowns")
    return (beam.smoothing @ design).reshape(width, height).T, history


def draw(image, history, path="topology.png"):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    picture, curve = figure.subplots(1, 2, width_ratios=(2, 1))
    picture.imshow(image, cmap="gray_r", origin="lower", vmin=0, vmax=1)
    picture.set(title="Density", xticks=[], yticks=[])
    curve.semilogy(history)
    curve.set(title="Compliance", xlabel="Step")
    figure.savefig(path)
    print(f"wrote {path}")


if __name__ == "__main__":
    result = optimise()
    if importlib.util.find_spec("matplotlib"):
        draw(*result)
