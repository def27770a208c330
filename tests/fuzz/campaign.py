"""Many random programs, in a child process so that a crash or a hang is only a finding.

From `tests/`: `python -m fuzz.campaign --count 1000 --native-every 5`. A seed names a program.
"""

from __future__ import annotations

import argparse
import collections
import gc
import multiprocessing
import random
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NoReturn

from fuzz import checks
from fuzz.checks import Case, Verdict
from fuzz.programs import random_program
from fuzz.shrinking import shrunk

# In seconds of processor time, so that a busy machine changes no verdict.
PLAIN_PYTHON_LIMIT = 2
COMPILER_LIMIT = 120


def case_of(seed: int, *, is_native: bool = False, is_quick: bool = False) -> Case:
    chance = random.Random(seed)
    case = checks.random_case(random_program(chance), chance, is_native=is_native)
    if not is_quick:
        return case
    runs = case.runs[-2:] if is_native else case.runs + case.runs[4:] * 2
    return Case(case.source, case.sizes, (chance.choice(runs),))


def _too_slow(*_: object) -> NoReturn:
    raise TimeoutError


def _judge_in_time(case: Case) -> Verdict:
    if not hasattr(signal, "setitimer"):
        return checks.judge(case)
    signal.signal(signal.SIGVTALRM, _too_slow)
    signal.setitimer(signal.ITIMER_VIRTUAL, PLAIN_PYTHON_LIMIT, 0.1)
    samples = checks.usable_samples(case)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.setitimer(signal.ITIMER_PROF, COMPILER_LIMIT)  # its signal ends the process
    return checks.judge(case, samples)


class Judge:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.child = ProcessPoolExecutor(1, context, gc.set_threshold, (50_000,))

    def __call__(self, case: Case) -> Verdict:
        try:
            return self.child.submit(_judge_in_time, case).result()
        except BrokenProcessPool:
            self._start()
            return Verdict("failed", "crash or hang")

    def close(self) -> None:
        self.child.shutdown()


def report(case: Case, verdict: Verdict) -> str:
    return f"{verdict.cause} in {verdict.run}, sizes {case.sizes}\n{verdict.detail}\n{case.source}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--native-every", type=int, default=5, help="0 for no native code")
    parser.add_argument("--shrink", action="store_true", help="print each failure, made small")
    parser.add_argument("--quick", action="store_true", help="compile each program in one way only")
    options = parser.parse_args()
    judge, tally = Judge(), collections.Counter[str]()
    for seed in range(options.first, options.first + options.count):
        is_native = bool(options.native_every) and seed % options.native_every == 0
        case = case_of(seed, is_native=is_native, is_quick=options.quick)
        verdict = judge(case)
        label = verdict.outcome + " natively" * is_native
        tally[label] += 1
        print(seed, label, verdict.cause, *verdict.run or (), flush=True)
        if verdict.outcome == "failed" and options.shrink:
            case = shrunk(case, verdict, judge)
            print(report(case, judge(case)), flush=True)
    judge.close()
    print(dict(sorted(tally.items())))
    return int(any(label.startswith("failed") for label in tally))


if __name__ == "__main__":
    sys.exit(main())
