"""Computer graphics: relax a triangle mesh in place and score its shape."""

import numpy as np

POSITIONS = (0, 1)


def vertex_normals(vertices, faces):
    a, b, c = (vertices[faces[:, k]] for k in range(3))
    face_normals = np.cross(b - a, c - a)
    normals = np.zeros_like(vertices)
    for corner in faces.T:
        np.add.at(normals, corner, face_normals)
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    return normals, 0.5 * np.linalg.norm(face_normals, axis=1)


def relax(vertices, edges, rest_length, stiffness):
    for i, j in edges:
        delta = vertices[j] - vertices[i]
        correction = 0.5 * stiffness * (1 - rest_length / np.sqrt(delta @ delta)) * delta
        vertices[i] += correction
        vertices[j] -= correction


def objective(vertices, stiffness, faces, scan):
    edges = np.stack([faces, np.roll(faces, -1, axis=1)], axis=2).reshape(-1, 2)
    edges = edges[edges[:, 0] < edges[:, 1]]
    for _ in range(3):
        vertices[:, 2] -= 0.02
        relax(vertices, edges, 1.0, stiffness)
        np.maximum(vertices[:, 2], -0.1, out=vertices[:, 2])
    normals, areas = vertex_normals(vertices, faces)
    bending = 1 - np.einsum("ij,ij->i", normals[edges[:, 0]], normals[edges[:, 1]])
    distances = ((vertices[:, None, :] - scan[None, :, :]) ** 2).sum(-1)
    chamfer = distances.min(axis=0).mean() + np.median(distances.min(axis=1))
    return chamfer + bending.mean() + np.ptp(areas)


def inputs():
    rng = np.random.default_rng(16)
    vertices = np.array([[x, y, 0.0] for y in range(3) for x in range(3)])
    faces = [f for k in (0, 1, 3, 4) for f in ([k, k + 1, k + 4], [k, k + 4, k + 3])]
    return vertices + rng.normal(0, 0.1, (9, 3)), 0.4, np.array(faces), rng.uniform(0, 2, (11, 3))
