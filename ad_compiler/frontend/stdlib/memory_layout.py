"""What a program may ask about an array's memory. NumPy's answer is given where it is certain."""

from __future__ import annotations

import functools
import inspect
import operator
from typing import Any, NoReturn

import numpy as np

from ad_compiler.frontend.control.machine import Machine, negated
from ad_compiler.frontend.datamodel import iteration, text
from ad_compiler.frontend.datamodel.stand_ins import ARRAY_ATTRIBUTES
from ad_compiler.frontend.state.forms import typed_form
from ad_compiler.frontend.state.layouts import dense_strides, view_chain, view_strides
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.frontend.state.values import Subarray
from ad_compiler.ir.nodes import Node, Var, type_of
from ad_compiler.ir.origin import CompileError, library_module
from ad_compiler.primitives import memory, reductions, views
from ad_compiler.primitives.core import Primitive
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged, current, integer

_FLAGS = {
    **dict.fromkeys(("c", "c_contiguous", "contiguous"), "c_contiguous"),
    **dict.fromkeys(("f", "f_contiguous", "fortran"), "f_contiguous"),
    **dict.fromkeys(("w", "writeable"), "writeable"),
    **dict.fromkeys(("a", "aligned"), "aligned"),
    **dict.fromkeys(("o", "owndata"), "owndata"),
}
_IN_C_ORDER = (memory.constant, memory.arange, reductions.matmul)


def _unknown(what: str) -> NoReturn:
    raise CompileError(
        f"{what} is not known in compiled code", "Make a copy of it, or ask outside."
    )


def _is_made_here(root: Any) -> bool:
    """Whether an operation made it, and no caller, branch, loop or list gave it."""
    node = root.node if isinstance(root, Var) else None
    return not isinstance(root, Var) or bool(
        node and isinstance(node.op, Primitive) and node.op is not memory.get
    )


def _views_of(machine: Machine, operand: Any) -> tuple[Any, list[Node]]:
    """As `view_chain`, and on through the borders of derivatives."""
    root, chain = view_chain(operand)
    if root not in machine.enclosed:
        return root, chain
    root, before = _views_of(machine, machine.enclosed[root])
    return root, before + chain


def _of_argument(machine: Machine, root: Any, flag: str) -> bool:
    entry = machine.inputs.parameters[root]
    answer = bool(getattr(getattr(entry.example, "_data", entry.example).flags, flag))
    machine.inputs.require(f"{entry.text}.flags.{flag} == {answer}", entry.stable)
    return answer


def _is_in_c_order(machine: Machine, root: Any) -> bool:
    """Whether that is certain. NumPy lays a result out as its operands are."""
    pending, seen = [root], set()
    while pending:
        if (var := pending.pop()) in seen or (var is not root and type_of(var).rank < 2):
            continue
        seen.add(var)
        if var in machine.enclosed:
            pending.append(machine.enclosed[var])
        elif var in machine.inputs.parameters:
            if machine.inputs.parameters[var].is_array and not _of_argument(
                machine, var, "c_contiguous"
            ):
                return False
        elif not _is_made_here(var) or (type_of(var).rank > 1 and var.node.op is views.transpose):
            return False
        elif type_of(var).rank > 1 and var.node.op not in _IN_C_ORDER:
            pending += var.node.operands
    return True


def _is_contiguous(machine: Machine, x: Staged, is_fortran: bool) -> Any:
    root, chain = _views_of(machine, x.operand)
    if not _is_in_c_order(machine, root):
        _unknown("the layout of this array")
    strides = dense_strides(type_of(root).shape)
    for view in chain:
        if view.op in (views.index, views.transpose):
            strides = view_strides(view, strides)[1]
        elif view.op is views.reshape and strides == dense_strides(type_of(view.operands[0]).shape):
            strides = dense_strides(view.result.type.shape)
        else:
            _unknown("the layout of this array")
    order = -1 if is_fortran else 1
    answer, wanted = True, dense_strides(x.extents[::order])[::order]
    for extent, stride, dense in zip(x.extents, strides, wanted, strict=True):
        answer = answer & ((integer(extent) == 1) | (integer(stride) == integer(dense)))
    return answer | (x.size == 0)


def _only_copies(machine: Machine) -> bool:
    """Whether `scipy.ndimage` asks. It only wants to make a copy for a kernel that has a rule."""
    lines = machine.builder.origin.visible() if machine.builder.origin else []
    return bool(lines) and str(library_module(lines[0].file)).startswith("scipy.ndimage.")


