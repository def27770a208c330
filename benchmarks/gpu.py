"""On a real GPU: run the CUDA tests, then race the five models beside PyTorch and JAX.

Every tool computes in full float32, starts with its batch on the device, and reads each step's
loss back before the next step. Each figure comes from a fresh process with an empty cache, so a
peer that is slow or missing costs only its own figures. Without a GPU this says so and succeeds.
"""

import argparse
import importlib.util
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import data
from harness import Row, print_table, run_fresh

ROOT = Path(__file__).resolve().parent.parent
# Naming the optional markers makes pytest collect their files too.
TESTS = ["tests/cuda", "-m", "gpu or cuda_toolkit or not interop"]
OURS = "ad_compiler"
RTOL = 3e-4  # Frameworks differ in where Adam adds its epsilon.


def torch_step(name: str, scale: int, device: str) -> Callable[[], Any]:
    import torch

    import peer_torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    # Only while the tensors are made: a default device slows every later operation.
    with torch.device(device), mock.patch("torch.from_numpy", torch.as_tensor):
        return peer_torch.prepare(name, scale, False)


def jax_step(name: str, scale: int, device: str) -> Callable[[], Any]:
    import jax

    import peer_jax

    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_default_device", jax.devices("gpu" if device == "cuda" else device)[0])
    return peer_jax.prepare(name, scale)


def own_step(name: str, scale: int, device: str) -> Callable[[], Any]:
    import ad_compiler as ad
    from ad_compiler import compat

    os.environ["AD_COMPILER_DEVICE"] = device
    compat.install()
    step, batch = importlib.import_module("models").MODELS[name](scale)
    resident = ad.compile(lambda x, labels: (x + 0, labels + 0))(*batch)
    return lambda: step(*resident)


# In the order in which they run: JAX compiles for longest.
STEPS = {OURS: own_step, "torch": torch_step, "jax": jax_step}


def measure(step: Callable[[], Any], seconds: float) -> Row:
    start = time.perf_counter()
    losses = [step().item()]
    first = time.perf_counter() - start
    losses += [step().item(), step().item()]
    times, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        step().item()
        times.append(time.perf_counter() - start)
    return {"first": first, "median": statistics.median(times), "losses": losses}


def measure_apart(tool: str, name: str, scale: int, options: argparse.Namespace) -> Row:
    if not importlib.util.find_spec(tool):
        return {"status": "not installed"}
    arguments = ["--measure", tool, "--models", name, "--scale", scale, "--device", options.device]
    return run_fresh(__file__, *arguments, "--seconds", options.seconds, timeout=options.timeout)


def shown(row: Row) -> str:
    is_timed = row["status"] == "ok"
    return f"{1e3 * row['median']:.3f} ({row['first']:.1f})" if is_timed else row["status"]


def judged(results: dict[str, dict[str, Row]]) -> bool:
    """Print the verdicts. A peer without figures is no failure; our own lack of them is."""
    passed, compared, ahead = True, 0, []
    for case, rows in results.items():
        timed = {tool: row for tool, row in rows.items() if row["status"] == "ok"}
        if OURS in rows and OURS not in timed:
            print(f"FAILED: {OURS} has no figure for {case}.")
            passed = False
        for (tool, row), (other, theirs) in itertools.combinations(timed.items(), 2):
            if not np.allclose(row["losses"], theirs["losses"], rtol=RTOL, atol=0):
                print(f"FAILED: the losses of {tool} and {other} differ for {case}.")
                passed = False
        compared += len(timed) > 1
        if timed.keys() >= {OURS, "torch"}:
            ahead.append(timed[OURS]["median"] < timed["torch"]["median"])
    print(f"The first three losses were compared in {compared} of {len(results)} rows.")
    print(f"{OURS} is ahead of PyTorch in {sum(ahead)} of the {len(ahead)} rows that have both.")
    return passed


def race(options: argparse.Namespace) -> bool:
    """Print each figure as it comes, and then all as a table."""
    print("Median ms per step (first call in s).\n", flush=True)
    tools = [tool for tool in STEPS if tool in options.tools]
    results: dict[str, dict[str, Row]] = {}
    for tool, scale, name in itertools.product(tools, options.scale, options.models):
        case, row = f"{name} x {scale}", measure_apart(tool, name, scale, options)
        results.setdefault(case, {})[tool] = row
        print(f"{tool}, {case}: {shown(row)}", flush=True)
    print()
    table = ([case, *map(shown, rows.values())] for case, rows in results.items())
    print_table(["model x scale", *tools], table)
    return judged(results)


def tests_pass(device: str) -> bool:
    flags = ["-q"] if device == "cuda" else ["-qq", "--collect-only"]
    command = [sys.executable, "-m", "pytest", *flags, *TESTS]
    environment = os.environ | {"AD_COMPILER_DEVICE": device}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def find_gpu() -> bool:
    from ad_compiler import CompileError
    from ad_compiler.runtime.cuda import current_device

    os.environ.pop("NUMBA_ENABLE_CUDASIM", None)
    try:
        gpu = current_device().description
    except CompileError as error:
        print(f"Skipped: {error.cause}.")
        return False
    describe = ["git", "-C", ROOT, "describe", "--always", "--dirty"]
    commit = shutil.which("git") and subprocess.run(describe, capture_output=True, text=True).stdout
    print(f"GPU: {gpu}. Commit: {commit.strip() if commit else 'unknown'}.", flush=True)
    return True


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=data.OPTIMIZERS, default=[*data.OPTIMIZERS])
    add("--tools", nargs="+", choices=STEPS, default=[*STEPS])
    add("--scale", nargs="+", type=int, default=[1, 10], help="times the batch size")
    add("--seconds", type=float, default=1.0, help="for each timing")
    add("--timeout", type=float, default=120, help="seconds for each figure, compiling included")
    add("--no-tests", action="store_true")
    rehearsal = "`cpu` rehearses this script without a GPU, and only collects the tests"
    add("--device", choices=("cuda", "cpu"), default="cuda", help=rehearsal)
    add("--measure", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.measure:
        step = STEPS[options.measure](options.models[0], options.scale[0], options.device)
        print(json.dumps(measure(step, options.seconds)))
        return 0
    if options.device == "cpu":
        print("A rehearsal on the CPU: its figures say nothing about a GPU.", flush=True)
    elif not find_gpu():
        return 0
    passed = options.no_tests or tests_pass(options.device)
    agreed = race(options)
    if not passed:
        print("FAILED: the CUDA tests, above.")
    return 0 if passed and agreed else 1


if __name__ == "__main__":
    sys.exit(main())
