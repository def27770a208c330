import pytest

import ad_compiler as ad


@pytest.fixture(autouse=True)
def python_backend(monkeypatch):
    """Breadth is cheap on the Python back end. Native tests ask for theirs."""
    monkeypatch.setenv("AD_COMPILER_BACKEND", "python")


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    """A decorator that leaves a function alone, or compiles it."""
    return (lambda function: function) if request.param == "eager" else ad.compile
