"""Geophysics: waveform misfit of a two-dimensional acoustic model."""

import numpy as np

POSITIONS = (0, 1)


def ricker(t, frequency):
    a = (np.pi * frequency * (t - 1 / frequency)) ** 2
    return (1 - 2 * a) * np.exp(-a)


def laplacian(u, h):
    p = np.pad(u, 1)
    return (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u) / h**2


def sponge(shape, width=3):
    z, x = np.meshgrid(np.arange(shape[0]), np.arange(shape[1]), indexing="ij")
    edge = np.minimum.reduce([x, shape[1] - 1 - x, shape[0] - 1 - z])
    return np.where(edge < width, np.exp(-0.02 * (width - edge) ** 2), 1.0)


def objective(velocity, frequency, observed, receivers, h=10.0, dt=0.002):
    nt = observed.shape[0]
    wavelet = ricker(dt * np.arange(nt), frequency)
    damping = sponge(velocity.shape)
    previous, current = np.zeros_like(velocity), np.zeros_like(velocity)
    traces = np.zeros(observed.shape)
    for it in range(nt):
        following = 2 * current - previous + (velocity * dt) ** 2 * laplacian(current, h)
        following[1, velocity.shape[1] // 2] += wavelet[it]
        previous, current = current * damping, following * damping
        traces[it, :] = current[0, receivers]
    misfit = np.linalg.norm((traces - observed) * np.hanning(nt)[:, np.newaxis], "fro") ** 2
    dz, dx = np.gradient(velocity)
    return 0.5 * misfit + 1e-5 * np.sqrt(dz**2 + dx**2 + 1).sum()


def inputs():
    rng = np.random.default_rng(10)
    velocity = np.linspace(1500, 2500, 10)[:, None] + rng.normal(0, 50, (10, 14))
    return velocity, 30.0, rng.normal(0, 0.05, (40, 4)), np.array([3, 5, 9, 11])
