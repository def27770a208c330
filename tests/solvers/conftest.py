import pytest


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    """Breadth is cheap on the Python back end. Native tests ask for theirs."""
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", "numba")
