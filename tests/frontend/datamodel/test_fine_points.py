"""Identity, equality, rounding and the steps of iterators are exactly Python's."""

import itertools
import math
from collections import OrderedDict, deque

import numpy as np
import pytest
from frontend.agreement import check_call

import ad_compiler as ad

X = np.array([0.5, -1.5, 2.0, 3.5, -0.25, 1.0])


def agrees(function, *points):
    compiled = ad.compile(function, backend="python")
    for x in points or (X, X[:4].copy(), X[:2].copy()):
        check_call(compiled, function, x)


def whole_views(x):
    m = x.reshape(2, 1, -1) * 1
    views = [x[:], x[...], x[()], x.T, x.T.T, x.reshape(x.shape), np.swapaxes(x, 0, 0)]
    views += [np.broadcast_to(x, x.shape), np.moveaxis(x, 0, 0), np.einsum("i->i", x)]
    same = [x, np.asarray(x), x.real, x.squeeze(), np.atleast_1d(x), x.astype(float, copy=False)]
    first = alias = x[:]
    alias[0] = 7.0
    return [v is x for v in views + same], first is alias, x[:] is x[:], np.atleast_3d(m) is m


def test_a_view_of_a_whole_array_is_another_object():
    agrees(whole_views)


def viewed_on_one_path(x):
    return (x[:] if x[0] > 0 else x) is x


def viewed_after_the_test(x):
    y, count = x, 0
    while count < x[2]:
        count, y = count + 1 + (y is x), y[:]
    return count


@pytest.mark.parametrize("function", [viewed_on_one_path, viewed_after_the_test])
def test_identity_that_depends_on_the_data_is_refused(function):
    with pytest.raises(ad.CompileError, match="`is` cannot compare"):
        ad.compile(function, backend="python")(X)


def containers_of_each_class(x):
    found = []
    for p, q in ((1, 2), (x[0], x[1])):
        each = [p, q], (p, q), deque([p, q]), deque([p, q], 2), [deque([p])], [[p]], {"p": p}
        each += OrderedDict(p=p), {"p": deque([q])}, {"p": [q]}
        found += [(a == b, a != b) for a in each[:4] for b in each[:4]]
        found += [a == b for a, b in itertools.pairwise(each[3:])]
        found += [[p] in [deque([p])], [deque([p]), [p]].index([p]), deque([p]) < deque([q])]
        found += [deque([p, q]) * 2 == deque([p, q, p, q]), len(deque([p, q], 3) * 2)]
    return found


def containers_of_run_time_length(x):
    kept = [v for v in x if v > 0]
    n = len(kept)
    by_class = deque(kept) == kept, tuple(kept) == kept, deque(kept) == deque(kept)
    return by_class, range(n) == range(4), range(n) != range(0, n), range(n) == list(range(n))


def views_of_dicts(x):
    a, b = {"p": x[0], "q": x[1]}, {"q": x[1], "p": abs(x[0])}
    keys = a.keys() == b.keys(), a.keys() == {"p", "q"}, a.keys() == ["p", "q"]
    return keys, a.values() == b.values(), a.items() == [("p", x[0]), ("q", x[1])]


@pytest.mark.parametrize(
    "function", [containers_of_each_class, containers_of_run_time_length, views_of_dicts]
)
def test_containers_are_compared_by_class(function):
    agrees(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: deque([1]) < [2],
        lambda x: [x[0]] >= deque([x[1]]),
        lambda x: [1] + deque([2]),  # noqa: RUF005
        lambda x: deque([x[0]]) + [2],  # noqa: RUF005
    ],
)
def test_a_deque_and_a_list_do_not_mix(function):
    with pytest.raises(TypeError, match="deque"):
        ad.compile(function, backend="python")(X)


def items_of_dicts(x):
    a, b = {"p": x[0], "q": x[1]}, {"q": x[1], "p": x[0]}
    known = {("p", 0.5), ("q", -1.5)}
    with_sets = a.items() == known, known > a.items(), a.items() >= {("p", 0.5)}
    return a.items() == b.items(), a.items() != b.items(), a.items() == {("p", 0.5)}, with_sets


