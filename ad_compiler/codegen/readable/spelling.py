"""The NumPy expression of each pure primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gast
import numpy as np

from ad_compiler.codegen.readable import syntax
from ad_compiler.codegen.readable.checks import STRICT
from ad_compiler.codegen.readable.idioms import IDIOM
from ad_compiler.codegen.readable.syntax import Tree, expression, one_or_tuple, tree_of
from ad_compiler.ir import sizes
from ad_compiler.ir.nodes import OPTIONAL, Const, Node, Operand, Var, type_of
from ad_compiler.ir.sizes import Extent, Shape, Size
from ad_compiler.ir.types import FLOAT64, INT64, is_floating, is_inexact, real_dtype
from ad_compiler.primitives import complexes, memory, reductions, views
from ad_compiler.primitives import elementwise as ew
from ad_compiler.primitives.core import LETTERS, Routine
from ad_compiler.primitives.views import At, Span

# These may give back an operand as it is, so a constant there needs its own dtype.
_PASSING = (ew.larger, ew.smaller, ew.stop_gradient, ew.alias)
_LONGEST_INLINE_TABLE = 8
_MIRRORED = {ew.less: ew.greater, ew.less_equal: ew.greater_equal, ew.equal: ew.equal}
_MIRRORED |= {mirror: comparison for comparison, mirror in _MIRRORED.items()}


class Speller:
    """`operand` gives the expression of a variable; `table` the name of a large constant.

    `named` gives a name for a long part of an extent, and is told how to spell that part.
    """

    def __init__(
        self,
        variable: Callable[[Var], Tree],
        table: Callable[[Any], str],
        named: Callable[[sizes.Apply, Callable[[], Tree]], Tree],
    ) -> None:
        self.variable, self.table, self.named = variable, table, named

    def operand(self, operand: Operand) -> Tree:
        if isinstance(operand, Const):
            return syntax.typed_number(operand)
        return self.extent(operand) if isinstance(operand, Size) else self.variable(operand)

    def weak(self, operand: Operand) -> Tree:
        return syntax.number(operand) if isinstance(operand, Const) else self.operand(operand)

    def extent(self, extent: Extent) -> Tree:
        atoms = dict.fromkeys(atom for monomial, _ in sizes.terms_of(extent) for atom in monomial)
        if len(sizes.terms_of(extent)) > 1 and (factors := _factors(extent, atoms)):
            return expression("a * b", a=self.extent(factors[0]), b=self.extent(factors[1]))
        symbols = {atom: sizes.Symbol() for atom in atoms}
        terms = tuple((tuple(map(symbols.get, atoms)), c) for atoms, c in sizes.terms_of(extent))
        text = sizes.spell(Size(terms), lambda symbol: f"v{symbol.serial}")  # type: ignore[arg-type]
        return expression(text, **{f"v{symbols[atom].serial}": self._atom(atom) for atom in atoms})

    def _atom(self, atom: Any) -> Tree:
        if isinstance(atom, Var):
            return self.variable(atom)

        def tree() -> Tree:
            a, b = map(self.extent, atom.arguments)
            return expression(sizes.PYTHON_SPELLING[atom.function].format("a", "b"), a=a, b=b)

        return self.named(atom, tree) if _is_long(atom) else tree()

    def strict(self, template: str, operands: Sequence[Operand]) -> Tree:
        for letter, operand in zip("ab", operands, strict=False):
            if isinstance(operand, Const):
                template = template.replace(f"int({letter})", letter)
        return expression(template, **dict(zip("ab", map(self.weak, operands), strict=False)))

    def shape(self, shape: Shape) -> Tree:
        return one_or_tuple(map(self.extent, shape))

    def attribute(self, value: Any) -> Tree:
        if isinstance(value, tuple):
            return tree_of(tuple(map(self.attribute, value)))
        return self.extent(value) if isinstance(value, Size) else tree_of(value)

    def node(self, node: Node) -> Tree:
        op = node.op
        if STRICT in node.attrs:
            return self.strict(node.attrs[STRICT], node.operands)
        if IDIOM in node.attrs:
            d, a, b = self.operand(node.operands[0]), *map(self.weak, node.operands[1:])
            return expression(node.attrs[IDIOM], a=d, b=a, c=b)
        if isinstance(op, ew.Elementwise):
            return self._elementwise(node, op)
        operands = [self.operand(operand) for operand in node.operands]
        if isinstance(op, reductions.Reduction):
            return _reduction(node, *operands)
        if method := getattr(self, f"_{op.name}", None):
            return method(node, *operands)
        template = op.python if isinstance(op, Routine) else _TEMPLATES[op]
        attrs = {key: self.attribute(value) for key, value in node.attrs.items()}
        return expression(template, **dict(zip(LETTERS, operands, strict=False)), **attrs)

    def _elementwise(self, node: Node, op: ew.Elementwise) -> Tree:
        is_scalar = not node.result.type.shape
        values = node.operands[1:] if op is ew.where else node.operands[:2]
        has_dtype = any(isinstance(x, Var) for x in values)
        stays_weak = has_dtype and op not in _PASSING and not (op is ew.where and is_scalar)
        operands: Iterable[Tree] = map(self.weak if stays_weak else self.operand, node.operands)
        if node.result.type.is_complex and op in (ew.add, ew.subtract, ew.multiply, ew.divide):
            operands = _with_one_left_real(node, list(operands))
        template = op.scalar if is_scalar and op.scalar else op.python
        if op in (ew.times, ew.over) and len(node.operands) == 3:  # see `masks.py`
            template = f"{op.name}(a, b, used=c)"
        tree = expression(template, **dict(zip(LETTERS, operands, strict=False)))
        if op in _MIRRORED and isinstance(node.operands[0], Const):
            return expression(_MIRRORED[op].python, a=tree.comparators[0], b=tree.left)
        if op is ew.negative and _is_negated(tree.operand):
            return tree.operand.operand
        is_share = node.result.name.lstrip(OPTIONAL).startswith("d_")
        if op is ew.subtract and is_share and getattr(tree.left, "value", None) == 0:
            return expression("-b", b=tree.right)
        is_sum = op in (ew.add, ew.subtract) and is_floating(node.result.type.dtype)
        if is_sum and (positive := syntax.without_minus(tree.right)):
            return expression("a - b" if op is ew.add else "a + b", a=tree.left, b=positive)
        return _flattened(tree) if op is ew.times else tree

    def _cast(self, node: Node, x: Tree) -> Tree:
        template = "x.astype(dtype)" if node.result.type.shape else "dtype(x)"
        if not node.result.type.shape and node.attrs["dtype"].kind in "iu":
            template = "np.array(x).astype(dtype)[()]"  # wraps, where the scalar type would raise
        if type_of(node.operands[0]).is_complex and node.attrs["dtype"].kind not in "bc":
            x = expression("x.real", x=x)
        return expression(template, x=x, dtype=node.attrs["dtype"])

    def _matmul(self, node: Node, a: Tree, b: Tree) -> Tree:
        if "masked" not in node.attrs:
            return expression("a @ b", a=a, b=b)
        side = ("left", "right")[node.attrs["masked"]]
        return expression("masked_matmul(a, b, side)", a=a, b=b, side=side)

    def _transpose(self, node: Node, x: Tree) -> Tree:
        axes = node.attrs["axes"]
        if axes == tuple(range(len(axes)))[::-1]:
            return expression("x.T", x=x)
        if axes[:-2] == tuple(range(len(axes) - 2)):
            return expression("x.mT", x=x)
        return gast.Call(expression("x.transpose", x=x), list(map(tree_of, axes)), [])

    def _reshape(self, node: Node, x: Tree) -> Tree:
        shape, source = node.attrs["shape"], type_of(node.operands[0])
        if not source.shape:
            return expression("np.reshape(x, shape)", x=x, shape=self.shape(shape))
        if not shape:
            return expression("x.reshape(())" if source.is_reference else "x.reshape(())[()]", x=x)
        return gast.Call(expression("x.reshape", x=x), list(map(self.extent, shape)), [])

    def _broadcast(self, node: Node, x: Tree) -> Tree:
        if isinstance(node.operands[0], Const):
            return self.filled(node.operands[0], node.attrs["shape"])
        return expression("np.broadcast_to(x, shape)", x=x, shape=self.shape(node.attrs["shape"]))

    def filled(self, value: Const, shape: Shape) -> Tree:
        dtype, size = value.type.dtype, self.shape(shape)
        if repr(value.value) in ("0", "0.0", "0j", "False") or value.value == 1:
            maker = "np.ones(shape)" if value.value else "np.zeros(shape)"
            return syntax.with_dtype(expression(maker, shape=size), dtype)
        number = syntax.number(value)
        if (
            dtype == np.float64 and value.value.is_integer()
        ):  # printed as an int, it would make ints
            number = syntax.tree_of(value.value)
        return syntax.with_dtype(
            expression("np.full(shape, value)", shape=size, value=number), dtype
        )

    def _constant(self, node: Node) -> Tree:
        array = node.attrs["literal"].array
        if not 0 < array.size <= _LONGEST_INLINE_TABLE:
            return syntax.name(self.table(node.attrs["literal"]))
        call = expression("np.array(items)", items=array.tolist())
        return syntax.with_dtype(call, array.dtype, np.array(array.tolist()).dtype)

    def _gather(self, node: Node, x: Tree, *indices: Tree) -> Tree:
        return expression("x[key]", x=x, key=one_or_tuple(indices))

    def _concatenate(self, node: Node, *parts: Tree) -> Tree:
        template = f"np.{node.op.name}(parts{', axis=number' if node.attrs['axis'] else ''})"
        if node.op is views.stack and node.result.type.rank == 1:
            template = "np.array(parts)"
            if node.result.type.dtype == FLOAT64 and any(isinstance(x, Var) for x in node.operands):
                pairs = zip(node.operands, parts, strict=True)
                parts = tuple(self.weak(x) if isinstance(x, Const) else part for x, part in pairs)
        elif node.op is views.stack and not node.attrs["axis"] and all(map(_is_listed, parts)):
            template, parts = "np.array(parts)", tuple(part.args[0] for part in parts)
        return expression(template, parts=list(parts), number=node.attrs["axis"])

    _stack = _concatenate

    def _index(self, node: Node, x: Tree) -> Tree:
        shape, items = type_of(node.operands[0]).shape, list(node.attrs["items"])
        extents = iter(shape)
        keys = [tree_of(None) if item is None else self._key(item, next(extents)) for item in items]
        while (
            keys
            and isinstance(keys[-1], gast.Slice)
            and not any(vars(keys[-1]).get(f) for f in keys[-1]._fields)
        ):
            keys.pop()
        x = x if shape else expression("np.asarray(x)", x=x)
        if isinstance(x, gast.Subscript) and type(getattr(x.slice, "value", None)) is int:
            is_array = isinstance(x.value, gast.Name)  # else it may be a tuple of results
            x, keys = (x.value, [x.slice, *keys]) if is_array and self._is_row(node) else (x, keys)
        return expression("x[key]", x=x, key=one_or_tuple(keys))

    @staticmethod
    def _is_row(node: Node) -> bool:
        """Whether what it indexes is itself a part of an array, and not an item of a list."""
        source: Any = node.operands[0]
        while source.node is not None and source.node.op is ew.alias:
            source = source.node.operands[0]
        return source.node is not None and source.node.op is views.index

    def _key(self, item: At | Span, extent: Extent) -> Tree:
        def bound(position: Extent, default: Extent | None = None) -> Tree:
            from_end = position - extent
            counts_back = isinstance(from_end, int) and from_end < 0 and isinstance(position, Size)
            return (
                None if position == default else self.extent(from_end if counts_back else position)
            )

        if isinstance(item, At):
            atom = item.position.atom if isinstance(item.position, Size) else None
            index = atom.arguments[0] if isinstance(atom, sizes.Apply) else None
            is_wrapped = index is not None and item.position == sizes.wrap(index, extent)
            return self.extent(index) if is_wrapped else bound(item.position)  # type: ignore[arg-type]
        start, length, step = item
        if step == 1 and (given := _as_given(item, extent)):
            return gast.Slice(*(None if x is None else self.extent(x) for x in given), None)
        stop, stride = start + length * step, None if step == 1 else self.extent(step)
        if isinstance(step, int) and step < 0:  # from the end, -1 is unambiguous
            lower = None if start == extent - 1 else self.extent(start - extent)
            return gast.Slice(lower, None if stop == -1 else self.extent(stop - extent), stride)
        if step == 1:  # NumPy clamps a constant bound by itself
            start, stop = (_unclamped(x, extent) for x in (start, stop))
        return gast.Slice(bound(start, 0), bound(stop, extent), stride)


def _with_one_left_real(node: Node, trees: list[Tree]) -> list[Tree]:
    """NumPy makes a real operand complex by itself, if the other one is."""
    for k, (own, other) in enumerate((node.operands, node.operands[::-1])):
        cast = getattr(own, "node", None)
        if cast is None or cast.op is not ew.cast or not isinstance(call := trees[k], gast.Call):
            continue
        is_exact = type_of(cast.operands[0]).dtype == real_dtype(node.result.type.dtype)
        if is_exact and (isinstance(other, Var) or other.value.imag):  # type: ignore[union-attr]
            trees[k] = call.func.value if call.func.attr == "astype" else call.args[0]
            break
    return trees


def _is_negated(tree: Tree) -> bool:
    is_minus = isinstance(tree, gast.UnaryOp) and isinstance(tree.op, gast.USub)
    return is_minus and not isinstance(tree.operand, gast.Constant)


def _flags(call: Tree) -> list[Any]:
    return [getattr(keyword.value, "id", keyword) for keyword in call.keywords]


def _flattened(times: Tree) -> Tree:
    """`times(-times(d, a), b)` as `-times(d, a, b)`."""
    first, *others = times.args
    inner = first.operand if _is_negated(first) else first
    if not syntax.is_call_of(inner, "times") or _flags(inner) != _flags(times):
        return times
    inner.args += others
    return first


def _factors(extent: Extent, atoms: Iterable[sizes.Atom]) -> tuple[Extent, Extent] | None:
    """Sizes are kept multiplied out, but `batch * (rows + 1)` is how a reader knows them."""
    for atom in reversed(list(atoms)):
        slope = sizes.coefficient(extent, atom)
        if isinstance(slope, Size):
            rest = extent - slope * sizes.of(atom)
            shift = sizes.terms_of(rest)[0][1] // slope.terms[0][1] if rest != 0 else 0
            if rest == shift * slope:
                return slope, sizes.of(atom) + shift
    return None


def _as_given(span: Span, extent: Extent) -> list[Extent | None] | None:
    """The run-time bounds of a slice, from before they were wrapped and clamped."""

    def other_argument(size: Extent, function: str, known: Extent) -> Any:
        atom = size.atom if isinstance(size, Size) else None
        is_match = isinstance(atom, sizes.Apply) and atom.function == function
        arguments = atom.arguments if is_match else ()  # type: ignore[union-attr]
        return arguments[arguments[0] == known] if known in arguments else None

    def given(bound: Extent) -> Extent:
        if (low := other_argument(bound, "min", extent)) is None:
            return bound
        wrapped = other_argument(low, "max", 0)
        index = None if wrapped is None else other_argument(wrapped, "wrap", extent)
        return low if index is None else index

    if (gap := other_argument(span.length, "max", 0)) is None:
        return None
    stop = span.start + gap
    if not isinstance(stop, int) and stop != extent and given(stop) == stop:
        return None  # it might be negative, and so count from the end
    is_valid = not isinstance(stop, int) or stop >= 0
    bounds = [
        None if span.start == 0 else given(span.start),
        None if stop == extent else given(stop),
    ]
    return bounds if is_valid else None


def _unclamped(bound: Extent, extent: Extent) -> Extent:
    """`min(c, extent)` as `c`, and `extent - min(c, extent)` as `-c`."""
    for size, sign in ((bound, 1), (extent - bound, -1)):
        atom = size.atom if isinstance(size, Size) else None
        if isinstance(atom, sizes.Apply) and atom.function == "min" and extent in atom.arguments:
            constant = atom.arguments[atom.arguments[0] == extent]
            if isinstance(constant, int) and constant > 0:
                return sign * constant
    return bound


def _is_listed(tree: Tree) -> bool:
    """Whether it is `np.array([...])`, with no dtype."""
    is_array = isinstance(tree, gast.Call) and getattr(tree.func, "attr", "") == "array"
    return is_array and len(tree.args) == 1 and isinstance(tree.args[0], gast.List)


def _is_long(atom: sizes.Apply) -> bool:
    """Whether it is a run-time bound of a slice, a slice's length, or a broadcast length."""
    inner = (
        x for argument in atom.arguments for atoms, _ in sizes.terms_of(argument) for x in atoms
    )
    if atom.function == "stretch":
        return not sizes.may_divide_by_zero(sizes.of(atom))
    is_nested = any(isinstance(x, sizes.Apply) and _is_nested(x) for x in inner)
    return (
        is_nested
        and atom.function in ("min", "max")
        and not sizes.may_divide_by_zero(sizes.of(atom))
    )


