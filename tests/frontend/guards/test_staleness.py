"""Whatever a compiled function reads from outside, the next call sees a change to it."""

import collections
import dataclasses
import datetime
import enum
import functools
import logging
import math
import sys
import types

import numpy as np
import pytest
from frontend.agreement import assert_same, check_call

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn

X = np.array([0.5, -1.5, 2.0])
compiled = functools.partial(ad.compile, backend="python")

SCALE = 2.0
CALLS = 0


def helper(x):
    return x + 1


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    layers: list
    options: dict
    names: set
    power = 2

    def apply(self, x):
        return x**self.power


def other_apply(self, x):
    return -x


def reads_everything(model, x, shift=0.0):
    y = model.apply(helper(x)) * SCALE + model.weights.sum() + shift + abs(x[1])
    for layer in model.layers:
        y = layer(y)
    return y * model.options.get("gain", 1) + ("a" in model.names) + getattr(model, "extra", 0)


THIS = sys.modules[__name__]
CHANGES = {
    "global": lambda model, patch: patch.setattr(THIS, "SCALE", 3.0),
    "type of a global": lambda model, patch: patch.setattr(THIS, "SCALE", np.ones(3)),
    "helper": lambda model, patch: patch.setattr(THIS, "helper", np.sin),
    "code of a helper": lambda model, patch: patch.setattr(
        helper, "__code__", (lambda x: -x).__code__
    ),
    "built-in": lambda model, patch: patch.setattr(THIS, "abs", np.exp, raising=False),
    "default": lambda model, patch: patch.setattr(reads_everything, "__defaults__", (4.0,)),
    "content of an array": lambda model, patch: model.weights.fill(7),
    "shape of an array": lambda model, patch: setattr(model, "weights", np.ones((2, 2))),
    "length of a list": lambda model, patch: model.layers.append(np.cos),
    "item of a list": lambda model, patch: model.layers.__setitem__(0, np.square),
    "new key": lambda model, patch: model.options.update(gain=5),
    "member of a set": lambda model, patch: model.names.add("a"),
    "new attribute": lambda model, patch: setattr(model, "extra", 1.5),
    "class attribute": lambda model, patch: patch.setattr(Model, "power", 3),
    "attribute that hides the class's": lambda model, patch: setattr(model, "power", 4),
    "method": lambda model, patch: patch.setattr(Model, "apply", other_apply),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change, monkeypatch):
    model = Model(np.arange(3.0), [np.tanh], {}, {"b"})

    def function(x):
        return reads_everything(model, x)

    fast = compiled(function)
    before = check_call(fast, function, X)
    CHANGES[change](model, monkeypatch)
    assert not np.allclose(check_call(fast, function, X), before)


class Material:
    def __init__(self, density):
        self.density = density


@dataclasses.dataclass(frozen=True)
class Element:
    symbol: str


STEEL, WOOD = Material(7.8), Material(0.6)
PRICES = {STEEL: 2.0, WOOD: 3.0, Element("H"): 5.0, Element("C"): 7.0}


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x, material: x * (material is STEEL), [WOOD, STEEL]),
        (lambda x, material: x * (material in (STEEL,)), [WOOD, STEEL]),
        (lambda x, material: x * PRICES[material], [WOOD, STEEL]),
        (lambda x, element: x * PRICES[element], [Element("H"), Element("C")]),
    ],
)
def test_which_object_an_argument_is_counts(function, arguments):
    fast = compiled(function)
    for argument in arguments * 2:
        assert_same(fast(X, argument), function(X, argument))


def test_a_change_to_an_object_that_is_a_key_is_seen():
    volumes = {(material := Material(1.0)): 2.0}

    def function(x):
        return sum(x * each.density * volume for each, volume in volumes.items())

    fast = compiled(function)
    check_call(fast, function, X)
    material.density = 4.0
    check_call(fast, function, X)


def test_changes_are_seen_through_every_kind_of_holder():
    class Planet(enum.Enum):
        EARTH = 1

    Point = collections.namedtuple("Point", "weights", defaults=[np.ones(3)])
    module, table, inner = types.ModuleType("settings"), {"gain": 1.0}, Material(1.0)
    module.activation, Planet.EARTH.mass = math.sin, 1.0
    get, values, keyed, frozen = table.get, table.values(), {(STEEL, inner): 1}, frozenset([inner])
    defaults = collections.defaultdict(float)
    readers = [
        (lambda: Planet.EARTH.mass, lambda: setattr(Planet.EARTH, "mass", 2.0)),
        (lambda: Point().weights.sum(), lambda: Point().weights.fill(2)),
        (lambda: module.activation(1.0), lambda: setattr(module, "activation", math.cos)),
        (lambda: get("gain"), lambda: table.update(gain=2.0)),
        (lambda: sum(values), lambda: table.update(gain=3.0)),
        (lambda: sum(b.density for _, b in keyed), lambda: setattr(inner, "density", 2.0)),
        (lambda: sum(each.density for each in frozen), lambda: setattr(inner, "density", 3.0)),
        (lambda: defaults.copy()[0], lambda: setattr(defaults, "default_factory", lambda: 2.0)),
    ]
    for read, change in readers:
        fast = compiled(read)
        before = check_call(fast, read)
        change()
        assert check_call(fast, read) != before


def test_dates_and_the_limits_of_floats_are_constants():
    def function(x, start, end):
        return x * (end - start).days + sys.float_info.epsilon

    fast = compiled(function)
    for month in (3, 4):
        check_call(fast, function, X, datetime.date(2020, 1, 1), datetime.date(2020, month, 1))


