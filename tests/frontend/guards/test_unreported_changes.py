"""Changes that go round `__setattr__`, and changes to classes and to libraries, are seen too."""

import abc
import builtins
import collections
import copy
import dataclasses
import functools
import math

import numpy as np
import pytest
from frontend.agreement import check_call

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops

X = np.array([0.5, -1.5, 2.0])
compiled = functools.partial(ad.compile, backend="python")


def make_net():
    class Base(nn.Cell, abc.ABC):
        offset = 1.0

        def extra(self, x):
            return x

    class Net(Base):
        def __init__(self):
            super().__init__()
            self.spare, self.factor, self.nothing = 0, 2, None
            self.dense, self.act = nn.Dense(3, 3, bias_init="ones"), nn.Tanh()
            self.scale = Parameter(np.float32(1.0))

        def construct(self, x):
            y = self.act(self.dense(x)) * self.factor * self.scale + self.offset + self.extra(x)
            y = y + getattr(self, "optional", 0) + isinstance(self.factor, float)
            return y + len(self.trainable_params()) + self.training

    return Net()


def doubled(self, x):
    return x * 2


def fallback(self, name):
    if name != "optional":
        raise AttributeError(name)
    return 3


def subclassed(value, **members):
    return type("Other", (type(value),), members)


CELL_CHANGES = {
    "vars": lambda net, _: vars(net).update(factor=7),
    "equal value": lambda net, _: net.__dict__.__setitem__("factor", 2.0),
    "object.__setattr__": lambda net, _: object.__setattr__(net, "factor", 7),
    "new __dict__": lambda net, _: setattr(net, "__dict__", vars(net) | {"offset": 3.0}),
    "hides the class's": lambda net, _: vars(net).update(offset=4.0),
    "one in, one out": lambda net, _: vars(net).update(training=vars(net).pop("spare") + 1),
    "hides a method": lambda net, _: vars(net).update(extra=ops.sin),
    "sub-Cell": lambda net, _: vars(net).update(act=nn.ReLU()),
    "in a sub-Cell": lambda net, _: vars(net.dense).update(bias=Parameter(np.zeros(3, "f"))),
    "unread Parameter": lambda net, _: vars(net).update(nothing=Parameter(1.0)),
    "frozen": lambda net, _: object.__setattr__(net.dense.bias, "requires_grad", False),
    "class attribute": lambda net, _: setattr(type(net).__base__, "offset", 5.0),
    "hides the base's": lambda net, _: setattr(type(net), "offset", 6.0),
    "new class attribute": lambda net, _: setattr(type(net).__base__, "optional", 5.0),
    "new method": lambda net, _: setattr(type(net), "extra", doubled),
    "new property": lambda net, _: setattr(type(net), "factor", property(lambda self: 9)),
    "new __call__": lambda net, _: setattr(type(net), "__call__", doubled),
    "new __getattr__": lambda net, _: setattr(type(net), "__getattr__", fallback),
    "__class__": lambda net, _: setattr(net, "__class__", subclassed(net, extra=doubled)),
    "__class__ of a layer": lambda net, _: object.__setattr__(net.act, "__class__", nn.Sigmoid),
    "a layer's class": lambda _, patch: patch.setattr(nn.Tanh, "construct", doubled),
    "Cell itself": lambda _, patch: patch.setattr(nn.Cell, "optional", 2.0, raising=False),
}


@pytest.mark.parametrize("change", CELL_CHANGES)
def test_a_change_to_a_cell_is_seen(change, monkeypatch):
    net, x = make_net(), Tensor(np.ones((2, 3), np.float32))
    fast = compiled(lambda x: net(x))
    before = [fast(x).asnumpy() for _ in range(2)][1]
    CELL_CHANGES[change](net, monkeypatch)
    np.testing.assert_allclose(fast(x).asnumpy(), net(x).asnumpy(), rtol=1e-5, atol=1e-6)
    assert not np.allclose(fast(x).asnumpy(), before)


def test_machine_code_sees_them_too():
    net, x = make_net(), Tensor(np.ones((2, 3), np.float32))
    fast = ad.compile(lambda x: net.extra(x) * net.factor + net.offset, backend="numba")
    changes = ["vars", "class attribute", "hides the base's", "hides the class's", "new method"]
    for change in changes:
        before = [fast(x).tolist() for _ in range(2)][1]
        CELL_CHANGES[change](net, None)
        assert fast(x).tolist() == fast.__wrapped__(x).tolist() != before


def test_a_cell_with_the_attributes_of_another_runs_its_own_code():
    first, x = compiled(make_net()), Tensor(np.ones((2, 3), np.float32))
    first(x)
    vars(second := object.__new__(type(first))).update(vars(first), factor=0)
    np.testing.assert_allclose(second(x).asnumpy(), second.construct(x).asnumpy())


