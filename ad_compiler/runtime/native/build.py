"""Compile a generated module, or one of the support libraries, to object code."""

import importlib
import inspect
import traceback
from typing import Any

from .cache import ObjectCode
from .compiler.functions import Function, Linkage, SourceError
from .compiler.types import Ptr, f32, f64, i64, int64
from .compiler.unit import compile_functions
from .library import PRELUDE

_FILENAME = "<native>"
# A first call waits for these, and they have no loop that LLVM's costlier passes would improve.
_SCALAR_LIBRARIES = {"gemm", "interpreter", "memory", "pool", "sequences"}


def compile_source(source: str) -> ObjectCode:
    """Compile a module that ends in `entry`."""
    try:
        return compile_functions([(_define_functions(source), None)])
    except SourceError as error:
        if error.filename != _FILENAME:
            raise
        quoted = source.splitlines()[error.line - 1].strip() if source.strip() else ""
        raise RuntimeError(f"{error}\n    {quoted}") from error


def compile_library(name: str) -> ObjectCode:
    """Compile the shared functions of `library/<name>.py`; `gemm.f32` binds `Real` as well."""
    stem, _, variant = name.partition(".")
    module = importlib.import_module(f"{__package__}.library.{stem}")
    real = {"": None, "f32": f32, "f64": f64}[variant]
    functions = [value for value in vars(module).values() if isinstance(value, Function)]
    own = [each for each in functions if each.linkage is Linkage.SHARED and each.home == stem]
    return compile_functions([(each, real) for each in own], stem not in _SCALAR_LIBRARIES)


def _define_functions(source: str) -> Function:
    """Run the `def` statements of a module and return its entry."""
    namespace: dict[str, Any] = dict(PRELUDE)
    try:
        exec(compile(source, _FILENAME, "exec", dont_inherit=True), namespace)
    except SyntaxError as error:
        raise SourceError(error.msg, _FILENAME, "<module>", error.lineno or 1) from error
    except (NameError, TypeError) as error:  # in an annotation
        frames = traceback.extract_tb(error.__traceback__)
        line = next(frame.lineno for frame in frames if frame.filename == _FILENAME)
        raise SourceError(str(error), _FILENAME, "<module>", line or 1) from error
    for name, value in namespace.items():
        if inspect.isfunction(value):
            namespace[name] = Function(value, Linkage.ENTRY if name == "entry" else Linkage.LOCAL)
    entry = namespace.get("entry")
    if entry is None or entry.prototype(None)[:2] != (int64, (Ptr[i64], Ptr[i64])):
        message = "expected `def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64`"
        raise entry.error(message) if entry else SourceError(message, _FILENAME, "<module>", 1)
    return entry
