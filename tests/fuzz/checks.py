"""Judging one program: plain Python says what it computes, finite differences its derivatives."""

from __future__ import annotations

import contextlib
import linecache
import random
import re
import warnings
import zlib
from typing import Any

import numpy as np
from fuzz import layouts
from fuzz.programs import Program
from fuzz.rounding import distance
from fuzz.verdicts import Calls, Case, Mismatch, Refusal, Run, Verdict, judged
from fuzz.ways import compiling_as

import ad_compiler as ad
from ad_compiler.runtime import native

# Appended to each program. Every derivative is taken of `total`, and along one direction.
DERIVATIVES = """
import ad_compiler as ad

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


def on_a_plane(transform):
    def outer(x, y, a, s, index, k, dx, dy, da, ds):
        def height(t):
            return total(x + t[0] * dx, y + t[0] * dy, a + t[1] * da, s + t[1] * ds, index + 0, k)

        return transform(height, np.zeros(2))

    return outer


def along(f):
    return lambda t: np.sum(ad.grad(f)(t))


jacfwd = on_a_plane(lambda f, t: (f(t), np.sum(ad.jacfwd(f)(t))))
jacrev = on_a_plane(lambda f, t: (f(t), np.sum(ad.jacrev(lambda t: f(t) * np.eye(2)[1])(t))))
vmap = on_a_plane(lambda f, t: (f(t), np.sum(ad.vmap(ad.grad(f))(np.stack([t, t]))[1])))
hessian = on_a_plane(lambda f, t: (None, np.sum(ad.hessian(f)(t))))
third = on_a_plane(lambda f, t: (None, along(along(along(f)))(t)))


class Model(ad.nn.Cell):
    def __init__(self, y, a):
        super().__init__()
        self.y, self.a = ad.Parameter(y, name="y"), ad.Parameter(a, name="a")

    def construct(self, x, s, index, k):
        return total(x, self.y, self.a, s, index, k)


reverse_over_reverse = reverse_over(reverse)
reverse_over_forward = reverse_over(forward)
"""
SECOND_ORDER = ["forward_over_reverse", "reverse_over_reverse", "reverse_over_forward"]
# These move copies of the arguments, so they leave the arguments as they were.
ON_A_PLANE = ["jacfwd", "jacrev", "vmap", "hessian"]
ORDERS = dict.fromkeys([*SECOND_ORDER, "hessian"], 2) | {"third": 3}
TOLERANCES = [0, 1e-6, 1e-4, 1e-2]  # by order
# Around 0 and 1, the vector widths and the unrolling limits.
LENGTHS = [2, 3, 3, 4, 5, 5, 6, 7, 1, 0, 8, 9, 15, 16, 17, 31, 33, 64, 65]
GREAT_LENGTHS = [4099, 16385, 32769]  # around the size at which threads start
WIDTHS = [2, 3, 3, 3, 4, 1, 5, 6, 9]
# Beyond the arrays that live on the stack, and the matrices that need neither LAPACK nor blocks.
GREAT_WIDTHS = [33, 40, 65, 70]
USER_ERRORS = (LookupError, ValueError, ArithmeticError)
# What a derivative may raise where the chain rule cannot reach the true one.
UNREACHABLE = (np.linalg.LinAlgError, FloatingPointError)


def _random_sizes(
    program: Program, chance: random.Random, is_native: bool
) -> tuple[tuple[Any, ...], ...]:
    n, m = chance.choice(LENGTHS + GREAT_LENGTHS * is_native), chance.choice(WIDTHS)
    if program.pattern and program.pattern.is_wide and chance.random() > 0.4:
        n, m = chance.choice(LENGTHS[:15]), chance.choice(GREAT_WIDTHS)
    shapes = [(n, m)] * (1 if n > 100 else 2)
    if "for row" in program.source and n > 100:
        # Enough for threads, and few enough for plain Python.
        shapes = [(257, chance.choice(GREAT_WIDTHS[2:])) if program.pattern else (2053, m)]
    if chance.random() > 0.85 or n == 0:
        shapes.append((chance.choice(LENGTHS), chance.choice([m, *WIDTHS[:4]])))
    names = [layouts.random_layout(chance) for _ in shapes]
    return tuple(
        (*shape, chance.randrange(1000), name) for shape, name in zip(shapes, names, strict=True)
    )


def _native_run(function: str, chance: random.Random) -> Run:
    return Run(
        function,
        "numba",
        is_optimised=chance.random() < 0.95,
        checks_memory=chance.random() < 0.3,
        has_low_thresholds=chance.random() < 0.5,
        keeps_calls=chance.random() < 0.4,
    )