def test_changes_that_do_not_matter_cost_no_compile():
    net, x = make_net(), Tensor(np.ones((2, 3), np.float32))
    fast = compiled(lambda x: net(x))
    for k in range(2000):  # more versions than CPython gives one class
        type(net).__base__.offset = float(k)
        vars(net)["spare"] = k
        found = fast(x) if k < 1100 or k == 1999 else copy.copy(net)
    np.testing.assert_allclose(found.asnumpy(), net(x).asnumpy(), rtol=1e-6)
    assert ad.cache_info(fast).compiles == 2


def make_thing():
    class Base:
        def __radd__(self, other):
            return 1.0

        def size(self):
            return 1.0

    class Middle(Base):
        pass

    class Thing(Middle):
        def size(self):
            return super().size() + 1

    thing = Thing()
    thing.weight = 2.0
    return thing


def reads_a_thing(thing):
    return thing.weight + thing.size() + getattr(thing, "more", 0) + bool(thing) + (thing == 1)


CLASS_CHANGES = {
    "more": 3.0,
    "size": lambda self: 5.0,
    "weight": property(lambda self: 7.0),
    "__bool__": lambda self: False,
    "__len__": lambda self: 0,
    "__eq__": lambda self, other: True,
    "__getattr__": lambda self, name: 4.0,
}


@pytest.mark.parametrize("name", CLASS_CHANGES)
def test_a_member_that_a_base_class_gains_is_seen(name):
    thing, fast = make_thing(), compiled(reads_a_thing)
    before = fast(thing)
    setattr(type(thing).__base__, name, CLASS_CHANGES[name])
    assert fast(thing) == reads_a_thing(thing) != before


def uses_libraries(x):
    return np.sin(x) * math.pi + abs(x[1]) + getattr(np, "later", 0) + np.linalg.norm(x)


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (np, "sin", np.cos),
        (np, "sin", lambda x: x * x),
        (np, "later", X),
        (np.linalg, "norm", np.sum),
        (math, "pi", 3),
    ],
)
def test_a_name_that_is_replaced_in_a_library_is_seen(module, name, value, monkeypatch):
    fast = compiled(uses_libraries)
    before = fast(X)
    monkeypatch.setattr(module, name, value, raising=False)
    assert not np.allclose(check_call(fast, uses_libraries, X), before)


def test_an_array_among_the_built_ins_is_read_on_each_call(monkeypatch):
    monkeypatch.setattr(builtins, "TABLE", table := np.ones(3), raising=False)
    fast = compiled(lambda x: x * TABLE)  # noqa: F821
    for _ in range(2):
        table += 1
        np.testing.assert_array_equal(fast(X), X * table)


def test_changed_defaults_and_keys_are_seen():
    @dataclasses.dataclass
    class Settings:
        rate: float = 1.0

    @ad.custom_vjp
    def scaled(x, by=1.0):
        return x * by

    scaled.defvjp(lambda x, by: (x * by, by), lambda by, d: (d * by, None))
    Point, keyed = collections.namedtuple("Point", "x", defaults=[1.0]), {1: 0}
    readers = [
        (lambda: Settings().rate, lambda: setattr(Settings.__init__, "__defaults__", (2.0,))),
        (lambda: Point().x, lambda: setattr(Point.__new__, "__defaults__", (2.0,))),
        (lambda: scaled(1.0), lambda: setattr(scaled.__wrapped__, "__defaults__", (2.0,))),
        (lambda: isinstance(min(keyed), int), lambda: keyed.update({1.0: keyed.pop(1)})),
    ]
    for read, change in readers:
        fast = compiled(read)
        before = check_call(fast, read)
        change()
        assert check_call(fast, read) != before


def test_changes_to_unusual_holders_are_seen():
    class Scaled(collections.namedtuple("Scaled", "x")):
        def __new__(cls, x):
            return super().__new__(cls, x * gain.by)

    class Gain(float):
        pass

    class Slotted(nn.Cell):
        __slots__ = ("by",)

    class Key:
        def __hash__(self):
            return 1

    class Kind(abc.ABC):  # noqa: B024
        pass

    gain, cell, key, record = Gain(2.0), Slotted(), Key(), np.zeros(1, [("by", "f8")])[0]
    gain.by = key.by = 2.0
    pair, keyed, key.other = Scaled(1.0), {key: 0}, 7.0
    pair.by = 1.0
    readers = [
        (lambda: Scaled(2.0).x, lambda: setattr(gain, "by", 3.0)),
        (lambda: pair.by, lambda: setattr(pair, "by", 3.0)),
        (lambda: getattr(cell, "by", 0.0), lambda: object.__setattr__(cell, "by", 3.0)),
        (lambda: cell.by, lambda: object.__setattr__(cell, "by", 4.0)),
        (lambda: cell.training, lambda: object.__setattr__(cell, "__dict__", {"training": True})),
        (lambda: sum(each.by for each in keyed), lambda: setattr(key, "by", 3.0)),
        (lambda: [*vars(key).values()], lambda: setattr(key, "by", vars(key).pop("by"))),
        (lambda: record["by"], lambda: record.__setitem__("by", 3.0)),
        (lambda: isinstance(key, Kind), lambda: Kind.register(Key)),
    ]
    for read, change in readers:
        fast = compiled(read)
        before = check_call(fast, read)
        change()
        assert check_call(fast, read) != before
