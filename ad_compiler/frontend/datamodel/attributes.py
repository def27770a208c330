"""Attributes: of modules, classes, users' objects and arrays."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import inspect
import operator
import types
import weakref
from decimal import Decimal
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import class_variables, stand_ins
from ad_compiler.frontend.guards.inputs import is_package_object
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.protocols import FORMS, Versioned, form
from ad_compiler.frontend.state.values import (
    IMMUTABLE,
    LABEL_KINDS,
    NUMBERS,
    UNBOUND,
    AttributeView,
    Choice,
    Closure,
    Deque,
    Inherited,
    Labelled,
    LongTuple,
    Lookup,
    Model,
    StagedParameter,
    Subarray,
    Text,
    Variables,
    as_labels,
    is_stand_in,
    is_tuple,
    python_type,
    rebuild_tuple,
    store_in_dict,
    type_name,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.barriers import marked
from ad_compiler.library.conversion import copy
from ad_compiler.primitives.core import root_of
from ad_compiler.tracer.array import Concrete, Kind
from ad_compiler.tracer.staging import Staged, constant

# The compiler knows what the functions and classes of these packages do.
FIXED_PACKAGES = frozenset(
    [__name__.partition(".")[0], "builtins", "collections", "copy", "dataclasses", "functools"]
) | {"itertools", "math", "numpy", "operator", "_operator", "scipy", "types", "typing"}

# Where there is no rule for a function of these, it is compiled from its source.
NUMERICAL_PACKAGES = frozenset(["numpy", "scipy"])
# These parts of `collections` are written in Python, and compiled like anybody's.
_PLAIN_COLLECTIONS = ("ChainMap", "UserDict", "UserList", "UserString")

# What classes inherit from these has no effects.
_TRUSTED = (FIXED_PACKAGES | {"abc", "enum"}) - NUMERICAL_PACKAGES
_CODE = (types.FunctionType, property)

# Their values are fixed, but an instance of a subclass may have attributes too.
_CONSTANTS = (enum.Enum, tuple, frozenset, *NUMBERS, *IMMUTABLE)
_BUILT_IN = frozenset([bool, int, float, complex, str, list, tuple, dict, range, types.NoneType])
# These give a plain value, so code in C could bake in what an object holds today.
_CONVERSIONS = {
    "__abs__",
    "__bool__",
    "__complex__",
    "__float__",
    "__index__",
    "__int__",
    "__invert__",
}
_CONVERSIONS |= {"__neg__", "__pos__", "__round__"}

_PARTS_OF_FUNCTIONS = ("__code__", "__defaults__", "__dict__", "__kwdefaults__")
_UNCERTAIN = "which attributes this object has is known only at run time"


def package_of(value: Any) -> str:
    name = (
        value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
    )
    owner = str(getattr(value, "__qualname__", "")) if name == "collections" else ""
    if name == "collections.abc" or owner.startswith(_PLAIN_COLLECTIONS):
        return "_collections_abc"
    return (name or type(value).__module__).partition(".")[0]


def adopt(machine: Machine, value: Any) -> Any:
    """Take in a value that was computed at compile time, or that cannot change."""
    if isinstance(value, Staged):
        if isinstance(value.operand, Const) and value.kind <= Kind.SCALAR:
            number = value.operand.value
            return number if value.kind is Kind.PYTHON else value.dtype.type(number)
        if value.kind is Kind.NDARRAY and isinstance(root_of(value.operand), Const):
            return copy(value)  # the program may write to it, so it needs memory
        return value
    if isinstance(value, Concrete):
        return machine.capture(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in LABEL_KINDS:
        return as_labels(value)
    if isinstance(value, np.ndarray):
        return copy(constant(value, Kind.NDARRAY))
    if type(value) in (set, collections.Counter):
        return machine.heap.fresh(value)
    if is_tuple(value) and not machine.heap.on_tuples.copied(value):
        taken = rebuild_tuple(value, [adopt(machine, item) for item in value])
        if getattr(value, "__dict__", None):
            taken.__dict__ = value.__dict__
        return taken
    if type(value) is list and machine.heap.birth(value) is None:
        return machine.heap.fresh([adopt(machine, item) for item in value])
    if type(value) is types.MappingProxyType:
        value = dict(value)
    if type(value) is dict and machine.heap.birth(value) is None:
        return machine.heap.fresh({key: adopt(machine, item) for key, item in value.items()})
    return value


def class_member(cls: type, name: str, after: type | None = None) -> tuple[type | None, Any]:
    """The class that defines `name`, and the raw member."""
    cls = boxes.real_class(cls)
    order = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    for base in order:
        if name in (members := base.__dict__):
            return base, members[name]
    return None, UNBOUND


class _Globals:
    """Has the namespace of a module as its attributes."""


def globals_of(machine: Machine, namespace: dict[str, Any]) -> Any:
    """An object through which compiled code assigns to a module's variables."""
    if id(namespace) not in machine.namespaces:
        holder = machine.namespaces[id(namespace)] = _Globals()
        holder.__dict__ = namespace
        machine.heap.fresh_object(holder, EXTERNAL)
        machine.inputs.sources[id(holder)] = machine.inputs.root(holder)._replace(
            key=(id(namespace),)
        )
    return machine.namespaces[id(namespace)]


