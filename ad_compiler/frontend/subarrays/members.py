"""The attributes and methods of an array of a subclass: its class's own, and then ndarray's."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy._core import _methods

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel.attributes import accessor, bound_member, get_attribute
from ad_compiler.frontend.datamodel.members import class_member
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import (
    UNBOUND,
    Inherited,
    Subarray,
    is_scalar,
    python_type,
)
from ad_compiler.frontend.subarrays import functions, operators
from ad_compiler.frontend.subarrays.objects import (
    array_of,
    attributes_of,
    hook,
    is_contiguous,
    made,
    may_be_unset,
    overrides,
    parts,
    plain,
    refuse,
    view,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.staging import require

_FIELDS = ("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size")
_CONVERSIONS = {
    **{f"__{each.__name__}__": each for each in (bool, complex, float, int, len)},
    "__index__": operator.index,
}
# These give an array of the class, which is finalized with the original.
_DERIVING = ("astype", "copy", "flatten", "ravel", "reshape", "swapaxes", "transpose")
# NumPy writes these in Python, with ufuncs.
_BY_UFUNCS = {name: f"_{name}" for name in ("all", "any", "clip", "mean", "prod", "sum")}
_BY_UFUNCS |= {"max": "_amax", "min": "_amin"}

_SPECIAL = """abs array bool complex contains copy deepcopy delitem float format getitem index int
    invert iter len neg pos repr setattr setitem str"""


@parsed
def _rows(owner: Any, count: Any) -> Iterator[Any]:
    for position in range(count):
        yield owner[position]


def _derived(machine: Machine, owner: Subarray, result: Any) -> Any:
    is_array = python_type(result) is np.ndarray
    return made(machine, owner.stands_for, result, owner) if is_array else result


def _of_special(machine: Machine, name: str, owner: Subarray, args: Any, options: Any) -> Any:
    array, stem = array_of(machine, owner), name.strip("_")
    if name in _CONVERSIONS:
        return machine.call(_CONVERSIONS[name], (array,))
    if name == "__getitem__":
        item = machine.call(operator.getitem, (array, *plain(machine, args)))
        return _derived(machine, owner, item)
    if name == "__setitem__":
        is_element = array.ndim == len(key := list(parts(args[0]))) and all(map(is_scalar, key))
        if overrides(owner, "__getitem__") and not (is_element and type(args[0]) is not list):
            refuse("an assignment, for which NumPy calls `__getitem__`, to", owner)
        functions.require_no_numbers(machine, [args])
        return machine.call(operator.setitem, (array, *plain(machine, args)))
    if name == "__iter__" and array.ndim and not overrides(owner, "__getitem__"):
        return array if array.ndim == 1 else machine.invoke(_rows, (owner, array.shape[0]), {})
    if name == "__array_finalize__" or (name == "__init__" and not (args or options)):
        return None
    if name == "__copy__":
        return _derived(machine, owner, machine.call(np.copy, (array,)))
    if name == "__setattr__":
        return _store(machine, owner, *args)
    if name == "__array_ufunc__":
        given = parts([*args[2:], *options.values()])
        if any(isinstance(x, Subarray) and overrides(x, name) for x in given):
            return NotImplemented
        return functions.ufunc_itself(machine, args[0], args[1], args[2:], options)
    if name == "__array_function__":
        return functions.function_itself(machine, args[0], args[2], args[3])
    if stem in operators.UNARY:
        return functions.by_ufunc(machine, operators.UNARY[stem], "__call__", (owner,), {})
    if stem in operators.ARITHMETIC | operators.COMPARISONS:
        return operators.inherited(machine, stem, owner, *args)
    if stem[0] == "r" and stem[1:] in operators.ARITHMETIC:
        return operators.inherited(machine, stem[1:], args[0], owner)
    if stem[0] == "i" and stem[1:] in operators.ARITHMETIC:
        return operators.inherited(machine, stem[1:], owner, args[0], in_place=True)
    refuse(f"`{name}` of", owner)


@hook("_inherited")
def _inherited(machine: Machine, name: str, owner: Subarray, /, *args: Any, **options: Any) -> Any:
    """A method of ndarray itself."""
    if name.startswith("__"):
        return _of_special(machine, name, owner, args, options)
    if name == "view":
        return view(machine, owner, *args, **options)
    array = array_of(machine, owner)

    def of_plain() -> Any:
        return machine.call(get_attribute(machine, array, name), args, options)

    if name in ("fill", "item", "setflags", "tolist"):
        return of_plain()
    if name in _DERIVING and not options and not (name == "astype" and len(args) > 1):
        if name == "reshape" and array.ndim > 1 and overrides(owner, "__array_finalize__"):
            message = f"a {owner.stands_for.__name__} must be in C order to be reshaped"
            require(is_contiguous(machine, array), CompileError, message)  # or it is copied first
        return _derived(machine, owner, of_plain())
    is_usual = len(args) <= 1 and options.keys() <= {"axis", "keepdims"}
    is_usual &= name != "mean" or array.dtype != np.float16  # which ends in a plain number
    if name in functions.REDUCTIONS and is_usual and not overrides(owner, "__array_ufunc__"):
        return functions.wrapped(machine, owner, of_plain())
    if name in _BY_UFUNCS and overrides(owner, "__array_ufunc__"):
        return machine.invoke(getattr(_methods, _BY_UFUNCS[name]), (owner, *args), options)
    refuse(f"`{name}` of", owner)


def _member(machine: Machine, owner: Subarray, name: str, after: type | None = None) -> Any:
    definer, member = class_member(owner.stands_for, name, after)
    if name == "__class__":
        return owner.stands_for
    if name == "__dict__":
        return attributes_of(machine, owner)
    if definer is None:
        raise AttributeError(f"{owner.stands_for.__name__!r} object has no attribute {name!r}")
    if definer not in (np.ndarray, object) and not inspect.isgetsetdescriptor(member):
        if after and isinstance(member, classmethod):
            refuse(f"the inherited class method `{name}` of", owner)
        return bound_member(machine, owner, definer if after else owner.stands_for, name)
    if name in _FIELDS:
        return get_attribute(machine, array_of(machine, owner), name)
    if name == "T":
        return _inherited(machine, "transpose", owner)
    if not isinstance(member, types.MethodDescriptorType | types.WrapperDescriptorType):
        refuse(f"`{name}` of", owner)
    return types.MethodType(types.MethodType(_inherited, name), owner)


@hook("_attribute")
def _attribute(machine: Machine, owner: Subarray, name: str) -> Any:
    definer, member = class_member(owner.stands_for, name)
    held = machine.heap.fields[id(owner)].get(name, UNBOUND)
    if may_be_unset(held):
        refuse(f"`{name}`, which only some paths set, of", owner)
    if held is not UNBOUND and not inspect.isdatadescriptor(member):
        return held
    if definer is None and overrides(owner, "__getattr__"):
        return machine.call(_member(machine, owner, "__getattr__"), (name,))
    return _member(machine, owner, name)


@form()
def _through_super(machine: Machine, proxy: Inherited, name: str) -> Any:
    fields = machine.heap.fields[id(proxy)]
    return _member(machine, fields["owner"], name, fields["after"])


@hook("_store")
def _store(machine: Machine, owner: Subarray, name: str, value: Any) -> None:
    member = class_member(owner.stands_for, name)[1]
    if isinstance(member, property) and member.fset and value is not UNBOUND:
        machine.call(accessor(machine, owner.stands_for, name, "fset"), (owner, value))
    elif inspect.isdatadescriptor(member) or value is UNBOUND:
        refuse(f"changing `{name}` of", owner)
    else:
        machine.change(machine.heap.fields[id(owner)], name, value, owner)


def _forwarding(name: str) -> Any:
    def method(machine: Machine, owner: Subarray, /, *args: Any, **options: Any) -> Any:
        if name == "__array__":  # a rule of the library would lose the class
            refuse("this use of", owner)
        return machine.call(_member(machine, owner, name), args, options)

    return form()(method)


Inherited._attribute = _through_super
for _name in _SPECIAL.split():
    setattr(Subarray, f"__{_name}__", _forwarding(f"__{_name}__"))
for _name in ("__call__", "__reversed__", "__round__"):
    Subarray.optional[_name] = _forwarding(_name)
