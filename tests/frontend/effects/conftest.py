import pytest


@pytest.fixture(params=["python", "numba"])
def backend(request, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", request.param)
