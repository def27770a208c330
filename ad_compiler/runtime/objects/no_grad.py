"""`with no_grad():`, under which what is computed counts as a constant."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.state.protocols import form, parsed
from ad_compiler.ir.builder import Builder
from ad_compiler.ir.nodes import CHECKPOINT, CUSTOM, IF, LOOP, Block, Node, Var, type_of
from ad_compiler.ir.origin import CompileError
from ad_compiler.ir.types import is_differentiable
from ad_compiler.library.arithmetic import where
from ad_compiler.library.barriers import barrier, differentiating, marked
from ad_compiler.library.indexing import add_at
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives import memory
from ad_compiler.primitives.core import Primitive, Role
from ad_compiler.tracer.array import Kind
from ad_compiler.tracer.staging import Staged

_REMEDY = "Apply ops.stop_gradient to the results instead."
# Where each context was entered: a block, and how many nodes it had.
_opened: weakref.WeakKeyDictionary[Machine, dict[int, tuple[Block, int]]]
_opened = weakref.WeakKeyDictionary()


class no_grad:
    """A context or a decorator. Eager code records no gradients, so only a derivative can tell."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: Any) -> None:
        return None

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @parsed
        @functools.wraps(function)
        def without_gradient(*args: Any, **kwargs: Any) -> Any:
            with no_grad():
                result = function(*args, **kwargs)
            return result

        return without_gradient


@form(no_grad)
def _make(machine: Machine) -> no_grad:
    return machine.heap.fresh_object(object.__new__(no_grad))


@form(no_grad.__enter__)
def _enter(machine: Machine, context: no_grad) -> None:
    if differentiating.get():
        block = machine.builder.block
        _opened.setdefault(machine, {})[id(context)] = block, len(block.nodes)


@form(no_grad.__exit__)
def _exit(machine: Machine, context: no_grad, *error: Any) -> None:
    if differentiating.get():
        block, start = _opened[machine][id(context)]
        if machine.builder.block is not block:
            raise CompileError("`_no_grad` cannot be left from a run-time branch", _REMEDY)
        _detach(machine.builder, block, start)


def _detach(builder: Builder, block: Block, start: int = 0) -> None:
    """Cut the operands of the nodes from `start` on off from the derivative."""
    nodes, block.nodes[start:] = block.nodes[start:], []
    with builder.inside(block):
        for node in nodes:
            if node.op in (IF, LOOP, CHECKPOINT):
                for region in node.regions:
                    _detach(builder, region)
            elif node.regions and node.op is not CUSTOM:
                raise CompileError("a derivative or a recursion under `_no_grad`", _REMEDY)
            else:
                kept = int(node.op in (memory.write, memory.accumulate))
                node.operands[kept:] = [_cut(builder, node, x) for x in node.operands[kept:]]
            with _overwriting(node):
                block.nodes.append(node)


@contextlib.contextmanager
def _overwriting(node: Node) -> Iterator[None]:
    """MindSpore would go on differentiating what was overwritten, so that is refused.

    Zeros that seem to depend on the old content carry a barrier past the write.
    """
    if node.op is not memory.write or not is_differentiable(type_of(node.operands[0]).dtype):
        yield
        return
    target = Staged(node.operands[0], Kind.TENSOR)
    zeros = where(False, marked(target, "a Tensor that is overwritten under `_no_grad`"), 0)
    yield
    add_at(target, ..., zeros)


def _cut(builder: Builder, node: Node, x: Any) -> Any:
    if not (isinstance(x, Var) and x.type.is_value and is_differentiable(x.type.dtype)):
        return x
    if isinstance(node.op, Primitive) and node.op.role is Role.VIEW:
        # A copy would lose the writes through the view, so a gradient by it is refused.
        return barrier.emit(builder, x, what="a view that was made under `_no_grad`")
    return ew.stop_gradient.emit(builder, x)
