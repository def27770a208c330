"""Nothing with an effect or a hidden input runs while compiling, or before its time."""

import ctypes
import datetime
import enum
import functools
import io
import itertools
import operator
import sys
import time
import warnings

import numpy as np
import pytest
import scipy.constants
import scipy.integrate
import scipy.interpolate
import scipy.io
import scipy.linalg
import scipy.optimize
import scipy.special
from frontend.agreement import check_call

import ad_compiler as ad
from ad_compiler import nn

X = np.array([0.5, -1.5, 2.0])
LOG = []
NET = nn.Dense(1, 1)
CELL = ctypes.c_int(1)
DAY = datetime.date(2020, 2, 29)
NOISY_UFUNC = np.frompyfunc(LOG.append, 1, 1)


def compiled(function):
    return ad.compile(function, backend="python")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.clear()


@functools.cache
def logged(number):
    LOG.append(number)
    return number


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


IMPURE = [
    lambda: list(map(ad.set_seed, [1])),
    lambda: ad.set_context(mode=ad.GRAPH_MODE),
    lambda: ad.initializer.initializer("normal", (2,)),
    lambda: nn.SequentialCell([NET]),
    lambda: scipy.io.savemat("a.mat", {"a": 1.0}),
    lambda: scipy.special.seterr(all="raise"),
    lambda: scipy.optimize.dual_annealing(abs, [(0, 1)]),
    lambda: np.float64(1).tofile("a.bin"),
    lambda: np.lib.format.open_memmap("a.npy", "w+", float, (1,)),
    lambda: np.setbufsize(4096),
    lambda: np.getbufsize(),
    lambda: np.datetime64("now"),
    lambda: NOISY_UFUNC(1),
    lambda: NOISY_UFUNC.outer([1], [1]),
    lambda: datetime.datetime.now(),
    lambda: DAY.today(),
    lambda: operator.call(io.FileIO, "a.txt", "w"),
    lambda: list(itertools.groupby([0], time.sleep)),
    lambda: bool(CELL),
    lambda: id(NET),
    lambda: logged(1),
]


@pytest.mark.parametrize("action", IMPURE)
def test_an_effect_in_a_branch_does_not_happen_and_is_refused_if_it_is_reached(action, tmp_path):
    def function(x):
        if x < 0:
            action()
        return x

    before = ad.get_seed(), ad.get_context("mode"), NET.weight.name, ad.get_rng_state()
    attempt = compiled(function)
    assert attempt(1.0) == 1
    after = ad.get_seed(), ad.get_context("mode"), NET.weight.name, ad.get_rng_state()
    assert repr(after) == repr(before)
    assert not LOG and not list(tmp_path.iterdir())
    with pytest.raises(ad.CompileError, match="test_purity"):
        attempt(-1.0)


PURE = [
    lambda: ad.initializer.initializer("ones", (2,)).asnumpy(),
    lambda: (chr(97), bin(5), (5).to_bytes(2), int.from_bytes(b"a"), float.fromhex("0x1p3")),
    lambda: ("ab".translate(str.maketrans("a", "b")), b"a,b".split(b","), (1.5).as_integer_ratio()),
    lambda: (np.finfo(np.float32).eps, np.dtype("f4").itemsize, np.float64(2.5).item()),
    lambda: (np.polynomial.legendre.leggauss(3), np.fft.fftfreq(4), np.kaiser(3, 2.0)),
    lambda: (np.poly1d([1.0, 2.0])(3.0), np.gcd.reduce([4, 6]), np.issubdtype(float, np.floating)),
    lambda: (scipy.special.roots_hermite(3), scipy.special.zeta(2.0), scipy.linalg.hilbert(2)),
    lambda: (scipy.constants.value("electron mass"), scipy.integrate.quad(np.sin, 0, 1)[0]),
    lambda: (DAY.isoweekday(), (datetime.date(2021, 1, 1) - DAY).days, slice(5).indices(3)),
    lambda: [key for key, _ in itertools.groupby([1, -1, 2], abs)],
    lambda: (issubclass(bool, int), frozenset("ab").isdisjoint("c"), fibonacci(30)),
]


@pytest.mark.parametrize("action", PURE)
def test_a_pure_function_of_constants_compiles(action):
    def function(x):
        return action() if x > 0 else None

    check_call(compiled(function), function, 1.0)


def test_a_setting_is_read_on_each_call(monkeypatch):
    function = compiled(lambda x: x + (ad.get_seed() or 0))
    for seed in (3, 5):
        monkeypatch.setattr("ad_compiler.runtime.objects.random._seed", seed)
        assert function(1.0) == 1.0 + seed


def test_a_spline_is_asked_on_each_call():
    spline = scipy.interpolate.CubicSpline([0, 1, 2], [0.0, 1.0, 4.0])
    function = compiled(lambda x: x * spline(1.5))
    for _ in range(2):
        assert function(2.0) == 2.0 * spline(1.5)
        spline.c *= 2


class Scale(nn.Cell):
    def __init__(self):
        super().__init__()
        LOG.append("made")
        self.factor, self.activation = len(LOG), nn.ReLU()

    def construct(self, x):
        return self.activation(x) * self.factor


