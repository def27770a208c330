"""The families of random programs: how each is written, and which oracle judges it."""

from __future__ import annotations

import dataclasses
import functools
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuzz import calculus, checks, extremes, layers, semantics, surroundings, twins, waves
from fuzz.dialects import Dialect, random_source, usual_surroundings
from fuzz.programs import random_program
from fuzz.twins import Standard
from fuzz.verdicts import Case, Run, Verdict


class Family(NamedTuple):
    weight: int  # in a campaign
    write: Callable[[random.Random, bool, bool], Case]  # is told whether to be native, and quick
    expect: Callable[[Case], Any]  # runs plain Python
    judge: Callable[[Case, Any], Verdict]


def _runs(
    functions: Sequence[str], chance: random.Random, is_native: bool, is_quick: bool
) -> tuple[Run, ...]:
    chosen = [chance.choice(functions)] if is_quick else dict.fromkeys(functions)
    backend = "numba" if is_native else "python"
    return tuple(Run(name, backend, checks_memory=chance.random() < 0.2) for name in chosen)


def _writer(
    dialect: Dialect,
    functions: Sequence[str],
    guests: Sequence[Dialect] = (),
    *,
    calls: int = 4,
    lengths: Sequence[int] = (2, 3, 3, 4, 5, 9, 17),
    is_always_native: bool = False,
    s: float | None = None,
) -> Callable[[random.Random, bool, bool], Case]:
    """A third of the programs have statements of one of the `guests` too."""

    def write(chance: random.Random, is_native: bool, is_quick: bool) -> Case:
        others = [chance.choice(guests)] if guests and chance.random() < 0.33 else []
        source = random_source(chance, [dialect, *(d for d in others if d is not dialect)])
        shape = chance.choice(lengths), chance.choice([2, 3, 3, 4, 5])
        sizes = tuple((*shape, chance.randrange(1000), "dense", s) for _ in range(calls))
        return Case(
            source, sizes, _runs(functions, chance, is_native or is_always_native, is_quick)
        )

    return write


def _by_twins(weight: int, write: Callable[..., Case], **standard: Any) -> Family:
    expect = functools.partial(twins.expectations, Standard(**standard))
    return Family(weight, write, expect, twins.judge)


def _by_differences(weight: int, write: Callable[..., Case], may_raise: bool = False) -> Family:
    judge = functools.partial(checks.judge, may_raise=may_raise)
    return Family(weight, write, checks.usable_samples, judge)


def _write_arrays(chance: random.Random, is_native: bool, is_quick: bool) -> Case:
    return checks.random_case(
        random_program(chance), chance, is_native=is_native, is_quick=is_quick
    )


def _judge_arrays(case: Case, samples: list[checks.Sample]) -> Verdict:
    """Where differences can say nothing, as of a huge value or a NaN, twins judge the values."""
    if samples:
        return checks.judge(case, samples)
    runs = tuple(dict.fromkeys(run._replace(function="program") for run in case.runs))
    case = dataclasses.replace(case, source=case.source + usual_surroundings(), runs=runs)
    return twins.judge(case, twins.expectations(Standard(), case))


def _write_layers(chance: random.Random, is_native: bool, is_quick: bool) -> Case:
    sizes = tuple(
        (chance.choice([2, 3]), chance.choice([3, 4, 6]), chance.randrange(1000)) for _ in "1"
    )
    runs = _runs(["gradient", "gradient", "step"], chance, is_native, is_quick)
    return Case(layers.random_source(chance), sizes, runs)


_VALUES = ["program", "program", "program", "loss"]
_BOTH = ["program", "loss"]
_MODES = ["reverse", "forward", *checks.SECOND_ORDER, *checks.ON_A_PLANE]
_STATEFUL = [semantics.NUMBERS, semantics.OBJECTS, semantics.ERRORS, surroundings.STALENESS]
_NARROW = {"floor": 0, "widens": True}
FAMILIES = {
    "arrays": Family(14, _write_arrays, checks.usable_samples, _judge_arrays),
    "numbers": _by_twins(12, _writer(semantics.NUMBERS, _VALUES, _STATEFUL, calls=6)),
    "questions": _by_twins(8, _writer(semantics.QUESTIONS, _VALUES, calls=2)),
    "objects": _by_twins(10, _writer(semantics.OBJECTS, _VALUES, _STATEFUL)),
    "errors": _by_twins(10, _writer(semantics.ERRORS, _VALUES, _STATEFUL)),
    "effects": _by_twins(6, _writer(surroundings.EFFECTS, _VALUES, calls=3)),
    "staleness": _by_twins(6, _writer(surroundings.STALENESS, _VALUES)),
    "rules": _by_differences(4, _writer(calculus.RULES, _MODES, calls=1)),
    "discards": _by_differences(
        5, _writer(calculus.DISCARDS, ["reverse"] * 5 + _MODES, [calculus.RULES], calls=2)
    ),
    "waves": _by_differences(6, _writer(waves.WAVES, ["reverse"] * 3 + _MODES, calls=2)),
    "zeros": _by_differences(
        4, _writer(calculus.ZEROS, [*_MODES, "third"], calls=1, s=calculus.ORIGIN), may_raise=True
    ),
    "magnitudes": _by_twins(
        7,
        _writer(extremes.MAGNITUDES, _BOTH, calls=2, lengths=(2, 3, 9, 20, 100)),
        by=(6, 7, 8, 9),
        has_slope=True,
        **_NARROW,
    ),
    "conditioning": _by_twins(
        5, _writer(extremes.CONDITIONING, ["program"], calls=2), is_normwise=True, **_NARROW
    ),
    "lengths": _by_twins(
        2,
        _writer(extremes.LENGTHS, ["program", *_BOTH], calls=1, is_always_native=True),
        by=(6, 7),
        has_slope=True,
        **_NARROW,
    ),
    "halves": _by_twins(4, _writer(extremes.HALVES, _BOTH, calls=2), has_slope=True),
    "layers": Family(3, _write_layers, layers.references, layers.judge),
}


def family_of(seed: int, names: Sequence[str]) -> str:
    weights = [FAMILIES[name].weight for name in names]
    return random.Random(f"family {seed}").choices(names, weights)[0]


def case_of(
    seed: int, family: str = "arrays", *, is_native: bool = False, is_quick: bool = False
) -> Case:
    case = FAMILIES[family].write(random.Random(seed), is_native, is_quick)
    return dataclasses.replace(case, family=family)


def on_simulator(case: Case) -> Case:
    """The same program for the GPU target."""
    runs = (run._replace(backend="simulated", checks_memory=False) for run in case.runs)
    return dataclasses.replace(case, runs=tuple(dict.fromkeys(runs)))


def judge(case: Case) -> Verdict:
    family = FAMILIES[case.family]
    return family.judge(case, family.expect(case))
