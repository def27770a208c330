"""Replaces each complex variable by reals, after the last derivative has been taken.

Arithmetic works on the two parts, so it fuses and is vectorised as that of reals is. Memory, and
whatever crosses a border, has them interleaved. Both forms are made of each value, and the one that
nothing uses is dead code. A scalar crosses a branch or a loop as two scalars.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ad_compiler.ir.builder import Rewriter, substitute, twins
from ad_compiler.ir.nodes import CALL, IF, LOOP, Block, Const, Function, Node, Operand, Var, type_of
from ad_compiler.ir.types import BOOL, Type, real_dtype
from ad_compiler.primitives import complexes, memory, reductions, routines, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.complexes import paired
from ad_compiler.primitives.core import Role, Term, role_of
from ad_compiler.primitives.views import At, Span, whole
from ad_compiler.transforms.cleanup.dead_code import remove_dead_code
from ad_compiler.transforms.cleanup.simplify import reads_signs
from ad_compiler.transforms.pairs.formulas import MATRICES, POINTWISE, Pair

# These do the same to each part.
_LINEAR = {views.unbroadcast, views.unfold, views.fold, views.broadcast, memory.gather}
_LINEAR |= {views.index, views.transpose, views.reshape, reductions.sum}
_LINEAR |= {routines.cumsum, routines.delay}
_PARTS = (complexes.real, complexes.imag)


def _is_split(var: Operand) -> bool:
    return type_of(var).is_complex and type_of(var).is_scalar


def _touches(node: Node) -> bool:
    return any(type_of(x).is_complex for x in (*node.operands, *node.results))


class _Splitter(Rewriter):
    """`mapping` has the interleaved form of a complex variable."""

    def __init__(self, keeps_signs: bool) -> None:
        super().__init__()
        self.keeps_signs = keeps_signs  # so that no zero may be left out of a sum or a product
        self.parts: dict[Var, Pair] = {}  # of what was computed as parts

    def term(self, operand: Operand) -> Term:
        return Term(self.builder, operand)

    def _part(self, interleaved: Operand, which: int) -> Term:
        items = (*whole(type_of(interleaved).shape[:-1]), At(which))
        return views.index(self.term(interleaved), items=items)

    def pair(self, x: Any) -> Pair:
        if isinstance(x, Const):
            re, im = (
                self.term(Const(v, real_dtype(x.type.dtype))) for v in (x.value.real, x.value.imag)
            )
            if self.keeps_signs:
                return Pair(re, im)
            return Pair(re if x.value.real or not x.value else None, im if x.value.imag else None)
        return self.parts.get(x) or Pair(*(self._part(self.mapping[x], k) for k in (0, 1)))

    def _whole(self, x: Any, fills: bool = True) -> Pair:
        shape, pair = substitute(x.type.shape, self.mapping), self.pair(x)
        return Pair(*(p and p.broadcast_to(shape) for p in (pair.filled() if fills else pair)))

    def operand(self, operand: Operand) -> Operand:
        if isinstance(operand, Const) and operand.type.is_complex:
            return views.stack(*self._whole(operand), axis=0).operand
        return super().operand(operand)

    def define(self, var: Var, value: Pair | Term) -> None:
        if isinstance(value, Term):
            self.mapping[var] = value.broadcast_to(substitute(var.type.shape, self.mapping)).operand
            return
        self.parts[var] = value
        self.mapping[var] = views.stack(*self._whole(var), axis=var.type.rank).operand

    def _declared(self, variables: Sequence[Var], splits: bool) -> list[Var]:
        fresh = twins(variables, self.mapping)
        found = []
        for var, twin in zip(variables, fresh, strict=True):
            if splits and _is_split(var):
                found += (halves := [Var(Type(real_dtype(var.type.dtype))) for _ in _PARTS])
                self.parts[var] = Pair(*map(self.term, halves))
            else:
                twin.type = paired(twin.type)
                found.append(twin)
        return found

    def _interleave(self, variables: Sequence[Var], splits: bool) -> None:
        for var in filter(_is_split, variables if splits else ()):
            self.define(var, self.parts[var])

    def _passed(self, values: Sequence[Operand], splits: bool) -> list[Operand]:
        found: list[Operand] = []
        for x in values:
            is_split = splits and _is_split(x)
            found += [part.operand for part in self._whole(x)] if is_split else [self.operand(x)]
        return found

    def region(self, block: Block, splits: bool = False) -> Block:
        with self.builder.inside(Block(self._declared(block.params, splits))) as copy:
            self._interleave(block.params, splits)
            self.splice(Block(nodes=block.nodes))
            copy.results = self._passed(block.results, splits)
        return copy

    def visit(self, node: Node) -> None:
        if role_of(node.op) in (Role.PURE, Role.VIEW) and _touches(node):
            self._pure(node)
            return
        splits, attrs = node.op in (IF, LOOP), self._with_pairs(node)
        operands = self._passed(node.operands, splits)
        regions = [self.region(region, splits) for region in node.regions]
        if node.op is memory.display and _touches(node):
            attrs["pairs"] = tuple(type_of(x).is_complex for x in node.operands)
        self.builder.add(node.op, operands, attrs, self._declared(node.results, splits), regions)
        self._interleave(node.results, splits)

    def _with_pairs(self, node: Node) -> dict[str, Any]:
        """The attributes, for operands and a result that have one more axis."""
        attrs = self.attrs(node)
        changes: dict[str, Any] = {
            "type": lambda kind: paired(kind) if isinstance(kind, Type) else kind,
            "layout": lambda fields: memory.layout_of(list(map(paired, fields))),
            "function": _split_function,
            "adjoint": lambda function: function and _split_function(function),
        }
        if node.op in (views.index, views.transpose, views.reshape):
            changes = {
                "items": lambda items: (*items, Span(0, 2)),
                "axes": lambda axes: (*axes, len(axes)),
                "shape": lambda shape: (*shape, 2),
            }
            return {key: changes[key](x) for key, x in attrs.items()} if _touches(node) else attrs
        return {key: changes[key](x) if key in changes else x for key, x in attrs.items()}

    def _pure(self, node: Node) -> None:
        op, result, attrs, first = node.op, node.result, self.attrs(node), node.operands[:1]
        is_interleaved = not all(isinstance(x, Const) or x in self.parts for x in first)
        if op is memory.constant:
            literal = memory.Literal(complexes.as_pairs(attrs["literal"].array))
            self.mapping[result] = op.emit(self.builder, literal=literal)
        elif op in _PARTS:
            self.define(result, self.pair(first[0]).filled()[_PARTS.index(op)])
        elif op.role is Role.VIEW and is_interleaved:
            self.mapping[result] = op.emit(
                self.builder, self.operand(first[0]), **self._with_pairs(node)
            )
        elif op in _LINEAR:
            rest = map(self.term, self.operands(node.operands[1:]))
            parts, others = self._whole(first[0], fills=False), list(rest)
            self.define(result, Pair(*(part and op(part, *others, **attrs) for part in parts)))
        elif op in (views.concatenate, views.stack):
            columns = zip(*map(self._whole, node.operands), strict=True)
            self.define(result, Pair(*(op(*column, **attrs) for column in columns)))
        elif (value := self._by_formula(node, attrs)) is not None:
            self.define(result, value)
        else:
            pairs = tuple(type_of(x).is_complex for x in (*node.operands, result))
            self.mapping[result] = complexes.ON_PAIRS[op].emit(
                self.builder, *self.operands(node.operands), pairs=pairs, **attrs
            )

    def _by_formula(self, node: Node, attrs: dict[str, Any]) -> Pair | Term | None:
        if node.op in MATRICES:
            fills = node.op is not reductions.matmul
            return MATRICES[node.op](*(self._whole(x, fills) for x in node.operands), **attrs)
        if node.op is not ew.cast and node.op not in POINTWISE:
            return None
        given: list[Any] = [
            self.pair(x) if type_of(x).is_complex else self.term(self.operand(x))
            for x in node.operands
        ]
        return self._cast(*given, **attrs) if node.op is ew.cast else POINTWISE[node.op](*given)

    def _cast(self, x: Any, dtype: Any) -> Pair | Term:
        if isinstance(x, Term):
            re = x.astype(real_dtype(dtype))
            return Pair(re, re.constant(0) if self.keeps_signs else None)
        if dtype.kind == "c":
            return Pair(*(part and part.astype(real_dtype(dtype)) for part in x))
        re, im = x.filled()
        return (
            ew.bitwise_or(re.astype(BOOL), im.astype(BOOL)) if dtype == BOOL else re.astype(dtype)
        )


def has_complex(body: Block) -> bool:
    if any(type_of(x).is_complex for x in (*body.params, *body.results)):
        return True
    return any(
        _touches(node) or (node.op is CALL and _is_complex(node.attrs["function"]))
        for node in body.walk()
    )


def _is_complex(function: Function) -> bool:
    if "is complex" not in function.derived:
        function.derived["is complex"] = has_complex(function.body)
    return function.derived["is complex"]


def _split_function(function: Function) -> Function:
    if _is_complex(function) and "split" not in function.derived:
        function.derived["split"] = replace(function, body=split_complex(function.body), derived={})
    return function.derived.get("split", function)


def split_complex(body: Block) -> Block:
    """A complex parameter or result becomes an array of pairs."""
    if not has_complex(body):
        return body
    return remove_dead_code(_Splitter(any(map(reads_signs, body.walk()))).region(body))
