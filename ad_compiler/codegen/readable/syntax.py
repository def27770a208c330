"""Building gast trees. Until `naming` has run, a `Name` may hold an IR variable as its id."""

from __future__ import annotations

import cmath
import copy
import functools
import math
from collections.abc import Iterable
from typing import Any

import gast
import numpy as np

from ad_compiler.ir.nodes import Const
from ad_compiler.ir.types import BFLOAT16, BOOL, DType, is_floating

Tree = Any

_MULTIPLES_OF_PI = {
    **{math.pi: "np.pi", 2 * math.pi: "2 * np.pi", 4 * math.pi: "4 * np.pi"},
    **{math.pi / 2: "np.pi / 2", math.pi / 180: "np.pi / 180", 180 / math.pi: "180 / np.pi"},
}


def name(identifier: Any) -> Tree:
    return gast.Name(identifier, gast.Load(), None, None)


@functools.cache
def _parsed(template: str) -> Tree:
    return gast.parse(template).body[0]


def _filled(node: Any, parts: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return [_filled(item, parts) for item in node]
    if isinstance(node, gast.Name) and node.id in parts:
        return tree_of(parts[node.id])
    if not isinstance(node, gast.AST):
        return node
    twin = copy.copy(node)
    for field, value in gast.iter_fields(node):
        setattr(twin, field, _filled(value, parts))
    return twin


def statement(template: str, **parts: Any) -> Tree:
    """A statement, with trees or plain values in place of the names in `parts`."""
    return _filled(_parsed(template), parts)


def expression(template: str, **parts: Any) -> Tree:
    return statement(template, **parts).value


def dtype_text(dtype: DType) -> str:
    return f"{'ml_dtypes' if dtype == BFLOAT16 else 'np'}.{dtype.name}"


def tree_of(value: Any) -> Tree:
    if isinstance(value, gast.AST):
        return value
    if isinstance(value, tuple):
        return gast.Tuple(list(map(tree_of, value)), gast.Load())
    if isinstance(value, list):
        return gast.List(list(map(tree_of, value)), gast.Load())
    if isinstance(value, np.dtype):
        return expression(dtype_text(value))
    if isinstance(value, complex):
        return _complex_literal(value)
    if isinstance(value, float) and not math.isfinite(value):
        return expression("np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf")
    if isinstance(value, int | float) and math.copysign(1, value) < 0:
        return gast.UnaryOp(gast.USub(), gast.Constant(-value, None))  # else -2 ** x
    return gast.Constant(value, None)


def _complex_literal(z: complex) -> Tree:
    """As `a + bj` where that gives the very number, with the signs of its zeros."""
    re, im = (int(x) if x.is_integer() and abs(x) < 1e6 else x for x in (z.real, z.imag))
    spellings = {f"{re}": complex(re), f"{im}j": complex(0, im) if im >= 0 else -complex(0, -im)}
    spellings[f"{re} {'-' if im < 0 else '+'} {abs(im)}j"] = re + complex(0, im)
    for text, value in spellings.items() if cmath.isfinite(z) else ():
        if repr(value) == repr(z):
            return expression(text)
    return expression("complex(a, b)", a=z.real, b=z.imag)


def one_or_tuple(items: Iterable[Any]) -> Tree:
    items = tuple(items)
    return tree_of(items[0] if len(items) == 1 else items)


def assign(target: Tree, value: Tree) -> Tree:
    return statement("target = value", target=target, value=value)


def comment(text: str) -> Tree:
    """Syntax trees have no comments, but a name is printed as it is."""
    return gast.Expr(name("# " + "".join(c if c.isprintable() else " " for c in text)))


def is_comment(node: Tree) -> bool:
    identifier = getattr(getattr(node, "value", None), "id", None)
    return isinstance(node, gast.Expr) and isinstance(identifier, str) and identifier[0] == "#"


def is_call_of(tree: Tree, function: str) -> bool:
    return isinstance(tree, gast.Call) and getattr(tree.func, "id", None) == function


def without_minus(tree: Tree) -> Tree | None:
    """The negation of `-x`, or of a product or a quotient that begins so."""
    if isinstance(tree, gast.UnaryOp) and isinstance(tree.op, gast.USub):
        return None if isinstance(tree.operand, gast.Constant) else tree.operand
    is_product = isinstance(tree, gast.BinOp) and isinstance(
        tree.op, gast.Mult | gast.Div | gast.MatMult
    )
    left = without_minus(tree.left) if is_product else None
    return left and gast.BinOp(left, tree.op, tree.right)


def number(constant: Const) -> Tree:
    """A bare literal, which takes the dtype of the array that it meets."""
    value, dtype = constant.value, constant.type.dtype
    if dtype == np.float64 and value in _MULTIPLES_OF_PI:
        return expression(_MULTIPLES_OF_PI[value])
    if is_floating(dtype) and math.isfinite(value):
        # The shortest that rounds to the same. `str` would heed NumPy's print options.
        value = float(np.format_float_scientific(dtype.type(value), unique=True))
        is_whole = value.is_integer() and abs(value) < 1e6
        value = int(value) if is_whole and repr(value) != "-0.0" else value
    return tree_of(value)


def typed_number(constant: Const) -> Tree:
    dtype = constant.type.dtype
    if dtype == BOOL or dtype == np.int64:
        return number(constant)
    return expression("dtype(value)", dtype=dtype, value=number(constant))


def with_dtype(call: Tree, dtype: DType, default: Any = np.float64) -> Tree:
    if dtype != default:
        call.args.append(tree_of(dtype))
    return call


def width(tree: Tree) -> int:
    """Roughly how many characters a tree takes."""
    leaves = [node for node in gast.walk(tree) if isinstance(node, gast.Name | gast.Constant)]
    texts = (getattr(x.id, "name", x.id) if isinstance(x, gast.Name) else x.value for x in leaves)
    return sum(len(str(text)) + 3 for text in texts)


def negation(test: Tree) -> Tree:
    """`not test`, spelt briefly. An order has no opposite, as NaN fails both."""
    if isinstance(test, gast.UnaryOp) and isinstance(test.op, gast.Not):
        return test.operand
    opposites = {gast.Eq: gast.NotEq, gast.NotEq: gast.Eq}
    if isinstance(test, gast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in opposites:
        return gast.Compare(test.left, [opposites[type(test.ops[0])]()], test.comparators)
    return gast.UnaryOp(gast.Not(), test)
