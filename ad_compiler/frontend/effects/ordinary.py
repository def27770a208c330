"""Logs, files, clocks, the debugger and progress bars, which plain Python serves at run time."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import logging
import os
import pathlib
import sys
import time
import types
from collections.abc import Callable
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import folding, iteration, operators, text
from ad_compiler.frontend.datamodel.attributes import special_method
from ad_compiler.frontend.effects import draws
from ad_compiler.frontend.effects.door import call_out, method_of, remote
from ad_compiler.frontend.effects.exports import Exporter
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import OneShot, Remote, Text, python_type
from ad_compiler.ir.origin import CompileError

_CLOCKS = ("monotonic", "perf_counter", "process_time", "thread_time", "time")
_LEVELS = {name: name.upper() for name in ("debug", "info", "warning", "error", "critical")}
_LEVELS |= {"exception": "ERROR"}
# By method: a value like its result.
_OF_FILES = {"write": 0, "tell": 0, **dict.fromkeys(["close", "flush", "writelines"])}
_ON_BARS = """clear close refresh reset set_description set_description_str set_postfix
    set_postfix_str unpause update write"""
_OF_BARS = dict.fromkeys(_ON_BARS.split())


def _through_door(function: Any, like: Any = None) -> None:
    @form(function)
    def handler(machine: Machine, /, *args: Any, **kwargs: Any) -> Any:
        return call_out(machine, function.__name__, function, args, kwargs, like)


for _name in _CLOCKS:
    _through_door(getattr(time, _name), 0.0)
    _through_door(getattr(time, f"{_name}_ns"), 0)
for _function in (time.sleep, os.makedirs, os.mkdir, pathlib.Path.mkdir):
    _through_door(_function)


def _about_files(question: Any) -> None:
    @form(question)
    def handler(machine: Machine, path: Any) -> Any:
        """The guards ask, unless the program itself may have changed the answer."""
        if machine.calls_python or machine.depth or isinstance(path, Text):
            return call_out(machine, question.__name__, question, (path,), like=False)
        return folding.by_guards(machine, question, (path,), {})


for _name, _method in ("exists", "exists"), ("isdir", "is_dir"), ("isfile", "is_file"):
    _about_files(getattr(os.path, _name))
    _about_files(getattr(pathlib.Path, _method))


def _from_environment(machine: Machine, name: str, key: Any, *default: Any) -> Any:
    value = folding.by_guards(machine, os.getenv, (text.constant(key),), {})
    if name == "__contains__":
        return value is not None
    if name == "__getitem__" and value is None:
        raise KeyError(key)
    return (*default, None)[0] if value is None else value


def print_to(machine: Machine, file: Any, line: str | Text, flush: Any) -> None:
    call_out(machine, "print", print, (line,), {"file": file, "end": "", "flush": flush})


@form(builtins.breakpoint)
def _breakpoint(machine: Machine, /, *args: Any, **kwargs: Any) -> None:
    """The debugger sees copies of the variables."""
    variables = {}
    for name, value in machine.scopes[-1].variables.items():
        with contextlib.suppress(CompileError), machine.transaction():
            Exporter(machine)(value)
            variables[name] = value
    shown = {name: value for name, value in variables.items() if name.isidentifier()}
    call_out(machine, "breakpoint", builtins.breakpoint, args, kwargs, variables=shown)


def _logged(machine: Machine, owner: Any, name: str, args: Any, kwargs: Any) -> None:
    """While its level is off, a message costs only the guard."""
    level = args[0] if name == "log" and args else getattr(logging, _LEVELS.get(name, ""), None)
    logger = logging.root if owner is logging else owner
    if isinstance(level, int) and not _is_enabled(machine, logger, level):
        return
    if owner is logging:
        call_out(machine, name, getattr(logging, name), args, kwargs)
    else:
        call_out(machine, name, types.MethodType(getattr(type(owner), name), owner), args, kwargs)


def _is_enabled(machine: Machine, logger: Any, level: int) -> bool:
    inputs, is_on = machine.inputs, logger.isEnabledFor(level)
    source = inputs.sources.get(id(logger)) or inputs.root(logger)
    inputs.require(f"{source.text}.isEnabledFor({int(level)}) == {is_on}")
    return is_on


for _name in (*_LEVELS, "log"):
    form(getattr(logging, _name))(
        functools.partial(lambda n, m, /, *args, **kw: _logged(m, logging, n, args, kw), _name)
    )


@form(logging.getLogger)
def _get_logger(machine: Machine, name: Any = None) -> Any:
    logger = logging.getLogger(name and text.constant(name))
    return machine.inputs.take(logger, machine.inputs.root(logger))


class _Closing(Remote):
    @parsed
    def __enter__(self) -> Any:
        return self

    @parsed
    def __exit__(self, *_: Any) -> None:
        _close(self)


@form()
def _close(machine: Any, owner: Any = None) -> None:
    call_out(machine, "close", method_of(owner, "close"))


@form(builtins.open)
def _open(machine: Machine, file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
    if "r" in (mode := text.constant(mode)):
        raise CompileError(
            "compiled code cannot read a file, since it must know the sizes of what it reads",
            "Read it outside, or in a function that `ad.external` wraps.",
        )
    made = remote(machine, io.BufferedWriter if "b" in mode else io.TextIOWrapper, _Closing)
    return call_out(machine, "open", builtins.open, (file, mode, *args), kwargs, made)


class _Bar(_Closing):
    """`held` is what it goes through."""

    def __iter__(self) -> Any:
        """It exists only in compiled code."""


@form(_Bar.__iter__)
def _through_bar(machine: Machine, bar: _Bar) -> OneShot:
    def visit(body: Callable[[Any], None], stopped: Callable[[], Any]) -> None:
        def step(item: Any) -> None:
            body(item)
            update = functools.partial(call_out, machine, "update", method_of(bar, "update"))
            machine.branch(stopped(), lambda: None, update)

        iteration.visit(machine, bar.held, step, stopped)
        _close(machine, bar)

    return iteration.one_shot(machine, visit, bar.held)


def _new_bar(machine: Machine, cls: type, args: Any, kwargs: dict[str, Any]) -> Any:
    bar, kwargs = remote(machine, cls, _Bar), dict(kwargs)
    bar.held = items = args[0] if args else kwargs.pop("iterable", None)
    has_length = hasattr(python_type(items), "__len__") or special_method(machine, items, "__len__")
    if has_length and len(args) < 3 and kwargs.get("total") is None:
        kwargs["total"] = operators.length(machine, items)
    return call_out(machine, cls.__name__, cls, (None, *args[1:]), kwargs, bar)


def _is_bar(cls: type) -> bool:
    return "tqdm.std" in sys.modules and issubclass(cls, sys.modules["tqdm.std"].tqdm)


def handler_of(callee: Any) -> Callable[..., Any] | None:
    """For a method of an object that lives outside compiled code: `handler(machine, args, kw)`."""
    if isinstance(callee, type):
        return (lambda m, *call: _new_bar(m, callee, *call)) if _is_bar(callee) else None
    if not isinstance(callee, types.MethodType | types.BuiltinMethodType):
        return None
    owner, name = callee.__self__, getattr(callee, "__name__", "")
    cls = owner if isinstance(owner, type) else python_type(owner)
    if issubclass(cls, logging.Logger | logging.LoggerAdapter):
        if name == "isEnabledFor":
            return lambda machine, args, _: _is_enabled(machine, owner, *args)
        is_message = name in _LEVELS or name == "log"
        return (lambda m, *call: _logged(m, owner, name, *call)) if is_message else None
    if owner is os.environ and name in ("get", "__getitem__", "__contains__"):
        return lambda machine, args, named: _from_environment(machine, name, *args, *named.values())
    methods = _OF_FILES if issubclass(cls, io.IOBase) else _OF_BARS if _is_bar(cls) else {}
    if name in methods:
        return lambda m, args, kw: call_out(
            m, name, method_of(owner, name), args, kw, methods[name]
        )
    return draws.handler_of(cls, owner, name)
