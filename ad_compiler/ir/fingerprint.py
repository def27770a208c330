"""A digest of a block that is the same in every process."""

from __future__ import annotations

import enum
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ad_compiler.ir.nodes import Block, Const, Function, Node, Op, Var
from ad_compiler.ir.origin import Origin
from ad_compiler.ir.sizes import Size

_PLAIN = (bool, int, float, str, bytes, type(None), Const, Op, enum.Enum, np.dtype, np.generic)


class Fingerprint(NamedTuple):
    """Blocks with one `digest` differ only in their `mentions`, which correspond one to one.

    Those are what passes carry along without looking inside: variables, source lines, the labels
    of recursions, and classes of exceptions with equal names.
    """

    digest: str
    mentions: dict[Any, int]


@dataclass(frozen=True)
class _Label:
    """Only its identity matters."""

    value: Any


class _Describer:
    def __init__(self) -> None:
        self.mentions: dict[Any, int] = {}

    def __call__(self, item: Any) -> Any:
        """Nested lists of numbers and strings."""
        if isinstance(item, _PLAIN):
            return repr(item)
        if isinstance(item, tuple | list) and not isinstance(item, Origin):
            return [type(item).__name__, *map(self, item)]
        if isinstance(item, Size):
            return ["size", self(item.terms)]
        if isinstance(item, Block):
            return self([item.params, item.nodes, item.results])
        if isinstance(item, Node):
            attrs = [(k, _Label(v) if k == "label" else v) for k, v in item.attrs.items()]
            return self([item.op, item.operands, attrs, item.results, item.regions, item.origin])
        if item in self.mentions:
            return self.mentions[item]
        self.mentions[item] = len(self.mentions)
        return ["new", self(_contents(item))]


def _contents(item: Any) -> Any:
    if isinstance(item, Var):
        return item.type
    if isinstance(item, Function):
        return item.body, item.saved, item.adjoint, item.is_adjoint
    if isinstance(item, type):
        return item.__module__, item.__qualname__
    # Else a constant array. Any other kind of attribute fails here, and so cannot be overlooked.
    return None if isinstance(item, Origin | _Label) else item.content


def fingerprint(block: Block) -> Fingerprint:
    describe = _Describer()
    text = repr(describe(block))
    return Fingerprint(hashlib.sha256(text.encode()).hexdigest(), describe.mentions)
