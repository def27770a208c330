import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(params=["python", "numba"])
def backend(request, monkeypatch):
    monkeypatch.setenv("AD_COMPILER_BACKEND", request.param)
    return request.param


@pytest.fixture
def child(tmp_path):
    """Run a script in a fresh interpreter, and give the lines that it prints."""

    def run(script, **environment):
        (path := tmp_path / "script.py").write_text(script, encoding="utf-8")
        roots = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(roots)}
        done = subprocess.run(
            [sys.executable, path], env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()

    return run
