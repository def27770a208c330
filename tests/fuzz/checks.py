"""Judging one program: plain Python says what it computes, finite differences its derivatives."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import os
import random
import re
import traceback
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import ad_compiler as ad
from ad_compiler.runtime import native

# Appended to each program. Every derivative is taken of `total`, and along one direction.
DERIVATIVES = """

def total(x, y, a, s, index, k):
    number, vector = program(x, y, a, s, index, k)
    return number + np.sum(np.sin(vector))


def reverse(x, y, a, s, index, k, dx, dy, da, ds):
    value, (gx, gy, ga, gs) = ad.value_and_grad(total, (0, 1, 2, 3))(x, y, a, s, index, k)
    return value, np.sum(gx * dx) + np.sum(gy * dy) + np.sum(ga * da) + gs * ds


def forward(x, y, a, s, index, k, dx, dy, da, ds):
    return ad.jvp(lambda *given: total(*given, index, k), (x, y, a, s), (dx, dy, da, ds))


def reverse_over(inner):
    def outer(x, y, a, s, index, k, dx, dy, da, ds):
        def slope(x, y, a, s):
            return inner(x, y, a, s, index, k, dx, dy, da, ds)[1]

        value, (gx, gy, ga, gs) = ad.value_and_grad(slope, (0, 1, 2, 3))(x, y, a, s)
        return value, np.sum(gx * dx) + np.sum(gy * dy) + np.sum(ga * da) + gs * ds

    return outer


def forward_over_reverse(x, y, a, s, index, k, dx, dy, da, ds):
    def slope(x, y, a, s):
        return reverse(x, y, a, s, index, k, dx, dy, da, ds)[1]

    return ad.jvp(slope, (x, y, a, s), (dx, dy, da, ds))


