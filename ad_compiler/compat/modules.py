"""The modules that stand for MindSpore's, and what they give for a name that is not provided."""

from __future__ import annotations

import dis
import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ad_compiler.compat.aliases import sources_of
from ad_compiler.compat.extras import __version__
from ad_compiler.frontend.state.protocols import form

_SPELLED = {"IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD"}
# Only older releases have these. Libraries try them first, and then take their other way.
_REMOVED = {"mindspore.nn.transformer"}
_NAMESAKES = {"lazy_inline", "mutable", "recompute"}


def _lacking(path: str) -> str:
    return f"ad_compiler does not provide {path}"


def _require_spelled(path: str) -> None:
    """Let only `a.name` and `from a import name` find what is not provided.

    So `hasattr` and `getattr` tell the truth, and a program that asks takes its other way.
    """
    caller = sys._getframe(2)
    instruction = dis.opname[caller.f_code.co_code[caller.f_lasti]]
    if instruction not in _SPELLED or path.endswith("__"):
        raise AttributeError(_lacking(path))


def _is_class(path: str) -> bool:
    return path.rpartition(".")[2].lstrip("_")[:1].isupper()


class _AbsentType(type):
    _path: str

    def __getattr__(cls, name: str) -> Any:
        _require_spelled(f"{cls._path}.{name}")
        return _absent(f"{cls._path}.{name}")

    def __bool__(cls) -> bool:
        """A capitalised name may be a constant, and then no answer would be right."""
        if cls.__name__.isupper():
            raise NotImplementedError(_lacking(cls._path))
        return True


class _Absent(metaclass=_AbsentType):
    """A class that can be named, subclassed and tested for, but not used."""

    _path = "mindspore"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Programs make operators up front, also for paths that they never take.
        if not cls._path.startswith("mindspore.ops."):
            raise NotImplementedError(_lacking(cls._path))
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(_lacking(type(self)._path))

    def add_prim_attr(self, *hints: Any, **named: Any) -> Any:
        return self

    recompute = set_device = shard = add_prim_attr

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_lacking(type(self)._path))


class Alias(ModuleType):
    """One of MindSpore's modules, holding the public names of some of this package's.

    Nothing tells an unknown module from an unknown function, so it stands for either.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path, f"Stands for MindSpore's {path}.")
        modules = map(importlib.import_module, sources_of(path))
        offered = {name: getattr(module, name) for module in modules for name in module.__all__}
        vars(self).update(offered, __all__=sorted(offered))

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module that a function is named after must not hide the function."""
        if not (isinstance(value, Alias) and name in _NAMESAKES and name in self.__all__):
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        _require_spelled(f"{self.__name__}.{name}")
        return _absent(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(_lacking(self.__name__))

    def __repr__(self) -> str:
        return f"<module {self.__name__!r}>" if self.__all__ else f"<{_lacking(self.__name__)}>"


@form(Alias.__call__, _Absent.__call__)
def _call_absent(machine: Any, absent: Any, /, *args: Any, **kwargs: Any) -> Any:
    return absent()


@functools.cache
def _absent(path: str) -> Any:
    if not _is_class(path):
        return Alias(path)
    home, _, name = path.rpartition(".")
    cls = _AbsentType(name, (_Absent,), {"_path": path, "__module__": home})
    form(cls)(lambda machine, *args, **kwargs: cls())
    return cls


class _Distribution(importlib.metadata.Distribution):
    """Libraries ask `importlib.metadata` whether MindSpore is installed."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: mindspore\nVersion: {__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path


class Finder(MetaPathFinder, Loader):
    """Finds every module below `mindspore`."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] != "mindspore" or _is_class(fullname) or fullname in _REMOVED:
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
