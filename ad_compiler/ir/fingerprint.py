"""The structure of a block as a value, so that equal code is recognised: in one process or all."""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir.nodes import Block, Const, Function, Node, Op, Var
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Size

_PLAIN = (bool, float, bytes, Const, Op, enum.Enum, np.dtype)


class Describer:
    """Gives nested tuples, which are equal for blocks that differ only in their variables.

    `other` describes what has an identity: source lines, functions, classes and constant arrays.
    """

    def __init__(self, other: Callable[[Any], Hashable]) -> None:
        self.other = other
        self.numbers: dict[Any, int] = {}  # of variables, and of the labels of recursions

    def block(self, block: Block) -> Hashable:
        params = self._declared(block.params)
        return params, tuple(map(self._node, block.nodes)), self(block.results)

    def _declared(self, variables: Sequence[Var]) -> Hashable:
        for var in variables:
            self.numbers[var] = len(self.numbers)
        types = (var.type for var in variables)
        return tuple([(t.dtype.char, self(t.shape), t.storage.name) for t in types])

    def operands(self, node: Node) -> Hashable:
        return self(node.operands)

    def _node(self, node: Node) -> Hashable:
        attrs = node.attrs
        if "label" in attrs:
            attrs = attrs | {"label": self.numbers.setdefault(attrs["label"], len(self.numbers))}
        return (
            node.op.name,
            self.operands(node),
            self([*attrs.items()]) if attrs else (),
            tuple(map(self.block, node.regions)),
            self._declared(node.results),
            node.origin and self.other(node.origin),
        )

    def __call__(self, item: Any) -> Hashable:
        kind = type(item)
        if kind is Var:
            return "%", self.numbers[item]
        if kind is int or kind is str or item is None:
            return item
        if isinstance(item, tuple | list):
            return kind.__name__, *[x if type(x) is int else self(x) for x in item]
        if kind is Size:
            return "size", self(item.terms)
        if isinstance(item, np.generic):  # its text depends on NumPy's print options
            return item.dtype.char, item.tobytes()
        return ("=", repr(item)) if isinstance(item, _PLAIN) else self.other(item)


class Fingerprint(NamedTuple):
    """Blocks with one `digest` differ only in their `mentions`, which correspond one to one.

    Those are what passes carry along without looking inside: source lines without their callers,
    and classes of exceptions with equal names.
    """

    digest: str
    mentions: dict[Any, int]


def fingerprint(block: Block) -> Fingerprint:
    """The same in every process."""
    mentions: dict[Any, int] = {}
    chains: dict[int, Hashable] = {}  # by the id of an origin

    def other(item: Any) -> Hashable:
        if isinstance(item, Origin):
            if id(item) not in chains:
                chains[id(item)] = tuple(
                    mentions.setdefault(each.frame, len(mentions)) for each in item.chain()
                )
            return chains[id(item)]
        if item in mentions:
            return "known", mentions[item]
        mentions[item] = len(mentions)
        if isinstance(item, Function):
            return (
                Describer(other).block(item.body),
                item.saved,
                item.adjoint and other(item.adjoint),
            )
        # Else a constant array. Any other kind of attribute fails here, so it cannot be overlooked.
        return (item.__module__, item.__qualname__) if isinstance(item, type) else item.content

    text = repr(Describer(other).block(block))
    return Fingerprint(hashlib.sha256(text.encode()).hexdigest(), mentions)
