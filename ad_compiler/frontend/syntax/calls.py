"""What a call does, by the kind of object that is called."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad_compiler.frontend.control import rehearsal
from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import (
    folding,
    instances,
    iteration,
    lists,
    methods,
    overrides,
    sequences,
    stand_ins,
    tuples,
    unboxing,
)
from ad_compiler.frontend.datamodel.attributes import adopt, get_attribute, special_method
from ad_compiler.frontend.datamodel.members import (
    FIXED_PACKAGES,
    NUMERICAL_PACKAGES,
    class_member,
    is_overridden,
    package_of,
)
from ad_compiler.frontend.effects import caches, extensions, ordinary
from ad_compiler.frontend.effects.door import call_out
from ad_compiler.frontend.guards import error_state
from ad_compiler.frontend.guards.inputs import is_package_object
from ad_compiler.frontend.models import frames
from ad_compiler.frontend.state import failures, purity
from ad_compiler.frontend.state.forms import accepts, binds
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.protocols import FORMS, STRUCTURAL, Versioned
from ad_compiler.frontend.state.values import (
    NUMBERS,
    Choice,
    Closure,
    OneShot,
    Subarray,
    grown,
    is_stand_in,
    type_name,
)
from ad_compiler.frontend.subarrays.objects import parts
from ad_compiler.frontend.syntax import activations
from ad_compiler.ir import sizes
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import numpy as numpy_library
from ad_compiler.library.numpy.registry import SOLVERS, UnknownOption, refuse, takes_complex
from ad_compiler.library.promotion import dtype_of
from ad_compiler.tracer.array import MEMBERS, PARSED
from ad_compiler.tracer.staging import Staged

# These have source, but a refusal at the call says more than one from deep inside them.
_IMPURE_PACKAGES = frozenset(["random", "os", "logging", "warnings", "time", "numba"])
_PARTIAL_PARTS = ("func", "args", "keywords")
_JOINING = (np.concatenate, np.hstack, np.vstack)
_CACHED = type(functools.cache(len))
_DISPATCHING = functools.singledispatch(len).__code__  # type: ignore[attr-defined]
_UNDER_ERRSTATE = np.errstate()(len).__code__
_HEAP_TYPE = 1 << 9
_ERROR_KINDS = ("all", "divide", "invalid", "over", "under")


def _table_entry(table: Any, callee: Any) -> Any:
    try:
        return table[callee] if isinstance(table, dict) else callee in table
    except (KeyError, TypeError):
        return None


def call(machine: Machine, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(callee, Choice):
        return machine.dispatch(lambda option: call(machine, option, args, kwargs), callee)
    if isinstance(callee, Closure):
        return machine.invoke(callee, args, kwargs)
    # Looking it up in a table would run its `__hash__` where its attributes cannot be seen.
    is_made = id(callee) in machine.heap.fields and machine.heap.birth(callee) != EXTERNAL
    if is_made and is_overridden(callee, "__hash__") and is_overridden(callee, "__call__"):
        return call(machine, special_method(machine, callee, "__call__"), args, kwargs)
    if effect := ordinary.handler_of(callee):
        return effect(machine, args, kwargs)
    if isinstance(callee, types.MethodType) and not numpy_library.lookup(callee):
        return call(machine, callee.__func__, (callee.__self__, *args), kwargs)
    if isinstance(callee, types.MethodWrapperType) and callee.__name__ == "__get__":
        getter = class_member(type(callee.__self__), "__get__")[1]
        return call(machine, getter, (callee.__self__, *args), kwargs)
    if _meets_subarray(callee, [*args, *kwargs.values()]):
        if getattr(callee, "__objclass__", None) is np.ndarray and isinstance(args[0], Subarray):
            return call(machine, Subarray._inherited, (callee.__name__, *args), kwargs)
        return call(machine, Subarray._function, (callee, args, kwargs), {})
    if handler := _table_entry(FORMS, callee):
        return _call_form(machine, callee, handler, args, kwargs)
    if isinstance(callee, functools.partial):
        function, first, options = (get_attribute(machine, callee, n) for n in _PARTIAL_PARTS)
        return call(machine, function, (*first, *args), options | kwargs)
    if (inner := _wrapped_function(machine, callee)) is not None:
        return call(machine, inner, args, kwargs)
    if instances.makes_named_tuple(callee):
        return instances.named_tuple(machine, callee, *args, **kwargs)
    if (source := tuples.written_out(callee)) is not None:
        return machine.invoke(source, args, kwargs)
    if (cls := instances.dataclass_with(callee, args)) is not None:
        return instances.fill_dataclass(machine, cls, args, kwargs)
    if folding.can_fold_early(machine, callee, args, kwargs):
        return folding.fold(machine, callee, args, kwargs)
    if (chosen := _by_single_dispatch(machine, callee, args)) is not None:
        return call(machine, chosen, args, kwargs)
    if isinstance(callee, types.FunctionType) and _is_parsed(callee, args):
        return machine.invoke(callee, args, kwargs)
    if isinstance(callee, type) and _is_users_class(callee):
        if package_of(callee) in _IMPURE_PACKAGES:
            folding.refuse_impure(callee)
        if frames.is_made_outside(callee):
            return frames.new(machine, callee, *args, **kwargs)
        return instances.new_object(machine, callee, args, kwargs)
    if methods.is_container_method(callee):
        return methods.call(machine, callee, args, kwargs)
    is_direct = isinstance(callee, type) or numpy_library.lookup(callee)
    if not is_direct and (method := special_method(machine, callee, "__call__")):
        return call(machine, method, args, kwargs)
    if not callable(callee):
        raise TypeError(f"{type_name(callee)!r} object is not callable")

    def with_known_types(*values: Any) -> Any:
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        return _call_directly(machine, callee, values[: len(args)], named)

    return iteration.with_known_types(machine, with_known_types, *args, *kwargs.values())


def _meets_subarray(callee: Any, values: Sequence[Any]) -> bool:
    """Whether one of NumPy's functions is given an array of a subclass."""
    owner = getattr(callee, "__objclass__", None) if inspect.ismethoddescriptor(callee) else None
    is_numpys = owner is np.ndarray or isinstance(callee, np.ufunc) or overrides.dispatches(callee)
    if isinstance(callee, types.BuiltinFunctionType):
        is_numpys = isinstance(callee.__self__, np.ufunc) or package_of(callee) == "numpy"
    return is_numpys and any(isinstance(x, Subarray) for x in parts(values))


