"""Find or compile object code, and link it into this process.

The name of an imported symbol says where it comes from:

    library:memory:alloc       a function of the support library `memory`, itself cached
    scipy:cython_blas:dgemm    a function that `scipy.linalg.cython_blas` exports
    scipy:cython_special:jv.dd the variant of `jv` with these parameters: see `_parameter_codes`
    malloc                     anything else is already in the process: libc, libm, Python
"""

# Compiling needs this, and it cannot be imported once the main thread has ended.
import concurrent.futures.thread  # noqa: F401
import ctypes
import functools
import importlib
import itertools
import os
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from . import cache
from .cache import ObjectCode
from .host import processor

_ENTER = "library:interpreter:enter"
_METH_O, _METH_FASTCALL = 0x8, 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class NativeModule(NamedTuple):
    """Machine code, mapped for as long as `entry` is referenced."""

    entry: Callable[[int, bytes | int], int]
    from_disk: bool


# Holding the lock across fork keeps a child from inheriting half a compile.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
_library_code: dict[str, ObjectCode] = {}
# llvmlite's handles, which give addresses by name and unmap the code when dropped.
_linked_libraries: dict[str, Any] = {}
_serial_numbers = itertools.count()


def load(source: str) -> NativeModule:
    """Turn a pointer-language module into a callable. Raises RuntimeError if it is faulty."""
    with _lock:
        key = cache.key_of(source)
        cached = cache.read(key)
        code = cached or _compile(lambda build: build.source(source))
        symbols = _link(code)
        entry = _builtin_function(_ENTER, _METH_FASTCALL, symbols["entry"], symbols)
        if not cached:
            _store_libraries([_ENTER, *code.imports])
            cache.write(key, code)
    return NativeModule(entry, from_disk=cached is not None)


@functools.cache
def digest_function() -> Callable[[bytes], int]:
    """`digest` of `library/interpreter.py`."""
    return _builtin_function("library:interpreter:digest", _METH_O)


def address_of(symbol: str) -> int:
    """The address of a `library:` or `scipy:` symbol, loading its provider if need be."""
    provider, module, name = symbol.split(":")
    if provider == "scipy":
        return _scipy_address(module, name)
    return (_linked_libraries.get(module) or _load_library(module))[symbol]


def _load_library(name: str) -> Any:
    with _lock:
        if name not in _linked_libraries:
            if not _find_library(name):
                _keep_library(name, _compile(lambda build: build.library(name)))
            _linked_libraries[name] = _link(_library_code[name])
        return _linked_libraries[name]


def _compile(start: Callable[[Any], Any]) -> ObjectCode:
    """Compile something, and meanwhile the libraries that it lacks."""
    from .build import Build  # imports numba, which a disk hit must not pay for

    with Build() as build:
        pending, libraries = start(build), {}
        wanted = _libraries_of([*pending.imports, _ENTER])
        for name in wanted:
            if name not in libraries and not _find_library(name):
                libraries[name] = build.library(name)
                wanted += _libraries_of(libraries[name].imports)
        for name, library in libraries.items():
            _keep_library(name, library.result())
        return pending.result()


def _libraries_of(symbols: Iterable[str]) -> list[str]:
    return sorted({symbol.split(":")[1] for symbol in symbols if symbol.startswith("library:")})


def _library_key(name: str) -> str:
    return cache.key_of(f"library:{name}")


def _find_library(name: str) -> bool:
    if name not in _library_code and (code := cache.read(_library_key(name))):
        _library_code[name] = code
    return name in _library_code


def _keep_library(name: str, code: ObjectCode) -> None:
    _library_code[name] = code
    cache.write(_library_key(name), code)


def _store_libraries(symbols: Iterable[str]) -> None:
    """Complete the cache for a module: its libraries may have been loaded from another folder."""
    for name in _libraries_of(symbols):
        if cache.read(_library_key(name)) is None:
            _keep_library(name, _library_code[name])
        _store_libraries(_library_code[name].imports)


def _link(code: ObjectCode) -> Any:
    builder = llvm.JITLibraryBuilder().add_current_process()
    for image in code.images:
        builder.add_object_img(image)
    for symbol in code.imports:
        builder.import_symbol(symbol, address_of(symbol))
    for symbol in code.exports:
        builder.export_symbol(symbol)
    return builder.link(_linker(), f"module{next(_serial_numbers)}")


def _builtin_function(symbol: str, flags: int, *held: Any) -> Any:
    """Wrap a function as an extension module would, which is much faster than ctypes."""
    definition = _MethodDefinition(b"entry", address_of(symbol), flags)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    owned = (*held, definition)
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), owned, None)


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=processor().has_jit_link)


def _capsule_signature(capsule: Any) -> bytes:
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    return get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)


def _parameter_codes(capsule: Any) -> str:
    """A letter for each parameter but Cython's own: a double, an integer, or a result's place."""
    listed = _capsule_signature(capsule).decode().partition("(")[2].rstrip(")").split(", ")
    codes = {"double": "d", "long": "l", "Py_ssize_t": "l", "double *": "p"}
    return "".join(codes.get(each, "?") for each in listed if not re.search("_dispatch|_opt", each))


def _special_capsule(name: str, codes: str) -> Any:
    """Cython numbers the variants of a function, and the numbers change with SciPy's releases."""
    for key, capsule in importlib.import_module(
        "scipy.special.cython_special"
    ).__pyx_capi__.items():
        if re.sub(r"^__pyx_fuse_[\d_]+", "", key) == name and _parameter_codes(capsule) == codes:
            return capsule
    raise RuntimeError(f"this release of SciPy has no compiled `{name}`")


def _scipy_address(module: str, name: str) -> int:
    if module == "cython_special":
        capsule = _special_capsule(*name.split("."))
    else:
        capsule = importlib.import_module(f"scipy.linalg.{module}").__pyx_capi__[name]
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = _capsule_signature(capsule)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
