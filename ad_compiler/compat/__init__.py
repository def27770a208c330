"""Run MindSpore programs unchanged: call `install()`, or use `pytest -p ad_compiler.compat`."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ad_compiler.compat.aliases import PATHS

__all__ = ["install"]


class _Alias(ModuleType):
    """One of MindSpore's modules, holding the public names of some of this package's."""

    def __init__(self, path: str, sources: tuple[str, ...]) -> None:
        super().__init__(path, f"An alias of {', '.join(sources)}.")
        self.__path__: list[str] = []
        self.__spec__ = ModuleSpec(path, None, is_package=True)
        modules = map(importlib.import_module, sources)
        offered = {name: getattr(module, name) for module in modules for name in module.__all__}
        vars(self).update(offered, __all__=sorted(offered))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ad_compiler does not provide {self.__name__}.{name}")


def install() -> None:
    """Make `import mindspore` and its submodules resolve to this package, in this process."""
    present = sys.modules.get("mindspore")
    if isinstance(present, _Alias):
        return
    if present is not None:
        raise RuntimeError("MindSpore is already imported; call compat.install() before that")
    aliases = {path: _Alias(path, sources) for path, sources in PATHS.items()}
    for path, alias in aliases.items():
        parent, _, name = path.rpartition(".")
        if parent:
            setattr(aliases[parent], name, alias)
    sys.modules.update(aliases)


def pytest_load_initial_conftests() -> None:
    install()


def pytest_configure(config: Any) -> None:
    # MindSpore's tests carry marks that pick machines in its own CI.
    marks = r"Unknown pytest\.mark\.(level\d|platform_|env_)"
    config.addinivalue_line("filterwarnings", f"ignore:{marks}")