def assigned_globals(machine: Machine, namespace: dict[str, Any]) -> dict[str, Any]:
    return machine.heap.fields.get(id(machine.namespaces.get(id(namespace))), {})


def is_generated(cls: type, name: str) -> bool:
    """Whether this method was written by `dataclass`, and so has no source."""
    definer, member = class_member(cls, name)
    code = (
        getattr(inspect.unwrap(member), "__code__", None)
        if dataclasses.is_dataclass(definer)
        else None
    )
    # Its file's name is lost when it is sent to another process by value.
    return code is not None and code.co_qualname.startswith("__create_fn__.")


def _is_users(found: tuple[type | None, Any]) -> bool:
    """Whether getting or calling a member of a class runs Python code that may do anything."""
    cls, member = found
    code = member if isinstance(member, _CODE) else getattr(type(member), "__get__", None)
    return isinstance(code, _CODE) and package_of(cls) not in _TRUSTED


def _sets_by_itself(member: Any) -> bool:
    return isinstance(getattr(type(member), "__set__", None), types.FunctionType)


def hook_of_class(machine: Machine, cls: Any, name: str) -> Any:
    """A method that a user's metaclass gives `cls`, or None."""
    is_users = isinstance(cls, type) and _is_users(class_member(type(cls), name))
    return _from_class(machine, cls, type(cls), name) if is_users else None


def _from_type(machine: Machine, cls: type, name: str) -> Any:
    """An attribute of a class, which a descriptor or the metaclass may compute."""
    definer, member = class_member(cls, name)
    meta = class_member(type(cls), name)
    if _is_users(meta) and (definer is None or isinstance(meta[1], property)):
        return _from_class(machine, cls, type(cls), name)
    if definer is meta[0] is None and (fallback := hook_of_class(machine, cls, "__getattr__")):
        return machine.call(fallback, (name,))
    if _is_users(class_member(type(member), "__get__")):
        return _through_descriptor(machine, None, cls, name)
    return _from_namespace(machine, cls, name)


def _descriptor(machine: Machine, cls: type, name: str) -> Any:
    source = machine.inputs.root(functools.partial(class_member, cls, name), name)
    place = source._replace(key=(id(cls), name)).then("()[1]")
    return machine.inputs.take(class_member(cls, name)[1], place)


def _through_descriptor(machine: Machine, instance: Any, cls: type, name: str) -> Any:
    getter = special_method(machine, _descriptor(machine, cls, name), "__get__")
    return machine.call(getter, (instance, cls))


def _from_namespace(machine: Machine, owner: Any, name: str) -> Any:
    """An attribute of a module or a class."""
    if isinstance(owner, types.ModuleType) and name in assigned_globals(machine, vars(owner)):
        return get_attribute(machine, globals_of(machine, vars(owner)), name)
    if machine.class_variables and isinstance(owner, type):
        if class_variables.is_assigned(machine, owner, name):
            outside = functools.partial(_as_found, machine, name=name)
            return class_variables.read(machine, owner.__mro__, name, outside)
        if name == "__dict__" and any(cls is owner for cls, _ in machine.class_variables):
            raise CompileError(
                "the `__dict__` of a class cannot be read once compiled code has changed it",
                "Use `getattr`.",
            )
    return _as_found(machine, owner, name)


