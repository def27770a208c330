"""Judging by twins: two copies of a module get the same calls, one compiled and one plain.

After each call, all that a caller could see must be the same: see `snapshots.py`. Besides
`program`, a module has `loss`, `inputs` and `edit`, as `dialects.py` writes them.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fuzz import rounding, snapshots
from fuzz.rounding import Disturbance
from fuzz.snapshots import Facts
from fuzz.verdicts import Calls, Case, Mismatch, Refusal, Run, Verdict, judged, switches

import ad_compiler as ad

# These are faults of the generator or of the shrinker, and not what a program means.
BROKEN = (NameError, TimeoutError, MemoryError, RecursionError)
# The first that differs names a failure.
ASPECTS = ["error", "file", "output", "identity", "memory", "type", "dtype", "shape", "content"]
USUAL_PARAMETERS = 6


class Standard(NamedTuple):
    """How close numbers must be, beyond what rounding explains."""

    by: tuple[int, ...] = (0, 1, 2, 3)  # the arguments by which `loss` is differentiated
    has_slope: bool = (
        False  # `loss` is smooth and keeps no state, so differences judge its gradient
    )
    floor: float = 1e-11  # an absolute error that is always allowed
    widens: bool = False  # a dialect's own arguments may be given a higher precision
    is_normwise: bool = False  # an error is relative to the largest element of its array


class Outcome(NamedTuple):
    facts: Facts
    error: Exception | None
    files_before: Facts
    gradients: Any = None


def _widened(value: Any, widest: type = np.longdouble) -> Any:
    if not rounding.is_float(value) or (isinstance(value, float) and widest is float):
        return value
    return value.astype(widest if value.dtype == float else float)


@contextlib.contextmanager
def _module(source: str, is_hooked: bool = False) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as root:
        path, folder = Path(root, "generated.py"), Path(root, "files")
        path.write_text(source)
        folder.mkdir()
        module = {
            "__name__": snapshots.MODULE,
            "__file__": str(path),
            "FOLDER": f"{folder}{os.sep}",
        }
        module[rounding.HOOK] = lambda value: value
        tree = rounding.with_hooks(source) if is_hooked else source
        exec(compile(tree, str(path), "exec", dont_inherit=True), module)
        yield module


def _inputs(module: dict[str, Any], size: tuple[Any, ...]) -> list[Any]:
    return module["inputs"](np.random.default_rng(size[2]), *size[:2])


class _Output(io.StringIO):
    def __init__(self, module: dict[str, Any]) -> None:
        super().__init__()
        self.meanwhile = module.get("meanwhile", lambda: None)

    def write(self, text: str) -> int:
        self.meanwhile()
        return super().write(text)


def _observed(module: dict[str, Any], function: Callable[..., Any], arguments: list) -> Outcome:
    def roots() -> dict[str, Any]:
        shared = {name: v for name, v in module.items() if name.isupper() and name != "FOLDER"}
        return {f"argument {k}": value for k, value in enumerate(arguments)} | shared

    folder, watch = Path(module["FOLDER"]), snapshots.Watch(roots())
    before, error, results = snapshots.files(folder), None, {}
    errstate = np.errstate(**{"all": "ignore"} | module.get("ERRSTATE", {}))
    with contextlib.redirect_stdout(_Output(module)) as output, errstate:
        try:
            results["result"] = function(*arguments)
        except Exception as raised:
            error = raised
    facts = watch.facts(results | roots()) | snapshots.files(folder)
    facts |= {
        ("error", "call"): error and type(error).__name__,
        ("output", "call"): output.getvalue(),
    }
    return Outcome(facts, error, before)


class Plain:
    """What plain Python makes of a case's calls of one function, and how rounding moves that."""

    def __init__(self, case: Case, function: str, standard: Standard) -> None:
        self.case, self.function, self.standard = case, function, standard
        self.replay = functools.cache(self._replay)
        self.outcomes = self.replay(None)

    def _replay(self, trial: int | None) -> list[Outcome]:
        """Trial 0 has a higher precision, and later ones are disturbed."""
        outcomes = []
        with _module(self.case.source, is_hooked=bool(trial)) as module:
            if trial == 0:
                module["narrow"] = np.float64
            for call, size in enumerate(self.case.sizes):
                module["edit"](call)
                arguments = _inputs(module, size)
                if trial:
                    module[rounding.HOOK] = disturb = Disturbance(trial)
                    arguments = [disturb(v) if np.ndim(v) else v for v in map(_own, arguments)]
                elif trial == 0 and self.standard.widens:
                    arguments[USUAL_PARAMETERS:] = map(_widened, arguments[USUAL_PARAMETERS:])
                outcomes.append(_observed(module, module[self.function], arguments))
                module[rounding.HOOK] = lambda value: value
        return outcomes

    def _others(self, call: int, key: tuple[str, str], first: int) -> Iterator[Any]:
        return (self.replay(k)[call].facts.get(key) for k in range(first, rounding.TRIALS))

    def compare(self, call: int, outcome: Outcome) -> bool:
        """Raises if the call is wrong. False if rounding decides too much of it to say."""
        got, expected = outcome.facts, self.outcomes[call].facts
        when = " after an error" if outcome.error else ""
        for aspect in ASPECTS:
            for key in dict.fromkeys(key for key in [*expected, *got] if key[0] == aspect):
                pair = got.get(key), expected.get(key)
                # docs/guarantees.md: `value_and_grad` may give NumPy's float for Python's.
                is_value = self.function == "loss" and key == ("type", "result")
                if pair[0] == pair[1] or (is_value and pair == ("float64", "float")):
                    continue
                if got.get(key) in self._others(call, key, 1):
                    return False
                if aspect == "error":
                    raise _wrong_error(outcome.error, self.outcomes[call].error)
                detail = f"{got.get(key)!r:.200}, not {expected.get(key)!r:.200}"
                raise Mismatch(_cause(key) + when, f"call {call}, {key[1]}: {detail}")
        keys = [key for key in expected if key[0] == "value"]
        return all([self._compare_value(call, key, got[key], when) for key in keys])  # noqa: C419

    def _compare_value(self, call: int, key: tuple[str, str], got: Any, when: str) -> bool:
        expected = self.outcomes[call].facts[key]
        if np.array_equal(got, expected):
            return True
        size = np.where(np.isfinite(expected), np.abs(expected), 0).astype(float)
        scale = size.max(initial=0) if self.standard.is_normwise else size
        scale = scale + float(np.finfo(expected.dtype).tiny)
        allowed = rounding.tolerance(expected.dtype) * scale + self.standard.floor
        others = (
            v for v in self._others(call, key, 0) if np.shape(v) == got.shape and v is not None
        )
        widened = rounding.allowance(got, expected, allowed, others)
        if widened is None:
            is_lost = np.any(np.isfinite(expected) & ~np.isfinite(got))
            cause = "finite value lost" if is_lost else _cause(key) + when
            raise Mismatch(cause, f"call {call}, {key[1]}: got {got!r}\nexpected {expected!r}")
        return bool(np.all(widened <= allowed + 0.1 * size.max(initial=0)))

    def compare_slope(self, call: int, gradients: Any) -> bool:
        """Against central differences in float64, along a direction in proportion to the inputs."""
        size, by = self.case.sizes[call], self.standard.by
        with _module(self.case.source, is_hooked=True) as module:
            inputs, rng = _inputs(module, size), np.random.default_rng(call)
            steps = {k: rng.uniform(0.5, 1, np.shape(inputs[k])) * inputs[k] for k in by}
            narrow = module["narrow"] if "narrow = np.float16" in self.case.source else float
            limits = np.finfo(
                narrow if by[0] < USUAL_PARAMETERS else np.asarray(inputs[by[0]]).dtype
            )
            module["narrow"] = np.float64

            def at(step: float, hook: Callable[[Any], Any] = lambda value: value) -> float:
                module[rounding.HOOK] = lambda value: value
                arguments = [_widened(v, float) for v in _inputs(module, size)]
                for k in by:
                    arguments[k] = hook(arguments[k] + step * steps[k])
                module[rounding.HOOK] = hook
                try:
                    return float(module["loss"](*arguments))
                except (ArithmeticError, LookupError, ValueError):
                    return np.nan

            def disturbed(seed: int) -> float:
                up, down = (at(h, Disturbance(seed, limits.eps)) for h in (1e-6, -1e-6))
                return (up - down) / 2e-6

            up, centre, down = at(1e-6), at(0), at(-1e-6)
            at(0, seen := Disturbance(0))
            terms = [np.asarray(g, float) * steps[k] for k, g in zip(by, gradients, strict=True)]
            got, expected = sum(map(np.sum, terms)), (up - down) / 2e-6
            scale = abs(centre) + np.nan_to_num(sum(np.abs(t).sum() for t in terms), posinf=0)
            scale += bool(self.standard.floor)
            allowed = max(4 * rounding.tolerance(limits.dtype), 1e-6) * scale
            allowed += abs(up + down - 2 * centre) / 1e-6  # the gap between the slopes at a kink
            allowed += 8 * float(limits.smallest_subnormal) * seen.greatest_sum
            value = self.outcomes[call].facts["value", "result"]
            if not (np.isfinite(expected) and abs(value - centre) <= allowed):
                return False
            trials = map(disturbed, range(rounding.TRIALS))
            widened = rounding.allowance(got, expected, allowed, trials)
        # The cotangent of a value is about the result over that value, which may be out of range.
        may_overflow = self.standard.widens and 16 * (1 + abs(centre)) > seen.least * float(
            limits.max
        )
        if widened is None and not may_overflow:
            cause = "derivative" if np.isfinite(got) else "finite derivative lost"
            raise Mismatch(cause, f"call {call}: got {got}\nexpected {expected}\n{gradients}")
        return widened is not None and bool(widened <= 0.2 * scale)


