"""The steps of GPT-2 small and ResNet-18 at a GPU's batch size, on a device that only counts.

From `tests/`, `python -m counting_device` prints their launches and memory. With `--assemble` it
also assembles each kernel for sm_80 and sm_90.
"""

import collections
import importlib
import itertools
import sys
import types
from pathlib import Path

import numpy as np

from ad_compiler import compat
from ad_compiler.codegen.cuda.tuning import BLOCK_THREADS
from ad_compiler.runtime.backends import cuda_backend
from ad_compiler.runtime.cuda import programs
from ad_compiler.runtime.cuda.device import Device
from ad_compiler.runtime.cuda.memory import Borrowed
from ad_compiler.runtime.cuda.planning import recorded
from ad_compiler.runtime.cuda.run import Run
from ad_compiler.transforms.pipeline import Calls

ROOT = Path(__file__).parents[1]


class Counting(Device):
    """Its cuDNN takes all that the real one documents, and needs no workspace."""

    threads, most_blocks, offers, needs_proofs = BLOCK_THREADS, 2112, cuda_backend.ALL_OFFERS, False
    release = upload = download = copy = synchronize = launch = graph = replay = lambda *_: None

    def __init__(self):
        self.sizes, self.texts, self.calls = [], set(), collections.Counter()
        super().__init__(0, np.zeros(1))
        self.dnn = types.SimpleNamespace(planned=self.dnn_plan)
        self.blas = types.SimpleNamespace(planned=self.blas_plan, workspace=lambda: self.space)
        self.space, self.blas.error = self.pool.empty(1), ()

    def allocate(self, nbytes):
        self.sizes.append(nbytes)
        return len(self.sizes) << 40

    def function(self, text):
        self.texts.add(text)
        return text

    def dnn_plan(self, name, operands, results, attrs):
        is_supported = operands[0].dtype.itemsize == 2 or not name.startswith("attention")
        return is_supported and types.SimpleNamespace(call=f"cuDNN {name}", workspace=0)

    def blas_plan(self, dtypes, *_):
        return f"cuBLAS {dtypes[0]}"


class Surveyed(Run):
    """Notes the size of each temporary."""

    def __init__(self, device):
        super().__init__(device)
        self.sizes = []
        self.empty = lambda nbytes: self.sizes.append(nbytes) or Borrowed.of(0, nbytes)

    def queue(self, *_):
        pass


def counted(name, half):
    """The device after one step has been recorded, with the `sizes` of what that allocated."""
    data, models = map(importlib.import_module, ("large_data", "large_models"))
    step, batch = models.training(name, "cuda", half)
    job, device = step.job(batch, {})[1], Counting()
    body = job.differentiated(Calls.NONE, device.offers).body
    lowered, _ = cuda_backend.lowered(body, job.inputs, device.threads, device.offers)
    given = [
        data.BATCHES[name, "cuda"][0] if dtype is None else device.pool.empty(1)
        for dtype in (*lowered.array_dtypes, *(x.dtype for x in lowered.constants))
    ]
    entry = programs.loaded(device, lowered)
    entry(surveyed := Surveyed(device), *given)
    device.blocks = surveyed.sizes
    device.sizes.clear()
    recording, _ = recorded(device, lambda run: entry(run, *given))
    for function, arguments, _ in recording.commands:
        is_shared = function == device.launch and str(arguments[0]).startswith("(status, table)")
        device.calls[
            function if type(function) is str else "updates" if is_shared else "other"
        ] += 1
    return device


def main(assembles):
    sys.path += [str(ROOT / "benchmarks"), str(ROOT / "tests/cuda")]
    compat.install()
    errors = []
    for name, half in itertools.product(("gpt2", "resnet18"), (False, True)):
        device = counted(name, half)
        print(
            f"{name}{'/16' * half}: {sum(device.sizes) >> 20} MiB,", dict(device.calls), flush=True
        )
        for capability in [(8, 0), (9, 0)] * assembles:
            assembly_error = importlib.import_module("assembling").assembly_error
            found = list(filter(None, (assembly_error(x, capability) for x in device.texts)))
            print(
                *found,
                f"  {len(device.texts) - len(found)} of {len(device.texts)} for {capability}",
            )
            errors += found
    return bool(errors)


if __name__ == "__main__":
    sys.exit(main("--assemble" in sys.argv))