def _as_found(machine: Machine, owner: Any, name: str) -> Any:
    """The same, as it is when the call begins."""
    inputs, origin = machine.inputs, machine.builder.origin
    is_fixed, is_users = package_of(owner) in FIXED_PACKAGES, not (origin and origin.internal)
    if not hasattr(owner, name) and (is_users or not is_fixed):
        inputs.require(f"not hasattr({inputs.constant(owner)}, {name!r})")
    value = getattr(owner, name)
    if is_fixed and is_users and isinstance(owner, types.ModuleType) and name in vars(owner):
        return from_library(machine, owner, name)
    # A built-in class method is a new object each time, so no guard could know it again.
    is_built_in = isinstance(value, types.BuiltinMethodType) and isinstance(value.__self__, type)
    if is_built_in or (is_fixed and _is_librarys(value)):
        return adopt(machine, value)
    place = inputs.root(owner).then(f".{name}", name)
    return inputs.take(value, place._replace(stable=inputs.watched.covers(owner, name, value)))


def from_library(machine: Machine, module: types.ModuleType, name: str) -> Any:
    """A name that a user reads from `builtins`, `numpy` or the like, and may yet replace."""
    value, inputs = getattr(module, name), machine.inputs
    place = inputs.root(module).then(f".{name}", name)
    if not _is_librarys(value) or isinstance(value, list | dict | set | np.ndarray | Concrete):
        return inputs.take(value, place)
    inputs.require(f"{place.text} is {inputs.constant(value)}")
    return adopt(machine, value)


def _is_librarys(value: Any) -> bool:
    """Not a function or an object that a user has put in a library's module or class."""
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__")).partition(".")[0] in FIXED_PACKAGES
    return isinstance(value, types.ModuleType) or package_of(type(value)) in FIXED_PACKAGES


def get_attribute(machine: Machine, owner: Any, name: str, is_own: bool = False) -> Any:
    """With `is_own` the frontend's own parsed code asks, which sees the fields of a stand-in."""
    if isinstance(owner, Choice | Variant):
        return machine.dispatch(lambda option: get_attribute(machine, option, name, is_own), owner)
    if isinstance(owner, StagedParameter) and name == "data":
        shown = marked(owner, "`.data`")
        return owner if shown is owner else StagedParameter(shown.operand, owner.original)
    if isinstance(owner, StagedParameter) and owner.original is not None:
        if name in vars(owner.original) or name == "__dict__":
            return _from_outside(machine, owner.original, name)
        if not stand_ins.has(machine, owner, name):
            machine.inputs.require(
                f"not hasattr({machine.inputs.constant(owner.original)}, {name!r})", True
            )
    if isinstance(owner, types.ModuleType):
        return _from_namespace(machine, owner, name)
    if isinstance(owner, type):
        return _from_type(machine, owner, name)
    if isinstance(owner, np.ufunc) and name == "__call__":
        return owner
    if isinstance(owner, super):
        return _from_parent(machine, owner, name)
    if isinstance(owner, Closure) and name in machine.function_attributes.get(owner, ()):
        assigned = machine.function_attributes[owner][name]
        return machine.without(assigned, UNBOUND, AttributeError, _missing(owner, name))
    if isinstance(owner, Closure) and owner.wrapped is not None:
        if name == "__wrapped__":
            return owner.wrapped
        if name in functools.WRAPPER_ASSIGNMENTS or not stand_ins.has(machine, owner, name):
            return get_attribute(machine, owner.wrapped, name)
    if isinstance(owner, Subarray | Inherited) and not is_own:
        return machine.call(type(owner)._attribute, (owner, name))
    if isinstance(owner, Labelled):
        return machine.call(Labelled._attribute, (owner, name))
    if isinstance(owner, boxes.Box) and name == "__class__":
        return owner.stands_for
    if is_stand_in(owner) and not (is_own or isinstance(owner, boxes.Box)):
        found = stand_ins.attribute(machine, owner, name)
        if found is not NotImplemented:
            return adopt(machine, found) if isinstance(found, Staged) else found
    if name == "__dict__" and (fields := plain_attributes(machine, owner)) is not None:
        return _attribute_view(machine, owner, fields)
    if _is_users(class_member(type(owner), "__getattribute__")):
        raise CompileError("`__getattribute__` cannot be compiled", "Use `__getattr__`.")
    if type(owner) in weakref.ProxyTypes:
        raise CompileError("compiled code cannot look through a weak proxy", "Pass the object.")
    if isinstance(owner, tuple) and name == "__dict__" and hasattr(owner, name):
        return _attribute_view(machine, owner, _on_tuple(machine, owner))
    own = machine.heap.on_tuples.of(owner)
    if name in own and not inspect.isdatadescriptor(class_member(type(owner), name)[1]):
        return own[name]
    if isinstance(owner, _CONSTANTS) and hasattr(owner, "__dict__"):
        source = machine.inputs.root(owner)
        if name in vars(owner) or (name == "value" and isinstance(owner, enum.Enum)):
            return machine.inputs.take(getattr(owner, name), source.then(f".{name}", name))
        machine.inputs.require(f"{name!r} not in {source.text}.__dict__")
    cls, member = class_member(type(owner), name)
    if id(owner) not in machine.heap.fields or name == "__class__":
        is_code = isinstance(member, types.FunctionType | property) or _is_users((cls, member))
        is_code |= class_variables.is_assigned(machine, type(owner), name)
        if is_code and not isinstance(owner, Staged) and package_of(cls) != "collections":
            return _from_class(machine, owner, type(owner), name)
        if cls is None and isinstance(owner, Deque | LongTuple):
            raise stand_ins.refusal(machine, owner, name)
        if cls is None and not isinstance(owner, Staged):
            if name not in getattr(owner, "__dict__", ()) and (
                fallback := special_method(machine, owner, "__getattr__")
            ):
                return machine.call(fallback, (name,))
            if not hasattr(owner, name):
                raise AttributeError(_missing(owner, name))
        return adopt(machine, getattr(owner, name))
    return _from_object(machine, owner, name, may_fall_back=True)


