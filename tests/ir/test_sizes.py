import itertools

import pytest

from ad_compiler.ir import sizes

N, M = sizes.Symbol(), sizes.Symbol()
n, m = sizes.of(N), sizes.of(M)


def test_equal_polynomials_are_equal_however_they_were_built():
    assert (n + 1) * (m - 2) == m * n - 2 + m - 2 * n
    assert (n + m) - m - n == 0
    assert n * m != n + m


def test_exact_division_stays_a_polynomial():
    assert sizes.floor_divide(6 * n * m + 7, 3) == 2 * n * m + 2
    assert sizes.exact_quotient(6 * n * m, 2 * m) == 3 * n
    assert sizes.exact_quotient(n + 1, n) is None


def test_a_coefficient_exists_only_where_the_extent_is_linear():
    assert sizes.coefficient(3 * n * m + m + 1, N) == 3 * m
    assert sizes.coefficient(n * n, N) is None
    assert sizes.coefficient(sizes.modulo(n, 2), N) is None


@pytest.mark.parametrize(
    ("extent", "meaning"),
    [
        (2 - 3 * n * m, lambda a, b: 2 - 3 * a * b),
        (-sizes.floor_divide(n - 1, m), lambda a, b: -((a - 1) // b)),
        (m * sizes.modulo(n + 2, m), lambda a, b: b * ((a + 2) % b)),
        (sizes.wrap(n - 1, m), lambda a, b: a - 1 + b * (a < 1)),
        (sizes.minimum(n, m) - sizes.maximum(n, 0), lambda a, b: min(a, b) - max(a, 0)),
    ],
)
def test_substituting_and_spelling_agree_with_python(extent, meaning):
    text = sizes.spell(extent, {N: "a", M: "b"}.get)
    for a, b in itertools.product(range(-4, 5), (1, 2, 5)):
        assert sizes.substitute(extent, {N: a, M: b}.get) == meaning(a, b)
        assert eval(text, {"a": a, "b": b}) == meaning(a, b)


@pytest.mark.parametrize("step", [-3, -1, 1, 2])
def test_a_trip_count_is_the_length_of_the_range(step):
    for start, stop in itertools.product(range(-4, 5), repeat=2):
        assert max(sizes.trip_count(start, stop, step), 0) == len(range(start, stop, step))


def test_broadcasting_again_with_the_same_extents_adds_nothing():
    joint = sizes.stretch(n, m)
    assert sizes.stretch(joint, m) == sizes.stretch(n, joint) == joint
    assert sizes.stretch(joint, n + 1) != joint
