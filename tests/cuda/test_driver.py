"""How the driver is called, with a stand-in that answers as its documentation says."""

import enum
import importlib.util
import os
import sys
import threading
import types

import numpy as np
import pytest

import ad_compiler as ad

Result = enum.IntEnum(
    "Result", {"CUDA_SUCCESS": 0, "CUDA_ERROR_INVALID_VALUE": 1, "CUDA_ERROR_OUT_OF_MEMORY": 2}
)


class Driver:
    """A copy from pinned memory reads it only when the stream gets there."""

    def __init__(self):
        self.pinned, self.pageable = np.ones(1), np.ones(1)
        self.received, self.queued, self.waits = [], [], 0
        self.contexts = ["the caller's"]

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (Result.CUDA_SUCCESS,)

    def cuCtxPopCurrent(self):
        return Result.CUDA_SUCCESS, self.contexts.pop()

    def cuMemHostGetDevicePointer(self, address, flags):
        is_pinned = address == self.pinned.ctypes.data
        return (Result.CUDA_SUCCESS, 1) if is_pinned else (Result.CUDA_ERROR_INVALID_VALUE, None)

    def cuMemcpyHtoDAsync(self, target, address, nbytes, stream):
        is_pinned = address == self.pinned.ctypes.data
        self.queued.append(self.pinned if is_pinned else self.pageable.copy())
        return (Result.CUDA_SUCCESS,)

    def cuStreamSynchronize(self, stream):
        self.received += [array.item() for array in self.queued]
        self.queued, self.waits = [], self.waits + 1
        return (Result.CUDA_SUCCESS,)

    def cuGraphLaunch(self, executable, stream):
        return (executable,)


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", types.SimpleNamespace(driver=Driver()))
    return sys.modules["cuda.bindings"].driver


@pytest.fixture
def module(driver):
    spec = importlib.util.find_spec("ad_compiler.runtime.cuda.hardware")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def hardware(module):
    hardware = object.__new__(module.Hardware)
    hardware.stream = 0
    return hardware


@pytest.mark.parametrize(("memory", "waits"), [("pageable", 0), ("pinned", 1)])
def test_a_batch_may_be_overwritten_as_soon_as_it_is_uploaded(driver, hardware, memory, waits):
    hardware.upload(512, batch := getattr(driver, memory))
    assert driver.waits == waits
    batch[0] = 2
    hardware.synchronize()
    assert driver.received == [1]


@pytest.mark.parametrize(
    ("result", "error"),
    [
        (Result.CUDA_ERROR_OUT_OF_MEMORY, MemoryError),
        (Result.CUDA_ERROR_INVALID_VALUE, RuntimeError),
    ],
)
def test_an_error_code_is_an_exception(hardware, result, error):
    with pytest.raises(error, match=result.name):
        hardware.replay(types.SimpleNamespace(executable=result))


def test_the_threads_context_is_restored_after_a_failure_too(driver, hardware):
    hardware.lock, hardware._context, hardware._process = threading.RLock(), "ours", os.getpid()
    with pytest.raises(KeyError), hardware.active():
        raise KeyError(driver.contexts.copy()) from None
    with hardware.active():
        assert driver.contexts == ["the caller's", "ours"]
    assert driver.contexts == ["the caller's"]


@pytest.mark.parametrize(
    ("capability", "version", "cause"),
    [((7, 0), 13000, "compute capability 7.0"), ((9, 0), 12040, "driver is for CUDA 12.4")],
)
def test_what_is_too_old_is_named(module, driver, capability, version, cause):
    driver.cuInit = lambda _: (Result.CUDA_SUCCESS,)
    driver.cuDeviceGetCount = driver.cuDeviceGet = lambda *_: (Result.CUDA_SUCCESS, 2)
    names = "COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT"
    values = zip(names, (*capability, 80), strict=True)
    attributes = {f"CU_DEVICE_ATTRIBUTE_{name}": value for name, value in values}
    driver.CUdevice_attribute = types.SimpleNamespace(**attributes)
    driver.cuDeviceGetAttribute = lambda value, _: (Result.CUDA_SUCCESS, value)
    driver.cuDriverGetVersion = lambda: (Result.CUDA_SUCCESS, version)
    with pytest.raises(ad.CompileError, match=cause):
        module.Hardware(1)
    with pytest.raises(ad.CompileError, match="there is no GPU 2"):
        module.Hardware(2)
