"""Reading attributes: of modules, classes, users' objects and arrays."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import types
import weakref
from decimal import Decimal
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import class_variables, stand_ins
from ad_compiler.frontend.datamodel.members import (
    FIXED_PACKAGES,
    class_member,
    gets_first,
    is_foreign,
    is_users_code,
    package_of,
)
from ad_compiler.frontend.guards.access_paths import Source
from ad_compiler.frontend.guards.inputs import is_package_object
from ad_compiler.frontend.state import boxes, tensor_attributes
from ad_compiler.frontend.state.forms import typed_form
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
    KeptAttributes,
    Labelled,
    LongTuple,
    Lookup,
    Model,
    StagedParameter,
    Subarray,
    Text,
    Variables,
    as_labels,
    hides_entry,
    is_stand_in,
    is_tuple,
    rebuild_tuple,
    type_name,
)
from ad_compiler.frontend.state.variants import Variant
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.origin import CompileError
from ad_compiler.library.barriers import marked
from ad_compiler.library.conversion import copy
from ad_compiler.primitives.core import root_of
from ad_compiler.tracer.array import Concrete, Kind
from ad_compiler.tracer.staging import NeedsConstant, Staged, constant

# Their values are fixed, but an instance of a subclass may have attributes too.
_CONSTANTS = (enum.Enum, tuple, frozenset, *NUMBERS, *IMMUTABLE)
BUILT_IN = frozenset([bool, int, float, complex, str, list, tuple, dict, range, types.NoneType])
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

_BINDING = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
_UNCERTAIN = "which attributes this object has is known only at run time"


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


def hook_of_class(machine: Machine, cls: Any, name: str) -> Any:
    """A method that a user's metaclass gives `cls`, or None."""
    is_users = isinstance(cls, type) and is_users_code(class_member(type(cls), name))
    return _from_class(machine, cls, type(cls), name) if is_users else None


def _from_type(machine: Machine, cls: type, name: str) -> Any:
    """An attribute of a class, which a descriptor or the metaclass may compute."""
    definer, member = class_member(cls, name)
    meta = class_member(type(cls), name)
    if is_users_code(meta) and (definer is None or isinstance(meta[1], property)):
        return _from_class(machine, cls, type(cls), name)
    if definer is meta[0] is None and (fallback := hook_of_class(machine, cls, "__getattr__")):
        return machine.call(fallback, (name,))
    if is_users_code(class_member(type(member), "__get__")):
        return _through_descriptor(machine, None, cls, name)
    return from_namespace(machine, cls, name)


def _raw_place(machine: Machine, cls: type, name: str) -> Source:
    source = machine.inputs.root(functools.partial(class_member, cls, name), name)
    return source._replace(key=(id(cls), name)).then("()[1]")


def descriptor_of(machine: Machine, cls: type, name: str) -> Any:
    return machine.inputs.take(class_member(cls, name)[1], _raw_place(machine, cls, name))


def _is_hidden(cls: type, name: str) -> bool:
    """Whether asking the class for a member would give a property of the metaclass instead."""
    return isinstance(class_member(type(cls), name)[1], property)


def accessor(machine: Machine, cls: type, name: str, kind: str) -> Any:
    """The `fget` or the `fset` of a property."""
    cls, inputs = boxes.real_class(cls), machine.inputs
    is_hidden = _is_hidden(cls, name)
    place = _raw_place(machine, cls, name) if is_hidden else inputs.root(cls).then(f".{name}")
    return inputs.take(getattr(class_member(cls, name)[1], kind), place.then(f".{kind}"))


def _through_descriptor(machine: Machine, instance: Any, cls: type, name: str) -> Any:
    getter = special_method(machine, descriptor_of(machine, cls, name), "__get__")
    return machine.call(getter, (instance, cls))


