"""`compile`: what it takes, what it caches, and whom the results belong to."""

import copy
import functools
import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn, ops
from ad_compiler.runtime.jit import compiled

pytestmark = pytest.mark.usefixtures("python_backend")


class Scale(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = Parameter(np.float32(2))

    def construct(self, x):
        return self.w * x


@ad.compile
class WholeClass(Scale):
    pass


class OneMethod(Scale):
    @ad.jit
    def construct(self, x):
        return self.w * x


class Subclass(WholeClass):
    pass


@pytest.mark.parametrize("make", [WholeClass, Subclass, OneMethod, lambda: ad.compile(Scale())])
def test_each_instance_has_its_own_weights(make):
    first, second = make(), make()
    before = ad.cache_info(first)
    second.w.set_data(5)
    assert [net(Tensor(3.0)).item() for net in (first, second, first)] == [6, 15, 6]
    assert ad.cache_info(first).hits == before.hits + 1
    assert [ad.grad(net)(Tensor(3.0)).item() for net in (first, second)] == [2, 5]


def test_graph_mode_compiles_every_cell():
    net = Scale()
    assert net(Tensor(1.0)) == 2 and ad.cache_info(net).compiles == 0
    ad.set_context(mode=ad.GRAPH_MODE)
    try:
        assert [net(Tensor(x)).item() for x in (1.0, 2.0)] == [2, 4]
        assert ad.cache_info(net)[:3] == (1, 1, 0)
    finally:
        ad.set_context(mode=ad.PYNATIVE_MODE)


class Plain:
    factor = 3.0

    def __init__(self, shift):
        self.shift = shift

    @ad.compile(backend="python")
    def method(self, x):
        return x * self.factor + self.shift

    @ad.compile
    @staticmethod
    def static(x):
        return -x

    @classmethod
    @ad.compile
    def of_class(cls, x):
        return cls.factor * x

    def __call__(self, x):
        return self.shift * x


def test_methods_and_other_callables():
    first, second = Plain(1.0), Plain(2.0)
    assert (first.method(1.0), second.method(x=1.0)) == (4, 5)
    assert (first.static(1.0), Plain.of_class(2.0)) == (-1, 6)
    assert [ad.grad(f)(1.0) for f in (first, second, first.method, first.__call__)] == [1, 2, 3, 1]
    assert ad.compile(functools.partial(np.add, 2.0))(1.0) == 3
    assert ad.compile(lambda self, target: self - target)(self=3.0, target=1.0) == 2


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: ad.compile(Plain), TypeError, "a Cell class, not"),
        (lambda: ad.compile(3), TypeError, "not 3"),
        (lambda: ad.compile(abs, fast=True), TypeError, "does not support fast"),
        (lambda: ad.compile(abs, backend="c"), ValueError, "back end"),
        (lambda: ad.cache_info(abs), TypeError, "not compiled"),
        (lambda: ad.compile(lambda x: x)(1, 2), TypeError, "too many"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_a_hundred_batch_sizes_cost_two_compiles():
    gradient = ad.grad(nn.Dense(3, 2))
    for size in range(1, 101):
        assert gradient(Tensor(np.ones((size, 3), np.float32))).shape == (size, 3)
    assert ad.cache_info(gradient)[:2] == (2, 98)


def test_a_function_made_afresh_in_a_loop_is_not_compiled_afresh():
    def step(w, batch, rate):
        gradient = ad.grad(lambda w: rate * np.sum(w * batch))
        return gradient(w), ad.cache_info(gradient).compiles

    results = [step(1.0, np.full(2, 1.0 * k), 0.5 * k) for k in range(1, 9)]
    assert [found for found, _ in results] == [k * k for k in range(1, 9)]
    assert sum(compiles for _, compiles in results) <= 2


def test_a_wrapper_does_not_inherit_the_transforms_of_what_it_wraps():
    def square(x):
        return x * x

    assert ad.grad(square) is ad.grad(square) and ad.grad(square)(3.0) == 6
    assert ad.grad(functools.wraps(square)(lambda x: 2 * square(x)))(3.0) == 12


def test_results_belong_to_the_caller(backend):
    weight, table = Parameter(np.ones(40, np.float32)), np.arange(40.0)

    @ad.compile
    def results(x):
        ops.assign_add(weight, weight)
        return x * 2, x[x > 0], np.zeros(3), np.array([1.0, 2.0]), weight * 1, table + 0, x, weight

    x = np.ones(40)
    *first, same, parameter = results(x)
    assert same is x and parameter is weight
    kept = copy.deepcopy(first)
    for result in results(x + 1)[:-2]:
        result[...] = -1
    assert all(np.array_equal(a, b) for a, b in zip(first, kept, strict=True))
    assert results(x)[3].tolist() == [1, 2] and table[0] == 0 and weight[0] == 8


SETTINGS = {"mode": ""}


def by_global():
    return lambda x: x * len(SETTINGS["mode"]), lambda k: SETTINGS.update(mode="m" * k) or (1.0,)


def by_argument():
    return lambda x, label: x * len(label), lambda k: (1.0, "m" * k)


def by_length():
    return lambda values: sum(values), lambda k: ([1.0] * k,)


def by_attribute():
    class Repeat(nn.Cell):
        def construct(self, x):
            return x * len(self.pattern)

    return (net := Repeat()), lambda k: setattr(net, "pattern", "m" * k) or (1.0,)


def by_closure():
    text = ""

    def change(k):
        nonlocal text
        text = "m" * k
        return (1.0,)

    return lambda x: x * len(text), change


@pytest.mark.parametrize(
    ("case", "culprit"),
    [
        (by_global, "`SETTINGS.mode`"),
        (by_argument, "`label`"),
        (by_length, "the length of `values`"),
        (by_attribute, "`pattern`"),
        (by_closure, "`text`"),
    ],
)
def test_constant_recompiling_warns_once_and_names_the_value(case, culprit):
    function, arguments = case()
    function = ad.compile(function)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [function(*arguments(k)) for k in range(1, 30)] == list(range(1, 30))
    (warning,) = caught
    assert f"because {culprit} keeps changing" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.filterwarnings("ignore:.*keeps changing")
def test_the_memory_cache_is_bounded_and_keeps_what_is_in_use():
    length = ad.compile(lambda text: len(text))
    for k in range(2 * compiled.MOST_SIGNATURES):
        assert (length("m" * k), length("")) == (k, 0)
    info = ad.cache_info(length)
    assert (info.signatures, info.compiles) == (compiled.MOST_SIGNATURES, 2 * info.signatures)


def test_models_and_arguments_are_not_kept_alive():
    def use():
        net, x = WholeClass(), Tensor([1.0, 2.0])
        net(x), ad.grad(net, 0, net.trainable_params())(x), ad.grad(lambda x: net(x))(x)
        return weakref.ref(net), weakref.ref(x)

    references = [use() for _ in range(compiled.MOST_ORPHANS)]
    gc.collect()
    assert [net() for net, _ in references[:2]] == [None, None]
    assert not any(x() is not None for _, x in references)


class Trainer(Scale):
    def __init__(self):
        super().__init__()
        self.optimizer = nn.SGD([self.w], 0.25)
        self.gradient = ad.grad(self.loss, None, self.optimizer.parameters)
        self.step = ad.compile(self.update)

    def loss(self, x):
        return (self.w * x) ** 2

    def update(self, x):
        self.optimizer(self.gradient(x))


COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_of_a_cell_trains_its_own_weights(duplicate):
    original = Trainer()
    original.step(Tensor(1.0))
    twin = duplicate(original)
    twin.step(Tensor(1.0))
    duplicate(original.step)(Tensor(1.0))
    assert (original.w.item(), twin.w.item()) == (1, 0.5)


def cube(x):
    return x**3


@ad.compile
def decorated(x):
    return x**3


@ad.custom_vjp
def customised(x):
    return x**3


customised.defvjp(lambda x: (x**3, x), lambda x, g: 3 * x * x * g)


@pytest.mark.parametrize("duplicate", COPIES)
def test_copies_of_compiled_functions(duplicate):
    for function, x in [
        (decorated, 2.0),
        (Plain(1.0).method, 2.0),
        (ad.compile(cube), 2.0),
        (ad.hessian(decorated), 2.0),
        (ad.grad(customised), 2.0),
        (ad.vmap(ad.grad(cube)), np.arange(3.0)),
        (WholeClass(), Tensor(2.0)),
        (OneMethod(), Tensor(2.0)),
    ]:
        expected = function(x)
        assert_allclose(duplicate(function)(x), expected)
    assert duplicate(decorated) is decorated


@pytest.mark.parametrize("convert", [np.asarray, ad.Tensor, lambda x: x.astype(np.float64)])
def test_a_short_last_batch_costs_no_compile(convert, python_backend):
    loss = ad.compile(lambda batch: ((batch["x"].sum(1) - batch["y"]) ** 2).mean())
    for size in (8, 8, 3, 1):
        x, y = np.ones((size, 10), np.float32), np.zeros(size, np.float32)
        assert float(loss({"x": convert(x), "y": convert(y)})) == 100
    assert ad.cache_info(loss).signatures == 1
