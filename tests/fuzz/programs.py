"""Random programs: statements, helpers and closures around the expressions of `expressions.py`."""

from __future__ import annotations

import contextlib
import itertools
import random
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fuzz.expressions import SHAPES, Expressions, Helper, Unavailable, Variable
from fuzz.patterns import PATTERNS, Pattern

# `{=n}` is a variable that may be rebound; the other fields are those of an expression.
STATEMENTS = {
    "rebind": [
        "{=scalar} = {scalar}",
        "{=scalar} += {scalar}",
        "{=scalar} += {scalar}",
        "{=scalar} *= np.cos({scalar})",
        "{=same} = {same}",
        "{=same} = np.tanh({same})",
        "{=int} = {int} % 5",
        "{=int} += 1",
    ],
    "write": [
        "{@n}[{i}] = {scalar}",
        "{@n}[{i}] += {scalar}",
        "{@half}[{$index}[{i}] // 2] = {scalar}",
        "{@n}[1:][{$int} - 2] -= {scalar}",
        "{@m}[{j}] *= np.sin({scalar})",
        "{@nm}[{i}, {j}] = {scalar}",
        "{@nm}[{i}] = {m}",
        "{@nm}[:, {j}] -= {n}",
        "{@same}[...] = {like}",
        "{@same}[:] = {same}",
        "{=same} += {like}",
        "{=same} *= np.cos({like})",
        "{@n}[: {int}] = {scalar}",
        "{@n}[{int} :] *= np.sin({scalar})",
        "{$ragged}[:] = {scalar}",
        "np.subtract({@same}, {like}, out={@same})",
    ],
    "overlap": [
        "{@same}[...] = {@same}",
        "{@same}[...] += {@same}",
        "{@same}[...] *= np.sin({@same})",
        "{@n}[1:] = {@n}[:-1]",
        "{@n}[:-1] -= 0.5 * {@n}[1:]",
        "{@nm}[1:] = np.tanh({@nm}[:-1])",
        "{@nm}[...] += {@nm}[{i}]",
        "{@n}[{i}], {@n}[{i}] = {@n}[{i}], {@n}[{i}]",
    ],
    "scatter": [
        "{@n}[{index}] = {n}",
        "{@n}[{index}] += {n}",
        "{@n}[{index}[::2]] = {scalar}",
        "{@nm}[{index}] = {nm}",
        "{@nm}[{index}, {j}] *= np.sin({n})",
        "np.add.at({@n}, {index}, 0.5 * {n})",
        "np.add.at({@m}, {index} % m, {n} / (n + 1))",
        "{$index}[{i}] = {int} % n",
    ],
    "mask": [
        "{@same}[{same} > {constant}] = {scalar}",
        "{@same}[{same} < {constant}] *= np.cos({scalar})",
        "{@nm}[{n} > {constant}] = {m}",
    ],
    "alias": [
        "{=same} = {@same}",
        "{=same} = {@same} if {condition} else {@same}",
        "({@same} if {condition} else {@same})[...] += {like}",
    ],
    "ragged": ["{=ragged} = {ragged}"],
    "list": ["{$scalars}.append({scalar})", "{$vectors}.append(np.sin({n}))"],
    "stored view": ["{$vectors}.append({@n})", "{$vectors}[-1][{i}] += {scalar}"],
}
# For a loop over all n elements, which may be shared among threads. `#` is an index near its own.
SWEEPS = [
    "{@n}[#] = np.sin({@n}[#] * {$scalar})",
    "{@n}[#] += np.tanh({@n}[#] - {@nm}[#, {j}])",
    "{@m}[{j}] += np.sin({@n}[#]) / n",
    "{@nm}[#] = np.cos({@nm}[#] * {@m})",
    "{=scalar} += np.sin({@n}[#] * {@n}[#]) / n",
    "if {@n}[#] > {constant}: {@n}[#] = np.cos({@n}[#])",
]
NEIGHBOURS = ["row"] * 6 + ["row - 1", "n - 1 - row", "row // 2", "{$index}[row]"]
# Every program has the first group. It has each of the others with probability one half: leaving
# features out makes the rest meet more often.
ALWAYS = ["define", "define", "rebind", "rebind", "rebind", "branch", "loop", "loop"]
SOMETIMES = [
    *list(STATEMENTS)[1:],
    *["write", "write", "view", "swap", "while", "iterate", "exit", "exit"],
    *["closure", "call", "checkpointed", "summing", "sweep"],
]
PARAMETERS = {"x": "n", "y": "n", "a": "nm", "s": "scalar", "index": "index", "k": "int"}
# Values without a derivative take other ways through the differentiator.
CONSTANTS = [
    "y = np.sin(index + 0.3)",
    "a = np.cos(np.outer(index, np.arange(m)))",
    "s = np.sin(k)",
]
HEADER = """\
import math

import numpy as np
from scipy.linalg import solve_triangular

import ad_compiler as ad

narrow = np.float32


def digest(v):
    return np.sum(v.flatten() * np.cos(np.arange(v.size))) / (1 + v.size)


@ad.custom_vjp
def ruled(q):
    return np.sin(q)


ruled.defvjp(lambda q: (np.sin(q), q), lambda q, cotangent: (cotangent * np.cos(q),))


def definite(q):
    return np.sin(q) @ np.swapaxes(np.sin(q), -1, -2) / q.shape[-1] + np.eye(q.shape[-1])


def regular(q):
    return (np.sin(q) / (2 * q.shape[-1]) + np.eye(q.shape[-1]))[..., ::-1, :]"""


