"""Particles and point clouds."""

import math

import numpy as np


def jittered_lattice(random, side, dimensions):
    """One point near the middle of each unit cell of a cube."""
    cells = np.indices((side,) * dimensions).reshape(dimensions, -1).T
    return np.ascontiguousarray(cells + random.uniform(0.4, 0.6, cells.shape))


def nbody_loops(positions, velocities, masses, dt, steps):
    """The kinetic energy after softened gravity, summed pair by pair."""
    x, v = positions.copy(), velocities.copy()
    n = len(masses)
    for _ in range(steps):
        for i in range(n):
            for j in range(i + 1, n):
                dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                r2 = dx * dx + dy * dy + dz * dz + 0.01
                kick = dt / (r2 * math.sqrt(r2))
                v[i, 0] += kick * masses[j] * dx
                v[i, 1] += kick * masses[j] * dy
                v[i, 2] += kick * masses[j] * dz
                v[j, 0] -= kick * masses[i] * dx
                v[j, 1] -= kick * masses[i] * dy
                v[j, 2] -= kick * masses[i] * dz
        x += dt * v
    return 0.5 * np.sum(masses[:, None] * v**2)


def nbody_loops_inputs(random, scale):
    n = round(110 * math.sqrt(scale))
    masses = random.uniform(0.5, 1.5, n) / n
    return random.normal(size=(n, 3)), random.normal(0, 0.3, (n, 3)), masses, 0.02, 5


def nbody_broadcast(x, v, masses, dt, steps):
    """The moment of inertia after leapfrog steps of softened gravity."""

    def acceleration(x):
        apart = x[None, :, :] - x[:, None, :]
        pull = masses * (np.sum(apart**2, axis=2) + 0.01) ** -1.5
        return np.sum(pull[:, :, None] * apart, axis=1)

    a = acceleration(x)
    for _ in range(steps):
        v = v + 0.5 * dt * a
        x = x + dt * v
        a = acceleration(x)
        v = v + 0.5 * dt * a
    return masses @ np.sum(x**2, axis=1)


def nbody_broadcast_inputs(random, scale):
    n = round(90 * math.sqrt(scale))
    masses = random.uniform(0.5, 1.5, n) / n
    return random.normal(size=(n, 3)), random.normal(0, 0.3, (n, 3)), masses, 0.02, 4


def cell_list(x, box, cutoff):
    """The Lennard-Jones energy per atom of a periodic square, by linked cells."""
    cells = int(box / cutoff)
    head = np.full((cells, cells), -1)
    following = np.full(len(x), -1)
    home = (x * cells / box).astype(int) % cells
    for i in range(len(x)):
        following[i] = head[home[i, 0], home[i, 1]]
        head[home[i, 0], home[i, 1]] = i
    energy = 0.0
    for i in range(len(x)):
        for a in (-1, 0, 1):
            for b in (-1, 0, 1):
                j = head[(home[i, 0] + a) % cells, (home[i, 1] + b) % cells]
                while j > i:
                    dx, dy = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1]
                    dx -= box * round(dx / box)
                    dy -= box * round(dy / box)
                    r2 = dx * dx + dy * dy
                    if r2 < cutoff**2:
                        inverse6 = 1.0 / r2**3
                        energy += 4.0 * inverse6 * (inverse6 - 1.0)
                    j = following[j]
    return energy / len(x)


def cell_list_inputs(random, scale):
    side = round(42 * math.sqrt(scale))
    return 1.15 * jittered_lattice(random, side, 2), 1.15 * side, 2.5


def sph(x, masses, h):
    """The mean squared pressure force in smoothed particle hydrodynamics."""
    n = len(x)
    norm = 1.0 / (h * math.sqrt(math.pi)) ** 3
    density = np.empty(n)
    for i in range(n):
        density[i] = norm * np.sum(masses * np.exp(-np.sum((x - x[i]) ** 2, axis=1) / h**2))
    ratio = 0.1 * density**1.4 / density**2
    force = np.zeros_like(x)
    for i in range(n):
        apart = x[i] - x
        kernel = norm * np.exp(-np.sum(apart**2, axis=1) / h**2)
        force[i] = 2 / h**2 * (masses * (ratio[i] + ratio) * kernel) @ apart
    return np.mean(force**2)


def sph_inputs(random, scale):
    n = round(150 * math.sqrt(scale))
    return random.uniform(0, n ** (1 / 3), (n, 3)), random.uniform(0.8, 1.2, n), 1.3


def particle_in_cell(positions, velocities, cells, dt, steps):
    """The field energy of a periodic electrostatic plasma in one dimension."""
    x, v = positions.copy(), velocities.copy()
    energy = 0.0
    for _ in range(steps):
        left = np.floor(x).astype(int)
        fraction = x - left
        left %= cells
        right = (left + 1) % cells
        density = np.zeros(cells)
        np.add.at(density, left, 1 - fraction)
        np.add.at(density, right, fraction)
        charge = 1.0 - density * cells / len(x)
        field = np.cumsum(charge) - 0.5 * charge
        field -= field.mean()
        v -= dt * (field[left] * (1 - fraction) + field[right] * fraction)
        x = np.mod(x + dt * v, cells)
        energy += 0.5 * np.mean(field**2)
    return energy


def particle_in_cell_inputs(random, scale):
    n = 4000 * scale
    return random.uniform(0, 64, n), random.normal(size=n), 64, 0.1, 10


def springs(positions, stiffness, ends, dt, steps):
    """The mean squared speed of a damped network of springs with unit rest length."""
    x, v = positions.copy(), np.zeros_like(positions)
    for _ in range(steps):
        force = -0.5 * v
        for k, (i, j) in enumerate(ends):
            apart = x[j] - x[i]
            length = np.linalg.norm(apart)
            tension = stiffness[k] * (length - 1.0) * apart / length
            force[i] += tension
            force[j] -= tension
        v += dt * force
        x += dt * v
    return np.mean(v**2)


