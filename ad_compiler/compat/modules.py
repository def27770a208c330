"""The modules that stand for MindSpore's, and what they give for a name that is not provided."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ad_compiler.compat.absent import absent_class, is_class, lacking
from ad_compiler.compat.aliases import PATHS, sources_of
from ad_compiler.compat.askers import import_frames, is_listing, is_optional_import, is_spelled
from ad_compiler.compat.extras import __version__
from ad_compiler.frontend.state.protocols import form
from ad_compiler.runtime.objects.cell import Cell, ParameterTuple
from ad_compiler.runtime.objects.tensor import Parameter, Tensor

_STARRED = {"mindspore.common": ["dtype"]}  # modules that `import *` binds too
_NAMESAKES = {"lazy_inline", "mutable", "recompute"}
# Nearly every module of MindSpore imports these, and programs take them from any.
_EVERYWHERE = {each.__name__: each for each in (Cell, Parameter, ParameterTuple, Tensor)}


class Alias(ModuleType):
    """One of MindSpore's modules, holding the public names of some of this package's.

    Nothing tells an unknown module from an unknown function, so it stands for either.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path, f"Stands for MindSpore's {path}.")
        modules = map(importlib.import_module, sources_of(path))
        offered = {name: getattr(module, name) for module in modules for name in module.__all__}
        vars(self).update(offered, __all__=sorted([*offered, *_STARRED.get(path, ())]))

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module that a function is named after must not hide the function."""
        if not (isinstance(value, Alias) and name in _NAMESAKES and name in self.__all__):
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        """Only `a.name` and `from a import name` find what is not provided.

        `hasattr`, `getattr` and an import in a `try` get the truth, and take their other way.
        """
        if name in _EVERYWHERE:
            return _EVERYWHERE[name]
        path, asker = f"{self.__name__}.{name}", sys._getframe(1)
        # `from a import name` asks first, and would otherwise register a module of that name.
        is_needed = is_spelled(asker) or is_listing(asker)
        if (
            name.endswith("__")
            or not is_needed
            or (is_optional_import(import_frames(asker)[-1]) and path not in PATHS)
        ):
            raise AttributeError(lacking(path))
        return _absent(path)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(lacking(self.__name__))

    def __repr__(self) -> str:
        return f"<module {self.__name__!r}>" if self.__all__ else f"<{lacking(self.__name__)}>"


@form(Alias.__call__)
def _call_absent(machine: Any, absent: Any, /, *args: Any, **kwargs: Any) -> Any:
    return absent()


@functools.cache
def _absent(path: str) -> Any:
    return absent_class(path) if is_class(path) else Alias(path)


def _holds_something(path: str) -> bool:
    return any(f"{each}.".startswith(f"{path}.") for each in PATHS)


class _Distribution(importlib.metadata.Distribution):
    """Libraries ask `importlib.metadata` whether MindSpore is installed."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: mindspore\nVersion: {__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path


class Finder(MetaPathFinder, Loader):
    """Finds every module below `mindspore`."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] != "mindspore" or is_class(fullname):
            return None
        frames = import_frames(sys._getframe(1))
        # What `from a import name` looks for in a family of modules may well be a function.
        is_in_family = sources_of(fullname) and not any(map(is_listing, frames))
        is_there = is_in_family or _holds_something(fullname)
        if is_optional_import(frames[-1]) and not is_there:
            return None
        return ModuleSpec(fullname, self, is_package=True)

    def find_distributions(self, context: Any = None) -> list[_Distribution]:
        """Only by name: a list of what is installed stays true."""
        return [_Distribution()] if getattr(context, "name", None) == "mindspore" else []

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Alias(spec.name) if sources_of(spec.name) else _absent(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Libraries count on MindSpore's having imported `PIL.Image`."""
        if module.__name__ == "mindspore" and importlib.util.find_spec("PIL"):
            importlib.import_module("PIL.Image")
