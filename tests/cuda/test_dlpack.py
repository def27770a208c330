"""Capsules for device memory, read as `dlpack.h` lays them out."""

import ctypes
import gc
import struct

import numpy as np
import pytest

import ad_compiler as ad
from ad_compiler.ir.types import BFLOAT16


@pytest.fixture
def resident(device, monkeypatch):
    monkeypatch.setattr(device, "ordinal", device.ordinal or 0)
    double = ad.compile(lambda x: x + x)
    return lambda dtype=np.float32: double(ad.Tensor(np.arange(6).reshape(2, 3).astype(dtype)))


def described(capsule, name):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    at = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    at += struct.calcsize("IIPPQ") * name.endswith(b"versioned")
    layout = struct.Struct("PiiiBBHPPQ")
    data, *fields, shape, _, offset = layout.unpack(ctypes.string_at(at, layout.size))
    return data + offset, fields, struct.unpack("qq", ctypes.string_at(shape, 16))


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, 2), (BFLOAT16, 4), (np.int64, 0)])
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_the_capsule_names_the_device_and_its_memory(dtype, code, version, resident, traffic):
    tensor = resident(dtype)
    assert tensor.__dlpack_device__() == (2, 0)
    capsule = tensor.__dlpack__(stream=1, max_version=version)
    address, fields, shape = described(capsule, b"dltensor" + b"_versioned" * bool(version))
    assert address == tensor.__cuda_array_interface__["data"][0] and not traffic["download"]
    assert (fields, shape) == ([2, 0, 2, code, 8 * tensor.itemsize, 1], (2, 3))


@pytest.mark.parametrize("copy", [None, True])
def test_the_memory_lives_as_long_as_the_capsule(copy, resident, device):
    tensor = resident()
    capsule = tensor.__dlpack__(dl_device=(2, 0), copy=copy)
    address = described(capsule, b"dltensor")[0]
    assert (address == tensor.__cuda_array_interface__["data"][0]) == (not copy)
    del tensor
    gc.collect()
    assert all(address not in free for free in device.pool._free.values())
    with device.active():
        device.download(found := np.empty(6, np.float32), address)
    assert found.tolist() == [0, 2, 4, 6, 8, 10]
    del capsule
    assert any(address in free for free in device.pool._free.values())


def test_numpy_still_gets_host_memory(resident):
    assert np.from_dlpack(resident()).tolist() == [[0, 2, 4], [6, 8, 10]]