def test_items_of_dicts_are_compared_as_sets():
    agrees(items_of_dicts)


def rounded_each(x, digits):
    return np.array([round(float(v), digits) for v in x])


def near_ties(digits):
    counts = np.random.default_rng(0).integers(-(10 ** np.arange(1, 17)), 10 ** np.arange(1, 17))
    ties = np.array([float(f"{k}.5e{-digits}") for k in (*counts, 0, 1, 2, 28, 267)])
    others = [2.675, 0.285, -0.001, 0.0, 5e-324, 1e300, math.inf, math.nan]
    return np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), others])


@pytest.mark.parametrize(
    ("backend", "digits"), [*(("python", n) for n in (0, 1, 2, 9, 22, -1, -3, -22)), ("numba", 2)]
)
def test_round_goes_by_the_exact_value(backend, digits):
    x = near_ties(digits)
    actual, expected = ad.compile(rounded_each, backend=backend)(x, digits), rounded_each(x, digits)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize("digits", [25, 300, 400, -30, -280, -400])
def test_round_where_the_power_of_ten_is_inexact(digits):
    x = near_ties(max(digits, -280))
    actual = ad.compile(rounded_each, backend="python")(x, digits)
    np.testing.assert_allclose(actual, rounded_each(x, digits), rtol=1e-15)


def test_round_of_ints_and_of_numpy_scalars():
    def rounded(n, x):
        return round(n, -1), round(n, -2), round(n, 1), round(n, -25), round(x[0], 2)

    compiled, x = ad.compile(rounded, backend="python"), np.array([2.675])
    for n in (25, 35, -25, -251, 2**60 + 149):
        assert compiled(n, x) == rounded(n, x)


def _zipped(use):
    def program(x):
        taken = np.zeros(2)

        def noted(v, which=0):
            taken[which] += 1 + v * v
            return v

        return use(x, noted), taken

    return program


def _left_early(x, f):
    for a, _ in zip(map(f, x), range(3), strict=False):
        if a < 0:
            break
    for a, _ in zip(map(f, x), range(3), strict=False):
        if a > 1:
            return a
    return 0.0


def _asked_past_the_end(x, f):
    noted = map(f, x)
    pairs = zip(noted, "a", strict=False)
    return [next(pairs, None) is None for _ in range(4)]


def _unpacked(x, f):
    (a, _), (b, _) = zip(map(f, x), "ab", strict=False)
    return a + b


def _logged(x, f):
    log = []
    for _ in zip((log.append(v) for v in x), range(int(x[0]) + 2), strict=False):
        pass
    else:
        log.append(9.0)
    return log


def _pairs(*sources):
    return zip(*sources, strict=False)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, f: list(_pairs((f(v) for v in x), range(2))),
        lambda x, f: list(_pairs(range(2), (f(v) for v in x))),
        lambda x, f: list(_pairs((f(v) for v in x if v > 0), range(2))),
        lambda x, f: list(_pairs(map(f, x), range(3), (f(v, 1) for v in x), range(3))),
        lambda x, f: list(_pairs(map(f, x), (f(v, 1) for v in x[1:]), range(3))),
        lambda x, f: list(_pairs(enumerate(map(f, x)), [v for v in x if v > 0])),
        lambda x, f: list(_pairs(_pairs(map(f, x), range(2)), x)),
        lambda x, f: list(_pairs(_pairs(map(f, x), range(2)), (v for v in x if v))),
        lambda x, f: tuple(_pairs(map(f, (1, 2, 3)), "ab")),
        lambda x, f: sum(map(max, map(f, x), x[1:])),
        lambda x, f: list(itertools.islice(map(f, x), 3, 0)),
        _left_early,
        _asked_past_the_end,
        _unpacked,
        _logged,
    ],
)
def test_zip_takes_the_steps_that_python_takes(use):
    agrees(_zipped(use))


class Hashed:
    def __init__(self, scale):
        self.scale = scale

    def __hash__(self):
        return hash(self.scale)

    def __call__(self, x):
        return self.scale * x


def test_calling_an_object_does_not_hash_it():
    assert ad.compile(lambda x: Hashed(x)(3), backend="python")(2.0) == 6
