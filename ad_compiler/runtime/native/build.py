"""Compile a generated module, or one of the support libraries, to object code."""

import ast
import contextlib
import copy
import gc
import importlib
import inspect
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from .cache import ObjectCode
from .compiler.backend import Backend
from .compiler.functions import Function, Linkage, SourceError
from .compiler.types import Ptr, f32, f64, i64, int64
from .compiler.unit import Specialisation, lower_units
from .host import default_thread_count
from .library import PRELUDE
from .prelude.scipy_special import kernels_called_in

_FILENAME = "<native>"
# A first call waits for these, and they have no loop that LLVM's costlier passes would improve.
_SCALAR_LIBRARIES = {"crew", "gemm", "interpreter", "memory", "pool", "sequences"}


class PendingCode(NamedTuple):
    """Object code that other threads are still emitting."""

    images: Sequence[Callable[[], bytes]]
    exports: tuple[str, ...]
    imports: tuple[str, ...]

    def result(self) -> ObjectCode:
        gc.collect(1)  # of what the compile has left, since this thread would only wait
        return ObjectCode(tuple(wait() for wait in self.images), self.exports, self.imports)


class Build(contextlib.ExitStack):
    """Within a `with` block, lowers on the calling thread while other threads run LLVM."""

    def __enter__(self) -> "Build":
        # The IRs are many small objects that all stay alive, so collecting among them is wasted.
        if gc.isenabled():
            gc.disable()
            self.callback(gc.enable)
        self._threads = self.enter_context(ThreadPoolExecutor(default_thread_count()))
        return self

    def source(self, source: str) -> PendingCode:
        """Compile a module that ends in `entry`."""
        try:
            entry, others = _define_functions(source)
            kernels = [(each, None) for each in others if each.has_loop and entry.is_driver]
            return self._start([(entry, None)], level=3, kernels=kernels)
        except SourceError as error:
            if error.filename != _FILENAME:
                raise
            quoted = source.splitlines()[error.line - 1].strip() if source.strip() else ""
            raise RuntimeError(f"{error}\n    {quoted}") from error

    def library(self, name: str) -> PendingCode:
        """Compile the shared functions of `library/<name>.py`; `gemm.f32` binds `Real` as well."""
        stem, _, variant = name.partition(".")
        module = importlib.import_module(f"{__package__}.library.{stem}")
        real = {"": None, "f32": f32, "f64": f64}[variant]
        functions = [value for value in vars(module).values() if isinstance(value, Function)]
        own = [each for each in functions if each.linkage is Linkage.SHARED and each.home == stem]
        return self._start([(each, real) for each in own], 1 if stem in _SCALAR_LIBRARIES else 3)

    def _start(
        self, exported: Sequence[Specialisation], level: int, kernels: Sequence[Specialisation] = ()
    ) -> PendingCode:
        exports = tuple(function.symbol(real) for function, real in exported)
        images, symbols = [], set()
        for unit in lower_units(exported, kernels):
            backend = Backend(str(unit.module), unit.late_definitions, level * unit.is_optimised)
            images.append(self._submit(backend))
            symbols |= {function.name for function in unit.module.functions if ":" in function.name}
        return PendingCode(images, exports, tuple(sorted(symbols.difference(exports))))

    def _submit(self, backend: Backend) -> Callable[[], bytes]:
        self.callback(backend.close)
        try:
            return self._threads.submit(backend.emit_object).result
        except RuntimeError:  # no thread can start, as once the main thread has ended
            return backend.emit_object


def _without_body(statement: ast.stmt) -> ast.stmt:
    """Python never runs a function of the module, so it need not compile one."""
    if type(statement) is ast.FunctionDef:
        statement = copy.copy(statement)
        statement.body = [ast.copy_location(ast.Pass(), statement)]
    return statement


def _define_functions(source: str) -> tuple[Function, list[Function]]:
    """Run the `def` statements of a module. Gives its entry, and its other functions."""
    namespace: dict[str, Any] = PRELUDE | kernels_called_in(source)
    try:
        module = ast.parse(source, _FILENAME)
        trees = {x.name: x for x in module.body if type(x) is ast.FunctionDef}
        module.body = list(map(_without_body, module.body))
        exec(compile(module, _FILENAME, "exec", dont_inherit=True), namespace)
        for function in filter(inspect.isfunction, namespace.values()):
            inspect.get_annotations(function)  # from Python 3.14 on, only this evaluates them
    except SyntaxError as error:
        if error.msg.startswith("too many"):  # a limit of Python's, which the program has met
            raise
        raise SourceError(error.msg, _FILENAME, "<module>", error.lineno or 1) from error
    except (NameError, TypeError) as error:  # in an annotation
        frames = traceback.extract_tb(error.__traceback__)
        line = next(frame.lineno for frame in frames if frame.filename == _FILENAME)
        raise SourceError(str(error), _FILENAME, "<module>", line or 1) from error
    for name, value in namespace.items():
        if inspect.isfunction(value) and value is not PRELUDE.get(name):
            namespace[name] = Function(value, Linkage.ENTRY if name == "entry" else Linkage.LOCAL)
            loops = (isinstance(node, ast.For | ast.While) for node in ast.walk(trees[name]))
            namespace[name].tree, namespace[name].has_loop = trees[name], any(loops)
    entry = namespace.get("entry")
    if entry is None or entry.prototype(None)[:2] != (int64, (Ptr[i64], Ptr[i64])):
        message = "expected `def entry(ctx: Ptr[i64], table: Ptr[i64]) -> i64`"
        raise entry.error(message) if entry else SourceError(message, _FILENAME, "<module>", 1)
    return entry, [namespace[name] for name in trees if name != "entry"]