@form(*(cls.__getattribute__ for cls in (object, dict, list, tuple, types.SimpleNamespace)))
def _without_fallback(machine: Machine, owner: Any, name: Any, /) -> Any:
    if isinstance(owner, Choice) or isinstance(name, Choice):
        return machine.dispatch(functools.partial(_without_fallback, machine), owner, name)
    is_plain = id(owner) in machine.heap.fields and not is_stand_in(owner)
    if not (is_plain and isinstance(name, str)):
        raise CompileError("`__getattribute__` cannot be compiled here", "Use `getattr`.")
    if name in ("__class__", "__dict__"):
        return get_attribute(machine, owner, name)
    return _from_object(machine, owner, name, may_fall_back=False)


def _from_object(machine: Machine, owner: Any, name: str, may_fall_back: bool) -> Any:
    """An attribute of an object whose own attributes are in the heap."""
    cls, member = class_member(type(owner), name)
    if not (isinstance(member, property) or _sets_by_itself(member)):
        held = _instance_attribute(machine, owner, name)
        if held is not UNBOUND:
            if cls is not None and (flag := lacks_attribute(machine, owner, name)) is not None:
                own = functools.partial(machine.without, held, UNBOUND, AttributeError, "")
                return machine.branch(
                    flag, lambda: _from_class(machine, owner, type(owner), name), own
                )
            return machine.without(held, UNBOUND, AttributeError, _missing(owner, name))
    if cls is not None and not isinstance(member, types.MemberDescriptorType):
        return _from_class(machine, owner, type(owner), name)
    if may_fall_back and class_member(type(owner), "__getattr__")[0]:
        return machine.call(_from_class(machine, owner, type(owner), "__getattr__"), (name,))
    if isinstance(owner, Lookup):
        raise owner.refusal(f"its method `{name}`")
    raise AttributeError(_missing(owner, name))


def _on_tuple(machine: Machine, owner: Any) -> Variables:
    if own := machine.heap.on_tuples.of(owner):
        return Variables(own)
    place, real = machine.inputs.root(owner).then(".__dict__"), vars(owner)
    machine.inputs.require(f"list({place.text}) == {list(real)}")
    return Variables(
        {n: machine.inputs.take(x, place.then(f"[{n!r}]", n)) for n, x in real.items()}
    )


def lacks_attribute(machine: Machine, owner: Any, name: str) -> Any:
    """A staged flag for an attribute that only some paths have set, and otherwise None."""
    held = machine.heap.fields.get(id(owner), Variables()).get(name)
    missing = [k for k, x in enumerate(getattr(held, "options", ())) if x is UNBOUND]
    return held.tag == missing[0] if isinstance(held, Choice) and missing else None


def _attribute_view(machine: Machine, owner: Any, fields: Variables) -> AttributeView:
    view = AttributeView()
    view.update(
        {n: machine.without(x, UNBOUND, CompileError, _UNCERTAIN) for n, x in fields.items()}
    )
    view.pop(boxes.NUMBER, None)
    view.owner = owner
    return view


