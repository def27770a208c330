"""Setting and deleting attributes."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import types
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import class_variables, stand_ins
from ad_compiler.frontend.datamodel.attributes import (
    BUILT_IN,
    accessor,
    descriptor_of,
    from_namespace,
    globals_of,
    instance_attribute,
    is_tensors_own,
    missing,
    special_method,
)
from ad_compiler.frontend.datamodel.members import (
    FIXED_PACKAGES,
    class_member,
    is_users_code,
    package_of,
    sets_by_itself,
)
from ad_compiler.frontend.state import boxes, tensor_attributes
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.protocols import FORMS, Versioned, form
from ad_compiler.frontend.state.values import (
    UNBOUND,
    Choice,
    Closure,
    Lookup,
    Model,
    Subarray,
    Variables,
    hides_entry,
    is_stand_in,
    python_type,
    store_in_dict,
    type_name,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

_PARTS_OF_FUNCTIONS = ("__code__", "__defaults__", "__dict__", "__kwdefaults__")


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
        old = from_namespace(machine, owner, name) if name in vars(owner) else UNBOUND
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
        or is_users_code(class_member(type(owner), "__setattr__"))
        or is_users_code(class_member(type(owner), name))
    )
    if not is_plain or instance_attribute(machine, owner, name) is UNBOUND:
        set_attribute(machine, owner, name, value)


@form(object.__setattr__, types.SimpleNamespace.__setattr__)
def store_attribute(machine: Machine, owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Subarray):
        machine.call(Subarray._store, (owner, name, value))
        return
    if is_tensors_own(machine, owner, name) and value is not UNBOUND:
        known = machine.heap.on_tensors
        if owner.operand in machine.inputs.parameters or (
            machine.depth and name in known.read_early
        ):
            raise tensor_attributes.refusal(name, "set")
        known.latest[name] = owner, value, machine.builder.block
        return
    member = class_member(type(owner), name)[1]
    if isinstance(member, property) and member.fset is not None:
        machine.call(accessor(machine, type(owner), name, "fset"), (owner, value))
        return
    if isinstance(owner, boxes.Box):
        if isinstance(member, types.GetSetDescriptorType) or not (
            (member is not UNBOUND and hasattr(type(member), "__set__"))
            or owner.stands_for.__dictoffset__
        ):
            raise owner.refusal(f"setting `{name}` of")
    elif isinstance(owner, Model) and name not in machine.heap.fields[id(owner)]:
        raise owner.refusal(f"setting `{name}` of")
    if sets_by_itself(member) and value is not UNBOUND:
        machine.call(
            special_method(machine, descriptor_of(machine, type(owner), name), "__set__"),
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
    if type(owner) in BUILT_IN or (
        is_closed
        and not isinstance(owner, Lookup | Model)
        and not stand_ins.has(machine, owner, name)
    ):
        raise AttributeError(missing(owner, name))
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
    _store_field(machine, owner, name, value)


def _store_field(machine: Machine, owner: Any, name: str, value: Any) -> None:
    fields = machine.heap.fields[id(owner)]
    if value is UNBOUND and machine.heap.birth(owner) == EXTERNAL:
        raise CompileError(
            "an attribute of an object from outside cannot be deleted in compiled code",
            "Assign None instead.",
        )
    if (before := instance_attribute(machine, owner, name)) is not UNBOUND:
        fields[name] = before  # what a branch that sets nothing leaves there
    machine.change(fields, name, value, owner)


@form(store_in_dict)
def _store_in_dict(machine: Machine, owner: Any, name: str, value: Any) -> None:
    """Unlike an assignment to the attribute, this goes past a property of the same name."""
    if isinstance(owner, tuple) and value is not UNBOUND:
        return machine.heap.set(
            machine.heap.on_tuples.to_change(owner, name, machine.depth), name, value
        )
    is_property = hides_entry(boxes.real_class(type(owner)), name)
    if isinstance(owner, tuple) or not (is_property or isinstance(owner, Subarray)):
        return store_attribute(machine, owner, name, value)
    if isinstance(owner, Versioned):
        raise CompileError(
            f"`{name}` is a property too, so it cannot be set through `__dict__` in compiled code",
            "Keep its value under another name.",
        )
    _store_field(machine, owner, name, value)