def _own(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _cause(key: tuple[str, str]) -> str:
    aspect, place = key
    if aspect in ("file", "output"):
        return aspect
    return f"{aspect} of {'a result' if place.startswith('result') else 'the state'}"


def _wrong_error(got: Exception | None, expected: Exception | None) -> Exception:
    if got and expected is None:
        return got
    cause = f"{type(got).__name__} in place of" if got else "missing"
    return Mismatch(f"{cause} {type(expected).__name__}", f"{got!r}, not {expected!r}")


def _is_refusal(error: Exception | None) -> bool:
    """An int that outgrows 64 bits at run time is refused with an `OverflowError`."""
    is_long = isinstance(error, OverflowError) and re.search("64 bits|too large$", str(error), re.M)
    return isinstance(error, ad.CompileError) or bool(is_long)


def _check_refusal(outcome: Outcome, expected: Outcome) -> None:
    """A refused call may stop early, but may do nothing to a file that plain Python does not."""
    for key, content in outcome.facts.items():
        if key[0] == "file" and content not in (
            outcome.files_before.get(key),
            expected.facts.get(key),
        ):
            raise Mismatch("file", f"a refused call wrote {key[1]}")


def _judge_run(case: Case, run: Run, plain: Plain, calls: Calls) -> None:
    standard, gradients = plain.standard, []
    with _module(case.source) as module, switches(run):
        if run.function == "program":
            compiled = ad.compile(module["program"])
        else:
            derivative = ad.value_and_grad(module["loss"], standard.by)

            def compiled(*arguments: Any) -> Any:
                value, found = derivative(*arguments)
                gradients.append(found if isinstance(found, tuple) else (found,))
                return value

        for call, size in enumerate(case.sizes):
            module["edit"](call)
            outcome, expected = (
                _observed(module, compiled, _inputs(module, size)),
                plain.outcomes[call],
            )
            if _is_refusal(outcome.error):
                _check_refusal(outcome, expected)
                raise Refusal(str(outcome.error))
            if not plain.compare(call, outcome):
                return  # the twins' states may have parted
            has_slope = run.function == "loss" and standard.has_slope and not outcome.error
            calls.compared += not has_slope or plain.compare_slope(call, gradients[-1])


def expectations(standard: Standard, case: Case) -> dict[str, Plain]:
    """Empty if plain Python cannot run the case."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        names = dict.fromkeys(run.function for run in case.runs)
        plains = {name: Plain(case, name, standard) for name in names}
        errors = [outcome.error for plain in plains.values() for outcome in plain.outcomes]
        if not any(isinstance(error, BROKEN) for error in errors):
            return plains
    return {}


def judge(case: Case, plains: dict[str, Plain]) -> Verdict:
    def judge_run(run: Run, calls: Calls) -> None:
        _judge_run(case, run, plains[run.function], calls)

    return judged(case, judge_run if plains else None)