def _from_parent(machine: Machine, proxy: Any, name: str) -> Any:
    instance, own = proxy.__self__, proxy.__self_class__
    cls, member = class_member(own, name, proxy.__thisclass__)
    if cls is not None and class_variables.is_assigned(machine, own, name):
        order = own.__mro__[own.__mro__.index(proxy.__thisclass__) + 1 :]
        outside = functools.partial(_as_found, machine, name=name)
        return class_variables.read(machine, order, name, outside)
    if isinstance(member, classmethod):
        return types.MethodType(_from_namespace(machine, cls, name).__func__, own)
    if isinstance(member, types.ClassMethodDescriptorType):
        return member.__get__(None, own)
    if cls is None or instance is own:
        return getattr(proxy, name) if cls is None else _from_namespace(machine, cls, name)
    return _from_class(machine, instance, cls, name)


def _missing(owner: Any, name: str) -> str:
    return f"{type_name(owner)!r} object has no attribute {name!r}"


def _from_outside(machine: Machine, owner: Any, name: str) -> Any:
    source = machine.inputs.sources[id(owner)]
    place = source.then(f".{name}" if name.isidentifier() else f".__dict__[{name!r}]", name)
    if name not in getattr(owner, "__dict__", ()):  # a slot, which nothing watches
        place = place._replace(stable=False)
    if name == "cell_contents":
        place = place._replace(name=source.name)
    return machine.inputs.take(getattr(owner, name), place)


def _instance_attribute(machine: Machine, owner: Any, name: str) -> Any:
    fields = machine.heap.fields[id(owner)]
    is_whole = fields is owner or isinstance(owner, Model)
    if name in fields or is_whole or machine.heap.birth(owner) != EXTERNAL:
        return fields.get(name, UNBOUND)
    member = class_member(type(owner), name)[1]
    in_slot = isinstance(member, types.MemberDescriptorType | types.GetSetDescriptorType)
    if name in getattr(owner, "__dict__", ()) or (in_slot and hasattr(owner, name)):
        return _from_outside(machine, owner, name)
    source = machine.inputs.sources[id(owner)]
    if in_slot:
        machine.inputs.require(f"not hasattr({source.text}, {name!r})")
    elif hasattr(owner, "__dict__"):
        machine.inputs.require(f"{name!r} not in {source.text}.__dict__", source.stable)
    return UNBOUND


def _from_class(machine: Machine, instance: Any, cls: type, name: str) -> Any:
    definer, member = class_member(cls := boxes.real_class(cls), name)
    is_native = isinstance(member, types.GetSetDescriptorType | types.MethodDescriptorType)
    if (
        isinstance(instance, boxes.Box)
        and definer in (float, int)
        and is_native
        and member not in FORMS
    ):
        return get_attribute(machine, machine.heap.fields[id(instance)][boxes.NUMBER], name)
    if isinstance(member, functools.cached_property):
        source = machine.inputs.root(cls).then(f".{name}.func")
        cached = machine.call(machine.inputs.take(member.func, source), (instance,))
        store_attribute(machine, instance, name, cached)
        return cached
    if _is_users(class_member(type(member), "__get__")) and not callable(member):
        return _through_descriptor(machine, instance, cls, name)
    if isinstance(member, types.DynamicClassAttribute) and member.fget is not None:
        return machine.call(member.fget, (instance,))
    if isinstance(member, property):
        getter = member.fget
        if package_of(definer) not in FIXED_PACKAGES:
            getter = machine.inputs.take(getter, machine.inputs.root(cls).then(f".{name}.fget"))
        return machine.call(getter, (instance,))
    value = _from_namespace(machine, cls, name)
    if isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType):
        return types.MethodType(member, instance)
    binds = hasattr(type(member), "__get__") and not isinstance(member, staticmethod | classmethod)
    if binds and not callable(member):
        raise CompileError(f"the descriptor `{name}` cannot be compiled", "Use a property.")
    return types.MethodType(value, instance) if binds else value


def bound_member(machine: Machine, stand_in: Any, cls: type, name: str) -> Any:
    """A member of the real class, as an attribute of what stands in for its instance."""
    return _from_class(machine, stand_in, cls, name)