def springs_inputs(random, scale):
    side = round(24 * math.sqrt(scale))
    node = np.arange(side * side).reshape(side, side)
    across = np.column_stack((node[:, :-1].ravel(), node[:, 1:].ravel()))
    ends = np.vstack((across, np.column_stack((node[:-1].ravel(), node[1:].ravel()))))
    return jittered_lattice(random, side, 2), random.uniform(5, 10, len(ends)), ends, 0.05, 20


def kmeans(points, start, iterations):
    """The inertia per point after iterations of Lloyd's algorithm."""
    centres = start.copy()
    for _ in range(iterations):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        for k in range(len(centres)):
            members = points[labels == k]
            if len(members) > 0:
                centres[k] = members.mean(axis=0)
    return np.sum((points - centres[labels]) ** 2) / len(points)


def kmeans_inputs(random, scale):
    n, centres = 1500 * scale, random.normal(0, 2, (8, 4))
    points = centres[random.integers(0, 8, n)] + random.normal(size=(n, 4))
    return points, points[:8].copy(), 5


def kernel_density(samples, queries, bandwidths):
    """The mean negative log of a Gaussian kernel density with a bandwidth for each sample."""
    z = (queries[:, None] - samples) / bandwidths
    density = np.mean(np.exp(-0.5 * z**2) / bandwidths, axis=1) / math.sqrt(2 * math.pi)
    return -np.mean(np.log(density))


def kernel_density_inputs(random, scale):
    n = round(300 * math.sqrt(scale))
    return random.normal(size=n), random.normal(size=n), random.uniform(0.3, 0.6, n)


def radial_profile(x, masses, bins):
    """The roughness of a radial density profile, from weighted histograms."""
    radius = np.sqrt(np.sum(x**2, axis=1))
    mass, edges = np.histogram(radius, bins=bins, range=(0.0, 4.0), weights=masses)
    moment, _ = np.histogram(radius, bins=edges, weights=masses * radius**2)
    volume = 4 / 3 * np.pi * np.diff(edges**3)
    return np.sum(np.diff(mass / volume) ** 2) + np.sum(np.diff(moment / volume) ** 2)


def radial_profile_inputs(random, scale):
    n = 25_000 * scale
    return random.normal(size=(n, 3)), random.uniform(0.5, 1.5, n) / n, 32


def chamfer(first, second):
    """The mean squared distance to the nearest point of another cloud, by brute force."""
    total = 0.0
    for i in range(len(first)):
        nearest = math.inf
        for j in range(len(second)):
            distance = 0.0
            for k in range(first.shape[1]):
                distance += (first[i, k] - second[j, k]) ** 2
            if distance < nearest:
                nearest = distance
        total += nearest
    return total / len(first)


def chamfer_inputs(random, scale):
    n = round(300 * math.sqrt(scale))
    return random.normal(size=(n, 3)), random.normal(size=(n, 3))


def ewald(x, charges, box, modes):
    """The reciprocal part of the Ewald sum for a periodic cube."""
    energy = 0.0
    for a in range(modes + 1):
        for b in range(-modes, modes + 1):
            for c in range(-modes, modes + 1):
                if a == 0 and b == 0 and c == 0:
                    continue
                k = 2 * np.pi / box * np.array([a, b, c])
                phase = x @ k
                power = (charges @ np.cos(phase)) ** 2 + (charges @ np.sin(phase)) ** 2
                energy += (2 if a > 0 else 1) * power * math.exp(-(k @ k) / 2) / (k @ k)
    return 2 * np.pi * energy / box**3


def ewald_inputs(random, scale):
    charges = random.normal(size=200 * scale)
    return random.uniform(0, 8, (len(charges), 3)), charges - charges.mean(), 8.0, 3


def boris_push(positions, velocities, electric, dt, steps):
    """The mean kinetic energy of charges pushed through a magnetic mirror."""
    x, v = positions.copy(), velocities.copy()
    for _ in range(steps):
        field = np.stack((-x[:, 0] * x[:, 2], -x[:, 1] * x[:, 2], 10 + x[:, 2] ** 2), axis=1)
        t = 0.5 * dt * field
        s = 2 * t / (1 + np.sum(t * t, axis=1, keepdims=True))
        v += 0.5 * dt * electric
        v += np.cross(v + np.cross(v, t), s)
        v += 0.5 * dt * electric
        x += dt * v
    return 0.5 * np.mean(np.sum(v**2, axis=1))


def boris_push_inputs(random, scale):
    shape = (500 * scale, 3)
    return random.normal(size=shape), random.normal(size=shape), random.normal(size=3), 0.02, 30


PROGRAMS = {
    "nbody_loops": (nbody_loops, nbody_loops_inputs, (0, 1, 2)),
    "nbody_broadcast": (nbody_broadcast, nbody_broadcast_inputs, (0, 1, 2)),
    "cell_list": (cell_list, cell_list_inputs, (0,)),
    "sph": (sph, sph_inputs, (0, 1)),
    "particle_in_cell": (particle_in_cell, particle_in_cell_inputs, (0, 1)),
    "springs": (springs, springs_inputs, (0, 1)),
    "kmeans": (kmeans, kmeans_inputs, (0,)),
    "kernel_density": (kernel_density, kernel_density_inputs, (0, 2)),
    "radial_profile": (radial_profile, radial_profile_inputs, (0, 1)),
    "chamfer": (chamfer, chamfer_inputs, (0, 1)),
    "ewald": (ewald, ewald_inputs, (0, 1)),
    "boris_push": (boris_push, boris_push_inputs, (0, 1, 2)),
}
