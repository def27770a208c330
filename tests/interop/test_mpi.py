"""Jobs of two ranks on this machine, under the `mpiexec` of the mpich wheel."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.interop

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
PROGRAMS = Path(__file__).with_name("mpi_programs.py")


def job(name, ranks):
    launcher = [MPIEXEC, "-launcher", "fork", "-hosts", "localhost", "-n", str(ranks)]
    command = [*launcher * (ranks > 1), sys.executable, PROGRAMS, name]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


def results(name, ranks):
    finished = job(name, ranks)
    assert finished.returncode == 0, finished.stderr
    return [result for _, result in sorted(map(json.loads, finished.stdout.splitlines()))]


@pytest.mark.parametrize("name", ["train", "statistics"])
def test_two_ranks_learn_the_weights_of_one_rank_on_the_whole_batch(name):
    (alone,), (first, second) = results(name, 1), results(name, 2)
    assert first == second
    assert_allclose(first, alone, atol=1e-6)


def test_ranks_agree_to_skip_an_overflowed_step():
    assert results("overflow", 2) == [[True, True, False, 512, True]] * 2


def test_operators_eagerly_compiled_and_differentiated():
    reduced = [["float32", each] for each in ([5, -1], [6, 0], [3, 0], [2, -1])]
    expected = [*reduced, ["int32", 5], ["float16", [5, -1]], ["float32", [3, -1]]]
    assert results("operators", 2) == [[expected, [12, 0]], [expected, [21, -3]]]


def test_every_rank_gets_a_nan_and_the_sign_of_a_zero():
    expected = "[[nan, nan, 2.0], [nan, nan, -0.0], [1.0, nan, -0.0]]"
    assert results("specials", 2) == [[expected] * 2] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("raises", "this rank is damaged"), ("leaves", "out of step"), ("disagrees", "out of step")],
)
def test_a_failing_rank_ends_the_job(name, message):
    finished = job(name, 2)
    assert finished.returncode != 0
    assert message in finished.stderr