def random_case(
    program: Program, chance: random.Random, *, is_native: bool, is_quick: bool = False
) -> Case:
    """A quick case has one run, which is native if any is."""
    sizes, functions = _random_sizes(program, chance, is_native), ["program", "reverse", "forward"]
    extras = [chance.choice([*SECOND_ORDER, "pullback", "cell", "cell"])] * (chance.random() > 0.7)
    runs = [*map(Run, functions), Run(chance.choice(functions), is_optimised=False)]
    flattened = Run(
        "reverse", "flattened", has_low_thresholds=True, keeps_calls=chance.random() < 0.4
    )
    runs += [flattened, *map(Run, extras)]
    likely = [*runs, *map(Run, extras), *[flattened] * (3 if program.pattern else 0)]
    if is_native:
        other = chance.choice(["program", "program", "forward", *extras, *extras])
        runs += [_native_run(other, chance), _native_run("reverse", chance)]
        likely = runs[-2:] + runs[-1:] * bool(program.pattern)
    return Case(program.source, sizes, (chance.choice(likely),) if is_quick else tuple(runs))


def load(source: str) -> dict[str, Any]:
    """Run `source` as a module that has no file, as a notebook runs a cell."""
    name = f"<program {zlib.crc32(source.encode()):08x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace: dict[str, Any] = {"__name__": "generated"}
    with warnings.catch_warnings(action="error", category=SyntaxWarning):
        exec(compile(source, name, "exec", dont_inherit=True), namespace)
    return namespace


class Sample:
    """Arguments, and what plain Python makes of them."""

    def __init__(
        self, source: str, n: int, m: int, seed: int, layout: str = "dense", s: float | None = None
    ) -> None:
        self.layout = layout
        rng = np.random.default_rng(seed)

        def point() -> list[Any]:
            return [*(rng.uniform(-1, 1, shape) for shape in (n, n, (n, m))), rng.uniform(-1, 1)]

        integers = rng.integers
        self.arguments = self.copies([*point(), integers(-n, max(n, 1), n), int(integers(0, 6))])
        self.arguments[3] = self.arguments[3] if s is None else s
        self.direction = self.copies(point())
        self.module, self.written = load(source), self.copies(self.arguments)
        self.error: Exception | None = None
        self.tolerance = 1e-3 if re.search(r"\bnarrow\b(?! =)", source) else 1e-9
        self.derivatives: list[float | None] = [None] * 4
        self.is_usable, self.scale = True, 1.0
        try:
            self.result = self.module["program"](*self.written)
        except USER_ERRORS as error:
            self.error = error
        else:
            self._differentiate()

    def copies(self, values: list[Any]) -> list[Any]:
        return layouts.arranged(values, self.layout)

    def _moved(self, step: float) -> float:
        moved = [x + step * d for x, d in zip(self.arguments, self.direction, strict=False)]
        return float(self.module["total"](*self.copies([*moved, *self.arguments[4:]])))

    def _differentiate(self) -> None:
        """Each derivative from two step sizes; if they disagree, a kink is too near to say."""
        value = self._moved(0)
        self.module["narrow"] = np.float64
        centre = self._moved(0)
        self.scale = 1 + abs(centre)
        leaves = [*self.result, *self.written[:3]]
        is_small = all(np.all(np.abs(leaf) < 1e4) for leaf in leaves)
        self.is_usable = is_small and abs(value - centre) <= self.tolerance / 100 * self.scale
        first, second, third, bends = [], [], [], []
        for h in (1e-6, 3e-6):
            up, down = self._moved(h), self._moved(-h)
            first.append((up - down) / (2 * h))
            bends.append((up + down - 2 * centre) / h)
            self.is_usable &= abs(up + down - 2 * centre) < 1e-8 * self.scale
        self.is_usable &= abs(first[0]) < 1e3 * self.scale
        for h in (1e-4, 3e-4):
            second.append((self._moved(h) + self._moved(-h) - 2 * centre) / h**2)
        outer = {h: self._moved(h) - self._moved(-h) for h in (1e-3, 2e-3, 4e-3)}
        for h in (1e-3, 2e-3):
            third.append((outer[2 * h] - 2 * outer[h]) / (2 * h**3))
        self.derivatives[0] = value
        for order, (near, far), limit in ((1, first, 1e-7), (2, second, 1e-5), (3, third, 1e-3)):
            if abs(near - far) < limit * (self.scale + abs(near)):
                self.derivatives[order] = near
        # Both steps average alike over a kink far nearer than either. It shows in the gap between
        # the slopes to the left and right, which is otherwise in proportion to the step.
        is_at_kink = abs(3 * bends[0] - bends[1]) > 1e-6 * (self.scale + abs(first[0]))
        # An array that is passed twice and written has one gradient for both its names.
        if is_at_kink or self.layout == "twice":
            self.derivatives[1:] = None, None, None
        self.slope: float | None = None  # from the first mode that is run

    def compare(self, what: str, got: Any, expected: Any, tolerance: float = 0) -> None:
        if expected is None or got is None:
            return
        if np.shape(got) != np.shape(expected):
            raise Mismatch(f"shape of {what}", f"{np.shape(got)}, not {np.shape(expected)}")
        size = np.where(np.isfinite(expected), np.abs(expected), 0)
        if not np.all(
            distance(got, expected) <= max(tolerance, self.tolerance) * (self.scale + size)
        ):
            raise Mismatch(what, f"got {got}\nexpected {expected}")

    def suits_tensors(self) -> bool:
        """Whether the eager Cell means what NumPy does: Tensors have their own rules for dtypes."""
        x, y, a, s, index, k = self.copies(self.arguments)
        if self.error or self.layout in layouts.SHARING:
            return False
        try:
            model, x = self.module["Model"](y, a), ad.Tensor(x)
            results = map(np.asarray, (model(x, s, index, k), x, model.y, model.a))
            for got, expected in zip(results, [self.derivatives[0], *self.written], strict=False):
                self.compare("eager value", got, expected)
        except Exception:
            return False
        return True

    def _compare_results(self, function: str, result: Any) -> None:
        if function == "program":
            for got, expected in zip(result, self.result, strict=True):
                self.compare("value", got, expected)
                if (dtype := np.asarray(got).dtype) != np.asarray(expected).dtype:
                    raise Mismatch("dtype", f"{dtype}, not {np.asarray(expected).dtype}")
            return
        names = ["value", "derivative", "second derivative", "third derivative"]
        last = ORDERS.get(function, 1)
        for order, got in zip((last - 1, last), result, strict=True):
            self.compare(names[order], got, self.derivatives[order], TOLERANCES[order])
        if last == 1:
            self.compare("dot-product identity", result[1], self.slope)
            self.slope = result[1] if self.slope is None else self.slope

    def judge(self, function: str, compiled: Any, calls: Calls, may_raise: bool) -> None:
        """Counts the call, and raises if it is wrong."""
        if function == "cell" and not self.suits_tensors():
            return
        arguments = self.copies(self.arguments)
        direction = [] if function == "program" else self.copies(self.direction)
        written = self.arguments if function in (*ON_A_PLANE, "third") else self.written
        try:
            result = compiled(*arguments, *direction)
        except ad.CompileError as error:
            if self.layout == "dense" or not re.search("overlap, and|not contiguous", str(error)):
                raise
            calls.refused, written = calls.refused + 1, self.arguments
        except USER_ERRORS as error:
            if self.error is None and may_raise and isinstance(error, UNREACHABLE):
                raise Refusal(repr(error)) from error
            if self.error is None:
                raise
            if type(error) is not type(self.error):
                raise Mismatch("wrong error", f"{error!r}, not {self.error!r}") from error
            calls.compared += 1
        else:
            if self.error is not None:
                raise Mismatch("missing error", repr(self.error))
            self._compare_results(function, result)
            order = 0 if function == "program" else ORDERS.get(function, 1)
            calls.compared += self.derivatives[order] is not None
        what = "written argument" + " after an error" * (self.error is not None)
        for got, expected in zip(
            [*arguments, *direction], [*written, *self.direction], strict=False
        ):
            self.compare(what, got, expected)


