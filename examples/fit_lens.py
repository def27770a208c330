"""Optics: spot size of rays traced through spherical lens surfaces."""

import numpy as np
from scipy.optimize import minimize

import ad_compiler as ad

POSITIONS = (0, 1, 2)  # the arguments of `objective` that it can be differentiated by


def normalise(v):
    return v / np.linalg.norm(v)


def intersect(origin, direction, centre, radius):
    offset = origin - centre
    b = np.dot(offset, direction)
    discriminant = b * b - (np.dot(offset, offset) - radius**2)
    if discriminant < 0:
        return np.inf
    return -b - np.sign(radius) * np.sqrt(discriminant)


def trace(origin, direction, curvatures, vertices, indices):
    for k, (curvature, z) in enumerate(zip(curvatures, vertices, strict=False)):
        centre = np.array([0.0, 0.0, z + 1 / curvature])
        distance = intersect(origin, direction, centre, 1 / curvature)
        if not np.isfinite(distance):
            return False, origin[:2]
        origin = origin + distance * direction
        normal = (origin - centre) * curvature
        ratio, cosine = indices[k] / indices[k + 1], -normal.dot(direction)
        under_root = 1 - ratio**2 * (1 - cosine**2)
        if under_root < 0 or np.hypot(*origin[:2]) > 9.0:
            return False, origin[:2]
        direction = normalise(ratio * direction + (ratio * cosine - under_root**0.5) * normal)
    return True, (origin + direction * (vertices[-1] - origin[2]) / direction[2])[:2]


def objective(curvatures, gaps, glasses):
    vertices = np.concatenate(([0.0], np.cumsum(gaps)))
    indices = np.array([1.0, *glasses, 1.0])
    direction = normalise(np.array([0, 0.02, 1]))
    hits = []
    for radius in np.linspace(2, 10, 4):
        for angle in np.linspace(0, 2 * np.pi, 5, endpoint=False):
            start = np.array([radius * np.cos(angle), radius * np.sin(angle), -5])
            arrived, point = trace(start, direction, curvatures, vertices, indices)
            if arrived:
                hits.append(point)
    return np.sqrt(np.trace(np.cov(np.array(hits), rowvar=False)))


def inputs():
    return np.array([0.03, -0.035, -0.004]), np.array([5.0, 2.0, 55.0]), np.array([1.52, 1.62])


def main():
    """Bend the three surfaces of a doublet until it focuses on the screen."""
    curvatures, gaps, glasses = inputs()
    bounds = [(c - 0.4 * abs(c), c + 0.4 * abs(c)) for c in curvatures]
    with_gradient = ad.value_and_grad(objective)
    fit = minimize(with_gradient, curvatures, (gaps, glasses), jac=True, bounds=bounds)
    print(f"spot size: {objective(curvatures, gaps, glasses):.4f} -> {fit.fun:.4f}")
    print("radii of curvature:", np.round(1 / fit.x, 1))


if __name__ == "__main__":
    main()
