"""How compile time, run time and memory grow. With no part named, all four run."""

import argparse
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import harness
import race
import report
from harness import Row

TOOLS = ("ad_compiler", "jax")


def time_network(layers: int) -> Row:
    """The first call of an Adam step for a perceptron in which no two layers are alike."""
    import ad_compiler as ad
    from ad_compiler import nn

    widths = [32 + 3 * index for index in range(layers)]
    cells = [cell for pair in itertools.pairwise(widths) for cell in (nn.Dense(*pair), nn.ReLU())]
    net, loss_of = nn.SequentialCell([*cells, nn.Dense(widths[-1], 10)]), nn.CrossEntropyLoss()
    optimizer = nn.Adam(net.trainable_params())
    gradient = ad.value_and_grad(lambda x, y: loss_of(net(x), y), None, optimizer.parameters)

    @ad.compile
    def step(x, y):
        loss, gradients = gradient(x, y)
        optimizer(gradients)
        return loss

    rng = np.random.default_rng(0)
    x = ad.Tensor(rng.standard_normal((64, widths[0]), dtype=np.float32))
    y = ad.Tensor(rng.integers(10, size=64, dtype=np.int32))
    start = time.perf_counter()
    loss = float(step(x, y))
    return {"first_s": time.perf_counter() - start, "loss": loss}


def watch_memory(steps: int) -> Row:
    """Memory after the first hundredth of a long training of tiny_mlp, and at each quarter."""
    from ad_compiler.runtime.native import thread_context

    call, rows = race.prepare("ad_compiler", "tiny_mlp", 1), []
    marks = [0, steps // 100, *(steps * quarter // 4 for quarter in range(1, 5))]
    for done, mark in itertools.pairwise(marks):
        for _ in range(mark - done):
            call()
        rows.append(
            {
                "steps": mark,
                "resident (MiB)": f"{resident_mib():.2f}",
                "native pool (bytes)": thread_context().reserved_bytes,
                "native mallocs": thread_context().malloc_calls,
                "Python blocks": sys.getallocatedblocks(),
            }
        )
    return {"rows": rows}


def resident_mib() -> float:
    """Present memory where the system tells it: the compiler's peak could hide a slow leak."""
    status = Path("/proc/self/status")
    if not status.exists():
        return harness.peak_resident_mib()
    return int(status.read_text().partition("VmRSS:")[2].split()[0]) / 2**10


def run_race(tool: str, name: str, options: argparse.Namespace, scale: int = 1) -> Row:
    """One of `race.py`'s measurements, with an empty cache."""
    python = dict(pair.split("=", 1) for pair in options.python).get(tool, sys.executable)
    arguments = (name, f"--tool={tool}", f"--scale={scale}", f"--seconds={options.seconds}")
    return harness.run_fresh(harness.RACE, *arguments, python=python)


def depth(options: argparse.Namespace) -> Iterator[Row]:
    """Compile time of a training step by the network's depth, with an empty cache."""
    previous: tuple[int, float] | None = None
    for layers in sorted(set(options.layers)):
        row = harness.run_fresh(__file__, "--probe", "time_network", layers)
        slope = None
        if row["status"] == "ok":
            slope = previous and (row["first_s"] - previous[1]) / (layers - previous[0])
            previous = layers, row["first_s"]
        first = row.get("first_s", row["status"])
        yield {"layers": layers, "first call (s)": first, "per added layer (s)": slope}


def disk(options: argparse.Namespace) -> Iterator[Row]:
    """The first call in a new process, from the disk cache."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            command = (harness.RACE, name, "--tool=ad_compiler", "--seconds=0")
            if not options.cache:
                harness.run_fresh(*command, cache=scratch)
            row = harness.run_fresh(*command, cache=options.cache or scratch)
            yield {"workload": name, "first call (s)": row.get("first_s", row["status"])}


def size(options: argparse.Namespace) -> Iterator[Row]:
    """Time at ten times the work, its growth, and the peak resident memory, compiling included."""
    samples = json.loads(options.baseline.read_text())["samples"] if options.baseline else {}
    known = report.medians_of(samples)
    for name in options.names:
        line: Row = {"workload": name}
        large = {tool: run_race(tool, name, options, scale=10) for tool in TOOLS}
        for tool, row in large.items():
            small = known.get(name, {}).get(tool) or run_race(tool, name, options)
            line[f"{tool} ms"] = 1e3 * row["median_s"] if "median_s" in row else row["status"]
            line[f"{tool} growth"] = harness.ratio(row.get("median_s"), small.get("median_s"))
            line[f"{tool} MiB"] = row.get("peak_mib")
        both_ran = all(row["status"] == "ok" for row in large.values())
        yield {**line, "agree": not race.disagreeing(name, large) if both_ran else None}


def memory(options: argparse.Namespace) -> Iterator[Row]:
    """Memory over many steps of tiny_mlp."""
    row = harness.run_fresh(__file__, "--probe", "watch_memory", options.steps, cache=options.cache)
    yield from row.get("rows", [row])


PARTS = {part.__name__: part for part in (depth, disk, memory, size)}
PROBES = {probe.__name__: probe for probe in (time_network, watch_memory)}


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, part in PARTS.items():
        parser.add_argument(f"--{name}", action="store_true", help=part.__doc__)
    parser.add_argument("--names", nargs="+", choices=race.WORKLOADS, default=race.WORKLOADS)
    parser.add_argument("--layers", nargs="+", type=int, default=[4, 10, 20, 40])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=0.3, help="timing budget")
    parser.add_argument("--python", action="append", default=[], metavar="TOOL=PATH")
    parser.add_argument("--baseline", type=Path, help="report.py's JSON, for the times at scale 1")
    parser.add_argument("--cache", type=Path, help="a cache filled by report.py --keep-cache")
    parser.add_argument("--json", type=Path, help="write the figures here")
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.probe:
        print(json.dumps(PROBES[options.probe[0]](int(options.probe[1]))))
        return
    figures: Row = {"machine": harness.machine()}
    for name in [name for name in PARTS if getattr(options, name)] or PARTS:
        rows = figures[name] = []
        try:
            for row in PARTS[name](options):
                rows.append(row)
                harness.save(options.json, figures)
        finally:
            if rows:
                print(PARTS[name].__doc__, end="\n\n")
                harness.print_table(list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    main()
