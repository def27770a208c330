"""Random expressions of a given type, as text.

An extent is named by the Python expression for it, so a shape is a tuple of strings. Values stay
small and smooth almost everywhere, so that finite differences can judge their derivatives.
"""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

N, M, SHORT, HALF, FLAT = "n", "m", "max(n - 1, 0)", "(n + 1) // 2", "n * m"
SHAPES = {
    "scalar": (),
    "n": (N,),
    "m": (M,),
    "short": (SHORT,),
    "half": (HALF,),
    "flat": (FLAT,),
    "nm": (N, M),
    "mn": (M, N),
    "mm": (M, M),
    "nmm": (N, M, M),
}


class Variable(NamedTuple):
    """`kind` is a key of `SHAPES`, or int, index, ragged (a vector of any length) or a list."""

    name: str
    kind: str
    is_narrow: bool = False
    is_fixed: bool = False  # never rebound: a counter, or a name that a closure cannot assign


class Helper(NamedTuple):
    call: str  # a template
    kind: str


# In a template, `{n}` is any expression of kind n, `{@n}` an existing array or a view of one, and
# `{$n}` a variable. `{same}` stands for the kind being made. `{i}` and `{j}` index n and m.
VIEWS = {
    "n": ["{@n}[::-1]", "{@n}[:]", "{@nm}[:, {j}]", "{@mn}[{j}]", "{@flat}[:n]", "{@flat}[::m]"],
    "m": ["{@m}[::-1]", "{@nm}[{i}]", "{@mn}[:, {i}]", "{@mm}[{j}]", "{@mm}[..., {j}]"],
    "short": ["{@n}[1:]", "{@n}[:-1]", "{@n}[:0:-1]"],
    "half": ["{@n}[::2]", "{@n}[::-2]", "{@n}[n // 2 :]"],
    "flat": ["{$nm}.reshape(-1)", "{$nm}.ravel()", "{@flat}[::-1]"],
    "nm": ["{@mn}.T", "{@nm}[::-1]", "{@nm}[:, ::-1]", "{$flat}.reshape(n, m)", "{@nmm}[:, {j}]"],
    "mn": ["{@nm}.T", "np.swapaxes({@nm}, 0, 1)", "{$nm}.reshape(m, n)"],
    "mm": ["{@mm}.T", "{@mm}[::-1]", "{@nmm}[{i}]"],
    "nmm": ["{@nmm}.transpose(0, 2, 1)", "{@nmm}[::-1, :, ::-1]"],
}
ELEMENTWISE = [
    "np.sin({same})",
    "np.tanh({same})",
    "np.cos({same})",
    "ruled({same})",
    "np.exp(-({same} ** 2))",
    "np.sqrt(1.5 + {same} ** 2)",
    "np.log(2.0 + np.sin({same}))",
    "abs({same} - {constant})",
    "(-{same})",
    "({same} + {like})",
    "({like} + {same})",
    "({same} - {like})",
    "({same} * {like})",
    "({like} * {same})",
    "({same} / (1.5 + {like} ** 2))",
    "({same} * {neutral})",
    "({same} + {neutral})",
    "np.maximum({same}, {constant})",
    "np.minimum({same} + {constant}, {like})",
    "({same} if {condition} else {same})",
]
# A base that may be zero or negative has a whole exponent, so that every derivative is finite.
POWERS = [
    "((1.5 + np.sin({same})) ** np.cos({like}))",
    "((1.5 + np.sin({same})) ** {exponent})",
    "((1.5 + np.sin({same})) ** {exponent})",
    "(np.sin({same}) ** {degree})",
    "(np.sin({same}) ** {degree})",
    "(1.7 ** np.sin({same}))",
]
ARRAYS = [
    "{@same}.copy()",
    "np.where({same} > {constant}, {same}, {like})",
    "({same} * ({same} < {constant}))",
    "(lambda q: np.where(q > 0.137, np.log(q), q))({same})",
    "np.clip({same}, -0.613, 0.719)",
    "np.zeros({shape}, {dtype})",
    "np.full({shape}, {scalar}, {dtype})",
    "np.ones_like({same})",
    "np.roll({same}, {int}, -1)",
    "np.stack([{same}, {@same}], -1).prod(axis=-1)",
    "np.stack([{@same}, {same}])[{int} % 2]",
]
OF_KIND = {
    "scalar": [
        "{n}[{i}]",
        "{@n}[{i}]",
        "{@m}[{j}]",
        "{@nm}[{i}, {j}]",
        "{@nm}[{i}][{j}]",
        "{@half}[{$index}[{i}] // 2]",
        "{@short}[{$index}[{i}] // 2]",
        "{@n}[:4][{$int}]",  # it may be out of range
        "(np.sum({array}) / (n + 1))",
        "({array}.sum() / (n + 1))",
        "np.mean({m})",
        "np.max({m})",
        "np.min({n})",
        "np.prod(np.tanh({m}))",
        "({n} @ {n} / (n + 1))",
        "np.dot({m}, {m})",
        "np.linalg.norm({m} + 0.3)",
        "np.sum(np.sin({$ragged}))",
        "(np.sum({@n}[: {int}]) / (n + 1))",
        "(np.sum({@n}[{int} :]) / (n + 1))",
        "np.sum({@m}[{m} > {constant}])",
        "(lambda q: (lambda root: root if q > 0.137 else q)(np.sqrt(q)))({scalar})",
        "max({scalar}, {scalar} + {constant})",
        "sum({$scalars})",
        "{$scalars}[-1]",
        "{$scalars}[{int} % len({$scalars})]",
        "np.sum(np.sin(np.array({$scalars})))",
        "sum([{scalar} * q for q in range({trips})], {scalar})",
    ],
    "n": [
        "({nm} @ {m})",
        "({m} @ {mn})",
        "{nm}.sum(axis=1)",
        "{mn}.mean(axis=0)",
        "{nm}.max(axis=1)",
        "{n}[{index}]",
        "{@n}[{index}]",
        "{n}[::-1]",
        "{nm}[:, {j}]",
        "{nm}[{index}, {index} % m]",
        "np.roll({n}, {int})",
        "(np.cumsum({n}) / (n + 1))",
        "np.concatenate([{@n}[-1:], {short}])",
        "np.concatenate([{half}, {@n}[1::2]])",
        "np.pad({n}, (2, 1), {mode})[1:-2]",
        "np.pad({n}, (abs({int}) % 3, 0))[:n]",
        "(np.sin({n}) ** ({index} % 4))",
        "{$vectors}[-1]",
        "{$vectors}[0]",
        "np.stack({$vectors}).sum(axis=0)",
    ],
    "m": [
        "({n} @ {nm} / (n + 1))",
        "({mm} @ {m})",
        "({nm}.sum(axis=0) / (n + 1))",
        "{nm}[{i}]",
        "{@nm}[: (n + 1) // 2][{$index}[{i}] // 2]",
        "np.diag({mm}).copy()",
        "np.sort({m})",
        "{mm}.min(axis=0)",
        "(({nm} @ {mm}).sum(axis=0) / (n + 1))",
        "(np.sin({scalar}) ** np.arange(m))",
    ],
    "short": ["np.diff({n})", "{n}[1:]", "{n}[:-1]", "{n}[{index}[1:]]"],
    "half": ["{n}[::2]", "{@half}[{index}[::2] // 2]", "{n}[{index}[::2]]"],
    "flat": ["{nm}.reshape(-1)", "{mn}.flatten()", "np.tile({n}, m)", "np.repeat({n}, m)"],
    "nm": [
        "np.outer({n}, {m})",
        "({n}[:, None] * {m})",
        "({nm} + {m})",
        "({nm} * {n}[:, None])",
        "({nm} - {nm}.mean(axis=1, keepdims=True))",
        "({nm} @ {mm})",
        "{mn}.T",
        "{nm}[{index}]",
        "{flat}.reshape(n, m)",
        "np.broadcast_to({m}, (n, m)).copy()",
        "{nmm}.sum(axis=1)",
        "({nmm} @ {m})",
        "{nmm}[{index}, :, {index} % m]",
        "np.concatenate([{nm}[:, 1:], {n}[:, None]], axis=1)",
        "np.vstack([{m}, {nm}])[:n]",
        "np.pad({nm}, 1, {mode})[2:, :-2]",
    ],
    "mn": ["{nm}.T", "({mn} * {n})", "({mm} @ {mn})", "{mn}[:, {index}]", "{nm}.reshape(m, n)"],
    "mm": [
        "({mn} @ {nm} / (n + 1))",
        "np.outer({m}, {m})",
        "{mm}.T",
        "({mm} @ {mm})",
        "({nmm}.sum(axis=0) / (n + 1))",
    ],
    "nmm": [
        "({nm}[:, :, None] * {nm}[:, None])",
        "({nmm} @ {nmm})",
        "({mm} @ {nmm})",
        "(np.stack([{nmm}, {@nmm}]) @ {nmm})[{int} % 2]",
        "({nmm} - {mm})",
    ],
}
# `definite` and `regular` make a well-conditioned matrix of any other.
LINEAR_ALGEBRA = {
    "scalar": [
        "(np.linalg.slogdet(definite({mm}))[1] / m)",
        "(lambda both: both[0] * both[1] / m)(np.linalg.slogdet(regular({mm})))",
        "np.linalg.det(regular({mm}))",
    ],
    "n": ["(np.linalg.slogdet(regular({nmm}))[1] / m)"],
    "m": [
        "np.linalg.solve(regular({mm}), {m})",
        "np.linalg.solve(definite({mm}).T, {@m})",
        "(np.linalg.cholesky(definite({mm})) @ {m} / m)",
        "solve_triangular(definite({mm}), {m}, lower=True)",
    ],
    "nm": ["np.linalg.solve(regular({nmm}), {nm}[..., None])[..., 0]"],
    "mn": ["np.linalg.solve(regular({mm}), {mn})", "np.linalg.solve(definite({mm}), {@mn})"],
    "mm": ["np.linalg.cholesky(definite({mm}))", "np.linalg.inv(regular({mm}))"],
    "nmm": ["np.linalg.cholesky(definite({nmm}))"],
}
OTHERS = {
    "int": [
        "({int} + {int})",
        "({int} - {int})",
        "({int} * {int} % 7)",
        "({int} // 2)",
        "({int} % 3)",
        "({int} // -3)",
        "min({int}, {int})",
        "max({int}, {int})",
        "abs({int})",
        "(({int} % 3) ** ({int} % 3))",
        "({int} if {condition} else {int})",
        "len({$ragged})",
        "len({$scalars})",
        "int({index}[{i}])",
        "int(np.sum({m} > {constant}))",
        "int(3 * np.sin({scalar}) + 0.137)",
    ],
    "condition": [
        "({scalar} > {constant})",
        "({scalar} < {constant})",
        "({scalar} + {constant} <= {scalar})",
        "({int} % 2 == 0)",
        "({int} < {int})",
        "({int} != {int})",
        "(0 < {int} <= 2)",
        "(not {condition})",
        "({condition} and {condition})",
        "({condition} or {condition})",
        "np.any({array} > {constant})",
        "np.all({array} < 0.871)",
    ],
    "index": ["{index}[::-1]", "({index} // 2)", "(({index} + {int}) % n)", "{index}[{index}]"],
    "ragged": [
        "np.concatenate([{$ragged}[:9], {m}])",
        "np.append({$ragged}[:9], {scalar})",
        "{$ragged}[1:]",
        "{$ragged}[::2]",
        "{$ragged}[::-1]",
        "np.sin({ragged} * {scalar})",
        "{m}[{m} > {constant}]",
        "{@m}[: {int}]",
        "{@m}[{int} : {int}]",
        "np.full(abs({int}) % 4, {scalar})",
    ],
}
LEAVES = {
    "int": ["0", "1", "2", "3", "-1", "m", "n", "{$int}", "{$int}", "{$int}", "{$int}"],
    "condition": ["({$scalar} > {constant})", "({$int} % 2 == 0)", "({$int} > 1)", "(m > 2)"],
    "index": ["{$index}", "{$index}", "{$index}", "np.arange(n)", "(np.arange(n) // 2)"],
    "ragged": ["{$ragged}", "{$ragged}", "{m}"],
    "constant": ["0.137", "0.419", "-0.283", "0.771", "-0.059", "1.213"],
    "neutral": ["0", "1", "0.0", "1.0", "2", "-1", "0.5"],
    "i": [
        "0",
        "-1",
        "n // 2",
        "{$int} % n",
        "{$int} % n",
        "{int} % n",
        "-1 - {$int} % n",
        "{$index}[0]",
    ],
    "j": ["0", "-1", "m - 1", "{$int} % m", "{$int} % m", "{int} % m"],
    "trips": ["2", "3", "m", "{$int} % 4", "{$int} % 4", "min({int}, 3)", "min(n, 4)", "1"],
    "steps": [
        *["range(3)", "range(4)", "range(k)", "range(1 + k)", "range({trips})", "range(k, 0, -1)"],
        *["range(1, 3 + k, 2)", "ad.checkpointed(range(2 + k))"],
    ],
    "rows": [*["range(n)"] * 5, "range(1, n)", "range(0, n, 2)", "range(n - 1, -1, -1)"],
    "partners": [
        "range(min(n, 20))",
        "range(m)",
        "range(row_ % 20)",
        "range(row_ + 1, min(n, 20))",
    ],
    "mode": ["'constant'", "'edge'", "'wrap'", "'reflect'", "'symmetric'"],
    "degree": ["3", "4", "({$int} % 4)", "({$int} % 4)", "({$int} % 20)", "float({$int} % 4)"],
    "exponent": ["0.5", "-0.5", "1.5", "-1", "-2", "({$int} % 5 - 2)", "({$int} % 7 / 2 - 1)"],
}
_FIELD = re.compile(r"\{([@$=]?)(\w+)\}")


