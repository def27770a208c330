"""`compile`: a callable that keeps one launcher for each signature that it has met."""

from __future__ import annotations

import functools
import threading
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ad_compiler.frontend.inputs import History
from ad_compiler.frontend.machine import Machine
from ad_compiler.frontend.objects import get_attribute
from ad_compiler.frontend.protocols import Versioned, form
from ad_compiler.frontend.specialize import Program, deep_stack, specialize
from ad_compiler.ir.nodes import Block
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.staging import active
from ad_compiler.runtime import context
from ad_compiler.runtime.cell import Cell
from ad_compiler.runtime.launcher import MISS, Launcher, build_launcher
from ad_compiler.runtime.native_backend import NativeProgram
from ad_compiler.runtime.python_backend import PythonProgram
from ad_compiler.runtime.staged_cells import run_cell
from ad_compiler.transforms.pipeline import differentiated

MOST_SIGNATURES = 64
# After so many compiles of one function, its user is told once.
SUSPICIOUS_COMPILES = 12

# The frontend changes the recursion limit, and numba compiles one function at a time anyway.
_compiling = threading.RLock()


class CacheInfo(NamedTuple):
    """`compiles` and `disk_hits` count signatures; `hits`, calls that found theirs in memory."""

    compiles: int
    hits: int
    disk_hits: int
    signatures: int


@dataclass
class _Cache:
    launchers: list[Launcher] = field(default_factory=list)  # the most recently used first
    history: History = field(default_factory=History)
    transforms: dict[Any, Compiled] = field(default_factory=dict)
    compiles: int = 0
    hits: int = 0
    disk_hits: int = 0


def name_of(callee: Any) -> str:
    callee = getattr(callee, "func", callee)
    name = getattr(getattr(callee, "definition", None), "name", None) or getattr(
        callee, "__name__", ""
    )
    return "function" if name == "<lambda>" else name or type(callee).__name__.lower()


