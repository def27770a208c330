"""The time of a data-parallel training step, alone or under `mpiexec`.

`--ranks 1 2 4` starts a job of each size, with one thread a rank, and reports the scaling.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import ad_compiler as ad
import harness
from ad_compiler import Tensor, communication, nn


def scaling(options):
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not mpiexec:
        sys.exit('There is no mpiexec: pip install ".[mpi]"')
    script = [sys.executable, __file__, f"--batch={options.batch}", f"--steps={options.steps}"]
    environment, times = os.environ | {"AD_COMPILER_NUM_THREADS": "1"}, {}
    for ranks in options.ranks:
        output = subprocess.check_output([mpiexec, "-n", str(ranks), *script], env=environment)
        times[ranks] = float(re.search(rb"median (\S+) ms", output)[1])
    rows = [(ranks, each, times[options.ranks[0]] / each) for ranks, each in times.items()]
    harness.print_table(["ranks", "ms a step", "speed-up"], rows)


def one_job(options):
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1024, help="of all ranks together")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--ranks", type=int, nargs="+", help="the sizes of job to compare")
    options = parser.parse_args()
    (scaling if options.ranks else one_job)(options)


if __name__ == "__main__":
    main()
