"""One generated function for each signature: it checks the guards, runs the program, and returns.

A call costs only what this function does, so it is straight-line code with no lookups by name.
"""

from __future__ import annotations

import marshal
import threading
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from ad_compiler.frontend.guards.watching import digest_in_python
from ad_compiler.frontend.outputs.unwinding import LOST
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.frontend.specialize import Program
from ad_compiler.frontend.state import payloads
from ad_compiler.frontend.state.assumptions import WrongGuess
from ad_compiler.frontend.state.protocols import Epoch
from ad_compiler.ir.nodes import type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.runtime import native, reports
from ad_compiler.runtime.backends.aliasing import are_aliased
from ad_compiler.runtime.backends.protocol import CallSite, Executable, indented
from ad_compiler.runtime.native import cache

# The guards of a large model take Python longer to compile than to load from the disk cache.
MOST_UNCACHED_LINES = 1000

MISS = object()
Launcher = Callable[[tuple[Any, ...], dict[str, Any], Any], Any]

# Errors that may come anywhere, and so with no report of the caller's objects.
_ABRUPT = (KeyboardInterrupt, MemoryError, RecursionError)
_UNFINISHED = (
    "The compiled call has not changed lists, dicts, attributes or globals, nor run its `finally` "
    "blocks. What it wrote to arrays stays written."
)


def _lost(error: BaseException) -> CompileError:
    return CompileError(LOST[0].format(type(error).__name__), LOST[1], caller_origin())


def _guard_lines(guards: Sequence[str], failure: str) -> list[str]:
    lines = [f"if not ({g[1:]}): return {failure}" if g[0] == "?" else g for g in guards]
    return ["try:", *indented(lines), "except Exception:", f"    return {failure}"]


class _Writer:
    def __init__(self, program: Program, executable: Executable) -> None:
        self.program, self.executable = program, executable
        self.entries = entries = list(program.inputs.parameters.values())
        self.constant = program.inputs.constant
        used = [k for k in executable.positions if entries[k].is_array]
        self.held = [k for k in used if entries[k].stable]
        varying = [k for k in used if not entries[k].stable]
        # A derivative by an array that is never read still depends on what that overlaps.
        unread = sorted({k for k, entry in enumerate(entries) if entry.is_array}.difference(used))
        self.owned = self.held + [k for k in unread if entries[k].stable]
        self.given = varying + [k for k in unread if not entries[k].stable]
        self.watched = program.inputs.watched.settled()
        is_native = self.watched and executable.has_machine_code
        self.digest = self.constant(native.digest_function() if is_native else digest_in_python)
        self.site = CallSite(
            entries,
            executable.interface,
            self.constant,
            self.held,
            varying,
            set(program.results.plain),
            program.is_exposed or program.results.changes_objects,
            [entry.text for entry in entries],
        )
        self.lines: list[str] = []

    def refresh(self) -> list[str]:
        """Rechecks what `Versioned` objects hold, and notes the arrays of the Parameters."""
        holders = ", ".join(self.entries[k].holder for k in self.held)
        # `hold` may replace the storage, and a reference to the old one would count as a view.
        arrays = "".join(f"{self.entries[k].holder}._data, " for k in self.owned)
        owning = [
            f"table, owned = {self.constant(self.executable)}.hold({holders}), ({arrays})",
            "known = {id(y) for x in owned for y in (x, getattr(x, 'mirror', None))}",
        ]
        return [
            "token = Epoch.token",
            f"seen = {self.constant(self.watched)}.snapshot({self.digest})",
            *_guard_lines(list(self.program.inputs.guards[True]), "None"),
            *owning,
            "state[0] = fresh = token, owned, known, table, *seen",
            "return fresh",
        ]

    def launch(self, count: int, has_keywords: bool, carefully: Launcher) -> list[str]:
        arguments = "".join(f"a{position}, " for position in range(count))
        shape = [
            f"{arguments}= args" if count else "?not args",
            *["?not kwargs"] * (not has_keywords),
        ]
        is_old = "current[0] is not Epoch.token"
        is_old += f" or {self.digest}(current[4]) != current[5]" * bool(self.watched)
        self.lines = [
            "current = state[0]",
            f"if ({is_old}) and (current := refresh()) is None: return MISS",
            *_guard_lines([*shape, *self.program.inputs.guards[False]], "MISS"),
        ]
        self._check_aliasing()
        self.executable.write_call(self.site)
        guards, self.lines = self.lines, self.site.lines
        program, results = self.program, self.program.results
        ending = [*results.statements, f"return {results.value}"]
        if program.failure is not None:
            ending[-1] = f"raise {self.constant(program.failure)}"
        if not (program.is_exposed or results.changes_objects):
            return [*guards, *self.lines, *ending]
        lines = [*guards, *[f"report = {self.constant(reports.expect)}()"] * bool(program.reports)]
        lines += ["try:", *indented(self.lines), f"except {self.constant(_ABRUPT)} as error:"]
        lines += indented([f"error.add_note({self.constant(_UNFINISHED)})", "raise"])
        if program.is_exposed and not program.is_careful:
            again = f"return {self.constant(carefully)}(args, kwargs, target)"
            return [*lines, "except Exception:", "    pass", "else:", *indented(ending), again]
        return [*lines, "except Exception as error:", *indented(self._unwinding()), *ending]

    def _unwinding(self) -> list[str]:
        """Leave the caller's objects as the program's last report has them."""
        lines, constant = [], self.constant
        if unreported := self.program.unreported:
            test = f"isinstance(error, {constant(unreported)})"
            lines.append(f"if {test}: raise {constant(_lost)}(error) from error")
        for number, report in self.program.reports.items():
            outputs = [
                f"{name} = np.asarray(report[{k}], {constant(type_of(operand).dtype)})"
                for k, (operand, name) in enumerate(report.outputs.items(), 1)
            ]
            raising = [f"raise {constant(payloads.completed)}(error, *{report.value})"]
            body = [*outputs, *report.statements, *raising * report.has_value]
            lines += [f"if report[0] == {number}:", *indented(body)]
        return [*lines, "raise"]

    def _check_aliasing(self) -> None:
        written = tuple(map(self.site.is_written, (*self.given, *self.owned)))
        names = [self.entries[k].text for k in self.given]
        if not (names and len(written) > 1 and any(written)):
            return
        doubts = [f"{name}.base is not None" for name in names]
        doubts += [f"id({name}) in current[2]" for name in names if self.owned]
        doubts += [f"len({{{', '.join(f'id({name})' for name in names)}}}) < {len(names)}"] * (
            len(names) > 1
        )
        arguments = f"({', '.join(names)}, *current[1]), {written}, {len(names)}"
        test = f"{self.constant(are_aliased)}({arguments})"
        self.lines.append(f"if ({' or '.join(doubts)}) and {test}: return MISS")