def _wrapped_function(machine: Machine, callee: Any) -> Any:
    """What stands behind a decorator that does not change its meaning, as numba's promise."""
    if getattr(callee, "__code__", None) is _UNDER_ERRSTATE:
        state = inspect.getclosurevars(callee).nonlocals["self"]
        error_state.require_quiet(getattr(state, f"_{name}") for name in _ERROR_KINDS)
        return get_attribute(machine, callee, "__wrapped__")
    if package_of(callee) == "numba" and callee.__name__ == "prange":
        return range
    if package_of(type(callee)) == "numba" and (
        hasattr(callee, "py_func") or hasattr(callee, "ufunc")
    ):
        return types.MethodType(type(callee).__call__, callee)  # the runtime has a form for it
    return None


def _by_single_dispatch(machine: Machine, callee: Any, args: Sequence[Any]) -> Any:
    if not args or getattr(callee, "__code__", None) is not _DISPATCHING:
        return None

    def chosen(first: Any) -> Any:
        cls = stand_ins.exact_class(machine, first)
        return folding.by_guards(machine, callee.dispatch, (cls,), {})

    return machine.dispatch(chosen, args[0])


def _is_parsed(function: types.FunctionType, args: Sequence[Any]) -> bool:
    if not is_package_object(function):
        home = function.__globals__.get("__name__", "").partition(".")[0]
        if home == "collections":
            home = package_of(function)
        if home == "functools":  # the comparisons that `total_ordering` adds
            return "_from_" in function.__code__.co_name
        return home not in FIXED_PACKAGES and home not in _IMPURE_PACKAGES
    is_method = bool(args) and function.__code__.co_varnames[:1] == ("self",)
    is_versioned = is_method and isinstance(args[0], Versioned) and function not in STRUCTURAL
    return is_versioned or function in PARSED


def _is_users_class(cls: type) -> bool:
    is_special = issubclass(cls, BaseException | enum.Enum | Versioned) or purity.is_pure(cls)
    return not is_special and (package_of(cls) not in FIXED_PACKAGES or hasattr(cls, "_fields"))


