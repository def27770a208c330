"""Quantum chemistry: self-consistent energy of a Hubbard chain with soft bonds."""

import numpy as np

POSITIONS = (0, 1, 2)


def core_hamiltonian(positions, site_energies):
    hopping = -np.exp(1.0 - np.diff(positions))
    return np.diag(site_energies) + np.diag(hopping, 1) + np.diag(hopping, -1)


def density_matrix(fock, pairs):
    _, orbitals = np.linalg.eigh(fock)
    occupied = orbitals[:, :pairs]
    return 2 * np.einsum("pi,qi->pq", occupied, occupied)


def objective(positions, site_energies, repulsion, electrons):
    h = core_hamiltonian(positions, site_energies)
    distance = np.abs(np.subtract.outer(positions, positions))
    coulomb = repulsion / np.sqrt(1 + distance**2)
    D = density_matrix(h, electrons // 2)
    converged, iteration = False, 0
    while not converged and iteration < 200:
        fock = h + np.diag(coulomb @ (D.diagonal() - 1)) - 0.5 * coulomb * D
        new = density_matrix(fock, electrons // 2)
        converged = np.allclose(new, D, rtol=0, atol=1e-13)
        D = 0.3 * D + 0.7 * new
        iteration += 1
    electronic = 0.5 * np.trace(D @ (h + fock))
    springs = 2.0 * np.sum((positions[1:] - positions[:-1] - 1) ** 2)
    return electronic + springs + np.triu(coulomb, k=1).sum()


def inputs():
    rng = np.random.default_rng(7)
    return np.arange(6) + rng.normal(0, 0.08, 6), rng.normal(0, 0.3, 6), 0.8, 6
