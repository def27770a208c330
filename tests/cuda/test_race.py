"""The control flow of `benchmarks/gpu.py`, with stand-ins for its measurements."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SMALL = ["--device", "cpu", "--models", "mlp", "lstm", "--scale", "1"]


def timed(median, loss=2.0):
    return {"status": "ok", "first": 1.0, "median": median, "losses": [loss] * 3}


@pytest.fixture
def race(monkeypatch, capsys):
    """Runs the script with PyTorch at 4 ms, our own step at 1 ms, and no JAX, but for `changes`."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    gpu = importlib.import_module("gpu")

    def run(changes, tests_pass=True):
        printed = []

        def run_fresh(script, _, tool, __, name, *rest, timeout):
            printed.append(capsys.readouterr().out)
            return changes.get((tool, name)) or timed(0.004 if tool == "torch" else 0.001)

        with monkeypatch.context() as patch:
            patch.setattr(gpu, "run_fresh", run_fresh)
            patch.setattr(gpu, "tests_pass", lambda device: tests_pass)
            patch.setattr(importlib.util, "find_spec", lambda tool: tool != "jax")
            return gpu.main(SMALL), [*printed, capsys.readouterr().out]

    return run


def test_a_slow_or_missing_peer_costs_only_its_own_figure(race):
    code, printed = race({("torch", "lstm"): {"status": ">120 s"}})
    assert code == 0
    assert printed[1] == "ad_compiler, mlp x 1: 1.000 (1.0)\n"  # before the next one is measured
    assert "| mlp x 1 | 1.000 (1.0) | 4.000 (1.0) | not installed |" in printed[-1]
    assert "| lstm x 1 | 1.000 (1.0) | >120 s | not installed |" in printed[-1]
    assert "compared in 1 of 2 rows" in printed[-1] and "in 1 of the 1 rows" in printed[-1]


@pytest.mark.parametrize(
    ("changes", "tests_pass", "message"),
    [
        ({("ad_compiler", "mlp"): {"status": "crashed"}}, True, "has no figure for mlp"),
        ({("ad_compiler", "mlp"): timed(0.001, 2.1)}, True, "and torch differ for mlp"),
        ({("ad_compiler", "mlp"): timed(0.001, float("nan"))}, True, "and torch differ for mlp"),
        ({}, False, "FAILED: the CUDA tests"),
    ],
)
def test_a_failure_of_our_own_fails_the_race_but_does_not_end_it(
    race, changes, tests_pass, message
):
    code, printed = race(changes, tests_pass)
    assert code == 1 and message in printed[-1]
    assert "| lstm x 1 | 1.000 (1.0) | 4.000 (1.0) |" in printed[-1]


def output(*arguments):
    return subprocess.check_output([sys.executable, BENCHMARKS / "gpu.py", *arguments], text=True)


def test_a_figure_comes_from_a_process_of_its_own(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    smallest = "--device cpu --no-tests --tools ad_compiler --models tiny_mlp --scale 1 --seconds 0"
    assert "| tiny_mlp x 1 | " in output(*smallest.split())


def test_it_skips_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert output().startswith("Skipped: ")
