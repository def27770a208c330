"""`compile`: a callable that keeps one launcher for each signature that it has met."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import os
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import get_attribute
from ad_compiler.frontend.guards.access_paths import Source
from ad_compiler.frontend.guards.inputs import History, Inputs
from ad_compiler.frontend.source.sources import caller_origin
from ad_compiler.frontend.specialize import Program, specialize
from ad_compiler.frontend.state.protocols import form
from ad_compiler.ir import switches
from ad_compiler.ir.origin import CompileError
from ad_compiler.runtime.backends import progress
from ad_compiler.runtime.backends.compile_lock import compiling, lock, with_room_for_frames
from ad_compiler.runtime.backends.native_backend import NativeProgram
from ad_compiler.runtime.backends.protocol import Executable, Job
from ad_compiler.runtime.backends.python_backend import PythonProgram
from ad_compiler.runtime.jit.launcher import MISS, Launcher, build_launcher
from ad_compiler.runtime.jit.recompiling import Guards
from ad_compiler.runtime.objects import (
    context,
    new_cells,  # noqa: F401 (it registers a form)
)
from ad_compiler.runtime.objects.cell import Cell
from ad_compiler.runtime.objects.pickling import Wrapper, by_name
from ad_compiler.runtime.objects.staged_cells import run_cell
from ad_compiler.tracer.staging import active

MOST_SIGNATURES = 64
# After so many compiles of one function, its user is told once.
SUSPICIOUS_COMPILES = 12
# How often one call compiles again because another thread has changed what it reads.
MOST_RACES = 8


class CacheInfo(NamedTuple):
    """`compiles` and `disk_hits` count signatures; `hits`, calls that found theirs in memory."""

    compiles: int
    hits: int
    disk_hits: int
    signatures: int


class _Signatures:
    """Compiled code. Its guards make it safe to share among functions that are alike."""

    def __init__(self, history: History | None = None, are_careful: bool = False) -> None:
        self.launchers: list[Launcher] = []  # the most recently used first; replaced, never changed
        self.history = history or History()
        self.are_careful = are_careful  # see frontend/outputs/unwinding.py
        self.added = 0
        self.latest: Guards | None = None
        self.told: set[Any] = set()  # the warnings that have been given

    def __reduce__(self) -> Any:
        """`functools.wraps` copies this to functions, which may be pickled with all they hold."""
        return _Signatures, ()


class _Counts:
    compiles = hits = disk_hits = 0


class _Transforms(dict[Any, Any]):
    """The transforms of one object. Its keys are ids, so a copy starts empty."""

    def __init__(self, owner: Any = None) -> None:
        self.owner = id(owner)

    def __reduce__(self) -> Any:
        return _Transforms, ()


def name_of(callee: Any) -> str:
    callee = getattr(callee, "func", callee)
    name = getattr(getattr(callee, "definition", None), "name", None) or getattr(
        callee, "__name__", ""
    )
    return "function" if name == "<lambda>" else name or type(callee).__name__.lower()


# `(stage, *settings)` turns `f` into the function `stage(f, *settings, *args, **kwargs)`.
Step = tuple[Any, ...]


class Compiled(Wrapper):
    """`target` after each of `steps`, compiled."""

    _target: Any
    _steps: tuple[Step, ...]
    _options: dict[str, Any]
    _signatures: _Signatures
    _counts: _Counts
    _transforms: _Transforms
    __name__: str

    def __init__(
        self, target: Any, steps: tuple[Step, ...] = (), options: dict[str, Any] | None = None
    ) -> None:
        if isinstance(target, Compiled):
            options = target._options | (options or {})
            target, steps = target._target, (*target._steps, *steps)
        elif isinstance(target, Cell):
            options = (target._compile_options or {}) | (options or {})
        self._restore((target, steps, options or {}))

    def _restore(self, state: tuple[Any, tuple[Step, ...], dict[str, Any]]) -> None:
        # Not by `setattr`, which would make every compiled function recheck its guards.
        own, (target, steps, options) = vars(self), state
        target = target._target if isinstance(target, Compiled) else target
        own.update(_target=target, _steps=steps, _options=options)
        own.update(_signatures=_Signatures(), _counts=_Counts(), _transforms=_Transforms(self))
        if isinstance(target, types.FunctionType | types.MethodType):
            self._describe_as(target)
        own["__name__"] = name_of(target)

    def __getstate__(self) -> Any:
        target = self._target
        # Pickle finds a function by its name, which `@compile` has given to the wrapper.
        if isinstance(holder := by_name(target), Compiled) and holder._target is target:
            target = target if holder is self else holder
        return target, self._steps, self._options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (machine := active()) is not None:
            return _inline(machine, self, *args, **kwargs)  # type: ignore[arg-type]
        launchers = self._signatures.launchers
        for launch in launchers:
            if (result := launch(args, kwargs, self._target)) is not MISS:
                self._counts.hits += 1
                if launch is not launchers[0]:
                    self._prefer(launch, launchers)
                return result
        for _ in range(MOST_RACES):
            if (added := self._add_signature(args, kwargs, launchers)) is None:
                return self(*args, **kwargs)
            if (result := added(args, kwargs, self._target)) is not MISS:
                return result
            launchers = self._signatures.launchers
        raise CompileError(f"what `{self.__name__}` reads changed while it was being compiled")

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {self.__name__}>"

    def job(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Job]:
        """The specialisation for these arguments, and what a back end needs of it."""
        with compiling():
            progress.reach("reading the code")
            history, careful = self._signatures.history, self._signatures.are_careful
            program = specialize(_Outermost(self), args, kwargs, history, careful)
        inputs = list(program.inputs.parameters.values())
        job = Job(program.body, inputs, self.__name__, _debugs_nans(self._options))
        return program, job._replace(constant_names=program.constant_names)

    def _prefer(self, launch: Launcher, tried: list[Launcher]) -> None:
        if self._signatures.launchers is tried:
            self._signatures.launchers = [launch, *(each for each in tried if each is not launch)]

    def _backend(self, inputs: Inputs) -> type[Executable]:
        requested = self._options.get("device")
        device, chosen = context.chosen_device(requested), inputs.constant(context.chosen_device)
        inputs.require(f"{chosen}({requested!r}) == {device!r}", stable=True)
        if context.chosen_backend(self._options.get("backend")) == "python":
            return PythonProgram
        return backend_for(device)

    @with_room_for_frames
    def _add_signature(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: list[Launcher]
    ) -> Launcher | None:
        """None if another thread has added one meanwhile, which may be the one that is needed."""
        context.require_device(self._options.get("device"))
        known = self._signatures
        with compiling(), progress.shown(self.__name__):
            if not set(known.launchers) <= set(tried):
                return None
            program, job = self.job(args, kwargs)
            with _within_pythons_limits():
                executable = self._backend(program.inputs)(job)
            carefully = _careful_launcher(self._steps, self._options, known.history)
            launch = build_launcher(program, executable, len(args), bool(kwargs), carefully)
            for text, origin in () if known.are_careful else program.notices:
                file, line, *_ = origin.visible()[0] if origin else (__file__, 0)
                if (text, file, line) not in known.told:
                    known.told.add((text, file, line))
                    warnings.warn_explicit(text, UserWarning, file, line)
            if program.failure is not None:
                return launch  # for this call alone
            known.launchers = [launch, *known.launchers[: MOST_SIGNATURES - 1]]
            from_disk = executable.from_disk
            self._counts.disk_hits += from_disk
            self._counts.compiles += not from_disk
            known.added += 1
            previous, known.latest = known.latest, Guards(program.inputs)
            if previous and known.added == SUSPICIOUS_COMPILES:
                self._warn(previous.culprit(args, kwargs, self._target))
        return launch

    def _warn(self, culprit: str | None) -> None:
        message = (
            f"`{self.__name__}` has been compiled {SUSPICIOUS_COMPILES} times, because "
            f"{culprit or 'the structure of what it reads'} keeps changing."
        )
        file, line, *_ = caller_origin() or (__file__, 0)
        warnings.warn_explicit(message, RuntimeWarning, file, line)


def backend_for(device: str) -> type[Executable]:
    if device != "cuda":
        return NativeProgram
    from ad_compiler.runtime.backends.cuda_backend import CudaProgram  # only a GPU's users wait

    return CudaProgram


@contextlib.contextmanager
def _within_pythons_limits() -> Iterator[None]:
    """Generated code is Python, which takes 100 levels of indentation and 20 of loops."""
    try:
        yield
    except SyntaxError as error:
        if not error.msg.startswith("too many"):
            raise
        raise CompileError(
            f"branches and loops are nested too deeply for generated Python ({error.msg})",
            "Replace long chains of conditions with a table or a loop.",
            caller_origin(),
        ) from None


def _careful_launcher(steps: tuple[Step, ...], options: Any, history: History) -> Launcher:
    """Makes a call again that has failed, with code that leaves the caller's state right."""
    signatures = _Signatures(history, are_careful=True)

    def launch(args: tuple[Any, ...], kwargs: dict[str, Any], target: Any) -> Any:
        careful = Compiled(target, steps, options)
        vars(careful)["_signatures"] = signatures
        return careful(*args, **kwargs)

    return launch


