"""Functions and Cells of a script or a notebook, in other processes."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.thorough

PROGRAM = """
import copy, functools, pickle
import ad_compiler as ad
from ad_compiler import nn

def helper(x):
    return x * x

@ad.compile
def power(x, n=2):
    return x if n == 1 else x * power(x, n - 1)

@ad.custom_vjp
def steep(x):
    return helper(x)

steep.defvjp(lambda x: (x, x), lambda x, d: (d * x * 2,))

@ad.grad
def slope(x):
    return helper(x)

def passing(function):
    return functools.wraps(function)(lambda x: function(x))

@passing
@ad.compile
def wrapped(x):
    return x + x

class Model:
    @ad.compile
    def twice(self, x):
        return 2 * x

@ad.compile
class Net(nn.Cell):
    def construct(self, x):
        return helper(x) - x

functions = [ad.grad(helper), ad.grad(power), ad.grad(steep), slope, wrapped, Model().twice, Net()]
"""
CHECK = """
def run(function):
    return function(3.0)

if __name__ == "__main__":
    assert list(map(run, functions)) == [6] * 7
    assert pickle.loads(pickle.dumps(power)) is copy.deepcopy(power) is power
"""
JOBLIB = """
    import joblib
    print(joblib.Parallel(2)(joblib.delayed(run)(each) for each in functions) == [6] * 7)
"""
SPAWN = """
    import multiprocessing
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(run, functions) == [6] * 7)
"""
# As a notebook does, with a name for the cell that is no file's.
NOTEBOOK = """
import linecache, sys
text = sys.stdin.read()
linecache.cache["/no/such/1.py"] = len(text), None, text.splitlines(True), "/no/such/1.py"
exec(compile(text, "/no/such/1.py", "exec"))
"""


def printed(*arguments, **options):
    environment = os.environ | {"AD_COMPILER_BACKEND": "python"}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, text=True, env=environment, timeout=200, **options)


@pytest.mark.parametrize("workers", [JOBLIB, SPAWN], ids=["joblib", "spawn"])
def test_workers_run_what_a_script_defines(workers, tmp_path):
    late = "def late(x):\n    return ad.grad(helper)(x)\nfunctions[0] = late\n"
    (script := tmp_path / "script.py").write_text(PROGRAM + late + CHECK + workers)
    assert printed(script).strip() == "True"


def test_workers_run_what_a_notebook_defines():
    assert printed("-c", NOTEBOOK, input=PROGRAM + CHECK + JOBLIB).strip() == "True"
