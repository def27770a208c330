"""`external` calls plain Python once each time, in order, and takes its gradient from a rule."""

import dataclasses

import numpy as np
import pytest
from scipy import optimize

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

X = np.array([0.5, 1.5, 2.5])


@pytest.fixture(autouse=True)
def readable(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


def counted_root():
    """The positive root of `y**3 + y = x`, by SciPy, and the list of its calls."""
    calls = []

    def root(x):
        calls.append(float(x))
        return optimize.brentq(lambda y: y**3 + y - x, 0, 10, xtol=1e-15)

    return ad.external(root, like=lambda x: 0.0), calls


def test_calls_come_once_each_and_in_order(backend):
    seen = []
    note = ad.external(lambda *given, **named: seen.append((given, named)))
    split = ad.external(
        lambda x: {"low": x[:1] > 1, "rest": (x[1:].astype(np.float32), len(x))},
        like=lambda x: {"low": x[:1] > 0, "rest": (np.zeros(len(x) - 1, np.float32), 0)},
    )

    def f(x):
        y = x.copy()
        for i in range(len(y)):
            if y[i] > 1:
                note(i, y[i], label=f"row {i}")
            y[i] = 0
        parts = split(x)
        note([y.sum().item(), None])
        return parts["low"], parts["rest"][0] * parts["rest"][1]

    compiled = ad.compile(f)
    for x in (X, np.arange(20.0), np.arange(30.0)):
        expected, before = f(x), seen.copy()
        seen.clear()
        for got, wanted in zip(compiled(x), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
        assert repr(seen) == repr(before)
        seen.clear()


def with_vjp(root):
    solve = ad.custom_vjp(root)
    solve.defvjp(lambda x: ((y := solve(x)), y), lambda y, d: (d / (3 * y**2 + 1),))
    return solve


def with_jvp(root):
    solve = ad.custom_jvp(root)
    solve.defjvp(lambda xs, ts: ((y := solve(*xs)), ts[0] / (3 * y**2 + 1)))
    return solve


@pytest.mark.parametrize("ruled", [with_vjp, with_jvp])
def test_a_rule_gives_the_gradient_and_the_function_runs_once(backend, ruled):
    root, calls = counted_root()
    solve = ruled(root)

    def total(x):
        return sum(solve(v) ** 2 for v in x)

    y = np.array([root(v) for v in X])
    calls.clear()
    value, gradient = ad.value_and_grad(total)(X)
    assert calls == X.tolist() and value == pytest.approx(np.sum(y**2))
    np.testing.assert_allclose(gradient, 2 * y / (3 * y**2 + 1))


@pytest.mark.parametrize("ruled", [with_vjp, with_jvp])
@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda f: lambda x: ad.jvp(f, (x,), (1.0,))[1], 1 / 4),
        (ad.jacfwd, 1 / 4),
        (lambda f: ad.grad(lambda x: ad.recompute(f, x)), 1 / 4),
        (lambda f: lambda x: ad.vjp(f, x)[1](1.0)[0], 1 / 4),
        (lambda f: ad.grad(ad.grad(f)), -6 / 4**3),
        (ad.hessian, -6 / 4**3),
        (ad.compile, 1),
    ],
)
def test_every_mode_and_order(ruled, transform, expected):
    root, calls = counted_root()
    assert transform(ruled(root))(2.0) == pytest.approx(expected)
    assert calls == [2]


def test_custom_jvp_of_compiled_code():
    @ad.custom_jvp
    def scaled(x, power):
        return np.log(1 + np.exp(x)) * power

    @scaled.defjvp
    def _(primals, tangents):
        x, power = primals
        return scaled(x, power), power * tangents[0] / (1 + np.exp(-x))

    gradient = ad.grad(lambda x: np.sum(scaled(x, 2)))
    np.testing.assert_allclose(gradient(np.array([0.0, 800.0])), [1, 2])


def test_a_gradient_without_a_rule_is_an_error(backend):
    root, _ = counted_root()
    with pytest.raises(ad.CompileError, match=r"gradient reaches `root`[\s\S]*custom_vjp"):
        ad.grad(lambda x: x + root(x))(2.0)
    assert ad.grad(lambda x: x * root(2.0))(3.0) == pytest.approx(1)
    assert ad.grad(lambda x: x * root(ops.stop_gradient(x)))(2.0) == pytest.approx(1)