def _compiled(source: str, function: str) -> Any:
    module = load(source)
    models: dict[Any, Any] = {}

    def along(gradients: Any, direction: Any) -> Any:
        return sum(np.sum(np.asarray(g) * d) for g, d in zip(gradients, direction, strict=False))

    def pullback(*arguments: Any) -> Any:
        value, pull = ad.vjp(module["total"], *arguments[:6])
        pull(np.float64(3))
        return value, along(pull(np.float64(1)), arguments[6:])

    def cell(x: Any, y: Any, a: Any, s: Any, index: Any, k: Any, *direction: Any) -> Any:
        model, tensor = models.setdefault(a.shape, module["Model"](y, a)), ad.Tensor(x)
        weights = [model.y.set_data(ad.Tensor(y)), model.a.set_data(ad.Tensor(a))]
        value, ((gx, gs), (gy, ga)) = ad.value_and_grad(model, (0, 1), weights)(tensor, s, index, k)
        x[...], y[...], a[...] = map(np.asarray, (tensor, *weights))
        return np.asarray(value), along((gx, gy, ga, gs), direction)

    return {"pullback": pullback, "cell": cell}.get(function) or ad.compile(module[function])


def usable_samples(case: Case) -> list[Sample]:
    samples = []
    for size in case.sizes:
        # The generator's fault, or the shrinker's: an overflow, or a name that is not defined.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            samples.append(Sample(case.source + DERIVATIVES, *size))
    return [sample for sample in samples if sample.is_usable]


def judge(case: Case, samples: list[Sample] | None = None, may_raise: bool = False) -> Verdict:
    samples = usable_samples(case) if samples is None else samples
    was_loaded = []

    def judge_run(run: Run, calls: Calls) -> None:
        with compiling_as(run) as loads:
            compiled = _compiled(case.source + DERIVATIVES, run.function)
            for sample in samples:
                sample.judge(run.function, compiled, calls, may_raise)
                if leaked := native.thread_context().live_bytes:
                    raise Mismatch("leak", f"{leaked} bytes")
            was_loaded.append(loads.called)

    verdict = judged(case, judge_run if samples else None)
    return verdict._replace(ran_natively=verdict.ran_natively and any(was_loaded))
