"""On a real GPU: run the CUDA tests, then race the five models beside PyTorch and JAX.

Every tool computes in full float32, starts with its batch on the device, and reads each step's
loss back before the next step. Without a GPU this says so and succeeds.
"""

import argparse
import importlib.util
import json
import os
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

ROOT = Path(__file__).resolve().parent.parent
TESTS = [
    "tests/cuda",
    "tests_optional/cuda/test_operators.py",
    "tests_optional/cuda/sharing_on_gpu.py",
]
TOOLS = ("torch", "jax", "ad_compiler")
RTOL = 3e-4  # Frameworks differ in where Adam adds its epsilon.


def torch_step(name: str, scale: int) -> Callable[[], Any]:
    import torch

    import peer_torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    # Only while the tensors are made: a default device slows every later operation.
    with torch.device("cuda"), mock.patch("torch.from_numpy", torch.as_tensor):
        return peer_torch.prepare(name, scale, False)


def jax_step(name: str, scale: int) -> Callable[[], Any]:
    import jax

    import peer_jax

    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_default_device", jax.devices("gpu")[0])
    return peer_jax.prepare(name, scale)


def own_step(name: str, scale: int) -> Callable[[], Any]:
    import ad_compiler as ad
    from ad_compiler import compat

    compat.install()
    step, batch = importlib.import_module("models").MODELS[name](scale)
    resident = ad.compile(lambda x, labels: (x + 0, labels + 0))(*batch)
    return lambda: step(*resident)


def measure(tool: str, name: str, scale: int, seconds: float) -> dict[str, Any]:
    step = dict(zip(TOOLS, (torch_step, jax_step, own_step), strict=True))[tool](name, scale)
    start = time.perf_counter()
    losses = [step().item()]
    first = time.perf_counter() - start
    losses += [step().item(), step().item()]
    times, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        step().item()
        times.append(time.perf_counter() - start)
    return {"first": first, "median": statistics.median(times), "losses": losses}


def race(options: argparse.Namespace) -> bool:
    """Print a table. Each tool has the GPU to itself, in a process of its own."""
    results = {}
    for tool in filter(importlib.util.find_spec, options.tools):
        command = [sys.executable, __file__, *sys.argv[1:], "--measure", tool]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        results[tool] = json.loads(output.splitlines()[-1])
    print("Median ms per step (first call in s).\n")
    print("| model | scale |", " | ".join(results), "|\n" + "|---" * (len(results) + 2) + "|")
    agree = True
    for case, reference in next(iter(results.values())).items():
        cells = []
        for row in (rows[case] for rows in results.values()):
            is_right = np.allclose(row["losses"], reference["losses"], rtol=RTOL, atol=0)
            cells.append(
                f"{1e3 * row['median']:.3f} ({row['first']:.1f}){' WRONG' * (not is_right)}"
            )
            agree &= is_right
        print(f"| {case} |", " | ".join(cells), "|")
    print("\nThe first three losses", "agree." if agree else "DISAGREE.")
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=data.OPTIMIZERS, default=[*data.OPTIMIZERS])
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument(
        "--scale", nargs="+", type=int, default=[1, 10], help="times the batch size"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        cases = [(name, scale) for scale in options.scale for name in options.models]
        rows = {f"{n} | {s}": measure(options.measure, n, s, options.seconds) for n, s in cases}
        print(json.dumps(rows))
        return 0

    import ad_compiler as ad

    os.environ.pop("NUMBA_ENABLE_CUDASIM", None)
    os.environ["AD_COMPILER_DEVICE"] = "cuda"
    try:
        ad.set_context(device_target="GPU")
    except ad.CompileError as error:
        print(f"Skipped: {error.cause}.")
        return 0
    pytest = [sys.executable, "-m", "pytest", "-q", *TESTS]
    passed = options.no_tests or subprocess.run(pytest, cwd=ROOT).returncode == 0
    return 0 if race(options) and passed else 1


if __name__ == "__main__":
    sys.exit(main())