def _is_nested(atom: sizes.Apply) -> bool:
    terms = (term for argument in atom.arguments for term in sizes.terms_of(argument))
    return any(isinstance(x, sizes.Apply) for atoms, _ in terms for x in atoms)


def _reduction(node: Node, x: Tree) -> Tree:
    source, axes = type_of(node.operands[0]), node.attrs["axes"]
    options = {"axis": one_or_tuple(axes)} if len(axes) < source.rank else {}
    options |= {"keepdims": tree_of(True)} if node.attrs["keepdims"] else {}
    if (
        node.op in (reductions.sum, reductions.prod)
        and not is_inexact(source.dtype)
        and source.dtype != INT64
    ):
        options["dtype"] = tree_of(source.dtype)
    if (
        node.op is reductions.max
        and source.dtype == INT64
        and not all(isinstance(n, int) for n in source.shape)
    ):
        options["initial"] = expression(
            "np.iinfo(np.int64).min"
        )  # bounds checks reduce nothing too
    keywords = [gast.keyword(key, value) for key, value in options.items()]
    if isinstance(x, gast.Name):
        return gast.Call(expression(f"x.{node.op.name}", x=x), [], keywords)
    return gast.Call(expression(f"np.{node.op.name}"), [x], keywords)


_TEMPLATES = {
    complexes.real: "a.real",
    complexes.imag: "a.imag",
    complexes.complex_of: "from_parts(a, b)",
    complexes.modulus: "np.abs(a)",
    complexes.squared_modulus: "np.abs(a) ** 2",
    views.unbroadcast: "unbroadcast(a, shape)",
    views.unfold: "unfold(a, windows)",
    views.pad: "np.pad(a, widths)",
    views.fold: "fold(a, windows, shape)",
    memory.arange: "np.arange(length)",
    memory.nonzero: "np.flatnonzero(a)",
    memory.length: "len(a)",
}
