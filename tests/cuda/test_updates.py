"""An optimizer's updates of all Parameters share a few launches."""

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler import Parameter, Tensor, nn
from ad_compiler.runtime.cuda.run import Run

pytestmark = pytest.mark.filterwarnings("error:a fast path")


def training(optimize, count, **options):
    generator = np.random.default_rng(0)
    shapes = [(2 + k, 3) if k % 3 else (9,) for k in range(count)]
    given = [generator.standard_normal(shape, np.float32) for shape in shapes]
    weights = [Parameter(Tensor(x), name=f"w{k}") for k, x in enumerate(given)]
    optimizer, gradients = optimize(weights), tuple(Tensor(np.cos(x)) for x in given)
    step = ad.compile(lambda gradients: optimizer(gradients), **options)
    return lambda: step(gradients), weights


def assert_trains(optimize, count):
    (step, weights), (reference, expected) = (
        training(optimize, count, **options) for options in ({}, {"backend": "python"})
    )
    for _ in range(3):
        step(), reference()
    for found, right in zip(weights, expected, strict=True):
        np.testing.assert_allclose(found.asnumpy(), right.asnumpy(), 1e-5, 1e-6)


def momentum(weights):
    return nn.Momentum(weights, 0.1, 0.9)


@pytest.mark.parametrize("optimize", [nn.SGD, nn.AdamWeightDecay, nn.Adam, momentum])
def test_launches_do_not_grow_with_the_parameters(optimize, traffic):
    for count in (4, 11):
        assert_trains(optimize, count)
    few, many = (len(commands) for (commands,) in traffic["graph"][-2:])
    assert few == many <= 3


def test_updates_that_depend_on_one_another_keep_their_order():
    def chain(a, b, c, d, e):
        a += 1
        b *= 2
        c -= 3
        d += a[::-1][:10].sum()
        b += np.arange(11.0).reshape(b.shape)
        e += c[0]
        c *= 5

    found, expected = ([np.arange(n * 1.0) for n in range(10, 15)] for _ in range(2))
    ad.compile(lambda *xs: chain(*[x.reshape(10 + k) for k, x in enumerate(xs)]))(*found)
    chain(*expected)
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]


@pytest.fixture
def unproven(device, monkeypatch):
    monkeypatch.setattr(device, "needs_proofs", True)
    monkeypatch.setattr(device, "verdicts", {})


def test_the_shared_launch_proves_itself_and_leaves_no_trace(device, unproven):
    assert_trains(momentum, 5)
    assert list(device.verdicts.values()) == [True]


def test_a_shared_launch_that_fails_its_proof_stays_off(unproven, monkeypatch):
    original = Run._updates_at_once
    monkeypatch.setattr(Run, "_updates_at_once", lambda *given: original(*given[:2], given[2][1:]))
    with pytest.warns(RuntimeWarning, match="gave other results"):
        assert_trains(momentum, 5)
