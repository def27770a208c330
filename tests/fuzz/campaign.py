"""Many random programs, in child processes so that a crash or a hang is only a finding.

From `tests/`: `python -m fuzz.campaign --count 1000 --native-every 5`.
A seed and a family name a program.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import dataclasses
import gc
import importlib
import json
import multiprocessing
import queue
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NoReturn

from fuzz.families import FAMILIES, case_of, family_of, on_simulator
from fuzz.shrinking import shrunk
from fuzz.verdicts import Calls, Case, Verdict

# In seconds of processor time, so that a busy machine changes no verdict.
PLAIN_PYTHON_LIMIT = 2
COMPILER_LIMIT = 120
# A child keeps the source and the code of its programs, so it is replaced after so many.
PROGRAMS_PER_CHILD = 1000


def _too_slow(*_: object) -> NoReturn:
    raise TimeoutError


def _judge_in_time(case: Case) -> Verdict:
    family = FAMILIES[case.family]
    if not hasattr(signal, "setitimer"):
        return family.judge(case, family.expect(case))
    signal.signal(signal.SIGVTALRM, _too_slow)
    signal.setitimer(signal.ITIMER_VIRTUAL, PLAIN_PYTHON_LIMIT, 0.1)
    expected = family.expect(case)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.setitimer(signal.ITIMER_PROF, COMPILER_LIMIT)  # its signal ends the process
    return family.judge(case, expected)


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C would be logged as a crash
    importlib.import_module("scipy.stats")  # or it would count against the first program's time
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
    family = family_of(seed, options.families)
    case = case_of(seed, family, is_native=is_native, is_quick=options.quick)
    case = on_simulator(case) if options.simulated else case
    verdict = judge(case)
    record = {"seed": seed, "family": family, "outcome": verdict.outcome, "cause": verdict.cause}
    record |= {"ran_natively": verdict.ran_natively, "seconds": round(verdict.seconds, 2)}
    record["calls"] = dataclasses.asdict(verdict.calls or Calls())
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


def tally(records: Iterable[dict[str, Any]]) -> collections.Counter[str]:
    counts = collections.Counter[str]()
    for record in records:
        counts.update(["programs", record["outcome"], *["natively"] * record["ran_natively"]])
        calls = record["calls"]
        counts.update(calls=calls["planned"], compared=calls["compared"], seconds=record["seconds"])
        counts["calls refused"] += calls["refused"]
    return counts


def summary(records: list[dict[str, Any]]) -> str:
    """A row for each family, then the failures by kind."""
    names = ["programs", "clean", "natively", "refused", "unusable", "failed"]
    names += ["calls", "compared", "calls refused", "seconds"]
    groups = {name: [r for r in records if r["family"] == name] for name in FAMILIES}
    lines = [" " * 12 + "".join(f"  {name}" for name in names)]
    for family, group in [*groups.items(), ("all", records)]:
        if counts := tally(group):
            lines.append(f"{family:12}" + "".join(f"{counts[n]:{len(n) + 2}.0f}" for n in names))
    kinds = collections.defaultdict(list)
    for record in records:
        if record["outcome"] == "failed":
            kinds[record["family"], record["cause"]].append(record["seed"])
    for (family, cause), seeds in sorted(kinds.items()):
        lines.append(
            f"{len(seeds):5} failed in {family}: {cause}, such as seeds {sorted(seeds)[:3]}"
        )
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="0 only sums the log")
    parser.add_argument(
        "--families",
        nargs="+",
        choices=FAMILIES,
        default=list(FAMILIES),
        metavar="NAME",
        help=f"some of: {', '.join(FAMILIES)}",
    )
    parser.add_argument("--native-every", type=int, default=5, help="0 for no native code")
    parser.add_argument("--simulated", action="store_true", help="on the GPU target's simulator")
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
        print(record["seed"], record["family"], record["outcome"], text)
        sys.stdout.flush()
    print(summary(list(records.values())))
    return int(tally(records.values())["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
