"""Time and memory of the gradient of a long simulation, with a plain tape and checkpointed."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

import ad_compiler as ad
import harness
from ad_compiler.runtime.native import thread_context

RTOL = 1e-12


def simulate(u, steps):
    for _ in steps:
        u = u + 1e-5 * np.sin(u)
    return np.sum(u * u)


def plain(u, count):
    return simulate(u, range(count))


def checkpointed(u, count):
    return simulate(u, ad.checkpointed(range(count)))


VARIANTS = {"plain": plain, "checkpointed": checkpointed}


def measure(variant: str, steps: int, size: int) -> harness.Row:
    """One long call, after short ones that compile it for any number of steps."""
    state, gradient = np.linspace(0, 3, size), ad.grad(VARIANTS[variant])
    for count in (100, 101):
        gradient(state, count)
    thread_context().trim()
    before, start = harness.peak_resident_mib(), time.perf_counter()
    result = gradient(state, steps)
    return {
        "seconds": time.perf_counter() - start,
        "native_mib": thread_context().peak_bytes / 2**20,
        "growth_mib": harness.peak_resident_mib() - before,
        "gradient": result.tolist(),
    }


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--size", type=int, default=1000)
    parser.add_argument("--variant", choices=VARIANTS, help="measure only this, in this process")
    parser.add_argument("--json", type=Path, help="write the figures here")
    options = parser.parse_args()
    if options.variant:
        print(json.dumps(measure(options.variant, options.steps, options.size)))
        return 0
    # A process each, because the peak of resident memory never falls.
    machine, sizes = harness.machine(), (f"--steps={options.steps}", f"--size={options.size}")
    rows = {name: harness.run_fresh(__file__, f"--variant={name}", *sizes) for name in VARIANTS}
    for name, row in rows.items():
        if row["status"] != "ok":
            sys.exit(f"{name}: {row['status']}")
    expected, found = (np.array(row.pop("gradient")) for row in rows.values())
    difference = float(np.abs(found - expected).max() / np.abs(expected).max())
    harness.save(options.json, {"machine": machine, **rows, "difference": difference})
    columns = {
        "seconds": "time (s)",
        "native_mib": "native peak (MiB)",
        "growth_mib": "growth of resident peak (MiB)",
        "peak_mib": "resident peak (MiB)",
    }
    harness.print_table(
        ["tape", *columns.values()],
        [[name, *(row[key] for key in columns)] for name, row in rows.items()],
    )
    share = rows["checkpointed"]["native_mib"] / rows["plain"]["native_mib"]
    print(f"Checkpointed, the native peak is {share:.2%} of the plain tape's.")
    print(f"The gradients' largest relative difference is {difference:.1e}.")
    return int(not difference < RTOL)


if __name__ == "__main__":
    sys.exit(main())
