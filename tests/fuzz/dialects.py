"""Dialects: further statements and expressions, which nest freely with those of `programs.py`."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fuzz.expressions import LEAVES, SHAPES, Unavailable, Variable
from fuzz.programs import HEADER, PARAMETERS, Generator

# How the arguments that every program has are made.
USUAL_INPUTS = [
    *["rng.uniform(-1, 1, n)"] * 2,
    "rng.uniform(-1, 1, (n, m))",
    "rng.uniform(-1, 1)",
    "rng.integers(-n, n, n)",
    "int(rng.integers(0, 6))",
]
PRELUDE = """
import math

import scipy.linalg
from scipy import special, stats


def pick(rng, *options):
    return options[rng.integers(len(options))]
"""
_USUAL_KINDS = {*SHAPES, *LEAVES, "scalars", "vectors"}


class Dialect(NamedTuple):
    """Statements, `header` and `opening` are written as in `patterns.py`.

    There, `for v_: kind in ...` also gives a loop's variable a kind.
    """

    statements: Sequence[str]
    compounds: Mapping[str, Sequence[str]]  # of new kinds, and more of the usual ones
    leaves: Mapping[str, Sequence[str]]  # the last of a kind needs no variable, if one can
    header: str = ""  # at the top of the module
    opening: str = ""  # at the top of `program`
    parameters: Mapping[str, tuple[str, str]] = {}  # a kind, and a template that makes a value
    results: Sequence[str] = ()  # the kinds whose variables are returned
    loss: str = ""  # the first result, in place of the usual two
    edits: Mapping[str, Sequence[str]] = {}  # what may be done between calls, if its key is read
    share: float = 0.65  # of all statements


def _joined(tables: Sequence[Mapping[str, Sequence[str]]]) -> dict[str, list[str]]:
    kinds = dict.fromkeys(kind for table in tables for kind in table)
    return {kind: [text for table in tables for text in table.get(kind, ())] for kind in kinds}


def _loss_and_inputs(inputs: Mapping[str, str]) -> str:
    names, values = ", ".join([*PARAMETERS, *inputs]), ", ".join([*USUAL_INPUTS, *inputs.values()])
    loss = f"\n\ndef loss({names}):\n    return program({names})[0]\n"
    return f"{loss}\n\ndef inputs(rng, n, m):\n    return [{values}]"


def usual_surroundings() -> str:
    """`inputs` makes the arguments of a call, and `edit` runs before each."""
    return _loss_and_inputs({}) + "\n\n\ndef edit(call):\n    return\n"


class DialectGenerator(Generator):
    pattern_depth = 2

    def __init__(self, chance: random.Random, dialects: Sequence[Dialect]) -> None:
        super().__init__(chance)
        self.dialects, self.main = dialects, dialects[0]
        self.is_mixed = "narrow =" in self.main.header
        self.has_reshapes = self.has_algebra = False
        self.features = [name for name in self.features if name != "stored view"]
        self.compounds = _joined([dialect.compounds for dialect in dialects])
        self.leaves = _joined([dialect.leaves for dialect in dialects])
        self.lines = [HEADER, PRELUDE]

    def follow(self, text: str) -> None:
        length, scope, budget = len(self.lines), list(self.scope), self.budget
        try:
            self._follow(text.strip(), str(next(self.serial)), False)
        except Unavailable:
            self.lines, self.scope = self.lines[:length], scope
            raise
        finally:
            self.budget = budget
        self.outputs.update(self.scope[len(scope) :])

    def _own_statement(self, dialect: Dialect) -> bool:
        texts = [text for text in dialect.statements if self.indent < 3 or " ...\n" not in text]
        for _ in range(6 if texts else 0):
            with contextlib.suppress(Unavailable):
                self.follow(self.chance.choice(texts))
                self.budget -= 1
                return True
        return False

    def statement(self) -> None:
        dialect = self.chance.choice(self.dialects)
        if not (self.chance.random() < dialect.share and self._own_statement(dialect)):
            super().statement()

    def expression(self, kind: str, depth: int = 2, is_narrow: bool = False) -> str:
        is_usual = kind in _USUAL_KINDS
        odds = 0 if is_narrow or depth <= 0 else 0.3 if is_usual else 0.8
        if kind in self.compounds and self.chance.random() < odds:
            with contextlib.suppress(Unavailable):
                return self.any_of(self.compounds[kind], kind, depth - 1, False)
        if is_usual:
            return super().expression(kind, min(depth, 1), is_narrow)
        try:
            return self.any_of(self.leaves[kind], kind, depth - 1, False)
        except Unavailable:
            return self.fill(self.leaves[kind][-1], kind, depth - 1)

    def _outputs(self) -> str:
        scope = self.scope
        self.scope = [v for v in scope if v.kind in _USUAL_KINDS]
        try:
            usual = "" if self.main.loss else super()._outputs()
        finally:
            self.scope = scope
        kinds = [kind for dialect in self.dialects for kind in dialect.results]
        names = [v.name for v in scope if v.kind in kinds][-4:]
        # Paths may return different variables, but equally many.
        names = (names * 4)[:4] if "exit" in self.features else names
        return ", ".join([usual or self.fill(self.main.loss), *names]) + ","

    def _surroundings(self, parameters: Mapping[str, tuple[str, str]], body: str) -> None:
        inputs = {name: self.fill(text) for name, (_, text) in parameters.items()}
        self.lines.append(_loss_and_inputs(inputs))
        edits = _joined([dialect.edits for dialect in self.dialects])
        edits = [edit for key in edits if key in body for edit in edits[key]]
        with self.suite("\n\ndef edit(call):"):
            for call in [0, 1, 1, 2, 2, 3, 3] if edits else []:
                self.emit(f"if call == {call}: {self.fill(self.chance.choice(edits))}")
            self.emit("return")

    def module(self) -> str:
        for dialect in self.dialects:
            self.follow(dialect.header)
        parameters = {k: v for dialect in self.dialects for k, v in dialect.parameters.items()}
        kinds = PARAMETERS | {name: kind for name, (kind, _) in parameters.items()}
        start, self.result = len(self.lines), self._outputs
        if "call" in self.features and self.chance.random() < 0.3:
            self.budget = 2
            self.helpers = [self._function([], ["n", "m", "s", "k"], None)]
        variables = [Variable(name, kind) for name, kind in kinds.items()]
        with self.suite(f"\n\ndef program({', '.join(kinds)}):", *variables):
            self.emit("n, m = a.shape")
            for dialect in self.dialects:
                self.follow(dialect.opening)
            self._statements(self.chance.choice([0, 1, 1, 2, 3]))
            self._own_statement(self.main)
            self._statements(self.chance.choice([0, 0, 1]))
            self.emit(f"return {self._outputs()}")
        self._surroundings(parameters, "\n".join(self.lines[start:]))
        return "\n".join(self.lines) + "\n"


def random_source(chance: random.Random, dialects: Sequence[Dialect]) -> str:
    while True:
        with contextlib.suppress(Unavailable):
            return DialectGenerator(chance, dialects).module()
