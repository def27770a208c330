import pytest


@pytest.fixture
def load(tmp_path):
    """Save source text or bytes to a file, run it, and give its variables."""

    def run(source, name="model.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else source.encode())
        namespace = {"__name__": "model", "__file__": str(path)}
        exec(compile(path.read_bytes(), str(path), "exec"), namespace)
        return namespace

    return run


@pytest.fixture
def simulator(monkeypatch):
    """`device="cuda"` runs on the simulator."""
    import numba.cuda  # noqa: F401  # first, or numba's other users would get the simulator

    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
