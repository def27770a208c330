"""Many random programs, in child processes so that a crash or a hang is only a finding.

From `tests/`: `python -m fuzz.campaign --count 1000 --native-every 5`. A seed names a program.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import gc
import json
import multiprocessing
import queue
import random
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NoReturn

from fuzz import checks
from fuzz.checks import Case, Verdict
from fuzz.programs import random_program
from fuzz.shrinking import shrunk

# In seconds of processor time, so that a busy machine changes no verdict.
PLAIN_PYTHON_LIMIT = 2
COMPILER_LIMIT = 120
# A child keeps the source and the code of its programs, so it is replaced after so many.
PROGRAMS_PER_CHILD = 1000


def case_of(seed: int, *, is_native: bool = False, is_quick: bool = False) -> Case:
    chance = random.Random(seed)
    program = random_program(chance)
    return checks.random_case(program, chance, is_native=is_native, is_quick=is_quick)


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


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C would be logged as a crash
    gc.freeze()
    gc.set_threshold(50_000)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            case, start = pipe.recv(), time.process_time()
            pipe.send(_judge_in_time(case)._replace(seconds=time.process_time() - start))


class Judge:
    """Judges in a child process, which ends when its pipe is closed."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self.pipe, other_end = multiprocessing.Pipe()
        self.child = multiprocessing.get_context("spawn").Process(target=_serve, args=[other_end])
        self.child.start()
        other_end.close()
        self.room = PROGRAMS_PER_CHILD

    def __call__(self, case: Case) -> Verdict:
        if not self.room:
            self.close()
            self._start()
        self.room -= 1
        try:
            self.pipe.send(case)
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.room = 0
            return Verdict("failed", "crash or hang")

    def close(self) -> None:
        self.pipe.close()
        self.child.join()


def report(case: Case, verdict: Verdict) -> str:
    return f"{verdict.cause} in {verdict.run}, sizes {case.sizes}\n{verdict.detail}\n{case.source}"


def _record(seed: int, options: argparse.Namespace, judge: Judge) -> dict[str, Any]:
    is_native = bool(options.native_every) and seed % options.native_every == 0
    case = case_of(seed, is_native=is_native, is_quick=options.quick)
    verdict = judge(case)
    record = {"seed": seed, "outcome": verdict.outcome, "ran_natively": verdict.ran_natively}
    record |= {"cause": verdict.cause, "seconds": round(verdict.seconds, 2)}
    if verdict.outcome == "failed":
        case = shrunk(case, verdict, judge) if options.shrink else case
        record["report"] = report(case, judge(case) if options.shrink else verdict)
    return record


def _records(seeds: Iterable[int], options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    idle = queue.SimpleQueue[Judge]()

    def record(seed: int) -> dict[str, Any]:
        judge = idle.get()
        try:
            return _record(seed, options, judge)
        finally:
            idle.put(judge)

    with contextlib.ExitStack() as stack:
        for _ in range(options.jobs):
            idle.put(stack.enter_context(contextlib.closing(Judge())))
        threads = ThreadPoolExecutor(options.jobs)
        stack.callback(threads.shutdown, cancel_futures=True)
        for future in as_completed([threads.submit(record, seed) for seed in seeds]):
            yield future.result()


def read_log(path: Path | None) -> dict[int, dict[str, Any]]:
    """The records by seed, without a line that was cut off."""
    records = {}
    for line in path.read_text().splitlines() if path and path.exists() else ():
        with contextlib.suppress(json.JSONDecodeError):
            record = json.loads(line)
            records[record["seed"]] = record
    return records


def tally(records: Iterable[dict[str, Any]]) -> dict[str, int]:
    names = ["programs", "clean", "clean natively", "refused", "unusable", "failed"]
    counts = collections.Counter(dict.fromkeys(names, 0))
    for record in records:
        counts.update(["programs", record["outcome"], *["clean natively"] * record["ran_natively"]])
    return dict(counts)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="0 only sums the log")
    parser.add_argument("--native-every", type=int, default=5, help="0 for no native code")
    parser.add_argument("--shrink", action="store_true", help="make each failure small")
    parser.add_argument("--quick", action="store_true", help="compile each program in one way only")
    parser.add_argument("--jobs", type=int, default=1, help="how many programs to judge at once")
    parser.add_argument("--log", type=Path, help="gets a line a program; its seeds are skipped")
    options = parser.parse_args(arguments)
    records = read_log(options.log)
    seeds = [options.first + k for k in range(options.count) if options.first + k not in records]
    for record in _records(seeds, options) if seeds else ():
        records[record["seed"]] = record
        if options.log:
            with options.log.open("a") as log:
                log.write("\n" + json.dumps(record))  # also after a line that was cut off
        text = record.get("report", record["cause"])
        print(record["seed"], record["outcome"], *["natively"] * record["ran_natively"], text)
        sys.stdout.flush()
    print(counts := tally(records.values()))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