class _Outermost:
    """A call from Python. The launcher is given the target, so that it may be another each time."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled

    def __call__(self) -> None:
        """It exists only in compiled code."""


@form(_Outermost.__call__)
def _enter(machine: Machine, call: _Outermost, /, *args: Any, **kwargs: Any) -> Any:
    if "numba" in sys.modules:  # importing it here would slow down a start from the disk cache
        importlib.import_module("ad_compiler.runtime.jit.numba_functions")
    compiled = call.compiled
    target = machine.inputs.take(compiled._target, Source("target", ("target",)))
    steps = machine.inputs.root(compiled._steps)._replace(stable=True, key=("steps",))
    return _apply(machine, target, machine.inputs.take(compiled._steps, steps), args, kwargs)


@form(Compiled.__call__)
def _inline(machine: Machine, compiled: Compiled, /, *args: Any, **kwargs: Any) -> Any:
    target, steps = (get_attribute(machine, compiled, name) for name in ("_target", "_steps"))
    return _apply(machine, target, steps, args, kwargs)


def _apply(machine: Machine, target: Any, steps: tuple[Step, ...], args: Any, kwargs: Any) -> Any:
    if not steps:
        return machine.call(target, args, kwargs)
    stage, *settings = steps[-1]
    inner = Compiled(target, steps[:-1]) if steps[:-1] else target
    return machine.call(stage, (inner, *settings, *args), kwargs)


def compiled_cell(cell: Cell) -> Compiled:
    # A copy of another Cell's `__dict__` brings that Cell's code.
    if (compiled := vars(cell).get("_compiled")) is None or compiled._target is not cell:
        with lock:
            if vars(cell).get("_compiled") is compiled:
                vars(cell)["_compiled"] = Compiled(cell, ((run_cell,),))
    return vars(cell)["_compiled"]


Cell._compiler = compiled_cell


def compile(
    fn: Any = None,
    *,
    backend: str | None = None,
    device: str | None = None,
    debug_nans: bool = False,
    **tuning: Any,
) -> Any:
    """Compile a function, a method, a Cell or a Cell class on its first call, once per signature.

    `backend="python"` runs the readable generated source instead of machine code. With
    `debug_nans`, the first operation that gives NaN or overflows raises FloatingPointError.
    """
    if unknown := sorted(tuning.keys() - context.TUNING_OPTIONS - {"input_signature", "hash_args"}):
        raise TypeError(f"compile does not support {', '.join(unknown)}")
    backend = None if backend in ("ms_backend", "GE", "") else backend  # MindSpore's own
    context.chosen_backend(backend)
    context.require_device(device)
    given = {"backend": backend, "device": device, "debug_nans": debug_nans}
    options: dict[str, Any] = {name: value for name, value in given.items() if value}
    if fn is None:
        return functools.partial(compile, **options)
    if isinstance(fn, Cell) or (isinstance(fn, type) and issubclass(fn, Cell)):
        fn._compile_options = options
        if isinstance(fn, Cell):
            vars(fn).pop("_compiled", None)
        return fn
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(compile(fn.__func__, **options))
    if isinstance(fn, type) or not callable(fn):
        raise TypeError(f"compile takes a function, a method, a Cell or a Cell class, not {fn!r}")
    return Compiled(fn, options=options)


jit = compile


def existing(f: Any) -> Compiled | None:
    """The object that holds the signatures of `f`."""
    if isinstance(f, Cell):
        is_whole = f._compile_options is not None or context.settings["mode"] == context.GRAPH_MODE
        return (None if is_whole else existing(f.construct)) or compiled_cell(f)
    f = f.__func__ if isinstance(f, types.MethodType) else f
    return f if isinstance(f, Compiled) else None


def cache_info(f: Any) -> CacheInfo:
    """How often a compiled function, a transform's result or a Cell was compiled and reused."""
    if (compiled := existing(f)) is None:
        raise TypeError(
            f"{f!r} is not compiled: apply `compile` or a transform such as `grad` first"
        )
    counts, launchers = compiled._counts, compiled._signatures.launchers
    return CacheInfo(counts.compiles, counts.hits, counts.disk_hits, len(launchers))


