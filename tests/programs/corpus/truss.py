"""Structural engineering: compliance and overstress of a plane truss."""

import numpy as np

POSITIONS = (0, 1)
YOUNG = 200.0
BARS = [(0, 1), (1, 2), (0, 3), (1, 3), (1, 4), (2, 4), (3, 4)]


def bar_geometry(nodes, i, j):
    delta = nodes[j] - nodes[i]
    length = np.linalg.norm(delta)
    c, s = delta / length
    return length, np.array([-c, -s, c, s]), [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]


def objective(areas, nodes, loads, fixed):
    ndof = nodes.size
    K = np.zeros((ndof, ndof))
    volume = 0
    for area, (i, j) in zip(areas, BARS, strict=True):
        length, b, dofs = bar_geometry(nodes, i, j)
        K[np.ix_(dofs, dofs)] += YOUNG * area / length * np.outer(b, b)
        volume += area * length

    free = np.setdiff1d(np.arange(ndof), fixed)
    u = np.zeros(ndof)
    u[free] = np.linalg.solve(K[free][:, free], loads.ravel()[free])

    stress = np.empty(len(BARS))
    for e, (i, j) in enumerate(BARS):
        length, b, dofs = bar_geometry(nodes, i, j)
        stress[e] = YOUNG / length * (b @ u[dofs])
    overstress = np.maximum(np.abs(stress) / 4.0 - 1, 0)
    return loads.flatten() @ u + 0.01 * volume + (overstress**2).sum()


def inputs():
    nodes = np.array([[0.0, 0.0], [2.0, 0.1], [4.0, 0.0], [1.0, 1.5], [3.0, 1.4]])
    loads = np.zeros((5, 2))
    loads[1, 1], loads[3, 0] = -10.0, 2.0
    return np.linspace(0.8, 1.6, 7), nodes, loads, np.array([0, 1, 5])
