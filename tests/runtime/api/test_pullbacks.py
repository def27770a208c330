"""A pullback that Python calls takes and gives what one in compiled code does."""

import collections

import numpy as np
import pytest

import ad_compiler as ad

pytestmark = pytest.mark.usefixtures("python_backend")


class Settings(dict):
    pass


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, Settings])
def test_a_gradient_has_the_class_of_its_argument(kind):
    (gradient,) = ad.vjp(lambda p: p["b"] * p["a"][0], kind(b=2.0, a=[3.0]))[1](1.0)
    assert type(gradient) is kind and list(gradient.items()) == [("b", 3), ("a", [2])]


@pytest.mark.parametrize("cotangent", [1j, "1"])
def test_a_cotangent_is_real(cotangent):
    with pytest.raises(TypeError, match="real numbers"):
        ad.vjp(np.sin, 1.0)[1](cotangent)