def transformed(target: Any, stage: Callable[..., Any], *settings: Any) -> Compiled:
    """`stage(target, *settings, *args)` as a compiled function, kept on `target` for reuse."""
    if not callable(target):
        raise TypeError(
            f"only a function or a Cell can be transformed, not {type(target).__name__}"
        )
    step = (stage, *settings)
    if active() is not None:
        return Compiled(target, (step,))
    holder, owner = existing(target), getattr(target, "__self__", target)
    options = holder._options if holder else {}
    table = _transforms_of(compiled_cell(owner) if isinstance(owner, Cell) else holder or target)
    function = getattr(target, "__func__", None)
    key = (id(owner), id(function), _identities(step), _environment(options))
    if (compiled := table.get(key)) is None:
        compiled = Compiled(target, (step,), options)
        with lock:
            vars(compiled)["_signatures"] = _shared_signatures(compiled)
            compiled = table.setdefault(key, compiled)
            if len(table) > MOST_SIGNATURES:
                del table[next(iter(table))]
    return compiled


def _transforms_of(target: Any) -> _Transforms:
    if not isinstance(target, Compiled | types.FunctionType):
        return _Transforms()
    table = vars(target).get("_transforms")
    if table is None or table.owner != id(target):  # `functools.wraps` copies attributes
        table = vars(target)["_transforms"] = _Transforms(target)
    return table


