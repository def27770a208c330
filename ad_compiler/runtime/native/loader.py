"""Find or compile object code, and link it into this process.

The name of an imported symbol says where it comes from:

    library:memory:alloc       a function of the support library `memory`, itself cached
    scipy:cython_blas:dgemm    a function that `scipy.linalg.cython_blas` exports
    malloc                     anything else is already in the process: libc, libm, Python
"""

import ctypes
import functools
import importlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from . import cache
from .cache import ObjectCode
from .host import processor

_ENTER = "library:interpreter:enter"
_METH_FASTCALL = 0x80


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


class _Library(NamedTuple):
    code: ObjectCode
    symbols: Any  # llvmlite's handle: gives addresses by name, and unmaps the code when dropped


# LLVM's state is global. Holding the lock across fork keeps a child from inheriting half a compile.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_libraries: dict[str, _Library] = {}
_serial_numbers = itertools.count()


def load(source: str) -> NativeModule:
    """Turn a pointer-language module into a callable. Raises RuntimeError if it is faulty."""
    with _lock:
        key = cache.key_of(source)
        cached = cache.read(key)
        code = cached or _compile_source(source)
        symbols = _link(code)
        entry = _builtin_function(symbols)
        if not cached:
            cache.write(key, code)
            _store_libraries([_ENTER, *code.imports])
    return NativeModule(entry, from_disk=cached is not None)


def address_of(symbol: str) -> int:
    """The address of a `library:` or `scipy:` symbol, loading its provider if need be."""
    provider, module, name = symbol.split(":")
    if provider == "scipy":
        return _scipy_address(module, name)
    return (_libraries.get(module) or _load_library(module)).symbols[symbol]


def _load_library(name: str) -> _Library:
    with _lock:
        if name not in _libraries:
            key = _library_key(name)
            code = cache.read(key)
            if code is None:
                from .build import compile_library

                code = compile_library(name)
                cache.write(key, code)
            _libraries[name] = _Library(code, _link(code))
        return _libraries[name]


def _library_key(name: str) -> str:
    return cache.key_of(f"library:{name}")


def _store_libraries(imports: Iterable[str]) -> None:
    """Complete the cache for a module: its libraries may have been loaded from another folder."""
    for name in {symbol.split(":")[1] for symbol in imports if symbol.startswith("library:")}:
        key, library = _library_key(name), _libraries[name].code
        if cache.read(key) is None:
            cache.write(key, library)
        _store_libraries(library.imports)


def _compile_source(source: str) -> ObjectCode:
    from .build import compile_source  # imports numba, which a disk hit must not pay for

    return compile_source(source)


def _link(code: ObjectCode) -> Any:
    builder = llvm.JITLibraryBuilder().add_object_img(code.image).add_current_process()
    for symbol in code.imports:
        builder.import_symbol(symbol, address_of(symbol))
    for symbol in code.exports:
        builder.export_symbol(symbol)
    return builder.link(_linker(), f"module{next(_serial_numbers)}")


def _builtin_function(symbols: Any) -> Any:
    """Wrap a module's entry as an extension module would, which is much faster than ctypes."""
    definition = _MethodDefinition(b"entry", address_of(_ENTER), _METH_FASTCALL)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    owned = (symbols["entry"], symbols, definition)
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), owned, None)


@functools.cache
def _linker() -> Any:
    processor()  # initialises LLVM's native target
    return llvm.create_lljit_compiler(use_jit_link=True)


def _scipy_address(module: str, name: str) -> int:
    capsule = importlib.import_module(f"scipy.linalg.{module}").__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
