"""Race ad_compiler against JAX on six unedited programs of `tests/programs/corpus/`.

The six were picked before any was timed, one of each kind: dense linear algebra, a recurrence
on small vectors, iteration to convergence, a branching scalar loop, tiny matrices, a stencil.
"""

import argparse
import json
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

import harness
import race
from harness import Row

CORPUS = Path(__file__).resolve().parents[1] / "tests" / "programs" / "corpus"
TOOLS = ("jax", "ad_compiler")
Args = tuple[Any, ...]


def gaussian_process(small: Args, rng: Generator) -> Args:
    """250 points in three dimensions."""
    x = rng.uniform(-2, 2, (250, 3))
    return small[0], x, np.sin(x[:, 0]) + 0.3 * x[:, 1] + 0.1 * rng.normal(size=len(x))


def hidden_markov(small: Args, rng: Generator) -> Args:
    """Eight states, and 20 utterances of 80 to 120 frames with four features."""
    lengths = rng.integers(80, 121, 20)
    factors = np.eye(4) + rng.normal(0, 0.2, (8, 4, 4))
    frames = rng.normal(size=(lengths.sum(), 4))
    return rng.normal(size=(8, 8)), rng.normal(size=(8, 4)), factors, frames, lengths


def orbit_fit(small: Args, rng: Generator) -> Args:
    """Two planets and 5,000 observations."""
    n = 5000
    t = np.sort(rng.uniform(0, 1000, n))
    return *small[:2], t, rng.normal(0, 6, n), rng.uniform(0.5, 1.5, n)


def rainfall_runoff(small: Args, rng: Generator) -> Args:
    """Thirty years of days, one in twenty of them not gauged."""
    n = 30 * 365
    temperature = 6 - 10 * np.cos(2 * np.pi * np.arange(n) / 365) + rng.normal(0, 3, n)
    gauged = np.where(rng.uniform(size=n) < 0.05, np.nan, rng.gamma(4, 0.4, n))
    return small[0], rng.gamma(1, 5, n), temperature, gauged


def robot_arm(small: Args, rng: Generator) -> Args:
    """5,000 poses."""
    n = 5000
    return np.linspace([0, 0, 0], [1.2, -0.5, 0.8], n) + rng.normal(0, 0.05, (n, 3)), *small[1:]


def seismic_inversion(small: Args, rng: Generator) -> Args:
    """A 48 x 64 grid, 200 time steps and 14 receivers."""
    velocity = np.linspace(1500, 2500, 48)[:, None] + rng.normal(0, 50, (48, 64))
    return velocity, small[1], rng.normal(0, 0.05, (200, 14)), np.arange(5, 61, 4)


INPUTS = {
    build.__name__: build
    for build in (
        gaussian_process,
        hidden_markov,
        orbit_fit,
        rainfall_runoff,
        robot_arm,
        seismic_inversion,
    )
}


def load(name: str) -> tuple[dict[str, Any], Args]:
    """A program's globals, and its arguments at the size of this race."""
    program = runpy.run_path(str(CORPUS / f"{name}.py"))
    return program, INPUTS[name](program["inputs"](), np.random.default_rng(0))


def prepare(tool: str, name: str) -> Callable[[], Any]:
    """A blocking call that gives the value and the gradients."""
    program, arguments = load(name)
    if tool == "jax":
        import corpus_jax

        return corpus_jax.prepare(name, program, arguments)
    import ad_compiler as ad

    return partial(ad.value_and_grad(program["objective"], program["POSITIONS"]), *arguments)


def leaves(tree: Any) -> list[list[float]]:
    """Each number or array of nested containers, flattened."""
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, list | tuple):
        return [leaf for part in tree for leaf in leaves(part)]
    return [np.ravel(tree).tolist()]


def measure(tool: str, name: str, seconds: float) -> Row:
    """Time the first call, then at least three more for about `seconds`."""
    race.keep_freed_memory()
    call, times, deadline = prepare(tool, name), [], 0.0
    while len(times) < 4 or time.perf_counter() < deadline:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        deadline = deadline or time.perf_counter() + seconds
    return {"first_s": times[0], "median_s": statistics.median(times[1:]), "result": leaves(result)}


def compare(name: str, runs: int, seconds: float, python: dict[str, str]) -> Row:
    """Median times of both tools, and how far apart their results are."""
    samples: dict[str, list[Row]] = {tool: [] for tool in TOOLS}
    for tool in TOOLS * runs:
        options = (name, f"--tool={tool}", f"--seconds={seconds}")
        row = harness.run_fresh(__file__, *options, python=python.get(tool, sys.executable))
        if row["status"] != "ok":
            return {"problem": f"{tool}: {row['status']}"}
        samples[tool].append(row)
    figures: Row = {
        f"{tool}_{key}": statistics.median(row[key] for row in rows)
        for tool, rows in samples.items()
        for key in ("median_s", "first_s")
    }
    pairs = zip(*(rows[-1]["result"] for rows in samples.values()), strict=True)
    errors = [np.abs(np.subtract(a, b)).max() / np.abs(a).max() for a, b in pairs]
    figures["difference"] = float(np.max(errors))
    if not figures["difference"] < race.RTOL_PROGRAM:
        return {**figures, "problem": "the results disagree"}
    return {**figures, "ratio": figures["jax_median_s"] / figures["ad_compiler_median_s"]}


def print_results(results: dict[str, Row]) -> None:
    """The Markdown table, the geometric mean and whatever went wrong."""

    def timing(row: Row, tool: str) -> str | None:
        if f"{tool}_median_s" not in row:
            return None
        return f"{harness.show(1e3 * row[f'{tool}_median_s'])} ({row[f'{tool}_first_s']:.1f})"

    print("Median ms per call (first call in s, with an empty cache).\n")
    harness.print_table(
        ["program", *TOOLS, "jax / ad_compiler", "largest relative difference"],
        [
            [name, *(timing(row, t) for t in TOOLS), row.get("ratio"), row.get("difference")]
            for name, row in results.items()
        ],
    )
    if ratios := [row["ratio"] for row in results.values() if "ratio" in row]:
        mean = statistics.geometric_mean(ratios)
        print(f"Geometric mean over {len(ratios)} of {len(results)}: {mean:.2f}")
    problems = [f"{name}: {row['problem']}" for name, row in results.items() if "problem" in row]
    print("\n".join(problems) or "All values and gradients agree.")


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(INPUTS)}")
    parser.add_argument("--tool", choices=TOOLS, help="measure only this tool, in this process")
    parser.add_argument("--python", action="append", default=[], metavar="TOOL=PATH")
    parser.add_argument("--runs", type=int, default=1, help="take the median of this many")
    parser.add_argument("--seconds", type=float, default=0.5, help="timing budget")
    parser.add_argument("--json", type=Path, help="write the figures here")
    options = parser.parse_args()
    names = options.names or list(INPUTS)
    if unknown := set(names) - set(INPUTS):
        parser.error(f"unknown program: {', '.join(sorted(unknown))}")
    if options.tool:
        for name in names:
            print(json.dumps(measure(options.tool, name, options.seconds)))
        return 0
    python = dict(pair.split("=", 1) for pair in options.python)
    machine, results = harness.machine(), {}
    try:
        for name in names:
            results[name] = compare(name, options.runs, options.seconds, python)
            harness.save(options.json, {"machine": machine, "programs": results})
    finally:
        print_results(results)
    return int(any("problem" in row for row in results.values()))


if __name__ == "__main__":
    sys.exit(main())
