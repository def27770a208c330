"""Assignments to an array's `shape`."""

import numpy as np
import pytest

import ad_compiler as ad
from tests.frontend.agreement import check_program

X = np.random.default_rng(0).normal(size=4)


def reshapes(x):
    y = x * x
    y.shape = 2, -1
    z = y[:, None] * y[0]
    z.shape = 2, 2
    return float(z[0] @ y[1])


def of_an_argument(x):
    x.shape = 2, 2


def with_two_names(x):
    y = z = x * x
    y.shape = 2, 2
    return z


def kept_in_a_list(x):
    y = x * x
    kept = [y]
    y.shape = 2, 2
    return kept


def chosen_by_a_branch(x):
    y = x * x
    z = y if x[0] > 0 else x
    y.shape = 2, 2
    return z


def needing_a_copy(x):
    y = x.reshape(2, 2).T * 2
    y.shape = (4,)
    return y


def test_a_new_array_takes_a_shape():
    check_program(reshapes, [X])


@pytest.mark.parametrize(
    "function", [of_an_argument, with_two_names, kept_in_a_list, chosen_by_a_branch, needing_a_copy]
)
def test_it_is_refused_where_another_could_tell(function):
    with pytest.raises(ad.CompileError):
        ad.compile(function, backend="python")(X.copy())
