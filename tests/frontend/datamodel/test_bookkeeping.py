"""The machinery that libraries keep round their numbers: registries, caches and parsers."""

import collections
import contextlib
import copy
import io
import tokenize
import warnings

import numpy as np
import pytest
from frontend.agreement import check_call, check_program

import ad_compiler as ad

POINTS = [np.array([0.5, 1.5, 2.5]), np.array([2.0, -0.7, 0.3])]


class Folded(dict):
    def __getitem__(self, key):
        return 2 * super().__getitem__(key.lower())


class Reversed(collections.OrderedDict):
    def __getitem__(self, key):
        return -super().__getitem__(key)

    def __iter__(self):
        return iter(["b", "a"])

    def keys(self):
        return list(self)


def looked_up(x, table):
    table["a"] = x[0]
    if x[1] > 0:
        table["b"] = table["a"] * x[1]
    return table["b"], table.get("b"), {**table}, "A" in table, len(table)


def test_a_dict_may_look_up_its_items_in_its_own_way():
    def function(x, table):
        return looked_up(x, table), table["B"], list(table.items()), table.copy()

    compiled = ad.compile(function, backend="python")
    for x in POINTS:
        ours, theirs = Folded(a=1.0, b=2.0), Folded(a=1.0, b=2.0)
        result, expected = compiled(x, ours), function(x, theirs)
        assert result == expected and type(result[-1]) is dict
        assert dict.items(ours) == dict.items(theirs)


def test_a_dict_may_have_an_order_of_its_own():
    compiled = ad.compile(looked_up, backend="python")
    for x in POINTS:
        result, expected = (f(x, Reversed(a=1.0, b=2.0)) for f in (compiled, looked_up))
        assert result == expected and list(result[2]) == ["b", "a"]


class Lazy:
    """Keeps its value in the object's `__dict__`, under its own name."""

    def __get__(self, owner, cls):
        known = owner.__dict__
        if "area" not in known:
            known["area"] = owner.side**2
        return 10 * known["area"]

    def __set__(self, owner, value):
        owner.__dict__["area"] = -value


class Named(type):
    @property
    def size(cls):
        return "of the class"


class Square(metaclass=Named):
    area = Lazy()

    def __init__(self, side):
        object.__setattr__.__get__(self)("side", side)

    @property
    def size(self):
        return 4 * self.side


def test_descriptors_that_keep_their_values_in_the_object():
    def function(x, outside):
        made = Square(x[0])
        total = made.area + made.area + outside.area + outside.size
        made.area = outside.area = x[1]
        return total + made.area + outside.area

    compiled, outside = ad.compile(function, backend="python"), Square(3.0)
    for x in POINTS:
        check_call(compiled, function, x, outside)
        assert outside.area == 90


class Shared:
    def __deepcopy__(self, memo):
        return self


class Box:
    def __init__(self, *items):
        self.items = items

    def __deepcopy__(self, memo):
        return Box(*copy.deepcopy(self.items, memo))


def test_a_deep_copy_asks_the_class():
    shared = Shared()

    def function(x):
        y = x * x
        box, again = copy.deepcopy([Box(shared, y), y])
        again[0] = 0.0
        return box.items[1].sum() * y[0] * (2 if box.items[0] is shared else 3)

    check_program(function, POINTS)


def parsed(text, names):
    tokens = [each.string for each in tokenize.tokenize(io.BytesIO(text.encode()).readline)]
    tokens = [each for each in tokens[1:] if each]

    def product(at):
        tree = None
        while at < len(tokens) and tokens[at] != ")":
            if tokens[at] == "(":
                factor, at = product(at + 1)
            else:
                factor = names.get(tokens[at])
            tree = factor if tree is None else tree if factor is None else (tree, factor)
            at += 1
        return tree, at

    def value(tree):
        return value(tree[0]) * value(tree[1]) if isinstance(tree, tuple) else tree

    return value(product(0)[0])


def test_a_parser_of_constant_text_runs_while_compiling():
    def function(x):
        return np.sum(x * x) * parsed("km * (h * km) * h", {"km": 1e3, "h": 0.5})

    check_program(function, POINTS)
    assert "while" not in str(ad.source(function, POINTS[0]))


class Unit:
    """Equal by its name, and keeps its hash once that is known."""

    def __init__(self, name, registry):
        self.name, self.registry, self.known = name, registry, None

    def __hash__(self):
        self.known = self.known or hash(self.name)
        return self.known

    def __eq__(self, other):
        return self.name == other.name


class Registry:
    def __init__(self):
        self.factors = {}
        self.units = [Unit(str(k), self) for k in range(40)]
        self.tables = [[self.units] * 10] * 10  # 4,000 ways to a unit

    def factor(self, unit):
        try:
            return self.factors[unit]
        except KeyError:
            self.factors[unit] = found = 1 + len(unit.name) / 8
            return found


def test_a_registry_is_not_taken_apart_and_its_cache_keeps_a_loop():
    registry = Registry()
    hash(kept := registry.units[12])

    def function(x):
        unit = kept if x[1] > 0 else Unit("12", registry)
        total = x[0] * registry.factor(unit)
        for _ in range(5000):  # too many to unroll
            total = total + x[1] * registry.factor(registry.units[3])
        return total

    compiled = ad.compile(function, backend="python")
    assert len(compiled.job((POINTS[0],), {})[0].inputs.guards[False]) < 1000
    for x in POINTS:
        assert compiled(x) == pytest.approx(function(x))


class Noted:
    def __init__(self, log, name):
        self.log, self.name = log, name

    def __enter__(self):
        self.log.append(f"enter {self.name}")
        return self.name

    def __exit__(self, kind, *_):
        self.log.append(f"exit {self.name}" + ("" if kind is None else " on an error"))


def stacked(x, log):
    with contextlib.ExitStack() as stack:
        stack.callback(log.append, "last")
        names = [stack.enter_context(Noted(log, name)) for name in "ab"]
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        warnings.warn("unheard", stacklevel=1)
        if x[0] > 1:
            raise ValueError("too large")
        return np.sum(x * x) * len(names)


@pytest.mark.filterwarnings("error")
def test_an_exit_stack_unwinds_in_order():
    compiled = ad.compile(stacked, backend="python")
    check_call(compiled, stacked, POINTS[0], [])
    logs = [], []
    for function, log in zip((compiled, stacked), logs, strict=True):
        with pytest.raises(ValueError, match="too large"):
            function(POINTS[1], log)
    assert logs[0] == logs[1]


def test_an_exit_stack_refuses_a_manager_that_may_suppress():
    def function(x):
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.suppress(KeyError))
        return x

    with pytest.raises(ad.CompileError, match="ExitStack"):
        ad.compile(function, backend="python")(1.0)