class Compiled(Versioned):
    """A call is `callee(*leading, *args, **kwargs)`, compiled."""

    def __init__(
        self, like: Any, callee: Any, *leading: Any, options: dict[str, Any] | None = None
    ) -> None:
        if isinstance(like, types.FunctionType | Compiled):
            functools.update_wrapper(self, like, updated=())
        vars(self).update(_call=(callee, *leading), _options=options or {}, _cache=_Cache())
        vars(self).update(__name__=name_of(like), _like=like)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (machine := active()) is not None:
            return _inline(machine, self, *args, **kwargs)  # type: ignore[arg-type]
        cache = self._cache
        launchers = cache.launchers
        for launch in launchers:
            if (result := launch(args, kwargs)) is not MISS:
                cache.hits += 1
                if launch is not launchers[0]:
                    cache.launchers = [
                        launch,
                        *(other for other in launchers if other is not launch),
                    ]
                return result
        if (result := self._add_signature(args, kwargs)(args, kwargs)) is MISS:
            raise CompileError(f"what `{self.__name__}` reads changed while it was being compiled")
        return result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {self.__name__}>"

    def __reduce__(self) -> Any:
        module = __import__(getattr(self, "__module__", __name__), fromlist=["_"])
        if getattr(module, self.__name__, None) is self:  # it has replaced the function it wraps
            return self.__name__
        return functools.partial(Compiled, options=self._options), (self._like, *self._call)

    def program(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Block]:
        """The specialisation for these arguments, and its IR with the derivatives written out."""
        with _compiling, deep_stack():
            program = specialize(self, args, kwargs, self._cache.history)
            return program, differentiated(program.body)

    def _add_signature(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launcher:
        cache, options = self._cache, self._options
        context.require_device(options.get("device") or "cpu")
        with _compiling, deep_stack():
            program, body = self.program(args, kwargs)
            runner: NativeProgram | PythonProgram
            if context.chosen_backend(options.get("backend")) == "python":
                runner = PythonProgram(body, self.__name__)
            else:
                runner = NativeProgram(body, list(program.inputs.parameters.values()))
            launch = build_launcher(program, body, runner, len(args), bool(kwargs))
            cache.launchers = [launch, *cache.launchers[: MOST_SIGNATURES - 1]]
            from_disk = getattr(runner, "from_disk", False)
            cache.disk_hits += from_disk
            cache.compiles += not from_disk
        if cache.compiles + cache.disk_hits == SUSPICIOUS_COMPILES:
            changing = ", ".join(sorted(filter(None, set(cache.history.varying.values()))))
            warnings.warn(
                f"`{self.__name__}` has been compiled {SUSPICIOUS_COMPILES} times. What keeps "
                f"changing: {changing or 'the types or the structure of what it reads'}.",
                stacklevel=3,
            )
        return launch

    _call: tuple[Any, ...]
    _options: dict[str, Any]
    _cache: _Cache
    _like: Any
    __name__: str


@form(Compiled.__call__)
def _inline(machine: Machine, compiled: Compiled, /, *args: Any, **kwargs: Any) -> Any:
    callee, *leading = get_attribute(machine, compiled, "_call")
    return machine.call(callee, (*leading, *args), kwargs)


def compiled_cell(cell: Cell) -> Compiled:
    if (compiled := vars(cell).get("_compiled")) is None:
        compiled = vars(cell)["_compiled"] = Compiled(
            cell, run_cell, cell, options=cell._compile_options
        )
    return compiled


def compile(
    fn: Any = None, *, backend: str | None = None, device: str | None = None, **tuning: Any
) -> Any:
    """Compile a function, a method, a Cell or a Cell class on its first call, once per signature.

    `backend="python"` runs the readable generated source instead of machine code.
    """
    if unknown := sorted(tuning.keys() - context.TUNING_OPTIONS - {"input_signature", "hash_args"}):
        raise TypeError(f"compile does not support {', '.join(unknown)}")
    backend = None if backend in ("ms_backend", "GE", "") else backend  # MindSpore's own
    context.chosen_backend(backend)
    context.require_device(device or "cpu")
    if fn is None:
        return functools.partial(compile, backend=backend, device=device)
    options = {"backend": backend, "device": device}
    if isinstance(fn, Cell) or (isinstance(fn, type) and issubclass(fn, Cell)):
        fn._compile_options = options
        if isinstance(fn, Cell):
            vars(fn).pop("_compiled", None)
        return fn
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(compile(fn.__func__, backend=backend, device=device))
    if isinstance(fn, type) or not callable(fn):
        raise TypeError(f"compile takes a function, a method, a Cell or a Cell class, not {fn!r}")
    return Compiled(fn, fn, options=options)


jit = compile


def existing(f: Any) -> Compiled | None:
    """The object that holds the signatures of `f`."""
    if isinstance(f, Cell):
        return (
            existing(f.construct)
            if f._compile_options is None and "_compiled" not in vars(f) and existing(f.construct)
            else compiled_cell(f)
        )
    f = f.__func__ if isinstance(f, types.MethodType) else f
    return f if isinstance(f, Compiled) else None


def cache_info(f: Any) -> CacheInfo:
    """How often a compiled function, a transform's result or a Cell was compiled and reused."""
    if (compiled := existing(f)) is None:
        raise TypeError(
            f"{f!r} is not compiled: apply `compile` or a transform such as `grad` first"
        )
    cache = compiled._cache
    return CacheInfo(cache.compiles, cache.hits, cache.disk_hits, len(cache.launchers))


def transformed(target: Any, stage: Callable[..., Any], *settings: Any) -> Compiled:
    """`stage(target, *settings, *args)` as a compiled function, kept on `target` for reuse."""
    if not callable(target):
        raise TypeError(
            f"only a function or a Cell can be transformed, not {type(target).__name__}"
        )
    if active() is not None:
        return Compiled(target, stage, target, *settings)
    holder = existing(target)
    options = holder._options if holder else {}
    function = getattr(target, "__func__", target)
    if holder is None and isinstance(function, types.FunctionType):
        # `functools.wraps` copies attributes, so the table says whose it is.
        if vars(function).get("_transforms", (None,))[0] is not function:
            vars(function)["_transforms"] = function, {}
        table = vars(function)["_transforms"][1]
    else:
        table = holder._cache.transforms if holder else {}
    identity = id(getattr(target, "__self__", target))
    key = (identity, stage, _identities(settings), context.chosen_backend(options.get("backend")))
    if key not in table:
        if len(table) >= MOST_SIGNATURES:
            del table[next(iter(table))]
        table[key] = Compiled(target, stage, target, *settings, options=options)
    return table[key]


def _identities(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_identities, value))
    return value if value is None or isinstance(value, int | str) else id(value), type(value)