def _code(text: str) -> CodeType:
    return compile(text, "<ad_compiler launcher>", "exec")


def _cached_code(text: str) -> CodeType:
    if (stored := cache.read_bytes(key := cache.key_of(f"launcher {text}"))) is not None:
        return marshal.loads(stored)
    cache.write_bytes(key, marshal.dumps(code := _code(text)))
    return code


def build_launcher(
    program: Program,
    executable: Executable,
    count: int,
    has_keywords: bool,
    carefully: Launcher,
) -> Launcher:
    """The launcher gives `MISS` if a guard fails.

    `carefully` makes the call again with a careful program, after one that was not has failed.
    """
    writer = _Writer(program, executable)
    functions = {
        "refresh()": writer.refresh(),
        "launch(args, kwargs, target)": writer.launch(count, has_keywords, carefully),
    }
    namespace = {"Epoch": Epoch, "MISS": MISS, "np": np, "empty": np.empty}
    namespace |= {"state": [(None,)], **program.inputs.constants}
    for header, lines in functions.items():
        text = "\n".join([f"def {header}:", *indented(lines)])
        is_kept = executable.has_machine_code and len(lines) > MOST_UNCACHED_LINES
        exec(_cached_code(text) if is_kept else _code(text), namespace)
    launch: Any = namespace["launch"]
    return _guessing(launch, program) if program.guesses else launch


class _Attempts(threading.local):
    """The guesses that have failed in the call that has this very dict of keyword arguments."""

    call: Any = None
    failed: list[dict[Any, bool]]


_attempts = _Attempts()


def _guessing(launch: Launcher, program: Program) -> Launcher:
    """A wrong guess is a miss, after which the next specialisation makes the other."""
    own = {site: guess for site, (guess, _) in program.guesses.items()}

    def guessing(args: tuple[Any, ...], kwargs: dict[str, Any], target: Any) -> Any:
        try:
            return launch(args, kwargs, target)
        except WrongGuess as error:
            wrong = [
                site
                for site, (_, text) in program.guesses.items()
                if text.split("\n")[0] in str(error)
            ]
            if _attempts.call is not kwargs:
                _attempts.call, _attempts.failed = kwargs, []
            _attempts.failed.append(own)
            other = own | {site: not own[site] for site in wrong}
            if other in _attempts.failed:
                raise
            program.inputs.history.guesses.update(other)
            return MISS

    return guessing
