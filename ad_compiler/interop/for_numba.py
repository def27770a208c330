"""`as_numba`: calling a compiled function from `@njit` code."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ad_compiler.runtime.jit.compiled import Compiled


def as_numba(f: Callable[..., Any], *example_args: Any) -> Any:
    """`f`, compiled, as a function that `@njit` code can call with arguments of these types.

    `f` runs once now, on copies of the examples, to learn the type of its result. Each call goes
    through its guards, so it sees changed globals, and takes the GIL on the way in and out.
    """
    import numba
    from numba.extending import overload

    compiled = f if isinstance(f, Compiled) else Compiled(f)
    expected = _outline(_numba_type(example_args, "an argument"))
    examples = _as_numba_passes(copy.deepcopy(example_args))
    result_type = _numba_type(compiled(*examples), "the result", examples)
    fits = _recogniser(result_type)

    def checked(*args: Any) -> Any:
        # numba would read the bytes of any other result as if they had the expected type.
        if not fits(result := compiled(*args)):
            raise TypeError(
                f"`{compiled.__name__}` returned {result_type} when it was given to as_numba, "
                f"but now returns {_numba_type(result, 'the result')}; call as_numba again"
            )
        return result

    def leave_nopython_mode(*args):  # type: ignore[no-untyped-def]
        with numba.objmode(result=result_type):
            result = checked(*args)
        return result

    @overload(checked)
    def implementation(*args):  # type: ignore[no-untyped-def]
        if _outline(args) != expected:
            raise numba.TypingError(
                f"`{compiled.__name__}` was given to as_numba with examples of the types "
                f"{expected}, but is called with {_outline(args)}"
            )
        return leave_nopython_mode

    def call(*args: Any) -> Any:
        return checked(*args)

    call.__name__ = call.__qualname__ = compiled.__name__
    call.__doc__ = getattr(f, "__doc__", None)
    return numba.njit(call)


def _as_numba_passes(value: Any) -> Any:
    """Its scalars reach Python as Python's own, which promote differently from NumPy's."""
    if type(value) is tuple:
        return tuple(map(_as_numba_passes, value))
    return value.item() if isinstance(value, np.generic) else value


def _numba_type(value: Any, what: str, arguments: tuple[Any, ...] = ()) -> Any:
    import numba

    if isinstance(value, tuple):
        parts = [_numba_type(part, what, arguments) for part in value]
        return numba.types.BaseTuple.from_types(parts, type(value))
    if not isinstance(value, np.ndarray | np.generic | int | float | None):
        raise TypeError(
            f"as_numba passes only ndarrays, numbers, None and tuples of them, "
            f"but {what} holds a {type(value).__name__}"
        )
    is_view = isinstance(value, np.ndarray) and _is_part_of(arguments, value)
    return numba.typeof(value).copy(layout="A") if is_view else numba.typeof(value)


def _is_part_of(tree: Any, array: np.ndarray[Any, Any]) -> bool:
    if isinstance(tree, tuple):
        return any(_is_part_of(part, array) for part in tree)
    return tree is array or (isinstance(tree, np.ndarray) and np.may_share_memory(tree, array))


def _recogniser(kind: Any) -> Callable[[Any], bool]:
    """Whether a value has a numba type. `numba.typeof` would take longer than the call."""
    import numba

    if isinstance(kind, numba.types.BaseTuple):
        parts = list(map(_recogniser, kind))
        return lambda value: (
            isinstance(value, tuple)
            and len(value) == len(parts)
            and all(map(operator.call, parts, value))
        )
    if isinstance(kind, numba.types.Array):
        dtype, rank, layout = numba.np.numpy_support.as_dtype(kind.dtype), kind.ndim, kind.layout
        return lambda value: (
            isinstance(value, np.ndarray)
            and (value.dtype, value.ndim) == (dtype, rank)
            and (layout == "A" or value.flags[layout])
        )
    known: set[type] = set()

    def is_scalar(value: Any) -> bool:
        if type(value) not in known and _numba_type(value, "the result") == kind:
            known.add(type(value))
        return type(value) in known

    return is_scalar


def _outline(kind: Any) -> str:
    """What decides the type of the result: not an array's layout, nor whether it is writable."""
    import numba

    if isinstance(kind, tuple | numba.types.BaseTuple):
        return f"({', '.join(map(_outline, kind))})"
    if isinstance(kind, numba.types.Array):
        return f"{kind.dtype}[{', '.join(':' * kind.ndim)}]"
    return str(numba.types.unliteral(kind))