def _call_form(machine: Machine, callee: Any, handler: Any, args: Any, kwargs: Any) -> Any:
    start = sizes.now()
    try:
        result = handler(machine, *args, **kwargs)
    except TypeError as error:
        if _is_own(callee) or accepts(handler, args, kwargs):
            raise
        return _unheeded(machine, callee, args, kwargs, error)
    is_new = isinstance(result, OneShot) and (machine.heap.birth(result.state) or 0) > start
    if is_new and not _is_own(callee):
        result.stands_for = stand_ins.iterator_class(callee)
    return result


def _is_own(callee: Any) -> bool:
    return is_package_object(callee) or package_of(callee) == package_of(Machine)


def _call_directly(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if _table_entry(STRUCTURAL, callee):
        if machine.heap.birth(args[0]) not in (None, EXTERNAL):
            raise CompileError(
                f"a Cell that compiled code has made cannot be asked for `{callee.__name__}`",
                "Make it outside, for example in `__init__`.",
            )
        return machine.inputs.call_result(callee, *args, **kwargs)
    if isinstance(callee, type) and issubclass(callee, BaseException):
        return instances.new_error(machine, callee, args, kwargs)
    if isinstance(callee, type) and issubclass(callee, Versioned):
        return instances.new_cell(machine, callee, args, kwargs)
    if (
        any(callee is each for each in _JOINING)
        and args
        and grown(args[0])
        and lists.is_ragged(args[0])
    ):
        return machine.invoke(sequences.joined, (callee, *args), kwargs)
    if isinstance(callee, _CACHED):
        return caches.call(machine, callee, args, kwargs)
    if isinstance(callee, enum.EnumType):
        return instances.member_of(machine, callee, args, kwargs)
    if _is_own(callee):
        return _call_own(machine, callee, args, kwargs)
    if (result := overrides.applied(machine, callee, args, kwargs)) is not NotImplemented:
        return result
    if (implementation := numpy_library.lookup(callee)) is not None:
        is_solver = implementation in SOLVERS
        if (is_solver or _has_labels(args)) and folding.can_fold(callee, args, kwargs):
            return folding.fold(machine, callee, args, kwargs)
        if is_solver and binds(implementation, args, kwargs):
            return machine.invoke(implementation, args, kwargs)
        return _by_rule_or_source(machine, callee, implementation, args, kwargs)
    if extensions.applies(machine, callee, [*args, *kwargs.values()]):
        return extensions.call(machine, callee, args, kwargs)
    if (source := _source_of(callee)) is None or folding.can_fold(callee, args, kwargs):
        return folding.fold(machine, callee, args, kwargs)
    if isinstance(source, type):
        return instances.new_object(machine, source, args, kwargs)
    return machine.invoke(source, args, kwargs)


def _by_rule_or_source(machine: Machine, callee: Any, rule: Any, args: Any, kwargs: Any) -> Any:
    """The original's own source may do what its rule has no option for."""
    origin, scopes = machine.builder.origin, len(machine.scopes)
    try:
        return _call_library(machine, callee, rule, args, kwargs)
    except UnknownOption as refusal:
        if isinstance(source := _source_of(callee), types.FunctionType):
            with contextlib.suppress(CompileError), machine.transaction():
                return machine.invoke(source, args, kwargs)
        machine.builder.origin, machine.scopes[scopes:] = origin, []
        raise refusal from None


def _has_labels(args: Sequence[Any]) -> bool:
    """Whether the first argument is an array of what is no number, or would make one."""
    first: Any = args[0] if args else 0
    while type(first) in (list, tuple) and first:
        first = first[0]
    return first is None or isinstance(first, str | np.ndarray)


def _source_of(callee: Any) -> Any:
    """The function or the class in Python that stands behind one of NumPy's or SciPy's."""
    source = getattr(callee, "_implementation", callee) if overrides.dispatches(callee) else callee
    if isinstance(source, type):
        is_python = source.__flags__ & _HEAP_TYPE and not isinstance(source, enum.EnumType)
        return source if is_python and package_of(source) in NUMERICAL_PACKAGES else None
    home = getattr(source, "__globals__", {}).get("__name__", "").partition(".")[0]
    return source if isinstance(source, types.FunctionType) and home in NUMERICAL_PACKAGES else None


def _for_library(machine: Machine, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    convert = functools.partial(iteration.for_library, machine)
    return list(map(convert, args)), {name: convert(value) for name, value in kwargs.items()}


def _call_own(machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if purity.reads_a_setting(callee):
        return folding.by_guards(machine, callee, args, kwargs)
    if purity.runs_outside(callee):
        return call_out(machine, callee.__name__, callee, args, kwargs)
    if not purity.only_stages(callee):
        folding.refuse_impure(callee)
    if original := _method_of_arrays(callee):
        return _call_library(machine, original, callee, args, kwargs)
    args = [unboxing.for_tensors(machine, x) for x in args]
    kwargs = {name: unboxing.for_tensors(machine, x) for name, x in kwargs.items()}
    args, kwargs = _for_library(machine, args, kwargs)
    if callee in PARSED:
        return machine.invoke(callee, args, kwargs)
    nodes = machine.builder.block.nodes
    start, site = len(nodes), machine.builder.origin
    is_formula = site is not None and activations.is_formula(callee)
    try:
        with activations.library_locals(machine, is_wanted=is_formula) as names:
            result = adopt(machine, callee(*args, **kwargs))
    except (TypeError, AttributeError) as error:  # uncompiled, the very same code would run
        raise failures.vouched(error) from None
    if site and site.internal:  # the layer that calls it is the function
        if site.activation:
            site.activation.inner_names |= names
    elif is_formula and (call := activations.library_call(nodes[start:], callee, names)):
        activations.note_arguments(call, callee, args, kwargs, result)
        call.is_for_reader = True
    return result


@functools.cache
def _method_names() -> dict[int, str]:
    """By the id of each implementation of a member of ndarrays."""
    return {id(x): name for (of_tensor, name), x in reversed(MEMBERS.items()) if not of_tensor}


def _method_of_arrays(implementation: Any) -> Any:
    """What plain Python calls, if `implementation` stands for a method of ndarrays."""
    if (name := _method_names().get(id(implementation))) is None:
        return None

    def method(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, name)(*args, **kwargs)

    method.__module__, method.__qualname__ = "numpy", f"ndarray.{name}"
    return method


def _holds_complex(values: Sequence[Any]) -> bool:
    return any(
        _holds_complex(x)
        if type(x) in (list, tuple)
        else isinstance(x, (Staged, *NUMBERS)) and dtype_of(x).kind == "c"
        for x in values
    )


def _call_library(
    machine: Machine, original: Any, implementation: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    args, kwargs = _for_library(machine, args, kwargs)
    if not takes_complex(implementation) and _holds_complex([*args, *kwargs.values()]):
        if folding.can_fold(original, args, kwargs):
            return folding.fold(machine, original, args, kwargs)
        with contextlib.suppress(rehearsal.NoExample):
            rehearsal.rehearsed(machine, original, args, kwargs)
        refuse(f"`{folding.spelling(original)}` of complex numbers", "Give it their two parts.")
    if implementation in PARSED:
        if not binds(implementation, args, kwargs):
            return _unheeded(machine, original, args, kwargs, TypeError("an unknown argument"))
        return machine.invoke(implementation, args, kwargs)
    nodes = machine.builder.block.nodes
    start = len(nodes)
    with activations.library_locals(machine) as names:
        result = rehearsal.checked(
            machine,
            lambda: adopt(machine, implementation(*args, **kwargs)),
            original,
            args,
            kwargs,
            functools.partial(_beyond_the_library, machine, original, args, kwargs),
        )
    if call := activations.library_call(nodes[start:], original, names):
        activations.note_arguments(call, implementation, args, kwargs, result)
    return result


def _unheeded(machine: Machine, callee: Any, args: Any, kwargs: Any, error: TypeError) -> Any:
    """A call whose arguments do not fit what stands for `callee`. They may fit `callee` itself."""
    if folding.is_pure(callee):
        with contextlib.suppress(rehearsal.NoExample):
            rehearsal.rehearsed(machine, callee, args, kwargs)
    return _beyond_the_library(machine, callee, args, kwargs, error)


def _beyond_the_library(
    machine: Machine, callee: Any, args: Any, kwargs: dict[str, Any], error: Exception
) -> Any:
    held = machine.heap.reachable([args, kwargs]).values()
    if folding.is_pure(callee) and not any(map(is_stand_in, held)):
        return folding.fold(machine, callee, args, kwargs)
    machine.refuse_if_reached(
        f"`{folding.spelling(callee)}` cannot be compiled for these arguments ({error})",
        "docs/supported.md lists the arguments that it takes.",
    )
