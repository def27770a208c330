"""What a stand-in answers when the program asks what it is: whatever the real value would."""

from __future__ import annotations

import operator
import types
from collections import abc, defaultdict
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.source.sources import is_internal
from ad_compiler.frontend.state.protocols import FORMS
from ad_compiler.frontend.state.values import (
    Closure,
    Lookup,
    Model,
    OneShot,
    Range,
    Remote,
    StagedParameter,
    Text,
    UnknownText,
    python_type,
)
from ad_compiler.ir.origin import CompileError
from ad_compiler.library import arithmetic, conversion
from ad_compiler.tracer.array import MEMBERS, OPERATORS, Array, Kind
from ad_compiler.tracer.staging import Staged

# The special methods that do what a function does.
_SPECIAL: dict[str, Any] = {
    **{
        f"__{each.__name__}__": each for each in (abs, bool, complex, float, format, int, iter, len)
    },
    **{f"__{each.__name__}__": each for each in (next, repr, reversed, round, str)},
    **{f"__{name}__": getattr(operator, name) for name in ("index", "invert", "neg", "pos")},
    **{f"__{name}__": getattr(operator, name) for name in ("call", "getitem", "setitem")},
    "__contains__": operator.contains,
}
_BINARY = {
    f"__{name.rstrip('_')}__": getattr(operator, name)
    for name in OPERATORS.keys() & vars(operator).keys()
}
_OF_PYTHONS: dict[str, Any] = {
    "real": lambda z: arithmetic.as_python(arithmetic.real(z)),
    "imag": lambda z: arithmetic.as_python(arithmetic.imag(z)),
    "conjugate": lambda z: arithmetic.as_python(arithmetic.conj(z)),
}
# By name: what gives an attribute of an ndarray that is about its memory.
ARRAY_ATTRIBUTES: dict[str, Any] = {}
# What every kind of array has as a field or a property, and the real one has too.
_FIELDS = ("dtype", "ndim", "shape", "size")
_FIELDS_OF_TENSORS = ("extents", "is_parameter", "kind")


def class_of(machine: Machine, value: Any) -> type:
    """The class of the real value, or an abstract class where only that is known."""
    if isinstance(value, Lookup) and machine.heap.fields[id(value)].get("default_factory"):
        return defaultdict
    return python_type(value)


def exact_class(machine: Machine, value: Any) -> type:
    if isinstance(value, Model) and len(value.classes) > 1:
        raise value.refusal("asking for the class, which SciPy chooses by the data, of")
    if (cls := class_of(machine, value)) in (abc.Iterator, abc.MappingView):
        raise CompileError(
            f"the class of this {cls.__name__} is not known in compiled code",
            "Make a list of it, or test it with `isinstance`.",
        )
    return cls


def iterator_class(maker: Any) -> type:
    """The class of the iterators that a function of the standard library gives."""
    is_own_class = isinstance(maker, type) and issubclass(maker, abc.Iterator)
    return maker if is_own_class and maker is not reversed else abc.Iterator


def has(machine: Machine, value: Any, name: str) -> bool:
    """Whether the class of the real value gives it this attribute."""
    if isinstance(value, Model):
        return value.has(name)
    if isinstance(value, Staged) and value.kind is Kind.TENSOR:
        if name == "__cuda_array_interface__":  # only while its data is on the GPU
            raise refusal(machine, value, name)
        if (True, name) in MEMBERS:
            return True
    is_named = isinstance(value, StagedParameter) and name in ("name", "requires_grad")
    return is_named or any(name in vars(cls) for cls in class_of(machine, value).__mro__)


def attribute(machine: Machine, value: Any, name: str) -> Any:
    """An attribute of a stand-in, or NotImplemented if its own is as good as the real one."""
    if name == "__class__":
        return exact_class(machine, value)
    if not has(machine, value, name):
        cls = exact_class(machine, value) if isinstance(value, Lookup) else python_type(value)
        home = "numpy." if cls.__module__ == "numpy" else ""
        raise AttributeError(f"'{home}{cls.__name__}' object has no attribute {name!r}")
    if name in _SPECIAL:
        return types.MethodType(_SPECIAL[name], value)
    if isinstance(value, Staged):
        return _of_array(machine, value, name)
    if isinstance(value, Model) and (not hasattr(type(value), name) or hasattr(Model, name)):
        raise value.refusal(f"`{name}` of")
    if isinstance(value, Text):
        raise UnknownText(
            "this string depends on the data, so its methods cannot be compiled", "Only print it."
        )
    if isinstance(value, Closure) and name == "__name__" and not is_internal(value.definition.file):
        return value.definition.name
    if isinstance(value, Range) and name in ("start", "stop", "step"):
        return getattr(value, name)
    if isinstance(value, Remote) and callable(method := getattr(value.stands_for, name)):
        return types.MethodType(getattr(method, "__func__", method), value)
    if isinstance(value, Closure | OneShot | Range | Remote):
        raise refusal(machine, value, name)
    return NotImplemented  # a container has the methods of the real one


def _of_array(machine: Machine, value: Staged, name: str) -> Any:
    is_tensor, cls = value.kind is Kind.TENSOR, python_type(value)
    if value.dtype.kind == "c" and value.kind is Kind.PYTHON and name in _OF_PYTHONS:
        bound = types.MethodType(_OF_PYTHONS[name], value)
        return bound if name == "conjugate" else bound()
    if value.dtype.kind == "c" and name in ("real", "imag") and not is_tensor:
        return getattr(arithmetic, name)(value)
    if value.dtype.kind == "c" and name == "dtype":  # NumPy's own code only passes it on
        module = getattr(machine.scopes[-1].function, "__module__", None) or ""
        machine.reads_complex_dtype |= not module.startswith("numpy.")
    if not is_tensor and name in ("real", "numerator"):
        return +value if cls is bool else value
    if not is_tensor and name in ARRAY_ATTRIBUTES:
        return ARRAY_ATTRIBUTES[name](value)
    if name == "denominator":
        return 1
    if not is_tensor and name == "imag":
        if value.kind is Kind.NDARRAY:
            return conversion.full(value.shape, 0, value.dtype)
        return 0 if cls is bool else cls(0)
    if value.kind is Kind.PYTHON and name == "conjugate":
        return types.MethodType(operator.pos, value)
    # A Python int leaves a float to the float's own method.
    if name in _BINARY and (value.kind is not Kind.PYTHON or cls is float):
        return types.MethodType(_BINARY[name], value)
    is_reflected = name.replace("__r", "__", 1) in _BINARY and value.kind >= Kind.NDARRAY
    is_field = name in _FIELDS or (is_tensor and name in _FIELDS_OF_TENSORS)
    if is_field or (is_tensor, name) in MEMBERS or (is_reflected and hasattr(Array, name)):
        return NotImplemented
    if isinstance(method := getattr(cls, name, None), abc.Hashable) and (
        method in FORMS or method is np.ndarray.tobytes
    ):
        return types.MethodType(method, value)  # type: ignore[arg-type]
    raise refusal(machine, value, name)


def refusal(machine: Machine, value: Any, name: str) -> CompileError:
    if class_of(machine, value) is np.ndarray:
        what = f"the array method or attribute `{name}`"
    else:
        what = f"the method or attribute `{name}` of this {class_of(machine, value).__name__}"
    return CompileError(
        f"{what} cannot be compiled", "Write it with the operations listed in docs/supported.md."
    )
