"""The time of a data-parallel training step. Run it alone, and under `mpiexec -n RANKS`."""

import argparse
import time

import numpy as np

import ad_compiler as ad
from ad_compiler import Tensor, communication, nn


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1024, help="of all ranks together")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    communication.init()
    rank, ranks = communication.get_rank(), communication.get_group_size()
    ad.set_seed(0)
    hidden = nn.Dense(784, 256), nn.ReLU(), nn.Dense(256, 256), nn.ReLU()
    net = nn.SequentialCell(*hidden, nn.Dense(256, 10))
    optimizer = nn.SGD(net.trainable_params(), 0.01)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.CrossEntropyLoss()), optimizer)
    step.grad_reducer = nn.DistributedGradReducer(optimizer.parameters)
    random = np.random.default_rng(0)
    x = Tensor(random.normal(size=(options.batch, 784))[rank::ranks], ad.float32)
    y = Tensor(random.integers(10, size=options.batch)[rank::ranks], ad.int32)
    times = []
    for _ in range(options.steps):
        start = time.perf_counter()
        step(x, y)
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(f"{ranks} ranks: median {np.median(times) * 1e3:.2f} ms a step")


if __name__ == "__main__":
    main()
