"""Python's floats raise where NumPy's give inf or NaN."""

import itertools
import math
import operator

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import CompileError

EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 3.0, -2.0, 800.0, -800.0, 1e306, -1e306, 1e-300]
EDGES += [math.inf, -math.inf, math.nan]
OF_ONE = """sqrt log log2 log10 log1p exp exp2 expm1 sin cos tan sinh cosh asin acos acosh atanh
    gamma lgamma"""
OF_TWO = [operator.truediv, operator.floordiv, operator.mod, divmod, pow]
OF_TWO += [math.pow, math.fmod, math.log]


def outcome(function, *args):
    try:
        result = function(*args)
    except CompileError:
        return complex
    except (ArithmeticError, ValueError) as error:
        return type(error)
    return complex if isinstance(result, complex) else result


def check(function, points, backend="python"):
    compiled = ad.compile(function, backend=backend)
    for args in points:
        expected, got = outcome(function, *args), outcome(compiled, *args)
        if expected is OverflowError and got is complex:  # it would have been complex
            assert args[0] < 0 and args[1] % 1
        elif isinstance(expected, type):
            assert got is expected, args
        else:
            assert got == pytest.approx(expected, rel=1e-12, nan_ok=True), args
            assert type(got) is type(expected), args


@pytest.mark.parametrize("name", OF_ONE.split())
def test_functions_of_math(name):
    function = getattr(math, name)
    check(lambda x: function(x), zip(EDGES))


@pytest.mark.parametrize("function", OF_TWO, ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_operators(function):
    check(lambda x, y: function(x, y), itertools.product(EDGES, EDGES))


def several(x, n):
    return max(0.0, math.sqrt(x)) + min(x / n, 5.0) + x**2 + (n - 2) ** (x - 1) + 1 / (n - 1)


def test_native_code_raises_the_same():
    points = [(-1.0, 3), (2.0, 0), (2.0, 1), *itertools.product([0.0, 0.5, 2.0, 1e200], [2, 3])]
    check(several, points, "numba")


def test_an_error_is_raised_by_a_gradient_and_without_a_use():
    def unused(x):
        1 / x
        return x

    with pytest.raises(ZeroDivisionError):
        ad.grad(ad.compile(unused, backend="python"))(0.0)


def test_constants_raise_only_where_they_are_reached():
    check(lambda x: 1.0 / 0.0 if x > 0 else x / 2, [(1.0,), (-1.0,)])


def test_numpys_numbers_stay_ieee_until_math_takes_them():
    compiled = ad.compile(lambda x, y: (1.0 / x, np.sqrt(y), y**0.5), backend="python")
    np.testing.assert_equal(compiled(np.float64(0), np.float64(-1)), (np.inf, np.nan, np.nan))
    check(lambda x: math.sqrt(x), [(np.float64(-1),), (np.float32(4),)])


def test_what_cannot_fail_has_no_check():
    def safe(x, y):
        length = math.sqrt(x * x + y * y) + math.sqrt(max(x, 0.0)) + math.log(1 + abs(y))
        return length / (1 + math.exp(-abs(x))) / 2 + abs(x) ** 0.5 + math.acos(math.tanh(y))

    assert "raise" not in str(ad.source(ad.compile(safe), 1.0, 2.0))


def test_an_array_without_axes_may_have_changed():
    def rewritten(x):
        size = abs(x)
        size -= 5
        return math.sqrt(size)

    with pytest.raises(ValueError, match="domain"):
        ad.compile(rewritten, backend="python")(ad.Tensor(np.float64(1)))


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_fsum_is_exact(backend):
    def total(x):
        return math.fsum(x)

    rng, compiled = np.random.default_rng(0), ad.compile(total, backend=backend)
    cases = [[1e16, 1, -1e16], [1, 2**-53, 2**-106], [1, -(2**-54), -(2**-108)], [math.inf, 1, 2]]
    cases += [[math.inf, -math.inf, math.nan], [1e308, 1e308, -1e308], [1, math.nan, math.inf]]
    cases += [rng.normal(size=30) * 10.0 ** rng.integers(-20, 20, 30) for _ in range(30)]
    for terms in map(np.array, [*cases, []]):
        np.testing.assert_equal(outcome(compiled, terms), outcome(total, terms))


def test_the_gradient_of_fsum():
    gradient = ad.grad(ad.compile(lambda x: math.fsum(v * v for v in x), backend="python"))
    assert gradient(np.array([1.0, 2.0])).tolist() == [2, 4]


def logs(x):
    return np.log(x)


@pytest.mark.parametrize("modes", [{"all": "raise"}, {"invalid": "call", "call": print}])
def test_the_callers_error_state_is_refused_on_every_call(modes):
    compiled = ad.compile(logs, backend="python")
    for _ in range(2):
        with np.errstate(**modes), pytest.raises(CompileError, match=r"(?s)error state.*np.log"):
            compiled(np.array([-1.0]))
        with np.errstate(divide="ignore"):
            assert np.isnan(compiled(np.array([-1.0])))


def test_numpys_error_state_does_not_concern_tensors_or_python_floats():
    with np.errstate(all="raise"):
        compiled = ad.compile(lambda x, y: ad.ops.log(x) * math.sqrt(y), backend="python")
        assert compiled(ad.Tensor(1.0), 4.0) == 0


def with_modes(x, modes):
    with np.errstate(**modes):
        return np.log(x)


@np.errstate(invalid="raise")
def decorated(x, modes):
    return np.log(x)


@pytest.mark.parametrize("function", [with_modes, decorated])
def test_the_programs_error_state_is_refused(function):
    with pytest.raises(CompileError):
        ad.compile(function, backend="python")(np.array([-1.0]), {"invalid": "raise"})


def test_numpys_error_state_is_left_as_the_program_leaves_it():
    def quietly(x, restores):
        before = np.seterr(divide="ignore")
        y = np.log(x)
        if restores:
            np.seterr(**before)
        return y, before["divide"]

    compiled = ad.compile(quietly, backend="python")
    with np.errstate(divide="warn"):
        assert compiled(np.ones(1), True) == (0, "warn")
        assert compiled(np.ones(1), False) == (0, "warn")
        assert np.geterr()["divide"] == "ignore"
        assert compiled(np.ones(1), True) == (0, "ignore")
