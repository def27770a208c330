"""A pytest plugin: at the end, each program's kernels for a real GPU are compiled and assembled.

The simulator accepts code that the compiler rejects. This needs the `cuda` extra, and no GPU:

    PYTHONPATH=tests/cuda pytest -p assembling tests/cuda
"""

import concurrent.futures
import multiprocessing
import os

import pytest

from ad_compiler.codegen.cuda.tuning import BLOCK_THREADS
from ad_compiler.runtime.backends import cuda_backend
from ad_compiler.runtime.cuda import ptx

KERNELS = set()


def assembly_error(text, capability=(9, 0)):
    from cuda.core import Linker, LinkerOptions, ObjectCode

    try:
        code = ObjectCode.from_ptx(ptx.compiled(text, capability).encode())
        Linker(code, options=LinkerOptions(arch="sm_{}{}".format(*capability))).link("cubin")
    except Exception as error:
        return f"def kernel{text}\n{error}"
    return None


@pytest.fixture(autouse=True)
def noting_kernels(monkeypatch):
    original = cuda_backend.lowered

    def lowered(body, inputs, threads=BLOCK_THREADS, offers=()):
        KERNELS.update(text for text, _ in original(body, inputs, offers=offers)[0].kernels)
        return original(body, inputs, threads, offers)

    monkeypatch.setattr(cuda_backend, "lowered", lowered)
    monkeypatch.setenv("AD_COMPILER_VERIFY", "1")  # so that no lowering comes from the disk


def pytest_sessionfinish(session):
    os.environ.pop("NUMBA_ENABLE_CUDASIM", None)
    fresh = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(mp_context=fresh) as pool:
        errors = list(filter(None, pool.map(assembly_error, sorted(KERNELS, key=len)[::-1])))
    print(
        "", *errors, f"{len(KERNELS) - len(errors)} of {len(KERNELS)} kernels assembled", sep="\n"
    )
    if errors or not KERNELS:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
