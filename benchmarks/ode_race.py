"""Value and gradient of the stiff kinetics fit, against JAX with diffrax, in one process.

    python benchmarks/ode_race.py

Both get the example's tolerances. diffrax runs each of its stiff methods, and the fastest counts.
Errors are relative to a solution with tolerances 10,000 times as tight.
"""

import argparse
import runpy
import statistics
import time
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import ad_compiler as ad
from harness import machine, print_table

jax.config.update("jax_enable_x64", True)
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fit_kinetics.py"))
METHODS = ("Kvaerno3", "Kvaerno4", "Kvaerno5")


def with_diffrax(method, tightening=1.0):
    term = diffrax.ODETerm(lambda t, y, rates: jnp.stack(EXAMPLE["reactions"](t, y, rates)))
    control = diffrax.PIDController(EXAMPLE["RTOL"] / tightening, EXAMPLE["ATOL"] / tightening)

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
        )
        return jnp.sum((found.ys / EXAMPLE["UNITS"] - measured) ** 2)

    compiled = jax.jit(jax.value_and_grad(misfit))
    return lambda *args: jax.block_until_ready(compiled(*args))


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
    runners |= {f"diffrax, {method}": with_diffrax(method) for method in options.methods}
    firsts = {name: timed(runner, args) for name, runner in runners.items()}
    # They take turns, so that a change in the machine's load meets all alike.
    rounds = [[timed(x, args)[0] for x in runners.values()] for _ in range(options.rounds)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    value, gradient = with_diffrax("Kvaerno5", 1e4)(*args)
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
    main()