# A function that is made afresh in a loop, as in `grad(lambda w: loss(w, batch))(w)`, inherits the
# code of its last incarnation. Only a few such caches outlive their functions.
_alike: weakref.WeakValueDictionary[Any, _Signatures] = weakref.WeakValueDictionary()
_recent: collections.OrderedDict[Any, _Signatures] = collections.OrderedDict()
MOST_ORPHANS = 8


def _shared_signatures(compiled: Compiled) -> _Signatures:
    target, options = compiled._target, compiled._options
    key = (_likeness(target), _identities(compiled._steps), _environment(options))
    _recent[key] = signatures = _alike.setdefault(key, compiled._signatures)
    _recent.move_to_end(key)
    if len(_recent) > MOST_ORPHANS:
        _recent.popitem(last=False)
    return signatures


def _likeness(callee: Any, depth: int = 2) -> Any:
    """What two callables have in common if they differ only in the data that they capture."""
    if isinstance(callee, types.FunctionType):
        parts = []
        for cell in callee.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                parts.append(cell.cell_contents)
        identity: Any = id(callee.__code__)
    elif isinstance(callee, functools.partial):
        identity, parts = None, [callee.func, *callee.args, *callee.keywords.values()]
    elif isinstance(callee, types.MethodType):
        identity, parts = None, [callee.__func__, callee.__self__]
    else:
        return id(callee) if callable(callee) else type(callee)
    return identity, *(_likeness(part, depth - 1) for part in parts if depth)


def _debugs_nans(options: dict[str, Any]) -> bool:
    return bool(options.get("debug_nans")) or os.environ.get("AD_COMPILER_DEBUG_NANS", "0") != "0"


def _environment(options: dict[str, Any]) -> Any:
    """The choices that decide the generated code, and that no guard checks."""
    backend, device = (
        context.chosen_backend(options.get("backend")),
        context.chosen_device(options.get("device")),
    )
    return backend, device, _debugs_nans(options), switches.optimizes(), switches.checks_memory()


def _identities(value: Any) -> Any:
    if isinstance(value, tuple | dict):
        return tuple(map(_identities, value.items() if isinstance(value, dict) else value))
    return value if value is None or isinstance(value, int | str) else id(value), type(value)
