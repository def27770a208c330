"""Assigning to a variable that a class has only inherited."""

from collections import namedtuple

import pytest

import ad_compiler as ad


def family(root):
    class Base(root):
        count = 0

    class Middle(Base):
        pass

    class Leaf(Middle):
        def inherited(self):
            return super().count

    def function(x):
        if x > 0:
            Middle.count = Middle.count + 1
        Base.count += 10
        return Base.count, Middle.count, Leaf.count, Leaf().count, Leaf().inherited()

    return function, Middle


@pytest.mark.parametrize("root", [object, namedtuple("Empty", ()), float])
def test_a_subclass_gets_a_variable_of_its_own(root):
    (plain, expected), (function, middle) = family(root), family(root)
    compiled = ad.compile(function, backend="python")
    for x in (-1.0, -1.0, 1.0, -1.0, 1.0):
        assert compiled(x) == plain(x)
        assert vars(middle).get("count") == vars(expected).get("count")
