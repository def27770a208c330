"""These tests use the simulator, unless `AD_COMPILER_DEVICE=cuda` is set without it."""

import collections
import os

import nvidia_stand_ins as stand_ins
import pytest

from ad_compiler.runtime.backends.cuda_backend import ALL_OFFERS
from ad_compiler.runtime.cuda import current_device


@pytest.fixture(autouse=True)
def device(monkeypatch):
    if os.environ.get("AD_COMPILER_DEVICE") != "cuda":
        # numba must have read its settings already, or its other users would get the simulator.
        import numba.cuda  # noqa: F401

        monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
        monkeypatch.setenv("AD_COMPILER_DEVICE", "cuda")
    monkeypatch.delenv("AD_COMPILER_BACKEND", raising=False)
    return current_device()


@pytest.fixture
def traffic(device, monkeypatch):
    """The arguments of each call of the device, by method."""
    calls = collections.defaultdict(list)

    def watch(name, original):
        def watched(*arguments):
            calls[name].append(arguments)
            return original(*arguments)

        monkeypatch.setattr(device, name, watched)

    for name in (
        "allocate",
        "copy",
        "download",
        "graph",
        "launch",
        "replay",
        "synchronize",
        "upload",
    ):
        watch(name, getattr(device, name))
    return calls


@pytest.fixture
def libraries(device, monkeypatch):
    """The simulator with stand-ins for the vendor's libraries, as yet unproved."""
    if not hasattr(device, "_bytes"):
        pytest.skip("the stand-ins work on the simulator's memory")
    found = stand_ins.Libraries(device)
    monkeypatch.setattr(device, "stream", 7, raising=False)
    for name in ("blas", "dnn", "solver"):
        opened = getattr(stand_ins.module(monkeypatch, name, found), name.title())(device)
        monkeypatch.setattr(device, name, opened)
    changes = {"offers": ALL_OFFERS, "verdicts": {}, "formulas": {}, "needs_proofs": True}
    for name, value in changes.items():
        monkeypatch.setattr(device, name, value)
    device.release_idle()  # an earlier test's graph would call its own stand-ins
    yield found
    device.release_idle()
