"""A number has the type and the value that plain Python gives it on the path that is taken."""

import inspect
import math

import numpy as np
import pytest
from codegen.flattening import loops_in, run_flattened
from frontend.agreement import finite_differences
from frontend.programs import number_types
from frontend.twins import check_twins

import ad_compiler as ad

PROGRAMS = dict(inspect.getmembers(number_types, inspect.isfunction))
POINTS = [[5, 1, 3, 2, 7], [1, 2, 0, 1, 2], [3, 4, 1, 0, 6]]


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif np.asarray(expected).dtype.kind == "f":
        rtol = 4 * np.finfo(np.asarray(expected).dtype).eps
        np.testing.assert_allclose(actual, expected, rtol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check(function, dtype, backend):
    compiled = ad.compile(function, backend=backend)
    for x in np.array(POINTS, dtype):
        try:
            with np.errstate(all="ignore"):
                expected = function(x.copy())
        except ArithmeticError as error:
            with pytest.raises(type(error)):
                compiled(x)
        else:
            assert_identical(compiled(x), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, dtype):
    check(PROGRAMS[name], dtype, "python")


@pytest.mark.parametrize("name", ["clock", "conditional_total", "large_int_or_float"])
def test_native_code(name):
    check(PROGRAMS[name], "f4", "numba")


@pytest.mark.parametrize("name", ["conditional_total", "least", "moving_average", "early_exit"])
def test_gradients(name):
    x, function = np.array([2.5, 1.1, 3.3, 2.2, 7.7]), PROGRAMS[name]
    gradient = ad.grad(ad.compile(function, backend="python"))
    np.testing.assert_allclose(gradient(x), finite_differences(function, x), 1e-6, 1e-8)


def test_the_value_beside_a_gradient_keeps_its_type():
    def floor(x):
        return max(0.1, x[0]) * 2

    compiled = ad.value_and_grad(ad.compile(floor, backend="python"))
    for x in np.float32([[0], [1]]):
        value, gradient = compiled(x)
        assert_identical(value, floor(x))
        assert_identical(gradient, 2 * x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("start", [0, 0.0])
def test_a_total_that_starts_as_a_constant_is_a_plain_sum(start, dtype):
    def totals(x):
        plain = hinge = some = start
        for value in x:
            plain += value
            hinge += max(0, value) ** 2
            if value > 0:
                some += value
        return plain, hinge, some

    x = np.arange(-20, 20, dtype=dtype)
    result, body = run_flattened(totals, x)
    assert_identical(result, totals(x))
    (loop,) = loops_in(body)
    assert not loop.operands
    assert not any(node.op.name in ("cast", "check") for node in loop.walk())


def test_a_loop_is_a_plain_sum_once_its_total_is_a_float32():
    def capped(x):
        total = 0.1
        for value in x[::-1]:
            total += min(1.1, value)
        return total

    for x in np.float32([np.arange(40), np.arange(40) + 2, np.arange(40)[::-1]]):
        (value, gradient), _ = run_flattened(ad.value_and_grad(capped), x)
        assert_identical(value, capped(x))
        assert_identical(gradient, np.float32(x < 1.1))
    assert not loops_in(run_flattened(capped, x)[1])[-1].operands


def test_a_differentiated_argument_keeps_its_type():
    def slope(x):
        return ad.grad(lambda y: y * y)(max(0.1, x[0]))

    assert ad.compile(slope, backend="python")(np.float32([0])) == 0.2


def test_an_int_is_compared_exactly():
    def relations(n, x):
        return n == x, n < x, x <= n, n < 10**30, x == 2**53 + 1, n > 2.0**53

    compiled = ad.compile(relations, backend="python")
    for pair in [
        (2**53 + 1, 2.0**53),
        (2**63 - 1, 2.0**63),
        (-(2**60) - 1, -(2.0**60)),
        (2**60, 2.0**60),
    ]:
        assert compiled(*pair) == relations(*pair)


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_adding_a_zero_clears_the_sign_of_a_zero(backend):
    results = ad.compile(lambda x: (x + 0.0, 0 + x, 1 / (x + 0)), backend=backend)(-np.zeros(2))
    assert not np.signbit(results).any()


@pytest.mark.parametrize("first", [1.0, 3.0])
def test_vectorize_takes_the_dtype_of_the_first_result(first):
    def clipped(x):
        return np.vectorize(lambda v: 0 if v < 2 else v)(x)

    x = np.array([first, 2.5, 1.0])
    np.testing.assert_array_equal(ad.compile(clipped)(x), clipped(x), strict=True)


def stores(x, value):
    x[0] = value
    return x


def divides_first(x, value):
    return 1 / value + math.log1p(-1)


def takes_remainders(x, value):
    rest = 1000
    for _ in x:
        rest = rest % (rest or 1.0)
    return rest


def picks_a_view(x, value):
    tail = x[1:]
    return tail, x if value else tail, x[1:]


@pytest.mark.parametrize("way", ["python", "native"])
@pytest.mark.parametrize(
    "function, values",
    [
        (stores, [-2.5, 710.5, 1e30, np.float64(710.5), np.int64(710), np.int64(-2)]),
        (lambda x, value: stores(x, value * math.inf), [0.0]),
        (divides_first, [0.0, 1.0]),
        (takes_remainders, [0.0]),
        (picks_a_view, [0.0, 1.0]),
        (lambda x, value: round(x[0] > value), [0.0]),
    ],
)
def test_what_random_programs_found(function, values, way):
    for value in values:
        check_twins(function, np.zeros(20, np.int8), value, way=way)


class Degrees(float):
    def radians(self):
        return self * np.pi / 180


def test_a_number_of_a_subclass_keeps_its_class():
    def angle(a, flag):
        a = a if flag > 0 else 1.0
        return a.radians() if isinstance(a, Degrees) else a

    function = ad.compile(angle, backend="python")
    for args in [(Degrees(90), 1.0), (Degrees(45), 1.0), (45.0, 1.0), (Degrees(45), -1.0)]:
        assert function(*args) == angle(*args)
    with pytest.raises(ad.CompileError, match="lose its class"):
        ad.grad(function)(Degrees(90), 1.0)


@pytest.mark.parametrize("key", [None, lambda v: (v, 1)])
def test_sorting_a_nan_is_refused(key):
    function = ad.compile(lambda x: sorted([float(v) for v in x], key=key), backend="python")
    assert function(np.array([1, np.inf, 0.5])) == [0.5, 1, np.inf]
    with pytest.raises(ad.CompileError, match="no order"):
        function(np.array([1, np.nan, 0.5]))


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_only_the_path_with_pythons_number_raises_for_a_zero_divisor(dtype):
    def divided(counts, divisor):
        return (counts[0] if counts[1] else 2) / divisor.item()

    compiled = ad.compile(divided, backend="python")
    assert compiled(np.array([1, 1], dtype), np.zeros(1)) == np.inf
    with pytest.raises(ZeroDivisionError):
        compiled(np.array([1, 0], dtype), np.zeros(1))
