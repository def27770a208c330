import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def cheap_collections():
    """A thousand small compiles would otherwise scan SciPy's objects again and again."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    """Breadth is cheap on the Python back end. Native tests ask for theirs."""
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")
