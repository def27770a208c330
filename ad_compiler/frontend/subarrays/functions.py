"""What NumPy's functions do with arrays of a subclass. Any that is not named here is refused."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import bound_member, get_attribute
from ad_compiler.frontend.datamodel.folding import spelling
from ad_compiler.frontend.datamodel.overrides import dispatches
from ad_compiler.frontend.state.values import NUMBERS, Subarray, is_numpys, python_type
from ad_compiler.frontend.subarrays.objects import (
    array_of,
    hook,
    made,
    overrides,
    parts,
    plain,
    refuse,
)
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

REDUCTIONS = ("all", "any", "max", "mean", "min", "prod", "sum")
# These convert their arguments to plain arrays first. With how many of them are arrays.
_CONVERTING: dict[Any, int] = {
    **dict.fromkeys((np.array, np.asarray, np.ascontiguousarray, np.copy), 1),
    **dict.fromkeys((np.linalg.norm, np.linalg.det), 1),
    **dict.fromkeys((np.array_equal, np.cross, np.outer), 2),
    np.where: 3,
}
_ASKING_ALL = (np.clip, np.cross, np.dot, np.interp, np.outer, np.where)
_OF_REDUCE = ("axis", "dtype", "out", "keepdims", "initial", "where")
_NUMBER_TYPES = ("bool", "complex", "float", "int")
_MOST_POSITIONAL = {np.array: 2, np.copy: 2, np.outer: 2}  # later ones may keep the class


def is_numeric(value: Any) -> bool:
    return all(
        isinstance(x, (Subarray, *NUMBERS)) or (isinstance(x, Staged) and x.kind is not Kind.TENSOR)
        for x in parts(value)
    )


def can_meet(a: Subarray, b: Subarray) -> bool:
    """Between two classes, the result's is a matter of priorities unless their hooks settle it."""
    return type(a) is type(b) or all(overrides(x, "__array_ufunc__") for x in (a, b))


def _in_turn(values: Any) -> list[Subarray]:
    """One array of each class, in the order in which NumPy asks: a subclass before its base."""
    asked: list[Subarray] = []
    for x in (x for x in parts(values) if isinstance(x, Subarray)):
        if type(x) not in map(type, asked):
            bases = (k for k, y in enumerate(asked) if issubclass(x.stands_for, y.stands_for))
            asked.insert(next(bases, len(asked)), x)
    return asked


def _leader(values: Any) -> Subarray:
    """The array that has the say about a call."""
    first, *others = (x for x in parts(values) if isinstance(x, Subarray))
    for other in (x for x in others if not can_meet(x, first)):
        refuse(f"combining a {other.stands_for.__name__} with", first)
    return first


def wrapped(machine: Machine, owner: Subarray, result: Any) -> Any:
    """What becomes of the result of a ufunc. Even a number becomes an array of the class."""
    if overrides(owner, "__array_wrap__"):
        refuse("`__array_wrap__` of", owner)
    if isinstance(result, tuple):
        return tuple(wrapped(machine, owner, each) for each in result)
    return made(machine, owner.stands_for, result, owner)


def require_priority(machine: Machine, owner: Subarray) -> None:
    """With a negative priority, the class of a result would be that of a plain operand."""
    name = "__array_priority__"
    if overrides(owner, name) and (get_attribute(machine, owner, name) >= 0) is not True:
        refuse(f"`{name}` of", owner)


def by_ufunc(machine: Machine, ufunc: np.ufunc, how: str, args: Any, options: Any) -> Any:
    if how == "reduce" and len(args) > 1:
        args, options = args[:1], dict(zip(_OF_REDUCE, args[1:], strict=False)) | options
        options = {name: x for name, x in options.items() if x is not np._NoValue}
    use, out = f"this use of `{ufunc.__name__}` on", options.get("out")
    owner = _leader([*args, *options.values()])
    outs = () if out is None else out if isinstance(out, tuple) else (out,)
    options = {name: x for name, x in options.items() if name != "out"}
    operands = [x for x in (*args, *outs) if isinstance(x, Subarray)]
    count = {"__call__": ufunc.nin, "reduce": 1, "accumulate": 1}.get(how)
    if len(args) != count or not operands or not is_numeric([*args, *outs]):
        refuse(use, owner)
    owner, named = operands[0], options | ({"out": outs} if outs else {})
    if not overrides(owner, "__array_ufunc__"):
        return ufunc_itself(machine, ufunc, how, args, named)
    for each in _in_turn(operands):
        method = bound_member(machine, each, each.stands_for, "__array_ufunc__")
        if (result := machine.call(method, (ufunc, how, *args), named)) is not NotImplemented:
            return result
    raise TypeError(f"operand type(s) all returned NotImplemented for {ufunc.__name__!r}")


def ufunc_itself(machine: Machine, ufunc: np.ufunc, how: str, args: Any, options: Any) -> Any:
    """Where no `__array_ufunc__` is asked."""
    function = ufunc if how == "__call__" else getattr(ufunc, how)
    options = {name: x for name, x in options.items() if name != "where" or x is not True}
    outs = options.get("out", ())
    operands = [x for x in (*args, *outs) if isinstance(x, Subarray)]
    if not operands:
        return machine.call(function, args, options)
    owner = operands[0]
    if "subok" in options or len(outs) > 1 or overrides(owner, "__array_wrap__"):
        refuse(f"`__array_wrap__` or this use of `{ufunc.__name__}` on", owner)
    require_priority(machine, owner)
    named = {name: plain(machine, x) for name, x in options.items()}
    named |= {"out": named["out"][0]} if outs else {}
    result = machine.call(function, plain(machine, tuple(args)), named)
    return outs[0] if outs else wrapped(machine, owner, result)


