"""Weights are updated during the adjoint, unless a caller could tell."""

import numpy as np
import pytest
from codegen.flattening import run_flattened

import ad_compiler as ad
from ad_compiler import Tensor, nn, ops

X = Tensor(np.cos(np.arange(40 * 32)).reshape(40, 32).astype(np.float32))


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")
    monkeypatch.setattr("ad_compiler.transforms.optimise.early_updates.SMALLEST_EARLY_UPDATES", 1)


def training(treat):
    ad.set_seed(0)
    shared = nn.Dense(32, 32)
    net = nn.SequentialCell(shared, nn.Tanh(), nn.Dense(32, 32), shared, nn.Dense(32, 16))
    optimizer = nn.Adam(net.trainable_params(), 0.01)
    gradient = ad.value_and_grad(lambda x: (net(x) ** 2).mean(), None, optimizer.parameters)

    def step(x):
        loss, gradients = gradient(x)
        optimizer(treat(gradients))
        return loss

    return step, net


def checked(gradients):
    if not ops.isfinite(gradients[0]).all():
        raise FloatingPointError("diverged")
    return gradients


def updates_early(step):
    nodes = run_flattened(step, X)[1].nodes
    stores = (
        k for k, x in enumerate(nodes) if x.op.name == "write" and x.operands[0].type.rank > 1
    )
    return any(node.op.name == "matmul" for node in nodes[next(stores) :])


TREATMENTS = [(tuple, True), (ops.clip_by_global_norm, False), (checked, False)]


@pytest.mark.parametrize(("treat", "is_early"), TREATMENTS)
def test_the_weights_are_those_of_a_late_update(treat, is_early):
    assert updates_early(training(treat)[0]) == is_early
    weights = []
    for backend in "numba", "python":
        step, net = training(treat)
        compiled = ad.compile(step, backend=backend)
        for _ in range(3):
            compiled(X)
        weights.append(np.concatenate([x.asnumpy().ravel() for x in net.trainable_params()]))
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_a_failure_leaves_every_weight_alone():
    step, net = training(checked)
    before = [x.asnumpy().copy() for x in net.trainable_params()]
    with pytest.raises(FloatingPointError):
        ad.compile(step)(X * np.nan)
    for weight, old in zip(net.trainable_params(), before, strict=True):
        np.testing.assert_array_equal(weight.asnumpy(), old)