class Program(NamedTuple):
    """`source` defines `program`, which takes `PARAMETERS` and returns a float and a vector."""

    source: str
    pattern: Pattern | None


class Generator(Expressions):
    pattern_depth = 1  # of the expressions in a pattern's fields

    def __init__(self, chance: random.Random) -> None:
        super().__init__(chance, is_mixed=chance.random() > 0.85)
        self.features = ALWAYS + [name for name in SOMETIMES if chance.random() > 0.5]
        self.lines = [HEADER]
        self.indent = self.loops = 0
        self.budget = 0
        self.result: Callable[[], str] | None = None
        self.serial = itertools.count()
        self.outputs: set[Variable] = set()  # those that the result must depend on

    def emit(self, line: str) -> None:
        self.lines.append("    " * self.indent + line)

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self.serial)}"

    def define(self, kind: str, text: str, is_narrow: bool = False, is_fixed: bool = False) -> str:
        name = self.fresh(kind[0] if kind not in SHAPES else "v" if SHAPES[kind] else "t")
        self.emit(f"{name} = {text}")
        self.scope.append(Variable(name, kind, is_narrow, is_fixed))
        return name

    @contextlib.contextmanager
    def suite(self, header: str, *variables: Variable, is_loop: bool = False) -> Iterator[None]:
        self.emit(header)
        outer = self.scope, self.helpers, self.indent, self.loops
        self.scope, self.helpers = [*self.scope, *variables], list(self.helpers)
        self.indent, self.loops = self.indent + 1, self.loops + is_loop
        try:
            yield
        finally:
            self.scope, self.helpers, self.indent, self.loops = outer

    def block(self, most: int = 3) -> None:
        for _ in range(self.chance.randint(1, most)):
            self.statement()

    def statement(self) -> None:
        self.budget -= 1
        for _ in range(20):
            feature = self.chance.choice(self.features)
            with contextlib.suppress(Unavailable):
                if feature not in STATEMENTS:
                    return getattr(self, f"_{feature}")()
                kind, depth = self.array_kind(), self.chance.randint(1, 2)
                return self.emit(self.any_of(STATEMENTS[feature], kind, depth, self._is_narrow()))
        self._define()

    def _is_narrow(self) -> bool:
        return self.is_mixed and self.chance.random() < 0.3

    def _need_room(self) -> None:
        if self.budget <= 0 or self.indent > 3:
            raise Unavailable("room")

    def _define(self) -> None:
        kind = self.chance.choice(["scalar", "int", self.array_kind(), self.array_kind()])
        is_narrow = kind != "int" and self._is_narrow()
        self.define(kind, self.expression(kind, self.chance.randint(1, 3), is_narrow), is_narrow)

    def _view(self) -> None:
        kind = self.array_kind()
        self.define(kind, self.view(kind))

    def _swap(self) -> None:
        kind = self.chance.choice(["n", "n", "scalar", self.array_kind()])
        names = list(dict.fromkeys(self.variable(kind, to_rebind=True) for _ in range(4)))
        if len(names) < 2:
            raise Unavailable(kind)
        self.emit(f"{', '.join(names)} = {', '.join([*names[1:], names[0]])}")

    def _branch(self) -> None:
        self._need_room()
        keywords = self.chance.choice([["if"], ["if", "else"], ["if", "elif", "else"]])
        for keyword in keywords:
            with self.suite("else:" if keyword == "else" else self.fill(keyword + " {condition}:")):
                self.block(2)

    def _counted(self, iterable: str) -> None:
        counter = Variable(self.fresh("i"), "int", is_fixed=True)
        header = f"for {counter.name} in {self.fill(iterable, depth=1)}:"
        with self.suite(header, counter, is_loop=True):
            self.block()

    def _loop(self) -> None:
        self._need_room()
        ranges = ["range({trips})"] * 4 + ["range({trips}, 0, -1)", "range(1, 2 + {trips}, 2)"]
        self._counted(self.chance.choice(ranges))
        if "exit" in self.features and self.chance.random() < 0.15:
            with self.suite("else:"):
                self.block(1)

    def _summing(self) -> None:
        """A loop that only adds has an adjoint that may run in any order."""
        self._need_room()
        kind = self.chance.choice(["scalar", "scalar", "n"])
        total = self.fresh("sum")
        self.emit(f"{total} = {self.expression(kind, 0)}")
        counter = Variable(self.fresh("i"), "int", is_fixed=True)
        with self.suite(self.fill(f"for {counter.name} in range({{trips}}):"), counter):
            self._define()
            guard = self.chance.choice(["", "", "if {condition}: "])
            self.emit(self.fill(f"{guard}{total} = {total} + {{same}}", kind))
        self.scope.append(Variable(total, kind))

    def _sweep(self) -> None:
        if self.indent > 1:
            raise Unavailable("room")
        lines = []
        for _ in range(self.chance.randint(1, 2)):
            template = re.sub("#", lambda _: self._neighbour(), self.chance.choice(SWEEPS))
            lines.append(self.fill(template, depth=0))
        with self.suite(self.chance.choice(["for row in range(n):", "for row in range(1, n):"])):
            for line in lines:
                self.emit(line)

    def _pattern(self, pattern: Pattern) -> None:
        for _ in range(6):
            length, scope = len(self.lines), list(self.scope)
            try:
                self._follow(pattern.text.strip(), str(next(self.serial)), self._is_narrow())
            except Unavailable:
                self.lines, self.scope = self.lines[:length], scope
            else:
                return self.outputs.update(self.scope[len(scope) :][-2:])

    def _follow(self, text: str, suffix: str, is_narrow: bool) -> None:
        """Write the lines of a pattern that have one indentation, each with its suite."""
        for choices, suite in re.findall(r"^(\S.*(?:\n\| .*)*)((?:\n .*)*)", text, re.MULTILINE):
            if choices.startswith("? ") and self.chance.random() < 0.8:
                continue
            template = self.chance.choice(choices.removeprefix("? ").split("\n| "))
            if template == "...":
                self.budget += 2
                self.statement()
                continue
            template = re.sub("#", lambda _: self._neighbour().replace("row", "row_"), template)
            line = self.fill(template, "nm", self.pattern_depth, is_narrow)
            line = re.sub(r"(?<=[a-z])_\b", suffix, line)
            if suite:
                loop = re.match(r"for (\w+)(?:: (\w+))?( in .*)", line)
                items = [Variable(loop[1], loop[2] or "int", is_fixed=True)] if loop else []
                line = f"for {loop[1]}{loop[3]}" if loop else line
                with self.suite(line, *items, is_loop=bool(loop)):
                    self._follow(textwrap.dedent(suite), suffix, is_narrow)
            elif defined := re.match(r"(\w+): (\w+)( = .*)", line):
                self.emit(defined[1] + defined[3])
                self.scope.append(Variable(defined[1], defined[2], is_narrow))
            else:
                self.emit(line)

    def _neighbour(self) -> str:
        return self.chance.choice(NEIGHBOURS)

    def _checkpointed(self) -> None:
        self._need_room()
        self._counted("ad.checkpointed(range(2 + {trips}))")

    def _while(self) -> None:
        self._need_room()
        counter = self.define("int", "0", is_fixed=True)
        test = self.chance.choice(["", " and {condition}"])
        with self.suite(self.fill(f"while {counter} < {{trips}}{test}:", depth=1), is_loop=True):
            self.emit(f"{counter} += 1")
            self.block()

    def _iterate(self) -> None:
        self._need_room()
        item, counter = self.fresh("e"), self.fresh("i")
        header, kind = self.chance.choice(
            [
                (f"{item} in {{@m}}", "scalar"),
                (f"{item} in {{@nm}}[:3]", "m"),
                (f"{item} in {{@mn}}", "n"),
                (f"{item} in ({{@n}}, {{@n}})", "n"),
                (f"{counter}, {item} in enumerate({{m}})", "scalar"),
                (f"{counter}, {item} in zip(range(3), {{@mn}})", "n"),
            ]
        )
        variables = [Variable(item, kind), Variable(counter, "int")][: 1 + (counter in header)]
        with self.suite(self.fill(f"for {header}:", depth=1), *variables, is_loop=True):
            self.block()

    def _exit(self) -> None:
        self._need_room()
        exits = ["break", "continue"] * 2 * bool(self.loops) + ["return"]
        with self.suite(self.fill("if {condition}:", depth=1)):
            if self.chance.random() < 0.4:
                self.statement()
            word = self.chance.choice(exits)
            self.emit(f"return {self.result()}" if word == "return" else word)

    def _call(self) -> None:
        if not self.helpers:
            raise Unavailable("helper")
        helper = self.chance.choice(self.helpers)
        self.define(helper.kind, self.fill(helper.call, depth=1))

    def _closure(self) -> None:
        self._need_room()
        if self.indent > 1:
            raise Unavailable("room")
        assigned = self.variable("scalar", to_rebind=True) if self.chance.random() < 0.4 else None
        visible = [v._replace(is_fixed=v.name != assigned) for v in self.scope]
        self.helpers.append(self._function(visible, [], assigned))

    def _function(self, visible: list[Variable], sizes: list[str], assigned: str | None) -> Helper:
        name, kind = self.fresh("helper"), self.chance.choice(["scalar", "n", "n", "m", "nm"])
        kinds = self.chance.sample(["n", "n", "nm", "scalar", "int"], self.chance.randint(1, 3))
        kinds += ["n", "scalar"] * bool(sizes)
        params = [Variable(self.fresh("p"), kind) for kind in kinds]
        fields = [
            f"{{{'@' * (k in ('n', 'nm') and self.chance.random() < 0.6)}{k}}}" for k in kinds
        ]
        is_recursive = bool(sizes) and self.chance.random() < 0.3
        if is_recursive:
            params.append(Variable("depth", "int", is_fixed=True))

        is_recomputed = "checkpointed" in self.features and self.chance.random() < 0.4
        opening = f"ad.recompute({name}, " if is_recomputed else f"{name}("

        def call(depth: str) -> Helper:
            return Helper(
                f"{opening}{', '.join([*fields, *[depth] * is_recursive, *sizes])})", kind
            )

        outer = self.scope, self.result, self.loops
        self.scope, self.result, self.loops = visible, lambda: self.expression(kind), 0
        with self.suite(f"def {name}({', '.join([p.name for p in params] + sizes)}):", *params):
            if assigned:
                self.emit(f"nonlocal {assigned}")
            if is_recursive:
                with self.suite("if depth <= 0:"):
                    self.emit(f"return {self.result()}")
                self.statement()
                self.define(kind, self.fill(call("depth - 1").call, depth=1))
            self.block(2)
            self.emit(f"return {self.result()}")
        self.scope, self.result, self.loops = outer
        return call("k % 3")

    def _outputs(self) -> str:
        """Much of what is in scope, so that little of the program is dead."""
        summaries = {
            "scalar": "{}",
            "int": "0.1 * {}",
            "scalars": "sum({})",
            "vectors": "digest(np.stack({}))",
        }
        chosen = [v for v in self.scope if v.kind != "index" and self.chance.random() < 0.6]
        chosen = dict.fromkeys([*chosen, *(v for v in self.scope if v in self.outputs)][::-1])
        terms = [summaries.get(v.kind, "digest({})").format(v.name) for v in chosen]
        terms = [self.expression("scalar", 1), *terms[: 3 if self.outputs else 5]]
        return f"{' + '.join(terms)}, {self.fill('{n}', depth=1 if self.outputs else 2)}"

    def _statements(self, budget: int) -> None:
        self.budget = budget
        while self.budget > 0:
            self.statement()

    def program(self) -> Program:
        pattern = self.chance.choice(PATTERNS) if self.chance.random() > 0.5 else None
        helpers = []
        for _ in range(self.chance.choice([0, 0, 1, 2]) if "call" in self.features else 0):
            self.lines += ["", ""]
            self.budget = 3
            helpers.append(self._function([], ["n", "m"], None))
        self.helpers, self.result = helpers, self._outputs
        self.lines += ["", ""]
        params = [Variable(name, kind) for name, kind in PARAMETERS.items()]
        with self.suite(f"def program({', '.join(PARAMETERS)}):", *params):
            self.emit("n, m = a.shape")
            for line in CONSTANTS:
                if self.chance.random() > 0.8:
                    self.emit(line)
            if "ragged" in self.features:
                self.define("ragged", self.expression("m", 1))
            if {"list", "stored view"} & set(self.features):
                self.define("scalars", self.fill("[{scalar}]", depth=1), is_fixed=True)
                self.define("vectors", self.fill("[np.cos({n})]", depth=1), is_fixed=True)
            if pattern:
                self._statements(self.chance.choice([0, 0, 1, 2]))
                self._pattern(pattern)
            self._statements(
                self.chance.choice([0, 0, 1]) if pattern else self.chance.randint(2, 11)
            )
            self.emit(f"return {self._outputs()}")
        return Program("\n".join(self.lines) + "\n", pattern)


def random_program(chance: random.Random) -> Program:
    while True:
        with contextlib.suppress(Unavailable):  # a rare run of choices that fit nothing in scope
            return Generator(chance).program()