def function_itself(machine: Machine, function: Any, args: Any, options: Any) -> Any:
    """Where no `__array_function__` is asked."""
    if not any(isinstance(x, Subarray) for x in parts([*args, *options.values()])):
        return machine.call(function, args, options)
    owner, name = _leader([*args, *options.values()]), getattr(function, "__name__", "")
    is_first = bool(args) and args[0] is owner
    if function is getattr(np, name, None) and is_first:
        if name in ("ndim", "shape", "size") and len(args) == 1 and not options:
            return get_attribute(machine, owner, name)
        if name in REDUCTIONS and not overrides(owner, name):
            return machine.call(get_attribute(machine, owner, name), args[1:], options)
        if name in REDUCTIONS:  # it only calls the method, but says with what
            return machine.invoke(vars(function)["__wrapped__"], args, options)
        if name == "asanyarray" and len(args) == 1 and not options:
            return owner
        if name in ("array", "asanyarray") and (kept := _keeping(machine, name, *args, **options)):
            return kept[0]
    count = _CONVERTING.get(function, 0)
    is_usual = len(args) <= _MOST_POSITIONAL.get(function, len(args))
    if count and is_usual and not options.keys() & {"out", "like"}:
        subok = options.get("subok", False)
        if subok is False and not any(isinstance(x, Subarray) for x in parts(args[count:])):
            if function in (np.asarray, np.ascontiguousarray) and is_first:
                args = machine.call(np.ndarray.view, (array_of(machine, owner),)), *args[1:]
            require_no_numbers(machine, args)
            return machine.call(function, plain(machine, tuple(args)), options)
    if function is np.dot and len(args) == 2 and not options:
        result = machine.call(function, plain(machine, tuple(args)))
        if is_numpys(result) and python_type(result) is not np.ndarray:
            return result
    refuse(f"`{spelling(function)}` of", owner)


def _keeping(machine: Machine, name: str, owner: Subarray, dtype: Any = None, **rest: Any) -> Any:
    """`np.array` with `subok`, or `np.asanyarray`: a tuple of the result, or None."""
    given = {"subok": name != "array", "copy": name == "array" or None, "ndmin": 0} | rest
    subok, copy, ndmin = (given.pop(key) for key in ("subok", "copy", "ndmin"))
    if given.pop("order", None) not in (None, "K") or given or subok is not True:
        return None
    array = array_of(machine, owner)
    if type(ndmin) is not int or ndmin > array.ndim or not isinstance(copy, bool | None):
        return None
    if not copy and (dtype is None or machine.call(np.dtype, (dtype,)) == array.dtype):
        return (owner,)
    result = machine.call(np.array, (array, dtype), {"copy": copy})
    return (made(machine, owner.stands_for, result, owner),)


def require_no_numbers(machine: Machine, args: Any) -> None:
    """NumPy converts an item of a list that has no dimensions by the item's own methods."""
    for item in parts([x for x in args if not isinstance(x, Subarray)]):
        is_number = isinstance(item, Subarray) and not array_of(machine, item).ndim
        if is_number and any(overrides(item, f"__{x}__") for x in _NUMBER_TYPES):
            refuse("making an array of a list with", item)


@hook("_function")
def _function(machine: Machine, function: Any, args: Any, options: Any) -> Any:
    ufunc = getattr(function, "__self__", function)
    if isinstance(ufunc, np.ufunc):
        how = "__call__" if ufunc is function else function.__name__
        return by_ufunc(machine, ufunc, how, args, options)
    owner = _leader([*args, *options.values()])
    if len(mixed := _in_turn([*args, *options.values()])) > 1:
        refuse(f"`{spelling(function)}` of a {mixed[1].stands_for.__name__} and", owner)
    others = (x for x in parts([*args, *options.values()]) if not isinstance(x, Subarray))
    if any(id(x) in machine.heap.fields and x is not np._NoValue for x in others):
        refuse(f"`{spelling(function)}` of another object and", owner)
    if not (dispatches(function) and overrides(owner, "__array_function__")):
        return function_itself(machine, function, args, options)
    # Which arguments NumPy looks at differs by function, but the first is always among them.
    first: Any = args[0] if args else None
    is_joined = function in (np.concatenate, np.hstack, np.stack, np.vstack)
    asked = list(first) if is_joined and type(first) in (list, tuple) else [first]
    asked += args[1:] if function in _ASKING_ALL else ()
    if not any(x is owner for x in asked):
        refuse(f"this use of `{spelling(function)}` on", owner)
    classes = map(python_type, parts([*args, *options.values()]))
    kinds = tuple(dict.fromkeys(cls for cls in classes if issubclass(cls, np.ndarray)))
    method = bound_member(machine, owner, owner.stands_for, "__array_function__")
    result = machine.call(method, (function, kinds, tuple(args), machine.heap.fresh(dict(options))))
    if result is NotImplemented:
        raise TypeError(f"no implementation found for {function.__name__!r} on {list(kinds)}")
    return result
