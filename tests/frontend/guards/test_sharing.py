"""Two ways to one object, and assignments that only seem to do nothing."""

import collections
import copy
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from frontend.twins import check_twins

import ad_compiler as ad


def compiled(function):
    return ad.compile(function, backend="python")


def write_to_a_copy(pair):
    twin = copy.deepcopy(pair)
    twin[0][0] = 9.0
    return twin[1][0]


@pytest.mark.parametrize("item", [np.zeros(2), [0.0, 1.0]])
@pytest.mark.parametrize("order", [1, -1])
def test_a_deep_copy_shares_what_the_original_shares(item, order):
    function = compiled(write_to_a_copy)
    for pair in ([item, item], [item, item.copy()])[::order]:
        assert function(pair) == write_to_a_copy(pair)


def test_a_deep_copy_of_a_view_has_its_own_memory():
    check_twins(lambda x: write_to_a_copy([x, x[:]]), np.zeros(2))
    check_twins(lambda x: write_to_a_copy([x, np.asarray(x)]), np.zeros(2))


class Bunch(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


def test_a_dict_whose_items_are_its_attributes():
    def advance(state, x):
        state.step += 1
        state["rate"] = state["step"] * x
        if x > 0:
            state.step *= 2
        state.last = state.rate
        return state["step"], state["last"], list(state), hasattr(state, "other")

    function, ours, theirs = compiled(advance), Bunch(step=0), Bunch(step=0)
    for x in (0.5, -1.0, 2.0):
        assert function(ours, x) == advance(theirs, x)
        assert ours == theirs


def test_other_ways_to_share_attributes_are_refused():
    def change(a, b):
        a.x = 2.0
        return b["x"] if isinstance(b, dict) else b.x

    class Holder:
        pass

    a, b = Holder(), Holder()
    a.x, b.__dict__ = 1.0, a.__dict__
    for other in (b, vars(a)):
        with pytest.raises(ad.CompileError, match="shares a `__dict__`"):
            compiled(change)(a, other)
    with pytest.raises(ad.CompileError, match="`__dict__`"):
        compiled(lambda x: setattr(a, "__dict__", {"x": x}))(1.0)


def test_an_update_of_a_class_attribute_makes_it_the_instances():
    class Log:
        items = []  # noqa: RUF012

    def record(log):
        log.items += [1]

    compiled(record)(log := Log())
    assert vars(log) == {"items": [1]}
    assert log.items is Log.items


class Counted:
    def __init__(self):
        self.held, self.writes = np.ones(2), 0

    def _store(self, *args):
        self.held, self.writes = args[-1], self.writes + 1

    x = property(lambda self: self.held, _store)
    __getitem__, __setitem__ = lambda self, key: self.held, _store


class ReadOnly(Counted):
    x = property(lambda self: self.held)


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: np.ndarray


Named = collections.namedtuple("Named", "x")


def add_to_an_attribute(owner):
    owner.x += 1


def add_to_an_item(owner):
    owner[0] += 1


@pytest.mark.parametrize(
    ("function", "owner"),
    [
        (add_to_an_attribute, SimpleNamespace(x=np.ones(2))),
        (add_to_an_attribute, Counted()),
        (add_to_an_attribute, ReadOnly()),
        (add_to_an_attribute, Frozen(np.ones(2))),
        (add_to_an_attribute, Named(np.ones(2))),
        (add_to_an_item, Counted()),
        (add_to_an_item, (np.ones(2),)),
    ],
)
def test_an_update_in_place_is_also_an_assignment(function, owner):
    check_twins(function, owner)


class Forgetful:
    scale = 5.0

    def __getstate__(self):
        return {"scale": 1.0}


class Restored:
    scale = 5.0

    def __reduce__(self):
        return SimpleNamespace, (), {"scale": 1.0}


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    scale: float = 5.0


@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy])
def test_a_copy_does_not_bypass_the_pickling_of_its_class(copier):
    function = compiled(lambda x, owner: x * copier(owner).scale)
    assert function(2.0, Slotted()) == 10
    for owner in (Forgetful(), Restored()):
        with pytest.raises(ad.CompileError, match="cannot be copied"):
            function(2.0, owner)


class Unequal:
    def __eq__(self, other):
        return False


def test_a_search_tries_identity_first():
    def search(x):
        v, thing = float(x[0]), Unequal()
        return [v, 1.0].count(v), [thing].index(thing), [x].index(x), [v, 1.0] < [v, 2.0]

    x = np.array([np.nan, 1.0])
    assert compiled(search)(x) == search(x) == (1, 0, 0, True)


def test_a_search_for_a_nan_among_others_is_refused():
    def has_gaps(x):
        return np.nan in [v if v > 0 else np.nan for v in x]

    assert not compiled(has_gaps)(np.ones(40))
    with pytest.raises(ad.CompileError, match="same object"):
        compiled(has_gaps)(-np.ones(40))
