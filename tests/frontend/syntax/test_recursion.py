"""Recursions that the data stops, and whose arguments differ in type from one call to another."""

import numpy as np
import pytest
from frontend.agreement import check_program

import ad_compiler as ad

POINTS = [np.array([sign * 0.5, 0.25, depth + 0.5]) for sign in (1, -1) for depth in (0, 1, 4, 6)]


def a_vector_or_a_matrix(x):
    def down(v, depth):
        return np.sum(v * v) if depth <= 0 else 0.5 * down(np.sin(v), depth - 1) + v.sum()

    return down(x if x[0] > 0 else np.outer(x, x), int(x[2]))


def an_array_among_nones(x):
    def turn(a, b, c, d, e, f, depth):
        if depth <= 0:
            return 1.0 if a is None else np.sum(a * a)
        return turn(b, c, d, e, f, None if a is None else np.sin(a), depth - 1)

    return turn(x, None, None, None, None, None, int(x[2]))


def written_on_the_way(x):
    def down(v, depth):
        if depth > 0:
            v[0] *= v[1]
            down(v[::-1], depth - 1)
            v[1] = np.sin(v[1])

    v = x * 0.3 if x[0] > 0 else np.outer(x, x) * 0.1
    down(v, int(x[2]))
    return np.sum(v * v)


def there(v, depth):
    return np.sum(v * v) if depth <= 0 else back(np.sin(v), depth - 1) + 1


def back(v, depth):
    return there(halved(v), depth) * v.mean()


def halved(v):
    return v / 2


def mutual(x):
    return there(x if x[0] > 0 else np.outer(x, x), int(x[2]))


PROGRAMS = [a_vector_or_a_matrix, an_array_among_nones, written_on_the_way, mutual]


@pytest.mark.parametrize("function", PROGRAMS)
def test_an_argument_may_have_one_of_several_types(function):
    check_program(function, POINTS)


@pytest.mark.thorough
def test_they_compile_natively():
    check_program(lambda x: sum(function(x) for function in PROGRAMS), POINTS, backend="numba")


@pytest.mark.thorough
def test_a_new_type_in_every_call_is_refused():
    def function(v, depth):
        return len(v) if depth <= 0 else function((v,), depth - 1)

    with pytest.raises(ad.CompileError, match="change type with every call"):
        ad.compile(function, backend="python")(np.ones(2), np.int64(300))


def test_a_new_axis_in_every_call_goes_as_far_as_numpy_does():
    def function(v, depth):
        return v.sum() if depth <= 0 else function(v[None], depth - 1)

    compiled = ad.compile(function, backend="python")
    assert compiled(np.ones(2), np.int64(5)) == 2
    with pytest.raises(IndexError, match="number of dimensions"):
        compiled(np.ones(2), np.int64(300))