def test_a_rule_may_not_use_other_differentiated_values():
    def f(x):
        scaled = ad.custom_jvp(lambda v: v * x)
        scaled.defjvp(lambda vs, ts: (vs[0] * x, ts[0] * x))
        return scaled(x + 1)

    with pytest.raises(ad.CompileError, match="not among its arguments"):
        ad.grad(f)(2.0)


@dataclasses.dataclass
class Model:
    scale: float = 1.0

    def apply(self, x):
        return np.fft.irfft(np.fft.rfft(x), len(x)) * self.scale


def test_closures_methods_and_objects_made_or_changed_inside():
    def f(x, model, log):
        shift = x.sum()
        model.scale = 3.0
        ad.external(log.append)(shift)
        moved = ad.external(lambda v: np.sort(v) + shift, like=lambda v: v)(x)
        return ad.external(model.apply, lambda v: v)(moved) + ad.external(
            Model(2.0).apply, lambda v: v
        )(x)

    compiled = ad.compile(f)
    for x in (X, 2 * X):
        model, log = Model(), []
        np.testing.assert_allclose(compiled(x, model, log), f(x, Model(), []))
        assert log == [x.sum()] and model.scale == 3
    assert ad.cache_info(compiled).signatures == 1


def test_an_exception_reaches_the_caller_with_its_state(backend):
    error = KeyError("no such", 3)

    @ad.external
    def fail(x):
        if x > 1:
            raise error

    def f(x, model):
        model.scale = x * 2
        fail(x)
        model.scale = 0.0

    compiled, model = ad.compile(f), Model()
    with pytest.raises(KeyError) as raised:
        compiled(2.0, model)
    assert raised.value is error and model.scale == 4
    compiled(0.5, model)
    assert model.scale == 0


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[:2], ValueError, r"shape \(2,\) in place of \(3,\)"),
        (lambda x: x + 1j, TypeError, "dtype complex128 in place of float64"),
        (lambda x: x.__imul__(2), ad.CompileError, "has changed an argument"),
    ],
)
def test_a_function_that_breaks_its_promise(function, error, message):
    door = ad.external(function, like=lambda x: x)
    with pytest.raises(error, match=rf"{message}[\s\S]*door\(x\)"):
        ad.compile(lambda x: door(x))(X)


def test_compiled_code_cannot_catch_its_error():
    fail = ad.external(lambda: 1 / 0)

    def f():
        try:
            fail()
        except ZeroDivisionError:
            return 1

    with pytest.raises(ad.CompileError, match="cannot catch the ZeroDivisionError"):
        ad.compile(f)()


def test_it_may_call_the_program_again_and_take_many_values(backend):
    def inner(depth, *values):
        return sum(values) + (compiled(X, depth - 1) if depth else 0)

    door = ad.external(inner, like=lambda *_: 0.0)

    @ad.compile
    def compiled(x, depth):
        y = np.sin(x)
        return door(depth, *(y[0],) * 70) + y.sum()

    assert compiled(X, 2) == pytest.approx(3 * (70 * np.sin(X[0]) + np.sin(X).sum()))


def test_on_the_gpu(simulator, monkeypatch):
    monkeypatch.delenv("AD_COMPILER_BACKEND")
    root, calls = counted_root()
    solve = with_vjp(root)
    gradient = ad.grad(ad.compile(lambda x: solve(x.sum()), device="cuda"))
    for _ in range(3):
        np.testing.assert_allclose(gradient(np.ones(2)), 1 / 4)
    assert calls == [2] * 3


def test_a_step_saves_the_weights_that_it_has_by_then(backend, tmp_path):
    net = nn.Dense(2, 1, weight_init="ones", bias_init="zeros")

    @ad.compile
    def step(x, number):
        net.weight += x
        ad.save_checkpoint(net, f"{tmp_path}/step{number}.ckpt")
        net.weight += x

    for number in range(2):
        step(Tensor([[1.0, 2.0]]), number)
    saved = [ad.load_checkpoint(tmp_path / f"step{k}.ckpt")["weight"].tolist() for k in range(2)]
    assert saved == [[[2, 3]], [[4, 7]]] and net.weight.tolist() == [[5, 9]]
