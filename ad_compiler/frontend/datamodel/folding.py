"""Calls that are not compiled, but made at compile time or by the guards."""

from __future__ import annotations

import functools
import logging
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.control.rehearsal import CONSTANTS
from ad_compiler.frontend.datamodel import iteration, unboxing
from ad_compiler.frontend.datamodel.attributes import exported
from ad_compiler.frontend.guards.containers import VIEWS, same_structure
from ad_compiler.frontend.state import failures, layouts, purity
from ad_compiler.frontend.state.heap import COPIED, EXTERNAL
from ad_compiler.frontend.state.known_arrays import NeedsKnownArray
from ad_compiler.frontend.state.values import Model, OneShot, Range, Text, rebuild_tuple
from ad_compiler.ir.effects import Effect
from ad_compiler.ir.nodes import Block, Const, free_variables
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import numpy as numpy_library
from ad_compiler.primitives import memory
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged, staging


def spelling(callee: Any) -> str:
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    if name is None:  # an object that can be called
        return spelling(type(callee))
    if isinstance(owner := getattr(callee, "__self__", None), np.ufunc):
        return f"{spelling(owner)}.{callee.__name__}"
    module = getattr(callee, "__module__", None)
    return f"{module}.{name}" if module not in (None, "builtins") else name


def refuse_impure(callee: Any) -> NoReturn:
    raise CompileError(
        f"`{spelling(callee)}` cannot be compiled, and is not known to be free of effects and "
        "hidden inputs",
        "Call it outside and pass the result in, or call it as plain Python with `ad.external`.",
    )


def _is_integer(value: Any) -> bool:
    return isinstance(value, Staged) and not value.ndim and value.dtype.kind in "iu"


def as_constant(value: Any, callee: Any) -> Any:
    """A copy of an argument that `callee` can be given."""
    unboxing.refuse_own_operators(value)
    if isinstance(value, CONSTANTS) or (callable(value) and is_pure(value)):
        return value
    if isinstance(value, types.FunctionType | logging.Logger) and hasattr(callee, "cache_info"):
        return value  # which `from_cache` has pinned
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(as_constant(item, callee) for item in value)
    if isinstance(value, dict):
        return {key: as_constant(item, callee) for key, item in value.items()}
    if type(value) in VIEWS:
        return VIEWS[type(value)](as_constant(list(value), callee))
    if _is_sparse(type(value)):  # which `with_known_arrays` has made
        return value
    if isinstance(value, slice | Range):
        bounds = as_constant((value.start, value.stop, value.step), callee)
        return (slice if isinstance(value, slice) else range)(*bounds)
    if isinstance(value, Staged) and isinstance(value.operand, Const):
        return value.dtype.type(value.operand.value)
    if _is_integer(value):
        return value.__index__()
    errors = {Text: NeedsConstant, Staged: NeedsKnownArray}
    raise errors.get(type(value), CompileError)(
        f"`{spelling(callee)}` cannot be compiled",
        "Write it with the functions that docs/supported.md lists, or call it as plain Python with "
        "`ad.external`.",
    )


def is_pure(callee: Any) -> bool:
    is_implemented = numpy_library.lookup(callee) and not isinstance(callee, np.vectorize)
    return bool(is_implemented) or purity.is_pure(callee)


