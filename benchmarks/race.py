"""Time one tool on the workloads (--tool), or race several and compare them (--table).

Two tools compute no gradient and are not peers: `numba-primal` is the objective under
`njit`, unchanged, and `numpy` is the interpreted objective, whose check vector comes
from finite differences. First-call times include compilation and depend on each tool's
disk cache. Race on an idle machine: spinning thread pools collapse under contention.

`by-hand` is not a peer either but the practical limit: hand-derived C for a program,
and for a model only the step's matrix products, which have no check vector.
"""

import argparse
import ctypes
import importlib
import importlib.util
import inspect
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import by_hand
import data
import programs

Row = dict[str, Any]

# tool -> the package it needs
TOOLS = {
    "numpy": "numpy",
    "numba-primal": "numba",
    "jax": "jax",
    "torch": "torch",
    "torch-compile": "torch",
    "mindspore": "mindspore",
    "ad_compiler": "ad_compiler",
    "by-hand": "numpy",
}
PEERS = ("jax", "torch", "torch-compile", "mindspore")
PRIMALS = ("numpy", "numba-primal")
WORKLOADS = [*programs.PROGRAMS, *data.OPTIMIZERS]
JAX_MODULE = "peer_jax"
TORCH_COMPILE_TIMEOUT = 60.0
RTOL_PROGRAM = 1e-8
RTOL_MODEL = 3e-4  # Frameworks differ in where Adam adds its epsilon.
RTOL_DIFFERENCES = 1e-4  # A finite difference may straddle a kink, such as a cutoff.


def keep_freed_memory() -> None:
    """Stop glibc unmapping large buffers, whose page faults can triple a timing."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
        mallopt(-4, 0)  # M_MMAP_MAX
        mallopt(-8, 1)  # M_ARENA_MAX


def prepare(tool: str, name: str, scale: int) -> Callable[[], Any]:
    """Return a blocking call that gives a loss, a value or (value, gradients)."""
    if tool == "by-hand":
        return by_hand.prepare(name, scale)
    if tool == "jax":
        return importlib.import_module(JAX_MODULE).prepare(name, scale)
    if tool in ("torch", "torch-compile"):
        return importlib.import_module("peer_torch").prepare(name, scale, tool != "torch")
    if name not in programs.PROGRAMS:
        if tool == "ad_compiler":
            from ad_compiler import compat

            compat.install()
        step, batch = importlib.import_module("models").MODELS[name](scale)
        return lambda: step(*batch).asnumpy()
    fn, inputs, positions = programs.PROGRAMS[name]
    if tool == "ad_compiler":
        import ad_compiler as ad

        fn = ad.value_and_grad(fn, grad_position=positions)
    elif tool == "numba-primal":
        import numba.extending

        for _, callee in inspect.getmembers(programs, inspect.isfunction):
            numba.extending.register_jitable(callee)
        fn = numba.njit(fn)
    return partial(fn, *inputs(scale))


def program_check(tool: str, name: str, scale: int, result: Any) -> list[float]:
    """The value, then each argument's gradient projected on a seeded direction."""
    fn, inputs, positions = programs.PROGRAMS[name]
    args, rng = inputs(scale), np.random.default_rng(0)
    directions = {i: rng.normal(size=np.shape(args[i])) for i in positions}
    if tool not in PRIMALS:
        value, grads = result
        if not isinstance(grads, tuple | list):  # one position gives a bare gradient
            grads = (grads,)
        pairs = zip(map(np.asarray, grads), directions.values(), strict=True)
        return [float(value), *(float(np.vdot(g, d)) for g, d in pairs)]

    def moved(i: int, h: float) -> float:
        return fn(*args[:i], args[i] + h * directions[i], *args[i + 1 :])

    h = 1e-6
    probed = positions if tool == "numpy" else ()
    return [float(result), *((moved(i, h) - moved(i, -h)) / (2 * h) for i in probed)]


def measure(tool: str, name: str, scale: int, seconds: float) -> Row:
    """Time the first call, then at least three more for about `seconds`."""
    is_program = name in programs.PROGRAMS
    applies = tool != "mindspore" if is_program else tool not in PRIMALS
    if tool == "by-hand":
        applies = name in by_hand.WORKLOADS
    if not applies or not importlib.util.find_spec(TOOLS[tool]):
        return {"status": "absent"}
    call = prepare(tool, name, scale)
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start
    has_loss = not is_program and tool != "by-hand"
    check = [float(result), float(call()), float(call())] if has_loss else []
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return {
        "status": "ok",
        "first_s": first,
        "median_s": statistics.median(times),
        "min_s": min(times),
        # Taken from the last call, to expose state that leaks between calls.
        "check": program_check(tool, name, scale, result) if is_program else check,
    }


