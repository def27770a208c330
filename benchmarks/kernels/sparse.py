"""Sparse matrices, graphs and meshes, held in index arrays."""

import math
from collections import deque

import numpy as np


def random_pattern(random, n, mean):
    """The row pointers and column indices of n rows with about `mean` entries each."""
    counts = random.integers(mean // 2, mean + mean // 2 + 1, n)
    indptr = np.concatenate(([0], np.cumsum(counts)))
    return indptr, random.integers(0, n, indptr[-1])


def triangle_mesh(random, n):
    """The points and triangles of a jittered n by n grid."""
    points = np.indices((n, n)).reshape(2, -1).T + random.uniform(-0.2, 0.2, (n * n, 2))
    corner = np.arange(n * n).reshape(n, n)[:-1, :-1].reshape(-1, 1)
    triangles = np.vstack((corner + np.array([0, n, 1]), corner + np.array([1, n, n + 1])))
    return np.ascontiguousarray(points), triangles


def csr_matvec(data, indices, indptr, x):
    """The mean square of a CSR matrix times a vector."""
    y = np.zeros(len(indptr) - 1)
    for i in range(len(y)):
        total = 0.0
        for k in range(indptr[i], indptr[i + 1]):
            total += data[k] * x[indices[k]]
        y[i] = total
    return np.mean(y**2)


def csr_matvec_inputs(random, scale):
    n = 10_000 * scale
    indptr, indices = random_pattern(random, n, 20)
    return random.normal(size=len(indices)), indices, indptr, random.normal(size=n)


def csr_matmat(data, indices, indptr, features):
    """The mean of a graph convolution, with one gather for each row."""
    out = np.empty_like(features)
    for i in range(len(out)):
        start, stop = indptr[i], indptr[i + 1]
        out[i] = data[start:stop] @ features[indices[start:stop]]
    return np.mean(np.maximum(out, 0.0))


def csr_matmat_inputs(random, scale):
    n = 1500 * scale
    indptr, indices = random_pattern(random, n, 12)
    return random.normal(size=len(indices)), indices, indptr, random.normal(size=(n, 24))


def coo_normal_product(values, rows, columns, x):
    """The mean square of A.T @ A @ x for a square matrix in coordinate form."""
    y, z = np.zeros_like(x), np.zeros_like(x)
    for value, i, j in zip(values, rows, columns, strict=True):
        y[i] += value * x[j]
    for value, i, j in zip(values, rows, columns, strict=True):
        z[j] += value * y[i]
    return np.mean(z**2)


def coo_normal_product_inputs(random, scale):
    n = 10_000 * scale
    rows, columns = random.integers(0, n, (2, 12 * n))
    return random.normal(size=12 * n) / 4, rows, columns, random.normal(size=n)


def triangular_solve(data, indices, indptr, diagonal, b):
    """The mean square of a forward substitution, with the strict lower triangle in CSC form."""
    x = b.copy()
    for j in range(len(x)):
        x[j] /= diagonal[j]
        for k in range(indptr[j], indptr[j + 1]):
            x[indices[k]] -= data[k] * x[j]
    return np.mean(x**2)


def triangular_solve_inputs(random, scale):
    n = 16_000 * scale
    columns = np.sort(random.integers(0, n - 1, 12 * n))
    indices = random.integers(columns + 1, np.minimum(columns + 300, n))
    indptr = np.searchsorted(columns, np.arange(n + 1))
    data = random.uniform(-0.2, 0.2, 12 * n)
    return data, indices, indptr, random.uniform(2, 3, n), random.normal(size=n)


def pagerank(weights, source, target, teleport, iterations):
    """The entropy of the ranks of a weighted graph."""
    n = len(teleport)
    share = weights / np.bincount(source, weights=weights, minlength=n)[source]
    rank = np.full(n, 1.0 / n)
    for _ in range(iterations):
        inflow = np.bincount(target, weights=share * rank[source], minlength=n)
        rank = 0.85 * inflow + 0.15 * teleport
    return -np.sum(rank * np.log(rank))


def pagerank_inputs(random, scale):
    n = 1500 * scale
    indptr, target = random_pattern(random, n, 10)
    source = np.repeat(np.arange(n), np.diff(indptr))
    teleport = random.uniform(0.5, 1.5, n)
    return random.uniform(0.5, 2, len(target)), source, target, teleport / teleport.sum(), 20


def bellman_ford(lengths, source, target, n):
    """The mean distance from node 0, relaxing every edge until nothing changes."""
    distance = np.full(n, np.inf)
    distance[0] = 0.0
    for _ in range(n - 1):
        changed = False
        for e in range(len(lengths)):
            candidate = distance[source[e]] + lengths[e]
            if candidate < distance[target[e]]:
                distance[target[e]] = candidate
                changed = True
        if not changed:
            break
    return distance.mean()


def bellman_ford_inputs(random, scale):
    n = round(3000 * scale**0.9)  # The number of passes grows slowly too.
    source, target = random.integers(0, n, (2, 8 * n))
    # A ring makes every node reachable.
    source[:n], target[:n] = np.arange(n), (np.arange(n) + 1) % n
    return random.uniform(0.5, 2, 8 * n), source, target, n


def floyd_warshall(lengths):
    """The mean length of the shortest paths between all pairs."""
    distance = lengths.copy()
    np.fill_diagonal(distance, 0.0)
    for k in range(len(distance)):
        distance = np.minimum(distance, distance[:, k, None] + distance[None, k, :])
    return distance.mean()


def floyd_warshall_inputs(random, scale):
    n = round(75 * scale ** (1 / 3))
    return (random.uniform(0.1, 10, (n, n)),)


def breadth_first(weights, indices, indptr):
    """The mean signal that reaches a node along the paths of fewest hops from node 0."""
    n = len(indptr) - 1
    depth = np.full(n, -1)
    signal = np.zeros(n)
    depth[0], signal[0] = 0, 1.0
    queue = deque([0])
    while queue:
        u = queue.popleft()
        for k in range(indptr[u], indptr[u + 1]):
            v = indices[k]
            if depth[v] < 0:
                depth[v] = depth[u] + 1
                queue.append(v)
            if depth[v] == depth[u] + 1:
                signal[v] += weights[k] * signal[u]
    return signal.mean()


def breadth_first_inputs(random, scale):
    indptr, indices = random_pattern(random, 10_000 * scale, 8)
    return random.uniform(0.5, 1, len(indices)), indices, indptr


def fem_assembly(points, triangles, conductivity, u):
    """The energy of a field under a banded stiffness matrix of linear triangles."""
    n = len(points)
    width = np.max(triangles.max(axis=1) - triangles.min(axis=1))
    band = np.zeros((width + 1, n))
    for e, nodes in enumerate(triangles):
        x, y = points[nodes, 0], points[nodes, 1]
        b = np.array([y[1] - y[2], y[2] - y[0], y[0] - y[1]])
        c = np.array([x[2] - x[1], x[0] - x[2], x[1] - x[0]])
        area = 0.5 * abs(b[0] * c[1] - b[1] * c[0])
        local = conductivity[e] * (np.outer(b, b) + np.outer(c, c)) / (4 * area)
        for i in range(3):
            for j in range(3):
                if nodes[i] >= nodes[j]:
                    band[nodes[i] - nodes[j], nodes[j]] += local[i, j]
    energy = 0.5 * np.sum(band[0] * u**2)
    for offset in range(1, width + 1):
        energy += np.sum(band[offset, :-offset] * u[offset:] * u[:-offset])
    return energy / n


def fem_assembly_inputs(random, scale):
    points, triangles = triangle_mesh(random, round(42 * scale**0.4))
    conductivity = random.uniform(0.5, 2, len(triangles))
    return points, triangles, conductivity, random.normal(size=len(points))


def vertex_normals(vertices, faces, light):
    """The mean shading of a surface whose face normals are scattered to its vertices."""
    a, b, c = vertices[faces[:, 0]], vertices[faces[:, 1]], vertices[faces[:, 2]]
    face_normals = np.cross(b - a, c - a)
    normals = np.zeros_like(vertices)
    for corner in range(3):
        np.add.at(normals, faces[:, corner], face_normals)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return np.mean(normals @ light)


def vertex_normals_inputs(random, scale):
    points, faces = triangle_mesh(random, round(90 * math.sqrt(scale)))
    vertices = np.column_stack((points, random.normal(0, 0.3, len(points))))
    return vertices, faces, np.array([0.36, 0.48, 0.8])


def csr_square(data, indices, indptr):
    """The squared norm per row of a CSR matrix times itself, by Gustavson's method."""
    n = len(indptr) - 1
    row = np.zeros(n)
    seen_in = np.full(n, -1)
    touched = np.empty(n, dtype=np.int64)
    total = 0.0
    for i in range(n):
        count = 0
        for p in range(indptr[i], indptr[i + 1]):
            k = indices[p]
            for q in range(indptr[k], indptr[k + 1]):
                j = indices[q]
                if seen_in[j] != i:
                    seen_in[j] = i
                    touched[count] = j
                    count += 1
                    row[j] = 0.0
                row[j] += data[p] * data[q]
        for p in range(count):
            total += row[touched[p]] ** 2
    return total / n


def csr_square_inputs(random, scale):
    indptr, indices = random_pattern(random, 1200 * scale, 10)
    return random.normal(size=len(indices)), indices, indptr


def matrix_completion(users, items, user_of, item_of, ratings):
    """The regularised error of a low-rank model on the observed entries."""
    predicted = np.einsum("ij,ij->i", users[user_of], items[item_of])
    return np.mean((predicted - ratings) ** 2) + 0.1 * (np.mean(users**2) + np.mean(items**2))


def matrix_completion_inputs(random, scale):
    m, n, count = 800 * scale, 500 * scale, 20_000 * scale
    users, items = random.normal(0, 0.5, (m, 16)), random.normal(0, 0.5, (n, 16))
    user_of, item_of = random.integers(0, m, count), random.integers(0, n, count)
    return users, items, user_of, item_of, random.normal(size=count)


PROGRAMS = {
    "csr_matvec": (csr_matvec, csr_matvec_inputs, (0, 3)),
    "csr_matmat": (csr_matmat, csr_matmat_inputs, (0, 3)),
    "coo_normal_product": (coo_normal_product, coo_normal_product_inputs, (0, 3)),
    "triangular_solve": (triangular_solve, triangular_solve_inputs, (0, 3, 4)),
    "pagerank": (pagerank, pagerank_inputs, (0, 3)),
    "bellman_ford": (bellman_ford, bellman_ford_inputs, (0,)),
    "floyd_warshall": (floyd_warshall, floyd_warshall_inputs, (0,)),
    "breadth_first": (breadth_first, breadth_first_inputs, (0,)),
    "fem_assembly": (fem_assembly, fem_assembly_inputs, (0, 2, 3)),
    "vertex_normals": (vertex_normals, vertex_normals_inputs, (0, 2)),
    "csr_square": (csr_square, csr_square_inputs, (0,)),
    "matrix_completion": (matrix_completion, matrix_completion_inputs, (0, 1)),
}
