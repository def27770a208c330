"""What the benchmark scripts share: fresh processes, JSON files and Markdown tables."""

import json
import os
import platform
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]

RACE = Path(__file__).with_name("race.py")
_MAXRSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


def run_fresh(
    script: str | Path,
    *arguments: object,
    python: str = sys.executable,
    cache: str | Path | None = None,
    timeout: float = 120,
) -> Row:
    """The last JSON line that a script prints, and the peak resident memory of its process.

    The disk cache is `cache`, or else an empty one.
    """
    with (
        tempfile.TemporaryDirectory() as empty,
        subprocess.Popen(
            [python, str(script), *map(str, arguments)],
            stdout=subprocess.PIPE,
            env={**os.environ, "AD_COMPILER_CACHE_DIR": str(cache or empty)},
            start_new_session=True,  # so that its compile workers can be ended with it
        ) as job,
    ):
        watchdog = threading.Timer(timeout, os.killpg, (job.pid, signal.SIGKILL))
        watchdog.start()
        try:
            lines = [line for line in job.stdout if line.startswith(b'{"')]
            usage = os.wait4(job.pid, 0)[2]
            timed_out = watchdog.finished.is_set()
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise
        finally:
            watchdog.cancel()
    if not lines:
        return {"status": f">{timeout:g} s" if timed_out else "crashed"}
    return {"status": "ok", **json.loads(lines[-1]), "peak_mib": usage.ru_maxrss / _MAXRSS_PER_MIB}


def peak_resident_mib() -> float:
    """The most memory that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MAXRSS_PER_MIB


def machine() -> Row:
    """The hardware, and how busy it is as a run starts."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "load": os.getloadavg()[0],
    }


def save(path: Path | None, figures: Row) -> None:
    """Write JSON in one step, so that an interrupted run leaves a whole file."""
    if path:
        draft = path.with_name(path.name + ".part")
        draft.write_text(json.dumps(figures, indent=1) + "\n")
        draft.replace(path)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats to three figures and `None` as a dash."""
    for row in (columns, ["---", *["---:"] * (len(columns) - 1)], *rows):
        print("|", " | ".join(map(show, row)), "|")
    print(flush=True)


def show(value: object) -> str:
    """One figure of a table."""
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")
    return "-" if value is None else str(value)


def ratio(above: float | None, below: float | None) -> float | None:
    """A quotient, unless either figure is missing."""
    return above / below if above and below else None
