"""Gradients of public packages' functions, unedited: right, refused, crashed or WRONG.

    python benchmarks/packages.py [--installed] [PREFIX ...]

It installs `packages.txt` into a throw-away virtual environment, unless `--installed` says that
this one has them. Each case of `package_cases.py` runs in a process of its own, and is held against
plain Python and central differences. The exit status is 1 if any is WRONG or has crashed.
"""

import argparse
import copy
import multiprocessing
import site
import statistics
import subprocess
import sys
import tempfile
import time
import venv
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import ad_compiler as ad

HERE = Path(__file__).resolve().parent
VERDICTS = ("right", "refused", "crashed", "WRONG")
PATIENCE = 600  # seconds for one case
STEPS = (1e-6, 1e-7)


def gradient_fault(function, args, position, gradient):
    """Compare with differences along two directions. Two steps tell how exact those are."""
    if np.shape(gradient) != (shape := np.shape(args[position])):
        return f"gradient {position} has the shape {np.shape(gradient)}, not {shape}"

    def moved(by):
        shifted = list(copy.deepcopy(args))
        shifted[position] = shifted[position] + by
        return float(function(*shifted))

    rounding = np.spacing(abs(moved(0))) / STEPS[0]
    for direction in np.random.default_rng(position).standard_normal((2, *shape)):
        terms = gradient * direction
        coarse, fine = ((moved(h * direction) - moved(-h * direction)) / (2 * h) for h in STEPS)
        allowed = 1e-5 * np.linalg.norm(terms) + 10 * abs(coarse - fine) + rounding + 1e-7
        if not abs(np.sum(terms) - coarse) <= allowed:
            return f"gradient {position} gives the slope {np.sum(terms):.9g}, not {coarse:.9g}"
    return None


def faults(function, args, value, gradients, args_after):
    plain_args = copy.deepcopy(args)
    if not np.allclose(value, plain := function(*plain_args), rtol=1e-8, atol=1e-11):
        yield f"the value is {value!r}, not {plain!r}"
    for position, gradient in enumerate(gradients):
        if not np.allclose(args_after[position], plain_args[position], equal_nan=True):
            yield f"argument {position} is not left as plain Python leaves it"
        if fault := gradient_fault(function, args, position, gradient):
            yield fault


def judge(function, args):
    """The verdict, the seconds of the first call, and the reason."""
    warnings.simplefilter("ignore", RuntimeWarning)
    derivative = ad.value_and_grad(function, grad_position=tuple(range(len(args))))
    start, seconds = time.perf_counter(), None
    try:
        for _ in range(2):  # the second call meets the caches and reused buffers
            value, gradients = derivative(*(given := copy.deepcopy(args)))
            seconds = seconds or time.perf_counter() - start
            gradients = gradients if isinstance(gradients, tuple) else (gradients,)
            if fault := next(faults(function, args, value, gradients, given), None):
                return "WRONG", seconds, fault
    except ad.CompileError as error:
        return "refused", time.perf_counter() - start, str(error)
    except Exception as error:
        return "crashed", time.perf_counter() - start, repr(error)
    return "right", seconds, ""


def judged_alone(case):
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: sender.send(judge(*case)))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(PATIENCE) else ("crashed", PATIENCE, "no answer")
    except EOFError:
        return "crashed", 0.0, "the process died"
    finally:
        child.kill()
        child.join()


def report(prefixes):
    from package_cases import CASES

    chosen = {name: case for name, case in CASES.items() if name.startswith(prefixes or "")}
    totals, times = Counter(), []
    for name, case in chosen.items():
        verdict, seconds, reason = judged_alone(case)
        totals[verdict] += 1
        times += [seconds] if verdict == "right" else []
        print(f"{verdict:8}{seconds:6.1f} s  {name}  {' '.join(reason.split())[:160]}", flush=True)
    print(", ".join(f"{totals[each]} {each}" for each in VERDICTS), f"of {len(chosen)}")
    if times:
        print(f"first call: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
    return int(not chosen or totals["WRONG"] + totals["crashed"] > 0)


def report_in_new_environment(prefixes):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder) / "bin" / "python"
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "-r", HERE / "packages.txt"]
        subprocess.run([python, *install], check=True)
        # The compiler, NumPy and SciPy stay those of this environment.
        inherited = [str(Path(ad.__file__).parents[1]), *site.getsitepackages()]
        (packages,) = Path(folder).glob("lib/python*/site-packages")
        (packages / "inherited.pth").write_text("\n".join(inherited))
        return subprocess.run([python, __file__, "--installed", *prefixes], check=False).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--installed", action="store_true", help="use this environment's packages")
    parser.add_argument("prefixes", nargs="*", help="run only the cases whose names start so")
    options = parser.parse_args()
    run = report if options.installed else report_in_new_environment
    sys.exit(run(tuple(options.prefixes)))
