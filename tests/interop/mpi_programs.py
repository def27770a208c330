"""What the ranks of test_mpi.py run: `python mpi_programs.py NAME`."""

import json
import sys

import numpy as np

import ad_compiler as ad
from ad_compiler import Tensor, communication, nn, ops

communication.init()
RANK, RANKS = communication.get_rank(), communication.get_group_size()


def network():
    ad.set_seed(RANK)  # the reducer must give every rank the weights of the first
    return nn.SequentialCell(nn.Dense(4, 8), nn.Tanh(), nn.Dense(8, 1))


def batch(seed):
    x = np.random.default_rng(seed).normal(size=(16, 4)).astype(np.float32)
    return Tensor(x[RANK::RANKS]), Tensor(np.sin(x[RANK::RANKS, :1]))


def weights(net):
    return np.concatenate([np.ravel(p) for p in net.trainable_params()]).tolist()


def train():
    net = network()
    optimizer = nn.Momentum(net.trainable_params(), 0.05, 0.9)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
    step.grad_reducer = nn.DistributedGradReducer(optimizer.parameters)
    for seed in range(20):
        step(*batch(seed))
    assert ad.cache_info(step).signatures == 1
    return weights(net)


def statistics():
    ad.set_seed(0)
    net = nn.SequentialCell(nn.Dense(4, 3), nn.SyncBatchNorm(3), nn.Tanh(), nn.Dense(3, 1))
    optimizer = nn.SGD(net.trainable_params(), 0.1)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer).set_train()
    step.grad_reducer = nn.DistributedGradReducer(optimizer.parameters)
    for seed in range(3):
        step(*batch(seed))
    return np.concatenate([np.ravel(p) for p in net.get_parameters()]).tolist()


def overflow():
    net = network()
    optimizer = nn.SGD(net.trainable_params(), 0.1)
    scale = nn.DynamicLossScaleUpdateCell(1024.0, 2, 100)
    step = nn.TrainOneStepWithLossScaleCell(nn.WithLossCell(net, nn.MSELoss()), optimizer, scale)
    step.grad_reducer = nn.DistributedGradReducer(optimizer.parameters)
    before, (x, y) = weights(net), batch(0)
    _, skipped, _ = step(x, y * (np.inf if RANK == 1 else 1))
    unchanged = weights(net) == before
    _, skipped_again, scale = step(x, y)
    return [bool(skipped), unchanged, bool(skipped_again), float(scale), weights(net) != before]


def operators():
    def collect(x):
        unused = ops.AllReduce()(x)
        if RANK == 0:  # the other rank must make the call all the same
            x = x + 0 * unused
        reduced = [ops.AllReduce(op)(x) for op in ("sum", "prod", "max", "min")]
        counted = ops.AllReduce()(ops.cast(x[0], ad.int32))
        halved = ops.AllReduce()(ops.cast(x, ad.float16))
        return *reduced, counted, halved, *ops.Broadcast(1)((x,))

    def loss(x):
        return (ops.AllReduce()(x * x) + ops.Broadcast(1)((x,))[0]).sum() * (RANK + 1)

    x = Tensor([2.0 + RANK, -RANK])
    ways = collect, ad.compile(collect, backend="python"), ad.compile(collect, backend="numba")
    results = [[[str(y.dtype), y.tolist()] for y in way(x)] for way in ways]
    assert results[0] == results[1] == results[2]
    return [results[0], ad.grad(loss)(x).tolist()]


def specials():
    def collect(x):
        return ops.AllReduce("max")(x), ops.AllReduce("min")(x), *ops.Broadcast(1)((x,))

    x = Tensor([[float("nan"), 1.0, 2.0], [1.0, float("nan"), -0.0]][RANK])
    return [str([y.tolist() for y in way(x)]) for way in (collect, ad.compile(collect))]


def raises():
    if RANK == 1:
        raise ValueError("the data of this rank is damaged")
    ops.AllReduce()(Tensor(1.0))


def leaves():
    if RANK == 1:
        sys.exit(0)
    ad.compile(lambda x: ops.AllReduce()(x))(Tensor(1.0))


def disagrees():
    ops.AllReduce()(ops.ones(2 + RANK))


sys.stdout.write(json.dumps([RANK, globals()[sys.argv[1]]()]) + "\n")
