"""What value and gradient cost, as a multiple of the compiled function, at two sizes.

In theory the multiple is at most about four for every program, so it needs no peer. The programs
are those of `kernels/`, the race's eight objectives, and six of the corpus, which have one size.
Each gradient is checked against a central difference.
"""

import argparse
import functools
import importlib
import json
import pkgutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import corpus_race
import harness
import kernels
import programs
from harness import Row

SCALES = (1, 10)
STEPS = (1e-6, 1e-8, 1e-4)  # a kink or rounding may spoil any one of them
AGREEMENT = 1e-4


class Program(NamedTuple):
    objective: Callable[..., Any]
    inputs: Callable[[int], Any]  # for a scale
    positions: tuple[int, ...]
    scales: tuple[int, ...] = SCALES


def _seeded(build: Callable[..., Any], scale: int) -> Any:
    return build(np.random.default_rng(0), scale)


def _of_corpus(name: str) -> Program:
    program, arguments = corpus_race.load(name)
    return Program(program["objective"], lambda _: arguments, program["POSITIONS"], SCALES[:1])


def catalogue() -> dict[str, Callable[[], Program]]:
    found: dict[str, Any] = {name: (*entry,) for name, entry in programs.PROGRAMS.items()}
    for module in pkgutil.iter_modules(kernels.__path__):
        entries = importlib.import_module(f"kernels.{module.name}").PROGRAMS.items()
        for name, (objective, build, positions) in entries:
            found[f"{module.name}.{name}"] = objective, functools.partial(_seeded, build), positions
    lazy = {name: functools.partial(Program, *entry) for name, entry in found.items()}
    return lazy | {f"corpus.{x}": functools.partial(_of_corpus, x) for x in corpus_race.INPUTS}


def _milliseconds(calls: list[Callable[[], Any]], seconds: float) -> list[float]:
    """The calls take turns, so that a slow moment of the machine falls on all."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(3):
        for call, own in zip(calls, times, strict=True):
            call()
            deadline = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < deadline:
                call()
                own.append(time.perf_counter() - start)
    return [1e3 * statistics.median(own) for own in times]


def _agrees(function: Any, arguments: Any, positions: Any, gradients: Any) -> bool:
    random = np.random.default_rng(1)
    gradients = [gradients] if len(positions) == 1 else gradients
    arrays = {k: d for k, d in zip(positions, gradients, strict=True) if isinstance(d, np.ndarray)}
    directions = {k: arguments[k] * random.standard_normal(d.shape) for k, d in arrays.items()}
    terms = np.concatenate([[0], *((arrays[k] * v).ravel() for k, v in directions.items())])

    def moved(step: float) -> Any:
        return function(
            *(x + step * directions[k] if k in arrays else x for k, x in enumerate(arguments))
        )

    slopes = ((moved(step) - moved(-step)) / (2 * step) for step in STEPS)
    return any(abs(slope - terms.sum()) <= AGREEMENT * np.linalg.norm(terms) for slope in slopes)


def measure(program: Program, seconds: float) -> Row:
    import ad_compiler as ad

    row: Row = {"function_ms": [], "gradient_ms": []}
    for scale in program.scales:
        arguments, function = program.inputs(scale), ad.compile(program.objective)
        both = ad.value_and_grad(program.objective, program.positions)
        value, gradients = both(*arguments)
        if scale == 1:
            is_right = np.isclose(value, program.objective(*arguments), rtol=1e-9)
            if not (is_right and _agrees(function, arguments, program.positions, gradients)):
                row["status"] = "DISAGREES"
        calls = [functools.partial(each, *arguments) for each in (function, both)]
        for key, ms in zip(
            ("function_ms", "gradient_ms"), _milliseconds(calls, seconds), strict=True
        ):  # type: ignore[arg-type]
            row[key].append(ms)
    return row


def multiples_of(row: Row) -> list[float]:
    return [
        b / a for a, b in zip(row.get("function_ms", ()), row.get("gradient_ms", ()), strict=True)
    ]


def report(rows: dict[str, Row]) -> None:
    table = []
    for name, row in rows.items():
        small, large, *_ = *multiples_of(row), None, None
        first = row.get("function_ms", [None])[0]
        table.append([name, first, small, large, row["status"].removeprefix("ok")])
    harness.print_table(["program", "function ms", "multiple", "at ten times", ""], table)
    for position, scale in enumerate(SCALES):
        found = {
            name: x[position] for name, row in rows.items() if (x := multiples_of(row))[position:]
        }
        worst, above = max(found, key=found.__getitem__), sum(x > 5 for x in found.values())
        print(
            f"Scale {scale}, {len(found)} programs: median {statistics.median(found.values()):.2f},"
            f" {above} above 5, worst {found[worst]:.1f} ({worst})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="programs, or modules of kernels; default: all")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each figure")
    parser.add_argument("--cache", type=Path, help="a compile cache to keep between runs")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options, known = parser.parse_args(), catalogue()
    wanted = set(options.names)
    names = [name for name in known if not wanted or wanted & {name, *name.split(".")}]
    if options.child:
        return print(json.dumps(measure(known[options.names[0]](), options.seconds)))
    rows = {}
    for name in names:
        arguments = name, "--child", "--seconds", options.seconds
        rows[name] = harness.run_fresh(__file__, *arguments, cache=options.cache)
        harness.save(options.json, rows)
    return report(rows)


if __name__ == "__main__":
    main()