def test_a_deque_from_outside_is_read_and_changed():
    def function(x, recent):
        recent.append(x.sum())
        return sum(recent)

    fast = compiled(function)
    for maxlen in (2, 3):
        recent = collections.deque([1.0], maxlen)
        for k in range(3):
            twin = recent.copy()
            assert (fast(X * k, recent), recent) == (function(X * k, twin), twin)


def test_changing_numbers_cost_one_more_compile():
    rate, settings = 0.0, types.SimpleNamespace(decay=1.0, steps=1, table=[1.0, 2.0])

    def function(x, weight):
        for _ in range(settings.steps):
            x = x * settings.decay + rate * weight + settings.table[1]
        return x

    fast = compiled(function)
    for k in range(10):
        rate, settings.decay, settings.steps, settings.table[1] = k / 7, 1 - k / 9, k + 1, k / 3
        check_call(fast, function, X, k / 5)
    assert ad.cache_info(fast).compiles == 2


def test_assignments_reach_globals_cells_and_objects(monkeypatch):
    monkeypatch.setattr(THIS, "CALLS", 0)
    total, log, seen = 0.0, types.SimpleNamespace(best=np.inf), set()

    @compiled
    def function(x):
        global CALLS
        nonlocal total
        for v in x:
            if v > 0:
                CALLS += 1
            total += v
        log.best = min(log.best, x.min())
        seen.add("called")
        return THIS.CALLS

    assert [function(X * k) for k in (1, 2, -1, 1)] == [2, 4, 5, 7]
    assert_same((CALLS, total, log.best, seen), (7, 3.0, -3.0, {"called"}))


def test_containers_among_the_arguments_are_changed_in_place():
    def function(x, values, table, history):
        for k in range(len(x)):
            values[k] += x[k]
            table[k % 2][1] = x[k]
            if x[k] > 0:
                history["positive"].append(x[k])

    fast = compiled(function)
    arguments = [1.0, 2.0, 3.0], [[0.0, 0.0], [1.0, 1.0]], {"positive": [9.0]}
    check_call(fast, function, X, *arguments)
    row = arguments[1][0]
    fast(X, *arguments)
    assert arguments[1][0] is row


def test_one_list_passed_twice():
    def function(a, b):
        a.append(1.0)
        return len(b)

    fast, shared = compiled(function), []
    assert (fast([], []), fast(shared, shared), fast([], [])) == (0, 1, 0)


def test_a_handled_error_is_guarded():
    def function(x):
        try:
            return x[20]
        except IndexError:
            return -1.0

    fast = compiled(function)
    for size in (18, 19, 25, 17):
        check_call(fast, function, np.arange(size, dtype=float))


def test_a_logger_that_is_turned_on_is_noticed(caplog):
    logger = logging.getLogger(__name__)

    @compiled
    def function(x):
        logger.debug("x is %s", x)
        return x.sum()

    logger.setLevel(logging.ERROR)
    assert function(X) == 1.0
    logger.setLevel(logging.DEBUG)
    assert function(X) == 1.0 and caplog.messages == [f"x is {X}"]


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Dense(3, 5), nn.CellList([nn.Tanh()])
        self.gain, self.shifts = 1.0, [0.5]
        self.table = Tensor(np.ones((7, 5), np.float32))

    def construct(self, x):
        x = self.first(x) * self.gain + sum(self.shifts) + self.table.mean(axis=0)
        for layer in self.rest:
            x = layer(x)
        return x * 2 if self.training else x


CELL_CHANGES = {
    "attribute": lambda net: setattr(net, "gain", 0.25),
    "sub-Cell": lambda net: setattr(net, "first", nn.Dense(3, 5)),
    "CellList": lambda net: net.rest.append(nn.Sigmoid()),
    "plain list": lambda net: net.shifts.append(-1.0),
    "Tensor": lambda net: net.table.__setitem__(0, -9.0),
    "set_train": lambda net: net.set_train(not net.training),
    "data of a Parameter": lambda net: net.first.bias.set_data(Tensor(np.ones(5, np.float32))),
    "Parameter": lambda net: setattr(net.first, "bias", Parameter(np.ones(5, np.float32))),
}


@pytest.mark.parametrize("change", CELL_CHANGES)
def test_a_change_to_a_cell_is_seen(change):
    net, x = Net(), Tensor(np.ones((2, 3), np.float32))
    fast = compiled(lambda x: net(x))
    before = fast(x).asnumpy()
    CELL_CHANGES[change](net)
    np.testing.assert_allclose(fast(x).asnumpy(), net(x).asnumpy(), rtol=1e-5, atol=1e-6)
    assert not np.allclose(fast(x).asnumpy(), before)


@pytest.mark.parametrize("start", [(1, 2), (1, 3), (1, 7), (3, 1), (5, 3), (32, 1), (7, 5)])
def test_a_hundred_batch_sizes_cost_two_compiles(start):
    net, loss = Net(), nn.CrossEntropyLoss()
    optimizer = nn.Adam(net.trainable_params())
    gradient = ad.value_and_grad(lambda x, y: loss(net(x), y), None, optimizer.parameters)

    @compiled
    def step(x, y):
        value, gradients = gradient(x, y)
        optimizer(gradients)
        return value

    rng = np.random.default_rng(0)
    for size in (*start, *rng.permutation(100) + 1):
        x, y = Tensor(rng.normal(size=(size, 3)), ad.float32), Tensor(rng.integers(5, size=size))
        expected = loss(net(x), y).asnumpy()
        np.testing.assert_allclose(step(x, y).asnumpy(), expected, rtol=1e-5)
    assert ad.cache_info(step).compiles <= 2