def can_fold(callee: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if not (is_pure(callee) or purity.is_pure_object(callee)):
        return False
    try:
        as_constant((tuple(args), kwargs), callee)
    except CompileError:
        return False
    return True


def can_fold_early(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """For what has source too: a function of the standard library, or a spline or its like."""
    # The attributes of an object that compiled code has made are in the heap, and not on it.
    is_made = id(callee) in machine.heap.fields and machine.heap.birth(callee) != EXTERNAL
    is_candidate = purity.is_standard(callee) or (purity.is_pure_object(callee) and not is_made)
    return is_candidate and can_fold(callee, args, kwargs)


def fold(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run a pure function of constants now."""
    if not is_pure(callee):
        if not purity.is_pure_object(callee):
            refuse_impure(callee)
        if machine.heap.birth(callee) == EXTERNAL:  # a spline, say, which its owner may change
            return by_guards(machine, callee, args, kwargs)
    if isinstance(owner := getattr(callee, "__self__", None), slice):
        callee = getattr(as_constant(owner, callee), callee.__name__)
    arrays: list[tuple[Any, Any]] = []
    lazy = [k for k, x in enumerate(args) if isinstance(x, OneShot)]
    if len({id(args[k]) for k in lazy}) == len(lazy):
        args = [iteration.unpacked(machine, x) if k in lazy else x for k, x in enumerate(args)]
    before = as_constant(with_known_arrays(machine, (tuple(args), kwargs), arrays), callee)
    given = as_constant(before, callee)
    passed = [iter(x) if k in lazy else x for k, x in enumerate(given[0])]
    result = _called(callee, passed, given[1])
    _require_spent(callee, [passed[k] for k in lazy])
    if any(_is_sparse(type(x)) for x in (result if type(result) is tuple else [result])):
        raise CompileError(
            f"`{spelling(callee)}` gives a sparse matrix, which cannot be compiled",
            "Call it outside and pass the result in.",
        )
    if arrays and not _is_apart(result, [copy for copy, _ in arrays]):
        as_constant((tuple(args), kwargs), callee)  # refuses the arrays
    has_written = any(copy.tobytes() != known.tobytes() for copy, known in arrays)
    if has_written or not same_structure(given, before):  # it has changed only a copy
        raise CompileError(
            f"`{spelling(callee)}` changes its argument, which cannot be compiled",
            "Make the change with assignments.",
        )
    if isinstance(taken := iteration.drained(machine, result), OneShot):
        taken.stands_for = type(result)
    return taken


def _require_spent(callee: Any, iterators: list[Iterator[Any]]) -> None:
    """All their items have been made, which is right only if the callee took them all."""
    if any(True for iterator in iterators for _ in iterator):
        raise CompileError(
            f"`{spelling(callee)}` cannot be compiled for an iterator that it does not use up",
            "Give it a list.",
        )


def _is_sparse(cls: type) -> bool:
    return cls.__module__.startswith("scipy.sparse._")


def _known_matrix(machine: Machine, model: Model, arrays: list[tuple[Any, Any]]) -> Any:
    """SciPy's own matrix. If run-time data reaches it, the array that is to blame."""
    function, parts = exported(machine, model)

    def known(part: Any) -> Any:
        if isinstance(part, tuple):
            return rebuild_tuple(part, list(map(known, part)))
        return with_known_arrays(machine, part, arrays)

    held = machine.heap.reachable([parts := known(parts)]).values()
    unknown = [x for x in held if isinstance(x, Staged)]
    return max(unknown, key=lambda x: x.ndim) if unknown else _called(function, parts, {})


def with_known_arrays(machine: Machine, value: Any, arrays: list[tuple[Any, Any]]) -> Any:
    """With a copy of each array that no input reaches. `arrays` gets those and their originals."""
    if type(value) in (list, tuple):
        return type(value)(with_known_arrays(machine, item, arrays) for item in value)
    if type(value) is dict:
        return {key: with_known_arrays(machine, item, arrays) for key, item in value.items()}
    if type(value) in VIEWS:
        return VIEWS[type(value)](with_known_arrays(machine, list(value), arrays))
    if isinstance(value, Model) and _is_sparse(value.stands_for):
        return _known_matrix(machine, value, arrays)
    is_numpys = type(value) is Staged and value.kind is not Kind.TENSOR
    if not is_numpys or (known := machine.known(value.operand)) is None:
        return value
    if value.kind is not Kind.NDARRAY:
        return known[()] if value.kind else known.item()
    arrays.append((known.copy(), known))
    return arrays[-1][0]


def _is_apart(result: Any, arrays: list[Any]) -> bool:
    """Whether a later write to one of `arrays` is sure not to show in `result`."""
    if isinstance(result, list | tuple):
        return all(_is_apart(item, arrays) for item in result)
    if isinstance(result, np.ndarray):
        return not any(np.may_share_memory(result, array) for array in arrays)
    return isinstance(result, CONSTANTS)


def _called(callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        with staging(None):
            return callee(*args, **kwargs)
    except Exception as error:
        raise failures.vouched(error) from None


def by_guards(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a call without effects, which is made afresh before each run."""
    args, kwargs = as_constant((tuple(args), kwargs), callee)
    result = _called(callee, args, kwargs)
    source = machine.inputs.root(functools.partial(callee, *args, **kwargs))._replace(
        key=(id(callee), repr((args, kwargs))), name=getattr(callee, "__name__", "")
    )
    return machine.inputs.take(result, source.then("()"))


def from_cache(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A function behind `functools.cache`, which the guards call whether it is reached or not."""
    if callee.cache_parameters()["maxsize"] == 0:
        return machine.call(callee.__wrapped__, args, kwargs)
    values = (*args, *kwargs.values())
    known = (*CONSTANTS, tuple, logging.Logger)  # libraries warn once through a cached method
    if not all(isinstance(x, known) or _is_integer(x) or callable(x) for x in values):
        raise CompileError(
            f"`{spelling(callee)}` keeps a cache, so its arguments must be constants",
            "Call the function without its cache.",
        )
    args, kwargs = as_constant((tuple(args), kwargs), callee)
    for part in machine.heap.reachable([args, kwargs]).values():
        if isinstance(part, types.FunctionType | logging.Logger) and (
            source := machine.inputs.sources.get(id(part))
        ):
            machine.inputs.require(f"{source.text} is {machine.inputs.constant(part)}")
    body = functools.partial(machine.call, callee.__wrapped__, args, kwargs)
    is_on_trial = any(scope.function is callee.__wrapped__ for scope in machine.scopes)
    if machine.depth and not (is_on_trial or is_harmless(machine, body)):
        raise NeedsConstant(
            f"`{spelling(callee)}` may have effects, and its cache would be filled even if this "
            "branch or loop did not run",
            "Call it before the branch or loop.",
        )
    return by_guards(machine, callee, args, kwargs)


def is_harmless(machine: Machine, action: Callable[[], Any]) -> bool:
    """Whether `action` compiles, prints nothing and changes nothing older than itself."""
    origin = machine.builder.origin
    try:
        path = machine.explore(action)
    except CompileError:
        return False
    finally:
        machine.builder.origin = origin
    return path.changes is not None and not has_effects(path.block, path.changes)


def has_effects(block: Block, changes: Any) -> bool:
    """Whether code with this block and these changes could be told from none, but for its value."""
    return any(place.key is not COPIED for place in changes) or acts(block)


def acts(block: Block) -> bool:
    outside = free_variables(block)
    for node in block.walk():
        if Effect.ORDERED in node.op.effects or node.attrs.get("error") is CompileError:
            return True
        is_store = node.op in (memory.write, memory.accumulate)
        if is_store and not outside.keys().isdisjoint(_viewed(node.operands[0])):
            return True
    return False


def _viewed(array: Any) -> list[Any]:
    """An array and those of which it is a view."""
    return [array, *(node.operands[0] for node in layouts.view_chain(array)[1])]