def from_namespace(machine: Machine, owner: Any, name: str) -> Any:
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
    if (id(owner), name) in machine.plain_reads and name not in machine.heap.fields.get(
        id(owner), [name]
    ):
        return machine.plain_reads[id(owner), name]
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
    if is_tensors_own(machine, owner, name):
        return _from_tensor(machine, owner, name)
    if isinstance(owner, types.ModuleType):
        return from_namespace(machine, owner, name)
    if isinstance(owner, type):
        return _from_type(machine, owner, name)
    if isinstance(owner, np.ufunc) and name == "__call__":
        return owner
    if isinstance(owner, super):
        return _from_parent(machine, owner, name)
    if isinstance(owner, Closure) and name in machine.function_attributes.get(owner, ()):
        assigned = machine.function_attributes[owner][name]
        return machine.without(assigned, UNBOUND, AttributeError, missing(owner, name))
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
    if is_users_code(class_member(type(owner), "__getattribute__")):
        if class_member(type(owner), "__getattr__")[0]:
            raise CompileError(
                "`__getattribute__` cannot be compiled beside `__getattr__`", "Define only one."
            )
        return machine.call(_from_class(machine, owner, type(owner), "__getattribute__"), (name,))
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
        is_code = isinstance(member, types.FunctionType | property) or is_users_code((cls, member))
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
                raise AttributeError(missing(owner, name))
        return adopt(machine, getattr(owner, name))
    found = _from_object(machine, owner, name, may_fall_back=True)
    is_given_cell = isinstance(owner, Versioned) and machine.heap.birth(owner) == EXTERNAL
    is_own_entry = is_given_cell and cls is None and name in vars(owner)
    if is_own_entry and name not in machine.heap.fields[id(owner)]:
        machine.plain_reads[id(owner), name] = found  # it is guarded now
    return found


@form(*(cls.__getattribute__ for cls in (object, dict, list, tuple, types.SimpleNamespace)))
def _without_fallback(machine: Machine, owner: Any, name: Any, /) -> Any:
    if isinstance(owner, Choice) or isinstance(name, Choice):
        return machine.dispatch(functools.partial(_without_fallback, machine), owner, name)
    is_plain = id(owner) in machine.heap.fields and not is_stand_in(owner)
    if not (is_plain and isinstance(name, str)):
        raise CompileError("`__getattribute__` cannot be compiled here", "Use `getattr`.")
    if name == "__class__":
        return adopt(machine, type(owner))
    if name == "__dict__":
        return get_attribute(machine, owner, name)
    return _from_object(machine, owner, name, may_fall_back=False)


def _from_object(machine: Machine, owner: Any, name: str, may_fall_back: bool) -> Any:
    """An attribute of an object whose own attributes are in the heap."""
    cls, member = class_member(type(owner), name)
    if not (isinstance(member, property) or gets_first(member)):
        held = instance_attribute(machine, owner, name)
        if held is not UNBOUND:
            if cls is not None and (flag := lacks_attribute(machine, owner, name)) is not None:
                own = functools.partial(machine.without, held, UNBOUND, AttributeError, "")
                return machine.branch(
                    flag, lambda: _from_class(machine, owner, type(owner), name), own
                )
            return machine.without(held, UNBOUND, AttributeError, missing(owner, name))
    if cls is not None and not isinstance(member, types.MemberDescriptorType):
        return _from_class(machine, owner, type(owner), name)
    if may_fall_back and class_member(type(owner), "__getattr__")[0]:
        return machine.call(_from_class(machine, owner, type(owner), "__getattr__"), (name,))
    if isinstance(owner, Lookup):
        raise owner.refusal(f"its method `{name}`")
    raise AttributeError(missing(owner, name))


def is_tensors_own(machine: Machine, owner: Any, name: str) -> bool:
    """Whether `owner` is a Tensor that could have this attribute only by being given it."""
    is_tensor = type(owner) is Staged and owner.kind is Kind.TENSOR
    return is_tensor and not stand_ins.has(machine, owner, name)


def _from_tensor(machine: Machine, owner: Staged, name: str) -> Any:
    known, inputs = machine.heap.on_tensors, machine.inputs
    if name in known.latest:
        tensor, value, block = known.latest[name]
        if tensor is not owner or block is not machine.builder.block:
            raise tensor_attributes.refusal(name, "read")
        return value
    known.read_early.add(name)
    if id(owner) in known.outside:
        _, real, source = known.outside[id(owner)]
        inputs.require(f"hasattr({source.text}, {name!r}) is {name in vars(real)}")
        if name in vars(real):
            return inputs.take(vars(real)[name], source.then(f".__dict__[{name!r}]", name))
    elif name in tensor_attributes.GIVEN_NAMES:
        raise tensor_attributes.refusal(name, "read")
    else:
        inputs.require(f"{name!r} not in {inputs.constant(tensor_attributes.GIVEN_NAMES)}")
    raise AttributeError(missing(owner, name))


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
    absent = [k for k, x in enumerate(getattr(held, "options", ())) if x is UNBOUND]
    return held.tag == absent[0] if isinstance(held, Choice) and absent else None


