"""Run MindSpore programs unchanged: call `install()`, or use `pytest -p ad_compiler.compat`."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ad_compiler.compat.aliases import PATHS
from ad_compiler.compat.modules import Alias, Finder

__all__ = ["install"]


def install() -> None:
    """Make `import mindspore` and its submodules resolve to this package, in this process."""
    present = sys.modules.get("mindspore")
    if isinstance(present, Alias):
        return
    if present is not None:
        raise RuntimeError("MindSpore is already imported; call compat.install() before that")
    sys.meta_path.insert(0, Finder())
    for path in PATHS:
        importlib.import_module(path)


def pytest_load_initial_conftests() -> None:
    install()


def pytest_configure(config: Any) -> None:
    # MindSpore's tests carry marks that pick machines in its own CI.
    marks = r"Unknown pytest\.mark\.(level\d|platform_|env_)"
    config.addinivalue_line("filterwarnings", f"ignore:{marks}")
