"""What libraries ask about their own functions and modules, and about the process."""

from __future__ import annotations

import dis
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import types
import typing
from typing import Any

import numpy as np

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import folding, keys, text
from ad_compiler.frontend.datamodel.attributes import adopt, get_attribute, special_method
from ad_compiler.frontend.datamodel.imports import imported
from ad_compiler.frontend.source.sources import signature_of
from ad_compiler.frontend.state.forms import typed_form
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.protocols import form
from ad_compiler.frontend.state.values import UNBOUND, Closure, Text, is_stand_in
from ad_compiler.ir.nodes import Const
from ad_compiler.ir.origin import CompileError
from ad_compiler.tracer.array import Concrete
from ad_compiler.tracer.staging import NeedsConstant, Staged

# They change nothing and are quick, so each call of the program asks them again.
_QUESTIONS: Any = os.getenv, os.getcwd, os.cpu_count, sys.getrecursionlimit
for _asked in (*_QUESTIONS, importlib.metadata.version):
    form(_asked)(
        functools.partial(lambda f, m, /, *a, **kw: folding.by_guards(m, f, a, kw), _asked)
    )


@form(importlib.import_module)
def _import_module(machine: Machine, name: Any, package: Any = None) -> Any:
    full = importlib.util.resolve_name(text.constant(name), package)
    imported(machine, full, {})
    return sys.modules[full]


@form(locals)
def _locals(machine: Machine) -> Any:
    scope = machine.scopes[-1]
    code = scope.function.__code__
    # A second call would also change the dict that the first gave.
    uses = sum(each.argval == "locals" for each in dis.get_instructions(code))
    if scope.parent or code.co_freevars or uses != 1 or machine.unrolled > 1:
        raise CompileError("`locals` cannot be compiled here", "Write the dict out.")
    names = (*code.co_varnames, *code.co_cellvars)
    held = {name: scope.variables.get(name, UNBOUND) for name in names}
    message = "which variables this function has is known only at run time"
    bound = (name for name in held if held[name] is not UNBOUND)
    return machine.heap.fresh(
        {name: machine.without(held[name], UNBOUND, CompileError, message) for name in bound}
    )


def _guard_signature(machine: Machine, callee: Any) -> None:
    """Everything that `inspect` reads on its way to the parameters."""
    inputs = machine.inputs
    if isinstance(callee, types.MethodType):
        return _guard_signature(machine, callee.__func__)
    if isinstance(callee, type):
        return _guard_signature(machine, get_attribute(machine, callee, "__init__"))
    if isinstance(callee, types.FunctionType):
        source = (inputs.sources.get(id(callee)) or inputs.root(callee)).text
        inputs.require(f"{source}.__defaults__ is {inputs.constant(callee.__defaults__)}")
        inputs.require(f"{source}.__kwdefaults__ is {inputs.constant(callee.__kwdefaults__)}")
        for name in ("__wrapped__", "__signature__"):
            held = vars(callee).get(name)
            inputs.require(f"{source}.__dict__.get({name!r}) is {inputs.constant(held)}")
        return _guard_signature(machine, vars(callee).get("__wrapped__"))
    is_object = isinstance(callee, Closure | functools.partial) or id(callee) in machine.heap.fields
    if is_object and not isinstance(callee, np.ufunc | types.BuiltinFunctionType):
        raise CompileError(
            f"the signature of this {type(callee).__name__} is not known in compiled code",
            "Ask for that of a function that is defined outside.",
        )
    return None


def _inspecting(ask: Any) -> None:
    @typed_form(ask)
    def handler(machine: Machine, callee: Any, **options: Any) -> Any:
        _guard_signature(machine, callee)
        defaults = (x.default for x in signature_of(callee).parameters.values())
        if any(isinstance(x, np.ndarray | Concrete) for x in defaults):
            raise CompileError(
                "the signature of a function with an array as a default cannot be compiled",
                "Make the default None.",
            )
        return adopt(machine, ask(callee, **options))


_inspecting(inspect.signature)
_inspecting(inspect.getfullargspec)


def _taking_apart(ask: Any) -> None:
    @typed_form(ask)
    def handler(machine: Machine, hint: Any) -> Any:
        inputs = machine.inputs
        if source := inputs.sources.get(id(hint)):
            inputs.require(f"{source.text} is {inputs.constant(hint)}")
        found = ask(hint)
        return inputs.take(found, inputs.root(found))


_taking_apart(typing.get_args)
_taking_apart(typing.get_origin)


def _binding(bind: Any) -> None:
    @form(bind)
    def handler(machine: Machine, signature: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments = adopt(machine, bind(signature, *args, **kwargs).arguments)
        fields = {"arguments": arguments, "_signature": signature}
        return machine.merger().new_object(inspect.BoundArguments, fields)


_binding(inspect.Signature.bind)
_binding(inspect.Signature.bind_partial)


@typed_form(hash)
def _hash(machine: Machine, value: Any) -> Any:
    if method := special_method(machine, value, "__hash__"):
        return machine.call(hash, (machine.call(method),))
    if type(value) in (tuple, frozenset):
        parts = (_Hashed(machine.call(hash, (item,))) for item in value)
        return hash(type(value)(parts))
    is_float = isinstance(value, Staged) and not value.ndim and value.dtype.kind == "f"
    if is_float and not isinstance(value.operand, Const):
        raise NeedsConstant(*keys.FLOAT_KEY)
    if is_stand_in(value) and not isinstance(value, Text):
        return hash(folding.as_constant(value, hash))
    if machine.heap.birth(value) == EXTERNAL and type(value).__hash__ is not None:
        source = machine.inputs.sources[id(value)].text
        machine.inputs.require(f"hash({source}) == {hash(value)}")
    return hash(text.constant(value) if isinstance(value, Text) else value)


class _Hashed:
    def __init__(self, number: Any) -> None:
        self.number = int(number)

    def __hash__(self) -> int:
        return self.number
