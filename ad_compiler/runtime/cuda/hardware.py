"""A real GPU, through the CUDA driver.

Work goes to the primary context and the legacy default stream, so it stays in order with that of
PyTorch and CuPy.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from ad_compiler.codegen.cuda.driver import REPORT_WORDS
from ad_compiler.codegen.cuda.tuning import BLOCK_THREADS
from ad_compiler.runtime.cuda import ptx
from ad_compiler.runtime.cuda.device import Array, Command, Device, Grid, unavailable

# With more blocks than this for each multiprocessor, threads take several rows instead.
_BLOCKS_PER_PROCESSOR = 16
# What CUDA 13 supports.
_OLDEST_CAPABILITY, _OLDEST_DRIVER = (7, 5), 13000


def _checked(outcome: tuple[Any, ...]) -> Any:
    if outcome[0]:
        name = outcome[0].name
        kind = MemoryError if name == "CUDA_ERROR_OUT_OF_MEMORY" else RuntimeError
        raise kind(f"the CUDA driver reports {name}")
    return outcome[1] if len(outcome) > 1 else None


def _gpu(index: int) -> Any:
    try:
        _checked(driver.cuInit(0))
        count = _checked(driver.cuDeviceGetCount())
    except (OSError, RuntimeError) as error:
        cause = f"no NVIDIA GPU was found ({str(error).splitlines()[0]})"
        raise unavailable(cause, "Check that `nvidia-smi` lists one") from None
    if index >= count:
        raise unavailable(f"there is no GPU {index}", f"Choose a device_id below {count}")
    return _checked(driver.cuDeviceGet(index))


def _require_recent(capability: tuple[int, int], version: int) -> None:
    if capability < _OLDEST_CAPABILITY:
        cause = "the GPU has compute capability {}.{}".format(*capability)
        raise unavailable(cause, "Use one of {}.{} or more".format(*_OLDEST_CAPABILITY))
    if version < _OLDEST_DRIVER:
        cause = f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}"
        raise unavailable(cause, f"Install one for CUDA {_OLDEST_DRIVER // 1000}")


class _Graph:
    def __init__(self, executable: Any) -> None:
        self.executable = executable
        weakref.finalize(self, driver.cuGraphExecDestroy, executable).atexit = False


class Hardware(Device):
    threads = BLOCK_THREADS

    def __init__(self, index: int) -> None:
        gpu, self.ordinal, self._process = _gpu(index), index, os.getpid()
        major, minor, processors = (
            _checked(
                driver.cuDeviceGetAttribute(
                    getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{x}"), gpu
                )
            )
            for x in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MULTIPROCESSOR_COUNT",
            )
        )
        self._target = (major, minor), _checked(driver.cuDriverGetVersion())
        _require_recent(*self._target)
        self.description = f"available, of compute capability {major}.{minor}"
        self.most_blocks = processors * _BLOCKS_PER_PROCESSOR
        self._functions: dict[str, Any] = {}
        # By name, since an environment variable can give stream 0 another meaning.
        self.stream = driver.CUstream(driver.CU_STREAM_LEGACY)
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(gpu))
        with self._in_context():
            self._open()

    def _open(self) -> None:
        apart = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        self._capturing = _checked(driver.cuStreamCreate(apart))
        words = _checked(driver.cuMemHostAlloc(8 * REPORT_WORDS, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        report = int(_checked(driver.cuMemHostGetDevicePointer(words, 0)))
        super().__init__(
            report, np.ctypeslib.as_array((ctypes.c_int64 * REPORT_WORDS).from_address(words))
        )
        if importlib.util.find_spec("nvmath"):
            from ad_compiler.runtime.cuda.blas import Blas

            with contextlib.suppress(OSError, RuntimeError):  # the binding, but no library
                self.blas = Blas(self)
        is_ampere = self._target[0] >= (8, 0)
        if self.blas:
            self.offers += ("bfloat16",) * is_ampere + ("float16",)
        if importlib.util.find_spec("cudnn"):
            self.offers += ("attention",) * is_ampere + ("convolution",)

    @functools.cached_property
    def dnn(self) -> Any:
        """Opened at its first use, because that is slow. If it cannot be, the formulas run."""
        with contextlib.suppress(Exception):
            from ad_compiler.runtime.cuda.dnn import Dnn

            return Dnn(self)
        return None

    @functools.cached_property
    def solver(self) -> Any:
        with contextlib.suppress(Exception):
            from ad_compiler.runtime.cuda.solver import Solver

            return Solver(self)
        return None

    @contextlib.contextmanager
    def _in_context(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise RuntimeError("CUDA does not survive fork: start the process with 'spawn'")
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self.lock, self._in_context():
            yield

    def admit(self, address: int, stream: int | None) -> None:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        home = _checked(driver.cuPointerGetAttribute(ordinal, address)) if address else self.ordinal
        if home != self.ordinal:
            raise ValueError(f"this array is on GPU {home}, but device_id is {self.ordinal}")
        if stream is not None:
            _checked(driver.cuStreamSynchronize(driver.CUstream(stream)))

    def allocate(self, nbytes: int) -> int | None:
        outcome = driver.cuMemAlloc(nbytes)
        is_full = outcome[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        return None if is_full else int(_checked(outcome))

    def release(self, address: int) -> None:
        self.synchronize()
        _checked(driver.cuMemFree(address))

    def upload(self, target: int, source: Array) -> None:
        if source.size:
            address = source.__array_interface__["data"][0]
            _checked(driver.cuMemcpyHtoDAsync(int(target), address, source.nbytes, self.stream))
            # The driver has staged pageable memory by now, but it reads pinned memory later.
            is_pinned = not driver.cuMemHostGetDevicePointer(address, 0)[0]
            if is_pinned:
                self.synchronize()

    def download(self, target: Array, source: int) -> None:
        if target.size:
            address = target.__array_interface__["data"][0]
            _checked(driver.cuMemcpyDtoHAsync(address, int(source), target.nbytes, self.stream))
        self.synchronize()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        _checked(driver.cuMemcpyDtoDAsync(int(target), int(source), max(nbytes, 1), self.stream))

    def synchronize(self) -> None:
        _checked(driver.cuStreamSynchronize(self.stream))

    def load(self, texts: Sequence[str]) -> None:
        missing = [text for text in dict.fromkeys(texts) if text not in self._functions]
        images, compiles = ptx.cached(missing, *self._target)
        self.compiles += compiles
        for text, image in zip(missing, images, strict=True):
            module = _checked(driver.cuModuleLoadData(image + b"\0"))
            (name,) = re.findall(rb"\.entry\s+([\w$]+)", image)
            self._functions[text] = _checked(driver.cuModuleGetFunction(module, name))

    def function(self, text: str) -> Any:
        self.load([text])
        return self._functions[text]

    def launch(self, function: Any, blocks: Grid, threads: int, arguments: Sequence[int]) -> None:
        count = len(arguments)
        words = (ctypes.c_int64 * (2 * count))(*arguments)  # and then a pointer to each
        first = ctypes.addressof(words)
        words[count:] = list(range(first, first + 8 * count, 8))
        shape = *((blocks, 1) if isinstance(blocks, int) else blocks), 1, threads, 1, 1
        _checked(driver.cuLaunchKernel(function, *shape, 0, self.stream, first + 8 * count, 0))

    def graph(self, commands: Sequence[Command]) -> _Graph:
        """Captured from a stream, since that is the only way to put cuBLAS in a graph."""
        usual, self.stream = self.stream, self._capturing
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        replace = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        last_nodes: list[list[Any]] = []
        try:
            _checked(driver.cuStreamBeginCapture(self.stream, mode))
            for command in commands:
                nodes = [node for number in command.after for node in last_nodes[number]]
                _checked(
                    driver.cuStreamUpdateCaptureDependencies(
                        self.stream, nodes, None, len(nodes), replace.value
                    )
                )
                command.function(*command.arguments)
                _checked(state := driver.cuStreamGetCaptureInfo(self.stream))
                # The handles that it gives point into an array which the next call overwrites.
                last_nodes.append([driver.CUgraphNode(int(node)) for node in state[4]])
        finally:
            ended, self.stream = driver.cuStreamEndCapture(self.stream), usual
        try:
            return _Graph(_checked(driver.cuGraphInstantiate(_checked(ended), 0)))
        finally:
            driver.cuGraphDestroy(ended[1])

    def replay(self, graph: _Graph) -> None:
        _checked(driver.cuGraphLaunch(graph.executable, self.stream))
