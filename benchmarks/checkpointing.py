"""Time and memory of the gradient of a long simulation, with a plain tape and checkpointed."""

import argparse
import time

import numpy as np

import ad_compiler as ad
from ad_compiler.runtime.native import thread_context


def simulate(u, steps):
    for _ in steps:
        u = u + 1e-5 * np.sin(u)
    return np.sum(u * u)


def plain(u, count):
    return simulate(u, range(count))


def checkpointed(u, count):
    return simulate(u, ad.checkpointed(range(count)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--size", type=int, default=1000)
    options = parser.parse_args()
    state, gradients = np.linspace(0, 3, options.size), []
    for function in (plain, checkpointed):
        gradient = ad.grad(function)
        gradient(state, 10)
        thread_context().trim()
        start = time.perf_counter()
        gradients.append(gradient(state, options.steps))
        seconds, peak = time.perf_counter() - start, thread_context().peak_bytes
        print(f"{function.__name__:13} {seconds:6.2f} s {peak / 2**20:8.1f} MiB")
    np.testing.assert_allclose(*gradients, rtol=1e-12)


if __name__ == "__main__":
    main()
