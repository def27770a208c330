"""The keys of dicts and the members of sets. Python hashes them, so they must be constants."""

from __future__ import annotations

import copy
import itertools
import math
import operator
from typing import Any

from ad_compiler.frontend.control.machine import Machine
from ad_compiler.frontend.datamodel import lists, text, unboxing
from ad_compiler.frontend.state import boxes
from ad_compiler.frontend.state.assumptions import reconsider_with
from ad_compiler.frontend.state.heap import EXTERNAL
from ad_compiler.frontend.state.limits import SHORT
from ad_compiler.frontend.state.merging import hollow
from ad_compiler.frontend.state.values import UNBOUND, Choice, LongTuple, Text, rebuild_tuple
from ad_compiler.ir.types import BOOL, is_inexact
from ad_compiler.tracer.staging import NeedsConstant, Staged

_UNKNOWN = (
    "this key, member or position is needed at compile time, but is known only at run time",
    "Use a list or an array: for a set of positions, an array of flags.",
)
# Of a refusal inside a package only the cause is shown, so it has the way out too.
FLOAT_KEY = (
    "a float that is known only at run time cannot be hashed here; if that is for a cache, turn "
    "the cache off, or give it a constant key and a new object in each call",
    _UNKNOWN[1],
)


def varies(machine: Machine, key: Any) -> bool:
    """Whether a key has run-time parts that unrolling would not make constants."""
    if isinstance(key, tuple):
        return any(varies(machine, part) for part in key)
    if not isinstance(key, Staged):
        return isinstance(key, Choice)
    return key.dtype.kind not in "iu" or not lists.follows_loop(machine, key)


def static_key(machine: Machine, key: Any) -> Any:
    """`key` as Python can hash and compare it."""
    if isinstance(key, tuple):
        machine.heap.on_tuples.require_none(key)
        return rebuild_tuple(key, [static_key(machine, part) for part in key])
    unboxing.refuse_own_operators(key)
    if isinstance(key, LongTuple | boxes.Box):
        raise NeedsConstant(*_UNKNOWN)
    if isinstance(key, slice):
        return slice(*static_key(machine, (key.start, key.stop, key.step)))
    if isinstance(key, Text):
        return text.constant(key)
    if isinstance(key, Staged | Choice):
        if isinstance(key, Staged) and not key.ndim and is_inexact(key.dtype):
            raise NeedsConstant(*FLOAT_KEY)
        if isinstance(key, Choice) or key.ndim:
            raise NeedsConstant(*_UNKNOWN)
        try:
            return bool(key) if key.dtype == BOOL else operator.index(key)
        except NeedsConstant:
            raise NeedsConstant(*_UNKNOWN) from None
    if id(key) in machine.heap.fields:
        _settle(machine, key)
    return key


def _is_one_key(machine: Machine, key: Any) -> bool:
    """Fill in a hollow object, and say whether it is the same key on every path.

    It is if they differ only in such things as a hash that it keeps.
    """
    fields = machine.heap.fields[id(key)]
    options = [x.options if isinstance(x, Choice) else (x,) for x in fields.values()]
    held = machine.heap.reachable(options).values()
    if any(isinstance(x, Staged) or x is UNBOUND for x in held):
        return False
    if math.prod(map(len, options)) > SHORT:
        return False
    twins: list[Any] = []
    for values in itertools.product(*options):
        twins.append(twin := hollow(type(key)) if twins else key)
        for name, value in zip(fields, values, strict=True):
            object.__setattr__(twin, name, static_key(machine, value))
    return len(twins) == 1 or (type(key).__hash__ is not None and len(set(twins)) == 1)


def _settle(machine: Machine, key: Any) -> None:
    """Make sure that an object hashes now as it would on every call."""
    heap, inputs = machine.heap, machine.inputs
    by_identity = type(key).__hash__ is object.__hash__
    is_merged = id(key) not in heap.originals(key)
    may_vary = is_merged or Choice in map(type, heap.fields[id(key)].values())
    if may_vary and not by_identity and heap.birth(key) != EXTERNAL and _is_one_key(machine, key):
        return
    if is_merged:
        reconsider_with(machine.assumed.distinct, heap.sites_of(key))
        if by_identity:
            raise NeedsConstant(*_UNKNOWN)
    if heap.birth(key) == EXTERNAL:
        relation, known = ("is", key) if by_identity else ("==", copy.copy(key))
        source = inputs.sources[id(key)]
        inputs.require(f"{source.text} {relation} {inputs.constant(known)}", source.stable)
    elif not by_identity:  # the instance is hollow: its attributes are on the heap
        for name, value in heap.fields[id(key)].items():
            object.__setattr__(key, name, static_key(machine, value))
