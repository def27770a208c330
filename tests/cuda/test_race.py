"""The control flow of `benchmarks/device_race.py`, with stand-ins for its measurements."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def timed(ms, loss=2.0):
    return {"ms": ms, "first": 1.0, "checks": [loss] * 3}


@pytest.fixture
def race(monkeypatch, capsys):
    """Runs the script with the peers at 4 ms and our own step at 1 ms, but for `changes`."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    script = importlib.import_module("device_race")

    def run(changes):
        def wave(jobs, options):
            return {x: changes.get(x) or timed(1 if x[0] == "ad_compiler" else 4) for x in jobs}

        monkeypatch.setattr(script, "wave", wave)
        return script.main(["--device", "cpu", "mlp", "lstm"]), capsys.readouterr().out

    return run


def test_a_slow_peer_costs_only_its_own_figure(race):
    code, printed = race({("jax", "lstm"): "too slow", ("jax", "mlp"): timed(2)})
    assert code == 0
    assert "| mlp | 4 (1.0) | 2 (1.0) | 1 (1.0) | 2.00 |" in printed
    assert "| lstm | 4 (1.0) | none | 1 (1.0) | 4.00 |" in printed


@pytest.mark.parametrize("ours", ["crashed", timed(1, 2.1), timed(1, float("nan"))])
def test_a_failure_of_our_own_fails_the_race_but_does_not_end_it(race, ours):
    code, printed = race({("ad_compiler", "mlp"): ours})
    assert code == 1 and "worst 0.00" in printed
    assert "| lstm | 4 (1.0) | 4 (1.0) | 1 (1.0) | 4.00 |" in printed


def output(*arguments):
    command = [sys.executable, BENCHMARKS / "device_race.py", *arguments]
    return subprocess.check_output(command, text=True)


def test_a_figure_comes_from_a_process_of_its_own(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
    assert "| tiny_mlp | " in output("tiny_mlp", "--device", "cpu", "--tools", "ad_compiler")


def test_it_skips_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert output().startswith("Skipped: the device 'cuda' is not available")
