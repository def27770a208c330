import pytest


@pytest.fixture
def python_backend(monkeypatch):
    """Breadth is cheap on the Python back end."""
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


@pytest.fixture
def native_backend(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")


@pytest.fixture(params=["python", "numba"])
def backend(request, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", request.param)
    return request.param