def special_method(machine: Machine, value: Any, name: str) -> Any:
    """An operator that the class of `value` defines in Python, or None."""
    if isinstance(value, Staged | Closure | Text) or type(value) in _BUILT_IN:
        return None
    cls, member = class_member(type(value), name)
    if isinstance(value, boxes.Box) or not is_foreign(value, name):
        is_defined = cls not in (None, object) and member is not None
        return _from_class(machine, value, type(value), name) if is_defined else None
    may_change = id(value) in machine.heap.fields and not isinstance(value, list | dict | Decimal)
    if may_change and name in _CONVERSIONS:
        raise CompileError(
            f"compiled code cannot look into this {type(value).__name__}",
            "Make a number or an array of it outside.",
        )
    return None


def exported(machine: Machine, model: Model) -> tuple[Any, tuple[Any, ...]]:
    """A function of plain Python and its arguments, which give the object that `model` is for."""
    if isinstance(model, boxes.Box):
        fields = machine.heap.fields[id(model)]
        held = {n: machine.without(x, UNBOUND, CompileError, _UNCERTAIN) for n, x in fields.items()}
        return boxes.rebuilt, (model.stands_for, machine.heap.fresh(held))
    if not hasattr(type(model), "_exported"):
        raise model.refusal("handing plain Python")
    return machine.call(get_attribute(machine, model, "_exported", is_own=True))


def is_overridden(value: Any, name: str) -> bool:
    """Whether the user wrote this method, and `dataclass` did not add it."""
    found = class_member(type(value), name)
    return _is_users(found) and getattr(found[1], "__module__", None) != "dataclasses"


def is_foreign(value: Any, name: str) -> bool:
    """Whether `value` has a special method that is not compiled, but for those of `object`."""
    cls, member = class_member(type(value), name)
    is_native = isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType)
    is_trusted = package_of(cls) in _TRUSTED - {package_of(Machine)}
    is_trusted |= package_of(cls) in NUMERICAL_PACKAGES and not isinstance(member, _CODE)
    return cls not in (None, object) and (is_native or is_trusted)


def set_attribute(machine: Machine, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Choice):
        return machine.dispatch(lambda option: set_attribute(machine, option, name, value), owner)
    setter = class_member(type(owner), "__setattr__")[1]
    if dataclasses.is_dataclass(owner) and owner.__dataclass_params__.frozen:  # type: ignore[union-attr]
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    if isinstance(owner, Closure) and name not in _PARTS_OF_FUNCTIONS:
        blank = machine.heap.fresh(Variables(), machine.heap.birth(owner.scope.variables))
        machine.heap.set(machine.function_attributes.setdefault(owner, blank), name, value)
    elif isinstance(owner, types.ModuleType):
        store_attribute(machine, globals_of(machine, vars(owner)), name, value)
    elif _is_users_variable(owner, name, value):
        old = _from_namespace(machine, owner, name) if name in vars(owner) else UNBOUND
        class_variables.assign(machine, owner, name, old, value)
    elif isinstance(owner, type) or setter in FORMS or isinstance(owner, Versioned | Staged):
        FORMS.get(setter, store_attribute)(machine, owner, name, value)
    else:
        method = special_method(machine, owner, "__setattr__")
        machine.call(method or types.MethodType(setter, owner), (name, value))


def _is_users_variable(owner: Any, name: str, value: Any) -> bool:
    is_users = isinstance(owner, type) and package_of(owner) not in FIXED_PACKAGES
    return is_users and value is not UNBOUND and class_variables.can_assign(owner, name, value)


def set_again(machine: Machine, owner: Any, name: str, value: Any) -> None:
    """Assign what an in-place operator has given back, if that does more than nothing."""
    if isinstance(owner, Choice):
        return machine.dispatch(lambda option: set_again(machine, option, name, value), owner)
    if isinstance(owner, Versioned | Staged | type | types.ModuleType):
        return None
    is_plain = id(owner) in machine.heap.fields and not (
        isinstance(owner, Subarray)
        or _is_users(class_member(type(owner), "__setattr__"))
        or _is_users(class_member(type(owner), name))
    )
    if not is_plain or _instance_attribute(machine, owner, name) is UNBOUND:
        set_attribute(machine, owner, name, value)


