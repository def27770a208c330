"""Value and gradient of the stiff kinetics fit, against JAX with diffrax, in one process.

    python benchmarks/ode_race.py

Both get the example's tolerances. diffrax runs its stiff methods in both modes; the fastest counts.
Errors are relative to SciPy's LSODA at an rtol of 1e-12, and to its central differences.
"""

import argparse
import itertools
import os
import runpy
import statistics
import tempfile
import time
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import odeint

import ad_compiler as ad
from harness import machine, print_table

jax.config.update("jax_enable_x64", True)
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fit_kinetics.py"))
METHODS = ("Kvaerno3", "Kvaerno4", "Kvaerno5")


def with_diffrax(method, mode):
    is_forward = mode == "forward"
    term = diffrax.ODETerm(lambda t, y, rates: jnp.stack(EXAMPLE["reactions"](t, y, rates)))
    control = diffrax.PIDController(EXAMPLE["RTOL"], EXAMPLE["ATOL"])

    def misfit(log_rates, measured):
        found = diffrax.diffeqsolve(
            term,
            getattr(diffrax, method)(),
            0.0,
            EXAMPLE["TIMES"][-1],
            None,
            jnp.asarray(EXAMPLE["START"]),
            jnp.exp(log_rates),
            saveat=diffrax.SaveAt(ts=EXAMPLE["TIMES"]),
            stepsize_controller=control,
            adjoint=diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(),
        )
        return jnp.sum((found.ys / EXAMPLE["UNITS"] - measured) ** 2)

    def by_forward_mode(*args):
        return jax.jacfwd(lambda *args: (misfit(*args),) * 2, has_aux=True)(*args)[::-1]

    compiled = jax.jit(by_forward_mode if is_forward else jax.value_and_grad(misfit))
    return lambda *args: jax.block_until_ready(compiled(*args))


def reference(log_rates, measured, step=1e-4):
    def misfit(shift):
        rates, times = np.exp(log_rates + shift), np.r_[0, EXAMPLE["TIMES"]]
        options = {"rtol": 1e-12, "atol": 1e-18, "mxstep": 10**5, "tfirst": True}
        path = odeint(EXAMPLE["reactions"], EXAMPLE["START"], times, (rates,), **options)
        return np.sum((path[1:] / EXAMPLE["UNITS"] - measured) ** 2)

    return misfit(0), np.array([misfit(x) - misfit(-x) for x in step * np.eye(3)]) / (2 * step)


def timed(function, args):
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    options = parser.parse_args()
    print(machine(), end="\n\n")
    args = np.log(EXAMPLE["GUESS"]), EXAMPLE["measurements"]()
    runners = {"ad_compiler, Radau": ad.value_and_grad(EXAMPLE["misfit"])}
    for method, mode in itertools.product(options.methods, ("reverse", "forward")):
        runners[f"diffrax, {method}, {mode}"] = with_diffrax(method, mode)
    firsts = {name: timed(runner, args) for name, runner in runners.items()}
    # They take turns, so that a change in the machine's load meets all alike.
    rounds = [[timed(x, args)[0] for x in runners.values()] for _ in range(options.rounds)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    value, gradient = reference(*args)
    rows = [
        (
            name,
            first,
            median * 1e3,
            f"{abs(own_value / value - 1):.0e}",
            f"{np.linalg.norm(own_gradient - gradient) / np.linalg.norm(gradient):.0e}",
        )
        for (name, (first, (own_value, own_gradient))), median in zip(
            firsts.items(), medians, strict=True
        )
    ]
    print_table(("", "First call, s", "Call, ms", "Error of value", "Error of gradient"), rows)
    print(f"{min(medians[1:]) / medians[0]:.1f} times as fast as the fastest of diffrax")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:  # so that the first call compiles
        os.environ["AD_COMPILER_CACHE_DIR"] = empty
        main()
