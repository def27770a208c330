"""Value and gradient of programs with FFTs against JAX, as ratios in one run, in double precision.

    python benchmarks/fourier_race.py [--repeats 20]

The exit status is 1 if one is slower than JAX.
"""

import argparse
import runpy
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ad_compiler as ad
from harness import print_table

jax.config.update("jax_enable_x64", True)
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "retrieve_phase.py"))


def split_step(points, steps):
    """A pulse in a fibre with dispersion and Kerr nonlinearity, by the phase that shapes it."""
    t, dz = np.linspace(-20, 20, points, endpoint=False), 1 / steps
    dispersion = np.exp(-0.5j * (2 * np.pi * np.fft.fftfreq(points, t[1] - t[0])) ** 2 * dz)
    envelope, wanted = 1.5 / np.cosh(t), 3 / np.cosh(2 * t) ** 2

    def loss(phase):
        field = envelope * np.exp(1j * phase)
        for _ in range(steps):
            field = np.fft.ifft(np.fft.fft(field) * dispersion)
            field = field * np.exp(1j * dz * np.abs(field) ** 2)
        return np.sum((np.abs(field) ** 2 - wanted) ** 2)

    def jax_loss(phase):
        def step(field, _):
            field = jnp.fft.ifft(jnp.fft.fft(field) * dispersion)
            return field * jnp.exp(1j * dz * (field.real**2 + field.imag**2)), None

        field, _ = jax.lax.scan(step, envelope * jnp.exp(1j * phase), length=steps)
        return jnp.sum((field.real**2 + field.imag**2 - wanted) ** 2)

    return loss, jax_loss, (0.1 * np.sin(t),)


def phase_retrieval(side):
    telescope = EXAMPLE["Telescope"](side)

    def jax_loss(phase, measured):
        pupils = telescope.planes * jnp.exp(1j * phase.reshape(side, side))
        return jnp.sum((jnp.abs(jnp.fft.fft2(pupils, norm="ortho")) - measured) ** 2)

    start = 0.1 * np.random.default_rng(0).standard_normal(side * side)
    return telescope.misfit, jax_loss, (start, telescope.amplitudes(telescope.aberration()))


def race(loss, jax_loss, arguments, repeats):
    """The median time of each, in turns."""
    ours, theirs = ad.value_and_grad(loss), jax.jit(jax.value_and_grad(jax_loss))
    on_device = [jnp.asarray(x) for x in arguments]
    calls = (lambda: ours(*arguments)), (lambda: jax.block_until_ready(theirs(*on_device)))
    for found, expected in zip(calls[0](), calls[1](), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9 * np.abs(expected).max())
    times = np.zeros((repeats, 2))
    for row in times:
        for k, call in enumerate(calls):
            time.sleep(0.01)  # so that the other's threads have stopped spinning
            call()  # as in an optimisation, a timed call follows another
            start = time.perf_counter()
            call()
            row[k] = time.perf_counter() - start
    return np.median(times, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=20)
    repeats = parser.parse_args().repeats
    tasks = {
        "Split step, 1,024 points, 200 steps": split_step(1024, 200),
        "Split step, 16,384 points, 100 steps": split_step(16384, 100),
        "Phase retrieval, 3 planes of 128 by 128": phase_retrieval(128),
        "Phase retrieval, 3 planes of 512 by 512": phase_retrieval(512),
    }
    rows = [(name, *1e3 * race(*task, repeats)) for name, task in tasks.items()]
    print_table(["Task", "Ours, ms", "JAX, ms", "Speed-up"], [(*x, x[2] / x[1]) for x in rows])
    return any(ours > theirs for _, ours, theirs in rows)


if __name__ == "__main__":
    sys.exit(int(main()))