def spawn(tool: str, name: str, opts: argparse.Namespace) -> Row:
    """Measure one workload in a fresh process."""
    python = dict(p.split("=", 1) for p in opts.python).get(tool, sys.executable)
    command = [python, sys.argv[0], name, "--tool", tool]
    command += [f"--scale={opts.scale}", f"--seconds={opts.seconds}"]
    limit = opts.timeout or (TORCH_COMPILE_TIMEOUT if tool == "torch-compile" else 300)
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as job:
        try:
            out, _ = job.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            return {"status": f">{limit:g} s"}
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    rows = [line for line in out.splitlines() if line.startswith(b'{"tool"')]
    return json.loads(rows[-1]) if rows else {"status": "crashed"}


def disagreeing(name: str, rows: dict[str, Row]) -> set[str]:
    """Tools whose check vector differs from that of the first peer that ran."""
    order = (*PEERS, *PRIMALS, "by-hand", "ad_compiler")
    ran = [t for t in order if rows.get(t, {}).get("check")]
    wrong = set()
    for tool in ran:
        got, want = rows[tool]["check"], rows[ran[0]]["check"]
        rtol = RTOL_PROGRAM if name in programs.PROGRAMS else RTOL_MODEL
        rtol = RTOL_DIFFERENCES if "numpy" in (tool, ran[0]) else rtol
        if not np.allclose(got[: len(want)], want[: len(got)], rtol=rtol, atol=0):
            wrong.add(tool)
    return wrong


def cell(row: Row) -> str:
    """Format one measurement."""
    if row["status"] == "ok":
        return f"{1e3 * row['median_s']:.4g} ({row['first_s']:.1f})"
    return "-" if row["status"] == "absent" else row["status"]


def table(opts: argparse.Namespace) -> bool:
    """Print the Markdown table; return false on a mismatch or ad_compiler failure."""
    results = {n: {t: spawn(t, n, opts) for t in opts.tools} for n in opts.names}
    tools = [t for t in opts.tools if any(cell(r[t]) != "-" for r in results.values())]
    print("Median ms per call (first call in s).\n")
    columns = [*tools, "best peer / ad_compiler", "ad_compiler / by-hand"]
    print("| workload |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    ratios, problems = [], []
    for name, rows in results.items():
        wrong = disagreeing(name, rows)
        problems += [f"{name}: {t} disagrees: {rows[t]['check']}" for t in sorted(wrong)]
        good = {t: r["median_s"] for t, r in rows.items() if "check" in r}
        good = {t: median for t, median in good.items() if t not in wrong}
        ratio = gap = "-"
        if "ad_compiler" in good and "by-hand" in good:
            gap = f"{good['ad_compiler'] / good['by-hand']:.2f}"
        if "ad_compiler" in good and good.keys() & PEERS:
            ratios.append(min(good[t] for t in PEERS if t in good) / good["ad_compiler"])
            ratio = f"{ratios[-1]:.2f}"
        elif "ad_compiler" in tools and "check" not in rows["ad_compiler"]:
            problems.append(f"{name}: ad_compiler: {rows['ad_compiler']['status']}")
        cells = [cell(rows[t]) + " WRONG" * (t in wrong) for t in tools]
        print(f"| {name} |", " | ".join(cells), f"| {ratio} | {gap} |")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean over {len(ratios)} of {len(results)}: {mean:.2f}")
    print("\n" + ("\n".join(problems) or "All check vectors agree."))
    return not problems


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--tool", choices=TOOLS)
    mode.add_argument("--table", action="store_true")
    parser.add_argument("--tools", nargs="+", default=list(TOOLS))
    parser.add_argument("--python", action="append", default=[], metavar="TOOL=PATH")
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="timing budget")
    parser.add_argument("--timeout", type=float, help="default 300; torch-compile 60")
    parser.add_argument("names", nargs="*")
    opts = parser.parse_args()
    # `--tools` also swallows any workload names that follow it.
    opts.names = opts.names + [t for t in opts.tools if t not in TOOLS] or WORKLOADS
    opts.tools = [t for t in opts.tools if t in TOOLS]
    if unknown := set(opts.names) - set(WORKLOADS):
        parser.error(f"unknown tool or workload: {', '.join(sorted(unknown))}")
    if opts.table:
        return 0 if table(opts) else 1
    keep_freed_memory()
    failed = False
    for name in opts.names:
        try:
            row = measure(opts.tool, name, opts.scale, opts.seconds)
        except Exception as error:
            row, failed = {"status": "failed", "error": repr(error)[:400]}, True
            print(f"{opts.tool} on {name}: {row['error']}", file=sys.stderr)
        print(json.dumps({"tool": opts.tool, "name": name, **row}), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