reverse_over_reverse = reverse_over(reverse)
reverse_over_forward = reverse_over(forward)
"""
SECOND_ORDER = ["forward_over_reverse", "reverse_over_reverse", "reverse_over_forward"]
# Around 0 and 1, the vector widths, the unrolling limits, and the size at which threads start.
LENGTHS = [2, 3, 3, 4, 5, 5, 6, 7, 1, 0, 8, 9, 15, 16, 17, 31, 33, 64, 65, 4099, 16385, 32769]
WIDTHS = [2, 3, 3, 3, 4, 1, 5, 9]
USER_ERRORS = (IndexError, ValueError, ZeroDivisionError)


class Run(NamedTuple):
    """One compilation of a program. `function` is `program`, `pullback` or in `DERIVATIVES`."""

    function: str
    backend: str = "python"
    is_optimised: bool = True
    checks_memory: bool = True  # which keeps loops from being vectorised or shared


@dataclasses.dataclass(frozen=True)
class Case:
    """`sizes` holds (n, m, seed) for each call of one compiled function."""

    source: str
    sizes: tuple[tuple[int, int, int], ...]
    runs: tuple[Run, ...]


class Verdict(NamedTuple):
    """`outcome` is clean, unusable (nothing could be judged), refused or failed."""

    outcome: str
    cause: str = ""  # the same for failures that probably share a fault
    run: Run | None = None
    detail: str = ""


class Mismatch(Exception):
    """The arguments are what differs, and how."""


def random_case(source: str, chance: random.Random, *, is_native: bool) -> Case:
    shape = chance.choice(LENGTHS), chance.choice(WIDTHS)
    shapes = [shape, shape]
    if "for row in" in source and (shape[0] > 100 or chance.random() > 0.7):
        shapes = [(2053, shape[1])]  # enough for threads, and few enough for plain Python
    if chance.random() > 0.6 or shape[0] == 0:
        shapes.append((chance.choice(LENGTHS[:-3]), chance.choice(WIDTHS)))
    functions = ["program", "reverse", "forward"]
    runs = [*map(Run, functions), Run(chance.choice(functions), is_optimised=False)]
    extras = [chance.choice([*SECOND_ORDER, "pullback"])] * (chance.random() > 0.7)
    runs += map(Run, extras)
    if is_native:
        other = chance.choice(["program", "program", "forward", *extras, *extras])
        runs.append(Run(other, "numba", chance.random() < 0.8))
        runs.append(Run("reverse", "numba", checks_memory=chance.random() < 0.3))
    return Case(source, tuple((*shape, chance.randrange(1000)) for shape in shapes), tuple(runs))


def load(source: str) -> dict[str, Any]:
    """Run `source` as a module that has no file, as a notebook runs a cell."""
    name = f"<program {zlib.crc32(source.encode()):08x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace: dict[str, Any] = {"__name__": "generated"}
    with warnings.catch_warnings(action="error", category=SyntaxWarning):
        exec(compile(source, name, "exec", dont_inherit=True), namespace)
    return namespace


def _copies(values: Any) -> list[Any]:
    return [x.copy() if isinstance(x, np.ndarray) else x for x in values]


class Sample:
    """Arguments, and what plain Python makes of them."""

    def __init__(self, source: str, n: int, m: int, seed: int) -> None:
        rng = np.random.default_rng(seed)

        def point() -> list[Any]:
            return [*(rng.uniform(-1, 1, shape) for shape in (n, n, (n, m))), rng.uniform(-1, 1)]

        self.arguments = [*point(), rng.integers(-n, max(n, 1), n), int(rng.integers(0, 6))]
        self.direction = point()
        self.module, self.written = load(source), _copies(self.arguments)
        self.error: Exception | None = None
        self.tolerance = 1e-3 if re.search(r"\bnarrow\b(?! =)", source) else 1e-9
        self.derivatives: list[float | None] = [None] * 3
        self.is_usable = True
        try:
            self.result = self.module["program"](*self.written)
        except USER_ERRORS as error:
            self.error = error
        else:
            self._differentiate()

    def _moved(self, step: float) -> float:
        moved = [x + step * d for x, d in zip(self.arguments, self.direction, strict=False)]
        return float(self.module["total"](*moved, *_copies(self.arguments[4:])))

    def _differentiate(self) -> None:
        """Each derivative from two step sizes; if they disagree, a kink is too near to say."""
        value = self._moved(0)
        self.module["narrow"] = np.float64
        centre = self._moved(0)
        self.scale = 1 + abs(centre)
        leaves = [*self.result, *self.written[:3]]
        is_small = all(np.all(np.abs(leaf) < 1e4) for leaf in leaves)
        self.is_usable = is_small and abs(value - centre) <= self.tolerance / 100 * self.scale
        first, second = [], []
        for h in (1e-6, 3e-6):
            up, down = self._moved(h), self._moved(-h)
            first.append((up - down) / (2 * h))
            self.is_usable &= abs(up + down - 2 * centre) < 1e-8 * self.scale
        self.is_usable &= abs(first[0]) < 1e3 * self.scale
        for h in (1e-4, 3e-4):
            second.append((self._moved(h) + self._moved(-h) - 2 * centre) / h**2)
        self.derivatives[0] = value
        for order, (near, far), limit in ((1, first, 1e-7), (2, second, 1e-5)):
            if abs(near - far) < limit * (self.scale + abs(near)):
                self.derivatives[order] = near
        self.slope: float | None = None  # from the first mode that is run

    def compare(self, what: str, got: Any, expected: Any, tolerance: float = 0) -> None:
        if expected is None:
            return
        if np.shape(got) != np.shape(expected):
            raise Mismatch(f"shape of {what}", f"{np.shape(got)}, not {np.shape(expected)}")
        limit = max(tolerance, self.tolerance) * (self.scale + np.abs(expected))
        if not np.all(np.abs(got - expected) <= limit):
            raise Mismatch(what, f"got {got}\nexpected {expected}")

    def judge(self, function: str, compiled: Any) -> None:
        arguments = _copies(self.arguments)
        direction = [] if function == "program" else _copies(self.direction)
        try:
            result = compiled(*arguments, *direction)
        except USER_ERRORS:
            if self.error is None:
                raise
            return
        if self.error is not None:
            raise Mismatch("missing error", repr(self.error))
        if function == "program":
            self.compare("value", result[0], self.result[0])
            self.compare("value", result[1], self.result[1])
        elif function in SECOND_ORDER:
            self.compare("derivative", result[0], self.derivatives[1], 1e-6)
            self.compare("second derivative", result[1], self.derivatives[2], 1e-4)
        else:
            self.compare("value", result[0], self.derivatives[0])
            self.compare("derivative", result[1], self.derivatives[1], 1e-6)
            self.compare("dot-product identity", result[1], self.slope)
            self.slope = result[1] if self.slope is None else self.slope
        for got, expected in zip(
            [*arguments, *direction], [*self.written, *self.direction], strict=False
        ):
            self.compare("written argument", got, expected)


def _compiled(source: str, function: str) -> Any:
    module = load(source)
    if function != "pullback":
        return ad.compile(module[function])

    def pull_twice(*arguments: Any) -> Any:
        value, pullback = ad.vjp(module["total"], *arguments[:6])
        pullback(np.float64(3))
        gradients = pullback(np.float64(1))
        return value, sum(np.sum(g * d) for g, d in zip(gradients, arguments[6:], strict=False))

    return pull_twice


@contextlib.contextmanager
def _settings(run: Run) -> Iterator[None]:
    switches = {"BACKEND": run.backend, "OPTIMIZE": int(run.is_optimised)}
    switches |= {"VERIFY": 1, "CHECK_MEMORY": int(run.checks_memory)}
    with mock.patch.dict(os.environ, {f"AD_COMPILER_{k}": str(v) for k, v in switches.items()}):
        yield


def _summary(error: BaseException) -> str:
    return re.sub(r"\d+", "0", str(error).partition("\n")[0])[:70]


def usable_samples(case: Case) -> list[Sample]:
    samples = []
    for size in case.sizes:
        # The generator's fault, or the shrinker's: an overflow, or a name that is not defined.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            samples.append(Sample(case.source + DERIVATIVES, *size))
    return [sample for sample in samples if sample.is_usable]


def judge(case: Case, samples: list[Sample] | None = None) -> Verdict:
    samples = usable_samples(case) if samples is None else samples
    if not samples:
        return Verdict("unusable")
    for run in case.runs:
        try:
            with _settings(run), warnings.catch_warnings(action="ignore"):
                compiled = _compiled(case.source + DERIVATIVES, run.function)
                for sample in samples:
                    sample.judge(run.function, compiled)
                    if leaked := native.thread_context().live_bytes:
                        native.thread_context().reset()
                        raise Mismatch("leak", f"{leaked} bytes")
        except ad.CompileError as error:
            return Verdict("refused", _summary(error), run, str(error))
        except Mismatch as error:
            return Verdict("failed", error.args[0], run, error.args[1])
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = place.name if "ad_compiler" + os.sep in place.filename else "generated code"
            cause = f"{type(error).__name__} in {where}"
            return Verdict("failed", cause, run, traceback.format_exc(-4))
    return Verdict("clean" if any(sample.error is None for sample in samples) else "unusable")
