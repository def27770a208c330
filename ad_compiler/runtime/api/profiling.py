"""`profile`: where a compiled call spends its time, and what it saves for its adjoint."""

from __future__ import annotations

import html
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ad_compiler.ir.origin import Origin
from ad_compiler.runtime.api import page
from ad_compiler.runtime.api.source import source
from ad_compiler.runtime.backends.profiled_backend import ProfiledProgram, Sample
from ad_compiler.runtime.backends.protocol import Executable, Job
from ad_compiler.runtime.jit.compiled import Compiled, compiled_cell
from ad_compiler.runtime.objects import context
from ad_compiler.runtime.objects.cell import Cell

MOST_ROWS = 20  # of a printed table
_COLUMNS = "forward ms", "adjoint ms", "saved"


@dataclass
class Cost:
    """Times are in seconds. `saved` is the bytes that are kept for the adjoint."""

    forward: float = 0.0
    adjoint: float = 0.0
    saved: int = 0

    @property
    def seconds(self) -> float:
        return self.forward + self.adjoint

    def texts(self) -> list[str]:
        power = min(max(self.saved.bit_length() - 1, 0) // 10, 3)
        size = f"{self.saved / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"
        times = (f"{1e3 * x:.3f}" if x else "" for x in (self.forward, self.adjoint))
        return [*times, size if self.saved else ""]


def _totals(samples: Iterable[Sample], key: Callable[[Origin | None], Any]) -> dict[Any, Cost]:
    costs: dict[Any, Cost] = defaultdict(Cost)
    for origin, seconds, nbytes in samples:
        cost = costs[key(origin)]
        cost.saved += round(nbytes)
        if origin and origin.is_adjoint:
            cost.adjoint += seconds
        else:
            cost.forward += seconds
    return dict(sorted(costs.items(), key=lambda entry: -entry[1].seconds))


def _line(origin: Origin | None) -> Origin | None:
    own = (each.frame for each in (origin.chain() if origin else ()) if not each.internal)
    return next(own, None)


def _cell(origin: Origin | None) -> str:
    calls = (each.activation for each in (origin.chain() if origin else ()))
    return next((call.cell for call in calls if call is not None and call.cell), "")


def _table(title: str, rows: Sequence[tuple[str, Cost]]) -> list[str]:
    entries = [(_COLUMNS, title), *((cost.texts(), name) for name, cost in rows[:MOST_ROWS])]
    lines = ["".join(f"{text:>12}" for text in texts) + f"  {name}" for texts, name in entries]
    return lines + [f"{'':38}and {len(rows) - MOST_ROWS} more"] * (len(rows) > MOST_ROWS)


class Profile:
    """`lines` has a `Cost` for each (file, line), and `cells` for each class of Cell, by its name.

    The dearest come first. A Cell's cost is without that of the Cells which it calls.
    """

    def __init__(self, samples: Sequence[Sample], result: Any, code: Callable[[], Any]) -> None:
        self.result, self._code = result, code
        self.total = _totals(samples, lambda _: None).get(None, Cost())
        self._by_origin = _totals(samples, _line)
        self.lines = {(x.file, x.line): cost for x, cost in self._by_origin.items() if x}
        self.cells = {name: cost for name, cost in _totals(samples, _cell).items() if name}

    def __str__(self) -> str:
        rows = [
            (f"{x.label()}  {x.text}" if x else "(no line of yours)", cost)
            for x, cost in self._by_origin.items()
        ]
        lines = _table("line", [("(all)", self.total), *rows])
        return "\n".join([*lines, *["", *_table("Cell", [*self.cells.items()])] * bool(self.cells)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        scale = max((cost.seconds for cost in self.lines.values()), default=0) or 1
        notes = {x: page.Note(cost.texts(), cost.seconds / scale) for x, cost in self.lines.items()}
        table = f"<pre>{html.escape(str(self))}</pre>\n"
        return table + self._code().annotated(_COLUMNS, notes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page that Jupyter shows to an `.html` file."""
        if (path := Path(path)).suffix != ".html":
            raise ValueError(f"a profile is saved as an .html file, not as {path.name!r}")
        path.write_text(page.document(path.stem, self._repr_html_()), encoding="utf-8")


class _Probed(Compiled):
    programs: list[ProfiledProgram]

    def _backend(self, _: Any) -> Any:
        def build(job: Job) -> Executable:
            self.programs.append(ProfiledProgram(job))
            return self.programs[-1]

        return build


def profile(f: Any, /, *args: Any, **kwargs: Any) -> Profile:
    """Compile `f` with probes and call it once, with all the effects of a call.

    The `result` of that call is kept on the profile.
    """
    if not callable(f):
        raise TypeError(f"profile takes a function or a Cell, not {type(f).__name__}")
    probed = _Probed(compiled_cell(f) if isinstance(f, Cell) else f)
    if context.chosen_device(probed._options.get("device")) != "cpu":
        raise ValueError("profile measures code on the CPU, and this function runs on CUDA")
    vars(probed)["programs"] = []
    result = probed(*args, **kwargs)
    return Profile(list(probed.programs[-1].samples()), result, lambda: source(f, *args, **kwargs))