def _attribute_view(machine: Machine, owner: Any, fields: Variables) -> AttributeView:
    view = AttributeView()
    view.update(
        {n: machine.without(x, UNBOUND, CompileError, _UNCERTAIN) for n, x in fields.items()}
    )
    view.pop(boxes.NUMBER, None)
    view.owner = owner
    return view


def looked_at(machine: Machine, held: Any) -> Any:
    """The value of a variable. A `__dict__` shows the attributes as they are now."""
    if type(held) is Choice and KeptAttributes in map(type, held.options):
        raise NeedsConstant("whose `__dict__` this is depends on the data", "Keep the object.")
    return get_attribute(machine, held.owner, "__dict__") if type(held) is KeptAttributes else held


def _from_parent(machine: Machine, proxy: Any, name: str) -> Any:
    instance, own = proxy.__self__, proxy.__self_class__
    cls, member = class_member(own, name, proxy.__thisclass__)
    if cls is not None and class_variables.is_assigned(machine, own, name):
        order = own.__mro__[own.__mro__.index(proxy.__thisclass__) + 1 :]
        outside = functools.partial(_as_found, machine, name=name)
        return class_variables.read(machine, order, name, outside)
    if isinstance(member, classmethod):
        return types.MethodType(from_namespace(machine, cls, name).__func__, own)
    if isinstance(member, types.ClassMethodDescriptorType):
        return member.__get__(None, own)
    if cls is None or instance is own:
        return getattr(proxy, name) if cls is None else from_namespace(machine, cls, name)
    return _from_class(machine, instance, cls, name)


def missing(owner: Any, name: str) -> str:
    return f"{type_name(owner)!r} object has no attribute {name!r}"


def _from_outside(machine: Machine, owner: Any, name: str) -> Any:
    source = machine.inputs.sources[id(owner)]
    if not name.isidentifier() or hides_entry(type(owner), name):
        return machine.inputs.take(vars(owner)[name], source.then(f".__dict__[{name!r}]", name))
    place = source.then(f".{name}", name)
    if name not in getattr(owner, "__dict__", ()):  # a slot, which nothing watches
        place = place._replace(stable=False)
    if name == "cell_contents":
        place = place._replace(name=source.name)
    return machine.inputs.take(getattr(owner, name), place)


def instance_attribute(machine: Machine, owner: Any, name: str) -> Any:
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
        machine.call(object.__setattr__, (instance, name, cached))
        return cached
    if is_users_code(class_member(type(member), "__get__")) and not callable(member):
        return _through_descriptor(machine, instance, cls, name)
    if isinstance(member, types.DynamicClassAttribute) and member.fget is not None:
        return machine.call(member.fget, (instance,))
    if isinstance(member, property):
        getter = member.fget
        if package_of(definer) not in FIXED_PACKAGES:
            getter = accessor(machine, cls, name, "fget")
        return machine.call(getter, (instance,))
    value = (descriptor_of if _is_hidden(cls, name) else from_namespace)(machine, cls, name)
    if isinstance(member, types.WrapperDescriptorType | types.MethodDescriptorType):
        return types.MethodType(member, instance)
    binds = hasattr(type(member), "__get__") and not isinstance(member, staticmethod | classmethod)
    if binds and not callable(member):
        raise CompileError(f"the descriptor `{name}` cannot be compiled", "Use a property.")
    return types.MethodType(value, instance) if binds else value


@typed_form(*(cls.__get__ for cls in _BINDING))
def _bound(machine: Machine, function: Any, instance: Any, cls: Any = None, /) -> Any:
    return function if instance is None else types.MethodType(function, instance)


def bound_member(machine: Machine, stand_in: Any, cls: type, name: str) -> Any:
    """A member of the real class, as an attribute of what stands in for its instance."""
    return _from_class(machine, stand_in, cls, name)


def special_method(machine: Machine, value: Any, name: str) -> Any:
    """An operator that the class of `value` defines in Python, or None."""
    if isinstance(value, Staged | Closure | Text) or type(value) in BUILT_IN:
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
    held = {name: instance_attribute(machine, value, name) for name in (*names, *fields)}
    return Variables({name: item for name, item in held.items() if item is not UNBOUND})