@form(object.__setattr__, types.SimpleNamespace.__setattr__)
def store_attribute(machine: Machine, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Subarray):
        machine.call(Subarray._store, (owner, name, value))
        return
    member = class_member(type(owner), name)[1]
    if isinstance(member, property) and member.fset is not None:
        place = machine.inputs.root(boxes.real_class(type(owner))).then(f".{name}.fset")
        machine.call(machine.inputs.take(member.fset, place), (owner, value))
        return
    if isinstance(owner, boxes.Box):
        if isinstance(member, types.GetSetDescriptorType) or not (
            (member is not UNBOUND and hasattr(type(member), "__set__"))
            or owner.stands_for.__dictoffset__
        ):
            raise owner.refusal(f"setting `{name}` of")
    elif isinstance(owner, Model) and name not in machine.heap.fields[id(owner)]:
        raise owner.refusal(f"setting `{name}` of")
    if _sets_by_itself(member) and value is not UNBOUND:
        machine.call(
            special_method(machine, _descriptor(machine, type(owner), name), "__set__"),
            (owner, value),
        )
        return
    if name in ("real", "imag") and isinstance(owner, Staged) and owner.kind is Kind.NDARRAY:
        if name == "imag" and owner.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        machine.call(operator.setitem, (stand_ins.attribute(machine, owner, name), ..., value))
        return
    fields = machine.heap.fields.get(id(owner))
    is_closed = is_stand_in(owner) and not python_type(owner).__dictoffset__
    if type(owner) in _BUILT_IN or (
        is_closed
        and not isinstance(owner, Lookup | Model)
        and not stand_ins.has(machine, owner, name)
    ):
        raise AttributeError(_missing(owner, name))
    is_field = isinstance(owner, tuple) and name in getattr(owner, "_fields", ())
    if is_field or (isinstance(member, property) and fields is not None):
        raise AttributeError(f"the attribute {name!r} of this {type_name(owner)} has no setter")
    is_on_tuple = isinstance(owner, tuple) and hasattr(owner, "__dict__") and value is not UNBOUND
    if is_on_tuple and not inspect.isdatadescriptor(member):
        _store_in_dict(machine, owner, name, value)
        return
    if fields is None or name == "__dict__":
        raise CompileError(
            f"the attribute `{name}` of this {type_name(owner)} cannot be set in compiled code",
            "Keep the value in a variable, an array or a Parameter.",
        )
    if value is UNBOUND and machine.heap.birth(owner) == EXTERNAL:
        raise CompileError(
            "an attribute of an object from outside cannot be deleted in compiled code",
            "Assign None instead.",
        )
    if (before := _instance_attribute(machine, owner, name)) is not UNBOUND:
        fields[name] = before  # what a branch that sets nothing leaves there
    machine.change(fields, name, value, owner)


@form(store_in_dict)
def _store_in_dict(machine: Machine, owner: Any, name: str, value: Any) -> None:
    """Unlike an assignment to the attribute, this goes past a property of the same name."""
    if isinstance(owner, tuple) and value is not UNBOUND:
        return machine.heap.set(
            machine.heap.on_tuples.to_change(owner, name, machine.depth), name, value
        )
    is_property = isinstance(class_member(type(owner), name)[1], property)
    if isinstance(owner, tuple) or not (is_property or isinstance(owner, Subarray)):
        return store_attribute(machine, owner, name, value)
    if machine.heap.birth(owner) == EXTERNAL:
        raise CompileError(
            f"`{name}` is a property too, so it cannot be set through `__dict__` in compiled code",
            "Keep its value under another name.",
        )
    machine.change(machine.heap.fields[id(owner)], name, value, owner)


def plain_attributes(machine: Machine, value: Any) -> Variables | None:
    """All the attributes of an object of a user's class that is not a Cell."""
    fields = machine.heap.fields.get(id(value))
    if fields is None or machine.heap.birth(value) != EXTERNAL or isinstance(value, Model):
        return fields
    is_opaque = isinstance(value, Versioned | types.FunctionType) or is_package_object(value)
    is_foreign = (
        package_of(type(value)) in FIXED_PACKAGES and type(value) is not types.SimpleNamespace
    )
    if is_opaque or is_foreign:
        return None
    source = machine.inputs.sources[id(value)]
    names = [n for cls in type(value).__mro__ for n in vars(cls).get("__slots__", ())]
    if hasattr(value, "__dict__"):
        names += vars(value)
        machine.inputs.require(f"list({source.text}.__dict__) == {list(vars(value))}")
    held = {name: _instance_attribute(machine, value, name) for name in (*names, *fields)}
    return Variables({name: item for name, item in held.items() if item is not UNBOUND})
