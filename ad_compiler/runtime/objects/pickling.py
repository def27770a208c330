"""Sending compiled functions and Cells to other processes.

`pickle` sends a function by its name. Picklers for worker processes send it by value if the other
side cannot import it, and then its source may have to go along.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import pkgutil
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ad_compiler.frontend.source import sources
from ad_compiler.frontend.source.bytecode import nested
from ad_compiler.frontend.state.protocols import Versioned
from ad_compiler.ir.origin import CompileError

Texts = set[tuple[str, sources.Lines]]

# The envoys that are on their way, each with its wrapper.
_senders: weakref.WeakKeyDictionary[Any, Wrapper] = weakref.WeakKeyDictionary()


def by_name(function: Any) -> Any:
    """What now has the name under which `function` was defined."""
    with contextlib.suppress(AttributeError, ImportError, ValueError):
        return pkgutil.resolve_name(f"{function.__module__}:{function.__qualname__}")


class Wrapper(Versioned):
    """What a decorator returns. It travels as the function that it has replaced would.

    A pickler makes that choice only for real functions. So two of them, which are named after the
    wrapper, go in its place: one to find or make the object, and one with its state.
    """

    __qualname__: str

    def _describe_as(self, function: Any) -> None:
        """As `functools.wraps`, but not by `setattr`, which would advance the epoch."""
        names = (name for name in functools.WRAPPER_ASSIGNMENTS if hasattr(function, name))
        vars(self).update({name: getattr(function, name) for name in names}, __wrapped__=function)
        if sys.version_info >= (3, 14):
            import annotationlib

            # They are evaluated on demand now, and those of this class would be found instead.
            hints = annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
            vars(self)["__annotations__"] = hints
        sources.remember_file_of(function)

    def _restore(self, state: Any) -> None:
        vars(self).update(state)

    def __setstate__(self, state: Any) -> None:
        if not isinstance(state, types.FunctionType):
            self._restore(state)
        elif _senders.get(state) is not self:
            self._restore(state())

    def __reduce__(self) -> Any:
        if by_name(self) is not self:
            return with_sources((object.__new__, (type(self),), self.__getstate__()), self)
        return with_sources((_found, (self._name_envoy, type(self)), self._state_envoy), self)

    @property
    def _name_envoy(self) -> Callable[[], Any]:
        return self._envoy("_name_envoy", None)

    @property
    def _state_envoy(self) -> Callable[[], Any]:
        return self._envoy("_state_envoy", self.__getstate__())

    def _envoy(self, attribute: str, load: Any) -> Callable[[], Any]:
        name = f"{self.__qualname__}.{attribute}"
        for known, sender in list(_senders.items()):
            if sender is self and known.__qualname__ == name:
                return known

        def envoy() -> Any:
            return load

        envoy.__module__, envoy.__qualname__ = self.__module__, name
        _senders[envoy] = self
        return envoy


def _found(envoy: Any, cls: type) -> Any:
    """An envoy that came by value is a copy, which no wrapper here has sent."""
    return _senders.get(envoy) or object.__new__(cls)


def with_sources(reduced: Any, value: Any) -> Any:
    """The result of `__reduce__`, and the text of the notebook's cells that `value` needs."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if isinstance(reduced, str) or (script and os.path.isfile(script)):
        return reduced
    texts: Texts = set()
    for function in _functions_of_main(value):
        with contextlib.suppress(CompileError):  # it matters only if compiled code calls it
            texts.add(sources.definition_of(function)[1:])
    return (_remembering, (texts, *reduced[:2]), *reduced[2:]) if texts else reduced


def _remembering(texts: Texts, make: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    for file, lines in texts:
        sources.remember(file, lines)
    return make(*args)


def _functions_of_main(root: Any) -> Iterator[types.FunctionType]:
    """Those that a pickler would reach from `root`."""
    pending, seen = [root], {}
    while pending:
        if id(value := pending.pop()) in seen or isinstance(value, types.ModuleType):
            continue
        seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
            if value.__globals__.get("__name__") == "__main__":
                names = (name for code in nested(value.__code__) for name in code.co_names)
                pending += map(value.__globals__.get, names)
                yield value
        elif isinstance(value, type):
            for cls in value.__mro__:
                pending += vars(cls).values() if cls.__module__ == "__main__" else ()
        elif isinstance(value, Versioned):
            pending += [type(value), value.__getstate__()]
        else:
            pending += filter(gc.is_tracked, gc.get_referents(value))