@form()
def _flag(machine: Any, x: Any, name: Any = "") -> Any:
    if name == "fnc":
        return _flag(machine, x, "f") & negated(_flag(machine, x, "c"))
    flag, (root, chain) = _FLAGS.get(text.constant(name).lower()), _views_of(machine, x.operand)
    if flag == "c_contiguous" and _only_copies(machine):
        return True
    is_argument = root in machine.inputs.parameters and machine.inputs.parameters[root].is_array
    if flag is None or not (is_argument or _is_made_here(root)):
        _unknown(f"the flag `{name}` of this array")
    if flag == "writeable" and (
        root in machine.read_only or any(v.op is views.broadcast for v in chain)
    ):
        return False
    if is_argument and (not chain or flag in ("writeable", "aligned")):
        return _of_argument(machine, root, flag)
    if flag.endswith("contiguous"):
        return _is_contiguous(machine, x, flag == "f_contiguous")
    return flag != "owndata" or not chain


@typed_form(np.ndarray.setflags)
def _set_flags(machine: Machine, x: Any, write: Any = None) -> None:
    root, chain = _views_of(machine, x.operand)
    if write is None or bool(write) == _flag(machine, x, "writeable"):
        return
    if write or chain or not _is_made_here(root):
        raise CompileError(
            "compiled code can only make a new array of its own read-only", "Set the flag outside."
        )
    machine.read_only.add(root)


class _Flags:
    def __init__(self, array: Staged) -> None:
        object.__setattr__(self, "array", array)

    @parsed
    def __getattr__(self, name: str) -> Any:
        return _flag(self.array, name)

    @parsed
    def __getitem__(self, name: str) -> Any:
        return _flag(self.array, name)

    @parsed
    def __setattr__(self, name: str, value: Any) -> None:
        if name != "writeable":
            raise CompileError("compiled code cannot set this flag", "Set it outside.")
        self.array.setflags(write=value)

    @parsed
    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name.lower(), value)


def _base(x: Staged) -> None:
    if not _flag(current(), x, "owndata"):
        _unknown("the base of this array")


ARRAY_ATTRIBUTES.update(flags=_Flags, base=_base, device=lambda _: "cpu")


@typed_form(np.require)
def _require(machine: Machine, a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    """A copy, unless the array has what is asked."""
    names = [name.upper() for name in iteration.unpacked(machine, requirements or ())]
    array = machine.call(np.asarray, (a, dtype))
    wanted = [name for name in names if name not in ("E", "ENSUREARRAY")]
    order = "F" if {"F", "F_CONTIGUOUS", "FORTRAN"} & {*names} else "C"
    has_all = functools.reduce(operator.and_, (_flag(machine, array, x) for x in wanted), True)
    return machine.branch(has_all, lambda: array, lambda: machine.call(np.copy, (array, order)))


def _sharing(function: Any) -> None:
    @typed_form(function)
    def handler(machine: Machine, a: Any, b: Any, **_: Any) -> Any:
        a, b = (iteration.for_library(machine, x) for x in (a, b))
        if not all(isinstance(x, Staged) and x.kind >= Kind.NDARRAY for x in (a, b)):
            return False
        roots, chains = zip(*(_views_of(machine, x.operand) for x in (a, b)), strict=True)
        if a.operand == b.operand or (roots[0] == roots[1] and not all(chains)):
            return operator.and_(a.size > 0, b.size > 0)
        if roots[0] != roots[1] and _is_made_here(
            max(roots, key=lambda x: getattr(x, "serial", 0))
        ):
            return False
        first, second = map(machine.inputs.parameters.get, roots)
        if any(chains) or not (first and second) or first.stable or second.stable:
            _unknown("whether these arrays share memory")
        answer, ask = function(first.example, second.example), machine.inputs.constant(function)
        machine.inputs.require(f"{ask}({first.text}, {second.text}) == {answer}")
        return answer


_sharing(np.may_share_memory)
_sharing(np.shares_memory)


@typed_form(np.ndarray.view)
def _view(machine: Machine, x: Any, dtype: Any = None, type: Any = None) -> Any:
    for wanted in (dtype, type):
        is_class = inspect.isclass(wanted) and issubclass(wanted, np.ndarray)
        if is_class and wanted is not np.ndarray:
            return machine.call(Subarray._view, (x, dtype, type))
        if not (wanted is None or is_class or x.dtype == wanted):
            raise CompileError("a view of another dtype cannot be compiled", "Use `astype`.")
    return x[...]


@typed_form(np.ndarray.__array__, np.generic.__array__)
def _as_array(machine: Machine, x: Any, dtype: Any = None, copy: Any = None) -> Any:
    return machine.call(np.asarray, (x, dtype), {"copy": copy})


@typed_form(np.ndarray.__array_wrap__, np.generic.__array_wrap__)
def _wrapped(machine: Machine, x: Any, array: Any, context: Any = None, scalar: Any = False) -> Any:
    return array[()] if scalar else array


form(np.ndarray.__array_namespace__, np.generic.__array_namespace__)(lambda *_, **__: np)