def test_a_cell_is_made_on_each_call():
    function = compiled(lambda x: Scale()(x))
    assert [function(ad.Tensor(1.0)).item() for _ in range(2)] == [1, 2]
    assert LOG == ["made", "made"]


class CountedError(Exception):
    def __init__(self):
        LOG.append("made")


class BoundError(Exception):
    def __init__(self, value):
        super().__init__(f"{value:.2f} is too large")
        self.value = value


def test_an_exception_is_not_made_before_it_is_raised():
    def function(x):
        if x < 0:
            raise CountedError
        if x > 1:
            raise BoundError(x)
        return x

    assert compiled(function)(0.5) == 0.5 and not LOG
    with pytest.raises(BoundError, match=r"2\.00 is too large"):
        compiled(function)(2.0)
    with pytest.raises(ad.CompileError, match="may have effects"):
        compiled(function)(-1.0)


class Ticking(type):
    @property
    def tick(cls):
        LOG.append("tick")
        return len(LOG)


class Clock(metaclass=Ticking):
    pass


class Mode(enum.Enum):
    FAST = 1

    @classmethod
    def _missing_(cls, value):
        LOG.append(value)
        return cls.FAST


def test_hooks_of_classes_run_as_often_as_in_plain_python():
    function = compiled(lambda: (Clock.tick, Clock.tick, Mode(7)))
    assert [function(), function()] == [(1, 2, Mode.FAST), (4, 5, Mode.FAST)]


def test_a_module_is_not_imported_for_a_branch(tmp_path, monkeypatch):
    def function(x):
        if x < 0:
            import plotting_of_the_user  # noqa: F401
        return x

    (tmp_path / "plotting_of_the_user.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    assert compiled(function)(1.0) == 1
    with pytest.raises(ad.CompileError, match="would run its code"):
        compiled(function)(-1.0)
    assert "plotting_of_the_user" not in sys.modules


def warns(x):
    if x > 1:
        warnings.warn(f"{x} is large", RuntimeWarning, 2)
    return x


@pytest.mark.parametrize("backend", ["python", "numba"])
def test_a_warning_is_given_when_it_is_reached(backend):
    function = ad.compile(warns, backend=backend)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in (0.5, 2.0, 3.0):
            function(x)
    assert [str(each.message) for each in caught] == ["2.0 is large", "3.0 is large"]
    assert caught[0].category is RuntimeWarning
    assert backend == "python" or caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="is large"):
        function(2.0)


def test_filters_inside_are_heeded_or_refused():
    def silenced(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            return warns(x)

    with warnings.catch_warnings(action="error"):
        assert compiled(silenced)(2.0) == 2.0
    for action in ("ignore", "error"):
        with pytest.raises(ad.CompileError, match=r"filters|errors"):
            compiled(lambda action: warnings.simplefilter(action))(action)


def announced(x, log):
    for v in x:
        log.append(v)
        yield v


def strict_zip_left_early(x):
    for a, b in zip(x, x[:2], strict=True):
        return a + b
    return None


def longest_takes_items_in_turn(x):
    log = []
    for a, b in itertools.zip_longest([1.0], announced(x, log), fillvalue=0.0):
        log.append(a - b)
    return log


def longest_sees_writes(x):
    for k, (a, b) in enumerate(itertools.zip_longest(x, [1.0], fillvalue=2.0)):
        x[(k + 1) % 3] += a * b
    return x


def longest_of_a_shared_iterator(x):
    return [a + b for a, b in itertools.zip_longest(*[iter(x)] * 2, fillvalue=9.0)]


def longest_of_two_generators(x):
    pairs = itertools.zip_longest((v for v in x if v > 0), (v for v in x if v < 0), fillvalue=1.0)
    return [a * b for a, b in pairs]


def tee_of_an_endless_iterator(x):
    first, second = itertools.tee(itertools.count(x[0]))
    return next(first), next(first), next(second)


@pytest.mark.parametrize(
    "function",
    [
        strict_zip_left_early,
        longest_takes_items_in_turn,
        longest_sees_writes,
        longest_of_a_shared_iterator,
        longest_of_two_generators,
        tee_of_an_endless_iterator,
    ],
)
def test_iterators_are_lazy(function):
    check_call(compiled(function), function, X)


def test_a_strict_zip_fails_at_its_end():
    def function(x, y):
        for k, (a, b) in enumerate(zip(x, y, strict=True)):
            x[k] = a + b

    with pytest.raises(ValueError, match="argument 2 is shorter than argument 1"):
        compiled(function)(x := X.copy(), X[:2])
    assert x.tolist() == [1.0, -3.0, 2.0]


def cycles_effects(x):
    return list(itertools.islice(itertools.cycle(announced(x, LOG)), 1))


def tees_what_is_written(x):
    for v in itertools.tee(2 * v for v in x)[0]:
        x[2] += v


def tees_what_is_rebound(x):
    total = 0.0
    for v in itertools.tee(total + v for v in x)[0]:
        total = v
    return total


@pytest.mark.parametrize("function", [cycles_effects, tees_what_is_written, tees_what_is_rebound])
def test_items_are_taken_early_only_where_that_cannot_show(function):
    with pytest.raises(ad.CompileError, match="earlier than Python"):
        compiled(function)(X.copy())