class Unavailable(Exception):
    """A template needs a variable of a kind that is not in scope."""


class Expressions:
    def __init__(self, chance: random.Random, *, is_mixed: bool) -> None:
        self.chance, self.is_mixed = chance, is_mixed
        self.scope: list[Variable] = []
        self.helpers: list[Helper] = []
        # Reshaped views often get a program refused, and linear algebra is slow to compile.
        self.has_reshapes, self.has_algebra = chance.random() > 0.7, chance.random() > 0.85

    def variable(self, kind: str, is_narrow: bool = False, *, to_rebind: bool = False) -> str:
        names = [
            v.name
            for v in self.scope
            if (v.kind, v.is_narrow) == (kind, is_narrow and kind in SHAPES)
            and not (to_rebind and v.is_fixed)
        ]
        if not names:
            raise Unavailable(kind)
        # Recent variables are likelier, which makes chains of dependence.
        return names[max(self.chance.randrange(len(names)) for _ in range(2))]

    def array_kind(self) -> str:
        return self.chance.choice(["n", "n", "n", "n", "nm", "nm", "m", *list(SHAPES)[1:]])

    def fill(self, template: str, kind: str = "", depth: int = 2, is_narrow: bool = False) -> str:
        def field(match: re.Match[str]) -> str:
            sign, name = match.groups()
            if name == "shape":
                return f"({', '.join(SHAPES[kind])},)"
            if name == "dtype":
                return "narrow" if is_narrow else "np.float64"
            if name == "like":
                return self._operand(kind, depth, is_narrow)
            name = {"same": kind}.get(name) or (self.array_kind() if name == "array" else name)
            if sign == "@":
                return self.view(name, depth, is_narrow)
            if sign:
                return self.variable(name, is_narrow, to_rebind=sign == "=")
            return self.expression(name, depth, is_narrow)

        return _FIELD.sub(field, template)

    def any_of(self, templates: Sequence[str], kind: str, depth: int, is_narrow: bool) -> str:
        for _ in range(6):
            try:
                return self.fill(self.chance.choice(templates), kind, depth, is_narrow)
            except Unavailable:
                continue
        raise Unavailable(kind)

    def view(self, kind: str, depth: int = 2, is_narrow: bool = False) -> str:
        """Memory that a variable holds."""
        if kind == "scalar" or depth < -1:
            return self.variable(kind, is_narrow)
        views = [v for v in VIEWS[kind] if self.has_reshapes or not re.search("reshape|ravel", v)]
        plain = ["{$same}"] * (2 * len(views))
        return self.any_of([*plain, *views], kind, min(depth, 1) - 1, is_narrow)

    def expression(self, kind: str, depth: int = 2, is_narrow: bool = False) -> str:
        if kind not in SHAPES:
            is_leaf = kind not in OTHERS or depth <= 0 or self.chance.random() < 0.3
            try:
                return self.any_of((LEAVES if is_leaf else OTHERS)[kind], kind, depth - 1, False)
            except Unavailable:
                return self.fill(LEAVES[kind][-1 if kind in OTHERS and kind != "int" else 0])
        try:
            if depth > 0 and self.chance.random() < 0.85:
                return self._compound(kind, depth - 1, is_narrow)
            if kind == "scalar" and self.chance.random() < 0.3:
                return self.any_of(OF_KIND[kind][1:4], kind, -1, is_narrow)
            return self.view(kind, 0, is_narrow)
        except Unavailable:
            return self._from_nothing(kind, is_narrow)

    def _compound(self, kind: str, depth: int, is_narrow: bool) -> str:
        calls = [helper.call for helper in self.helpers if helper.kind == kind and not is_narrow]
        if calls and self.chance.random() < 0.3:
            return self.any_of(calls, kind, min(depth, 1), False)
        if self.is_mixed and kind != "scalar" and self.chance.random() < 0.15:
            other = self.expression(kind, depth, not is_narrow)
            return f"{other}.astype({'narrow' if is_narrow else 'np.float64'})"
        tables = [ELEMENTWISE, OF_KIND[kind]] * 4 + [POWERS] + [ARRAYS] * 2 * (kind != "scalar")
        if self.has_algebra and kind in LINEAR_ALGEBRA:
            tables += [LINEAR_ALGEBRA[kind]] * 2
        return self.any_of(self.chance.choice(tables), kind, depth, is_narrow)

    def _operand(self, kind: str, depth: int, is_narrow: bool) -> str:
        """Something that broadcasts to `kind`, and does not change its dtype."""
        other = self.chance.choice([kind, kind, kind, "scalar", "constant", "int"])
        if other == "int":
            return f"({self.expression('int', depth)} % 3)"
        is_narrow |= self.is_mixed and self.chance.random() < 0.2
        return self.expression(other, depth, is_narrow)

    def _from_nothing(self, kind: str, is_narrow: bool) -> str:
        shape = SHAPES[kind]
        if not shape:
            return f"{'narrow' if is_narrow else 'np.float64'}({self.expression('constant')})"
        text = f"np.sin(np.arange({' * '.join(shape)}) + {self.expression('scalar', 0)})"
        text += f".reshape({', '.join(shape)})" * (len(shape) > 1)
        return text + ".astype(narrow)" * is_narrow
